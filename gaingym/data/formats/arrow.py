"""Arrow tables, as LeRobot and Minari store them, to and from NumPy arrays."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from gaingym.data.table import Table
from gaingym.errors import InputError


def files_table(paths: list[Path], storage: str) -> Table:
    """The files end to end. A field of a struct is named by its path, as in 'obs/qpos'."""
    files = pyarrow.dataset.dataset([str(path) for path in paths], format=storage)
    fields = dict(_leaves(files.schema, ()))

    def load(name: str) -> np.ndarray:
        return to_numpy(files.to_table(columns={name: pc.field(*fields[name])})[name], name)

    return Table(list(fields), load)


def _leaves(fields: Iterable[pa.Field], path: tuple[str, ...]) -> Iterator[tuple[str, tuple]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*path, field.name))
        else:
            yield "/".join((*path, field.name)), (*path, field.name)


def to_numpy(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """(rows,) or, for a column of lists, (rows, width). A null becomes NaN."""
    if not hasattr(column.type, "value_field"):
        return column.to_numpy()
    widths = pc.unique(pc.list_value_length(column)).drop_null().to_pylist()
    if len(widths) > 1:
        raise InputError(f"The rows of {name!r} differ in length: {sorted(widths)}.")
    flat = pc.list_flatten(column).to_numpy()
    if flat.dtype.kind not in "fiub":
        raise InputError(f"Expected {name!r} to hold one list of numbers a row.")
    values = np.full((len(column), *widths), np.nan)
    values[column.is_valid().to_numpy()] = flat.reshape(-1, *widths)
    return values


def from_numpy(values: np.ndarray) -> pa.Array:
    """A column of (rows, width) values: lists, or plain numbers where the width is 1."""
    flat = pa.array(values.ravel())
    return (
        flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )
