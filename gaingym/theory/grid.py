"""The stationary variance over a grid of gains."""

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import finite, whole
from gaingym.errors import InputError
from gaingym.theory import dynamics, noise
from gaingym.theory.loop import Loop

MAX_POINTS = 1_000_000


def landscape(loop: Loop, errors: noise.Errors, kp: ArrayLike, kd: ArrayLike) -> np.ndarray:
    """tr X∞ of `loop` under each pair of other gains: (len(kp), len(kd)), in rad².

    `kp` and `kd` list one value, or one row of n, per setting. The variance is infinite where the
    loop does not settle. At most a million pairs.
    """
    if loop.velocity:
        raise InputError("A velocity servo has no Kp to vary.")
    kps, kds = _axis("kp", kp, loop.n), _axis("kd", kd, loop.n)
    points = whole("The number of pairs of gains", len(kps) * len(kds), 1, MAX_POINTS)
    loop.with_gains(kps.max(axis=0), kds.max(axis=0))  # Refuses gains too large to compute with.
    _, late = dynamics.split_delay(loop.delay, loop.dt)
    variance = np.full(points, np.inf)
    for block in np.array_split(np.arange(points), 1 + points * loop.n**2 // 50_000):
        p, d = kps[block // len(kds)], kds[block % len(kds)]
        a, b = dynamics.continuous(loop.mass, p + loop.stiffness, d + loop.damping)
        stable = dynamics.spectral_radius(a, loop.dt) < 1 - dynamics.MARGIN
        if not stable.any():
            continue
        a, b, p, total = a[stable], b[stable], p[stable], np.zeros(stable.sum())
        for source in noise.sources(errors):
            if isinstance(source, noise.ActionError):
                step, entry = dynamics.delayed_hold(a, b * p[:, None, :], loop.dt, late)
                process = noise.action_process(step, entry, loop.dt, source)
            else:
                process = noise.gust_process(a, b, loop.dt, source)
            state = dynamics.lyapunov(process.a, process.q)
            total += np.einsum("kii->k", state[:, : loop.n, : loop.n])
        variance[block[stable]] = total
    return variance.reshape(len(kps), len(kds))


def _axis(name: str, values: ArrayLike, n: int) -> np.ndarray:
    array = finite(name, values)
    if array.ndim == 0 or array.shape[1:] not in ((), (n,)):
        raise InputError(f"{name} must have shape (settings,) or (settings, {n}): {array.shape}.")
    return array if array.ndim == 2 else np.repeat(array[:, None], n, axis=1)
