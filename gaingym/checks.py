"""Validation of the values that users pass in."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaingym.errors import InputError, unknown_name

Array = NDArray[Any]


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool):
        raise InputError(f"{name} cannot be true or false.")
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, got {value!r}.")
    if not low <= float(value) <= high:
        span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {span}, got {value!r}.")
    return float(value)


def positive(name: str, value: Any, high: float = math.inf) -> float:
    """`value` as a finite float above zero, and at most `high`."""
    if number(name, value, -math.inf) <= 0:
        raise InputError(f"{name} must be positive, got {value!r}.")
    return number(name, value, 0, high)


def whole(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}.")
    return int(value)


def switch(name: str, value: Any) -> bool:
    """`value` as True or False."""
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(name: str, value: Any, valid: Collection[str]) -> str:
    """`value`, which is one of `valid`."""
    if not isinstance(value, str) or value not in valid:
        raise unknown_name(name, value, valid)
    return value


def finite(name: str, value: Any) -> Array:
    """`value` as a float array without NaN or infinity."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, got {value!r}.") from None
    if np.count_nonzero(np.isfinite(array)) != array.size:  # faster than `all` on small arrays
        shown = value if array.size <= 16 else "an array that holds one"
        raise InputError(f"{name} must be finite, with no NaN or infinity, got {shown}.")
    return array


def per_joint(name: str, value: Any, n: int, rows: int | None = None) -> Array:
    """A scalar or per-joint values as shape (n,). With `rows`, (rows, n) is accepted too."""
    array = finite(name, value)
    if array.shape in ((), (1,), (n,)):
        return np.broadcast_to(array, (n,)).copy()
    if rows is not None and array.shape in ((rows, 1), (rows, n)):
        return np.broadcast_to(array, (rows, n)).copy()
    batched = f", or shape ({rows}, {n}) for a batch" if rows and rows > 1 else ""
    raise InputError(
        f"{name} must be one number or {n} (one per joint){batched}, got shape {array.shape}."
    )


def clip(values: Array, low: Array | float, high: Array | float) -> Array:
    """`np.clip` without its dispatch, which takes most of its time in a single simulation."""
    return np.minimum(np.maximum(values, low), high)
