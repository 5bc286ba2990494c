"""How a policy's observation space arranges one or several of our observations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from gaingym.checks import Array
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE
from gaingym.errors import InputError

KEYS = (AGENT_POS, ENVIRONMENT_STATE)
"""The parts of a dict observation, in the order in which they make the vector."""
WHOLE = ""
"""The key of an observation that is one array."""

Shapes = dict[str, tuple[int, ...]]


def parts(value: Any) -> dict[str, Any]:
    """An observation's arrays, or a space's boxes, by their sorted keys."""
    if isinstance(value, Mapping):
        return {key: value[key] for key in sorted(value)}
    return {WHOLE: value}


def shapes_of(obs: Any) -> Shapes:
    """The shape of each part, for one row of a batch of observations."""
    return {key: part.shape[1:] for key, part in parts(obs).items()}


def flatten(obs: Any) -> Array:
    """A batch of observations in any form as (N, W), one part after the other."""
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts(obs).values()])


def describe(shapes: Shapes) -> str:
    """Shapes as text, for an error message."""
    return str(shapes.get(WHOLE, shapes))


@dataclass(frozen=True)
class Layout:
    """An observation that holds k frames of width d, oldest first.

    Attributes:
        shapes: of each part. A part with w values per frame has the shape (k × w,) or (k, w).
        frames: k.
    """

    shapes: Shapes
    frames: int

    @property
    def columns(self) -> Array:
        """Where `flatten` puts each frame's values, (k, d)."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        return np.hstack([block.reshape(self.frames, -1) for block in blocks])

    @property
    def width(self) -> int:
        """The number of values per frame, d."""
        return sum(map(math.prod, self.shapes.values())) // self.frames

    @property
    def one_frame(self) -> "Layout":
        """The layout of the observation before it was stacked."""
        shapes: Shapes = {
            key: (math.prod(shape) // self.frames,) for key, shape in self.shapes.items()
        }
        return Layout(shapes, frames=1)

    def split(self, obs: Any) -> Array:
        """Observations in the network's form, as frames (N, k, d)."""
        return flatten(obs)[:, self.columns]

    def join(self, frames: Array) -> Any:
        """The inverse of `split`."""
        obs, start = {}, 0
        for key, shape in self.shapes.items():
            stop = start + math.prod(shape) // self.frames
            obs[key] = frames[:, :, start:stop].reshape(-1, *shape)
            start = stop
        return obs.get(WHOLE, obs)


def layout_of(path: Path, space: Box | Dict, joints: int, width: int | None) -> Layout:
    """How `space` holds frames of `width` values. If `width` is None, it holds a single frame."""
    shapes = {key: box.shape for key, box in parts(space).items()}
    size = sum(map(math.prod, shapes.values()))
    if width is None:
        width = size
    frames = size // width
    widths = [width] if WHOLE in shapes else [joints, width - joints]
    concatenated = [(frames * part_width,) for part_width in widths]
    with_frame_axis = [(frames, part_width) for part_width in widths]
    fits = list(shapes.values()) in (concatenated, with_frame_axis)
    # Our environments mark their space, and a wrapper that stacks frames makes an unmarked one.
    unstacked = hasattr(space, "gaingym") or hasattr(space, "gaingym_control_hz")
    if not fits or (frames > 1 and unstacked):
        raise wrong_width(path, shapes, width)
    return Layout(shapes, frames)


def wrong_width(path: Path, shapes: Shapes, width: int) -> InputError:
    """The error for a policy that was not trained on observations of this width."""
    return InputError(
        f"{path} reads observations of shape {describe(shapes)}, and this task and arm give "
        f"{(width,)}. Give the task, the arm and the settings that it was trained in."
    )
