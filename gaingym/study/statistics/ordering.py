"""Whether the amplification Γ puts gains in the order of their measured success."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from gaingym.study.statistics.advice import gain_axes, rivals_in
from gaingym.study.statistics.pooling import Pooled


@dataclass(frozen=True)
class GainOrdering:
    """Entries that differ in their gains alone.

    Attributes:
        by_amplification: the lowest Γ first, which the theory expects to do best.
        distinct: the pairs whose difference in success has no zero in its interval.
        agreeing: those of them in which the better has the lower Γ.
    """

    by_amplification: list[Pooled]
    distinct: int
    agreeing: int


def orderings(pooled: Sequence[Pooled]) -> list[GainOrdering]:
    """One for each learner and each value of the other axes, in a grid over gains."""

    def gain(one: Pooled) -> float:
        return one["amplification"].value or 0.0

    usable = [one for one in pooled if one.ranked and not one.is_expert]
    usable = [one for one in usable if gain_axes(one.grid) and not one.grid.advised]
    found = []
    for rivals in rivals_in([one for one in usable if gain(one)]):
        wins = [(a, b) for a, b in permutations(rivals, 2) if _beats(a, b)]
        agreeing = sum(gain(better) < gain(worse) for better, worse in wins)
        found.append(GainOrdering(sorted(rivals, key=gain), len(wins), agreeing))
    return [one for one in found if len(one.by_amplification) > 1]


def _beats(one: Pooled, other: Pooled) -> bool:
    ahead = (one["success"].value or 0.0) > (other["success"].value or 0.0)
    return ahead and (one.minus(other).low or 0.0) > 0
