"""Open a policy of any kind, with the module in `loaders/` that recognises its source."""

import importlib
import pkgutil
from pathlib import Path

import numpy as np

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.policies import loaders
from gaingym.policies.forms import Range
from gaingym.policies.spec import LoadOptions, PolicySpec
from gaingym.policies.trained import TrainedPolicy


def read_spec(
    source: str | Path, vec_normalize: str | Path | None = None, frame_padding: str | None = None
) -> PolicySpec:
    """What a policy's source declares. The arguments are those of `load_policy`."""
    modules = [
        importlib.import_module(f"{loaders.__name__}.{module.name}")
        for module in pkgutil.iter_modules(loaders.__path__)
    ]
    modules.sort(key=lambda loader: loader.ORDER)
    for loader in modules:
        if loader.recognises(str(source)):
            return loader.read_spec(str(source), LoadOptions(vec_normalize, frame_padding))
    if Path(source).is_file():
        problem = f"{source} is not a gaingym policy file or another known kind, or is damaged."
    elif Path(source).is_dir():
        problem = f"{source} is a folder in which no policy was found."
    else:
        problem = f"There is no policy file at {source}."
    kinds = "".join(f"\n  - {loader.DESCRIPTION}" for loader in modules)
    raise InputError(f"{problem} Expected one of:{kinds}")


def unbounded(size: int) -> Range:
    """The range of physical commands for which no limit is known."""
    return np.full(size, -np.inf), np.full(size, np.inf)


def load_policy(
    source: str | Path,
    core: Core | None = None,
    vec_normalize: str | Path | None = None,
    frame_padding: str | None = None,
    span: Range | None = None,
) -> TrainedPolicy:
    """Load a policy, so that it returns physical commands.

    Args:
        source: a file that gaingym saved, a Stable-Baselines3 zip or saved policy, a policy or
            folder that `imitation` saved, a LeRobot checkpoint, or `module:function` for a function
            from one observation (d,) to one action (n,) in [-1, 1]. Files of Stable-Baselines3 and
            `imitation` are pickles, so name only those you trust.
        core: supplies the action range, if the policy's file does not store one.
        vec_normalize: the file of the policy's `VecNormalize` statistics, or "off" if it has none.
        frame_padding: "zeros" or "first": what filled the frame stack at the start of an episode.
        span: an action range that overrides both the stored one and that of `core`.
    """
    spec = read_spec(source, vec_normalize, frame_padding)
    if span is not None:
        return spec.load(span, core)
    if spec.action_range is not None:
        return spec.load(spec.action_range, core)
    if core is not None:
        return spec.load(core.action_range, core)
    if spec.command_size is not None:
        return spec.load(unbounded(spec.command_size), None)
    raise InputError(f"{source} does not store its action range. Pass `core`.")
