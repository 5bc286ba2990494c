"""Dry friction as a gust leaves it: averaged over the velocities that the gust causes."""

import numpy as np
from scipy.special import erf

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.route import Route
from gaingym.measure.linear import holding_torque
from gaingym.theory.noise import GUST_WINDOW

_CREEP = 1e-6  # (rad/s)², which keeps the slope of an unshaken joint's friction finite


def shaken_friction(
    core: Core, route: Route, inertia: Array, damping: Array, power: Array
) -> tuple[Array, Array]:
    """Friction's mean slope in N·m·s/rad, and the part of its calm torque that is lost; (K, n).

    A slow joint that is shaken slides both ways, so on average friction holds it back less. A
    policy that learned to push through the calm friction then pushes too hard.

    Args:
        inertia: the mass matrix at each step of the route, (K, n, n).
        damping, power: each joint's own damping (n,), and its random torque's intensity (K, n).
    """
    arm, drag = core.arm, np.zeros_like(power)
    if not arm.friction.any():
        return drag, drag
    mass = 1 / np.diagonal(np.linalg.inv(inertia), axis1=1, axis2=2)
    speed, acceleration = np.hsplit((route.after - route.before) / core.dt, 2)
    for _ in range(20):
        total = damping + drag + 1e-9
        # A gust that is held for longer than the joint takes to respond moves it less.
        variance = power / (total * (2 * mass + GUST_WINDOW * total)) + _CREEP
        drag = arm.friction * np.sqrt(2 / (np.pi * variance)) * np.exp(-(speed**2) / variance / 2)
    poses = (route.before + route.after)[:, : arm.n] / 2
    rest = np.zeros(arm.n)
    needed = [
        holding_torque(arm, q) + arm.torque_for(q, *motion) - arm.torque_for(q, rest, rest)
        for q, *motion in zip(poses, speed, acceleration, strict=True)
    ]
    calm = np.clip(route.torque - needed, -arm.friction, arm.friction)
    shaken = arm.friction * erf(speed / np.sqrt(2 * variance))
    return drag, (calm - shaken) * (1 - _CREEP / variance)
