"""Checks at the door of the theory's functions, and its size limits."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from gaingym.errors import InputError

MAX_STEPS = 100_000
MAX_JOINTS = 32


class UnstableError(InputError):
    """The loop does not settle, so the quantity asked for does not exist."""


def finite(name: str, value: ArrayLike) -> np.ndarray:
    """A copy of `value` as an array of finite floats."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, got {value!r}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, got {value!r}.")
    return array


def number(name: str, value: float, *, zero: bool = False, most: float = np.inf) -> float:
    """One finite number above zero, or from zero on if `zero`."""
    array = finite(name, value)
    if array.ndim or array < 0 or (array == 0 and not zero):
        kind = "one number, zero or more" if zero else "one positive number"
        raise InputError(f"{name} must be {kind}, got {value!r}.")
    if array > most:
        raise InputError(f"{name} must be at most {most:g}, got {value!r}.")
    return float(array)


def count(name: str, value: int, most: int = MAX_STEPS) -> int:
    """A whole number from 1 to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= value <= most:
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, got {value!r}.")
    return int(value)


def per_joint(name: str, value: ArrayLike, n: int) -> np.ndarray:
    """One number or one a joint, as shape (n,)."""
    array = finite(name, value)
    if array.ndim > 1 or array.size not in (1, n):
        raise InputError(f"{name} must be one number or {n}, one a joint; got {array.tolist()}.")
    return np.broadcast_to(array, (n,)).copy()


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
    if least <= 0 if definite else least < -rounding:
        kind = "definite" if definite else "semidefinite"
        raise InputError(f"{name} must be positive {kind}; its least eigenvalue is {least:.3g}.")
    return (matrix + matrix.T) / 2


def output_map(output: ArrayLike | None, n: int) -> np.ndarray:
    """The (m, n) map from joint errors to what is watched; the identity by default."""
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
