"""Statistical linearisation of dry friction, over the velocities that a gust causes."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.route import Route
from gaingym.theory.noise import GUST_WINDOW

_CREEP = 1e-6  # (rad/s)², keeps the slope finite for an undisturbed joint


def friction_drag(core: Core, route: Route, inertia: Array, damping: Array, power: Array) -> Array:
    """The viscous damping (K, n), in N·m·s/rad, that is equivalent to dry friction.

    Args:
        inertia: the mass matrix at each step of the route, (K, n, n).
        damping, power: each joint's damping (n,), and the intensity of its random torque (K, n).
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
