"""The servo's law: how a target and the gains become a motor's torque."""

from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.sim.scene import Scene


class Servo:
    """The ideal PD servo: torque = Kp (target − q) − Kd q̇, within the motor's limit.

    MuJoCo applies it at every physics step, through one affine actuator a joint. For another law,
    override these methods and pass an instance as the environment's `servo`.
    """

    def install(self, scene: Scene, gravity_compensation: bool) -> None:
        """Edit the scene before it is compiled. An arm comes with its weight compensated."""
        if not gravity_compensation:
            for body in scene.spec.bodies:
                body.gravcomp = 0.0

    def set_gains(self, batch: Batch, rows: Array, gain: Array, kp: Array, kd: Array) -> None:
        """Give the simulations `rows` the torque gain × target − kp q − kd q̇; each (R, n).

        `gain` is `kp` for a target position, and for a target velocity it is `kd` and `kp` is 0.
        """
        bias, n = batch.expand("actuator_biasprm"), kp.shape[1]  # a gripper's actuator follows
        batch.expand("actuator_gainprm")[rows, :n, 0] = gain
        bias[rows, :n, 1], bias[rows, :n, 2] = -kp, -kd
