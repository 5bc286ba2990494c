"""What a Stable-Baselines3 or `imitation` file says of its policy, and that policy."""

import json
import zipfile
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from gaingym.checks import choice
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.files import check_version
from gaingym.policies.forms import Range
from gaingym.policies.sb3 import files
from gaingym.policies.sb3.layout import layout_of, parts, wrong_width
from gaingym.policies.sb3.policy import FIRST, ZEROS, SB3Policy, Wrappers
from gaingym.policies.sb3.statistics import OFF
from gaingym.policies.sb3.training import Training, choose_statistics, trained_twice
from gaingym.policies.spec import PolicySpec, stored_fields
from gaingym.policies.trained import TrainedPolicy

SUFFIXES = (".zip", ".pt", ".pth", ".pkl", "")
ZIP_NOTE, ZIP_NOTE_VERSION = "gaingym.json", 1
"""The member in which a zip that gaingym exported keeps its action range and settings."""
_UNBOUNDED = 1e6
"""An action bound this large stands for infinity, which Stable-Baselines3 does not accept."""


def read_spec(path: Path, vec_normalize: str | Path | None, padding: str | None) -> PolicySpec:
    """For a file that the user named. Unless gaingym exported it, its pickles are run."""
    if exported := _exported_note(path):
        network, model, vec_normalize, padding = files.read_exported(path), None, OFF, None
        note = exported | {"width": network.observation_space.shape[0]}
    else:
        network, model = files.read(path)
        # A model keeps the spaces of its first environment, whatever it learns in later.
        note = {} if trained_twice(model or {}) else _marks(network)
    check_version(path, note.get("version", ZIP_NOTE_VERSION), ZIP_NOTE_VERSION)
    if model is None and vec_normalize is None:
        # `imitation` normalises inside the policy, so statistics beside it are another model's.
        vec_normalize = OFF

    def load(span: Range, core: Core | None) -> TrainedPolicy:
        space, joints = network.observation_space, network.action_space.shape[0]
        width = note.get("width") if core is None else core.observer.width
        layout = layout_of(path, space, joints, width)
        training = Training(space, layout, model or {})
        if note.get("width", width) != width:
            raise wrong_width(path, layout.shapes, layout.width)
        if training.steps and vec_normalize is None:
            _check_space(path, space)
        statistics, notes = choose_statistics(path, training, vec_normalize)
        # Only VecFrameStack can wrap VecNormalize or our batch.
        certain = ZEROS if training.stacked_last or note.get("native_batch") else None
        filled = _padding(path, layout.frames, padding, certain)
        bounds = _action_bounds(path, network.action_space, notes)
        policy = SB3Policy(path, network, Wrappers(layout, filled, statistics, bounds), span)
        return TrainedPolicy(policy, *span, note.get("settings", {}), notes=tuple(notes))

    return PolicySpec(
        source=str(path),
        load=load,
        output="actions",
        wrapped=not exported,
        action_range=(np.array(note["low"]), np.array(note["high"])) if "low" in note else None,
        **stored_fields(note.get("settings", {})),
    )


def _exported_note(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(ZIP_NOTE)) if ZIP_NOTE in archive.namelist() else {}
    except (ValueError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is no policy of Stable-Baselines3 or `imitation`, or it is damaged."
        ) from None


def _marks(network: Any) -> dict[str, Any]:
    """What our environment wrote on its spaces. A wrapper replaces one and leaves the other."""
    for space in (network.action_space, network.observation_space):
        if hasattr(space, "gaingym"):
            return json.loads(space.gaingym)
        if hasattr(space, "gaingym_control_hz"):  # all that 0.2.0 wrote
            return {
                "settings": {k: getattr(space, f"gaingym_{k}") for k in ("control_hz", "delay")}
            }
    return {}


def _check_space(path: Path, space: Any) -> None:
    if any((box.high != mujoco.mjMAXVAL).any() for box in parts(space).values()):
        raise InputError(
            f"{path} was trained on another observation space than gaingym's, as under "
            "NormalizeObservation, and does not hold what that wrapper did. Give a module:function "
            f"that does the same. If no wrapper changed the values, give --vec-normalize {OFF} or "
            "name its statistics."
        )


def _padding(path: Path, frames: int, named: str | None, certain: str | None) -> str:
    """What filled the stack of frames as an episode began."""
    if frames == 1:
        if named is not None:
            raise InputError(f"{path} does not stack frames. Leave out --frame-padding.")
        return ZEROS
    if (padding := named or certain) is None:
        raise InputError(
            f"{path} reads {frames} times this task's observation. If it stacks frames, say what "
            f"filled the stack as an episode began: --frame-padding {ZEROS} for VecFrameStack, or "
            f"--frame-padding {FIRST} for Gymnasium's wrappers at their default. If not, give the "
            "task and the arm that it was trained in."
        )
    if choice("frame padding", padding, (ZEROS, FIRST)) != (certain or padding):
        raise InputError(f"VecFrameStack padded {path} with zeros. Leave out --frame-padding.")
    return padding


def _action_bounds(path: Path, space: Box, notes: list[str]) -> Range:
    """The policy's own actions that mean -1 and 1, each (n,). Others than those get a note."""
    low, high, ones = space.low.astype(float), space.high.astype(float), np.ones(space.shape)
    if (low <= -_UNBOUNDED).all() and (high >= _UNBOUNDED).all():
        notes.append("Its actions have no bounds, so they are clipped to [-1, 1].")
        return -ones, ones
    if (np.abs([low, high]) >= _UNBOUNDED).any() or (low >= high).any():
        raise InputError(
            f"{path} acts in {space}, which has no range to map to the commands. Wrap it in a "
            "function, and give module:function."
        )
    if (low != -1).any() or (high != 1).any():
        notes.append(f"Its actions are mapped from its own {space} to the whole action range.")
    return low, high
