"""Seed the global random generators, which third-party code may draw from."""

import importlib.util
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np


@contextmanager
def with_torch(prepare: Callable[[Any], None]) -> Iterator[None]:
    """Call `prepare(torch)` now if torch is loaded, or else as soon as the block imports it.

    A learner or policy may import torch inside a function, and its results must still repeat.
    Importing torch up front would cost seconds in every process that never uses it.
    """
    if sys.modules.get("torch") is not None:
        prepare(sys.modules["torch"])
        yield
        return
    watcher = _TorchWatcher(prepare)
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _TorchWatcher:
    """An import hook that calls `prepare` right after torch has been imported."""

    def __init__(self, prepare: Callable[[Any], None]) -> None:
        self._prepare, self._looking = prepare, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._looking:
            return None
        self._looking = True  # the search below calls this hook again
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._looking = False
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_prepare(module: Any) -> None:
                load(module)
                self._prepare(module)

            spec.loader.exec_module = load_and_prepare
        return spec


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators, and restore them afterwards."""
    if seed >= 2**32:  # NumPy's global generator takes 32 bits
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with ExitStack() as restore:

        def seed_torch(torch: Any) -> None:
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)

        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        with with_torch(seed_torch):
            yield
