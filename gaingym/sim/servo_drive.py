"""The servos of a batch of simulations: their parameters on an arm, and their firmware."""

import numpy as np
from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.sim import servo_law, streams
from gaingym.sim.arm import Arm
from gaingym.sim.servo import Servo
from gaingym.sim.servo_law import NO_LIMIT_IN_SIM, TERMS, Firmware, Parameters, active_terms


def parameters_on(arm: Arm, servo: Parameters) -> dict[str, Array]:
    """Each parameter of `servo` at each joint of `arm`, (n,)."""
    parameters = {name: servo.each(name, arm.n, NO_LIMIT_IN_SIM) for name in TERMS}
    if servo.torque_limit is None:
        parameters["torque_limit"] = np.minimum(arm.torque_limit, NO_LIMIT_IN_SIM)
    return parameters


def model_parameters(arm: Arm) -> dict[str, Array]:
    """The parameters (n,) of the ideal servo that the arm's model describes."""
    parameters = parameters_on(arm, Parameters(stiffness=1.0, damping=0.0, armature=0.0))
    parameters.update(damping=arm.damping, armature=arm.model.dof_armature, friction=arm.friction)
    return parameters


class ServoDrive:
    """The servos of N simulations.

    Attributes:
        parameters: each term of the law, (N, n).
    """

    def __init__(self, arm: Arm, servo: Servo, size: int) -> None:
        self._arm, self.servo = arm, servo
        self._nominal = parameters_on(arm, servo)
        self.parameters = {name: np.tile(row, (size, 1)) for name, row in self._nominal.items()}
        terms = active_terms([vars(sample) for sample in (servo, *servo.draws)])
        self.firmware = Firmware(self.parameters, terms, np.zeros((len(terms), size, arm.n)))

    def draw(self, rows: Array, keys: Array) -> None:
        """Give each of the simulations `rows` the posterior sample of its episode in `keys`."""
        picks = (streams.uniform(keys, "servo", 1)[:, 0] * len(self.servo.draws)).astype(int)
        for pick in np.unique(picks):
            for name, value in parameters_on(self._arm, self.servo.draws[pick]).items():
                self.parameters[name][rows[picks == pick]] = value

    def relative_stiffness(self, rows: Array) -> Array:
        """The stiffness (R, n) of the simulations `rows`, relative to the nominal servo's."""
        return self.parameters["stiffness"][rows] / self._nominal["stiffness"]

    def write_motor(self, batch: Batch, rows: Array) -> None:
        """Write the damping and the torque limit of the simulations `rows`."""
        servo_law.write_motor(batch, rows, self.parameters, self.servo.torque_limit is not None)

    def write_friction(self, batch: Batch, q: Array) -> None:
        """Write the dry friction for the load at the poses `q` (N, n)."""
        gravity_torque = self._arm.gravity(q) if self.servo.load_friction else 0.0
        servo_law.write_friction(batch, self.parameters, gravity_torque)

    def reset(self, rows: Array, q: Array) -> None:
        """Make the simulations `rows` hold the positions `q` (R, n)."""
        self.firmware.outputs[:, rows] = q
