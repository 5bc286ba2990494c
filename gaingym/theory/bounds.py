"""Upper bounds on the probability of a large error. Each holds for sub-Gaussian errors."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import finite, number, per_joint, positive
from gaingym.errors import InputError
from gaingym.theory import checks
from gaingym.theory.gain import amplification
from gaingym.theory.loop import Loop
from gaingym.theory.noise import ActionError, Errors, Gust, sources
from gaingym.theory.proxy import finite_means, finite_proxies


def directional_tail(proxy: ArrayLike, direction: ArrayLike, radius: float) -> float:
    """P(|uᵀe| ≥ r) ≤ 2 exp(−r² / 2uᵀXu) for a zero-mean e with proxy X, capped at 1."""
    matrix = checks.psd("proxy", proxy)
    u = per_joint("direction", direction, len(matrix))
    return min(1.0, float(_tail(1, u @ matrix @ u, positive("radius", radius))))


def euclidean_tail(proxy: ArrayLike, radius: float) -> float:
    """P(‖e‖ ≥ r) ≤ 2n exp(−r² / 2n λmax(X)) for a zero-mean e with proxy X, capped at 1."""
    values = np.linalg.eigvalsh(checks.psd("proxy", proxy))
    return min(1.0, float(_tail(len(values), values[-1], positive("radius", radius))))


def tail_radius(proxy: ArrayLike, chance: float) -> float:
    """The radius, in rad, at which `euclidean_tail` equals `chance`."""
    values = np.linalg.eigvalsh(checks.psd("proxy", proxy))
    n = len(values)
    chance = positive("chance", chance, 1.0)
    return math.sqrt(2 * n * max(values[-1], 0.0) * math.log(2 * n / chance))


def loss_bound(
    loop: Loop, loss: float, radius: float, steps: int, *, chunk: int = 1, cap: bool = True
) -> float:
    """P(‖e_t‖ ≥ r for some t ≤ T) ≤ 2n (T + 1) exp(−r² / (2n Γ_T L)).

    `loss` L, in rad², is at least the trace of the errors' proxy: for Gaussian errors, the
    validation loss plus `generalisation_slack`. The errors must be independent from chunk to chunk
    and have zero mean. A trained policy's are neither, so for it this is not a bound.
    """
    variance = amplification(loop, steps, chunk=chunk) * number("loss", loss)
    bound = (steps + 1) * float(_tail(loop.n, variance, positive("radius", radius)))
    return min(1.0, bound) if cap else bound


def failure_bound(
    loop: Loop, errors: Errors, radius: ArrayLike, steps: int, *, cap: bool = True
) -> np.ndarray:
    """`loss_bound` for any errors, in the shape of `radius`.

    Gusts and correlated errors add their largest λmax(X_t) to Γ_T L, and a bias takes the largest
    mean error off the radius. With independent, unbiased action errors alone the two are equal.
    """
    radii = _radii(radius)
    loss = 0.0
    others: list[ActionError | Gust] = []
    for source in sources(errors):
        if isinstance(source, ActionError) and not source.correlation_time:
            loss += np.trace(source.proxy(loop.n))
        else:
            others.append(source)
    variance = amplification(loop, steps) * loss
    variance += np.linalg.eigvalsh(finite_proxies(loop, others, steps)).max()
    shift = np.linalg.norm(finite_means(loop, errors, steps), axis=1).max()
    bound = (steps + 1) * _tail(loop.n, variance, radii - shift)
    return np.minimum(bound, 1.0) if cap else bound


def stepwise_bound(
    loop: Loop, errors: Errors, radius: ArrayLike, steps: int, *, output: ArrayLike | None = None
) -> np.ndarray:
    """A bound never above `failure_bound`, in the shape of `radius` and capped at 1.

    It sums a tail for each step's own X_t and mean: the lesser of `euclidean_tail` and exp(−s),
    where r² = tr X + 2√(s tr X²) + 2s λmax(X). The second avoids the factor n.
    """
    values = np.linalg.eigvalsh(finite_proxies(loop, errors, steps, output=output)).clip(min=0)
    shift = np.linalg.norm(finite_means(loop, errors, steps, output=output), axis=1)
    room = (_radii(radius)[..., None] - shift).clip(min=0)
    largest, spread = values[:, -1], np.linalg.norm(values, axis=1)
    excess = (room**2 - values.sum(axis=1)).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        root = excess / (spread + np.sqrt(spread**2 + 2 * largest * excess))
        # fmin, since a step with no variance gives 0/0 here and is decided by the other tail.
        tails = np.fmin(np.exp(-(root**2)), _tail(values.shape[1], largest, room))
    return np.minimum(tails.sum(axis=-1), 1.0)


def generalisation_slack(episode_losses: ArrayLike, max_loss: float, delta: float = 0.05) -> float:
    """ε such that the expected loss ≤ mean(episode_losses) + ε with probability 1 − δ, in rad².

    `episode_losses` holds the mean squared error of each held-out episode. Episodes must be
    i.i.d.; frames within an episode need not be. `max_loss` is a ceiling on an episode's
    loss that was known before seeing them. The result covers the states those episodes visit, and
    says nothing of the states a policy reaches by itself.

    It is the lesser of Hoeffding's bound and the empirical Bernstein bound, each at δ/2.
    """
    losses = finite("episode_losses", episode_losses)
    ceiling = positive("max_loss", max_loss)
    delta = positive("delta", delta, 1.0)
    if losses.ndim != 1 or len(losses) < 2:
        raise InputError(f"Give one loss per episode, for 2 or more; got shape {losses.shape}.")
    if losses.min() < 0 or losses.max() > ceiling:
        raise InputError(
            f"Losses must lie from 0 to max_loss = {ceiling:g}; "
            f"they run from {losses.min():g} to {losses.max():g}."
        )
    episodes, log = len(losses), math.log(4 / delta)
    hoeffding = ceiling * math.sqrt(math.log(2 / delta) / (2 * episodes))
    bernstein = math.sqrt(2 * losses.var(ddof=1) * log / episodes)
    return min(hoeffding, bernstein + 7 * ceiling * log / (3 * (episodes - 1)))


def _radii(radius: ArrayLike) -> np.ndarray:
    radii = finite("radius", radius)
    if ((radii <= 0) | (radii > 1e100)).any():
        raise InputError(f"radius must be positive and below 1e100, got {radius!r}.")
    return radii


def _tail(n: int, variance: ArrayLike, room: ArrayLike) -> np.ndarray:
    """2n exp(−room² / 2n variance), with its limits at no room and at no variance."""
    gap = np.asarray(room)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        exponent = gap**2 / (2 * n * np.abs(variance))
    return 2 * n * np.exp(-np.where(gap > 0, exponent, 0.0))
