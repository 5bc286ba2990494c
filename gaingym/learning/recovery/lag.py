"""How far a command must lead the joints for them to move: from the gains, or from the log."""

from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.control.tracking import steady_motion
from gaingym.data.recorded.regression import robust_slopes, unexplained
from gaingym.learning.recovery.motion import Motion
from gaingym.theory.dynamics import held_step
from gaingym.thinning import evenly

_QUICKEST = 0.15  # s
_CREEP = 0.1  # of a joint's top speed; dry friction reverses over about this speed
_MOST_UNEXPLAINED = 0.7
_MOST_FRAMES, _POSES = 20_000, 16


@dataclass(frozen=True)
class Lag:
    """offset = lead @ velocity + inertia @ acceleration + friction × sign(velocity) + any load.

    An offset is a target minus the position, so that `lead` is in seconds. If commands are
    velocities, `lead` is near the identity.

    Attributes:
        lead, inertia: (n, n).
        friction: (n,).
    """

    lead: Array
    inertia: Array
    friction: Array

    def time_constant(self, dt: float) -> float:
        """The seconds in which to remove an error: as few as the servo allows without ringing."""
        response_times = np.linalg.eigvals(np.linalg.solve(self.lead, self.inertia)).real
        return max(_QUICKEST, 2 * float(response_times.max()), dt)

    @classmethod
    def from_gains(cls, controller: InverseModel, motion: Motion) -> "Lag":
        """The lag of a known controller, averaged over the demonstrated poses."""
        arm, dt, delay = controller.arm, controller.dt, controller.delay
        poses = motion.q[evenly(len(motion.q), _POSES)]
        mass = np.mean([arm.inertia(pose) for pose in poses], axis=0)
        holds_position, gain = controller.mode.holds_position, controller.gain[0]
        stiffness, damping = controller.kp * holds_position, controller.kd + arm.damping
        torque = steady_motion(*held_step(mass, stiffness, damping, dt))[1][0] * dt
        lead = torque / gain[:, None] + delay * holds_position * np.eye(arm.n)
        friction = controller.friction(poses, np.ones_like(poses)).mean(axis=0) / gain
        return cls(lead, mass / gain[:, None] + delay * np.diag(damping[0] / gain), friction)


def direction(motion: Motion, velocity: Array) -> Array:
    """The smoothed sign (N, n) of velocities, on which dry friction depends."""
    return np.tanh(velocity / (_CREEP * motion.top_speed + 1e-12))


@dataclass(frozen=True)
class LagFit:
    """A regression of each joint's offsets on its motion and the arm's weight.

    Attributes:
        lag: None if no joint shows its lag. One that does not gets the median of the others.
        load: the part of the offsets that is left unexplained, (M, n). Contact is in there.
    """

    lag: Lag | None
    load: Array

    @classmethod
    def of(cls, motion: Motion) -> "LagFit":
        n, velocity = motion.arm.n, motion.velocity
        earlier = np.maximum(
            np.arange(len(velocity)) - 1, motion.recording.first[motion.recording.episode]
        )
        acceleration = (velocity - velocity[earlier]) / motion.dt
        moving = [velocity, acceleration, direction(motion, velocity)]
        standing = [motion.arm.gravity(motion.q), np.ones_like(velocity)]
        terms = motion.smoothed(np.stack([*moving, *standing], axis=-1))
        offsets, rows = motion.smoothed(motion.offsets), evenly(len(velocity), _MOST_FRAMES)
        slopes, shown = np.zeros((n, terms.shape[-1])), np.zeros(n, bool)
        for joint in range(n):
            inputs, outputs = terms[rows, joint], offsets[rows, joint]
            scales = np.abs(inputs).mean(axis=0) + 1e-9
            slopes[joint] = robust_slopes(inputs / scales, outputs) / scales
            by_motion = outputs - inputs[:, 3:] @ slopes[joint, 3:]
            left = unexplained(by_motion, inputs[:, :3] @ slopes[joint, :3])
            shown[joint] = left < _MOST_UNEXPLAINED and slopes[joint, 0] > 0
        load = offsets - (terms * slopes).sum(axis=-1)
        # A joint that hardly moves shows mostly its friction and its sensor's noise.
        travel = np.abs(terms[..., 0]).mean(axis=0) * motion.levers
        shown &= travel > 0.05 * travel.max()
        if not shown.any():
            return cls(None, load)
        lead, inertia, friction = np.where(
            shown, slopes.T[:3], np.median(slopes[shown], axis=0)[:3, None]
        ).clip(0)
        if motion.mode != "velocity":
            lead = lead.clip(motion.dt)  # a target cannot be reached before the next frame
        return cls(Lag(np.diag(lead), np.diag(inertia), friction), load)
