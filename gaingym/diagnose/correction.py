"""The fraction of its displacement that a demonstration recovers per step.

Paths that never converge can appear to. On a bend, a constant shift turns from lateral to
longitudinal, and a constant lateral gap changes direction. So the decay is measured twice, in a
frame that turns with the path: as recorded, and with each demonstration's constant shift removed.
The smaller counts. What the bends could still explain, as when a shift drifts, widens the interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gaingym.diagnose.paths import Curve, dot, mean_offsets, turned
from gaingym.measure.distance import EDGES
from gaingym.measure.intervals import Estimate, ratio
from gaingym.measure.pull_back import FEWEST_EPISODES, FEWEST_STEPS

DISPLACED = EDGES[0]  # length scales
_SMALL_LOSS = 0.1
_LONGEST_SPAN = 1 / 8  # of the median episode


def correction(
    demos: Sequence[np.ndarray],
    paths: Sequence[Curve],
    shifts: np.ndarray,
    episode: np.ndarray,
    row: np.ndarray,
    among: np.ndarray,
) -> Estimate:
    """The correction per step, estimated from those of M frames that are displaced.

    Args:
        demos, paths: each demonstration's frames (F, k) in length scales, and its curve.
        shifts: each path's constant shift from the others, (paths, k).
        episode, row: which frames, each (M,). No frame is the first or last of its episode.
        among: which paths pass beside each frame, (paths, M).
    """
    lengths = np.array([len(demo) for demo in demos])
    frames, start = np.concatenate(demos), np.cumsum(lengths) - lengths
    # Selecting and projecting by the previous frame stops sensor noise from mimicking a recovery.
    before, tangent = mean_offsets(frames[start[episode] + row - 1], paths, among)
    chosen = dot(before, before) >= DISPLACED**2
    if not _enough(episode[chosen]):
        count = int(chosen.sum())
        return Estimate(count=count, reason=f"only {count} frames are displaced")
    episode, row, among = episode[chosen], row[chosen], among[:, chosen]
    before, tangent, last = before[chosen], tangent[chosen], lengths[episode] - 1

    def kept(span: int) -> np.ndarray:
        """The dot product of each displacement with what remains of it `span` steps later.

        The rows of the result (3, M) are: as recorded, with the shifts removed, and as if the
        displacement had stayed fixed in space.
        """
        later = frames[start[episode] + np.minimum(row + span, last)]
        recorded, direction = mean_offsets(later, paths, among)
        overlaid, overlaid_direction = mean_offsets(later - shifts[episode], paths, among, shifts)
        views = (recorded, direction), (overlaid, overlaid_direction), (before, direction)
        return np.array(
            [dot(turned(before, tangent, direction), offsets) for offsets, direction in views]
        )

    def sums(values: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(episode, values, len(demos))]

    # One step's noise hides a slow recovery, so the span doubles while the decay over it is small.
    now, span, result = kept(0), 1, Estimate()
    while span == 1 or span <= _LONGEST_SPAN * np.median(lengths):
        fits = row + span <= last
        recorded, overlaid, bent = fits * (now - kept(span))
        lost, held = min(recorded, overlaid, key=lambda loss: abs(loss.sum())), fits * now[0]
        share = ratio(sums(lost), sums(held), count=int(fits.sum()))
        small = share.value is not None and abs(share.value) <= _SMALL_LOSS
        if span > 1 and not (small and _enough(episode[fits])):
            break
        bends = abs(bent.sum()) / (fits * now[2]).sum()
        result = _toward_zero(share, bends).mapped(_per_step(span))
        span *= 2
    return result


def _enough(episode: np.ndarray) -> bool:
    return len(episode) >= FEWEST_STEPS and len(set(episode)) >= FEWEST_EPISODES


def _toward_zero(share: Estimate, margin: float) -> Estimate:
    """`share`, with the end of its interval that is nearer zero moved up to `margin` toward it."""
    if share.low is None or share.high is None:
        return share
    low = share.low - np.clip(share.low, 0, margin)
    return replace(share, low=low, high=share.high + np.clip(-share.high, 0, margin))


def _per_step(span: int) -> Callable[[float], float]:
    """A function from the fraction lost in `span` steps to the fraction lost per step."""
    return lambda lost: 1 - np.sign(1 - lost) * abs(1 - lost) ** (1 / span)
