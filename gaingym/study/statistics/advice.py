"""Which gains to use, and which screened cells to run in full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.study.statistics.pooling import Grid, Pooled, group_by, success_of

MOST_CONFIRMED = 5
SCREEN_MARGIN = 0.15
CLOSE = 0.03
"""A setting counts as good as the best if its success is within this and the two tie."""
_SAME_TORQUE = 1.05


@dataclass
class Advice:
    """The setting to use for one learner, with every other setting held fixed.

    Attributes:
        tied: the settings that a paired test does not separate from the best, best first.
        current: the gains that the user has now, if the study names them.
        fresh: each of `finalists`, rerun on seeds that had no part in choosing them.
    """

    grid: Grid
    tied: list[Pooled]
    current: Pooled | None = None
    fresh: dict[Pooled, Pooled] = field(default_factory=dict)

    @property
    def finalists(self) -> list[Pooled]:
        """The settings to confirm: the current, the best, those close to it by torque, the rest."""
        close = sorted(_close(self.tied, success_of), key=_torque)
        leading = [
            entry for entry in (self.current, self.tied[0]) if entry is not None and entry.ranked
        ]
        return list(dict.fromkeys([*leading, *close, *self.tied]))[:MOST_CONFIRMED]

    @property
    def confirmed(self) -> list[Pooled]:
        """The settings of `tied` that also tie with the best on fresh seeds."""
        tied_again = tied_with_best(list(self.fresh.values()))
        return [entry for entry in self.tied if self.fresh.get(entry) in tied_again]

    @property
    def still_tied(self) -> list[Pooled]:
        """`tied`, without the settings that were worse on fresh seeds."""
        confirmed = self.confirmed
        return [entry for entry in self.tied if entry not in self.fresh or entry in confirmed]

    @property
    def choice(self) -> Pooled:
        """Of the best settings, that with the lowest peak torque, and then the lowest jitter.

        The current gains are kept if they tie and no setting beats them by more than `CLOSE`.
        """
        candidates, success = self.confirmed or self.tied, self._success_over_all_seeds
        close = _close(candidates, success)
        if self.current is not None and self.current in candidates:
            close = [entry for entry in close if success(entry) > success(self.current) + CLOSE]
            if not close:
                return self.current
        lowest = min(map(_torque, close))
        low_torque = [entry for entry in close if _torque(entry) <= _SAME_TORQUE * lowest]
        return min(low_torque, key=lambda entry: entry["torque_jitter"].value or 0.0)

    @property
    def has_lowest_torque(self) -> bool:
        """Whether no tied setting needs less torque than the choice."""
        return _torque(self.choice) <= _SAME_TORQUE * min(map(_torque, self.still_tied))

    def _success_over_all_seeds(self, entry: Pooled) -> float:
        outcomes = list(entry.outcomes.values())
        if entry in self.fresh:
            outcomes += self.fresh[entry].outcomes.values()
        return float(np.concatenate(outcomes).mean())

    @property
    def mostly_fails(self) -> bool:
        """Whether even the chosen setting fails in most episodes."""
        return success_of(self.choice) < 0.5

    @property
    def always_fails(self) -> bool:
        """Whether even the best setting fails in every episode."""
        return success_of(self.tied[0]) == 0

    @property
    def edges(self) -> dict[str, str]:
        """The gains of `choice` that are the `lowest` or `highest` tried, by key."""
        choice = self.choice
        if choice is self.current:
            return {}
        edges = {}
        for key in gain_axes(self.grid):
            chosen = np.mean(choice.point[key])
            tried = [np.mean(value) for value in self.grid.axes[key]]
            if chosen == max(tried):
                edges[key] = "highest"
            elif chosen == min(tried):
                edges[key] = "lowest"
        return edges


def _torque(entry: Pooled) -> float:
    return entry["peak_torque"].value or 0.0


def _close(settings: Sequence[Pooled], success: Callable[[Pooled], float]) -> list[Pooled]:
    best = max(map(success, settings))
    return [entry for entry in settings if success(entry) >= best - CLOSE - 1e-9]


def gain_axes(grid: Grid) -> list[str]:
    """The gains that a grid varies."""
    return [key for key in GAIN_KEYS if key in grid.axes]


def advised_axes(grid: Grid) -> list[str]:
    """The axes among whose values the advice chooses."""
    return [key for key in grid.advised if key in grid.axes] or gain_axes(grid)


def rivals_in(pooled: Sequence[Pooled]) -> list[list[Pooled]]:
    """Groups that differ only in the advised axes, or without such axes, each learner's points."""

    def held_fixed(entry: Pooled) -> tuple:
        advised = advised_axes(entry.grid)
        return id(entry.grid), entry.name, entry.where(without=advised) if advised else ""

    return list(group_by(pooled, held_fixed).values())


def tied_with_best(rivals: Sequence[Pooled]) -> list[Pooled]:
    """The entries whose paired difference from the best has zero in its interval.

    They are ordered by success, and then by lowest peak torque.
    """
    ranked = [entry for entry in rivals if entry.ranked]
    if not ranked:
        return []
    best, *others = sorted(ranked, key=lambda entry: (-success_of(entry), _torque(entry)))
    return [best, *(entry for entry in others if not best.beats(entry))]


def advise(pooled: Sequence[Pooled]) -> list[Advice]:
    """Advice for each learner in each grid with advised axes. The expert gets it only if alone."""
    wanted = [
        entry
        for entry in pooled
        if advised_axes(entry.grid) and (not entry.is_expert or len(entry.grid.learners) == 1)
    ]
    current_entries = {
        (entry.name, entry.where()): entry for entry in pooled if entry.grid.is_current
    }
    advice = []
    for rivals in rivals_in(wanted):
        first = rivals[0]
        current = current_entries.get((first.name, first.where(without=GAIN_KEYS)))
        if current is not None:
            rivals = [current, *(entry for entry in rivals if entry.key != current.key)]
        if tied := tied_with_best(rivals):
            advice.append(Advice(first.grid, tied, current))
    return advice


def promising(screened: Sequence[Pooled]) -> set[Pooled]:
    """The entries forecast within `SCREEN_MARGIN` of their best rival, or with no forecast."""
    chosen = set()
    for rivals in rivals_in(screened):
        forecasts = {entry: entry["forecast_success"].value for entry in rivals}
        usable = [forecasts[entry] or 0.0 for entry in rivals if not entry.expert_fails]
        threshold = max(usable, default=0.0) - SCREEN_MARGIN
        for entry, forecast in forecasts.items():
            if forecast is None or forecast >= threshold:
                chosen.add(entry)
    return chosen
