"""One seed's raw outcomes, kept per episode so that seeds can be pooled."""

from collections import Counter
from dataclasses import dataclass, field

from gaingym.checks import Array
from gaingym.measure.distance import Tally

GROUPS = ("held_out", "expert", "own")
"""The states that are tallied: held-out demonstrations, the expert under gusts, and on-policy."""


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

    @property
    def has_expert(self) -> bool:
        return "expert_calm_success" in self.arrays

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
