"""The cost of compounding errors: lost steps, hazard, and their growth with the horizon."""

from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.measure.intervals import RESAMPLES, Estimate


def lost_steps(
    off_path: Array,
    lengths: Array,
    success: Array,
    failed: Array,
    allowed: int,
    usual_finish: float,
) -> Array:
    """Which of each run's `allowed` steps are lost, (E, allowed).

    Args:
        off_path: whether each step ended too far from the path, (E, T); ignored past a run's end.
        lengths, success, failed: each run's steps taken and ending, (E,).
        usual_finish: the steps that the undisturbed expert takes. A rollout that times out loses
            the later ones, so that standing still is not free.
    """
    step = np.arange(1, allowed + 1)
    lost = np.pad(off_path, ((0, 0), (0, allowed - off_path.shape[1]))) & (step <= lengths[:, None])
    lost |= failed[:, None] & (step >= lengths[:, None])
    return lost | (~(success | failed)[:, None] & (step > usual_finish))


def cost_curve(lost: Array) -> Array:
    """C(t), the mean number of the first t steps that are lost, for t from 1 to T; (T,)."""
    return np.cumsum(lost.mean(axis=0))


def hazard(cost: float, steps: int) -> float:
    """h = 2 C / T², the chance per step of an error that is never corrected."""
    return 2 * cost / steps**2


def exponent(horizons: Sequence[int], steps_lost: Sequence[Sequence[Array]]) -> Estimate:
    """The slope of ln C against ln T. `steps_lost[i][s]` holds seed s's runs (E,) at horizon i.

    The interval resamples the same seeds and runs at every horizon, as they share their gusts.
    """
    table = np.asarray(steps_lost, dtype=float)
    count, (seeds, runs) = table.size, table.shape[1:]
    if len(set(horizons)) < 3:
        return Estimate(count=count, reason="it takes three horizons")
    if not table.mean(axis=(1, 2)).all():
        return Estimate(count=count, reason="no step was lost at some horizon")
    rng, x = np.random.default_rng(0), np.log(horizons)
    value = float(np.polyfit(x, np.log(table.mean(axis=(1, 2))), 1)[0])
    costs = np.array([
        table[:, rng.integers(seeds, size=(seeds, 1)), rng.integers(runs, size=(seeds, runs))]
        .mean(axis=(1, 2))
        for _ in range(RESAMPLES)
    ])  # fmt: skip
    usable = costs[costs.all(axis=1)]
    if len(usable) < 0.975 * RESAMPLES:
        return Estimate(count=count, reason="too few steps were lost to fix a slope")
    low, high = np.quantile(np.polyfit(x, np.log(usable.T), 1)[0], (0.025, 0.975))
    return Estimate(value, float(low), float(high), count)
