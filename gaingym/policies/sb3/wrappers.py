"""Recover the wrappers that a policy was trained through, from its file and the user's flags."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium.spaces import Box

from gaingym.checks import choice
from gaingym.errors import InputError
from gaingym.policies.forms import UNBOUNDED, Range
from gaingym.policies.sb3.files import SavedPolicy
from gaingym.policies.sb3.layout import Layout, layout_of, parts, wrong_width
from gaingym.policies.sb3.statistics import OFF, Statistics
from gaingym.policies.sb3.training import Training, choose_statistics
from gaingym.policies.spec import LoadOptions

ZEROS, FIRST = "zeros", "first"
"""What fills a frame stack at the start of an episode: zeros, or the first observation."""


class Wrappers(NamedTuple):
    """What lay between the environment and the network during training.

    Attributes:
        padding: `ZEROS` or `FIRST`.
        statistics: of shape (k, d) if they normalise whole stacks, or (1, d) if single frames.
        bounds: the network's actions that correspond to −1 and 1.
    """

    layout: Layout
    padding: str
    statistics: Statistics | None
    bounds: Range


def recover_wrappers(
    saved: SavedPolicy, width: int | None, options: LoadOptions
) -> tuple[Wrappers, list[str]]:
    """The wrappers, and notes for the user.

    Args:
        width: of the environment's observation, or None if there is no environment.
    """
    path, space = saved.path, saved.network.observation_space
    vec_normalize, padding = options.vec_normalize, options.frame_padding
    if saved.exported:
        vec_normalize, padding = OFF, None
    elif saved.model is None and vec_normalize is None:
        # `imitation` normalises inside the policy, so nearby statistics are another model's.
        vec_normalize = OFF

    if width is None:
        width = saved.metadata.get("width")
    layout = layout_of(path, space, saved.network.action_space.shape[0], width)
    if saved.metadata.get("width", width) != width:
        raise wrong_width(path, layout.shapes, layout.width)

    training = Training(space, layout, saved.model or {})
    if training.steps and vec_normalize is None:
        _check_space(path, space)
    statistics, notes = choose_statistics(path, training, vec_normalize)

    # Only VecFrameStack, which pads with zeros, can wrap VecNormalize or gaingym's own VecEnv.
    vec_frame_stack = training.stacked_last or bool(saved.metadata.get("native_batch"))
    padding = _padding(path, layout.frames, padding, vec_frame_stack)
    bounds, bounds_notes = _action_bounds(path, saved.network.action_space)
    return Wrappers(layout, padding, statistics, bounds), notes + bounds_notes


def _check_space(path: Path, space: Any) -> None:
    if any((box.high != mujoco.mjMAXVAL).any() for box in parts(space).values()):
        raise InputError(
            f"{path} was trained on another observation space than gaingym's, as under "
            "NormalizeObservation, and does not record what that wrapper did. Give a "
            "module:function that applies the same change. If no wrapper changed the values, give "
            f"--vec-normalize {OFF} or name the policy's statistics."
        )


def _padding(path: Path, frames: int, stated: str | None, vec_frame_stack: bool) -> str:
    """What filled the frame stack at the start of an episode."""
    if frames == 1:
        if stated is not None:
            raise InputError(f"{path} does not stack frames. Leave out --frame-padding.")
        return ZEROS
    if stated is None:
        if vec_frame_stack:
            return ZEROS
        raise InputError(
            f"{path} reads {frames} times this task's observation. If it stacks frames, say what "
            f"filled the stack at the start of an episode: --frame-padding {ZEROS} for "
            f"VecFrameStack, or --frame-padding {FIRST} for Gymnasium's wrappers at their default. "
            "If not, give the task and the arm that it was trained in."
        )
    padding = choice("frame padding", stated, (ZEROS, FIRST))
    if vec_frame_stack and padding != ZEROS:
        raise InputError(f"VecFrameStack padded {path} with zeros. Leave out --frame-padding.")
    return padding


def _action_bounds(path: Path, space: Box) -> tuple[Range, list[str]]:
    """The network's actions (n,) that correspond to −1 and 1, and a note if they are not ±1."""
    low, high = space.low.astype(float), space.high.astype(float)
    if (low <= -UNBOUNDED).all() and (high >= UNBOUNDED).all():
        ones = np.ones(space.shape)
        return (-ones, ones), [
            "The policy's actions are unbounded, so they are clipped to [-1, 1]."
        ]
    if (np.abs([low, high]) >= UNBOUNDED).any() or (low >= high).any():
        raise InputError(
            f"{path} acts in {space}, which has no range to map to the commands. Wrap it in a "
            "function, and give module:function."
        )
    if (low != -1).any() or (high != 1).any():
        note = f"The policy's actions are mapped from {space} to the whole action range."
        return (low, high), [note]
    return (low, high), []
