"""Estimates with 95 % intervals. Episodes, never frames, are what counts as independent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from gaingym.checks import Array

RESAMPLES = 2000
_MOST_REMEMBERED = 1000  # episodes, whose draws take 16 MB
_TAILS = (0.025, 0.975)


@dataclass(frozen=True)
class Estimate:
    """A value with its interval and sample size, or None with the reason it is missing."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    count: int = 0
    reason: str = ""

    def text(self, style: str = ".1%") -> str:
        """As `63.5% (56.6% to 69.9%)`, each number formatted by `style`."""
        if self.value is None:
            return "missing"
        span = "" if self.low is None else f" ({self.low:{style}} to {self.high:{style}})"
        return f"{self.value:{style}}{span}"

    def mapped(self, rising: Callable[[float], float]) -> "Estimate":
        """The estimate of a rising function of this quantity."""
        ends = (None if x is None else float(rising(x)) for x in (self.value, self.low, self.high))
        value, low, high = ends
        return Estimate(value, low, high, self.count, self.reason)


def wilson(successes: float, n: int) -> tuple[float, float]:
    """Wilson's interval for a share of `successes` in `n` trials."""
    z, share = scipy.special.ndtri(_TAILS[1]), successes / n
    half = z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    low, high = (share + z**2 / (2 * n) + np.array([-half, half])) / (1 + z**2 / n)
    return (0.0 if share == 0 else float(low)), (1.0 if share == 1 else float(high))


def resampled_sums(seeds: Sequence[Array]) -> Array:
    """Column sums (RESAMPLES, k) after resampling seeds, then each one's episodes (E, k)."""
    sizes, sums = tuple(map(len, seeds)), np.zeros((RESAMPLES, seeds[0].shape[1]))
    draws = _remembered_draws if sum(sizes) <= _MOST_REMEMBERED else _draws
    for index, rows, counts in draws(sizes):
        np.add.at(sums, rows, counts @ seeds[index])
    return sums


def _draws(sizes: tuple[int, ...]) -> Iterator[tuple[int, Array, Array]]:
    """A seed, some resamples that picked it (R,), and how often each drew each episode (R, E)."""
    rng = np.random.default_rng(0)
    picks = rng.integers(len(sizes), size=(RESAMPLES, len(sizes)))
    for index, size in enumerate(sizes):
        rows = np.nonzero(picks == index)[0]
        for block in np.array_split(rows, 1 + len(rows) * size // 1_000_000):
            drawn = rng.integers(size, size=(len(block), size))
            drawn += size * np.arange(len(block))[:, None]
            counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
            yield index, block, counts.astype(float)


# A report makes hundreds of intervals over the same numbers of runs.
_remembered_draws = lru_cache(maxsize=3)(lambda sizes: list(_draws(sizes)))


def ratio(
    tops: Sequence[Array],
    bottoms: Sequence[Array] | None = None,
    limits: tuple[float, float] = (-np.inf, np.inf),
    count: int | None = None,
) -> Estimate:
    """Σ top / Σ bottom over all seeds' episodes; without `bottoms`, the mean.

    Each item holds one seed's episodes, (E,). The interval is the bootstrap's, widened to
    Student's interval over the seeds: resampling a few seeds alone is too sure of itself.
    """
    bottoms = [np.ones(len(top)) for top in tops] if bottoms is None else bottoms
    seeds = [np.column_stack(pair).astype(float) for pair in zip(tops, bottoms, strict=True)]
    totals = np.array([table.sum(axis=0) for table in seeds])
    episodes = sum(len(table) for table in seeds)
    count = episodes if count is None else count
    if not totals[:, 1].sum():
        return Estimate(count=count, reason="there is nothing to divide by")
    value = float(totals[:, 0].sum() / totals[:, 1].sum())
    if episodes < 2:
        return Estimate(value, count=count, reason="one episode gives no interval")
    sums = resampled_sums(seeds)
    sums = sums[sums[:, 1] != 0]
    low, high = np.quantile(sums[:, 0] / sums[:, 1], _TAILS)
    if len(seeds) > 1:
        residuals = (totals[:, 0] - value * totals[:, 1]) / totals[:, 1].mean()
        half = (
            scipy.special.stdtrit(len(seeds) - 1, _TAILS[1])
            * residuals.std(ddof=1)
            / np.sqrt(len(seeds))
        )
        low, high = min(low, value - half), max(high, value + half)
    return Estimate(value, float(max(low, limits[0])), float(min(high, limits[1])), count)


def rate(outcomes: Sequence[Array]) -> Estimate:
    """The share of true among each seed's outcomes (E,). Never narrower than Wilson's interval."""
    pooled = np.concatenate(outcomes)
    low, high = wilson(pooled.sum(), len(pooled))
    if len(outcomes) > 1:
        over_seeds = ratio(outcomes, limits=(0, 1))
        low, high = min(low, over_seeds.low or 0.0), max(high, over_seeds.high or 0.0)
    return Estimate(float(pooled.mean()), low, high, len(pooled))


def paired_difference(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """First minus second, for outcomes (E,) of the same seeds and episodes."""
    gaps = [a.astype(float) - b for a, b in zip(first, second, strict=True)]
    gap = ratio(gaps, limits=(-1, 1))
    if gap.value is None or gap.low is None or gap.high is None:
        return gap
    # With few disagreements the bootstrap collapses, so each side is at least as wide as Wilson's
    # upper bound for no disagreement at all.
    floor = wilson(0, gap.count)[1]
    low, high = min(gap.low, gap.value - floor), max(gap.high, gap.value + floor)
    # The bootstrap rejects too readily in small samples, so McNemar's test must reject as well.
    pooled = np.concatenate(gaps)
    if abs(pooled.sum()) <= scipy.special.ndtri(_TAILS[1]) * np.linalg.norm(pooled):
        low, high = min(low, 0.0), max(high, 0.0)
    return Estimate(gap.value, max(low, -1.0), min(high, 1.0), gap.count)
