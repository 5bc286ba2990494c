"""Consecutive rows of a log, before they are clean enough to be an `Episode`."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gaingym.data.origin import Origin


@dataclass(frozen=True)
class RawRows:
    """Unlike an `Episode`, these may hold NaN, be unevenly timed and span several episodes.

    They exist only while `assemble` cleans a log.
    """

    positions: np.ndarray
    """(rows, joints)."""
    commands: np.ndarray | None
    """(rows or rows - 1, joints), and 0 for a joint that has no command."""
    times: np.ndarray | None
    """(rows,), in seconds."""
    origin: Origin

    def __getitem__(self, rows: slice | np.ndarray) -> "RawRows":
        """The rows in a slice or a boolean mask."""
        if self.commands is None:
            commands = None
        elif isinstance(rows, slice):
            commands = self.commands[rows]
        else:
            commands = self.commands[rows[: len(self.commands)]]
        times = None if self.times is None else self.times[rows]
        origin = replace(self.origin, rows=self.origin.rows[rows])
        return RawRows(self.positions[rows], commands, times, origin)

    def split(self, breaks: np.ndarray) -> list["RawRows"]:
        """Split between rows t and t + 1 wherever `breaks[t]` is true."""
        edges = [0, *(np.flatnonzero(breaks) + 1), len(self.positions)]
        return [self[start:stop] for start, stop in pairwise(edges)]
