"""Follow a joint path, and fail on leaving a tube around it."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym.checks import Array, finite, number, whole
from gaingym.control.inverse_model import InverseModel
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.tasks import base, pictures
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

MOST_STEPS = 1_000_000
_RETURN_RATE = 5.0  # 1/s, in velocity mode, where the controller holds no position


class Track(base.Task):
    """Stay nearer than `radius` (rad, Euclidean over joints) to a path for `steps` steps.

    `reference` is None to hold the home pose, an array (steps + 1, n) of poses, or a function
    from seconds to a pose. `steps` is 50 unless the array says otherwise. The array's rows and
    `steps` count at `reference_hz`, which defaults to the control rate.
    """

    succeeds_by_lasting = True
    no_forecast = ""
    fails_by = "leave the tube"

    def __init__(
        self,
        arm: Arm,
        dt: float,
        radius: float = 0.3,
        steps: int | None = None,
        reference: ArrayLike | Callable[[float], ArrayLike] | None = None,
        reference_hz: float | None = None,
    ) -> None:
        super().__init__(arm, dt)
        self.radius = np.inf if radius == np.inf else number("radius", radius, 1e-12)
        period = dt if reference_hz is None else 1 / number("reference_hz", reference_hz, 1e-3, 1e6)
        self.reference_steps = whole("steps", 50 if steps is None else steps, 1, MOST_STEPS)
        poses = None
        if reference is not None and not callable(reference):
            poses = self._check_path(finite("reference", reference), steps)
            self.reference_steps = len(poses) - 1
        seconds = self.reference_steps * period
        self.steps = int(seconds / dt + 1e-9)
        if not 1 <= self.steps <= MOST_STEPS:
            raise InputError(
                f"The reference lasts {seconds:g} s, which is {self.steps:,} control steps. It "
                f"must be from 1 to {MOST_STEPS:,}."
            )
        times = dt * np.arange(self.steps + 1)
        if callable(reference):
            poses = finite("reference", [reference(time) for time in times.tolist()])
            poses = self._check_path(poses, self.steps)
        elif poses is not None and period != dt:
            # This spline never overshoots its points, so it keeps within the joint ranges.
            poses = scipy.interpolate.PchipInterpolator(period * np.arange(len(poses)), poses)(
                times
            )
        self.path = np.broadcast_to(arm.home, (len(times), arm.n)) if poses is None else poses
        self.start_pose = self.path[0].copy()
        self.policy_inputs = {"phase": 0.5 / self.steps}
        self._velocity = np.gradient(self.path, dt, axis=0, edge_order=min(2, self.steps))  # type: ignore[call-overload]
        # A held command represents the middle of its period.
        self._middle = (self.path[1:] + self.path[:-1]) / 2
        self._speed = np.diff(self.path, axis=0) / dt
        motion = zip(self._middle, self._speed, np.diff(self._velocity, axis=0) / dt, strict=True)
        if reference is None:
            self._torque = np.broadcast_to(arm.torque_for(*next(motion)), self._speed.shape)
        else:
            self._torque = np.array([arm.torque_for(*state) for state in motion])
            self._torque += arm.friction * np.tanh(self._speed / 0.01)

    def _check_path(self, path: Array, steps: int | None) -> Array:
        n = self.arm.n
        if path.ndim == 1 and n == 1:
            path = path[:, None]
        rows = 2 if steps is None else steps + 1
        if path.ndim != 2 or path.shape[1] != n or not rows <= len(path) <= MOST_STEPS + 1:
            raise InputError(
                f"reference must have shape (steps + 1, {n}), with at least {rows} rows, "
                f"got {path.shape}."
            )
        if ((path < self.arm.limits[:, 0]) | (path > self.arm.limits[:, 1])).any():
            raise InputError(f"reference leaves the joint ranges {self.arm.limits.tolist()}.")
        return path.copy() if steps is None else path[:rows].copy()

    def start(self, draws: Draws) -> Start:
        return Start(self.path[0], self._velocity[0])

    def observe(self, physics: Physics) -> dict[str, Array]:
        steps = np.minimum(physics.step, self.steps)
        return {"phase": steps / self.steps, "reference": self.path[steps]}

    def error(self, state: State) -> Array:
        """Joint position minus the reference, (..., n) in rad."""
        return state.q - state.reference

    def judge(self, before: State, after: State) -> Verdict:
        relative_error = np.linalg.norm(self.error(after), axis=-1) / self.radius
        reward = np.maximum(0.0, 1 - relative_error**2) * (self.dt / base.REWARD_PERIOD)
        return Verdict(reward, failure=relative_error >= 1)

    def off_path(self, runs: State) -> Array:
        return np.linalg.norm(self.error(runs), axis=-1) >= self.radius

    def expert(self, state: State, controller: InverseModel) -> Array:
        step = np.round(state.phase * self.steps) + controller.delay / self.dt
        middle, speed, torque = (
            _between_rows(table, step) for table in (self._middle, self._speed, self._torque)
        )
        torque = torque + controller.weight(middle)
        if controller.mode.holds_position:
            target = middle + (torque + controller.kd * speed) / controller.kp
            return controller.mode.to_command(target, state.q)
        rate = min(_RETURN_RATE, 0.5 / (self.dt + 2 * controller.delay))
        pull = np.clip(-rate * self.error(state), -base.SPEED_LIMIT, base.SPEED_LIMIT)
        returning = controller.command(state.q, state.qd, speed + pull)
        coasting = controller.command(state.q, speed, speed)
        return speed + torque / controller.kd + returning - coasting

    def command_limit(self, controller: InverseModel) -> Array:
        speed, torque = np.abs(self._speed).max(axis=0), np.abs(self._torque).max(axis=0)
        if controller.sags:
            torque = torque + self.arm.most_gravity
        needed = (torque + controller.kd * speed) / controller.gain
        if not controller.mode.holds_position:
            return needed + 2 * controller.limit(base.SPEED_LIMIT)
        lead = speed * (self.dt + controller.delay) + min(self.radius, 2 * np.pi)
        if controller.mode.relative:
            return needed + lead
        centre = controller.mode.range(lead)[0]
        return needed + (lead + np.abs(controller.mode.origin(self.path) - centre).max(axis=0))

    def project(self, state: State) -> Array:
        seconds = state.phase * self.steps * self.dt
        return np.stack([seconds, np.linalg.norm(self.error(state), axis=-1)], axis=-1)

    def outline(self) -> Outline:
        edge = np.array([[0.0, self.radius], [self.steps * self.dt, self.radius]])
        return Outline(("time (s)", "distance from the reference (rad)"), edge)

    def markers(self, state: State) -> list[Marker]:
        path = self.arm.tips(self.path[:: max(1, self.steps // 100)])
        now = self.arm.tips(state.reference[None])[0]
        size = 0.003 * (self.arm.reach or 1.0)
        return [
            *pictures.polyline(path, size),
            Marker("sphere", now, now, 8 * size, pictures.GOAL_COLOUR),
        ]


def _between_rows(table: Array, index: Array) -> Array:
    """The rows of `table`, linearly interpolated at fractional indices (N,)."""
    index = np.clip(index, 0, len(table) - 1)
    low, share = index.astype(int), (index % 1)[:, None]
    return table[low] + share * (table[np.ceil(index).astype(int)] - table[low])
