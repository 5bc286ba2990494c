"""A learner's seeds at one point of a grid, pooled."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

from gaingym.checks import Array
from gaingym.measure.assessment import estimate
from gaingym.measure.causes import GOOD
from gaingym.measure.intervals import Estimate, paired_difference
from gaingym.measure.outcomes import Assessment, Explanation, expert_fails
from gaingym.study.result import Result
from gaingym.text import describe

Item = TypeVar("Item")


@dataclass(frozen=True)
class Grid:
    """Every combination of `axes` for each of `learners`, with `fixed` over the study's settings.

    A key is a setting, or `learner.setting` for one of a learner's own.

    Attributes:
        advised: the axes on which to give advice. Default: its gains.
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


@dataclass(eq=False, kw_only=True)
class Pooled:
    """One learner at one point of a grid, over the seeds that finished.

    Attributes:
        key: the same for entries that differ only in name or grid.
        settings: the settings that it ran with, the learner's own included.
        case: the settings, as a user would give them, that run this entry alone.
        asked, finished: the number of seeds, and the seeds that have a result.
        errors: the error of each seed that failed in this run.
        load: loads a seed's result on demand, so that a large study is never all in memory.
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
    load: Callable[[int], Result]
    _estimates: dict[str, Estimate] = field(default_factory=dict)

    @property
    def results(self) -> list[Result]:
        return [self.load(seed) for seed in self.finished]

    @property
    def seeds(self) -> list[Assessment]:
        """The assessment of each finished seed."""
        return [result.assessment for result in self.results]

    def __getitem__(self, measure: str) -> Estimate:
        if not self.finished:
            return Estimate(reason="it failed")
        if measure not in self._estimates:
            self._estimates[measure] = estimate(measure, self.seeds)
        return self._estimates[measure]

    @cached_property
    def outcomes(self) -> dict[int, Array]:
        """Each seed's successes (E,); empty if no episodes were run."""
        pairs = zip(self.finished, self.seeds, strict=True)
        return {
            seed: assessment.arrays["success"]
            for seed, assessment in pairs
            if "success" in assessment.arrays
        }

    @cached_property
    def failures(self) -> Counter[str]:
        """Episodes by failure mode. A mode is a plural verb phrase, such as "run out of time"."""
        return Counter(way for seed in self.seeds for way in seed.ways_of_failing())

    @property
    def commonest_failure(self) -> str:
        """The most frequent failure mode; empty if no episode failed."""
        return self.failures.most_common(1)[0][0] if self.failures else ""

    @cached_property
    def explanations(self) -> list[Explanation]:
        """Those of the failing seeds that agree, if half of them do and no others are as many."""
        failing = [
            seed.explanation
            for seed in (self.seeds if self.outcomes and success_of(self) < GOOD else ())
            if seed.arrays["success"].mean() < GOOD
        ]
        groups = group_by(failing, lambda why: (why.cause, why.cures[0].words if why.cures else ""))
        undecided = groups.pop(("", ""), [])
        halves = [group for group in groups.values() if 2 * len(group) >= len(failing)]
        if len(halves) == 1:
            return halves[0]
        return undecided if 2 * len(undecided) > len(failing) else []

    @property
    def cause(self) -> str:
        """The cause of the failures; empty if there are few, or no test singles one out."""
        return self.explanations[0].cause if self.explanations else ""

    @cached_property
    def expert_fails(self) -> bool:
        """Whether the expert fails in this setting, which then says nothing about learning."""
        return bool(self.finished) and expert_fails(self.seeds)

    @property
    def ranked(self) -> bool:
        """Whether the entry takes part in rankings."""
        return bool(self.outcomes) and not self.expert_fails

    def minus(self, other: "Pooled") -> Estimate:
        """The paired difference in success, over the seeds and episodes that both have."""
        shared = sorted(set(self.outcomes) & set(other.outcomes))
        if not shared:
            return Estimate(reason="they share no finished seed")
        count = min(len(entry.outcomes[shared[0]]) for entry in (self, other))
        first, second = (
            [entry.outcomes[seed][:count] for seed in shared] for entry in (self, other)
        )
        return paired_difference(first, second)

    def beats(self, other: "Pooled") -> bool:
        """Whether the interval of the paired difference in success lies above zero."""
        return (self.minus(other).low or 0) > 0

    def where(self, without: Iterable[str] = ()) -> str:
        """The point in words, such as `kp 100, kd 20`."""
        return describe({k: v for k, v in self.point.items() if k not in without})


def success_of(entry: Pooled) -> float:
    """The entry's success rate, for ranking; 0 if it has none."""
    return entry["success"].value or 0.0


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    """Group items by key, in order of first appearance."""
    groups: dict[Any, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_grid(pooled: Iterable[Pooled]) -> list[list[Pooled]]:
    """The entries of each grid."""
    return list(group_by(pooled, lambda entry: id(entry.grid)).values())


def is_one_setting(pooled: Sequence[Pooled]) -> bool:
    """Whether the entries are learners in a single setting, with no grid."""
    return len(by_grid(pooled)) == 1 and not pooled[0].point
