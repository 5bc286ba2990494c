"""Whether demonstrations contain recoveries: displaced frames, and returns from them.

A frame's displacement is its mean offset from the other demonstrations' paths, at their nearest
points. So being early or late on the usual path is not a displacement.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaingym.diagnose.correction import DISPLACED, correction
from gaingym.diagnose.paths import Curve, dot, mean_offsets, overlay
from gaingym.measure.intervals import Estimate, ratio
from gaingym.thinning import evenly

SEGMENTS = 5
FEW, ENOUGH = 0.05, 0.25  # shares of displaced frames
_ONE_ROUTE = 0.75  # of the other demonstrations pass near the usual frame
_MOST_EPISODES, _MOST_FRAMES = 60, 5000
_FEWEST_DEMOS, _FEWEST_TO_PASS = 4, 10


@dataclass(frozen=True)
class Coverage:
    """Recoveries in demonstrations. `verdict` is "holds", "partly", "lacks", or None if unknown."""

    verdict: str | None
    explanation: str
    displaced: Estimate
    """The share of frames at least half a length scale to the side of the other demonstrations."""
    displaced_by_stretch: list[Estimate]
    """The same in each fifth of an episode."""
    correction: Estimate
    """The share of its displacement that a displaced frame recovers per step."""


def coverage(demos: list[np.ndarray]) -> Coverage:
    """Assess demonstrations, each (frames, k) in length scales. Large sets are subsampled."""
    demos = [demo for demo in demos if len(demo) >= SEGMENTS + 2]
    demos = [demos[index] for index in evenly(len(demos), _MOST_EPISODES)]
    if len(demos) < _FEWEST_DEMOS:
        return _unknown(
            f"this needs {_FEWEST_DEMOS} demonstrations of {SEGMENTS + 2} frames or more"
        )
    if demos[0].shape[1] == 1:
        return _unknown("one joint alone cannot be to the side of a path")
    rows = [1 + evenly(len(demo) - 2, _MOST_FRAMES // len(demos)) for demo in demos]
    episode = np.repeat(np.arange(len(demos)), [len(row) for row in rows])
    segment = np.concatenate(
        [row * SEGMENTS // len(demo) for row, demo in zip(rows, demos, strict=True)]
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
            "most frames have no other demonstration within three length scales",
            advice=" Record more, or give a larger --bandwidth.",
        )

    def sums(values: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(episode, values, len(demos))]

    def share(among: np.ndarray) -> Estimate:
        return ratio(sums(among & away), sums(among), (0, 1), int(among.sum()))

    # Pairing two frames stops sensor noise from mimicking a displacement.
    before, now = (mean_offsets(points, paths, nearby)[0] for points in (earlier, frames))
    away = near & (dot(before, now) >= DISPLACED**2)
    shifts = overlay(paths, paths[beside.sum(axis=1).argmax()])
    regained = correction(demos, paths, shifts, episode, np.concatenate(rows), beside)
    segments = [share(near & (segment == index)) for index in range(SEGMENTS)]

    def one_route() -> bool:
        # Shifted copies of a path are one route, however far apart they lie.
        most = _ONE_ROUTE * (len(demos) - 1)
        overlaid = (
            path.passes(earlier - shifts[episode] + shift)[0] & other
            for path, shift, other in zip(paths, shifts, others, strict=True)
        )
        return bool(np.median(neighbours) >= most or np.median(sum(overlaid)) >= most)

    verdict, explanation = _judge(segments, regained, [len(demo) for demo in demos], one_route)
    return Coverage(verdict, explanation, share(near), segments, regained)


def _judge(
    segments: list[Estimate],
    correction: Estimate,
    lengths: list[int],
    one_route: Callable[[], bool],
) -> tuple[str | None, str]:
    # The median segment, since varied starts displace even undisturbed demonstrations at first.
    typical = float(np.median([segment.value or 0.0 for segment in segments]))
    advice = "Record under a disturbance, or label the policy's own states (on-policy)."
    if typical < FEW:
        return "lacks", f"Along most of the path, almost no frames are displaced. {advice}"
    if len(lengths) < _FEWEST_TO_PASS:
        return None, (
            f"No verdict: with fewer than {_FEWEST_TO_PASS} demonstrations, different routes "
            "cannot be distinguished from recoveries."
        )
    # A return that takes longer than the episode teaches nothing.
    slowest = 1 / np.median(lengths)
    if correction.low is None or correction.low < slowest:
        if not one_route():
            return None, (
                "No verdict: the demonstrations take different routes, as they do to different "
                "goals, so there is no single path to return to."
            )
        if correction.high is None or correction.high >= slowest:
            return None, "No verdict: it is unclear whether displaced frames return."
        return "lacks", f"Frames are displaced, but they do not return. {advice}"
    if typical < ENOUGH:
        return "partly", "Displaced frames return, but they are few. Use a stronger disturbance."
    return "holds", "Frames are displaced along the path, and they return."


def _unknown(reason: str, advice: str = "") -> Coverage:
    missing = Estimate(reason=reason)
    return Coverage(None, f"No verdict: {reason}.{advice}", missing, [], missing)
