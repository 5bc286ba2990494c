"""A single-joint servo with what the linear model lacks: a static gain, dry friction and limits.

    inertia q̈ + lag q̇ = clip(gain × target(t − delay) + offset − q, ±pull) − friction sign(q̇)

and |q̈| ≤ acceleration. A load shifts both ends of the clip by `skew` × pull. Fitting with and
without a term shows whether the log needs that term. Time is in frames, and positions are of
order 1.

The saturation and the friction are those of `servo_law`. The integrator is not MuJoCo,
because `identify` has no model of the arm: each frame is one exact step of the linear part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from gaingym.data.logs.log_checks import Run
from gaingym.sim.servo_law import friction_torque, saturated
from gaingym.sysid.windows import Segment, Trajectory, cut

MOST_FRICTION = 0.25  # any more would stand in for a limit on a single step
_BOUNDS = {
    "lag": (0.05, np.inf),
    "inertia": (0.15, np.inf),  # no ringing quicker than the frames
    "delay": (0, np.inf),
    "offset": (-np.inf, np.inf),
    "friction": (0, MOST_FRICTION),
    "gain": (-np.inf, np.inf),
    "pull": (1e-4, np.inf),
    "skew": (-0.6, 0.6),
    "acceleration": (1e-7, np.inf),
}
_WINDOW, _MOST_WINDOWS = 100, 60


@dataclass(frozen=True, kw_only=True)
class NonlinearServo:
    """The terms of the equation above, and the mean squared `error` of their fit."""

    lag: float
    inertia: float
    delay: float
    offset: float = 0.0
    friction: float = 0.0
    gain: float = 1.0
    pull: float = math.inf
    skew: float = 0.0
    acceleration: float = math.inf
    error: float = math.inf


class WindowFitter:
    """Fits servos to windows of one joint's runs, each simulated from its measured first state.

    Args:
        lead: frames at the start of each run that only supply targets.
        measured: for each run, which of its positions are readings rather than interpolated.
    """

    def __init__(self, runs: Sequence[Run], lead: int, measured: Sequence[np.ndarray]) -> None:
        length = min(_WINDOW, int(np.median([len(q) for _, q in runs])) - lead - 1)
        segments = []
        for (targets, q), is_reading in zip(runs, measured, strict=True):
            if len(q) >= lead + length:
                trajectory = Trajectory(q[:, None], targets[:, None], is_reading)
                for first in (*range(lead, len(q) - length, length), len(q) - length):
                    segments.append((trajectory, first, first + length))
        segments.sort(key=_motion, reverse=True)  # the largest moves say most about limits
        windows = cut(segments[:_MOST_WINDOWS], dt=1.0, lead=lead, velocity_span=1)
        self._lead, self._speed, self._measured = lead, windows.velocity[:, 0], windows.valid.T
        self._targets, self._positions = windows.targets[..., 0].T, windows.positions[..., 0].T

    def fit(self, start: NonlinearServo, *extra: str) -> NonlinearServo:
        """Fit the lag, inertia, delay, offset and the `extra` terms."""
        names = ("lag", "inertia", "delay", "offset", *extra)
        low, high = np.array([_BOUNDS[name] for name in names]).T
        high[2] = self._lead - 0.5

        def servo(x: np.ndarray) -> NonlinearServo:
            return replace(start, **dict(zip(names, x.tolist(), strict=True)))

        def jacobian(x: np.ndarray) -> np.ndarray:
            steps = 1e-4 * np.abs(x) + 1e-6
            errors = self._errors([servo(x), *map(servo, x + np.diag(steps))])
            return (errors[:, 1:] - errors[:, :1]) / steps

        solution = scipy.optimize.least_squares(
            lambda x: self._errors([servo(x)])[:, 0],
            np.clip([getattr(start, name) for name in names], low + 1e-3 * low + 1e-9, high),
            jacobian,
            bounds=(low, high),
            x_scale="jac",
            ftol=2e-3,
            max_nfev=30,
        )
        return replace(servo(solution.x), error=float(np.mean(solution.fun**2)))

    def best(self, servos: Sequence[NonlinearServo]) -> NonlinearServo:
        """The servo in `servos` that follows the log most closely."""
        return servos[int(np.argmin(np.sum(self._errors(servos) ** 2, axis=0)))]

    def _errors(self, servos: Sequence[NonlinearServo]) -> np.ndarray:
        """Simulated less measured positions, (frames of all windows, servos)."""
        terms = [(s.friction, s.pull, s.skew, s.acceleration) for s in servos]
        friction, pull, skew, acceleration = np.array(terms).T
        down, up = pull * (skew - 1), pull * (skew + 1)
        step = scipy.linalg.expm(
            np.array([[[0, 1], [-1 / s.inertia, -s.lag / s.inertia]] for s in servos])
        )
        # Per frame: q gains rise × drive + glide × speed, and speed becomes push × drive +
        # keep × speed. A drive of −coast × speed therefore stops the joint.
        rise, glide, push, keep = 1 - step[:, 0, 0], step[:, 0, 1], -step[:, 1, 0], step[:, 1, 1]
        coast = keep / push
        targets = np.stack([s.gain * self._delayed(s.delay) + s.offset for s in servos], axis=-1)
        simulated = np.empty_like(targets)
        q, speed = self._positions[0, :, None], self._speed[:, None]
        for frame, target in enumerate(targets):
            simulated[frame] = q
            drive = saturated(target - q, down, up)
            drive -= friction_torque(drive + coast * speed, friction)
            change = push * drive + (keep - 1) * speed
            allowed = 1 / np.maximum(1, np.abs(change) / acceleration)
            q = q + speed + allowed * (rise * drive + (glide - 1) * speed)
            speed = speed + allowed * change
        errors = (simulated - self._positions[:, :, None]) * self._measured[:, :, None]
        return errors.reshape(-1, len(servos))

    def _delayed(self, delay: float) -> np.ndarray:
        """The mean target over each frame, (frames, windows)."""
        rows = np.arange(len(self._positions)) + self._lead - int(delay)
        return (1 - delay % 1) * self._targets[rows] + delay % 1 * self._targets[rows - 1]


def _motion(segment: Segment) -> float:
    """The range of the positions in a segment and in the frame before it."""
    trajectory, first, end = segment
    return float(np.ptp(trajectory.positions[first - 1 : end]))
