"""Distance from the data, and the per-episode sums from which the other measures follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from gaingym.checks import Array
from gaingym.measure.intervals import Estimate, ratio

EDGES = (0.5, 1.0, 1.5, 2.0)
CAP = 3.0
BINS = ("under 0.5", "0.5 to 1", "1 to 1.5", "1.5 to 2", "2 or more")


def distance(frames: Array, data: Array, bandwidth: ArrayLike) -> Array:
    """From each of `frames` (M, k) to the nearest of `data` (D, k), in bandwidths, capped at 3.

    `bandwidth` is one number or one a column.
    """
    # Sliding midpoints suit data that lie along thin curves.
    tree = cKDTree(data / bandwidth, balanced_tree=False, compact_nodes=True)
    return np.minimum(tree.query(frames / bandwidth, distance_upper_bound=CAP)[0], CAP)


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
    relative to the position, so that the copy error does not depend on where zero is.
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
