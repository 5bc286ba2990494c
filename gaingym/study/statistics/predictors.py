"""How well validation loss, the paper's index and the forecast predict measured success."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.measure.intervals import RESAMPLES, Estimate, rate, ratio
from gaingym.study.statistics.pooling import Pooled

FEWEST_SETTINGS = 5


class SuccessPredictor(NamedTuple):
    """A measure that may predict success. `sign` is 1 if higher is better, and otherwise -1."""

    title: str
    axis_label: str
    sign: int


PREDICTORS = {
    "val_loss": SuccessPredictor(
        "Lower validation loss", "validation loss (the command's unit, squared)", -1
    ),
    "amplified_loss": SuccessPredictor(
        "Lower Γ × validation loss", "Γ × validation loss (rad²)", -1
    ),
    "forecast_success": SuccessPredictor("Forecast", "forecast of success", 1),
}


@dataclass(frozen=True)
class Score:
    """One predictor over a study's trained policies, one for each setting, learner and seed.

    Attributes:
        points: each policy's prediction and measured success, (P, 2).
        learners: each policy's learner, (P,).
        correlation: Spearman's, signed so that 1 is a perfect ranking.
        error: the mean absolute error; only the forecast has one.
        given: the share of policies for which the predictor gave a number.
    """

    points: Array
    learners: Array
    correlation: Estimate
    error: Estimate
    given: Estimate


def spearman(x: Array, y: Array) -> float:
    """The rank correlation, or NaN if either does not vary."""
    if not (np.ptp(x) and np.ptp(y)):
        return np.nan
    return float(np.corrcoef(scipy.stats.rankdata(x), scipy.stats.rankdata(y))[0, 1])


def scores(pooled: Sequence[Pooled]) -> dict[str, Score]:
    """Each predictor's score; empty if too few settings were measured.

    Intervals resample settings, each with all its seeds, as a setting's seeds are not independent.
    """
    ranked = {entry.key: entry for entry in pooled if entry.ranked and not entry.is_expert}
    if len(ranked) < FEWEST_SETTINGS:
        return {}
    names = (*PREDICTORS, "success")
    table = [
        np.array(
            [[result.measures[name].value for name in names] for result in entry.results], float
        )
        for entry in ranked.values()
    ]
    learners = np.repeat([entry.name for entry in ranked.values()], list(map(len, table)))
    scored = {}
    for column, (name, predictor) in enumerate(PREDICTORS.items()):
        known = ~np.isnan(np.concatenate(table)[:, column])
        settings = [rows[~np.isnan(rows[:, column])][:, [column, -1]] for rows in table]
        settings = [rows for rows in settings if len(rows)]
        error = Estimate(reason="it is not a probability")
        if name == "forecast_success" and settings:
            misses = np.array([[np.abs(np.diff(rows)).sum(), len(rows)] for rows in settings])
            error = ratio([misses[:, 0]], [misses[:, 1]], count=int(known.sum()))
        points = np.concatenate([np.empty((0, 2)), *settings])
        correlation = _correlation([rows * [predictor.sign, 1] for rows in settings])
        scored[name] = Score(points, learners[known], correlation, error, rate([known]))
    return scored


def _correlation(settings: list[Array]) -> Estimate:
    count = sum(map(len, settings))
    if len(settings) < FEWEST_SETTINGS:
        return Estimate(count=count, reason=f"it needs {FEWEST_SETTINGS} settings")
    if np.isnan(value := spearman(*np.concatenate(settings).T)):
        return Estimate(count=count, reason="the predictor or the success does not vary")
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(settings), size=len(settings)) for _ in range(RESAMPLES // 4))
    resampled = [spearman(*np.concatenate([settings[i] for i in draw]).T) for draw in draws]
    low, high = np.nanquantile(resampled, (0.025, 0.975))
    return Estimate(value, float(low), float(high), count)
