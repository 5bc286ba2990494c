"""The shape-preserving certificate, which reduces each loop's proxy matrix to one number Ψ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import whole
from gaingym.errors import InputError
from gaingym.theory import checks
from gaingym.theory.dynamics import transpose
from gaingym.theory.loop import Loop
from gaingym.theory.noise import ActionError
from gaingym.theory.shape import NoCertificateError, common_shape, tighten

MAX_CERTIFIED_JOINTS = 12
MAX_CERTIFIED_LOOPS = 16


@dataclass(frozen=True)
class Certificate:
    """Σ ⪯ l Σ̄, B Σ̄ Bᵀ ⪯ b W̄ and A W̄ Aᵀ ⪯ ρ*² W̄ for each of k loops, with Σ̄ = I.

    Attributes:
        loops: the k loops.
        proxies: each loop's Σ, (k, n, n), in rad².
        shape: W̄, scaled so that λmax(X̄) = 1.
        difficulty, injection, contraction: l, b and ρ*, each (k,).
    """

    loops: tuple[Loop, ...]
    proxies: np.ndarray
    shape: np.ndarray
    difficulty: np.ndarray
    injection: np.ndarray
    contraction: np.ndarray

    @property
    def index(self) -> np.ndarray:
        """Ψ = b l / (1 − ρ*²), (k,), in rad². Then X∞ ⪯ Ψ X̄, and so λmax(X∞) ≤ Ψ."""
        return self.injection * self.difficulty / (1 - self.contraction**2)

    @property
    def reference(self) -> np.ndarray:
        """X̄ = C W̄ Cᵀ, (n, n)."""
        n = self.loops[0].n
        return self.shape[:n, :n]

    def truncation(self, steps: int) -> np.ndarray:
        """ρ*²ᵗ Ψ, (k,), in rad². Times X̄ it bounds X∞ − X_t. A delay's steps come off t."""
        lags = np.array([loop.lag for loop in self.loops])
        elapsed = (checks.horizon(steps) - lags).clip(min=0)
        return self.contraction ** (2 * elapsed) * self.index

    def verify(self) -> bool:
        """Check the three inequalities again, by Cholesky factorisation, to one part in 10⁹."""
        w, slack = self.shape, 1 + 1e-9
        gaps = []
        for i, loop in enumerate(self.loops):
            gaps += [
                (slack * self.difficulty[i] + 1e-300) * np.eye(loop.n) - self.proxies[i],
                slack * self.injection[i] * w - loop.b @ loop.b.T,
                (self.contraction[i] ** 2 + 1e-9) * w - loop.a @ w @ loop.a.T,
            ]
        try:
            for gap in (w, *gaps):
                np.linalg.cholesky(gap)
        except np.linalg.LinAlgError:
            return False
        return bool((self.contraction < 1).all())


def certify(
    loops: Loop | Sequence[Loop],
    errors: ActionError | Sequence[ActionError],
    *,
    shape: ArrayLike | None = None,
) -> Certificate:
    """A verified certificate with one W̄ for all `loops`: up to 16, of up to 12 joints.

    `errors` are independent and unbiased, the same for all loops or one per loop. W̄ is `shape` if
    given, and otherwise searched for. Raises NoCertificateError, with the reason, if there is none.
    """
    listed = (loops,) if isinstance(loops, Loop) else tuple(loops)
    whole("The number of loops in a certificate", len(listed), 1, MAX_CERTIFIED_LOOPS)
    n = whole("The number of joints in a certificate", listed[0].n, 1, MAX_CERTIFIED_JOINTS)
    if any(loop.b.shape != listed[0].b.shape for loop in listed):
        raise InputError(
            "Loops in one certificate need the same joints and the same kind of delay."
        )
    proxies = _proxies(errors, len(listed), n)
    for loop in listed:
        if not loop.stable:
            raise NoCertificateError(f"No certificate exists: {loop.instability}.")
    a = np.stack([loop.a for loop in listed])
    q = np.stack([loop.b @ loop.b.T for loop in listed])
    if not q.any(axis=(1, 2)).all():
        raise InputError("A certificate needs commands that move the arm, but a loop has kp = 0.")

    w = None if shape is None else checks.psd("shape", shape, definite=True)
    if w is not None and w.shape != a.shape[1:]:
        raise InputError(f"shape must be {a.shape[1:]}, as the loop's state is; got {w.shape}.")
    unverified = NoCertificateError("No certificate was found that survives rounding.", False)
    try:
        if w is None:
            w = tighten(common_shape(a, q), a, q, n)
        w = w / np.linalg.eigvalsh(w[:n, :n])[-1]
        root = np.linalg.cholesky(w)
    except np.linalg.LinAlgError:
        raise unverified from None
    back = np.linalg.inv(root)
    contraction = np.linalg.norm(back @ a @ root, 2, axis=(1, 2))
    if shape is not None and contraction.max() >= 1:
        raise NoCertificateError(
            f"This shape is no certificate: it gives ρ* = {contraction.max():.4g}, not below 1.",
            proved=False,
        )
    injection = np.linalg.eigvalsh(back @ q @ transpose(back))[:, -1]
    difficulty = np.linalg.eigvalsh(proxies)[:, -1]
    certificate = Certificate(listed, proxies, w, difficulty, injection, contraction)
    if not certificate.verify():
        raise unverified
    return certificate


def joint_indices(loop: Loop, error: ActionError) -> np.ndarray:
    """Ψ of each joint of an arm with a diagonal mass: (n,), in rad². Then X∞ ⪯ diag(Ψ).

    The errors may be correlated across joints. The largest entry ranks the arm.
    """
    masses = np.diag(loop.mass)
    if np.abs(loop.mass - np.diag(masses)).max() > 1e-12 * masses.min():
        raise InputError("These joints are coupled through the mass matrix; use certify instead.")
    worst = ActionError(np.sqrt(np.linalg.eigvalsh(_proxies(error, 1, loop.n))[0, -1]))
    joints = (
        Loop(
            masses[i],
            loop.kp[i],
            loop.kd[i],
            loop.dt,
            damping=loop.damping[i],
            stiffness=loop.stiffness[i],
            delay=loop.delay,
            velocity=loop.velocity,
        )
        for i in range(loop.n)
    )
    return np.array([certify(joint, worst).index[0] for joint in joints])


def _proxies(errors: ActionError | Sequence[ActionError], loops: int, n: int) -> np.ndarray:
    listed = list(errors) if isinstance(errors, Sequence) else [errors] * loops
    if len(listed) != loops:
        raise InputError(f"Give one action error or {loops}, one per loop; got {len(listed)}.")
    for error in listed:
        if not isinstance(error, ActionError) or error.correlation_time or np.any(error.bias):
            raise InputError("A certificate covers independent, unbiased action errors only.")
    return np.stack([error.proxy(n) for error in listed])
