"""Seed the generators that a whole process shares, which other people's code may draw from."""

import functools
import gc
import importlib.util
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import gymnasium
import numpy as np

_DEPTH, _BREADTH = 7, 100


@contextmanager
def with_torch(prepare: Callable[[Any], None]) -> Iterator[None]:
    """Call `prepare(torch)` now if torch is loaded, or else as soon as the block imports it."""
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
    def __init__(self, prepare: Callable[[Any], None]) -> None:
        self._prepare, self._looking = prepare, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._looking:
            return None
        self._looking = True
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
def seeded(seed: int, own: Sequence[Any] = ()) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's global generators, and put them back afterwards.

    `own` are more generators of those libraries, to treat likewise.
    """
    if seed >= 2**32:
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with ExitStack() as restore:
        for generator in (random, np.random):
            _seed(generator, seed, restore)
        for index, generator in enumerate(own, 1):
            _seed(generator, (seed + index * 0x9E3779B9) % 2**32, restore)
        with with_torch(lambda torch: _seed(torch.default_generator, seed, restore)):
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)
            yield


def _seed(generator: Any, seed: int, restore: ExitStack) -> None:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        restore.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif hasattr(generator, "getstate"):
        restore.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    else:
        restore.callback(generator.set_state, generator.get_state())
        getattr(generator, "manual_seed", generator.seed)(seed)


def generators_held_by(code: Any) -> list[Any]:
    """The random generators among a function's variables or an object's, and theirs in turn."""
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    seen, level = {id(code): code}, [code]
    for _ in range(_DEPTH):
        found = {id(inner): inner for one in level for inner in _held(one)}
        level = [inner for key, inner in found.items() if key not in seen]
        seen |= found
    # A bound method such as `random.gauss` leads to a global one.
    shared: list[Any] = [random.random, np.random.rand]
    for generator in (*(one.__self__ for one in shared), getattr(torch, "default_generator", None)):
        seen.pop(id(generator), None)
    generators = [one for one in seen.values() if isinstance(one, kinds)]
    return [one for one in generators if not isinstance(one, random.SystemRandom)]


def _held(value: Any) -> list[Any]:
    if inspect.isfunction(value):
        cells = gc.get_referents(*(value.__closure__ or ()))
        names = value.__code__.co_names
        named = [value.__globals__.get(name) for name in names]
        # As in `helpers.rng`.
        named += [vars(one).get(name) for one in named if inspect.ismodule(one) for name in names]
        return [*cells, *named, *(value.__defaults__ or ()), *vars(value).values()]
    if isinstance(value, gymnasium.Space):
        return [value.np_random]  # made on first use
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, list | tuple | dict):
        return list(islice(value.values() if isinstance(value, dict) else value, _BREADTH))
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    methods = [getattr(type(value), name, None) for name in ("__call__", "act", "predict")]
    return [*getattr(value, "__dict__", {}).values(), *filter(inspect.isfunction, methods)]
