"""Run many servos at once along recorded targets, with nothing fed back from the log."""

from collections.abc import Mapping

import mujoco
import numpy as np
from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.profiler import untimed
from gaingym.sim.servo import stick
from gaingym.sim.servo_drive import NO_LIMIT, within
from gaingym.sim.simulator import cores
from gaingym.sysid.twin.windows import Stretches

Figures = Mapping[str, Array]
"""S servos: each field of a servo's `Parameters`, `zero` and `compensated`; (S, n) each.

Without a register, `stiffness` is 1. `zero` is what a logged position lacks of the model's."""

_LOAD_PERIOD = 0.03  # s between looks at the weight that a joint bears


class FreeRuns:
    """An arm in free space and without joint limits, since a real one's lie elsewhere.

    Args:
        substeps: physics steps a frame.
    """

    def __init__(self, arm: Arm, dt: float, substeps: int) -> None:
        self.arm, self.dt, self.substeps, spec = arm, dt, substeps, arm.spec.copy()
        for name in arm.joint_names:
            joint = spec.joint(name)
            joint.limited, joint.actfrclimited, joint.actfrcrange = 0, 1, [-NO_LIMIT, NO_LIMIT]
            stick(joint, 1.0)
        bits = mujoco.mjtDisableBit
        for bit in (bits.mjDSBL_CONSTRAINT, bits.mjDSBL_FRICTIONLOSS, bits.mjDSBL_DAMPER):
            spec.option.disableflags &= ~bit.value
        spec.option.timestep = dt / substeps
        self._model = spec.compile()
        self._links = np.diag(arm.inertia(arm.home)) - self._model.dof_armature

    def __call__(self, figures: Figures, stretches: Stretches) -> Array:
        """The positions (S, W, F, n) of each servo along each stretch."""
        servos, count = len(figures["zero"]), len(stretches)
        own = {name: np.repeat(value, count, axis=0) for name, value in figures.items()}
        positions = self.paired(own, stretches[np.tile(np.arange(count), servos)])
        return positions.reshape(servos, *stretches.positions.shape)

    def paired(self, own: Figures, stretches: Stretches) -> Array:
        """The positions (W, F, n) of one servo along each stretch."""
        frames = stretches.positions.shape[1]
        batch, zero = self._batch(own, stretches.p, stretches.kd), own["zero"]
        qpos, friction = batch.bind("qpos"), batch.expand("dof_frictionloss")
        qpos[:] = stretches.positions[:, 0] + zero
        batch.bind("qvel")[:] = stretches.velocity
        firmware = _Firmware(own, stretches.targets, stretches.before, stretches.dt, self.substeps)
        firmware.controls(stretches.lead)
        positions, block = [qpos[:, None].copy()], max(1, round(_LOAD_PERIOD / stretches.dt))
        for _ in range(1, frames, block):
            weight = np.abs(self.arm.gravity(qpos)) if own["load_friction"].any() else 0.0
            friction[:] = own["friction"] + own["load_friction"] * weight
            controls = firmware.controls(block) + zero[:, None]
            run = untimed(batch.rollout, block * self.substeps, controls, record=("qpos",))
            positions.append(run["qpos"][:, self.substeps - 1 :: self.substeps])
        joined = np.concatenate(positions, axis=1)[:, :frames] - zero[:, None]
        # A servo that blows up is merely a very bad one.
        return np.nan_to_num(joined, nan=1e3).clip(-1e3, 1e3)

    def _batch(self, own: Figures, p: Array, kd: Array) -> Batch:
        batch = Batch(self._model, len(p), min(cores(), 1 + len(p) // 8))
        kp = own["stiffness"] * p
        limit = own["torque_limit"]
        bias = batch.expand("actuator_biasprm")
        batch.expand("actuator_gainprm")[..., 0], bias[..., 1], bias[..., 2] = kp, -kp, -kd
        batch.expand("jnt_actfrcrange")[:] = np.stack([-limit, limit], axis=-1)
        batch.expand("dof_damping")[:] = own["damping"]
        batch.expand("dof_armature")[:] = own["armature"]
        batch.expand("dof_invweight0")[:] = 1 / (self._links + own["armature"])
        batch.expand("body_gravcomp")[:] *= own["compensated"][:, :1]
        return batch


class _Firmware:
    """What `Hold` and `ServoDrive` make of the targets, with a delay for each simulation."""

    def __init__(
        self, own: Figures, targets: Array, before: Array, dt: float, substeps: int
    ) -> None:
        self._targets, self._substeps, self._step = targets, substeps, 0
        self._late, self._play = own["delay"][:, 0] / dt, own["backlash"] / 2
        self._reach, self._rows = own["speed_limit"] * dt / substeps, np.arange(len(targets))
        self._taken_up = self._ramp = before

    def controls(self, frames: int) -> Array:
        """The next frames' targets at each physics step, (N, frames × substeps, n)."""
        substeps, last = self._substeps, self._targets.shape[1] - 1
        steps = self._step + np.arange(1, frames * substeps + 1)
        self._step = steps[-1]
        # A physics step in which the target changes gets a blend.
        ends = steps / substeps - self._late[:, None] - 1e-9
        index = np.floor(ends).astype(int)
        newer, older = (
            self._targets[self._rows[:, None], (index - back).clip(0, last)] for back in (0, 1)
        )
        controls = older + np.minimum(1, (ends - index) * substeps)[..., None] * (newer - older)
        for goal in controls.swapaxes(0, 1):
            self._taken_up = within(self._taken_up, goal, self._play)
            goal[:] = self._ramp = within(self._taken_up, self._ramp, self._reach)
        return controls
