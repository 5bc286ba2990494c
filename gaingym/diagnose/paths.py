"""Demonstrations as untimed curves: offsets from them, and the shifts that overlay them.

Everything is in length scales, with k columns.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from gaingym.measure.distance import CAP, distinct
from gaingym.thinning import evenly

_CHORD = 2.0  # length scales; sensor noise would dominate the direction of a shorter chord
_MOST_POINTS, _MOST_PARTS = 5000, 8  # after interpolation: in total, and per step
_FITTED_FRAMES, _ROUNDS = 200, 30
_DAMPING = 0.02  # a straight path leaves the shift along it undetermined


class Curve:
    """The line through one demonstration's frames (F, k)."""

    def __init__(self, frames: np.ndarray) -> None:
        moved = np.append(True, (frames[1:] != frames[:-1]).any(axis=1))
        self.points = _filled_in(frames[moved])
        self._rows = distinct(self.points)
        self._tree = scipy.spatial.cKDTree(
            self.points[self._rows], leafsize=32, balanced_tree=False
        )
        self._span, rows = 1, evenly(len(self.points), _FITTED_FRAMES)
        while 16 * self._span < len(self.points):
            if np.quantile(np.linalg.norm(self.chords(rows), axis=1), 0.75) >= _CHORD:
                break
            self._span *= 2

    def chords(self, rows: np.ndarray) -> np.ndarray:
        """The path's direction (M, k) at its points `rows` (M,)."""
        return self._at(rows + self._span) - self._at(rows - self._span)

    def offsets(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets (M, k) of `frames` from the path, and the rows (M,) of its nearest points."""
        rows = self._rows[self._tree.query(frames)[1]]
        offset, options = frames - self.points[rows], []
        for side in (-1, 1):
            segment = self._at(rows + side) - self.points[rows]
            along = dot(offset, segment) / np.maximum(dot(segment, segment), 1e-18)
            options.append(offset - along.clip(0, 1)[:, None] * segment)
        first, second = options
        return np.where((dot(first, first) < dot(second, second))[:, None], first, second), rows

    def inside(self, rows: np.ndarray) -> np.ndarray:
        """Which `rows` (M,) are not ends. Beyond an end, an offset is not to the side."""
        return (rows > 0) & (rows < len(self.points) - 1)

    def passes(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which `frames` (M, k) the path comes near, and which it also goes past; each (M,)."""
        gap, nearest = self._tree.query(frames, distance_upper_bound=CAP)
        return gap < CAP, (gap < CAP) & self.inside(self._rows.take(nearest, mode="clip"))

    def _at(self, rows: np.ndarray) -> np.ndarray:
        return self.points[rows.clip(0, len(self.points) - 1)]


def mean_offsets(
    frames: np.ndarray, paths: Sequence[Curve], among: np.ndarray, shifts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean offset of `frames` (M, k) from some paths, and their unit tangent; each (M, k).

    `among` (paths, M) says which paths count for each frame. Each has its row of `shifts`
    (paths, k) taken off first.
    """
    total, direction = np.zeros_like(frames), np.zeros_like(frames)
    for index, (path, near) in enumerate(zip(paths, among, strict=True)):
        offsets, rows = path.offsets(frames[near] + (0 if shifts is None else shifts[index]))
        total[near] += offsets
        direction[near] += _facing(path.chords(rows), direction[near])
    return total / np.maximum(among.sum(axis=0), 1)[:, None], _unit(direction)


def overlay(paths: Sequence[Curve], reference: Curve) -> np.ndarray:
    """The constant shift (paths, k) of each path from `reference`, by iterative closest points."""
    shifts = np.zeros((len(paths), reference.points.shape[1]))
    identity = np.eye(shifts.shape[1])
    for shift, path in zip(shifts, paths, strict=True):
        points = path.points[evenly(len(path.points), _FITTED_FRAMES)]
        for _ in range(_ROUNDS):
            offsets, rows = reference.offsets(points - shift)
            inside = reference.inside(rows)
            if not inside.any():
                break
            # A Gauss-Newton step, in which a point is free to slide along the reference.
            tangents = _unit(reference.chords(rows[inside]))
            stiffness = (1 + _DAMPING) * identity - tangents.T @ tangents / len(tangents)
            step = np.linalg.solve(stiffness, offsets[inside].mean(axis=0))
            length = float(np.linalg.norm(step))
            shift += step / max(1.0, length)
            if length < 1e-3:
                break
    return shifts


def turned(offsets: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`offsets` rotated as the unit tangent turns from `old` to `new`; all (M, k)."""
    middle = _unit(old + _facing(new, old))
    # Two reflections make the rotation, and stay finite where the path rests.
    for mirror in (old, middle):
        offsets = offsets - 2 * dot(offsets, mirror)[:, None] * mirror
    return offsets


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, (M, k) to (M,)."""
    return np.einsum("ij,ij->i", first, second)


def _filled_in(points: np.ndarray) -> np.ndarray:
    """`points`, interpolated if they are over a length scale apart and so would cut the bends."""
    if len(points) < 4:
        return points
    step = np.quantile(np.linalg.norm(np.diff(points, axis=0), axis=1), 0.9)
    parts = min(int(np.ceil(step)), _MOST_PARTS, _MOST_POINTS // len(points))
    if parts < 2:
        return points
    steps = len(points) - 1
    return scipy.interpolate.CubicSpline(np.arange(steps + 1), points)(
        np.arange(steps * parts + 1) / parts
    )


def _facing(vectors: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Reversed where they oppose `direction`, since a path that is retraced is one line."""
    return np.where(dot(vectors, direction)[:, None] < 0, -vectors, vectors)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
