"""What a task draws: markers in the 3D scene, and an outline for 2D plots of rollouts."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaingym.checks import Array

Colour = tuple[float, float, float, float]
PATH_COLOUR: Colour = (0.1, 0.6, 0.55, 1.0)
GOAL_COLOUR: Colour = (0.3, 0.75, 0.35, 0.7)
TIP_COLOUR: Colour = (0.95, 0.65, 0.1, 1.0)
OBJECT_COLOUR: Colour = (0.8, 0.28, 0.22, 1.0)


class Marker(NamedTuple):
    """A shape to draw, in world metres.

    A `capsule`, `cylinder` or `arrow` runs from `start` to `end`, a `box` has them as opposite
    corners, and a `sphere` is at `start`. An `aid` appears in `render` but not in camera images.
    """

    shape: str
    start: Array
    end: Array
    radius: float
    colour: Colour
    aid: bool = False


class Outline(NamedTuple):
    """The background of a 2D plot: axis labels, a path (K, 2), and posts (x, y, radius)."""

    axes: tuple[str, str]
    path: Array = np.empty((0, 2))
    posts: Array = np.empty((0, 3))


def polyline(points: Array, radius: float, colour: Colour = PATH_COLOUR) -> list[Marker]:
    """Visual aids that join points (K, 3)."""
    return [Marker("capsule", start, end, radius, colour, True) for start, end in pairwise(points)]
