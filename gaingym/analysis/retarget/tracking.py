"""The commands that take an arm along given joint paths, under any gains, mode, rate and delay."""

import math

import numpy as np

from gaingym.envs.core import Core
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply
from gaingym.theory.dynamics import held_step

# Aiming at the position alone makes a lightly damped joint ring from step to step. Counting a
# velocity error as this many periods of travel removes the ringing in one step on a free mass.
_VELOCITY_WEIGHT = 0.5


class Paths:
    """Joint paths, each (frames, n) at `rate` frames a second, that can be read at any time.

    Past its end a path goes on at its last velocity.
    """

    def __init__(self, paths: list[np.ndarray], rate: float) -> None:
        self._frames = np.concatenate(paths)
        self._lengths = np.array([len(path) for path in paths])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.rate = rate

    def at(self, seconds: float) -> np.ndarray:
        """Positions (paths, n), by linear interpolation."""
        frame = max(0.0, seconds) * self.rate
        before = np.minimum(int(frame + 1e-9), self._lengths - 2)
        start, end = self._frames[self._starts + before], self._frames[self._starts + before + 1]
        return start + (frame - before)[:, None] * (end - start)

    def velocity(self, seconds: float, span: float) -> np.ndarray:
        """Mean velocities (paths, n) from `span` seconds before to `span` seconds after."""
        return (self.at(seconds + span) - self.at(seconds - span)) / (2 * span)


class HeldStep:
    """Inverts the held step at the state that each simulation of `core` is in. Call once a step."""

    def __init__(self, core: Core, paths: Paths) -> None:
        self._core, self._paths = core, paths
        self._sent = [core.controller.mode.target_at_rest(core.state.q, core.state.qd)]

    def __call__(self, step: int) -> np.ndarray:
        """The commands (N, n) for control step number `step`."""
        core, sim, arm, n = self._core, self._core.sim, self._core.arm, self._core.arm.n
        q, velocity, delay = core.state.q, core.state.qd, core.delay
        inertia = np.array([arm.inertia(pose) for pose in q])
        stiffness, damping = sim.kp * core.controller.mode.holds_position, sim.kd + arm.damping
        gain = core.controller.mode.gain(sim.kp, sim.kd)
        arrival = (step + 1) * sim.dt + delay
        # Viscous drag is in the linear model; every other load is taken as constant over the step.
        load = torques(arm, q, velocity, np.zeros_like(q)) - arm.damping * velocity
        load += core.controller.friction(q, self._paths.velocity(arrival - sim.dt / 2, sim.dt / 2))
        load += core.controller.weight(q + velocity * (delay + sim.dt / 2))
        state = np.hstack([q, velocity])
        # Targets sent earlier act until this one arrives.
        for age in range(math.ceil(delay / sim.dt - 1e-9), 0, -1):
            held = min(sim.dt, delay - (age - 1) * sim.dt)
            a, b = held_step(inertia, stiffness, damping, held)
            target = self._sent[max(0, len(self._sent) - age)]
            state = apply(a, state) + apply(b, gain * target - load)
        a, b = held_step(inertia, stiffness, damping, sim.dt)
        speed = apply(steady_motion(a, b)[0], self._paths.velocity(arrival, sim.dt) * sim.dt)
        wanted = np.hstack([self._paths.at(arrival), speed])
        span = (_VELOCITY_WEIGHT * sim.dt) ** 2
        weights = np.kron(np.diag([1, span])[None], inertia)
        # With the spring's energy, a stiff joint's quick ringing does not outweigh its position.
        weights[:, :n, :n] += span * stiffness[:, None] * np.eye(n)
        weighted = b.transpose(0, 2, 1) @ weights
        miss = apply(weighted, wanted - apply(a, state))
        target = (np.linalg.solve(weighted @ b, miss[..., None])[..., 0] + load) / gain
        commands = core.controller.mode.to_command(target, q)
        centre, half = (part[:, : commands.shape[1]] for part in (core.centre, core.half_range))
        commands = commands.clip(centre - half, centre + half)
        self._sent.append(core.controller.mode.to_target(commands, q))
        return commands


class TorqueRule:
    """target = q + (τ + Kd q̇) / Kp at the recorded state, from "Tune to Learn" (arXiv 2604.02523).

    τ is what the recorded motion needs, by inverse dynamics. The hold and any delay are ignored.
    """

    def __init__(self, core: Core, paths: Paths, velocities: Paths | None) -> None:
        self._core, self._paths, self._velocities = core, paths, velocities

    def __call__(self, step: int) -> np.ndarray:
        """The commands (N, n) for control step number `step`."""
        core, sim, arm = self._core, self._core.sim, self._core.arm
        now, frame = step * sim.dt, 1 / self._paths.rate
        q, velocity = self._paths.at(now), self._velocity(now)
        torque = torques(arm, q, velocity, (self._velocity(now + frame) - velocity) / frame)
        torque += core.controller.friction(q, velocity) + core.controller.weight(q)
        if not core.controller.mode.holds_position:
            return velocity + torque / sim.kd
        # Measured from the replay's own position, a delta gives the rule's target and cannot drift.
        return core.controller.mode.to_command(
            q + (torque + sim.kd * velocity) / sim.kp, core.state.q
        )

    def _velocity(self, seconds: float) -> np.ndarray:
        if self._velocities is None:
            return self._paths.velocity(seconds, 1 / self._paths.rate)
        return self._velocities.at(seconds)


def steady_motion(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit of travel a step, the velocity at each frame and the held torque; (N, n, n).

    `a` and `b` are those of `held_step`. A held target moves a stiff joint in spurts, so that
    velocity is not the mean one.
    """
    n = b.shape[-1]
    balance = np.concatenate([a[..., n:] - np.eye(2 * n, n, -n), b], axis=-1)
    solution = np.linalg.pinv(balance)
    return solution[:, :n, :n], solution[:, n:, :n]


def torques(arm: Arm, q: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """Those (N, n) that N states need, beyond the weight and dry friction."""
    return np.array([arm.torque_for(*row) for row in zip(q, velocity, acceleration, strict=True)])
