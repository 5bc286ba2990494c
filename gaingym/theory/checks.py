"""The theory's limits of size, and checks on its matrices."""

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import finite, whole
from gaingym.errors import InputError

MAX_STEPS = 100_000
MAX_JOINTS = 32


class UnstableError(InputError):
    """The loop is not stable, so the requested quantity does not exist."""


def horizon(steps: int, name: str = "steps") -> int:
    return whole(name, steps, 1, MAX_STEPS)


def psd(name: str, value: ArrayLike, *, definite: bool = False) -> np.ndarray:
    """A symmetric positive semidefinite matrix. A number or a vector is its diagonal."""
    array = finite(name, value)
    matrix = np.diag(np.atleast_1d(array)) if array.ndim < 2 else array
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} must be a square matrix, got shape {array.shape}.")
    rounding = 1e-9 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > rounding:
        raise InputError(f"{name} must be symmetric.")
    least = np.linalg.eigvalsh(matrix)[0]
    violated = least <= 0 if definite else least < -rounding
    if violated:
        kind = "definite" if definite else "semidefinite"
        raise InputError(f"{name} must be positive {kind}; its least eigenvalue is {least:.3g}.")
    return (matrix + matrix.T) / 2


def output_map(output: ArrayLike | None, n: int) -> np.ndarray:
    """The (m, n) map from joint errors to the output of interest; the identity by default."""
    matrix = np.eye(n) if output is None else np.atleast_2d(finite("output", output))
    if matrix.ndim != 2 or matrix.shape[1] != n:
        raise InputError(f"output must have shape (m, {n}), got {matrix.shape}.")
    return matrix


def no_overflow(values: np.ndarray) -> np.ndarray:
    """`values`, unless they have grown too large to square."""
    if not (np.abs(values) < 1e150).all():
        raise UnstableError(
            "The error outgrows floating point: the loop is unstable or its inputs are too large."
        )
    return values
