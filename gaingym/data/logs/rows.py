"""Consecutive rows of a log, and what to do about the cells that they lack."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gaingym.data.origin import Origin

NOTES = {
    "held": "Held the last value in {} empty cell(s) of columns that are logged less often.",
    "missing": "Dropped {} row(s) with a missing value, and split the episode there.",
}


@dataclass(frozen=True)
class Rows:
    """`commands` may be one row shorter than the others."""

    positions: np.ndarray
    commands: np.ndarray | None
    times: np.ndarray | None
    origin: Origin

    def __getitem__(self, chosen: slice | np.ndarray) -> "Rows":
        commands = self.commands
        if commands is not None:
            commands = commands[chosen if isinstance(chosen, slice) else chosen[: len(commands)]]
        times = None if self.times is None else self.times[chosen]
        origin = replace(self.origin, rows=self.origin.rows[chosen])
        return Rows(self.positions[chosen], commands, times, origin)

    def split(self, breaks: np.ndarray) -> list["Rows"]:
        """Cut between rows t and t + 1 wherever `breaks[t]`."""
        edges = [0, *(np.flatnonzero(breaks) + 1), len(self.positions)]
        return [self[start:stop] for start, stop in pairwise(edges)]


def complete(rows: Rows, breaks: np.ndarray, counts: Counter[str]) -> list[Rows]:
    """The stretches without a missing value, of episodes that end at `breaks` (rows - 1,)."""
    arrays = rows.positions, rows.commands, rows.times
    if all(values is None or np.isfinite(values).all() for values in arrays):
        return rows.split(breaks)
    read = np.isfinite(rows.positions).any(axis=1, keepdims=True)
    # A merged log gives each target a row of its own. The clock then says where the gaps are.
    merged = rows.times is not None and _sparse(read).item()
    slow_sensors = _sparse(np.isfinite(rows.positions[read[:, 0]]))
    slow_commands = None if rows.commands is None else _sparse(np.isfinite(rows.commands))
    stretches = []
    for episode in rows.split(breaks):
        if episode.commands is not None and slow_commands is not None:
            episode = replace(episode, commands=_held(episode.commands, slow_commands, counts))
        if merged:
            episode = episode[np.isfinite(episode.positions).any(axis=1)]
        episode = replace(episode, positions=_held(episode.positions, slow_sensors, counts))
        good = np.isfinite(episode.positions).all(axis=1)
        if episode.commands is not None:
            good[: len(episode.commands)] &= np.isfinite(episode.commands).all(axis=1)
        if episode.times is not None:
            good &= np.isfinite(episode.times)
        counts["missing"] += int((~good).sum())
        if good.any():
            stretches += episode.split(good[1:] != good[:-1])[0 if good[0] else 1 :: 2]
    return stretches


def _sparse(present: np.ndarray) -> np.ndarray:
    """(columns,): whether gaps are the rule in each, as opposed to a lost value here and there."""
    gaps = (present[:-1] & ~present[1:]).sum(axis=0)
    return (gaps >= 2) & (gaps >= 0.1 * present.sum(axis=0))


def _held(values: np.ndarray, sparse: np.ndarray, counts: Counter[str]) -> np.ndarray:
    if not sparse.any():
        return values
    rows = np.arange(len(values))[:, None]
    latest = np.maximum.accumulate(np.where(sparse & np.isnan(values), 0, rows), axis=0)
    filled = np.take_along_axis(values, latest, axis=0)
    counts["held"] += int(np.isnan(values).sum() - np.isnan(filled).sum())
    return filled
