"""A gripper as the recording shows it: how fast it moves, and where something stopped it."""

from dataclasses import dataclass

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs.grippers import holding, segments
from gaingym.data.recorded.recording import Recording

_LETS_GO = 0.1  # of its travel


@dataclass(frozen=True)
class RecordedGripper:
    """It closes the gap to its target at `rate` (1/s), no faster than `speed`; in the log's unit.

    Attributes:
        travel: the range of its positions and targets.
        targets: its target position at each frame, (M,).
        holds: whether it holds something at each frame, (M,).
        stop: the position at which the object that it holds, or will hold next, stops it; (M,).
        closing: the direction in which it closes on that object, or 0 if no grasp is left; (M,).
    """

    rate: float
    speed: float
    travel: float
    targets: Array
    holds: Array
    stop: Array
    closing: Array

    @classmethod
    def of(cls, recording: Recording) -> "RecordedGripper | None":
        """None unless the recording has a gripper that moves, and its targets."""
        if recording.gripper is None:
            return None
        if recording.action_mode == "velocity" and not recording.as_simulated:
            return None
        position = recording.values[:, recording.gripper]
        target = _targets(recording, position)
        if not np.isfinite(target).all() or not np.ptp(position):
            return None
        holds = np.zeros(len(position), bool)
        stop, closing = np.zeros((2, len(position)))
        travel = float(np.ptp(np.r_[position, target]))
        for span in recording.spans:
            begin = span.start
            for start, end in segments(holding(position[span], target[span], recording.rate)):
                start, end = max(begin, span.start + start), span.start + end
                if start >= end:
                    continue
                at = np.median(position[start:end])
                side = np.sign(np.median(target[start:end]) - at)
                # It holds on until it has moved away, however its target eases before that.
                opened = side * (at - position[end : span.stop]) > _LETS_GO * travel
                end += int(np.r_[opened, True].argmax())
                holds[start:end], stop[begin:end], closing[begin:end] = True, at, side
                begin = end
        steps = np.flatnonzero(~holds[:-1] & ~holds[1:] & (np.diff(recording.episode) == 0))
        gaps, moves = (target - position)[steps], position[steps + 1] - position[steps]
        # Where it meets something, it moves less than it would have.
        free = (closing[steps] * gaps <= 0) | (
            np.abs(stop - position)[steps] > np.abs(moves).max(initial=0)
        )
        rate, speed = _fit(gaps[free] / travel, moves[free] / travel, 1 / recording.rate)
        return cls(rate, speed * travel, travel, target, holds, stop, closing)

    def moved(self, position: Array, target: Array, dt: float) -> Array:
        """Positions (N,) after `dt` seconds with nothing in the way."""
        return position + _step(target - position, self.rate, self.speed, dt)

    def past_stop(self, position: Array, frames: Array) -> Array:
        """How far positions (N,) are closed beyond the stop at these frames; negative if short."""
        return self.closing[frames] * (position - self.stop[frames])

    def lets_go(self, position: Array, frames: Array) -> Array:
        """Whether positions (N,) are too open to hold what is held at these frames."""
        return self.past_stop(position, frames) < -_LETS_GO * self.travel


def _targets(recording: Recording, position: Array) -> Array:
    # A simulated gripper's command is the last, and absolute in every action mode.
    ours = recording.as_simulated
    target = recording.commands[:, -1 if ours else recording.gripper].copy()
    if recording.action_mode == "delta" and not ours:
        target += position
    lacking = recording.last[np.isnan(target[recording.last])]
    target[lacking] = target[lacking - 1]
    return target


def _step(gap: Array, rate: float, speed: float, dt: float) -> Array:
    return np.clip(-np.expm1(-rate * dt) * gap, -speed * dt, speed * dt)


def _fit(gaps: Array, moves: Array, dt: float) -> tuple[float, float]:
    """The rate and the top speed, for gaps and moves (K,) in travels."""
    speed = max(np.abs(moves).max(initial=0) / dt, 0.1)
    fitted = scipy.optimize.least_squares(
        lambda x: np.r_[_step(gaps, np.exp(x[0]), speed, dt) - moves, 1e-6 * (x[0] - 2.5)], [2.5]
    )
    return float(np.exp(fitted.x[0])), speed
