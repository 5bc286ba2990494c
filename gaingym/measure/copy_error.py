"""The relative action error, and how it grows with distance from the training data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaingym.checks import Array
from gaingym.measure.distance import BINS, Tally, in_bins
from gaingym.measure.intervals import Estimate, ratio

FEWEST_FRAMES = 20


class Line(NamedTuple):
    """Relative action error = intercept + slope × distance in length scales."""

    intercept: float
    slope: float
    r_squared: float


def copy_error(tallies: Sequence[Tally], bins: int | slice = slice(None)) -> Estimate:
    """√(Σ ‖policy − expert‖² / Σ ‖expert‖²) over the frames in `bins`; the count is of frames."""
    count = int(sum(t.frames[:, bins].sum() for t in tallies))
    scales = [in_bins(t.scale, bins) for t in tallies]
    if count < FEWEST_FRAMES:
        return Estimate(count=count, reason=f"only {count} frames, of {FEWEST_FRAMES} needed")
    # Rounding leaves about 1e-16 in a command that should be zero.
    if sum(scale.sum() for scale in scales) < count * 1e-20:
        return Estimate(count=count, reason="the expert commands no motion, so there is no scale")
    errors = [in_bins(t.error, bins) for t in tallies]
    return ratio(errors, scales, (0, np.inf), count).mapped(np.sqrt)


def error_curve(tallies: Sequence[Tally]) -> list[tuple[float, Estimate]]:
    """The mean distance and the action error of each bin in which it can be measured."""
    curve = []
    for bin in range(len(BINS)):
        if (error := copy_error(tallies, bin)).value is not None:
            curve.append((sum(t.distance[:, bin].sum() for t in tallies) / error.count, error))
    return curve


def error_line(curve: Sequence[tuple[float, Estimate]]) -> Line | None:
    """The least-squares line through an `error_curve`, or None with fewer than three points."""
    x, y = np.array([[d, error.value] for d, error in curve], dtype=float).reshape(-1, 2).T
    if len(x) < 3 or not np.ptp(y):
        return None
    slope, intercept = np.polyfit(x, y, 1)
    return Line(float(intercept), float(slope), float(np.corrcoef(x, y)[0, 1] ** 2))


def bias_and_autocorrelation(errors: Array, episode: Array) -> tuple[float | None, float | None]:
    """Two ways in which errors (M, n) differ from white noise; None where they do not vary.

    The bias is the length of the mean error as a share of the RMS error. The autocorrelation is
    at a lag of one step, within episodes, about that mean.
    """
    if not len(errors) or (power := (errors**2).sum(axis=1).mean()) < 1e-24:
        return None, None
    mean = errors.mean(axis=0)
    same = episode[1:] == episode[:-1]
    now, then = (errors - mean)[:-1][same], (errors - mean)[1:][same]
    scale = np.sqrt((now**2).sum() * (then**2).sum())
    correlation = float((now * then).sum() / scale) if scale > 1e-12 * power else None
    return float(np.linalg.norm(mean) / np.sqrt(power)), correlation
