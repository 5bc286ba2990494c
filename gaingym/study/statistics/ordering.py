"""Whether the amplification Γ puts gains in the order of their measured success."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from gaingym.study.statistics.advice import gain_axes, rivals_in
from gaingym.study.statistics.pooling import Pooled, success_of


@dataclass(frozen=True)
class GainOrdering:
    """Entries that differ in their gains alone.

    Attributes:
        by_amplification: the lowest Γ first, which the theory expects to do best.
        distinct: the number of pairs that a paired test of success separates.
        agreeing: the number of those pairs in which the better entry has the lower Γ.
    """

    by_amplification: list[Pooled]
    distinct: int
    agreeing: int


def orderings(pooled: Sequence[Pooled]) -> list[GainOrdering]:
    """An ordering for each learner and each value of the other axes, in a grid over gains."""

    def gain(entry: Pooled) -> float:
        return entry["amplification"].value or 0.0

    usable = [entry for entry in pooled if entry.ranked and not entry.is_expert]
    usable = [entry for entry in usable if gain_axes(entry.grid) and not entry.grid.advised]
    groups = []
    for rivals in rivals_in([entry for entry in usable if gain(entry)]):
        wins = [(a, b) for a, b in permutations(rivals, 2) if _beats(a, b)]
        agreeing = sum(gain(better) < gain(worse) for better, worse in wins)
        groups.append(GainOrdering(sorted(rivals, key=gain), len(wins), agreeing))
    return [group for group in groups if len(group.by_amplification) > 1]


def _beats(entry: Pooled, other: Pooled) -> bool:
    return success_of(entry) > success_of(other) and entry.beats(other)
