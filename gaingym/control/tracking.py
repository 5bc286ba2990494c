"""Steer an arm along recorded joint paths, under any gains, action mode, rate and delay."""

import math

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply
from gaingym.theory.dynamics import held_step

# Aiming at the position alone makes a lightly damped joint ring from step to step. Counting a
# velocity error as this many periods of travel removes the ringing in one step on a free mass.
_VELOCITY_WEIGHT = 0.5


class PathInterpolator:
    """N joint paths, each (frames, n) at `rate` frames a second, as functions of time.

    Past its end a path continues at its last velocity.
    """

    def __init__(self, paths: list[Array], rate: float) -> None:
        self._frames = np.concatenate(paths)
        self._lengths = np.array([len(path) for path in paths])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.rate = rate

    def at(self, seconds: float) -> Array:
        """Positions (N, n), by linear interpolation."""
        frame = max(0.0, seconds) * self.rate
        before = np.minimum(int(frame + 1e-9), self._lengths - 2)
        start, end = self._frames[self._starts + before], self._frames[self._starts + before + 1]
        return start + (frame - before)[:, None] * (end - start)

    def velocity(self, seconds: float, span: float) -> Array:
        """Mean velocities (N, n) from `span` seconds before to `span` seconds after."""
        return (self.at(seconds + span) - self.at(seconds - span)) / (2 * span)


class Tracker:
    """Commands N arms from any state back to their paths, by inverting one zero-order-hold step.

    Call `command` once per control step, as the tracker remembers the targets that are delayed.
    """

    def __init__(
        self, controller: InverseModel, paths: PathInterpolator, command_range: tuple[Array, Array]
    ) -> None:
        """`command_range` is the lowest and highest command, each (n,) or (N, n)."""
        self._controller, self._paths, self._range = controller, paths, command_range
        self._sent: list[Array] = []

    def command(self, seconds: float, q: Array, qd: Array) -> Array:
        """The commands (N, n) for arms at `q` and `qd` (N, n), `seconds` along their paths."""
        controller, paths = self._controller, self._paths
        arm, mode, dt, delay = controller.arm, controller.mode, controller.dt, controller.delay
        if not self._sent:
            self._sent.append(mode.target_at_rest(q, qd))
        inertia = np.array([arm.inertia(pose) for pose in q])
        stiffness, damping = controller.kp * mode.holds_position, controller.kd + arm.damping
        arrival = seconds + dt + delay

        # Viscous drag is in the linear model; every other load is taken as constant over the step.
        load = torques(arm, q, qd, np.zeros_like(q)) - arm.damping * qd
        load += controller.friction(q, paths.velocity(arrival - dt / 2, dt / 2))
        load += controller.weight(q + qd * (delay + dt / 2))

        # Targets sent earlier act until this one arrives.
        state = np.hstack([q, qd])
        for age in range(math.ceil(delay / dt - 1e-9), 0, -1):
            a, b = held_step(inertia, stiffness, damping, min(dt, delay - (age - 1) * dt))
            earlier = self._sent[max(0, len(self._sent) - age)]
            state = apply(a, state) + apply(b, controller.gain * earlier - load)

        # Weighted least squares on the position and velocity at the end of the step.
        a, b = held_step(inertia, stiffness, damping, dt)
        velocity = apply(steady_motion(a, b)[0], paths.velocity(arrival, dt) * dt)
        error = np.hstack([paths.at(arrival), velocity]) - apply(a, state)
        span = (_VELOCITY_WEIGHT * dt) ** 2
        weights = np.kron(np.diag([1, span])[None], inertia)
        # With the spring's energy, a stiff joint's quick ringing does not outweigh its position.
        weights[:, : arm.n, : arm.n] += span * stiffness[:, None] * np.eye(arm.n)
        weighted = b.transpose(0, 2, 1) @ weights
        torque = np.linalg.solve(weighted @ b, apply(weighted, error)[..., None])[..., 0]

        commands = mode.to_command((torque + load) / controller.gain, q).clip(*self._range)
        self._sent.append(mode.to_target(commands, q))
        return commands


class TorqueRule:
    """target = q + (τ + Kd q̇) / Kp at the recorded state, from "Tune to Learn" (arXiv 2604.02523).

    τ is what the recorded motion needs, by inverse dynamics. The hold and any delay are ignored.
    """

    def __init__(
        self, controller: InverseModel, paths: PathInterpolator, velocities: PathInterpolator | None
    ) -> None:
        self._controller, self._paths, self._velocities = controller, paths, velocities

    def command(self, seconds: float, q: Array, qd: Array) -> Array:
        """As `Tracker.command`, but with no feedback from `q` and `qd`."""
        controller, period = self._controller, 1 / self._paths.rate
        position, velocity = self._paths.at(seconds), self._velocity(seconds)
        acceleration = (self._velocity(seconds + period) - velocity) / period
        torque = torques(controller.arm, position, velocity, acceleration)
        torque += controller.friction(position, velocity) + controller.weight(position)
        if not controller.mode.holds_position:
            return velocity + torque / controller.kd
        target = position + (torque + controller.kd * velocity) / controller.kp
        # Measured from the arm's own position, a delta gives the rule's target and cannot drift.
        return controller.mode.to_command(target, q)

    def _velocity(self, seconds: float) -> Array:
        if self._velocities is None:
            return self._paths.velocity(seconds, 1 / self._paths.rate)
        return self._velocities.at(seconds)


def steady_motion(a: Array, b: Array) -> tuple[Array, Array]:
    """For each unit of travel a step, the velocity at each frame and the held torque; (N, n, n).

    `a` and `b` are those of `held_step`. A held target moves a stiff joint in spurts, so that
    velocity is not the mean one.
    """
    n = b.shape[-1]
    balance = np.concatenate([a[..., n:] - np.eye(2 * n, n, -n), b], axis=-1)
    solution = np.linalg.pinv(balance)
    return solution[:, :n, :n], solution[:, n:, :n]


def torques(arm: Arm, q: Array, velocity: Array, acceleration: Array) -> Array:
    """Those (N, n) that N states need, beyond the weight and dry friction."""
    return np.array([arm.torque_for(*row) for row in zip(q, velocity, acceleration, strict=True)])
