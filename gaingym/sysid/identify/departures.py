"""Whether a joint saturates, stalls or falls short, so that no linear servo describes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from gaingym.data.logs.log_checks import DRIVER_CLIP, Run
from gaingym.sysid.identify.linear_fit import LinearFit
from gaingym.sysid.identify.model import ServoModel
from gaingym.sysid.identify.nonlinear import MOST_FRICTION, NonlinearServo, WindowFitter
from gaingym.sysid.identify.parameters import Joint
from gaingym.sysid.identify.signals import between_readings, peak_speeds, stalled_share

_NEEDED = 0.5  # a term is needed if it leaves less than this share of the squared error
_REACH = 0.1  # a static gain within this of 1 passes
_STALLED = 0.03  # of the frames
_HELD = 3  # spans of `peak_speeds` for which a limit must act to show a top speed
_RATE = 100  # faster logs are thinned to about this many frames a second


@dataclass(frozen=True)
class Departures:
    """How a joint departs from a linear servo, in frames and the runs' unit of position."""

    saturated: bool = False
    top_speed: float | None = None
    slower_runs: tuple[int, ...] = ()
    """Of a saturated joint, the runs that stay under its highest speed."""
    reach: float | None = None
    """The share of a slow move of the target that the joint makes, if it differs from 1."""
    stalled: float = 0.0
    """The share of frames in which the joint stands far from its target; 0 if they are few."""
    rivals: tuple[ServoModel, ...] = ()
    """The linear parts of servos with friction, load or limits that fit better than `fit`."""


def departures(
    runs: Sequence[Run], fit: LinearFit, lead: int, rate: float, slow_sensor: bool
) -> Departures:
    """Test the linear `fit` against servos with more terms. Positions are scaled to about 1."""
    measured = [np.ones(len(q), dtype=bool) for _, q in runs]
    if slow_sensor:
        measured = [np.diff(q, prepend=np.nan) != 0 for _, q in runs]
        runs = [(u, between_readings(q)) for u, q in runs]
    stalled = stalled_share(runs, lead + max(4, round(0.2 * rate)))
    result = Departures(stalled=stalled if stalled > _STALLED else 0.0)
    # Between sparse readings misfit does not last, so a large error of any kind is examined.
    if fit.misfit < 0.005 and fit.unexplained < 0.04:
        return result
    stride = max(1, min(round(rate / _RATE), (min(len(q) for _, q in runs) - lead) // 8))
    if slow_sensor:
        stride = 1  # thinning could skip every reading
    thinned = [(u[::stride], q[::stride]) for u, q in runs]
    fitter = WindowFitter(
        thinned, max(2, math.ceil(lead / stride)), [seen[::stride] for seen in measured]
    )
    starts = _starts(thinned, fit, stride)
    unlimited = fitter.fit(fitter.best(starts), "friction", "gain")
    limited = _with_limits(fitter, unlimited, thinned)

    def needed(rich: NonlinearServo, plain: NonlinearServo) -> bool:
        return rich.error < _NEEDED * plain.error

    if limited.error > 0.5**2:  # nothing explains this joint
        return result
    # A limit might only be standing in for a stall, or for more friction than these servos have.
    stands_in = result.stalled or limited.friction > 0.99 * MOST_FRICTION
    if needed(limited, unlimited) and not stands_in:
        span = max(2, round(0.08 * rate))
        peaks = peak_speeds(runs, span)
        # A joint that stays below this servo's top speed was limited by torque instead.
        reached = (limited.pull - limited.friction) / limited.lag / stride < 1.3 * peaks.max()
        # A limit that acts only briefly is over before the joint is up to speed.
        held = _held_at_limit(runs, limited, _HELD * span)
        return replace(
            result,
            saturated=True,
            top_speed=float(peaks.max()) if reached and held else None,
            slower_runs=tuple(np.flatnonzero(peaks < 0.85 * peaks.max()).tolist()),
        )
    # Short, smooth runs fit almost any gain, so the plain ratio of the motions must roughly agree.
    targets, positions = (np.concatenate(side) for side in zip(*runs, strict=True))
    plausible = 1 / 3 < abs(unlimited.gain) * targets.std() / positions.std() < 3
    if plausible and abs(unlimited.gain - 1) > _REACH:
        unit_gain = fitter.fit(replace(unlimited, gain=1.0), "friction")
        if needed(unlimited, unit_gain):
            return replace(result, reach=unlimited.gain)
    threshold = min(0.8 * fitter.fit(starts[0]).error, 2 * min(unlimited.error, limited.error))
    rivals = [
        ServoModel(servo.lag * stride, servo.inertia * stride**2, servo.delay * stride)
        for servo in (unlimited, limited)
        if servo.error < threshold
    ]
    return replace(result, rivals=tuple(rivals))


def _starts(runs: Sequence[Run], fit: LinearFit, stride: int) -> list[NonlinearServo]:
    """The linear fit, and servos of many lags with the gain that the sizes of the moves suggest."""
    model = fit.model
    linear = NonlinearServo(
        lag=max(model.lag / stride, 0.06),
        inertia=max(model.inertia / stride**2, 0.2),
        delay=model.delay / stride,
        offset=fit.offset,
    )
    targets, positions = (np.concatenate(side) for side in zip(*runs, strict=True))
    gain = positions.std() / targets.std()
    offset = positions.mean() - gain * targets.mean()
    return [linear] + [
        NonlinearServo(lag=lag, inertia=0.2 + lag**2 / 8, delay=0.5, gain=gain, offset=offset)
        for lag in np.geomspace(1, 60, 8)
    ]


def _with_limits(
    fitter: WindowFitter, unlimited: NonlinearServo, runs: Sequence[Run]
) -> NonlinearServo:
    """The best servo with limits. An unreached limit has no gradient, so start near them."""
    speed = peak_speeds(runs, 3).max()
    starts = [
        replace(
            unlimited,
            lag=(lag := max(0.5, unlimited.lag * share)),
            inertia=max(0.2, unlimited.inertia * share**power),
            delay=delay,
            friction=0.01,
            pull=speed * lag,
            acceleration=speed / frames,
        )
        for share in (1, 0.5, 0.2)
        for power in (1, 2, 4)
        for delay in (unlimited.delay, 0.1)
        for frames in (0.5, 3, 8, 20, 50)
    ]
    on_speed, on_torque = fitter.best(starts), fitter.best([replace(s, pull=1e3) for s in starts])
    terms = ("friction", "gain", "acceleration")
    fits = (fitter.fit(on_speed, *terms, "pull", "skew"), fitter.fit(on_torque, *terms))
    return min(fits, key=lambda servo: servo.error)


def _held_at_limit(runs: Sequence[Run], servo: NonlinearServo, frames: int) -> bool:
    """Whether the targets demand clearly more than the servo's `pull` for `frames` in a row."""
    centre = servo.skew * servo.pull - servo.offset
    beyond = [np.abs(servo.gain * u - q - centre) > 1.25 * servo.pull for u, q in runs]
    return any(scipy.ndimage.binary_erosion(run, np.ones(frames)).any() for run in beyond)


def record(
    joint: Joint, departures: Departures, numbers: list[int], speed_unit: float
) -> str | None:
    """Record `departures` in `joint`, and return the reason that it gets no linear parameters.

    Args:
        numbers: the episode's number for each run.
        speed_unit: turns a speed in `departures` into the log's unit per second.
    """
    causes = []
    if departures.saturated:
        joint.findings.append("saturated")
        if departures.top_speed is None:
            causes.append("The joint saturated in its largest moves, but held no top speed.")
        else:
            joint.top_speed = departures.top_speed * speed_unit
            causes.append(
                f"The joint saturated, at a top speed of {joint.top_speed:.3g} of the log's units "
                "a second under this load."
            )
        causes.append(DRIVER_CLIP)
        if slower := " ".join(str(numbers[run]) for run in departures.slower_runs[:12]):
            causes.append(f"Of the episodes used, these move more slowly: try --episodes {slower}.")
        else:
            causes.append("For a lag, record smaller or slower moves.")
    if departures.reach is not None and 0.03 < departures.reach < 1:
        joint.findings.append("falls short")
        causes.append(
            f"The joint falls short of its target: it makes about {departures.reach:.0%} of a "
            "move. A load may hold it back, or targets and positions may be in different units."
        )
    elif departures.reach is not None:
        return (
            f"The position does not follow the target: it moves {departures.reach:.3g} times as "
            "far. The columns, units or --action-mode may be wrong."
        )
    if departures.stalled:
        joint.findings.append("stalls")
        causes.append(
            f"The joint stalls: in {departures.stalled:.0%} of the frames it stands still, far "
            "from its target. For a lag, record it moving freely, clear of objects and its end "
            "stops."
        )
    return " ".join(causes) or None
