"""Distance from the data, and the per-episode sums from which the other measures follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym.checks import Array
from gaingym.measure.intervals import Estimate, ratio

EDGES = (0.5, 1.0, 1.5, 2.0)
CAP = 3.0
BINS = ("under 0.5", "0.5 to 1", "1 to 1.5", "1.5 to 2", "2 or more")
_BLOCKS, _SMALLEST_BLOCK = 64, 512


def distance(frames: Array, data: Array, bandwidth: ArrayLike) -> Array:
    """From each of `frames` (M, k) to the nearest of `data` (D, k), in length scales, capped at 3.

    `bandwidth` is one number or one per column.
    """
    return Nearest(data / bandwidth).distances(frames / bandwidth)


class Nearest:
    """An exact search of `data` (D, k), in length scales, that stays quick where the arm rests."""

    def __init__(self, data: Array) -> None:
        rows = distinct(data)
        if len(rows) < len(data):
            data = data[rows]
        # Points stored in the tree's order halve the time in seven dimensions.
        self._data = data[_tree(data).indices]
        self._tree = _tree(self._data)

    def to(self, frame: Array) -> Array:
        """The point of the data (k,) nearest to `frame` (k,)."""
        return self._data[self._tree.query(frame)[1]]

    def distances(
        self, frames: Array, workers: int = 1, progress: Callable[[int], object] = lambda _: None
    ) -> Array:
        """From each of `frames` (M, k), capped at 3. `progress` is told how many are done."""
        order, d = _tree(frames).indices, np.empty(len(frames))
        size = max(_SMALLEST_BLOCK, len(self._data) // _BLOCKS)
        for done in range(0, len(frames), size):
            progress(done)
            rows = order[done : done + size]
            block = frames[rows]
            d[rows] = self._for(block).query(block, distance_upper_bound=CAP, workers=workers)[0]
        return np.minimum(d, CAP)

    def _for(self, block: Array) -> "scipy.spatial.cKDTree":
        """A tree that holds the nearest point to each frame of `block` (M, k).

        Seen from outside, the points of a noisy rest are all about as far, and a tree visits most
        of them. If the frames rest too, only the side that faces them can be nearest.
        """
        centre = block.mean(axis=0)
        radius = np.linalg.norm(block - centre, axis=1).max()
        gap, row = self._tree.query(centre, distance_upper_bound=CAP)
        if not radius < 2 * gap < np.inf:
            return self._tree
        # A point at y from the centre's nearest is nearer to a frame at f only if y² ≤ 2 y·f.
        y = self._data - self._data[row]
        squared = np.einsum("ij,ij->i", y, y)
        most = y @ (centre - self._data[row]) + (radius + 1e-9) * np.sqrt(squared)
        facing = squared <= 2 * most
        return _tree(self._data[facing]) if facing.sum() <= 8 * len(block) else self._tree


def distinct(points: Array) -> Array:
    """The rows of `points` (M, k) without later copies, among which a tree searches one by one."""
    # Copies are adjacent once sorted by any one mixture of the columns.
    mixture = np.einsum("ij,j->i", points, np.exp(np.sin(1 + np.arange(points.shape[1]))))
    if np.diff(np.sort(mixture)).all():
        return np.arange(len(points))
    order = np.argsort(mixture, kind="stable")
    ties = np.flatnonzero(np.diff(mixture[order]) == 0)
    earlier, later = order[ties], order[ties + 1]
    return np.delete(np.arange(len(points)), later[(points[earlier] == points[later]).all(axis=1)])


def _tree(points: Array) -> "scipy.spatial.cKDTree":
    # Sliding midpoints suit data that lie along thin curves.
    return scipy.spatial.cKDTree(points, leafsize=64, balanced_tree=False)


@dataclass(frozen=True)
class Tally:
    """Sums over each episode's frames in each bin of distance d; each (E, 5).

    Attributes:
        frames, distance: the count of frames, and Σ d.
        error, scale: Σ ‖policy − expert‖² and Σ ‖expert‖², over commands.
        steps, start, change, change_squared: for frames that have a successor in their episode,
            the count, Σ d, Σ Δd and Σ Δd².
    """

    frames: Array
    distance: Array
    error: Array
    scale: Array
    steps: Array
    start: Array
    change: Array
    change_squared: Array


def tally(
    d: Array, episode: Array, commands: Array | None = None, expert: Array | None = None
) -> Tally:
    """Sum distances `d` (M,) by episode and bin. Each episode's frames are adjacent, in order.

    `commands` and `expert` (M, n) are the policy's and the expert's. Give absolute targets
    relative to the position, so that the action error does not depend on where zero is.
    """
    index = np.concatenate([[0], np.cumsum(episode[1:] != episode[:-1])])
    slot = index * len(BINS) + np.digitize(d, EDGES)
    onward = np.append(index[1:] == index[:-1], False)
    change = np.append(np.diff(d), 0.0) * onward
    error = scale = np.zeros(len(d))
    if commands is not None and expert is not None:
        error, scale = ((commands - expert) ** 2).sum(axis=1), (expert**2).sum(axis=1)
    terms = (np.ones(len(d)), d, error, scale, onward, d * onward, change, change**2)
    size = (index[-1] + 1) * len(BINS)
    return Tally(*(np.bincount(slot, term, size).reshape(-1, len(BINS)) for term in terms))


def share(tallies: Sequence[Tally], bins: int | slice) -> Estimate:
    """The share of frames in `bins`, over one tally a seed. Its count is of all frames."""
    totals = [t.frames.sum(axis=1) for t in tallies]
    inside = [in_bins(t.frames, bins) for t in tallies]
    return ratio(inside, totals, (0, 1), int(sum(total.sum() for total in totals)))


def beyond_one_bandwidth(tallies: Sequence[Tally]) -> Estimate:
    """The share of frames at d ≥ 1."""
    return share(tallies, slice(2, None))


def in_bins(sums: Array, bins: int | slice) -> Array:
    """Each episode's sum (E,) over one bin or several."""
    return sums[:, bins].reshape(len(sums), -1).sum(axis=1)
