"""The error dynamics of a PD-controlled arm, in continuous time and under a zero-order hold."""

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import number, per_joint, positive, whole
from gaingym.errors import InputError
from gaingym.theory import checks, dynamics

MAX_PERIOD = 100.0


class Loop:
    """M ë + (Kd + D) ė + (Kp + S) e = Kp ξ(t − delay) + τ, with ξ held for `dt` seconds.

    e is the error from the expert's motion, ξ the error in the target and τ a gust. On a slide,
    read m for rad, N for N·m and kg for kg·m².

    Args:
        mass: M in kg·m²: an (n, n) matrix, its diagonal, or one number for one joint.
        kp: Kp in N·m/rad, one value or one per joint, as are the other gains.
        kd: Kd in N·m·s/rad.
        dt: the control period in s.
        damping: passive damping D in N·m·s/rad.
        stiffness: passive stiffness S in N·m/rad.
        delay: seconds from a command to its effect. The servo's own feedback is not delayed.
        velocity: ξ is an error in a commanded speed, in rad/s, and enters as Kd ξ. Needs kp = 0.

    Attributes:
        a_continuous, b_continuous: ẋ = Aᶜ x + Bᶜ ξ for x = (e, ė); (2n, 2n) and (2n, n).
        b_torque: (2n, n), how a torque enters ẋ.
        a, b, c, lag: x[t + 1] = A x[t] + B ξ[t − lag] and e = C x, exact at the control steps.
            If the delay is not a whole number of steps, x also holds the previous command.
        spectral_radius: ρ(A).

    >>> round(Loop(1.0, kp=100, kd=20, dt=0.02).spectral_radius, 5)
    0.81873
    """

    def __init__(
        self,
        mass: ArrayLike,
        kp: ArrayLike,
        kd: ArrayLike,
        dt: float,
        *,
        damping: ArrayLike = 0.0,
        stiffness: ArrayLike = 0.0,
        delay: float = 0.0,
        velocity: bool = False,
    ) -> None:
        self.mass = checks.psd("mass", mass, definite=True)
        self.n = n = whole("The number of joints", len(self.mass), 1, checks.MAX_JOINTS)
        self.kp = per_joint("kp", kp, n)
        self.kd = per_joint("kd", kd, n)
        self.damping = per_joint("damping", damping, n)
        self.stiffness = per_joint("stiffness", stiffness, n)
        self.dt = positive("dt", dt, MAX_PERIOD)
        self.delay = number("delay", delay, 0, checks.MAX_STEPS * self.dt)
        self.velocity = velocity
        if velocity and self.kp.any():
            raise InputError(f"A velocity servo has no stiffness: kp must be 0, got {kp!r}.")

        self.a_continuous, self.b_torque = dynamics.continuous(
            self.mass, self.kp + self.stiffness, self.kd + self.damping
        )
        self.b_continuous = self.b_torque * (self.kd if velocity else self.kp)
        if not np.abs(self.a_continuous).max() * self.dt < 1e12:
            raise InputError("The gains are too large for this mass and period to be computed.")
        self.lag, late = dynamics.split_delay(self.delay, self.dt)
        with np.errstate(over="ignore", invalid="ignore"):
            a, self.b = dynamics.delayed_hold(self.a_continuous, self.b_continuous, self.dt, late)
        self.a = checks.no_overflow(a)
        self.c = np.eye(n, len(self.a))
        self.spectral_radius = float(dynamics.spectral_radius(self.a_continuous, self.dt))

    @property
    def poles(self) -> np.ndarray:
        """The eigenvalues (2n,) of A, complex. A delay only adds poles at 0, which are left out."""
        return np.exp(np.linalg.eigvals(self.a_continuous).astype(complex) * self.dt)

    @property
    def stable(self) -> bool:
        """Whether every error decays."""
        return self.spectral_radius < 1 - dynamics.MARGIN

    @property
    def instability(self) -> str | None:
        """Why errors do not decay, or None if they do."""
        if self.stable:
            return None
        if self.spectral_radius > 1 + 1e-7:
            return f"the loop is unstable (spectral radius {self.spectral_radius:.6g})"
        if (self.kp + self.stiffness <= 0).any():
            return "a joint has no stiffness, so its error drifts without limit"
        if (self.kd + self.damping <= 0).any():
            return "a mode has no damping, so its variance grows without limit"
        return "the slowest mode is too slow to tell from one that never settles"

    def require_stable(self, what: str) -> None:
        """Raise UnstableError if the loop does not settle and so has no `what`."""
        if not self.stable:
            raise checks.UnstableError(f"There is no {what}: {self.instability}.")

    @property
    def damping_ratio(self) -> float | None:
        """ζ of the least damped mode; None if a joint has no stiffness.

        For a mode v, ζ = v*(Kd + D)v / 2√(v*Mv · v*(Kp + S)v). It is below 1 exactly when the
        mode oscillates, which coupled joints can do even if each alone would not.
        """
        stiffness = self.kp + self.stiffness
        if (stiffness <= 0).any():
            return None
        modes = np.linalg.eig(self.a_continuous)[1][: self.n]
        share = np.abs(modes) ** 2
        inertia = np.einsum("im,ij,jm->m", modes.conj(), self.mass, modes).real
        ratios = (self.kd + self.damping) @ share / (2 * np.sqrt(inertia * (stiffness @ share)))
        return float(ratios.min())

    @property
    def joint_damping_ratios(self) -> np.ndarray | None:
        """ζ of each joint with the others locked, (n,); None if a joint has no stiffness."""
        stiffness = self.kp + self.stiffness
        if (stiffness <= 0).any():
            return None
        return (self.kd + self.damping) / (2 * np.sqrt(stiffness * np.diag(self.mass)))

    @property
    def critical_kd(self) -> np.ndarray:
        """The Kd (n,) that would damp each joint critically, with no passive forces."""
        return 2 * np.sqrt(self.kp * np.diag(self.mass))

    def with_gains(self, kp: ArrayLike, kd: ArrayLike, dt: float | None = None) -> "Loop":
        """The same arm and delay under other gains, at the same period unless `dt` is given."""
        return Loop(
            self.mass,
            kp,
            kd,
            dt or self.dt,
            damping=self.damping,
            stiffness=self.stiffness,
            delay=self.delay,
            velocity=self.velocity,
        )

    def impulse_response(self, steps: int) -> np.ndarray:
        """(steps, n, n). Entry s maps an action error to the position error s + 1 steps on."""
        response = np.zeros((checks.horizon(steps), self.n, self.n))
        state = self.b
        with np.errstate(over="ignore", invalid="ignore"):
            for s in range(self.lag, steps):
                response[s] = state[: self.n]
                state = self.a @ state
        return checks.no_overflow(response)
