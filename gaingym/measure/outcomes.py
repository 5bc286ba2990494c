"""One seed's raw outcomes, kept per episode so that seeds can be pooled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.measure.distance import Tally

GROUPS = ("held_out", "expert", "own")
"""The states that are tallied: held-out demonstrations, the expert under gusts, and on-policy."""
EXPERT_PASS_MARK = 0.9


@dataclass(frozen=True)
class Rerun:
    """Some of a policy's episodes, run again under changes.

    Attributes:
        causes, words, settings, evidence: those of the changes; see `changes.Change`.
        before, after: whether each of the episodes that ran again succeeded.
    """

    causes: Sequence[str]
    words: str
    settings: Mapping[str, Any]
    before: Sequence[bool]
    after: Sequence[bool]
    evidence: str = ""


@dataclass(frozen=True)
class Explanation:
    """Why a policy fails.

    Attributes:
        cause: empty unless a test singles one out.
        cures: the reruns that remove most failures. The first is that of the `cause`, or has
            several changes together.
        tried: the words of the changes that are no cure on their own, if none is.
        best: without a cure, the rerun that helps most, if any does significantly.
    """

    cause: str = ""
    cures: Sequence[Rerun] = ()
    tried: Sequence[str] = ()
    best: Rerun | None = None

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> "Explanation":
        """The inverse of `dataclasses.asdict`."""
        cures, best = [Rerun(**cure) for cure in values.get("cures", ())], values.get("best")
        return cls(**{**values, "cures": cures, "best": Rerun(**best) if best else None})


@dataclass
class Assessment:
    """One seed's measurements, as a cell stores them.

    Attributes:
        numbers: measures that are a single number per seed, or the reason that one is missing.
        arrays: outcomes and sums per episode, and what the report draws.
        failure: how the forecast expects the policy to fail, if it does.
        chunk, execute: the length of the policy's action chunks, and the steps executed of each.
    """

    numbers: dict[str, float | str] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    failure: str = ""
    chunk: int = 1
    execute: int = 1
    explanation: Explanation = field(default_factory=Explanation)

    @property
    def has_expert(self) -> bool:
        return "expert_calm_success" in self.arrays

    @property
    def expert_fails(self) -> bool:
        return expert_fails([self])

    def tally(self, group: str) -> Tally:
        """The sums over the states of one of `GROUPS`."""
        return Tally(*self.arrays[f"tally_{group}"])

    def ways_of_failing(self) -> list[str]:
        """The failure mode of each failed episode, in words."""
        return [str(way) for way in self.arrays.get("way_of_failing", ()) if way]

    def commonest_failure(self) -> str | None:
        """The most frequent failure mode, or None if no episode failed."""
        counts = Counter(self.ways_of_failing())
        return counts.most_common(1)[0][0] if counts else None


def expert_fails(seeds: Sequence[Assessment]) -> bool:
    """Whether the expert succeeds in under 90 % of its episodes, undisturbed or under the gusts."""
    return any(
        np.concatenate([seed.arrays[key] for seed in seeds]).mean() < EXPERT_PASS_MARK
        for key in ("expert_calm_success", "expert_success")
        if key in seeds[0].arrays
    )
