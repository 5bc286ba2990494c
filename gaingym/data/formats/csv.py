"""CSV and TSV logs, as programs write them and as spreadsheets save them."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.folders import is_episode_file
from gaingym.data.formats import DatasetFormat
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan(ind)", "-nan(ind)")
# In this order, since a comma may be a decimal mark and spaces may pad any other separator.
SEPARATORS = ("\t", ";", ",", " ")
HEAD_LINES = 100  # the header must be among these
TAIL_LINES = 50  # the last row is compared with these
TAIL_CHARACTERS = 2**18  # enough for several rows of the widest log


@dataclass(frozen=True)
class _Layout:
    separator: str
    decimal: str
    first_row: int
    """The index of the first line of numbers."""
    names: list[str]
    units: dict[str, str]


def read_csv(path: Path, columns: Columns) -> Episodes:
    """Read a table with a header, separated by commas, semicolons, tabs or spaces."""
    # Digits are the same in Windows's code pages, so a stray accent in a title does no harm.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    layout = _layout(text.split("\n", HEAD_LINES)[:HEAD_LINES])
    cells = _parse(text, layout)
    truncated = _ends_inside_row(text, layout)
    if truncated:
        cells = cells.iloc[:-1]
    cells = _data_rows(cells, layout)
    table = SourceTable(
        layout.names,
        lambda name: _values(cells[layout.names.index(name)], layout.decimal),
        units=layout.units,
        one_episode=is_episode_file(path),
    )
    episodes = assemble([table], columns)
    if truncated:
        note = "Dropped the last row, since the file seems to be cut off inside it."
        return episodes.with_note(note)
    return episodes


FORMAT = DatasetFormat(
    title="CSV", suffixes=(".csv", ".tsv"), generic_suffixes=(".txt", ".log"), read=read_csv
)


def _parse(text: str, layout: _Layout) -> "pd.DataFrame":
    """The cells below the header, with numbered columns."""
    import pandas as pd

    width = len(layout.names)
    cells = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal,
        skiprows=layout.first_row,
        header=None,
        names=range(width + 1),  # a row may end in a separator
        skipinitialspace=True,
        low_memory=False,
        keep_default_na=False,  # a row of NaN is a lost frame; an empty row is only spacing
        na_values=[""],
    )
    if not isinstance(cells.index, pd.RangeIndex) or cells[width].notna().any():
        raise InputError(f"Some rows have more cells than the header's {width}.")
    return cells


def _data_rows(cells: "pd.DataFrame", layout: _Layout) -> "pd.DataFrame":
    """Drop empty rows, comments and the footer. A repeated header becomes a row of NaN."""
    import pandas as pd

    cells = cells.dropna(how="all")
    while len(cells) and not any(NUMBER.fullmatch(str(cell).strip()) for cell in cells.iloc[-1]):
        cells = cells.iloc[:-1]
    if pd.api.types.is_numeric_dtype(cells[0]):
        return cells
    first_cell = cells[0].astype("string").str.strip().fillna("")
    # A logger that appends to its file writes the header again, which starts a new episode.
    is_header = (first_cell.str.lstrip("# ") == layout.names[0]) & (first_cell != "")
    is_comment = first_cell.str.match("#( |$)")
    return cells.mask(is_header, axis=0)[is_header | ~is_comment]


def _values(column: "pd.Series", decimal: str) -> np.ndarray:
    """Numbers if every cell is a number; otherwise the text, so that a message can quote it."""
    import pandas as pd

    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    text = column.astype("string").str.strip()
    text = text.mask(text.str.lower().isin(MISSING))
    normalised = text.str.replace("−", "-").str.replace(decimal, ".")
    try:
        return normalised.to_numpy(dtype=object, na_value=np.nan).astype(float)
    except ValueError:
        # Valid cells stay numbers, so that the message points at an invalid one.
        numbers = pd.to_numeric(normalised, errors="coerce").astype(object)
        return numbers.where(numbers.notna(), text).to_numpy(dtype=object, na_value=np.nan)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.lstrip("# ").split())
    line = line.replace(f'{separator} "', f'{separator}"')
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def _count_numbers(row: list[str]) -> int:
    return sum(1 for cell in row if NUMBER.fullmatch(cell))


def _layout(lines: list[str]) -> _Layout:
    """Find the separator, the header and the first row of numbers in a file's first lines."""
    cause = (
        f"Its first {HEAD_LINES} lines hold no row of numbers separated by commas, semicolons, "
        "tabs or spaces. It must be UTF-8 text, and a number may not have a unit or a thousands "
        "separator."
    )
    for separator in SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        numbers = [_count_numbers(row) for row in rows]
        needed = max(2, (max(numbers, default=0) + 1) // 2)
        first_row = next((index for index, count in enumerate(numbers) if count >= needed), None)
        if first_row is None:
            continue
        widths = _header_widths(lines, rows, first_row, separator)
        if max(widths, default=0) < 2:
            cause = "It has no header row to name its columns."
            continue
        header = widths.index(max(widths))
        # A log's first rows may be mostly empty, until each column has had its first value.
        while first_row - 1 > header and numbers[first_row - 1] == widths[first_row - 1] > 0:
            first_row -= 1
        names = [name.lstrip("# ") for name in rows[header]]  # NumPy's savetxt adds "# "
        units = {}
        if header + 1 < first_row:
            units = dict(zip(names, rows[header + 1], strict=False))
        decimal = _decimal_mark(rows[first_row:], separator)
        return _Layout(separator, decimal, first_row, names, units)
    raise InputError(cause)


def _header_widths(
    lines: list[str], rows: list[list[str]], first_row: int, separator: str
) -> list[int]:
    """The non-empty cells in each line above `first_row`; 0 if the line cannot be the header."""
    widths = [sum(1 for cell in row if cell) for row in rows[:first_row]]
    if separator == " ":  # a title may have more words than the table has columns
        widths = [width if width == len(rows[first_row]) else 0 for width in widths]
    # NumPy writes its header as a comment, but a comment never outranks an ordinary header.
    if widths and widths[-1] >= 2 and not lines[first_row - 1].startswith("# "):
        for index, line in enumerate(lines[:first_row]):
            if line.startswith("# ") and widths[index] > widths[-1]:
                widths[index] = 0
    return widths


def _decimal_mark(rows: list[list[str]], separator: str) -> str:
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    if not with_comma:
        return "."
    may_be_thousands = separator == "," and all(map(THOUSANDS.fullmatch, with_comma))
    if may_be_thousands or any("." in cell for cell in numbers):
        raise InputError(
            f"The comma in {with_comma[0]!r} may or may not be a decimal mark. Save the file with "
            "one decimal mark and no thousands separator."
        )
    return ","


def _ends_inside_row(text: str, layout: _Layout) -> bool:
    """Whether the last row is truncated, as when the logger was killed.

    A missing final newline is not enough, because spreadsheets omit it after a complete row.
    """
    if text.endswith("\n"):
        return False
    lines = [line for line in text[-TAIL_CHARACTERS:].split("\n") if line][-TAIL_LINES:]
    *earlier_rows, row = (_split(line, layout.separator) for line in lines)
    if not _count_numbers(row):  # a footer
        return False
    if len(row) < min(map(len, earlier_rows[-3:]), default=0):
        return True
    column = [cells[len(row) - 1] for cells in earlier_rows if len(cells) >= len(row)]
    numbers_above = [cell for cell in column if NUMBER.fullmatch(cell)]
    if not numbers_above or row[-1].lower() in (*MISSING, "nan"):
        return False
    return _is_truncated_number(row[-1], numbers_above, layout.decimal)


def _is_truncated_number(cell: str, numbers_above: list[str], decimal: str) -> bool:
    """Whether `cell` has lost its exponent or some digits, judging by the rest of its column."""
    if not NUMBER.fullmatch(cell):
        return True
    has_fractions = any(decimal in number for number in numbers_above)

    def digits(number: str) -> int:
        return len(number.partition(decimal)[2] if has_fractions else number.lstrip("+-−"))

    def magnitude(number: str) -> float:
        return abs(float(number.replace(",", ".").replace("−", "-")))

    has_exponents = "e" in numbers_above[-1].lower()
    if has_exponents and magnitude(cell) > 10 * max(map(magnitude, numbers_above)):
        return True
    # A writer that drops trailing zeros often ends a digit or two early, which is harmless.
    digits_above = [digits(number) for number in numbers_above]
    shorter_than_all = digits(cell) < min(*digits_above, 10)
    far_shorter_than_usual = digits(cell) < min(float(np.median(digits_above)) - 1, 6)
    return shorter_than_all or far_shorter_than_usual
