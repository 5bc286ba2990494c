"""Which gains to use, and which cells deserve episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gaingym.analysis.pooling import Grid, Pooled, group_by, shown
from gaingym.control.gains import GAIN_KEYS

MOST_CONFIRMED = 5
SCREEN_MARGIN = 0.15


@dataclass
class Advice:
    """The gains for one learner, with every other setting held.

    Attributes:
        tied: the settings that the data cannot tell from the best, best first.
        fresh: the first few of them again, on seeds that had no part in choosing them.
    """

    tied: list[Pooled]
    fresh: list[Pooled] = field(default_factory=list)

    @property
    def confirmed(self) -> list[Pooled]:
        """Those of `fresh` that again cannot be told from the best, best first."""
        return tied_with_best(self.fresh)

    @property
    def choice(self) -> Pooled:
        """The best on the first seeds, of those that fresh seeds did not rule out."""
        kept = [one.point for one in self.confirmed]
        return next((one for one in self.tied if one.point in kept), self.tied[0])

    @property
    def edges(self) -> list[str]:
        """The gains of `choice` that are the lowest or highest tried, in words."""
        found = []
        for key in gain_axes(self.choice.grid):
            value, values = self.choice.point[key], self.choice.grid.axes[key]
            for word, end in (("lowest", min), ("highest", max)):
                if np.mean(value) == end(np.mean(other) for other in values):
                    found.append(f"{key} {shown(value)} is the {word} tried")
        return found


def gain_axes(grid: Grid) -> list[str]:
    """The gains that a grid varies."""
    return [key for key in GAIN_KEYS if key in grid.axes]


def rivals_in(pooled: Sequence[Pooled]) -> list[list[Pooled]]:
    """Groups that differ only in gains; in a grid without gains, all of a learner's points."""

    def others(one: Pooled) -> tuple:
        held = one.where(without=GAIN_KEYS) if gain_axes(one.grid) else ""
        return id(one.grid), one.name, held

    return list(group_by(pooled, others).values())


def tied_with_best(rivals: Sequence[Pooled]) -> list[Pooled]:
    """Those whose paired difference from the best has zero in its interval.

    They come best first, and among equals the one that works the motors least.
    """
    ranked = [one for one in rivals if one.ranked]
    ranked.sort(key=lambda one: (-(one["success"].value or 0), one["torque_jitter"].value))
    return [one for one in ranked if one is ranked[0] or (ranked[0].minus(one).low or 0) <= 0]


def advise(pooled: Sequence[Pooled]) -> list[Advice]:
    """Advice for each learner in each grid over gains; for the expert only if it is alone."""
    wanted = [
        one
        for one in pooled
        if gain_axes(one.grid) and (not one.is_expert or len(one.grid.learners) == 1)
    ]
    return [Advice(tied) for rivals in rivals_in(wanted) if (tied := tied_with_best(rivals))]


def promising(screened: Sequence[Pooled]) -> set[Pooled]:
    """Those forecast within 0.15 of their best rival, and those that have no forecast."""
    chosen = set()
    for rivals in rivals_in(screened):
        forecasts = [one["forecast_success"].value for one in rivals]
        usable = [f for f, one in zip(forecasts, rivals, strict=True) if not one.expert_fails]
        mark = max((f for f in usable if f is not None), default=0.0) - SCREEN_MARGIN
        chosen |= {one for one, f in zip(rivals, forecasts, strict=True) if f is None or f >= mark}
    return chosen
