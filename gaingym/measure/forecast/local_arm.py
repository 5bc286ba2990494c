"""The arm, its controller and its disturbances as linear maps along a nominal rollout."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.friction import friction_drag
from gaingym.measure.forecast.route import Route, times
from gaingym.sim.disturbances import Disturbance
from gaingym.sim.kinematics import apply
from gaingym.theory.dynamics import held_step
from gaingym.theory.noise import GUST_WINDOW


class LocalArm:
    """One control step as a linear map, at each of a route's K steps. It takes no physics step.

    A row of the loop's state holds the joints (2n), the commands on their way, each correlated
    disturbance's last value, and `own` more numbers that a subclass keeps.

    Attributes:
        width: the length of a row.
        draws: how many standard normal numbers a step takes.
        remainder: what the maps miss of each nominal step in MuJoCo, (K, 2n).
    """

    def __init__(
        self, core: Core, disturbances: Sequence[Disturbance], route: Route, own: int = 0
    ) -> None:
        sim, arm = core.sim, core.arm
        self._sim, self._mode, self._n = sim, core.mode, arm.n
        self._noises = [d for d in disturbances if d.kind != "shove"]
        self._q = q = (route.before + route.after)[:, : arm.n] / 2
        self.inertia = np.array([arm.inertia(pose) for pose in q])
        self._jacobian = arm.kinematics(q)[1]
        sizes = [2 * arm.n, (core.hold.late + 1) * arm.n, own, *(len(d.std) for d in self._noises)]
        self._cuts, self.width = np.cumsum(sizes)[:-1], sum(sizes)
        self.draws = sum(d.pieces * len(d.std) for d in self._noises)
        self._make_maps(core, route)

    def _make_maps(self, core: Core, route: Route) -> None:
        """What `_move` needs, and the `remainder`."""
        sim, arm = core.sim, core.arm
        stiffness = sim.kp[0] * core.mode.holds_position + arm.stiffness
        damping = sim.kd[0] + arm.damping
        power = self._gust_power(core, damping)
        damping = damping + friction_drag(core, route, self.inertia, damping, power)

        def effect(start: float, end: float) -> Array:
            """On the step's last state, of a torque held between two shares of the period."""
            rest = [
                held_step(self.inertia, stiffness, damping, (1 - at) * sim.dt)[1]
                for at in (start, end)
            ]
            return rest[0] - rest[1]

        self._drift = held_step(self.inertia, stiffness, damping, sim.dt)[0]
        late, fraction = core.hold.late, core.hold.fraction
        gain = core.controller.gain[0]
        # Of the last two targets in the queue: the newer one, then the older.
        self._drive = np.concatenate([effect(fraction, 1) * gain, effect(0, fraction) * gain], -1)
        cuts = np.linspace(0, 1, sim.pieces + 1)
        self._load = np.concatenate([effect(*piece) for piece in pairwise(cuts)], axis=-1)
        self.remainder = route.after - self._calm_prediction(route, late)

    def _gust_power(self, core: Core, damping: Array) -> Array:
        """The intensity (K, n) of the random torque on each joint, in (N·m)²·s."""
        power = np.zeros(self.inertia.shape[:2])
        for noise in self._noises:
            if noise.kind == "wind":
                power += GUST_WINDOW * ((self._jacobian * noise.std[:, None]) ** 2).sum(axis=1)
            elif noise.kind == "action":
                power += self._sim.dt * (noise.std * core.controller.gain[0]) ** 2
            else:
                scale = damping if noise.kind == "velocity" else 1
                power += GUST_WINDOW * (noise.std * scale) ** 2
        return power

    def _calm_prediction(self, route: Route, late: int) -> Array:
        q, velocity = np.hsplit(route.before, 2)
        targets = self._mode.to_target(route.command, q)
        index = np.arange(len(targets))
        held = self._mode.target_at_rest(q, velocity)[np.maximum(index - route.step, 0)]
        sent = [
            np.where((route.step >= age)[:, None], targets[np.maximum(index - age, 0)], held)
            for age in (late, late + 1)
        ]
        return apply(self._drift, route.before) + apply(self._drive, np.hstack(sent))

    def start(self, states: Array) -> Array:
        """Rows (S, width) for arms that begin at `states` (S, 2n), holding still."""
        rows = np.zeros((len(states), self.width))
        rows[:, : 2 * self._n] = states
        q, velocity = np.hsplit(states, 2)
        queue = np.split(rows, self._cuts, axis=1)[1]
        queue[:] = np.tile(self._mode.target_at_rest(q, velocity), queue.shape[1] // self._n)
        return rows

    def advance(
        self, rows: Array, at: Array, steps: Array, command: Array, white: Array
    ) -> tuple[Array, Array]:
        """One step for each row, and the mean outside torque (S, n) in it.

        Args:
            at: the step of the route whose maps each row uses, (S,).
            steps: each row's step number in its episode, (S,).
            command: what is sent now, (S, n).
            white: standard normal numbers, (S, draws).
        """
        n, size = self._n, len(rows)
        joints, queue, own, *memories = np.split(rows, self._cuts, axis=1)
        torque = np.zeros((size, self._sim.pieces, n))
        for index, noise in enumerate(self._noises):
            for piece in range(noise.pieces):
                fresh, white = np.hsplit(white, [len(noise.std)])
                keep = noise.memory * ((steps > 0) | (piece > 0))[:, None]
                memories[index] = keep * memories[index] + np.sqrt(1 - keep**2) * fresh
                value = memories[index] * noise.scale
                if noise.kind == "action":
                    command = command + value
                elif noise.kind == "wind":
                    torque[:, piece] += apply(self._jacobian[at].transpose(0, 2, 1), value)
                elif noise.kind == "velocity":
                    torque[:, piece] += value * self._sim.kd[0]
                else:
                    torque[:, piece] += value
        queue = np.hstack([self._mode.to_target(command, joints[:, :n]), queue])
        joints, own = self._move(joints, own, at, queue[:, -2 * n :], torque)
        return np.hstack([joints, queue[:, :-n], own, *memories]), torque.mean(axis=1)

    def _move(
        self, joints: Array, own: Array, at: Array, targets: Array, torque: Array
    ) -> tuple[Array, Array]:
        """`joints` and `own` a step later, under the newer and the older of `targets` (S, 2n)."""
        joints = times(self._drift, at, joints) + times(self._drive, at, targets)
        return joints + times(self._load, at, torque.reshape(len(joints), -1)), own
