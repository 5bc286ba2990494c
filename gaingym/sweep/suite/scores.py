"""The methods' scores on the suite, and the file that keeps them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.files import check_version, read_object
from gaingym.measure.assessment import QUERIES_THE_EXPERT
from gaingym.measure.intervals import Estimate, rate, ratio, wilson
from gaingym.study.statistics.pooling import Pooled

FORMAT, VERSION = "gaingym suite scores", 1


def asks_the_expert(pooled: Pooled) -> bool:
    """Whether the policy queries the expert while it is being measured."""
    return pooled["labels"].reason == QUERIES_THE_EXPERT


@dataclass(frozen=True)
class Score:
    """A method on one entry, with an item per seed. `outcomes` has a 0 or 1 per episode."""

    outcomes: list[str]
    labels: list[float | None]
    seconds: list[float | None]

    @classmethod
    def of(cls, pooled: Pooled) -> "Score | None":
        """None unless every seed has run its episodes, and without the expert's help."""
        if len(pooled.outcomes) < pooled.asked or asks_the_expert(pooled):
            return None
        results = pooled.results
        return cls(
            ["".join(map(str, seed.astype(int))) for seed in pooled.outcomes.values()],
            [result.measures["labels"].value for result in results],
            [result.seconds and round(result.seconds, 1) for result in results],
        )

    @cached_property
    def successes(self) -> Array:
        """(seeds, episodes)."""
        return np.array([[int(digit) for digit in seed] for seed in self.outcomes], bool)

    @cached_property
    def success(self) -> Estimate:
        return rate(list(self.successes))

    def cost(self, kind: str) -> float | None:
        """The mean of the `labels` or the `seconds`, if all are known."""
        values = getattr(self, kind)
        return None if None in values else float(np.mean(values))


@dataclass(frozen=True)
class Method:
    """A row of the table. `scores` has every entry's title, with None where a seed has no result.

    Attributes:
        settings: those that the user gave it, in words.
        made_with: the versions of the software that measured it.
        source: "this run", "shipped", or "stale" if it was shipped and the tasks have changed.
    """

    name: str
    scores: Mapping[str, Score | None]
    settings: str
    made_with: str
    source: str = "this run"

    @property
    def _complete(self) -> list[Score]:
        scores = list(self.scores.values())
        return [] if None in scores else [score for score in scores if score]

    @cached_property
    def mean(self) -> Estimate:
        """The mean success. Its interval resamples the entries, and then each one's seeds."""
        if not (scores := self._complete):
            return Estimate(reason="it has no result on some entry")
        mean = ratio([score.successes.mean(axis=1) for score in scores], limits=(0, 1))
        count = sum(score.successes.size for score in scores)
        low, high = wilson((mean.value or 0.0) * count, count)
        return Estimate(mean.value, min(low, mean.low or 0.0), max(high, mean.high or 0.0), count)

    def cost(self, kind: str) -> float | None:
        """The `labels` or `seconds` of one training, as a mean over the entries."""
        costs: list[Any] = [score.cost(kind) for score in self._complete]
        return None if not costs or None in costs else float(np.mean(costs))

    def minus(self, other: "Method") -> Estimate:
        """The difference in mean success, on the seeds and episodes that both have."""
        gaps = []
        for own, theirs in zip(self._complete, other._complete, strict=True):
            seeds, episodes = np.minimum(own.successes.shape, theirs.successes.shape)
            first, second = (s.successes[:seeds, :episodes].mean(axis=1) for s in (own, theirs))
            gaps.append(first - second)
        return ratio(gaps, limits=(-1, 1))


def to_json(methods: Sequence[Method], fingerprint: Mapping[str, Any]) -> bytes:
    """The file of these methods' scores, which were measured on the tasks of `fingerprint`."""
    rows = {
        method.name: {
            "settings": method.settings,
            "made_with": method.made_with,
            "scores": {title: score and asdict(score) for title, score in method.scores.items()},
        }
        for method in methods
    }
    content = {"format": FORMAT, "version": VERSION, "tasks": fingerprint, "methods": rows}
    return json.dumps(content, indent=1).encode() + b"\n"


def read_scores(path: Path, titles: Sequence[str]) -> tuple[list[Method], dict[str, Any]]:
    """The methods of such a file on the entries `titles`, and its fingerprint."""
    content = read_object(path)
    check_version(path, content.get("version"), VERSION)
    methods = []
    for name, row in content["methods"].items():
        stored = {title: row["scores"].get(title) for title in titles}
        scores = {title: score and Score(**score) for title, score in stored.items()}
        methods.append(Method(name, scores, row["settings"], row["made_with"], "shipped"))
    return methods, content["tasks"]


def as_stale(methods: Sequence[Method]) -> list[Method]:
    return [replace(method, source="stale") for method in methods]
