"""Matrix algebra of sampled linear systems. Every function broadcasts over leading axes."""

import math

import numpy as np

# A mode that decays by less than this fraction per step counts as undamped.
MARGIN = 1e-10


def transpose(matrix: np.ndarray) -> np.ndarray:
    """Swap the last two axes."""
    return np.swapaxes(matrix, -1, -2)


def continuous(
    mass: np.ndarray, stiffness: np.ndarray, damping: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A (..., 2n, 2n) and B (..., 2n, n) of M ë + diag(damping) ė + diag(stiffness) e = torque."""
    n = mass.shape[-1]
    inverse = np.linalg.inv(mass)
    batch = np.broadcast_shapes(mass.shape[:-1], stiffness.shape, damping.shape)[:-1]
    a, b = np.zeros((*batch, 2 * n, 2 * n)), np.zeros((*batch, 2 * n, n))
    a[..., :n, n:] = np.eye(n)
    a[..., n:, :n] = -inverse * stiffness[..., None, :]
    a[..., n:, n:] = -inverse * damping[..., None, :]
    b[..., n:, :] = inverse
    return a, b


def extend(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[[A, B], [0, 0]]: the input made part of the state."""
    top = np.concatenate([a, b], axis=-1)
    return np.concatenate([top, np.zeros((*top.shape[:-2], b.shape[-1], top.shape[-1]))], axis=-2)


def expm(matrix: np.ndarray) -> np.ndarray:
    """The matrix exponential, by scaling, a Taylor series and squaring.

    SciPy's makes a threaded LAPACK call for each matrix of a batch, which on a busy machine is
    a hundred times slower.
    """
    identity = np.eye(matrix.shape[-1])
    # Each matrix has its own count, so that it rounds the same way in any batch.
    halvings = (np.frexp(np.abs(matrix).sum(axis=-1).max(axis=-1))[1] + 1).clip(min=0)
    halvings = np.asarray(halvings)[..., None, None]
    small = matrix / 2.0**halvings
    # Kept as exp − I, so that slow modes are not rounded away beside fast ones.
    change = np.zeros_like(small)
    for order in range(16, 0, -1):
        change = small @ (identity + change) / order
    for done in range(halvings.max()):
        change = np.where(done < halvings, 2 * change + change @ change, change)
    return identity + change


def hold(a: np.ndarray, b: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """exp(A h) and ∫₀ʰ exp(A s) ds B: the exact step under an input held for h seconds."""
    size = a.shape[-1]
    both = expm(extend(a, b) * seconds)
    return both[..., :size, :size], both[..., :size, size:]


def held_step(
    mass: np.ndarray, stiffness: np.ndarray, damping: np.ndarray, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """A (..., 2n, 2n) and B (..., 2n, n) of x' = A x + B τ for x = (q, q̇), with the torque held."""
    return hold(*continuous(mass, stiffness, damping), seconds)


def split_delay(delay: float, dt: float) -> tuple[int, float]:
    """A delay as whole steps and the seconds left over."""
    lag = math.floor(delay / dt + 1e-9)
    rest = delay - lag * dt
    return lag, rest if rest > 1e-9 * dt else 0.0


def delayed_hold(
    a: np.ndarray, b: np.ndarray, dt: float, late: float
) -> tuple[np.ndarray, np.ndarray]:
    """`hold` for an input that arrives `late` < dt seconds into the step.

    The input before it acts until then, so with late > 0 that input joins the state.
    """
    step, whole = hold(a, b, dt)
    if not late:
        return step, whole
    _, new = hold(a, b, dt - late)
    n = b.shape[-1]
    store = np.broadcast_to(np.eye(n), (*new.shape[:-2], n, n))
    return extend(step, whole - new), np.concatenate([new, store], axis=-2)


def spectral_radius(a: np.ndarray, dt: float) -> np.ndarray:
    """ρ(exp(A dt)), from the continuous A so that a radius of exactly 1 survives rounding."""
    return np.exp(np.linalg.eigvals(a).real.max(axis=-1) * dt)


def lyapunov(a: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The solution of S = A S Aᵀ + Q for a stable A.

    Each pass doubles the terms summed of Σ Aˢ Q Aˢᵀ. Unlike a Schur solver this takes a batch,
    and its answer stays positive semidefinite when the modes differ by many decades.
    """
    for _ in range(64):
        q = q + a @ q @ transpose(a)
        a = a @ a
        if np.abs(a).max(initial=0.0) < 1e-20:
            break
    return (q + transpose(q)) / 2
