"""The mean and the proxy matrix of the position error. For Gaussian errors it is the covariance."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym.errors import InputError
from gaingym.theory import checks, dynamics
from gaingym.theory.loop import Loop
from gaingym.theory.noise import (
    ActionError,
    Errors,
    action_process,
    gust_process,
    processes,
    sources,
    total_bias,
)


def finite_proxies(
    loop: Loop, errors: Errors, steps: int, *, output: ArrayLike | None = None
) -> np.ndarray:
    """X_t for t = 0 … steps from a start with no error: (steps + 1, n, n), in rad².

    For independent action errors X_t = Σ_{s<t} C Aˢ B Σ Bᵀ Aˢᵀ Cᵀ. With an (m, n) `output` J,
    such as the end effector's Jacobian, the result is J X_t Jᵀ.
    """
    n, output_matrix = loop.n, checks.output_map(output, loop.n)
    proxies = np.zeros((checks.horizon(steps) + 1, n, n))
    with np.errstate(over="ignore", invalid="ignore"):
        for process in processes(loop, errors):
            state = process.start
            for t in range(process.lag + 1, steps + 1):
                state = process.a @ state @ process.a.T + process.q
                proxies[t] += state[:n, :n]
    return output_matrix @ checks.no_overflow(proxies) @ output_matrix.T


def finite_means(
    loop: Loop, errors: Errors, steps: int, *, output: ArrayLike | None = None
) -> np.ndarray:
    """The mean error that a bias causes, for t = 0 … steps: (steps + 1, n), in rad."""
    means = np.zeros((checks.horizon(steps) + 1, loop.n))
    bias = total_bias(errors, loop.n)
    if bias.any():
        means[1:] = np.cumsum(loop.impulse_response(steps) @ bias, axis=0)
    return means @ checks.output_map(output, loop.n).T


def stationary_proxy(loop: Loop, errors: Errors, *, output: ArrayLike | None = None) -> np.ndarray:
    """X∞ = C S Cᵀ where S = A S Aᵀ + B Σ Bᵀ: (n, n), in rad². Raises UnstableError if none."""
    loop.require_stable("stationary variance")
    n, output_matrix = loop.n, checks.output_map(output, loop.n)
    parts = (dynamics.lyapunov(p.a, p.q)[:n, :n] for p in processes(loop, errors))
    return output_matrix @ sum(parts, np.zeros((n, n))) @ output_matrix.T


def stationary_mean(loop: Loop, errors: Errors, *, output: ArrayLike | None = None) -> np.ndarray:
    """The steady-state error of a bias: (n,), in rad. With no passive spring it is the bias."""
    loop.require_stable("stationary mean")
    rest = -np.linalg.solve(loop.a_continuous, loop.b_continuous @ total_bias(errors, loop.n))
    return checks.output_map(output, loop.n) @ rest[: loop.n]


def continuous_proxy(loop: Loop, error: ActionError) -> np.ndarray:
    """X∞ᶜ = C P Cᵀ where Aᶜ P + P Aᶜᵀ + Bᶜ Σ Bᶜᵀ = 0: (n, n).

    This reads Σ as the intensity of a white noise. When Σ is the variance of held errors the unit
    is rad²/s, and dt · X∞ᶜ bounds X∞ from above and is its limit at high rates.
    """
    loop.require_stable("continuous variance")
    if error.correlation_time:
        raise InputError("The continuous variance is defined for independent errors only.")
    forcing = loop.b_continuous @ error.proxy(loop.n) @ loop.b_continuous.T
    return scipy.linalg.solve_continuous_lyapunov(loop.a_continuous, -forcing)[: loop.n, : loop.n]


def servo_torque(loop: Loop, errors: Errors, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of the servo's torque as each command arrives.

    Each is (steps, n), in N·m, beyond what the expert's motion needs. A delay only shifts the
    commands in time, and is left out.
    """
    n, gain = loop.n, np.diag(loop.kd if loop.velocity else loop.kp)
    feedback = -np.hstack([np.diag(loop.kp), np.diag(loop.kd)])
    a, b = dynamics.hold(loop.a_continuous, loop.b_continuous, loop.dt)
    means, variances = np.zeros((2, checks.horizon(steps), n))
    bias, mean = total_bias(errors, n), np.zeros(2 * n)
    with np.errstate(over="ignore", invalid="ignore"):
        for t in range(steps):
            means[t], mean = feedback @ mean + gain @ bias, a @ mean + b @ bias
        for source in sources(errors):
            if isinstance(source, ActionError):
                process, direct = action_process(a, b, loop.dt, source), gain
                # A correlated error is part of the state; an independent one is not.
                if len(process.a) == 2 * n:
                    variances += np.diag(gain @ source.proxy(n) @ gain)
            else:
                process = gust_process(loop.a_continuous, loop.b_torque, loop.dt, source)
                direct = np.zeros((n, n))
            read, state = np.hstack([feedback, direct])[:, : len(process.a)], process.start
            for t in range(steps):
                variances[t] += np.sum(read @ state * read, axis=1)
                state = process.a @ state @ process.a.T + process.q
    return checks.no_overflow(means), np.sqrt(checks.no_overflow(variances).clip(min=0))
