"""The search for one shape W̄ that every loop of a set contracts: A W̄ Aᵀ ≺ W̄."""

import numpy as np
import scipy

from gaingym.errors import InputError
from gaingym.theory.dynamics import lyapunov, transpose


class NoCertificateError(InputError):
    """No shape serves all the loops. `proved` is False if the search merely failed to find one."""

    def __init__(self, message: str, proved: bool = True) -> None:
        super().__init__(message)
        self.proved = proved


def common_shape(a: np.ndarray, q: np.ndarray) -> np.ndarray:
    """A W ≻ 0 with W − A W Aᵀ ≻ 0 for each stable A of a (k, d, d) stack.

    The forcings `q` only choose coordinates in which the problem is well scaled.
    """
    size = a.shape[-1]
    covariances = lyapunov(a, q)
    guess = np.mean(covariances / np.einsum("kii->k", covariances)[:, None, None], axis=0)
    frame = np.linalg.cholesky(guess + 1e-4 * np.diag(np.diag(guess)) + 1e-18 * np.eye(size))
    a = np.linalg.solve(frame, a @ frame)
    shape = lyapunov(a[0], np.eye(size)) if len(a) == 1 else _search(a)
    if shape is None:
        raise NoCertificateError(
            "No certificate was found, though none was ruled out.", proved=False
        )
    return frame @ shape @ frame.T


def _search(a: np.ndarray) -> np.ndarray | None:
    """Raise t subject to W − A W Aᵀ ⪰ t I and tr W = d, by a barrier method.

    It succeeds when t > 0. If its dual variables Z ≻ 0 give Σ (Z − Aᵀ Z A) ≺ 0, no W exists.
    """
    size = a.shape[-1]
    rows, columns = np.triu_indices(size)
    basis = np.zeros((len(rows), size, size))
    basis[np.arange(len(rows)), rows, columns] = basis[np.arange(len(rows)), columns, rows] = 1
    # How each loop's slack matrix depends on the unknowns: the entries of W, then t.
    slopes = np.stack([[*(basis - step @ basis @ step.T), -np.eye(size)] for step in a])
    trace = np.append(rows == columns, 0.0)
    unknowns = trace.copy()
    unknowns[-1] = np.linalg.eigvalsh(np.tensordot(unknowns, slopes, (0, 1))).min() - 1
    weight = 1.0
    for _ in range(400):
        try:
            whiten = np.linalg.inv(np.linalg.cholesky(np.tensordot(unknowns, slopes, (0, 1))))
            move, decrement = _newton(whiten, slopes, trace, weight)
        except np.linalg.LinAlgError:
            break
        dual = transpose(whiten) @ whiten
        balance = np.linalg.eigvalsh((dual - transpose(a) @ dual @ a).sum(axis=0))
        if balance[-1] < -1e-12 * np.abs(dual).max():
            raise NoCertificateError(
                "No certificate exists: no single shape contracts under all of these gains."
            )
        unknowns += move
        if decrement < 0.1:
            shape = np.tensordot(unknowns[:-1], basis, 1)
            if unknowns[-1] > 0:
                return shape
            _search_collapsed(shape, a)
            weight *= 8
        if weight > 1e15:
            break
    return None


def _search_collapsed(shape: np.ndarray, a: np.ndarray) -> None:
    """Look for a proof in the modes that W is giving up on.

    With equal gains on all joints the loops share their modes. If only some of those have no
    common shape, W shrinks to nothing along them and t creeps up to 0 without a verdict.
    """
    sizes, axes = np.linalg.eigh(shape)
    cut = int(np.sum(sizes < 1e-5))
    lost, kept = axes[:, :cut], axes[:, cut:]
    if cut and np.abs(lost.T @ a @ kept).max() < 1e-7:
        _search(lost.T @ a @ lost)


def _newton(
    whiten: np.ndarray, slopes: np.ndarray, trace: np.ndarray, weight: float
) -> tuple[np.ndarray, float]:
    """A damped Newton step for −weight · t − Σ ln det(slack) at fixed tr W, and its decrement."""
    scaled = whiten[:, None] @ slopes @ transpose(whiten)[:, None]
    gradient = -np.einsum("kmii->m", scaled)
    gradient[-1] -= weight
    flat = np.swapaxes(scaled, 0, 1).reshape(len(trace), -1)
    # The Hessian is RᵀR. Forming it would square a condition number that is already large.
    inverse = np.linalg.inv(np.linalg.qr(flat.T, mode="r"))
    free, pull = -gradient @ inverse, trace @ inverse
    move = inverse @ (free - pull * (pull @ free) / (pull @ pull))
    growth = np.linalg.eigvalsh(np.tensordot(move, scaled, (0, 1))).ravel()
    decrement = float(np.linalg.norm(growth))
    lengths = np.geomspace(1 / (1 + decrement), 1, 12)
    lengths = lengths[(lengths * growth.min() > -0.9) | (lengths == lengths[0])]
    gains = weight * move[-1] * lengths + np.log1p(np.outer(lengths, growth)).sum(axis=1)
    return lengths[gains.argmax()] * move, decrement


def tighten(shape: np.ndarray, a: np.ndarray, q: np.ndarray, n: int) -> np.ndarray:
    """From a valid `shape`, a valid one that locally minimises the mean of ln(Ψ λmax(X̄))."""
    frame = np.linalg.cholesky(shape)
    inverse = np.linalg.inv(frame)
    a, q, c = inverse @ a @ frame, inverse @ q @ inverse.T, frame[:n]
    floor = (1 - np.linalg.norm(a, 2, axis=(1, 2)).max() ** 2) / 10
    if floor <= 0:
        return shape
    best: np.ndarray = np.eye(len(shape))
    lowest = np.inf

    def cost(flat: np.ndarray, sharpness: float) -> tuple[float, np.ndarray]:
        nonlocal best, lowest
        root = flat.reshape(shape.shape)
        w, back = root @ root.T, np.linalg.inv(root)
        value, exact, gradient = 0.0, 0.0, np.zeros_like(w)

        def soft_max(logs: np.ndarray) -> np.ndarray:
            """Add a smooth stand-in for max(logs) to the cost, and return its derivative."""
            nonlocal value, exact
            weights = np.exp(sharpness * (logs - logs.max()))
            value += logs.max() + np.log(weights.sum()) / sharpness
            exact += logs.max()
            return weights / weights.sum()

        sizes, axes = np.linalg.eigh(c @ w @ c.T)
        sizes, axes = sizes.clip(min=1e-300), c.T @ axes
        for step, forcing in zip(a, q, strict=True):
            gradient += axes * (soft_max(np.log(sizes)) / sizes) @ axes.T
            injections, v = np.linalg.eigh(back @ forcing @ back.T)
            v = back.T @ v
            gradient -= v * soft_max(np.log(injections.clip(min=1e-300))) @ v.T
            rates, v = np.linalg.eigh(back @ step @ w @ step.T @ back.T)
            v = back.T @ v
            # −ln(1 − ρ²), continued as a line so that the search can step outside and return.
            margin = np.maximum(1 - rates, floor)
            slope = soft_max(-np.log(margin) + (margin - 1 + rates) / floor) / margin
            gradient += step.T @ (v * slope) @ v.T @ step - v * (slope * rates) @ v.T
            if rates[-1] > 1 - floor:
                exact = np.inf
        if exact < lowest:
            best, lowest = root.copy(), exact
        return value, (2 * gradient @ root).ravel()

    for sharpness in (10.0, 200.0):
        scipy.optimize.minimize(
            cost, best.ravel(), (sharpness,), "L-BFGS-B", True, options={"maxfun": 150}
        )
    return frame @ best @ best.T @ frame.T
