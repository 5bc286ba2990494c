"""The local arm with its nonlinear effects: static friction, gravity and the servo's law."""

import math
from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.route import Route, times
from gaingym.sim import servo_law
from gaingym.sim.disturbances import Disturbance
from gaingym.sim.kinematics import apply
from gaingym.sim.servo_drive import model_parameters, parameters_on
from gaingym.theory.dynamics import held_step

_LONGEST_PART = 0.005  # s
_NUDGE = 1e-4  # rad, for finite differences


class StickingArm(LocalArm):
    """A control step in short parts, each an exact linear map with the nonlinear torques held.

    A row of the state also holds the friction torque, and the output of each firmware term.
    """

    def __init__(self, core: Core, disturbances: Sequence[Disturbance], route: Route) -> None:
        arm = core.arm
        parameters = model_parameters(arm) if core.servo is None else parameters_on(arm, core.servo)
        parameters["friction"] = arm.friction  # zero if the model disables dry friction
        self._parameters = {name: values[None] for name, values in parameters.items()}
        self._terms = servo_law.active_terms([parameters])
        super().__init__(core, disturbances, route, (1 + len(self._terms)) * arm.n)

    def _make_maps(self, core: Core, route: Route) -> None:
        arm, sim, q = core.arm, core.sim, self._q
        self._core, self.remainder = core, np.zeros_like(route.after)
        self._parts = sim.pieces * math.ceil(sim.dt / sim.pieces / _LONGEST_PART - 1e-9)
        self._kp = sim.kp[0] * core.mode.holds_position
        self._part_drift, self._part_load = held_step(
            self.inertia, self._kp + arm.stiffness, sim.kd[0] + arm.damping, sim.dt / self._parts
        )
        speed, rest = (route.after - route.before)[:, : arm.n] / core.dt, np.zeros(arm.n)
        needed = np.array([arm.torque_for(*state, rest) for state in zip(q, speed, strict=True)])
        self._bias = arm.damping * speed + arm.stiffness * q - needed
        self._gravity = gravity = arm.gravity(q)
        nudged = [arm.gravity(q + _NUDGE * unit) - gravity for unit in np.eye(arm.n)]
        self._gravity_slope = np.stack(nudged, axis=-1) / _NUDGE

    def start(self, states: Array) -> Array:
        rows = super().start(states)
        extra = np.split(rows, self._cuts, axis=1)[2]
        extra[:, self._n :] = np.tile(states[:, : self._n], len(self._terms))
        return rows

    def _move(
        self, joints: Array, extra: Array, at: Array, targets: Array, torque: Array
    ) -> tuple[Array, Array]:
        core, n = self._core, self._n
        gravity = self._gravity[at] + times(self._gravity_slope, at, joints[:, :n] - self._q[at])
        bias = self._bias[at]
        if core.controller.sags:
            bias = bias - gravity
        friction_limit = servo_law.friction_limit(self._parameters, gravity)
        if core.mode.holds_position:
            targets = servo_law.rounded(targets, core.encoder_step)
        newer, older = np.hsplit(targets, 2)
        blocks = np.array(np.hsplit(extra, 1 + len(self._terms)))
        friction = blocks[0]
        firmware = servo_law.Firmware(self._parameters, self._terms, blocks[1:])
        shares = servo_law.older_share(core.hold.fraction, self._parts, np.arange(self._parts))
        drift, load, step = self._part_drift[at], self._part_load[at], core.dt / self._parts
        for part, share in enumerate(shares):
            q, velocity = joints[:, :n], joints[:, n:]
            target = servo_law.delayed(newer, older, share)
            target = firmware.advance(target, step, q=q, velocity=velocity)[:, 0]
            drive = core.controller.gain[0] * target
            motor = drive - self._kp * q - core.sim.kd[0] * velocity
            drive += servo_law.saturated(motor, *core.arm.torque_range.T) - motor
            gust = torque[:, part * torque.shape[1] // self._parts]
            joints = apply(drift, joints) + apply(load, drive + bias + gust + friction)
            # The joints are coupled, so friction is solved one joint at a time.
            for joint in range(n):
                stopping = friction[:, joint] - joints[:, n + joint] / load[:, n + joint, joint]
                exerted = servo_law.friction_torque(stopping, friction_limit[:, joint])
                change = exerted - friction[:, joint]
                friction[:, joint] += change
                joints += load[..., joint] * change[:, None]
        return joints, np.hstack(list(blocks))
