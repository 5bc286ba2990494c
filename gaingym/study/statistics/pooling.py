"""A learner's seeds at one point of a grid, taken together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Protocol

from gaingym.checks import Array
from gaingym.measure.assessment import Assessment, estimate, expert_fails
from gaingym.measure.intervals import Estimate, paired_difference
from gaingym.text import describe


@dataclass(frozen=True)
class Grid:
    """Every combination of `axes` for each of `learners`, with `fixed` over the study's settings.

    A key is a setting, or `learner.setting` for one of a learner's own.

    Attributes:
        advised: the axes on which to give advice, if not its gains.
        is_current: whether it holds the gains that the user has now.
    """

    title: str
    learners: tuple[str, ...]
    fixed: Mapping[str, Any]
    axes: Mapping[str, list[Any]]
    advised: tuple[str, ...] = ()
    is_current: bool = False

    def points(self) -> Iterator[dict[str, Any]]:
        """The axes' values in each combination."""
        for values in product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))


class Stored(Protocol):
    """What is read of one seed's result."""

    @property
    def assessment(self) -> Assessment: ...
    @property
    def measures(self) -> Mapping[str, Estimate]: ...
    @property
    def versions(self) -> Mapping[str, str]: ...
    @property
    def inertia(self) -> float: ...


@dataclass(eq=False, kw_only=True)
class Pooled:
    """One learner at one point of a grid, over the seeds that finished.

    Attributes:
        key: the same for those that differ only in name or grid.
        settings: what it ran with, its learner's own settings too.
        case: the settings, as a user would give them, that run this entry alone.
        asked, finished: the number of seeds, and those that have a result.
        errors: why each of the others has none, if it failed in this run.
        load: from a seed to its result, so that a large study is never all in memory.
    """

    name: str
    grid: Grid
    point: Mapping[str, Any]
    key: str
    is_expert: bool
    settings: Mapping[str, Any]
    case: Mapping[str, Any]
    asked: int
    finished: list[int]
    errors: Sequence[str] = ()
    load: Callable[[int], Stored]
    _estimates: dict[str, Estimate] = field(default_factory=dict)

    @property
    def results(self) -> list[Stored]:
        """One for each finished seed."""
        return [self.load(seed) for seed in self.finished]

    @property
    def seeds(self) -> list[Assessment]:
        """Their assessments."""
        return [result.assessment for result in self.results]

    def __getitem__(self, measure: str) -> Estimate:
        if measure not in self._estimates:
            found = estimate(measure, self.seeds) if self.finished else Estimate(reason="it failed")
            self._estimates[measure] = found
        return self._estimates[measure]

    @cached_property
    def outcomes(self) -> dict[int, Array]:
        """Each seed's successes (E,); empty if no episodes were run."""
        pairs = zip(self.finished, self.seeds, strict=True)
        return {seed: one.arrays["success"] for seed, one in pairs if "success" in one.arrays}

    @cached_property
    def failures(self) -> Counter[str]:
        """How many runs failed in each way. A way reads on from "they", as in "run out of time"."""
        return Counter(way for seed in self.seeds for way in seed.ways_of_failing())

    @property
    def commonest_failure(self) -> str:
        """The first of those, or nothing."""
        return self.failures.most_common(1)[0][0] if self.failures else ""

    @cached_property
    def expert_fails(self) -> bool:
        """Whether the setting is beyond the expert, so that it says nothing of learning."""
        return bool(self.finished) and expert_fails(self.seeds)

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


def success_of(one: Pooled) -> float:
    """Its rate of success, to rank by; 0 if it has none."""
    return one["success"].value or 0.0


def group_by(
    pooled: Iterable[Pooled], key: Callable[[Pooled], Hashable]
) -> dict[Any, list[Pooled]]:
    """Lists of those with the same key, in order of first appearance."""
    groups: dict[Any, list[Pooled]] = {}
    for one in pooled:
        groups.setdefault(key(one), []).append(one)
    return groups


def by_grid(pooled: Iterable[Pooled]) -> list[list[Pooled]]:
    """Those of each grid."""
    return list(group_by(pooled, lambda one: id(one.grid)).values())


def is_one_setting(pooled: Sequence[Pooled]) -> bool:
    """Whether they are learners side by side, with no grid."""
    return len(by_grid(pooled)) == 1 and not pooled[0].point
