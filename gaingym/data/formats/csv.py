"""CSV and TSV logs, as programs write them and as spreadsheets save them again."""

import csv
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from gaingym.data.columns import Columns, Table
from gaingym.data.episodes import Episodes
from gaingym.data.logs import assemble
from gaingym.errors import InputError

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
MISSING = ("", "na", "n/a", "#n/a", "null", "none")
HEAD_LINES = 100  # the header must be among these


def read_csv(path: Path, columns: Columns) -> Episodes:
    """A UTF-8 table with a header, separated by commas, semicolons or tabs."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(file, HEAD_LINES))
        separator, first, names, decimal = _layout(head)
        cells = pd.read_csv(
            path,
            sep=separator,
            decimal=decimal,
            skiprows=first,
            header=None,
            names=range(len(names) + 1),
            skipinitialspace=True,
            encoding="utf-8-sig",
            low_memory=False,
            keep_default_na=False,  # a row of NaN is a lost frame; an empty row is only spacing
            na_values=[""],
        )
    except UnicodeError as error:
        raise InputError("It is not UTF-8 text. Save it as CSV UTF-8.") from error
    if not isinstance(cells.index, pd.RangeIndex) or cells[len(names)].notna().any():
        raise InputError(f"Some rows have more cells than the header's {len(names)}.")
    cells = cells.dropna(how="all")
    while len(cells) and not any(NUMBER.fullmatch(str(cell).strip()) for cell in cells.iloc[-1]):
        cells = cells.iloc[:-1]  # a footer
    return assemble(
        [Table(names, lambda name: _values(cells[names.index(name)], decimal))], columns
    )


def _layout(lines: list[str]) -> tuple[str, int, list[str], str]:
    """The separator, the first line of numbers from 0, the columns' names, and the decimal mark."""
    # Commas come last, since they may be decimal marks between the other separators.
    for separator in "\t;,":
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
            for line in (line.replace(f'{separator} "', f'{separator}"') for line in lines)
        ]
        numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
        needed = max(2, (max(numbers, default=0) + 1) // 2)
        first = next((line for line, count in enumerate(numbers) if count >= needed), None)
        if first is None:
            continue
        filled = [sum(map(bool, row)) for row in rows[:first]]
        if max(filled, default=0) < 2:
            raise InputError("It has no header row to name its columns.")
        header = filled.index(max(filled))
        body = [cell for row in rows[first:] for cell in row if NUMBER.fullmatch(cell)]
        commas = [cell for cell in body if "," in cell]
        thousands = separator == "," and all(map(THOUSANDS.fullmatch, commas))
        if commas and (thousands or any("." in cell for cell in body)):
            raise InputError(
                f"The comma in {commas[0]!r} may or may not be a decimal mark. Save the file with "
                "one decimal mark and no thousands separator."
            )
        names = [name.lstrip("# ") for name in rows[header]]  # NumPy's savetxt adds "# "
        return separator, first, names, "," if commas else "."
    raise InputError(
        f"Its first {HEAD_LINES} lines hold no row of numbers separated by commas, semicolons "
        "or tabs. A number may not have a unit or a thousands separator."
    )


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
