"""The local arm with what no linear map holds: friction that sticks, weight, and a real servo."""

import math
from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.route import Route, times
from gaingym.sim.disturbances import Disturbance
from gaingym.sim.kinematics import apply
from gaingym.sim.servo_drive import NO_LIMIT, rounded, within
from gaingym.theory.dynamics import held_step

_LONGEST_PART = 0.005  # s
_NUDGE = 1e-4  # rad


class StickingArm(LocalArm):
    """A control step in short parts. Each is an exact linear map, with a held torque for the rest.

    A row also holds the friction's torque, and the target after backlash and after the speed limit.
    """

    def __init__(self, core: Core, disturbances: Sequence[Disturbance], route: Route) -> None:
        super().__init__(core, disturbances, route, own=3 * core.arm.n)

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
        self._weight = weight = arm.gravity(q)
        nudged = [arm.gravity(q + _NUDGE * unit) - weight for unit in np.eye(arm.n)]
        self._weight_slope = np.stack(nudged, axis=-1) / _NUDGE

    def start(self, states: Array) -> Array:
        rows = super().start(states)
        own = np.split(rows, self._cuts, axis=1)[2]
        own[:, self._n :] = np.tile(states[:, : self._n], 2)
        return rows

    def _move(
        self, joints: Array, own: Array, at: Array, targets: Array, torque: Array
    ) -> tuple[Array, Array]:
        core, n, servo = self._core, self._n, self._core.servo
        weight = self._weight[at] + times(self._weight_slope, at, joints[:, :n] - self._q[at])
        bias, most = self._bias[at] - core.controller.sags * weight, core.arm.friction + 0 * weight
        if servo is not None:
            most = most + servo.load_friction * abs(weight)
            targets = rounded(targets, core.encoder_step)
            slack = servo.each("backlash", n, NO_LIMIT) / 2
            reach = servo.each("speed_limit", n, NO_LIMIT) * core.dt / self._parts
        (newer, older), (rub, taken_up, ramp) = np.hsplit(targets, 2), np.hsplit(own.copy(), 3)
        drift, load = self._part_drift[at], self._part_load[at]
        for part in range(self._parts):
            goal = newer + np.clip(core.hold.fraction * self._parts - part, 0, 1) * (older - newer)
            if servo is not None:
                taken_up = within(taken_up, goal, slack)
                goal = ramp = within(taken_up, ramp, reach)
            drive = core.controller.gain[0] * goal
            motor = drive - self._kp * joints[:, :n] - core.sim.kd[0] * joints[:, n:]
            drive += np.clip(motor, *core.arm.torque_range.T) - motor
            gust = torque[:, part * torque.shape[1] // self._parts]
            joints = apply(drift, joints) + apply(load, drive + bias + gust + rub)
            # Joint by joint, friction takes the torque that would stop it, or as much as it has.
            for joint in range(n):
                stops = rub[:, joint] - joints[:, n + joint] / load[:, n + joint, joint]
                change = within(stops, np.zeros(1), most[:, joint]) - rub[:, joint]
                rub[:, joint] += change
                joints += load[..., joint] * change[:, None]
        return joints, np.hstack([rub, taken_up, ramp])
