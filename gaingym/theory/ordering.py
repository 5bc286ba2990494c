"""Naming a regime of gains, and ranking one against another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import finite, per_joint
from gaingym.errors import InputError
from gaingym.theory import checks
from gaingym.theory.loop import Loop


def regime(loop: Loop) -> str:
    """The damping regime of the least damped mode. Within 0.5 % of ζ = 1 counts as critical."""
    ratio = loop.damping_ratio
    if loop.spectral_radius > 1 + 1e-7:
        return "unstable"
    if ratio is None:
        return "without stiffness"
    if ratio < 1e-12:
        return "undamped"
    if abs(ratio - 1) < 0.005:
        return "critically damped"
    return "underdamped" if ratio < 1 else "overdamped"


def corners(
    loop: Loop, kp: tuple[ArrayLike, ArrayLike], kd: tuple[ArrayLike, ArrayLike]
) -> dict[str, Loop]:
    """`loop` at the corners CO, SO, CU and SU of a (low, high) `kp` and a (low, high) `kd`.

    C and S are the low and high Kp; O and U are the high and low Kd. The letters do not say
    whether a corner is underdamped: `regime` does.
    """
    for name, (low, high) in (("kp", kp), ("kd", kd)):
        if (per_joint(name, low, loop.n) > per_joint(name, high, loop.n)).any():
            raise InputError(f"{name} must be (low, high), got ({low!r}, {high!r}).")
    return {
        stiff + damped: loop.with_gains(p, d)
        for damped, d in (("O", kd[1]), ("U", kd[0]))
        for stiff, p in (("C", kp[0]), ("S", kp[1]))
    }


@dataclass(frozen=True)
class Ordering:
    """The corners from best to worst. `monotone`: CO is the best and SU the worst."""

    ranking: tuple[str, ...]
    monotone: bool


def order_corners(values: dict[str, float]) -> Ordering:
    """Rank the four corners by any index, such as Ψ or a variance.

    An index that rises with Kp and falls with Kd puts CO first and SU last. That premise fails
    for gusts and at slow rates, so it is checked here and not assumed.
    """
    if set(values) != {"CO", "SO", "CU", "SU"}:
        raise InputError(f"Give a value for each of CO, SO, CU and SU; got {sorted(values)}.")
    finite("values", list(values.values()))
    monotone = all(values["CO"] <= values[middle] <= values["SU"] for middle in ("SO", "CU"))
    return Ordering(tuple(sorted(values, key=values.__getitem__)), monotone)


def compare_proxies(first: ArrayLike, second: ArrayLike) -> str:
    """'smaller' if `first` is no larger in any direction; else 'larger', 'equal' or 'mixed'.

    This ranks gains for several joints when no single certificate covers them.
    """
    x, y = checks.psd("first", first), checks.psd("second", second)
    if x.shape != y.shape:
        raise InputError(f"The proxies differ in shape: {x.shape} and {y.shape}.")
    gaps = np.linalg.eigvalsh(y - x)
    rounding = 1e-9 * max(x.max(), y.max())
    smaller_somewhere, larger_somewhere = gaps[-1] > rounding, gaps[0] < -rounding
    if smaller_somewhere and larger_somewhere:
        return "mixed"
    if smaller_somewhere:
        return "smaller"
    if larger_somewhere:
        return "larger"
    return "equal"
