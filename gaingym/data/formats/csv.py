"""CSV and TSV logs, as programs write them and as spreadsheets save them again."""

import csv
import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from gaingym.data.episodes import Episodes
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.table import Table
from gaingym.errors import InputError

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan(ind)", "-nan(ind)")
HEAD_LINES = 100  # the header must be among these
TAIL_BYTES = 2**18  # enough for some rows of the widest log


@dataclass(frozen=True)
class _Layout:
    separator: str
    decimal: str
    first: int
    """The first line of numbers, from 0."""
    names: list[str]
    units: dict[str, str]


def read_csv(path: Path, columns: Columns, one_episode: bool) -> Episodes:
    """A table with a header, separated by commas, semicolons, tabs or spaces."""
    # Numbers are the same in Windows's code pages, so a stray accent in a title does no harm.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        layout = _layout(list(islice(file, HEAD_LINES)))
    names = layout.names
    cells = pd.read_csv(
        path,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal,
        skiprows=layout.first,
        header=None,
        names=range(len(names) + 1),
        skipinitialspace=True,
        encoding="utf-8-sig",
        encoding_errors="replace",
        low_memory=False,
        keep_default_na=False,  # a row of NaN is a lost frame; an empty row is only spacing
        na_values=[""],
    )
    if not isinstance(cells.index, pd.RangeIndex) or cells[len(names)].notna().any():
        raise InputError(f"Some rows have more cells than the header's {len(names)}.")
    cut = _cut_off(path, layout)
    cells = cells.iloc[: len(cells) - cut].dropna(how="all")
    while len(cells) and not any(NUMBER.fullmatch(str(cell).strip()) for cell in cells.iloc[-1]):
        cells = cells.iloc[:-1]  # a footer
    if not pd.api.types.is_numeric_dtype(cells[0]):
        first = cells[0].astype("string").str.strip().fillna("")
        # A logger that appends to its file writes the header again, and that is a break.
        again = (first.str.lstrip("# ") == names[0]) & (first != "")
        cells = cells.mask(again, axis=0)[again | ~first.str.match("#( |$)")]
    table = Table(
        names,
        lambda name: _values(cells[names.index(name)], layout.decimal),
        units=layout.units,
        one_episode=one_episode,
    )
    episodes = assemble([table], columns)
    note = "Dropped the last row, since the file seems to be cut off inside it."
    return replace(episodes, notes=(*episodes.notes, note)) if cut else episodes


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.lstrip("# ").split())
    line = line.replace(f'{separator} "', f'{separator}"')
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def _layout(lines: list[str]) -> _Layout:
    cause = (
        f"Its first {HEAD_LINES} lines hold no row of numbers separated by commas, semicolons, "
        "tabs or spaces. It must be UTF-8 text, and a number may not have a unit or a thousands "
        "separator."
    )
    # Commas may be decimal marks between the other separators, and spaces may pad any of them.
    for separator in "\t;, ":
        rows = [_cells(line, separator) for line in lines]
        numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
        needed = max(2, (max(numbers, default=0) + 1) // 2)
        first = next((line for line, count in enumerate(numbers) if count >= needed), None)
        if first is None:
            continue
        filled = [sum(map(bool, row)) for row in rows[:first]]
        if separator == " ":  # a title may have more words than the table has columns
            filled = [count * (count == len(rows[first])) for count in filled]
        comments = [line.startswith("# ") for line in lines[:first]]
        if comments and not comments[-1] and filled[-1] >= 2:  # NumPy's header is a comment too
            filled = [
                count * (not comment or count <= filled[-1])
                for count, comment in zip(filled, comments, strict=True)
            ]
        if max(filled, default=0) < 2:
            cause = "It has no header row to name its columns."
            continue
        header = filled.index(max(filled))
        # A log's first rows may be mostly empty, until each column has had its first value.
        while first - 1 > header and numbers[first - 1] == filled[first - 1] > 0:
            first -= 1
        body = [cell for row in rows[first:] for cell in row if NUMBER.fullmatch(cell)]
        commas = [cell for cell in body if "," in cell]
        thousands = separator == "," and all(map(THOUSANDS.fullmatch, commas))
        if commas and (thousands or any("." in cell for cell in body)):
            raise InputError(
                f"The comma in {commas[0]!r} may or may not be a decimal mark. Save the file with "
                "one decimal mark and no thousands separator."
            )
        names = [name.lstrip("# ") for name in rows[header]]  # NumPy's savetxt adds "# "
        units = dict(zip(names, rows[header + 1], strict=False)) if header + 1 < first else {}
        return _Layout(separator, "," if commas else ".", first, names, units)
    raise InputError(cause)


def _cut_off(path: Path, layout: _Layout) -> bool:
    """Whether the file ends inside a row. Some spreadsheets end a whole row without a newline."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES) // 2 * 2)
        tail = file.read().decode(errors="replace")
    if tail.endswith(("\n", "\r")):
        return False
    *before, row = (_cells(line, layout.separator) for line in re.split("[\r\n]+", tail)[-50:])
    if not any(map(NUMBER.fullmatch, row)):
        return False
    column = [cells[len(row) - 1] for cells in before if len(cells) >= len(row)]
    numbers = [cell for cell in column if NUMBER.fullmatch(cell)]
    if len(row) < min(map(len, before[-3:]), default=0):
        return True
    if not numbers or row[-1].lower() in MISSING:
        return False
    if not NUMBER.fullmatch(row[-1]):
        return row[-1].lower() != "nan"
    fractions = any(layout.decimal in cell for cell in numbers)
    *digits, last = (
        len(cell.partition(layout.decimal)[2] if fractions else cell.lstrip("+-−"))
        for cell in (*numbers, row[-1])
    )
    *values, value = (float(c.replace(",", ".").replace("−", "-")) for c in (*numbers, row[-1]))
    # A writer that drops trailing zeros often ends a digit or two early, and that is harmless.
    short = (last < min(digits) and last < 10) or last < min(np.median(digits) - 1, 6)
    lost_exponent = "e" in numbers[-1].lower() and abs(value) > 10 * max(map(abs, values))
    return bool(short or lost_exponent)


def _values(column: pd.Series, decimal: str) -> np.ndarray:
    """Numbers if every cell is one; otherwise the text, so that a message can quote it."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    text = column.astype("string").str.strip()
    text = text.mask(text.str.lower().isin(MISSING))
    plain = text.str.replace("−", "-").str.replace(decimal, ".")
    try:
        return plain.to_numpy(dtype=object, na_value=np.nan).astype(float)
    except ValueError:
        # Cells that did convert stay numbers, so that the message points at one that did not.
        numbers = pd.to_numeric(plain, errors="coerce").astype(object)
        return numbers.where(numbers.notna(), text).to_numpy(dtype=object, na_value=np.nan)
