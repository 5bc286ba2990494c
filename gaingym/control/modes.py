"""Action modes: what a command means.

Positions and targets are (N, n), and commands (N, `size`). Under `WithGripper`, each has the
gripper's opening as one more column.
"""

import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply, joint_motion, spare_motion


class ActionMode:
    """The map between a command and the target that an arm's servos follow.

    Attributes:
        holds_position: whether the target is a position. Otherwise it is a velocity.
        relative: whether a command is relative to the position at which it is sent.
        joints, size: the widths of a position and of a command.
        arm_size: the number of command columns for the arm, without the gripper.
    """

    name: str
    holds_position = True
    relative = False

    def __init__(self, arm: Arm, posture: Array) -> None:
        self.arm, self.posture = arm, posture
        self.joints = self.size = self.arm_size = arm.n

    def units(self) -> list[str]:
        """The unit of each of the arm's commands."""
        per_second = "" if self.holds_position else "/s"
        return [("rad" if hinge else "m") + per_second for hinge in self.arm.hinges]

    def to_target(self, command: Array, q: Array) -> Array:
        """The target of a command that is sent at the joint positions `q`."""
        return command

    def to_command(self, target: Array, q: Array) -> Array:
        """The command, sent at `q`, that gives this target."""
        return target

    def from_offset(self, offset: Array, q: Array) -> Array:
        """The command whose target is `offset` (N, n) from the target for no motion."""
        return offset + self.origin(q)

    def target_at_rest(self, q: Array, qd: Array) -> Array:
        """The target that keeps joints as they are, until the first command comes."""
        return q if self.holds_position else qd

    def origin(self, q: Array) -> Array:
        """The command for no motion at `q`."""
        return np.zeros((len(q), self.size))

    def range(self, reach: Array) -> tuple[Array, Array]:
        """The centre (1, size) and half width (R, size) of commands for offsets up to `reach`."""
        return np.zeros((1, self.size)), reach

    def gain(self, kp: Array, kd: Array) -> Array:
        """The torque for one unit of offset."""
        return kp if self.holds_position else kd


class Delta(ActionMode):
    """A target relative to the position at which it is sent."""

    name = "delta"
    relative = True

    def to_target(self, command: Array, q: Array) -> Array:
        return command + q

    def to_command(self, target: Array, q: Array) -> Array:
        return target - q


class Absolute(ActionMode):
    """A target position."""

    name = "absolute"

    def origin(self, q: Array) -> Array:
        return q

    def range(self, reach: Array) -> tuple[Array, Array]:
        return self.arm.span.mean(axis=1)[None], reach + np.ptp(self.arm.span, axis=1) / 2


class Velocity(ActionMode):
    """A target velocity. Kp plays no part."""

    name = "velocity"
    holds_position = False


class Tip(ActionMode):
    """An end-effector step along and about the world axes, mapped to joints by the Jacobian.

    Position takes priority over orientation. Redundant joints return to the `posture`.
    """

    name = "tip"
    relative = True
    _LEVER, _DAMPING = 0.02, 0.001  # in reaches
    _RETURN = 0.1  # of the way to the posture, in each target
    _LONGEST = 2.0  # rad; near a singularity a small end-effector step is a huge joint step

    def __init__(self, arm: Arm, posture: Array) -> None:
        super().__init__(arm, posture)
        self.size = self.arm_size = 6

    def units(self) -> list[str]:
        return ["m"] * 3 + ["rad"] * 3

    def to_target(self, command: Array, q: Array) -> Array:
        jacobian, reach = self.arm.frames(q)[2], max(self.arm.reach, 0.01)
        step = joint_motion(jacobian, command, self._LEVER * reach, self._DAMPING * reach)
        # Under compliant, overdamped gains a target must lead by a long way, so that is allowed.
        longest = np.maximum(self._LONGEST, 10 * np.abs(command).max(axis=1, keepdims=True) / reach)
        step /= np.maximum(1.0, np.abs(step).max(axis=1, keepdims=True) / longest)
        return q + step + spare_motion(jacobian, self._RETURN * (self.posture - q))

    def to_command(self, target: Array, q: Array) -> Array:
        return self.from_offset(target - q, q)

    def from_offset(self, offset: Array, q: Array) -> Array:
        return apply(self.arm.frames(q)[2], offset)

    def range(self, reach: Array) -> tuple[Array, Array]:
        jacobian = self.arm.frames(self.posture[None])[2][0]
        most = np.linalg.norm(jacobian * reach[:, None], axis=2).reshape(-1, 2, 3).max(axis=2)
        # The floor keeps an action for each direction, even one in which the arm cannot move.
        return np.zeros((1, 6)), np.maximum(most, 1e-3).repeat(3, axis=1)


class WithGripper(ActionMode):
    """An arm's action mode, with the gripper's target opening (−1 to 1) appended."""

    def __init__(self, inner: ActionMode, first_opening: float) -> None:
        super().__init__(inner.arm, inner.posture)
        self.name, self.holds_position = inner.name, inner.holds_position
        self.relative, self.arm_size = inner.relative, inner.size
        self.joints, self.size = inner.joints + 1, inner.size + 1
        self._inner, self._first = inner, first_opening

    def units(self) -> list[str]:
        return self._inner.units()

    def to_target(self, command: Array, q: Array) -> Array:
        return np.hstack([self._inner.to_target(command[:, :-1], q[:, :-1]), command[:, -1:]])

    def to_command(self, target: Array, q: Array) -> Array:
        return np.hstack([self._inner.to_command(target[:, :-1], q[:, :-1]), target[:, -1:]])

    def target_at_rest(self, q: Array, qd: Array) -> Array:
        held = self._inner.target_at_rest(q[:, : self.arm.n], qd)
        return np.hstack([held, np.full((len(q), 1), self._first)])

    def origin(self, q: Array) -> Array:
        return np.hstack([self._inner.origin(q[:, :-1]), q[:, -1:]])

    def range(self, reach: Array) -> tuple[Array, Array]:
        centre, half = self._inner.range(reach)
        return np.c_[centre, 0.0], np.c_[half, np.ones(len(half))]


MODES = {mode.name: mode for mode in (Delta, Absolute, Velocity, Tip)}
