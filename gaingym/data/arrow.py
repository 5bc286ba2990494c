"""Convert between NumPy arrays and the Arrow tables that LeRobot, Minari and Parquet files hold."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError


def files_table(paths: list[Path], storage: str) -> SourceTable:
    """The files, concatenated. A field of a struct is named by its path, as in 'obs/qpos'."""
    files = pyarrow.dataset.dataset([str(path) for path in paths], format=storage)
    fields = dict(_leaves(files.schema, ()))

    def load(name: str) -> np.ndarray:
        return to_numpy(files.to_table(columns={name: pc.field(*fields[name])})[name], name)

    return SourceTable(list(fields), load)


def _leaves(fields: Iterable[pa.Field], path: tuple[str, ...]) -> Iterator[tuple[str, tuple]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*path, field.name))
        else:
            yield "/".join((*path, field.name)), (*path, field.name)


def to_numpy(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """(rows,) or, for a column of lists, (rows, width, ...). A null becomes NaN."""
    if not hasattr(column.type, "value_field"):
        return column.to_numpy()
    widths = pc.unique(pc.list_value_length(column)).drop_null().to_pylist()
    if len(widths) > 1:
        raise InputError(f"The rows of {name!r} differ in length: {sorted(widths)}.")
    flat = to_numpy(pc.list_flatten(column), name)
    if flat.dtype.kind not in "fiub":
        raise InputError(f"Expected {name!r} to hold lists of numbers.")
    values = np.full((len(column), *widths, *flat.shape[1:]), np.nan)
    values[column.is_valid().to_numpy()] = flat.reshape(-1, *values.shape[1:])
    return values


def from_numpy(values: np.ndarray, kind: pa.DataType | None = None) -> pa.Array:
    """A column of (rows, ...) values: lists, or plain cells where a row has one value.

    If given, `kind` is the type that the column must have.
    """
    cell_type = getattr(kind, "value_type", kind)
    if cell_type is not None and pa.types.is_integer(cell_type):
        column = pa.array(values.round().ravel(), from_pandas=True)  # NaN becomes null
    else:
        column = pa.array(values.ravel())
    must_be_list = cell_type is not kind
    if must_be_list or values.shape[1:] != (1,):
        for width in reversed(values.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, width)
    return column if kind is None else column.cast(kind)


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """Replace the column of that name, or append it if there is none."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)
