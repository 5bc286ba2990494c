"""A file of Stable-Baselines3 or `imitation`. Opening one runs its pickles."""

from pathlib import Path

import numpy as np

from gaingym.envs.core import Core
from gaingym.policies.forms import Range
from gaingym.policies.sb3.files import read_saved
from gaingym.policies.sb3.policy import SB3Policy
from gaingym.policies.sb3.wrappers import recover_wrappers
from gaingym.policies.spec import LoadOptions, PolicySpec, stored_fields
from gaingym.policies.trained import TrainedPolicy

DESCRIPTION = (
    "a Stable-Baselines3 or imitation file, or a folder with model.zip. These are pickles, which "
    "run code, so a file is opened only if its name ends in .zip, .pt, .pth or .pkl, or has no "
    "suffix"
)
ORDER = 50

_PICKLE_SUFFIXES = (".zip", ".pt", ".pth", ".pkl", "")


def recognises(source: str) -> bool:
    """By name alone, because the name is all that the user has seen of the file."""
    return _file(source) is not None


def find_file(source: str) -> Path:
    """The file of a source that is recognised."""
    path = _file(source)
    assert path is not None
    return path


def _file(source: str) -> Path | None:
    path = Path(source)
    if path.is_file():
        return path if path.suffix.lower() in _PICKLE_SUFFIXES else None
    if path.suffix == ".npz":  # this name promises that there is no pickle
        return None
    # `model.save` appends .zip, and `imitation`'s `save_stable_model` writes a folder.
    for candidate in (Path(f"{source}.zip"), path / "model.zip"):
        if candidate.is_file():
            return candidate
    return None


def read_spec(source: str, options: LoadOptions) -> PolicySpec:
    """The settings and action range are known if the policy was trained in our environment."""
    path = find_file(source)
    saved = read_saved(path)
    settings = saved.metadata.get("settings", {})

    def load(span: Range, core: Core | None) -> TrainedPolicy:
        width = None if core is None else core.observer.width
        wrappers, notes = recover_wrappers(saved, width, options)
        policy = SB3Policy(path, saved.network, wrappers, span)
        return TrainedPolicy(policy, *span, settings, notes=tuple(notes))

    action_range = None
    if "low" in saved.metadata:
        action_range = np.array(saved.metadata["low"]), np.array(saved.metadata["high"])
    return PolicySpec(
        source=str(path),
        load=load,
        output="actions",
        wrapped=not saved.exported,
        action_range=action_range,
        **stored_fields(settings),
    )
