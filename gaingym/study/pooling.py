"""An entry's seeds taken together."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.learning.registry import EXPERT
from gaingym.measure.assessment import Assessment, estimate, expert_fails
from gaingym.measure.intervals import Estimate, paired_difference
from gaingym.study.plan import Entry
from gaingym.study.result import Result
from gaingym.study.store import Store


class Pooled:
    """One learner at one point of a grid, over the seeds that finished.

    Results are read from the store when needed, so a large study is never all in memory.
    """

    def __init__(self, entry: Entry, store: Store) -> None:
        self.entry, self.name, self.point, self._store = entry, entry.name, entry.point, store
        self.cells = [cell for cell in entry.cells if store.has(cell)]
        self.is_expert = entry.cells[0].learner == EXPERT
        self._estimates: dict[str, Estimate] = {}

    @property
    def results(self) -> list[Result]:
        """One for each finished seed."""
        return [result for cell in self.cells if (result := self._store.result(cell))]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What it ran with, its learner's own settings too, less those that were not in use."""
        cell = self.entry.cells[0]
        ran = self._store.settings(next(iter(self.cells), cell)) | dict(cell.options)
        unused = {"episodes", *(["demos"] if ran["label_budget"] else [])}
        unused |= {"kp"} if ran["action_mode"] == "velocity" else set()
        return {
            k: v for k, v in ran.items() if k not in unused and v is not None and v is not False
        }

    @property
    def seeds(self) -> list[Assessment]:
        """Their assessments."""
        return [result.assessment for result in self.results]

    def __getitem__(self, measure: str) -> Estimate:
        if measure not in self._estimates:
            found = estimate(measure, self.seeds) if self.cells else Estimate(reason="it failed")
            self._estimates[measure] = found
        return self._estimates[measure]

    @cached_property
    def outcomes(self) -> dict[int, Array]:
        """Each seed's successes (E,); empty if no episodes were run."""
        pairs = zip(self.cells, self.seeds, strict=True)
        return {cell.seed: one.arrays["success"] for cell, one in pairs if "success" in one.arrays}

    @cached_property
    def expert_fails(self) -> bool:
        """Whether the setting is beyond the expert, so that it says nothing of learning."""
        return bool(self.cells) and expert_fails(self.seeds)

    @property
    def ranked(self) -> bool:
        """Whether it takes part in rankings."""
        return bool(self.outcomes) and not self.expert_fails

    def minus(self, other: "Pooled") -> Estimate:
        """The paired difference in success, over the seeds and episodes that both have."""
        shared = sorted(set(self.outcomes) & set(other.outcomes))
        if not shared:
            return Estimate(reason="they share no finished seed")
        count = min(len(one.outcomes[shared[0]]) for one in (self, other))
        first, second = ([one.outcomes[seed][:count] for seed in shared] for one in (self, other))
        return paired_difference(first, second)

    def where(self, without: Iterable[str] = ()) -> str:
        """The point in words, such as `kp 100, kd 20`."""
        return describe({k: v for k, v in self.point.items() if k not in without})


def shown(value: Any) -> str:
    """A setting's value as short text. Equal gains on all joints are one number."""
    if isinstance(value, list | tuple):
        parts = [shown(part) for part in value]
        return parts[0] if len(set(parts)) == 1 and isinstance(value[0], float) else " ".join(parts)
    return f"{value:.12g}" if isinstance(value, float | np.floating) else str(value)


def describe(point: Mapping[str, Any]) -> str:
    """Settings in words."""
    return ", ".join(f"{key} {shown(value)}" for key, value in point.items())


def group_by(
    pooled: Iterable[Pooled], key: Callable[[Pooled], Hashable]
) -> dict[Any, list[Pooled]]:
    """Lists of those with the same key, in order of first appearance."""
    groups: dict[Any, list[Pooled]] = {}
    for one in pooled:
        groups.setdefault(key(one), []).append(one)
    return groups
