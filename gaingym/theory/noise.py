"""What disturbs the loop: errors in the actions, and gusts of torque."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import number, per_joint
from gaingym.errors import InputError
from gaingym.theory import checks, dynamics
from gaingym.theory.loop import Loop

GUST_WINDOW = 0.05
"""Seconds over which a gust's mean has the stated standard deviation."""
MAX_CORRELATION_TIME = 1e6  # s


@dataclass(frozen=True)
class ActionError:
    """The error ξ in each command, in the command's unit.

    Attributes:
        std: standard deviation, one value or one per joint.
        bias: the mean, one value or one per joint.
        correlation_time: τ in s. ξ is a stationary AR(1) with ρ = exp(−dt/τ); 0 is independent.
        covariance: Σ, (n, n), in place of `std` for errors that are correlated across joints.
    """

    std: ArrayLike = 0.0
    bias: ArrayLike = 0.0
    correlation_time: float = 0.0
    covariance: ArrayLike | None = None

    def proxy(self, n: int) -> np.ndarray:
        """Σ, (n, n)."""
        variance = _variance("The action error's std", self.std, n)
        if self.covariance is None:
            return variance
        if variance.any():
            raise InputError("Give an action error a std or a covariance, not both.")
        covariance = checks.psd("covariance", self.covariance)
        if len(covariance) != n:
            raise InputError(f"covariance must have shape ({n}, {n}), got {covariance.shape}.")
        return covariance


@dataclass(frozen=True)
class Gust:
    """A random torque on each joint, constant over equal segments of a step, each at most 50 ms.

    Attributes:
        std: standard deviation in N·m of the torque's mean over 50 ms, at every control rate.
        correlation_time: τ in s of a stationary AR(1) over the segments; 0 is independent.
    """

    std: ArrayLike
    correlation_time: float = 0.0


Errors = ActionError | Gust | Sequence[ActionError | Gust]


@dataclass(frozen=True)
class Process:
    """One source's component of the state: z ← A z + N(0, Q), from z ~ N(0, start) at step `lag`.

    The first 2n entries of z are e and ė. `a` and `q` may have leading batch axes.
    """

    a: np.ndarray
    q: np.ndarray
    start: np.ndarray
    lag: int = 0


def sources(errors: Errors) -> list[ActionError | Gust]:
    """`errors` as a list of independent sources."""
    listed = list(errors) if isinstance(errors, Sequence) else [errors]
    if not all(isinstance(source, ActionError | Gust) for source in listed):
        raise InputError(f"errors must be an ActionError, a Gust or a list of them: {errors!r}.")
    return listed


def total_bias(errors: Errors, n: int) -> np.ndarray:
    """The mean error of a command, (n,)."""
    actions = [source for source in sources(errors) if isinstance(source, ActionError)]
    return sum((per_joint("bias", source.bias, n) for source in actions), np.zeros(n))


def processes(loop: Loop, errors: Errors) -> list[Process]:
    """The zero-mean part of each source that has one, as it moves `loop`."""
    moving = []
    for source in sources(errors):
        if isinstance(source, ActionError):
            process = action_process(loop.a, loop.b, loop.dt, source, loop.lag)
        else:
            process = gust_process(loop.a_continuous, loop.b_torque, loop.dt, source)
        if process.q.any():
            moving.append(process)
    return moving


def action_process(
    a: np.ndarray, b: np.ndarray, dt: float, error: ActionError, lag: int = 0
) -> Process:
    """`error` driving the sampled system (a, b)."""
    decay = _decay(dt, error.correlation_time)
    return Process(*_drive(a, b, error.proxy(b.shape[-1]), decay), lag)


def gust_pieces(dt: float) -> int:
    """Equal parts of a control period, none longer than the gust's window."""
    return max(1, math.ceil(dt / GUST_WINDOW - 1e-9))


def window_variance(length: float, correlation_time: float) -> float:
    """The variance of the mean over the window, of unit draws held for `length` seconds each."""
    decay, k = _decay(length, correlation_time), GUST_WINDOW / length
    spread = 2 * math.exp(-decay) * math.expm1(-k * decay) - k * math.expm1(-2 * decay)
    return spread / (k * math.expm1(-decay)) ** 2


def gust_process(a: np.ndarray, b: np.ndarray, dt: float, gust: Gust) -> Process:
    """`gust` driving the continuous system (a, b), seen every `dt` seconds."""
    segments = gust_pieces(dt)
    length = dt / segments
    decay = _decay(length, gust.correlation_time)
    shrink = window_variance(length, gust.correlation_time)
    variance = _variance("The gust's std", gust.std, b.shape[-1]) / shrink
    segment, fresh, start = _drive(*dynamics.hold(a, b, length), variance, decay)
    step, q = segment, fresh
    for _ in range(segments - 1):
        step, q = segment @ step, segment @ q @ dynamics.transpose(segment) + fresh
    return Process(step, q, start)


def _variance(name: str, std: ArrayLike, n: int) -> np.ndarray:
    values = per_joint(name, std, n)
    if ((values < 0) | (values > 1e12)).any():
        raise InputError(f"{name} must be from 0 to 1e12, got {std!r}.")
    return np.diag(values**2)


def _decay(seconds: float, correlation_time: float) -> float:
    """−ln ρ between two draws `seconds` apart."""
    tau = number("correlation_time", correlation_time, 0, MAX_CORRELATION_TIME)
    return seconds / tau if tau else math.inf


def _drive(
    a: np.ndarray, b: np.ndarray, covariance: np.ndarray, decay: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, Q and the start's covariance when the input to (a, b) is a stationary AR(1)."""
    size, n = b.shape[-2:]
    if decay == math.inf:
        return a, b @ covariance @ dynamics.transpose(b), np.zeros((size, size))
    joined = dynamics.extend(a, b)
    joined[..., size:, size:] = math.exp(-decay) * np.eye(n)
    start = np.zeros((size + n, size + n))
    start[size:, size:] = covariance
    return joined, np.broadcast_to(-math.expm1(-2 * decay) * start, joined.shape), start
