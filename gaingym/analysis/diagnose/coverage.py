"""Whether demonstrations show a clone how to come back: displaced frames, and returns from them.

A frame's displacement is its mean offset from the other demonstrations' paths, at their nearest
points. So being early or late on the usual path is no displacement.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from gaingym.measure.distance import CAP, EDGES
from gaingym.measure.intervals import Estimate, ratio
from gaingym.measure.pull_back import FEWEST_EPISODES, FEWEST_STEPS

DISPLACED = EDGES[0]  # bandwidths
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
    """The share of its displacement that a displaced frame loses in the next step."""


def coverage(demos: list[np.ndarray]) -> Coverage:
    """Judge demonstrations, each (frames, k) in bandwidths. Large sets are sampled evenly."""
    demos = [demo for demo in demos if len(demo) >= STRETCHES + 2]
    demos = [demos[index] for index in _evenly(len(demos), _MOST_EPISODES)]
    if len(demos) < _FEWEST_DEMOS:
        return _unknown(
            f"it takes {_FEWEST_DEMOS} demonstrations of {STRETCHES + 2} frames or more"
        )
    if demos[0].shape[1] == 1:
        return _unknown("one joint alone cannot be to the side of a path")
    rows = [1 + _evenly(len(demo) - 2, _MOST_FRAMES // len(demos)) for demo in demos]
    episode = np.repeat(np.arange(len(demos)), [len(row) for row in rows])
    stretch = np.concatenate(
        [row * STRETCHES // len(demo) for row, demo in zip(rows, demos, strict=True)]
    )
    # Each sampled frame between the one before it and the one after: (3, frames, k).
    frames = np.hstack(
        [demo[np.add.outer([-1, 0, 1], row)] for row, demo in zip(rows, demos, strict=True)]
    )
    (before, now, after), neighbours = _displacements(frames, episode, demos)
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

    # Choosing and projecting by the frame before keeps sensor noise from passing for a return,
    # and pairing two frames keeps it from passing for a displacement.
    away = near & ((before * now).sum(axis=1) >= DISPLACED**2)
    chosen = near & ((before * before).sum(axis=1) >= DISPLACED**2)
    count = int(chosen.sum())
    if count < FEWEST_STEPS or len(set(episode[chosen])) < FEWEST_EPISODES:
        correction = Estimate(count=count, reason=f"only {count} frames are displaced")
    else:
        returned, held = (chosen * (before * x).sum(axis=1) for x in (now - after, now))
        correction = ratio(sums(returned), sums(held), count=count)
    stretches = [share(near & (stretch == index)) for index in range(STRETCHES)]
    one_route = bool(np.median(neighbours) >= _ONE_ROUTE * (len(demos) - 1))
    verdict, explanation = _judge(stretches, correction, [len(demo) for demo in demos], one_route)
    return Coverage(verdict, explanation, share(near), stretches, correction)


def _judge(
    stretches: list[Estimate], correction: Estimate, lengths: list[int], one_route: bool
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
        if not one_route:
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


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _displacements(
    frames: np.ndarray, episode: np.ndarray, demos: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Mean offsets (3, M, k) from the other demonstrations nearby, and how many there are, (M,)."""
    total, neighbours = np.zeros_like(frames), np.zeros(len(episode))
    for index, demo in enumerate(demos):
        tree = cKDTree(demo, balanced_tree=False)
        near = (episode != index) & (tree.query(frames[0], distance_upper_bound=CAP)[0] < CAP)
        points = frames[:, near].reshape(-1, demo.shape[1])
        offsets = _from_path(points, demo, tree.query(points)[1])
        total[:, near] += offsets.reshape(3, -1, demo.shape[1])
        neighbours += near
    return total / np.maximum(neighbours, 1)[:, None], neighbours


def _from_path(points: np.ndarray, path: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Offsets (M, k) of `points` from the two segments of `path` that meet at frame `nearest`."""
    options = []
    for side in (-1, 1):
        way = path[np.clip(nearest + side, 0, len(path) - 1)] - path[nearest]
        offset = points - path[nearest]
        along = (offset * way).sum(axis=1) / np.maximum((way * way).sum(axis=1), 1e-18)
        options.append(offset - along.clip(0, 1)[:, None] * way)
    first, second = options
    return np.where(((first**2).sum(axis=1) < (second**2).sum(axis=1))[:, None], first, second)
