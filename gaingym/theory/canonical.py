"""Closed forms for one joint of mass m with gains Kp, Kd and no delay."""

import math

import numpy as np

from gaingym.checks import number, positive
from gaingym.theory import checks
from gaingym.theory.noise import GUST_WINDOW


def covariance(mass: float, kp: float, kd: float, intensity: float = 1.0) -> np.ndarray:
    """diag(σ² Kp / 2Kd, σ² Kp² / 2m Kd): the stationary covariance of (e, ė) in continuous time.

    `intensity` is the σ² of a white action error. At σ² = 1 the first entry is the squared H₂ norm
    of the map from action error to position.
    """
    position = number("intensity", intensity) * _ratio(kp, kd)
    return np.diag([position, position * kp / positive("mass", mass)])


def gust_variance(kp: float, kd: float, std: float) -> float:
    """0.05 std² / (2 Kp Kd), in rad²: the variance under a white gust, at high control rates."""
    return GUST_WINDOW * number("std", std) ** 2 * _ratio(kp, kd) / kp**2


def eigenvalues(mass: float, kp: float, kd: float, dt: float) -> np.ndarray:
    """exp(dt (−Kd ± √(Kd² − 4m Kp)) / 2m): the two eigenvalues of A, complex."""
    mass, dt = positive("mass", mass), positive("dt", dt)
    kp, kd = number("kp", kp), number("kd", kd)
    root = np.sqrt(complex(kd**2 - 4 * mass * kp))
    return np.exp(dt * (-kd + np.array([root, -root])) / (2 * mass))


def amplification_ceiling(kp: float, kd: float, dt: float) -> float:
    """dt Kp / 2Kd, which bounds Γ_T at every horizon, rate, mass and delay.

    Each term of Γ is the square of the continuous impulse response's integral over one period.
    By Cauchy–Schwarz that is at most dt times the integral of its square.
    """
    return positive("dt", dt) * _ratio(kp, kd)


def explicit_bound(
    kp: float, kd: float, dt: float, loss: float, radius: float, steps: int
) -> float:
    """P(failure) ≤ 2 (T + 1) exp(−r² Kd / (Kp dt L)), capped at 1. It needs no remainder term."""
    variance = amplification_ceiling(kp, kd, dt) * number("loss", loss)
    radius, steps = positive("radius", radius), checks.horizon(steps)
    if not variance:
        return 0.0
    return min(1.0, 2 * (steps + 1) * math.exp(-(radius**2) / (2 * variance)))


def _ratio(kp: float, kd: float) -> float:
    if number("kd", kd) == 0:
        raise checks.UnstableError("With no damping the variance grows without limit.")
    return positive("kp", kp) / (2 * kd)
