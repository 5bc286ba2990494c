"""Print answers, tables, notes and JSON."""

import json
import shutil
import textwrap
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from gaingym.progress import printable, say
from gaingym.report.page import Answer, TextTable


def print_answer(answer: Answer) -> None:
    """Print the sentences that a report opens with, and an empty line."""
    print_text(*answer.sentences(), "")


def print_text(*lines: str) -> None:
    """Print lines, wrapped between words on a terminal and unwrapped in a pipe."""
    for line in lines:
        if Console().is_terminal:
            line = textwrap.fill(line, shutil.get_terminal_size().columns, break_on_hyphens=False)
        print(line)


def print_table(content: TextTable, title: str = "") -> None:
    """Print a table in which no text is read as markup and no number is truncated."""
    header, rows = content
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
