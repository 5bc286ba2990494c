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

_QUICKEST = 0.15  # s
_RETURNED = 0.1  # of the first displacement
_LONGEST = 12  # time constants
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


def time_constant(lag: Lag, dt: float) -> float:
    """The seconds in which an error falls to 1/e: as few as the servo allows without ringing."""
    return max(_QUICKEST, 2 * lag.response_time, dt)


def steer(
    motion: Motion, lag: Lag, precision: Precision, starts: Starts, may_wait: bool
) -> Steered:
    """The recoveries that return before their demonstration ends.

    Each commands the recorded velocity, less its error over the time constant. If it `may_wait`,
    the demonstration's clock stops before the gripper moves, until the arm is aligned.
    """
    dt, seconds, gripper = motion.dt, time_constant(lag, motion.dt), motion.path.gripper
    gain, size = -np.expm1(-dt / seconds) / dt, precision.size
    low, high = _position_range(motion, size)
    gates = Gates(motion.path, precision.gripping)
    start, frames, opening = np.arange(len(starts.frames)), starts.frames, starts.opening
    error = (motion.q[frames] + starts.error).clip(low, high) - motion.q[frames]
    # The velocities are those of the step before, and are relative to the recorded ones.
    velocity = (motion.velocity[frames] + starts.velocity).clip(-motion.top_speed, motion.top_speed)
    velocity -= motion.velocity[frames]
    goal = _RETURNED * motion.length(error)
    columns: dict[str, list[Array]] = defaultdict(list)
    returned = np.zeros(len(start), bool)
    for step in range(round(_LONGEST * seconds / dt)):
        tip_error = apply(motion.path.jacobians[frames, :3], error)
        waits = may_wait & (gates.misalignment(frames, tip_error) > _ALIGNED * size)
        wanted = -gain * error
        wrong_grip = np.abs(opening) > _GRIPPER_ALIGNED * (gripper.travel if gripper else 1.0)
        waits |= wrong_grip & precision.near[frames]
        wanted[wrong_grip & motion.path.holds[frames]] = 0.0  # grip the object before moving it
        stopped = waits[:, None] * motion.velocity[frames]
        offset, moved = _step(motion, lag, frames, error, velocity, wanted - stopped, (low, high))
        now = Steered(start, frames, error, velocity, offset, opening, waits)
        for name, values in vars(now).items():
            columns[name].append(values)

        back, at_end = motion.length(error) <= goal[start], frames == motion.last[frames]
        distance = np.linalg.norm(tip_error, axis=1)
        back |= at_end & (distance <= _ALIGNED * size)
        returned[start] = back & ~wrong_grip & (step > 0)
        # One that ended before the gripper had moved would teach a policy only to wait.
        runs_on = may_wait & precision.grips_soon[frames]
        running = ~at_end & (distance <= size) & (~returned[start] | runs_on)
        if gripper is not None:
            opening = gripper.moved(opening, np.zeros_like(opening), dt)
        error, frames = error + (moved + stopped) * dt, frames + ~waits
        start, frames, error, velocity, opening = (
            values[running] for values in (start, frames, error, moved, opening)
        )
    start = np.concatenate(columns["start"])
    rows = np.argsort(start, kind="stable")
    rows = rows[returned[start[rows]]]
    return Steered(**{name: np.concatenate(parts)[rows] for name, parts in columns.items()})


def _step(
    motion: Motion,
    lag: Lag,
    frames: Array,
    error: Array,
    velocity: Array,
    wanted: Array,
    ends: tuple[Array, Array],
) -> tuple[Array, Array]:
    """The change of offsets for a `wanted` change of velocity, and the change that it gives.

    Both are (N, n), and stay within the limits of the motion and the `ends` of the joints.
    """
    recorded, offsets, q = motion.velocity[frames], motion.offsets[frames], motion.q[frames] + error
    lowest = np.maximum(-motion.top_speed, (ends[0] - q) / motion.dt) - recorded
    highest = np.minimum(motion.top_speed, (ends[1] - q) / motion.dt) - recorded
    wanted = wanted.clip(lowest, highest)
    friction = lag.friction * (direction(motion, recorded + wanted) - direction(motion, recorded))
    sent = (offsets + wanted @ lag.lead.T + friction).clip(-motion.top_offset, motion.top_offset)
    if motion.mode == "absolute":
        targets = motion.q + motion.offsets
        low, high = (
            np.minimum(ends[0], targets.min(axis=0)),
            np.maximum(ends[1], targets.max(axis=0)),
        )
        sent = sent.clip(low - q, high - q)
    momentum = velocity @ lag.inertia.T / motion.dt
    moved = np.linalg.solve(
        lag.lead + lag.inertia / motion.dt, (sent - offsets - friction + momentum).T
    ).T
    return sent - offsets, moved.clip(lowest, highest)


def _position_range(motion: Motion, size: float) -> tuple[Array, Array]:
    """The recorded range (n,) of each joint, widened within its limits if it hardly moves."""
    least, most = motion.q.min(axis=0), motion.q.max(axis=0)
    margin = np.maximum(size / motion.levers - (most - least) / 2, 0.0)
    lower, upper = motion.arm.limits.T
    return np.minimum(least, np.maximum(least - margin, lower)), np.maximum(
        most, np.minimum(most + margin, upper)
    )
