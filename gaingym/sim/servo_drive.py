"""The parts of a real servo that MuJoCo's joints and actuators lack, for N simulations."""

import numpy as np
from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.sim import streams
from gaingym.sim.arm import Arm
from gaingym.sim.servo import Parameters, Servo

NO_LIMIT = 1e9
FIGURES = (
    "stiffness", "damping", "armature", "friction", "load_friction", "torque_limit", "speed_limit",
    "backlash",
)  # fmt: skip


def rounded(values: Array, step: float) -> Array:
    """To the nearest of an encoder's steps, if it has any."""
    return np.round(values / step) * step if step else values


def within(value: Array, centre: Array, reach: Array) -> Array:
    """`value`, brought within `reach` of `centre`. Backlash and a speed limit both do this."""
    return np.minimum(np.maximum(value, centre - reach), centre + reach)


class ServoDrive:
    """Each simulation's servo, and the target that its firmware is following.

    Attributes:
        figures: each of `FIGURES`, (N, n).
    """

    def __init__(self, arm: Arm, servo: Servo, size: int) -> None:
        self._arm, self.servo = arm, servo
        self._own = self._figures(servo)
        self.figures = {name: np.tile(value, (size, 1)) for name, value in self._own.items()}
        self._taken_up, self._ramp = np.zeros((2, size, arm.n))

    def _figures(self, parameters: Parameters) -> dict[str, Array]:
        figures = {name: parameters.each(name, self._arm.n, NO_LIMIT) for name in FIGURES}
        if parameters.torque_limit is None:
            figures["torque_limit"] = np.minimum(self._arm.torque_limit, NO_LIMIT)
        return figures

    def draw(self, rows: Array, keys: Array) -> None:
        """Give the episodes `keys`, in the simulations `rows`, one of the servo's draws each."""
        picks = (streams.uniform(keys, "servo", 1)[:, 0] * len(self.servo.draws)).astype(int)
        for pick in np.unique(picks):
            for name, value in self._figures(self.servo.draws[pick]).items():
                self.figures[name][rows[picks == pick]] = value

    def strength(self, rows: Array) -> Array:
        """The factor (R, n) by which these simulations' stiffness differs from the servo's own."""
        return self.figures["stiffness"][rows] / self._own["stiffness"]

    def install(self, batch: Batch, rows: Array) -> None:
        """Write the drag and the torque limit of the simulations `rows`."""
        n, limit = self._arm.n, self.figures["torque_limit"][rows]
        batch.expand("dof_damping")[rows, :n] = self.figures["damping"][rows]
        if self.servo.torque_limit is not None:
            batch.expand("jnt_actfrcrange")[rows, :n] = np.stack([-limit, limit], axis=-1)

    def reset(self, rows: Array, q: Array) -> None:
        """Have the simulations `rows` aim at where they are, (R, n)."""
        self._taken_up[rows] = self._ramp[rows] = q

    def load(self, batch: Batch, q: Array) -> None:
        """Set the friction for the weight that the joints bear at poses `q` (N, n)."""
        weight = np.abs(self._arm.gravity(q)) if self.servo.load_friction else 0.0
        friction = self.figures["friction"] + self.figures["load_friction"] * weight
        batch.expand("dof_frictionloss")[:, : self._arm.n] = friction

    def controls(self, goal: Array, rows: Array | slice, count: int, seconds: float) -> Array:
        """The controls (R, count, nu) of `count` physics steps of `seconds` towards `goal` (N, nu).

        A gripper's, after the arm's, are left as they are.
        """
        n, figures = self._arm.n, self.figures
        goal = goal[rows]
        self._taken_up[rows] = within(
            self._taken_up[rows], goal[:, :n], figures["backlash"][rows] / 2
        )
        reach = figures["speed_limit"][rows, None] * seconds * np.arange(1, count + 1)[:, None]
        controls = np.repeat(goal[:, None], count, axis=1)
        controls[..., :n] = within(self._taken_up[rows, None], self._ramp[rows, None], reach)
        self._ramp[rows] = controls[:, -1, :n]
        return controls
