"""The expert's inverse model of the PD loop: the command that gives a desired joint velocity."""

import numpy as np

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply
from gaingym.theory.dynamics import held_step

_SETTLING = 0.05  # seconds in which a command removes an error in velocity


class InverseModel:
    """The inverse of one held step, at one inertia (n, n), for R simulations.

    R is 1 when all share their gains.

    Attributes:
        kp, kd: gains, (R, n).
        sags: whether the commands must hold the arm's weight, for lack of gravity compensation.
        forward, feedback: command = forward @ wanted velocity + feedback @ velocity, (R, n, n).
    """

    def __init__(
        self,
        arm: Arm,
        inertia: Array,
        kp: Array,
        kd: Array,
        *,
        mode: ActionMode,
        dt: float,
        delay: float,
        sags: bool,
    ) -> None:
        self.arm, self.mode, self.sags = arm, mode, sags
        self.dt, self.delay = dt, delay
        self.kp, self.kd = kp, kd
        self._load_friction = 0.0 if arm.servo is None else arm.servo.load_friction
        n = arm.n
        a, b = held_step(inertia, kp * mode.holds_position, kd + arm.damping, dt)
        # Over one step: (mean velocity, final velocity) = drift @ velocity + push @ torque.
        per_second = np.repeat([1 / dt, 1.0], n)[:, None]
        drift, push = a[..., n:] * per_second, b * per_second
        # The periodic steady state: the velocity and torque that sustain a unit mean velocity.
        balance = np.concatenate([drift - np.eye(2 * n, n, -n), push], axis=-1)
        steady = np.linalg.pinv(balance)[..., :n]
        # Least squares on both velocities, in the metric of kinetic energy. The weight on torque
        # spreads the correction over the settling time, which a delay must lengthen.
        effort = 1.5 * max(1.0, (_SETTLING + 3 * delay) / dt) - 1.25
        weighted = push.transpose(0, 2, 1) @ np.kron(np.eye(2), inertia)
        cost = weighted @ push + effort * dt**2 * np.linalg.inv(inertia)
        feedback = -np.linalg.solve(cost, weighted @ drift)
        self.forward = (steady[:, n:] - feedback @ steady[:, :n]) / self.gain[..., None]
        if mode.holds_position:
            # A delayed target must lead by the distance covered during the delay.
            self.forward += delay * np.eye(n)
        self.feedback = feedback / self.gain[..., None]

    @property
    def gain(self) -> Array:
        """Torque for one unit of command, (R, n)."""
        return self.mode.gain(self.kp, self.kd)

    def weight(self, q: Array) -> Array | float:
        """The torque (N, n) against gravity that commands must supply at poses `q`."""
        return self.arm.gravity(q) if self.sags else 0.0

    def friction(self, q: Array, velocity: Array) -> Array:
        """The dry friction torque (N, n) at these poses and velocities."""
        friction = self.arm.friction
        if self._load_friction:
            friction = friction + self._load_friction * np.abs(self.arm.gravity(q))
        return friction * np.tanh(velocity / 0.01)

    def pose_ahead(self, q: Array, qd: Array) -> Array:
        """Where the joints will be when a command sent now takes effect, (N, n)."""
        return q + self.delay * qd

    def command(self, q: Array, qd: Array, wanted: Array, load: Array | float = 0.0) -> Array:
        """The arm's command that takes joints at `q` and `qd` (N, n) to the `wanted` velocity.

        `load` (N, n) is an extra torque to exert, such as that of a carried object.
        """
        load = load + self.friction(q, wanted) + self.weight(self.pose_ahead(q, qd))
        load += self.arm.stiffness * (q - self.arm.model.qpos_spring)
        command = apply(self.forward, wanted) + apply(self.feedback, qd) + load / self.gain
        return self.mode.from_offset(command, q)

    def limit(self, speed: float) -> Array:
        """The largest command (R, n), from the mode's origin, needed to set off at `speed`."""
        stretch = np.abs(self.arm.span - self.arm.model.qpos_spring[:, None]).max(axis=1)
        load = self.arm.friction + self.arm.stiffness * stretch
        gravity_share = float(self.sags) + self._load_friction
        if gravity_share:
            load = load + gravity_share * self.arm.most_gravity
        return np.abs(self.forward).sum(axis=-1) * speed + load / self.gain

    def assign(self, rows: Array, other: "InverseModel") -> None:
        """Give some simulations the gains of `other`."""
        self.kp[rows], self.kd[rows] = other.kp, other.kd
        self.forward[rows], self.feedback[rows] = other.forward, other.feedback
