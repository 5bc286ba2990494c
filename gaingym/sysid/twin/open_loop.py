"""Open-loop rollouts: many servos simulated along recorded targets, without the positions."""

import mujoco
import numpy as np
from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.sim import servo_law
from gaingym.sim.arm import Arm
from gaingym.sim.servo import stick
from gaingym.sim.servo_law import NO_LIMIT_IN_SIM, Firmware, ParameterArrays
from gaingym.sim.simulator import cores
from gaingym.sysid.windows import Windows

_FRICTION_PERIOD = 0.03  # s between updates of the load-dependent friction
_MOST_RECENT = 12


class OpenLoop:
    """An arm in free space. It has no joint limits, since a real arm's differ from the model's.

    Besides the terms of the law, a servo's parameters include `zero`, the model's position less the
    logged one; `offset`, the servo's target less the logged one; and `compensated`, which is 1
    under gravity compensation. Without a P register, `stiffness` is 1. Targets are not rounded to
    encoder steps, whose origin a log does not give.

    Args:
        substeps: physics steps per frame.
    """

    def __init__(self, arm: Arm, dt: float, substeps: int) -> None:
        self.arm, self.dt, self.substeps = arm, dt, substeps
        self.step = dt / substeps
        self._recent: dict[bytes, Array] = {}
        spec = arm.spec.copy()
        for name in arm.joint_names:
            joint = spec.joint(name)
            joint.limited, joint.actfrclimited, joint.actfrcrange = (
                0,
                1,
                [-NO_LIMIT_IN_SIM, NO_LIMIT_IN_SIM],
            )
            stick(joint, 1.0)
        bits = mujoco.mjtDisableBit
        for bit in (bits.mjDSBL_CONSTRAINT, bits.mjDSBL_FRICTIONLOSS, bits.mjDSBL_DAMPER):
            spec.option.disableflags &= ~bit.value
        spec.option.timestep = self.step
        self._model = spec.compile()
        self._link_inertia = np.diag(arm.inertia(arm.home)) - self._model.dof_armature

    def __call__(self, parameters: ParameterArrays, windows: Windows) -> Array:
        """The positions (S, W, F, n) of each of S servos along each of W windows."""
        # A fit often returns to a point, give or take rounding, to weigh its errors differently.
        inputs = *parameters.values(), windows.positions, windows.targets, windows.p, windows.kd
        key = b"".join(values.astype(np.float32).tobytes() for values in inputs)
        if key not in self._recent:
            servos, count = len(parameters["zero"]), len(windows)
            repeated = {name: np.repeat(value, count, axis=0) for name, value in parameters.items()}
            positions = self.paired(repeated, windows[np.tile(np.arange(count), servos)])
            self._recent = dict(list(self._recent.items())[-_MOST_RECENT:])
            self._recent[key] = positions.reshape(servos, *windows.positions.shape)
        return self._recent[key]

    def paired(self, parameters: ParameterArrays, windows: Windows) -> Array:
        """The positions (W, F, n) of W servos, each along its own window."""
        windows = windows.shifted(parameters["offset"])
        frames, zero = windows.positions.shape[1], parameters["zero"]
        substeps, step, delay = self.substeps, self.step, parameters["delay"][:, :1]
        batch = self._batch(parameters, windows)
        qpos, qvel = batch.bind("qpos"), batch.bind("qvel")
        qpos[:], qvel[:] = windows.positions[:, 0] + zero, windows.velocity

        def targets(first: int, count: int) -> Array:
            return _delayed_targets(windows, delay, first, count, substeps) + zero[:, None]

        terms = servo_law.active_terms([parameters])
        firmware = Firmware(parameters, terms, np.tile(windows.before + zero, (len(terms), 1, 1)))
        if terms:  # the targets before the window set the firmware's state
            for target in targets(0, windows.lead).swapaxes(0, 1):
                firmware.advance(target, step, q=qpos, velocity=qvel)
        positions, block = [qpos[:, None].copy()], max(1, round(_FRICTION_PERIOD / windows.dt))
        for frame in range(0, frames - 1, block):
            gravity_torque = self.arm.gravity(qpos) if parameters["load_friction"].any() else 0.0
            servo_law.write_friction(batch, parameters, gravity_torque)
            log = firmware.rollout(batch, targets(windows.lead + frame, block), 1, step, ("qpos",))
            positions.append(log["qpos"][:, substeps - 1 :: substeps])
        joined = np.concatenate(positions, axis=1)[:, :frames] - zero[:, None]
        # The optimiser treats a servo that diverges as a very poor fit.
        return np.nan_to_num(joined, nan=1e3).clip(-1e3, 1e3)

    def _batch(self, parameters: ParameterArrays, windows: Windows) -> Batch:
        batch = Batch(self._model, len(windows), min(cores(), 1 + len(windows) // 8))
        rows = slice(None)
        kp = parameters["stiffness"] * windows.p
        armature = parameters["armature"]
        servo_law.write_gains(batch, rows, kp, kp, windows.kd)
        servo_law.write_motor(batch, rows, parameters)
        servo_law.write_armature(batch, rows, armature, 1 / (self._link_inertia + armature))
        batch.expand("body_gravcomp")[:] *= parameters["compensated"][:, :1]
        return batch


def _delayed_targets(
    windows: Windows, delay: Array, first: int, frames: int, substeps: int
) -> Array:
    """The targets (W, frames × substeps, n) in effect at each physics step, from frame `first`.

    `delay` is (W, 1), in seconds. Frames are counted from the start of the lead.
    """
    frame, substep = np.divmod(np.arange(first * substeps, (first + frames) * substeps), substeps)
    late, fraction = np.divmod(delay / windows.dt, 1.0)
    sent, last = frame - late.astype(int), windows.targets.shape[1] - 1
    rows = np.arange(len(windows))[:, None]
    newer = windows.targets[rows, sent.clip(0, last)]
    older = windows.targets[rows, (sent - 1).clip(0, last)]
    share = servo_law.older_share(fraction, substeps, substep)
    return servo_law.delayed(newer, older, share[..., None])
