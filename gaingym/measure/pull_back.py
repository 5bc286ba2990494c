"""How much of its distance from the data a rollout recovers in a step."""

from collections.abc import Sequence

import numpy as np

from gaingym.measure.distance import BINS, Tally
from gaingym.measure.intervals import Estimate, ratio

FEWEST_STEPS, FEWEST_EPISODES = 20, 3


def pull_back(tallies: Sequence[Tally], bin: int = 1) -> Estimate:
    """p = −mean(d[t+1] − d[t]) / mean(d[t]) over steps that start in a bin, by default 0.5 to 1.

    The loop gain is 1 − p. The count is of steps. The first bin drifts upward whatever the
    policy does, since d cannot be negative, and the last is held down by the cap.
    """
    steps = np.concatenate([t.steps[:, bin] for t in tallies])
    count, episodes = int(steps.sum()), np.count_nonzero(steps)
    if count < FEWEST_STEPS or episodes < FEWEST_EPISODES:
        reason = (
            f"it needs {FEWEST_STEPS} steps, from {FEWEST_EPISODES} or more rollouts, at "
            f"{BINS[bin]} length scales from the data, and there were {count} from {episodes}"
        )
        return Estimate(count=count, reason=reason)
    returns = [-t.change[:, bin] for t in tallies]
    return ratio(returns, [t.start[:, bin] for t in tallies], count=count)


def loop_gain(tallies: Sequence[Tally]) -> Estimate:
    """1 − the pull-back."""
    gain = pull_back(tallies).mapped(lambda recovered: 1 - recovered)
    # The map decreases, so the ends of the interval swap.
    return Estimate(gain.value, gain.high, gain.low, gain.count, gain.reason)


def step_noise(tallies: Sequence[Tally], bin: int = 1) -> float:
    """η, the standard deviation of one step's change in d, in length scales. The bin has steps."""
    steps, change, squared = (
        sum(getattr(t, name)[:, bin].sum() for t in tallies)
        for name in ("steps", "change", "change_squared")
    )
    return float(np.sqrt(max(0.0, squared / steps - (change / steps) ** 2)))


def implied_spread(loop_gain: float, noise: float, steps: int) -> float:
    """The spread of e[t+1] = J e[t] + η after `steps` steps: η √((1 − J²ᵗ) / (1 − J²))."""
    with np.errstate(over="ignore"):
        return float(noise * np.sqrt((np.float64(loop_gain) ** (2 * np.arange(steps))).sum()))
