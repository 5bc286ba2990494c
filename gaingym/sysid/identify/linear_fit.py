"""Fit a linear servo by the error of its open-loop rollout, with an interval for each parameter.

Unlike a one-step prediction error, this is not biased by sensor noise. Delay trades against inertia
and lag along a curved valley, so the fit is repeated along that valley, and the intervals cover the
part of it that the data allow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter

import numpy as np
import scipy

from gaingym.sysid.identify.model import JointFrames, ServoModel

_SMALLEST = np.array([1e-3, 1e-5])  # lag and inertia, far below what one frame can show
_NOISE_FLOOR = 1e-3  # of the motion: no real servo is linear to better than this
_CHI2_95, _CHI2_THREE_SIGMA = 3.84, 9.0
_MOST_DELAYS = 31
_HIDDEN_MISFIT = 0.25  # of the squared error: half of the visible RMS misfit
# A simulator's or a controller's own step shifts the response by up to this many seconds, and
# bends it by this share of the motion. The intervals cover both readings of such a shift.
_INNER_LOOP, _INNER_LOOP_MISFIT = 0.006, 0.005
_QUICK, _RINGING = 2.0, np.geomspace(0.3, 3, 12)  # a lag in frames; radians a frame


@dataclass(frozen=True)
class _Point:
    """The best lag and inertia at one delay."""

    model: ServoModel
    error: float  # sum of squares
    covariance: np.ndarray  # (2, 2) of lag and inertia, for residuals of unit variance


@dataclass(frozen=True)
class LinearFit:
    """A fitted servo. Ranges are keyed by the name of a `ServoModel` attribute."""

    model: ServoModel
    offset: float
    unexplained: float
    """RMS error of the open-loop rollout over the RMS motion about each run's mean."""
    misfit: float
    """The part of that error which is correlated between frames, and so is not sensor noise."""
    noise_ranges: dict[str, tuple[float, float]]
    """Three standard errors, as if the residuals were independent sensor noise."""
    ranges: dict[str, tuple[float, float]]
    """95 % intervals, allowing for residuals correlated in time, and for hidden misfit."""


def fit_linear_servo(frames: JointFrames, max_delay: float, rate: float) -> LinearFit:
    """Fit positions that are scaled to about 1, at `rate` Hz. `max_delay` is in frames."""
    points = _scan(frames, max_delay)
    best = _best(points)
    fitted = frames.open_loop(best.model)[0]
    residuals = frames.positions - fitted
    sensitivity = frames.open_loop(replace(best.model, lag=1.01 * best.model.lag))[0] - fitted
    means = np.bincount(frames.run, frames.positions) / np.bincount(frames.run)
    motion = float(np.mean((frames.positions - means[frames.run]) ** 2))
    variance = best.error / max(1, len(residuals) - 4 - 2 * len(frames.starts))
    variance = max(variance, _NOISE_FLOOR**2 * motion)
    noise_slack = _CHI2_THREE_SIGMA * variance
    slack = _CHI2_95 * variance * _correlation_frames(residuals, sensitivity)
    # Misfit does not average out as noise does. Some of it may have been absorbed by the lag or
    # the delay, leaving no residual.
    lasting = _lasting_error(residuals)
    slack = max(slack, _HIDDEN_MISFIT * lasting)
    for direction in (-1, 1):
        points += _walk(frames, best, direction, max_delay, max(slack, noise_slack))
    whole = _fit_at_delay(frames, best.model, float(round(best.model.delay)))
    points = sorted([*points, whole], key=lambda point: point.model.delay)
    # Most delays are whole frames, so a fractional delay must fit clearly better.
    allowance = noise_slack
    if abs(whole.model.delay - best.model.delay) <= _INNER_LOOP * rate:
        allowance += _INNER_LOOP_MISFIT**2 * motion * len(residuals)
    chosen = whole if whole.error <= best.error + allowance else best
    return LinearFit(
        model=chosen.model,
        offset=frames.open_loop(chosen.model)[1],
        unexplained=math.sqrt(chosen.error / len(residuals) / motion),
        misfit=math.sqrt(lasting / len(residuals) / motion),
        noise_ranges=_ranges(frames, points, best.error, noise_slack, chosen.model),
        ranges=_ranges(frames, points, best.error, slack, chosen.model),
    )


def covering(fit: LinearFit, rivals: Sequence[ServoModel]) -> LinearFit:
    """`fit`, with intervals that also hold the parameters of `rivals`."""
    ranges = {}
    for name, ends in fit.ranges.items():
        values = [*ends, *(getattr(rival, name) for rival in rivals)]
        ranges[name] = (min(values), max(values))
    return replace(fit, ranges=ranges)


def shared_error_ratio(episodes: Sequence[JointFrames], model: ServoModel) -> float:
    """Squared error with a lag and inertia per episode, over that with one pair for all."""
    runs = [run for episode in episodes for run in episode.runs]
    together = JointFrames(runs, episodes[0].lead, slow_sensor=episodes[0].slow_sensor)
    shared = _fit_at_delay(together, model, model.delay).model
    apart = sum(_fit_at_delay(episode, shared, model.delay).error for episode in episodes)
    return apart / (sum(_error(episode, shared) for episode in episodes) + 1e-30)


def _error(frames: JointFrames, model: ServoModel) -> float:
    return float(np.sum((frames.open_loop(model)[0] - frames.positions) ** 2))


def _best(points: Sequence[_Point]) -> _Point:
    return min(points, key=attrgetter("error"))


def _fit_at_delay(frames: JointFrames, start: ServoModel, delay: float) -> _Point:
    def residuals(x: np.ndarray) -> np.ndarray:
        return frames.open_loop(ServoModel(x[0], x[1], delay))[0] - frames.positions

    guess = np.maximum([start.lag, start.inertia], 2 * _SMALLEST)
    solution = scipy.optimize.least_squares(
        residuals,
        guess,
        bounds=(_SMALLEST, np.inf),
        method="dogbox",
        x_scale=np.maximum([guess[0], guess[0] ** 2], [0.1, guess[1]]),
        ftol=1e-6,
        max_nfev=30,
    )
    curvature = solution.jac.T @ solution.jac
    curvature += np.diag(1e-12 * np.diag(curvature) + 1e-30)
    lag, inertia = solution.x.tolist()
    return _Point(ServoModel(lag, inertia, delay), 2 * solution.cost, np.linalg.inv(curvature))


def _scan(frames: JointFrames, max_delay: float) -> list[_Point]:
    """Fits over a grid of delays, and at the best delay between the grid's points."""
    frequencies = np.geomspace(2 / (frames.age.max() + 1), 3, 14)
    grid = [(2 * zeta / omega, omega**-2) for omega in frequencies for zeta in (0.2, 0.8, 4)]
    seeds = [
        min(grid, key=lambda pair: _error(frames, ServoModel(pair[0], pair[1], delay)))
        for delay in (0.0, max_delay / 2)
    ]
    delays = np.linspace(0, max_delay, min(_MOST_DELAYS, math.ceil(max_delay) + 1)).tolist()
    points: list[_Point] = []
    for delay in delays:
        pairs = seeds + [(point.model.lag, point.model.inertia) for point in points[-1:]]
        starts = [ServoModel(lag, inertia, delay) for lag, inertia in pairs]
        start = min(starts, key=lambda model: _error(frames, model))
        points.append(_fit_at_delay(frames, start, delay))
    # A quick joint that rings hides in a narrow valley, beside the wide one of a plain delay.
    trailing = _best(points).model.trailing
    for index, delay in enumerate(delays):
        if 0 < trailing - delay < _QUICK:
            starts = [ServoModel(trailing - delay, omega**-2, delay) for omega in _RINGING]
            start = min(starts, key=lambda model: _error(frames, model))
            points[index] = _best([points[index], _fit_at_delay(frames, start, delay)])
    at = int(np.argmin([point.error for point in points]))

    def profile(delay: float) -> float:
        points.append(_fit_at_delay(frames, _best(points).model, delay))
        return points[-1].error

    if max_delay:
        bracket = delays[max(at - 1, 0)], delays[min(at + 1, len(delays) - 1)]
        scipy.optimize.minimize_scalar(
            profile, bounds=bracket, method="bounded", options={"xatol": 0.01}
        )
    return points


def _walk(
    frames: JointFrames, best: _Point, direction: int, limit: float, slack: float
) -> list[_Point]:
    """Fits at ever farther delays, until one is worse than the best by `slack`."""
    points, step = [best], 0.05
    while points[-1].error <= best.error + slack:
        delay = min(max(best.model.delay + direction * step, 0.0), limit)
        if delay == points[-1].model.delay:
            break
        points.append(_fit_at_delay(frames, points[-1].model, delay))
        step *= 2
    return points[1:]


def _lasting_error(residuals: np.ndarray) -> float:
    """The sum of squares that neighbouring frames share, or 0 if white noise could give as much."""
    shared = float(residuals[1:] @ residuals[:-1])
    return shared if shared > 4 * (residuals @ residuals) / math.sqrt(len(residuals)) else 0.0


def _correlation_frames(residuals: np.ndarray, sensitivity: np.ndarray) -> float:
    """How many correlated frames carry the information of one independent frame.

    This is Bartlett's sum of the two autocorrelations' product, cut where either turns negative.
    """
    first, second = (
        scipy.signal.correlate(series, series, method="fft")[len(series) - 1 :]
        for series in (residuals, sensitivity)
    )
    end = int(np.argmax(np.append(np.minimum(first, second), 0) <= 0))
    return float(2 * first[:end] @ second[:end] / (first[0] * second[0]) - 1) if end else 1.0


def _ranges(
    frames: JointFrames, points: list[_Point], least: float, slack: float, chosen: ServoModel
) -> dict[str, tuple[float, float]]:
    """The extent of `chosen` and all models whose error is within `slack` of the `least`."""
    circle = np.exp(2j * np.pi * np.arange(32) / 32)
    models = [chosen]
    for point in points:
        spare = least + slack - point.error
        if spare >= 0:
            spread, axes = np.linalg.eigh(point.covariance * spare)
            rim = (axes * np.sqrt(np.abs(spread))) @ [circle.real, circle.imag]
            rim = np.maximum(rim.T + np.array([point.model.lag, point.model.inertia]), _SMALLEST)
            models += [point.model, *(ServoModel(a, b, point.model.delay) for a, b in rim)]
    # The valley's ends lie between points. The root of the excess error is near linear there.
    for pair in pairwise(points):
        a, b = (math.sqrt(max(point.error - least, 0) / slack) for point in pair)
        if (a - 1) * (b - 1) < 0:
            ends = np.array([[p.model.lag, p.model.inertia, p.model.delay] for p in pair])
            models.append(ServoModel(*(ends[0] + (1 - a) / (b - a) * (ends[1] - ends[0]))))
    extent = {}
    for name in ("lag", "frequency", "damping_ratio", "delay", "trailing"):
        values = [float(getattr(model, name)) for model in models]
        extent[name] = (min(values), max(values))
    # Near no lag or no inertia, an ellipse can include lags that fit far worse.
    for name in ("lag", "trailing"):
        ranked = sorted(models, key=attrgetter(name))
        bottom, top = (
            next(m for m in order if m is chosen or _error(frames, m) <= least + 4 * slack)
            for order in (ranked, ranked[::-1])
        )
        extent[name] = (float(getattr(bottom, name)), float(getattr(top, name)))
    return extent
