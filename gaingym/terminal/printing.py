"""Print answers, tables, notes and JSON."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from gaingym.progress import printable, say
from gaingym.report.page import Answer, TextTable


class Printout:
    """Prints the answer at once, and then any text and tables."""

    def __init__(self, answer: Answer, meanings: Mapping[str, str] | None = None) -> None:
        self.text(*answer.sentences())
        print()

    def text(self, *lines: str) -> None:
        """Print lines, wrapped between words on a terminal and unwrapped in a pipe."""
        for line in lines:
            if Console().is_terminal:
                width = shutil.get_terminal_size().columns
                line = textwrap.fill(line, width, break_on_hyphens=False)
            print(line)

    def table(self, table: TextTable, title: str = "") -> None:
        """Print a table."""
        print_table(*table, title)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> None:
    """Print a table in which no text is read as markup and no number is truncated."""
    table = RichTable(title=Text(title) if title else None, title_justify="left")
    for name, *cells in zip(header, *rows, strict=True):
        words = " ".join(cells).split()
        widest = max(26, 110 // len(header), *map(len, words))
        table.add_column(Text(name), overflow="fold", max_width=widest)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=240)
    console.print(table)


def print_json(value: Any) -> None:
    """Print strict JSON: a NaN is an error, not output."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    """Print notes on stderr, so that JSON on stdout stays valid."""
    for note in notes:
        say(f"note: {printable(note)}")
