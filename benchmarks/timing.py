"""Time contenders side by side, and report one row of the table."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gaingym.checks import Array

Contender = Callable[[], int]
"""Does a little work, and returns how many steps or queries that was."""


class Row(NamedTuple):
    """One line of the report. `holds` says whether `result` meets `target`, if there is one."""

    measure: str
    target: str
    result: str
    holds: bool
    detail: str


def race(contenders: Mapping[str, Contender], repeats: int, seconds: float) -> dict[str, Array]:
    """Each contender's work a second of wall time, (repeats,).

    They take turns, so that a busy spell slows them all. The first round only warms up.
    """
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, work in contenders.items():
            done, began = 0, time.perf_counter()
            while (spent := time.perf_counter() - began) < seconds:
                done += work()
            rates[name].append(done / spent)
    return {name: np.array(values[1:]) for name, values in rates.items()}


def describe(rates: Mapping[str, Array], unit: str) -> str:
    """One line a contender: its best round, then its median and worst."""
    return "\n".join(
        f"{name}: {r.max():,.0f} {unit} (median {np.median(r):,.0f}, worst {r.min():,.0f})"
        for name, r in rates.items()
    )
