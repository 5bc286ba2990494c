"""Measure the gains and torque limits that a model's actuators give its joints."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.chain import moment_arms

# Powers of two, so that a finite difference gives exactly the number in the file.
_NUDGE, _PUSH, _HUGE = 2.0**-16, 2.0**26, 2.0**80
_SLOWEST_STATE = 10.0  # s; a winding's temperature is slower, and stays as it starts
_SETPOINTS = mujoco.mjtCtrlInput.mjINPUT_POS.value | mujoco.mjtCtrlInput.mjINPUT_VEL.value


@dataclass(frozen=True, kw_only=True)
class Drives:
    """What the actuators do to n joints. On a slide, read m for rad and N for N·m.

    Attributes:
        kp, kd: (n,) in N·m/rad and N·m·s/rad; 0 where there is no such feedback.
        drag: a motor's back-EMF, which no command sets; (n,) in N·m·s/rad.
        torque_range: lowest and highest torque at rest, (n, 2) in N·m; infinite without a limit.
        linked: the actuators that drive several of the joints, or through a lever that changes
            with the pose. Their values hold at the given pose, with those joints moving equally.
    """

    kp: Array
    kd: Array
    drag: Array
    torque_range: Array
    linked: list[str]


def read_drives(model: mujoco.MjModel, qpos: Array, joints: Sequence[int]) -> Drives:
    """Probe the actuators of these hinges or slides at `qpos` (nq,), all other joints held.

    An actuator that is neither a PD servo nor a motor is refused.
    """
    levers = moment_arms(model, qpos, joints, "actuator")
    free, limited = _Bench(model, limits=False), _Bench(model, limits=True)
    kp, kd, drag = np.zeros((3, len(joints)))
    push, linked = np.zeros((len(joints), model.nu)), []
    for actuator in range(model.nactuator):
        out = model.actuator_outadr[actuator]
        here, elsewhere = levers[:, out : out + model.actuator_outnum[actuator]].sum(axis=1)
        disabled = model.opt.disableactuator >> model.actuator_group[actuator].clip(0, 31) & 1
        if disabled or not (here.any() or elsewhere.any()):
            continue
        stiffness, damping, gains = free.law(actuator)
        if not (stiffness or damping or gains.any()):
            continue
        if np.count_nonzero(here) > 1 or not np.allclose(here, elsewhere):
            linked.append(_name(model, actuator))
        scale = np.abs(here) * np.abs(here).sum()
        kp += stiffness * scale
        push[:, limited.controls(actuator)] = np.sign(np.outer(here, gains))
        is_dc = model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_DCMOTOR.value
        has_setpoint = model.actuator_ctrlspec[actuator] & _SETPOINTS
        if stiffness or has_setpoint or (gains.any() and not is_dc):
            kd += damping * scale
            if stiffness or damping:
                limited.unclamp_command(actuator)  # its range is of targets, not of torques
        elif not limited.is_force_limited(actuator, gains):
            # Under a current limit, the voltage has room to make up for the back-EMF.
            drag += damping * scale
    ranges = [
        limited.torque_range(joint, qpos, row) for joint, row in zip(joints, push, strict=True)
    ]
    return Drives(kp=kp, kd=kd, drag=drag, torque_range=np.array(ranges), linked=linked)


def _name(model: mujoco.MjModel, actuator: int) -> str:
    return mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_ACTUATOR, actuator) or f"number {actuator}"


class _Bench:
    """A copy of a model, whose actuators are held at chosen commands, lengths and speeds."""

    def __init__(self, model: mujoco.MjModel, limits: bool) -> None:
        self.model = model = copy.copy(model)
        bits = mujoco.mjtDisableBit
        model.opt.disableflags &= ~bits.mjDSBL_ACTUATION.value
        model.opt.disableflags |= bits.mjDSBL_CONSTRAINT.value | bits.mjDSBL_CONTACT.value
        model.opt.integrator, model.opt.enableflags = mujoco.mjtIntegrator.mjINT_EULER, 0
        model.jnt_actgravcomp[:] = model.actuator_delay[:] = model.actuator_actearly[:] = 0
        # An integrated command can be brought to any value, as a filtered one without a range can.
        integrators = model.actuator_dyntype == mujoco.mjtDyn.mjDYN_INTEGRATOR.value
        for actuator in np.flatnonzero(integrators):
            model.actuator_dyntype[actuator] = mujoco.mjtDyn.mjDYN_FILTER.value
            model.actuator_dynprm[actuator, 0] = 1.0
            model.actuator_ctrllimited[self.controls(int(actuator))] = 0
        if not limits:
            model.actuator_ctrllimited[:] = model.actuator_actlimited[:] = 0
            model.actuator_forcelimited[:] = model.tendon_actfrclimited[:] = 0
        self.data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, self.data)
        self.data.actuator_length[:] = 0.0
        decay = [(self._rate(0.0, i) - self._rate(_NUDGE, i)) / _NUDGE for i in range(model.na)]
        self._slow = [0 < rate < 1 / _SLOWEST_STATE for rate in decay]

    def controls(self, actuator: int) -> Array:
        first = self.model.actuator_ctrladr[actuator]
        return first + np.arange(self.model.actuator_ctrlnum[actuator])

    def unclamp_command(self, actuator: int) -> None:
        self.model.actuator_ctrllimited[self.controls(actuator)] = 0
        self.model.actuator_actlimited[actuator] = 0

    def law(self, actuator: int) -> tuple[float, float, Array]:
        """k, b and g (controls,) in the actuator's force, g · controls − k × length − b × speed."""
        point = np.zeros(2 + len(self.controls(actuator)))
        slopes = self._slopes(actuator, point, _NUDGE)
        stiffness, damping, gains = -slopes[0], -slopes[1], slopes[2:]
        # Probe a second point, moving the target too so that a servo stays within its voltage.
        point[:2] = 0.375, 2.0**-8
        if gains[:1].any():
            point[2] = stiffness * point[0] / gains[0]
        again = self._slopes(actuator, point, -4 * _NUDGE)
        # A damper does nothing until it is commanded, and neither does a slack muscle.
        linear = not slopes.any() or np.allclose(again, slopes, 0, 1e-6 * np.abs(slopes).max())
        muscle = self.model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_MUSCLE.value
        noise = 1e-9 * np.abs(slopes).max()
        if not linear or muscle:
            fault = (
                "its force is not linear in its command, position and speed, as happens with an "
                "integral gain (ki), cogging, LuGre friction or a muscle"
            )
        elif min(stiffness, damping) < -noise:
            fault = "its position or velocity gain is negative"
        elif stiffness and not gains.any():
            fault = "it is a spring that no command moves"
        else:
            stiffness = stiffness if stiffness > noise else 0.0
            damping = damping if damping > noise else 0.0
            return stiffness, damping, gains
        raise InputError(
            f"Actuator {_name(self.model, actuator)} is neither a PD servo nor a motor: {fault}. "
            "Remove that from the model, or use a <position> or <motor> actuator."
        )

    def is_force_limited(self, actuator: int, gains: Array) -> bool:
        """Whether the actuator's force range, rather than its control range, limits it at rest."""
        most = self._force(actuator, np.r_[0, 0, _PUSH * np.sign(gains)])
        limit = self.model.actuator_forcerange[actuator, 1]
        return bool(self.model.actuator_forcelimited[actuator] and most >= limit)

    def torque_range(self, joint: int, qpos: Array, push: Array) -> Array:
        """The joint's torque (2,) with the controls driven against and along `push` (nu,)."""
        model, data, ends = self.model, self.data, np.array([-np.inf, np.inf])
        if not push.any():
            return model.jnt_actfrcrange[joint].copy() if model.jnt_actfrclimited[joint] else ends
        data.qpos[:] = qpos
        mujoco.mj_fwdPosition(model, data)
        data.actuator_length[:] = data.actuator_velocity[:] = 0.0
        torques = []
        for size in (-_PUSH, _PUSH, -2 * _PUSH, 2 * _PUSH):
            data.ctrl[:] = size * push
            for actuator in range(model.nactuator):
                if push[self.controls(actuator)].any():
                    self._settle(actuator)
            torques.append(data.qfrc_actuator[model.jnt_dofadr[joint]])
        return np.where(np.isclose(torques[:2], torques[2:]), torques[:2], ends)

    def _slopes(self, actuator: int, point: Array, nudge: float) -> Array:
        nudged = [self._force(actuator, point + step) for step in nudge * np.eye(len(point))]
        return (np.array(nudged) - self._force(actuator, point)) / nudge

    def _force(self, actuator: int, point: Array) -> float:
        """The actuator's steady-state force at `point`: its length, speed and controls."""
        data, out = self.data, self.model.actuator_outadr[actuator]
        data.ctrl[:] = 0.0
        data.actuator_length[out], data.actuator_velocity[out] = point[:2]
        data.ctrl[self.controls(actuator)] = point[2:]
        self._settle(actuator)
        return float(data.actuator_force[out])

    def _settle(self, actuator: int) -> None:
        """Bring each of the actuator's states to its steady value, or to its limit."""
        model, act = self.model, self.data.act
        states = model.actuator_actadr[actuator] + np.arange(model.actuator_actnum[actuator])
        act[states] = 0.0
        for state in states:
            rate = self._rate(0.0, state)
            if self._slow[state] or not rate:
                continue
            near, far = 0.0, np.copysign(_NUDGE, rate)
            while abs(far) < _HUGE and self._rate(far, state) * rate > 0:
                near, far = far, 16 * far
            act[state] = (
                scipy.optimize.brentq(self._rate, near, far, (state,), 1e-30)
                if abs(far) < _HUGE
                else far
            )
            if model.actuator_actlimited[actuator] and state == states[-1]:
                act[state] = np.clip(act[state], *model.actuator_actrange[actuator])
        mujoco.mj_fwdActuation(model, self.data)

    def _rate(self, value: float, state: int) -> float:
        kept, self.data.act[state] = self.data.act[state], value
        mujoco.mj_fwdActuation(self.model, self.data)
        self.data.act[state] = kept
        return float(self.data.act_dot[state])
