"""Action modes: what a command means. Positions, commands and targets are (N, n)."""

import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm


class ActionMode:
    """The map between a command and the target that the servos follow.

    Attributes:
        holds_position: whether the target is a position. Otherwise it is a velocity.
        unit: what a command's unit has beyond a position's.
    """

    name: str
    holds_position = True
    unit = ""

    def to_target(self, command: Array, q: Array) -> Array:
        """The target of a command that is sent at the joint positions `q`."""
        return command

    def to_command(self, target: Array, q: Array) -> Array:
        """The command, sent at `q`, that gives this target."""
        return target

    def target_at_rest(self, q: Array, qd: Array) -> Array:
        """The target that keeps joints as they are, until the first command comes."""
        return q if self.holds_position else qd

    def origin(self, q: Array) -> Array:
        """The command that asks for no motion at `q`."""
        return np.zeros_like(q)

    def range(self, arm: Arm, reach: Array) -> tuple[Array, Array]:
        """The centre (1, n) and half width (R, n) of commands up to `reach` from the origin."""
        return np.zeros((1, arm.n)), reach

    def gain(self, kp: Array, kd: Array) -> Array:
        """The torque for one unit of command."""
        return kp if self.holds_position else kd


class Delta(ActionMode):
    """A target relative to the position at which it is sent."""

    name = "delta"

    def to_target(self, command: Array, q: Array) -> Array:
        return command + q

    def to_command(self, target: Array, q: Array) -> Array:
        return target - q


class Absolute(ActionMode):
    """A target position."""

    name = "absolute"

    def origin(self, q: Array) -> Array:
        return q

    def range(self, arm: Arm, reach: Array) -> tuple[Array, Array]:
        return arm.span.mean(axis=1)[None], reach + np.ptp(arm.span, axis=1) / 2


class Velocity(ActionMode):
    """A target velocity. Kp plays no part."""

    name = "velocity"
    holds_position = False
    unit = "/s"


MODES = {mode.name: mode for mode in (Delta(), Absolute(), Velocity())}
