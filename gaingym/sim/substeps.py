"""How many physics steps a control period takes, and the inertia that a light joint needs."""

import math

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.theory.dynamics import held_step
from gaingym.theory.noise import gust_pieces

_STEP_ERROR = 0.015  # of a step in the target
_LONGEST_SUBSTEP = 0.01
_SHORTEST_SUBSTEP = 1e-5
_LIGHT_SUBSTEP = 1.25e-4  # s; a light joint gets more inertia rather than a shorter step
_LEAST_ACCELERATION = 5000.0  # rad/s², which its motor must still reach: 1 ms lost at 10 rad/s


def added_inertia(arm: Arm, kd: Array, substep: Array | float) -> Array:
    """Armature (..., n) in kg·m² that keeps very light joints stable at a step of `substep` s.

    A torque limit and dry friction are integrated explicitly. They chatter unless the inertia is
    at least Kd × step / 2, which on a bare wrist would take steps of a microsecond. It is zero for
    all other joints.
    """
    needed = kd * np.minimum(substep, _LIGHT_SUBSTEP) / 2
    allowed = np.minimum(needed, arm.torque_limit / _LEAST_ACCELERATION)
    return np.maximum(allowed - arm.least_inertia, 0.0) * _explicit(arm)


def _explicit(arm: Arm) -> Array:
    return np.isfinite(arm.torque_limit) | (arm.friction > 0)


def choose_substeps(
    arm: Arm, inertia: Array, kp: Array, kd: Array, dt: float, longest: float = math.inf
) -> int:
    """The fewest physics steps per period with which MuJoCo follows the exact step response.

    `kp` is zero in velocity mode. The error is predicted by running the integrator's own linear
    recursion against the exact one.
    """
    n, damping, pieces = arm.n, kd + arm.damping, gust_pieces(dt)
    # A saturated motor chatters if one step can cross its whole linear band, and friction slips.
    mobility = np.diag(np.linalg.inv(inertia + np.diag(added_inertia(arm, kd, math.inf))))
    stiff = (kd * mobility)[_explicit(arm)].max(initial=0.0)
    longest = min(longest, _LONGEST_SUBSTEP, 2 / stiff if stiff else math.inf)
    kp = kp + arm.stiffness
    periods = np.unique(np.geomspace(1, max(2.0, 3 / dt), 40).round()).astype(int)
    # A step in the target, or in velocity mode a step in the commanded velocity.
    block = np.s_[:n, :n] if kp.all() else np.s_[n:, n:]
    exact = _powers(held_step(inertia, kp, damping, dt)[0], periods)[:, *block]
    substeps = pieces * math.ceil(dt / longest / pieces - 1e-9)
    while dt / substeps >= _SHORTEST_SUBSTEP:
        h = dt / substeps
        mass = inertia + np.diag(added_inertia(arm, kd, h))
        velocity = np.linalg.solve(mass + h * np.diag(damping), np.hstack([-h * np.diag(kp), mass]))
        scheme = np.vstack([np.eye(n, 2 * n) + h * velocity, velocity])
        with np.errstate(all="ignore"):
            simulated = _powers(np.linalg.matrix_power(scheme, substeps), periods)[:, *block]
            error = np.abs(simulated - exact).sum(axis=-1).max()
        if error <= _STEP_ERROR:
            return substeps
        substeps = pieces * math.ceil(substeps / pieces * 1.1)
    raise InputError(
        f"The gains are too stiff for this arm: they need a physics step under "
        f"{_SHORTEST_SUBSTEP * 1e6:g} µs. Lower kp or kd, or give light joints an armature."
    )


def _powers(matrix: Array, exponents: Array) -> Array:
    powers = np.tile(np.eye(len(matrix)), (len(exponents), 1, 1))
    for bit in range(int(exponents.max()).bit_length()):
        powers[exponents >> bit & 1 == 1] @= matrix
        matrix = matrix @ matrix
    return powers
