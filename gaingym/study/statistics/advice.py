"""Which gains to use, and which cells deserve episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.study.statistics.pooling import Grid, Pooled, group_by, success_of

MOST_CONFIRMED = 5
SCREEN_MARGIN = 0.15
CLOSE = 0.03
"""A setting whose success is within this of the best's is as good, if no test tells them apart."""
_SAME_TORQUE = 1.05


@dataclass
class Advice:
    """The setting to use for one learner, with every other setting held.

    Attributes:
        tied: the settings that the data cannot tell from the best, best first.
        current: the gains that the user has now, if the study names them.
        fresh: each of `finalists` again, on seeds that had no part in choosing those.
    """

    grid: Grid
    tied: list[Pooled]
    current: Pooled | None = None
    fresh: dict[Pooled, Pooled] = field(default_factory=dict)

    @property
    def finalists(self) -> list[Pooled]:
        """The current gains, the best, the gentlest that are close to it, and then the next."""
        close = sorted(_close(self.tied, success_of), key=_torque)
        first = [one for one in (self.current, self.tied[0]) if one is not None and one.ranked]
        return list(dict.fromkeys([*first, *close, *self.tied]))[:MOST_CONFIRMED]

    @property
    def confirmed(self) -> list[Pooled]:
        """Those of `tied` that fresh seeds again cannot tell from the best."""
        again = tied_with_best(list(self.fresh.values()))
        return [one for one in self.tied if self.fresh.get(one) in again]

    @property
    def still_tied(self) -> list[Pooled]:
        """`tied`, less those that fresh seeds found to be worse."""
        confirmed = self.confirmed
        return [one for one in self.tied if one not in self.fresh or one in confirmed]

    @property
    def choice(self) -> Pooled:
        """The current gains unless others are better; or else the gentlest of the best."""

        def over_all_seeds(one: Pooled) -> float:
            rounds = [one, *([self.fresh[one]] if one in self.fresh else [])]
            return float(
                np.concatenate([won for r in rounds for won in r.outcomes.values()]).mean()
            )

        close = _close(self.confirmed or self.tied, over_all_seeds)
        if self.current in (self.confirmed or self.tied):
            # A change must be worth making.
            close = [
                one for one in close if over_all_seeds(one) > over_all_seeds(self.current) + CLOSE
            ]
            if not close:
                return self.current
        least = min(map(_torque, close))
        gentle = [one for one in close if _torque(one) <= _SAME_TORQUE * least]
        return min(gentle, key=lambda one: one["torque_jitter"].value or 0.0)

    @property
    def edges(self) -> dict[str, str]:
        """The gains of `choice` that are the `lowest` or `highest` tried, by key."""
        found, choice = {}, self.choice
        for key in () if choice is self.current else gain_axes(self.grid):
            value, values = choice.point[key], self.grid.axes[key]
            for word, end in (("lowest", min), ("highest", max)):
                if np.mean(value) == end(np.mean(other) for other in values):
                    found[key] = word
        return found


def _torque(one: Pooled) -> float:
    return one["peak_torque"].value or 0.0


def _close(settings: Sequence[Pooled], success: Callable[[Pooled], float]) -> list[Pooled]:
    best = max(map(success, settings))
    return [one for one in settings if success(one) >= best - CLOSE - 1e-9]


def gain_axes(grid: Grid) -> list[str]:
    """The gains that a grid varies."""
    return [key for key in GAIN_KEYS if key in grid.axes]


def advised_axes(grid: Grid) -> list[str]:
    """The axes among whose values the advice chooses."""
    return [key for key in grid.advised if key in grid.axes] or gain_axes(grid)


def rivals_in(pooled: Sequence[Pooled]) -> list[list[Pooled]]:
    """Groups that differ only in the advised axes; without any, all of a learner's points."""

    def others(one: Pooled) -> tuple:
        advised = advised_axes(one.grid)
        return id(one.grid), one.name, one.where(without=advised) if advised else ""

    return list(group_by(pooled, others).values())


def tied_with_best(rivals: Sequence[Pooled]) -> list[Pooled]:
    """Those whose paired difference from the best has zero in its interval.

    They come best first, and among equals the one that works the motors least.
    """
    ranked = sorted(
        (one for one in rivals if one.ranked), key=lambda r: (-success_of(r), _torque(r))
    )
    return [one for one in ranked if one is ranked[0] or (ranked[0].minus(one).low or 0) <= 0]


def advise(pooled: Sequence[Pooled]) -> list[Advice]:
    """Advice for each learner in each grid that has some; for the expert only if it is alone."""
    wanted = [
        one
        for one in pooled
        if advised_axes(one.grid) and (not one.is_expert or len(one.grid.learners) == 1)
    ]
    present = {(one.name, one.where()): one for one in pooled if one.grid.is_current}
    found = []
    for rivals in rivals_in(wanted):
        first = rivals[0]
        current = present.get((first.name, first.where(without=GAIN_KEYS)))
        if current is not None:
            rivals = [current, *(one for one in rivals if one.key != current.key)]
        if tied := tied_with_best(rivals):
            found.append(Advice(first.grid, tied, current))
    return found


def promising(screened: Sequence[Pooled]) -> set[Pooled]:
    """Those forecast within 0.15 of their best rival, and those that have no forecast."""
    chosen = set()
    for rivals in rivals_in(screened):
        forecasts = [one["forecast_success"].value for one in rivals]
        usable = [f for f, one in zip(forecasts, rivals, strict=True) if not one.expert_fails]
        mark = max((f for f in usable if f is not None), default=0.0) - SCREEN_MARGIN
        chosen |= {one for one, f in zip(rivals, forecasts, strict=True) if f is None or f >= mark}
    return chosen
