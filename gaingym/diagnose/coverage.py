"""Whether demonstrations show a clone how to come back: displaced frames, and returns from them.

A frame's displacement is its mean offset from the other demonstrations' paths, at their nearest
points. So being early or late on the usual path is no displacement.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaingym.diagnose.correction import DISPLACED, correction
from gaingym.diagnose.paths import Curve, dot, mean_offsets, overlay
from gaingym.measure.intervals import Estimate, ratio
from gaingym.thinning import evenly

STRETCHES = 5
FEW, ENOUGH = 0.05, 0.25  # shares of displaced frames
_ONE_ROUTE = 0.75  # of the other demonstrations pass near the usual frame
_MOST_EPISODES, _MOST_FRAMES = 60, 5000
_FEWEST_DEMOS, _FEWEST_TO_PASS = 4, 10


@dataclass(frozen=True)
class Coverage:
    """What demonstrations hold. `verdict` is "holds", "partly", "lacks", or None if unknown."""

    verdict: str | None
    explanation: str
    displaced: Estimate
    """The share of frames at least half a bandwidth to the side of the other demonstrations."""
    displaced_by_stretch: list[Estimate]
    """The same in each fifth of an episode."""
    correction: Estimate
    """The share of its displacement that a displaced frame regains in a step."""


def coverage(demos: list[np.ndarray]) -> Coverage:
    """Judge demonstrations, each (frames, k) in bandwidths. Large sets are sampled evenly."""
    demos = [demo for demo in demos if len(demo) >= STRETCHES + 2]
    demos = [demos[index] for index in evenly(len(demos), _MOST_EPISODES)]
    if len(demos) < _FEWEST_DEMOS:
        return _unknown(
            f"it takes {_FEWEST_DEMOS} demonstrations of {STRETCHES + 2} frames or more"
        )
    if demos[0].shape[1] == 1:
        return _unknown("one joint alone cannot be to the side of a path")
    rows = [1 + evenly(len(demo) - 2, _MOST_FRAMES // len(demos)) for demo in demos]
    episode = np.repeat(np.arange(len(demos)), [len(row) for row in rows])
    stretch = np.concatenate(
        [row * STRETCHES // len(demo) for row, demo in zip(rows, demos, strict=True)]
    )
    earlier, frames = (
        np.concatenate([demo[row - back] for row, demo in zip(rows, demos, strict=True)])
        for back in (1, 0)
    )
    paths = [Curve(demo) for demo in demos]
    others = episode != np.arange(len(demos))[:, None]
    nearby, beside = np.stack([path.passes(earlier) for path in paths], axis=1) & others
    neighbours = nearby.sum(axis=0)
    near = neighbours > 0
    if near.mean() < 0.5:
        return _unknown(
            "most frames have no other demonstration within three bandwidths; record more, or "
            "give a wider bandwidth"
        )

    def sums(values: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(episode, values, len(demos))]

    def share(among: np.ndarray) -> Estimate:
        return ratio(sums(among & away), sums(among), (0, 1), int(among.sum()))

    # Pairing two frames keeps sensor noise from passing for a displacement.
    before, now = (mean_offsets(points, paths, nearby)[0] for points in (earlier, frames))
    away = near & (dot(before, now) >= DISPLACED**2)
    shifts = overlay(paths, paths[beside.sum(axis=1).argmax()])
    regained = correction(demos, paths, shifts, episode, np.concatenate(rows), beside)
    stretches = [share(near & (stretch == index)) for index in range(STRETCHES)]

    def one_route() -> bool:
        # Shifted copies of a path are one route, however far apart they lie.
        most = _ONE_ROUTE * (len(demos) - 1)
        overlaid = (
            path.passes(earlier - shifts[episode] + shift)[0] & other
            for path, shift, other in zip(paths, shifts, others, strict=True)
        )
        return bool(np.median(neighbours) >= most or np.median(sum(overlaid)) >= most)

    verdict, explanation = _judge(stretches, regained, [len(demo) for demo in demos], one_route)
    return Coverage(verdict, explanation, share(near), stretches, regained)


def _judge(
    stretches: list[Estimate],
    correction: Estimate,
    lengths: list[int],
    one_route: Callable[[], bool],
) -> tuple[str | None, str]:
    # The median stretch, since varied starts displace even calm demonstrations at first.
    usual = float(np.median([stretch.value or 0.0 for stretch in stretches]))
    advice = "Record under a disturbance, or label a policy's own frames."
    if usual < FEW:
        return "lacks", f"Along most of the way, hardly a frame is displaced. {advice}"
    if len(lengths) < _FEWEST_TO_PASS:
        return None, (
            f"No verdict: with fewer than {_FEWEST_TO_PASS} demonstrations, different routes "
            "cannot be told from recoveries."
        )
    # A return that takes longer than the episode teaches nothing.
    slowest = 1 / np.median(lengths)
    if correction.low is None or correction.low < slowest:
        if not one_route():
            return None, (
                "No verdict: the demonstrations take different routes, as they do to different "
                "goals, so there is no one path to come back to."
            )
        if correction.high is None or correction.high >= slowest:
            return None, "No verdict: it is unclear whether displaced frames come back."
        return "lacks", f"Frames are displaced, but they do not come back. {advice}"
    if usual < ENOUGH:
        return "partly", "Displaced frames come back, but they are few. Disturb the recording more."
    return "holds", "Frames are displaced along the way, and they come back."


def _unknown(reason: str) -> Coverage:
    missing = Estimate(reason=reason)
    return Coverage(None, f"No verdict: {reason}.", missing, [], missing)
