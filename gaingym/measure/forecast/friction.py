"""Dry friction as a gust leaves it: averaged over the velocities that the gust causes."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.route import Route
from gaingym.theory.noise import GUST_WINDOW

_CREEP = 1e-6  # (rad/s)², which keeps the slope of an unshaken joint's friction finite


def friction_drag(core: Core, route: Route, inertia: Array, damping: Array, power: Array) -> Array:
    """Friction's mean slope (K, n) in N·m·s/rad, which stands for it in a linear map.

    Args:
        inertia: the mass matrix at each step of the route, (K, n, n).
        damping, power: each joint's own damping (n,), and its random torque's intensity (K, n).
    """
    arm, drag = core.arm, np.zeros_like(power)
    if not arm.friction.any():
        return drag
    mass = 1 / np.diagonal(np.linalg.inv(inertia), axis1=1, axis2=2)
    speed = (route.after - route.before)[:, : arm.n] / core.dt
    for _ in range(20):
        total = damping + drag + 1e-9
        # A gust that is held for longer than the joint takes to respond moves it less.
        variance = power / (total * (2 * mass + GUST_WINDOW * total)) + _CREEP
        drag = arm.friction * np.sqrt(2 / (np.pi * variance)) * np.exp(-(speed**2) / variance / 2)
    return drag
