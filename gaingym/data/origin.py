"""Map an episode's frames back to the rows of its source, to find their images and other arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gaingym.data.images import Images
from gaingym.data.source_table import RECOVERY, Place, SourceTable
from gaingym.errors import InputError

EXTRA = "log."
"""The prefix of a log's other arrays in a dataset that gaingym writes."""


@dataclass(frozen=True, eq=False)
class Origin:
    """An episode's rows and columns in its source table.

    Attributes:
        rows: the table's row for each frame, (F,); a fraction where frames were resampled.
        length: the number of rows in the whole table.
        positions, commands: the column of each joint, by the joint's name.
        command_shift: how many rows after its frame a command is stored.
        clocks: the names of the arrays of timestamps and episode labels.
    """

    table: SourceTable
    rows: np.ndarray
    length: int
    positions: Mapping[str, Place]
    commands: Mapping[str, Place]
    command_shift: int
    clocks: tuple[str, ...]

    def at(self, frames: np.ndarray) -> "Origin":
        """The origin of the episode's `frames` (K,), which may be fractional."""
        return replace(self, rows=np.interp(frames, np.arange(len(self.rows)), self.rows))

    @property
    def nearest_rows(self) -> np.ndarray:
        """The nearest integer row for each frame, (F,)."""
        return self.rows.round().astype(int)

    def images(self) -> dict[str, Images]:
        """Each camera's image at each frame."""
        return {name: images[self.nearest_rows] for name, images in self.table.cameras().items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy in another process cannot reach the table.
        return type(None), ()


def other_arrays(origin: Origin) -> tuple[dict[str, np.ndarray], list[str]]:
    """The table's other per-frame arrays of numbers or text, and the names of unusable arrays."""
    table, places = origin.table, [*origin.positions.values(), *origin.commands.values()]
    arrays, left_out = {}, []
    for name in table.names:
        if name in origin.clocks or name in table.image_arrays or name.endswith(RECOVERY):
            continue
        try:
            values = table.load(name)
        except InputError:
            left_out.append(name)
            continue
        used = {place.column for place in places if place.array == name}
        if used and len(used) == values[0].size:
            continue
        per_row = values.ndim > 0 and len(values) in (origin.length, origin.length - 1)
        if per_row and values.dtype.kind in "fiub":
            arrays[name] = values
        elif per_row and values.ndim == 1 and any(isinstance(cell, str) for cell in values):
            arrays[name] = values.astype(str)
        else:
            left_out.append(name)
    return arrays, left_out


def like(values: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Real numbers in the shape and the type of the `stored` ones that they replace."""
    rounded = values.round() if stored.dtype.kind in "iu" else values
    return rounded.reshape(stored.shape).astype(stored.dtype)
