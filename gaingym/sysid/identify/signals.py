"""What one joint's targets and positions show before any model is fitted."""

from collections.abc import Sequence

import numpy as np
import scipy

from gaingym.data.logs.log_checks import Run

_STALL = 0.15  # of the target's range


def refresh_interval(runs: Sequence[Run], rate: float) -> float | None:
    """Mean frames between readings, if the sensor is refreshed less often than it is logged.

    Such a reading pauses between two jumps of one direction. A coarse encoder pauses too, but
    then moves by a single tick, and a joint that really stops does so gradually.
    """
    changes = [(np.flatnonzero(step), step[step != 0]) for step in (np.diff(q) for _, q in runs)]
    tick = np.diff(np.unique(np.concatenate([q for _, q in runs]))).min(initial=np.inf)
    waits = np.concatenate([np.diff(rows) for rows, _ in changes])
    before = np.concatenate([jumps[:-1] for _, jumps in changes])
    after = np.concatenate([jumps[1:] for _, jumps in changes])
    moving = (before * after > 0) & (np.minimum(abs(before), abs(after)) > 2.5 * tick)
    waits = waits[moving & (waits <= max(10, 0.5 * rate))]
    return float(waits.mean()) if len(waits) >= 10 and np.mean(waits > 1) > 0.15 else None


def between_readings(positions: np.ndarray) -> np.ndarray:
    """A slow sensor's positions, with straight lines in place of its repeated readings."""
    fresh = np.flatnonzero(np.diff(positions, prepend=np.nan) != 0)
    waits = np.diff(fresh, append=len(positions))
    # A wait far longer than the usual one is a rest, which lasted until about the next reading.
    usual = int(np.median(waits))
    rows = np.union1d(fresh, (fresh + waits - usual)[waits > 3 * usual])
    return np.interp(np.arange(len(positions)), rows, positions[rows])


def stalled_share(runs: Sequence[Run], window: int) -> float:
    """The share of frames in which the joint is still over `window` frames, far from its target."""
    gaps = [u - q for u, q in runs]
    usual = np.median(np.concatenate(gaps))  # a constant offset is no stall
    far = _STALL * np.ptp(np.concatenate([u for u, _ in runs]))
    noise = _noise(runs)
    if noise > 0.5 * np.concatenate([q for _, q in runs]).std():
        return 0.0  # it never moved at all
    stalled = []
    for (_, q), gap in zip(runs, gaps, strict=True):
        variance = (
            scipy.ndimage.uniform_filter1d(q**2, window)
            - scipy.ndimage.uniform_filter1d(q, window) ** 2
        )
        distance = np.abs(scipy.ndimage.uniform_filter1d(gap, window) - usual)
        still = variance < (0.01 * distance) ** 2 + 2 * noise**2
        stalled.append((still & (distance > far))[window // 2 : -(window // 2)])
    return float(np.concatenate(stalled).sum() / sum(map(len, gaps)))


def peak_speeds(runs: Sequence[Run], span: int) -> np.ndarray:
    """The highest speed that each run sustains over `span` frames, in units per frame."""
    peaks = []
    for _, q in runs:
        speed = np.abs(q[span:] - q[:-span]) / span
        peaks.append(np.median(speed[speed >= 0.85 * speed.max()]) if len(speed) else 0.0)
    return np.array(peaks)


def _noise(runs: Sequence[Run]) -> float:
    """The standard deviation of white sensor noise, from the median third difference."""
    third = np.concatenate([np.diff(q, 3) for _, q in runs])
    return float(np.median(np.abs(third)) / 0.6745 / 20**0.5)
