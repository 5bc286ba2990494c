"""A servo with what the linear one lacks: a static gain, dry friction and limits.

    inertia q̈ + lag q̇ = clip(gain × target(t − delay) + offset − q, ±pull) − friction sign(q̇)

and |q̈| ≤ acceleration. A load makes the two ends of the clip differ, by ±`skew` × pull. Fitting it
with and without a term shows whether the log needs that term. Time is in frames,
and positions are of order 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm
from scipy.optimize import least_squares

from gaingym.data.logs.log_checks import Run

_BOUNDS = {
    "lag": (0.05, np.inf),
    "inertia": (0.15, np.inf),  # no ringing quicker than the frames
    "delay": (0, np.inf),
    "offset": (-np.inf, np.inf),
    "friction": (0, 0.25),  # any more would stand in for a limit on a single step
    "gain": (-np.inf, np.inf),
    "pull": (1e-4, np.inf),
    "skew": (-0.6, 0.6),
    "acceleration": (1e-7, np.inf),
}
_PIECE, _MOST_PIECES = 100, 60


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


class Pieces:
    """Runs cut into pieces of one length, which are simulated side by side from measured states.

    Args:
        lead: frames at the start of each run that only supply targets.
        measured: for each run, which of its positions are readings and not filled in.
    """

    def __init__(self, runs: Sequence[Run], lead: int, measured: Sequence[np.ndarray]) -> None:
        length = min(_PIECE, int(np.median([len(q) for _, q in runs])) - lead - 1)
        cuts = [
            (u[at - lead : at + length], q[at - 1 : at + length], seen[at : at + length])
            for (u, q), seen in zip(runs, measured, strict=True)
            if len(q) >= lead + length
            for at in (*range(lead, len(q) - length, length), len(q) - length)
        ]
        cuts.sort(key=lambda cut: -np.ptp(cut[1]))  # the largest moves say most about limits
        self._lead = lead
        self._targets, positions, self._measured = (
            np.array(side).T for side in zip(*cuts[:_MOST_PIECES], strict=True)
        )
        self._positions, self._speed = positions[1:], (positions[2] - positions[0]) / 2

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

        found = least_squares(
            lambda x: self._errors([servo(x)])[:, 0],
            np.clip([getattr(start, name) for name in names], low + 1e-3 * low + 1e-9, high),
            jacobian,
            bounds=(low, high),
            x_scale="jac",
            ftol=2e-3,
            max_nfev=30,
        )
        return replace(servo(found.x), error=float(np.mean(found.fun**2)))

    def best(self, servos: Sequence[NonlinearServo]) -> NonlinearServo:
        """The one of `servos` that follows the log most closely."""
        return servos[int(np.argmin(np.sum(self._errors(servos) ** 2, axis=0)))]

    def _errors(self, servos: Sequence[NonlinearServo]) -> np.ndarray:
        """Simulated less measured positions, (frames of all pieces, servos)."""
        friction, pull, most = np.array([(s.friction, s.pull, s.acceleration) for s in servos]).T
        skew = np.array([s.skew for s in servos])
        down, up = pull * (skew - 1), pull * (skew + 1)
        step = expm(np.array([[[0, 1], [-1 / s.inertia, -s.lag / s.inertia]] for s in servos]))
        rise, glide, push, keep = 1 - step[:, 0, 0], step[:, 0, 1], -step[:, 1, 0], step[:, 1, 1]
        coast = keep / push
        targets = np.stack([s.gain * self._delayed(s.delay) + s.offset for s in servos], axis=-1)
        simulated = np.empty_like(targets)
        q, speed = self._positions[0, :, None], self._speed[:, None]
        for frame, target in enumerate(targets):
            simulated[frame] = q
            drive = np.minimum(np.maximum(target - q, down), up)
            # Friction takes whatever part of its range comes nearest to stopping the joint.
            drive -= np.minimum(np.maximum(drive + coast * speed, -friction), friction)
            change = push * drive + (keep - 1) * speed
            allowed = 1 / np.maximum(1, np.abs(change) / most)
            q = q + speed + allowed * (rise * drive + (glide - 1) * speed)
            speed = speed + allowed * change
        errors = (simulated - self._positions[:, :, None]) * self._measured[:, :, None]
        return errors.reshape(-1, len(servos))

    def _delayed(self, delay: float) -> np.ndarray:
        """The mean target over each frame, (frames, pieces)."""
        rows = np.arange(len(self._positions)) + self._lead - int(delay)
        return (1 - delay % 1) * self._targets[rows] + delay % 1 * self._targets[rows - 1]
