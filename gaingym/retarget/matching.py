"""The commands that give a recorded motion its torques under another controller.

A PD servo gives τ = Kp (u − q) − Kd q̇. For the same τ at the same q under Kp′ and Kd′,

    u′ = q + (Kp / Kp′) (u − q) + (Kd′ − Kd) q̇ / Kp′.

That needs no model, and keeps the forces of a contact. The arm's model adds only what differs
between the two controllers, such as the weight that one of them compensates.
"""

import math
from itertools import pairwise

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.control.tracking import steady_motion, torques
from gaingym.envs.core import Core
from gaingym.sim.servo_law import within
from gaingym.theory.dynamics import held_step

_SMOOTHING = 0.015, 0.04  # s
_QUICK = 0.15  # s over which a step of the encoder passes for a velocity
_DEAD_BAND = 4.0  # steps of the encoder, for each unit of gain from a position to its command


def matched(
    path: Array,
    targets: Array | None,
    rate: float,
    old: Core | None,
    new: Core,
    encoder_step: float,
) -> Array:
    """The targets (K, n) for each of the new controller's steps along one episode.

    Args:
        path: the recorded positions (F, n), at `rate` frames a second.
        targets: the recorded position or velocity targets, (F or F − 1, n).
        old: the controller that they were sent to. If that is unknown, the model gives the slow
            part of the new targets, and the recorded ones the quick part.
        encoder_step: in rad, or 0 if the positions show none.
    """
    steps = int((len(path) - 1) / rate / new.dt + 1e-6) + 1
    edges = np.arange(steps + 1) * new.dt + new.delay  # between which each new target acts
    q, velocity, acceleration = _mean_motion(path, rate, edges)
    motion = q, velocity, acceleration, _smoothed(velocity, new.dt)
    needed, gain = _needed(new, *motion), 1 + _lag(new) / _QUICK
    if targets is None:
        result = _smoothed(needed, new.dt)
    elif old is None:
        sent = _held_means(targets, rate, edges - new.delay)
        result = sent + _smoothed(needed - sent, new.dt)
    else:
        ratio = old.controller.gain[0] / new.controller.gain[0]
        sent = _held_means(targets, rate, edges - old.delay)
        wanted = needed + ratio * (sent - _needed(old, *motion))
        # A softer servo must not be sent a larger tremor than the recorded one.
        quick = np.minimum(ratio, 1) * sent
        result = quick + _smoothed(wanted - quick, new.dt)
        gain = np.abs(new.mode.holds_position - ratio * old.mode.holds_position)
        gain += (np.abs(_lag(new) - ratio * _lag(old)) + abs(new.dt - old.dt)) / _QUICK
    return _without_chatter(result, _DEAD_BAND * encoder_step * gain)


def _mean_motion(path: Array, rate: float, edges: Array) -> tuple[Array, Array, Array]:
    """The mean position, velocity and acceleration (K, n) between times (K + 1,)."""
    # Past its end, the path goes on at its last velocity.
    more = max(0, int(edges[-1] * rate) + 2 - len(path))
    path = np.vstack([path, path[-1] + np.arange(1, more + 1)[:, None] * (path[-1] - path[-2])])
    spline = scipy.interpolate.CubicSpline(np.arange(len(path)) / rate, path)
    sums = spline.antiderivative()(edges), spline(edges), spline(edges, 1)
    q, velocity, acceleration = (np.diff(x, axis=0) / (edges[1] - edges[0]) for x in sums)
    return q, velocity, acceleration


def _held_means(targets: Array, rate: float, edges: Array) -> Array:
    """The mean (K, n) between times (K + 1,) of targets that are held from frame to frame."""
    frames = (edges * rate).round(6)
    rows = np.floor(frames).astype(int).clip(0, len(targets) - 1)
    moves = targets - targets[0]
    sums = (np.cumsum(moves, axis=0) - moves)[rows] + (frames - rows)[:, None] * moves[rows]
    return targets[0] + np.diff(sums, axis=0) / np.diff(frames)[:, None]


def _needed(core: Core, q: Array, velocity: Array, acceleration: Array, sliding: Array) -> Array:
    """The targets (K, n) under which the model would make this mean motion in each step.

    `sliding` is the velocity without the sensor's noise, which would make friction chatter.
    """
    controller, arm, holds = core.controller, core.arm, core.mode.holds_position
    kp, kd = controller.kp[0] * holds, controller.kd[0]
    torque = torques(arm, q, velocity, acceleration) + kp * q + kd * velocity
    torque += controller.friction(q, sliding) + controller.weight(q)
    # Between frames a stiff joint moves in spurts, so its mean position is not on the path.
    a, b = held_step(core.inertia, kp, kd + arm.damping, core.dt)
    exact = steady_motion(a[None], b[None])[1][0] * core.dt
    torque += velocity @ (exact - np.diag(kd + arm.damping + kp * core.dt / 2)).T
    return torque / controller.gain[0]


def _lag(core: Core) -> Array:
    """The target's lead (n,) for each unit of velocity."""
    return (core.controller.kd[0] + core.arm.damping) / core.controller.gain[0]


def _smoothed(values: Array, dt: float) -> Array:
    """By a Gaussian of just over a step, within bounds that leave an arm's own motion alone."""
    seconds = np.clip(1.2 * dt, *_SMOOTHING)
    more = math.ceil(4 * seconds / dt)
    # Mirrored through its ends, a steady motion stays as it is.
    padded = np.pad(values, ((more, more), (0, 0)), "reflect", reflect_type="odd")
    return scipy.ndimage.gaussian_filter1d(padded, seconds / dt, axis=0)[more:-more]


def _without_chatter(targets: Array, band: Array) -> Array:
    """Targets (K, n) that turn back only for more than twice `band` (n,), and not at once."""
    if not band.any():
        return targets
    # Backlash lags by its width, so it is run both ways. A narrow one then rounds off the turns.
    centred = (_backlash(targets, band) + _backlash(targets[::-1], band)[::-1]) / 2
    return _backlash(centred, band / 4)


def _backlash(values: Array, band: Array) -> Array:
    followed = values.copy()
    for before, value in pairwise(followed):
        value[:] = within(before, value, band)
    return followed
