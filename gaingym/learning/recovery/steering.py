"""Steer displaced arms back to their demonstrations, under the model of the servo's lag."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.learning.recovery.gates import Gates
from gaingym.learning.recovery.lag import Lag, direction
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.precision import Precision
from gaingym.learning.recovery.starts import Starts
from gaingym.sim.kinematics import apply

_RETURNED = 0.1  # of the first displacement
_SLOWEST = 12  # time constants, after which a recovery that has not returned is dropped
_ALIGNED = 0.06  # of the largest displacement
_GRIPPER_ALIGNED = 0.1  # of its travel


@dataclass(frozen=True)
class Steered:
    """K frames of recoveries, one recovery after another, as differences from recorded frames.

    Attributes:
        start: the index of each frame's recovery among the starts, (K,).
        frames: the recorded frames, (K,).
        error, velocity, offset: of the joints' positions, velocities and offsets; (K, n).
        opening: of the gripper's position, (K,).
        waits: whether the recorded frame stays the same in the next step, (K,).
    """

    start: Array
    frames: Array
    error: Array
    velocity: Array
    offset: Array
    opening: Array
    waits: Array


def steer(
    motion: Motion, lag: Lag, precision: Precision, starts: Starts, length: int, retimes: bool
) -> Steered:
    """The recoveries that have returned after `length` frames, or when their demonstration ends.

    Each commands the recorded velocity, less its error over the time constant. If it `retimes`,
    the demonstration's clock stops before the gripper moves, until the arm is aligned, and skips
    the demonstrator's hesitations.
    """
    path, dt, size = motion.path, motion.dt, precision.size
    gain = -np.expm1(-dt / lag.time_constant(dt)) / dt
    servo, gates = _Servo(motion, lag), Gates(path, precision.gripping)
    start, frames, opening = np.arange(len(starts.frames)), starts.frames, starts.opening
    error = (motion.q[frames] + starts.error).clip(*servo.positions) - motion.q[frames]
    velocity, goal = np.zeros_like(error), _RETURNED * motion.length(error)
    grip_tolerance = _GRIPPER_ALIGNED * path.gripper.travel if path.gripper else np.inf
    columns: dict[str, list[Array]] = defaultdict(list)
    returned = np.zeros(len(start), bool)
    for step in range(length):
        tip_error = apply(path.jacobians[frames, :3], error)
        wrong_grip = np.abs(opening) > grip_tolerance
        waits = retimes & (gates.misalignment(frames, tip_error) > _ALIGNED * size)
        waits |= wrong_grip & precision.near[frames]
        wanted = -gain * error
        wanted[wrong_grip & path.holds[frames]] = 0.0  # grip the object before moving it
        stopped = waits[:, None] * motion.velocity[frames]
        offset, moved = servo.step(frames, error, velocity, wanted - stopped)
        now = Steered(start, frames, error, velocity, offset, opening, waits)
        for name, values in vars(now).items():
            columns[name].append(values)

        distance = np.linalg.norm(tip_error, axis=1)
        back = (motion.length(error) <= goal[start]) | (distance <= _ALIGNED * size)
        returned[start] = back & ~wrong_grip & (step > 0)
        running = (frames < motion.last[frames]) & (distance <= size)
        running &= returned[start] | (step * dt * gain < _SLOWEST)
        if not running.any():
            break
        if path.gripper is not None:
            opening = path.gripper.moved(opening, np.zeros_like(opening), dt)
        start, frames, opening = start[running], (frames + ~waits)[running], opening[running]
        error, velocity = (error + (moved + stopped) * dt)[running], moved[running]
        if retimes:
            resumed = precision.resumes[frames]
            error, frames = error + motion.q[frames] - motion.q[resumed], resumed
    start = np.concatenate(columns["start"])
    rows = np.argsort(start, kind="stable")
    rows = rows[returned[start[rows]]]
    return Steered(**{name: np.concatenate(columns.pop(name))[rows] for name in list(columns)})


class _Servo:
    """The lag's model, within the positions, speeds and commands that the motion shows.

    Attributes:
        positions, targets: the lowest and the highest, (n,) each.
    """

    def __init__(self, motion: Motion, lag: Lag) -> None:
        self._motion, self._lag = motion, lag
        self._response = np.linalg.inv(lag.lead + lag.inertia / motion.dt)
        # A joint that hardly moves needs a wider range than it shows, within its limits.
        least, most = motion.q.min(axis=0), motion.q.max(axis=0)
        margin = (motion.usable(most - least) - (most - least)) / 2
        lower, upper = motion.arm.limits.T
        low = np.minimum(least, np.maximum(least - margin, lower))
        high = np.maximum(most, np.minimum(most + margin, upper))
        targets = motion.q + motion.offsets
        self.positions = low, high
        self.targets = np.minimum(low, targets.min(axis=0)), np.maximum(high, targets.max(axis=0))

    def step(
        self, frames: Array, error: Array, velocity: Array, wanted: Array
    ) -> tuple[Array, Array]:
        """The change of offsets for a `wanted` change of velocity, and the change that it gives.

        `velocity` is the change in the step before. All are (N, n).
        """
        motion, lag, dt = self._motion, self._lag, self._motion.dt
        recorded, offsets, q = (
            motion.velocity[frames],
            motion.offsets[frames],
            motion.q[frames] + error,
        )
        lowest = np.maximum(-motion.top_speed, (self.positions[0] - q) / dt) - recorded
        highest = np.minimum(motion.top_speed, (self.positions[1] - q) / dt) - recorded
        wanted = wanted.clip(lowest, highest)
        turning = direction(motion, recorded + wanted) - direction(motion, recorded)
        change = wanted @ lag.lead.T + lag.friction * turning
        sent = (offsets + change).clip(-motion.top_offset, motion.top_offset)
        if motion.mode == "absolute":
            sent = sent.clip(self.targets[0] - q, self.targets[1] - q)
        # A command that is cut short gives that share of the motion, and never reverses it.
        share = np.divide(sent - offsets, change, np.ones_like(q), where=np.abs(change) > 1e-12)
        drive = share.clip(0, 1) * (wanted @ lag.lead.T) + velocity @ lag.inertia.T / dt
        return sent - offsets, (drive @ self._response.T).clip(lowest, highest)
