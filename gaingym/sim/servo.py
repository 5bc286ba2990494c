"""The linear model of one held command, and its inverse: the command for a wanted velocity."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.sim.steering import apply

MODES = ("delta", "absolute", "velocity")
GUST_WINDOW = 0.05
"""Seconds over which a gust's mean has the stated standard deviation."""

_STEP_ERROR = 0.015  # of a step in the target
_LONGEST_SUBSTEP = 0.01
_SHORTEST_SUBSTEP = 1e-5
_SETTLING = 0.05  # seconds in which the expert removes an error in velocity


def gust_pieces(dt: float) -> int:
    """Equal parts of a control period, none longer than the gust's window."""
    return math.ceil(dt / GUST_WINDOW - 1e-9)


def held_step(inertia: Array, stiffness: Array, damping: Array, dt: float) -> tuple[Array, Array]:
    """Exact maps of M q̈ = τ − stiffness q − damping q̇ over `dt` seconds with τ held.

    For gains of shape (..., n), returns A (..., 2n, 2n) and B (..., 2n, n) in x' = A x + B τ,
    where x = (q, q̇).
    """
    n, mobility = inertia.shape[-1], np.linalg.inv(inertia)
    system = np.zeros((*np.broadcast_shapes(mobility.shape[:-1], damping.shape)[:-1], 3 * n, 3 * n))
    system[..., :n, n : 2 * n] = np.eye(n)
    system[..., n : 2 * n, :n] = -mobility * stiffness[..., None, :]
    system[..., n : 2 * n, n : 2 * n] = -mobility * damping[..., None, :]
    system[..., n : 2 * n, 2 * n :] = mobility
    step = expm(system * dt)
    return step[..., : 2 * n, : 2 * n], step[..., : 2 * n, 2 * n :]


def choose_substeps(
    arm: Arm, inertia: Array, kp: Array, kd: Array, dt: float, longest: float = math.inf
) -> int:
    """The fewest physics steps a period with which MuJoCo follows the exact step response.

    `kp` is zero in velocity mode. The error is predicted by running the integrator's own linear
    recursion against the exact one.
    """
    n, damping, pieces = arm.n, kd + arm.damping, gust_pieces(dt)
    # A saturated motor is integrated explicitly, and chatters if one step can cross its whole
    # linear band.
    stiff = (kd * np.diag(np.linalg.inv(inertia)))[np.isfinite(arm.torque_limit)].max(initial=0.0)
    longest = min(longest, _LONGEST_SUBSTEP, 2 / stiff if stiff else math.inf)
    kp = kp + arm.stiffness
    periods = np.unique(np.geomspace(1, max(2.0, 3 / dt), 40).round()).astype(int)
    # A step in the target, or in velocity mode a step in the commanded velocity.
    block = np.s_[:n, :n] if kp.all() else np.s_[n:, n:]
    exact = _powers(held_step(inertia, kp, damping, dt)[0], periods)[:, *block]
    substeps = pieces * math.ceil(dt / longest / pieces - 1e-9)
    while dt / substeps >= _SHORTEST_SUBSTEP:
        h = dt / substeps
        velocity = np.linalg.solve(
            inertia + h * np.diag(damping), np.hstack([-h * np.diag(kp), inertia])
        )
        scheme = np.vstack([np.eye(n, 2 * n) + h * velocity, velocity])
        with np.errstate(all="ignore"):
            simulated = _powers(np.linalg.matrix_power(scheme, substeps), periods)[:, *block]
            error = np.abs(simulated - exact).sum(axis=-1).max()
        if error <= _STEP_ERROR:
            return substeps
        substeps = pieces * math.ceil(substeps / pieces * 1.1)
    raise InputError(
        f"The gains are too stiff for this arm: they need a physics step under "
        f"{_SHORTEST_SUBSTEP * 1e6:g} µs. Lower kp or kd, or give light joints an armature."
    )


def _powers(matrix: Array, exponents: Array) -> Array:
    powers = np.tile(np.eye(len(matrix)), (len(exponents), 1, 1))
    for bit in range(int(exponents.max()).bit_length()):
        powers[exponents >> bit & 1 == 1] @= matrix
        matrix = matrix @ matrix
    return powers


@dataclass
class Servo:
    """The controller of R simulations, seen from the side of whoever commands it.

    R is 1 when all share their gains. Build one with `Servo.design`.

    Attributes:
        kp, kd: gains, (R, n).
        forward, feedback: command = forward @ wanted velocity + feedback @ velocity, (R, n, n).
    """

    arm: Arm
    mode: str
    delay: float
    kp: Array
    kd: Array
    forward: Array
    feedback: Array

    @classmethod
    def design(
        cls, arm: Arm, inertia: Array, kp: Array, kd: Array, mode: str, dt: float, delay: float
    ) -> "Servo":
        """Invert the held step at one `inertia` (n, n), for gains of shape (R, n)."""
        n, position = arm.n, mode != "velocity"
        gain = kp if position else kd
        a, b = held_step(inertia, kp * position, kd + arm.damping, dt)
        # Over one step: (mean velocity, final velocity) = drift @ velocity + push @ torque.
        per_second = np.repeat([1 / dt, 1.0], n)[:, None]
        drift, push = a[..., n:] * per_second, b * per_second
        # The velocity and torque that repeat themselves, step after step, at a unit mean velocity.
        balance = np.concatenate([drift - np.eye(2 * n, n, -n), push], axis=-1)
        steady = np.linalg.pinv(balance)[..., :n]
        # Least squares on both velocities, in the metric of kinetic energy. The price on torque
        # spreads the correction over the settling time, which a delay must lengthen.
        price = 1.5 * max(1.0, (_SETTLING + 3 * delay) / dt) - 1.25
        weighted = push.transpose(0, 2, 1) @ np.kron(np.eye(2), inertia)
        cost = weighted @ push + price * dt**2 * np.linalg.inv(inertia)
        feedback = -np.linalg.solve(cost, weighted @ drift)
        forward = (steady[:, n:] - feedback @ steady[:, :n]) / gain[..., None]
        # A late target has to lead by the distance covered in the meantime.
        forward += position * delay * np.eye(n)
        return cls(arm, mode, delay, kp, kd, forward, feedback / gain[..., None])

    @property
    def gain(self) -> Array:
        """Torque for one unit of command, (R, n)."""
        return self.kd if self.mode == "velocity" else self.kp

    def command(self, q: Array, velocity: Array, wanted: Array) -> Array:
        """The command (N, n) that takes joints at `q` and `velocity` to the `wanted` velocity."""
        passive = self.arm.friction * np.tanh(wanted / 0.01)
        passive += self.arm.stiffness * (q - self.arm.model.qpos_spring)
        command = apply(self.forward, wanted) + apply(self.feedback, velocity) + passive / self.gain
        return command + q if self.mode == "absolute" else command

    def limit(self, speed: float) -> Array:
        """The largest command (R, n), relative to the position, needed to set off at `speed`."""
        stretch = np.abs(self.arm.span - self.arm.model.qpos_spring[:, None]).max(axis=1)
        passive = self.arm.friction + self.arm.stiffness * stretch
        return np.abs(self.forward).sum(axis=-1) * speed + passive / self.gain

    def assign(self, rows: Array, other: "Servo") -> None:
        """Give some simulations the gains of `other`."""
        self.kp[rows], self.kd[rows] = other.kp, other.kd
        self.forward[rows], self.feedback[rows] = other.forward, other.feedback
