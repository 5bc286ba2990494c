"""What the commands print: the answer first, then tables, then the terms that those used."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from gaingym.progress import printable, say
from gaingym.report.glossary import Definitions
from gaingym.report.page import Answer, TextTable


class Printout:
    """Prints the answer at once, and defines each term under the first part that uses it."""

    def __init__(self, answer: Answer, meanings: Mapping[str, str] | None = None) -> None:
        self._terms = Definitions(meanings or {})
        self._waiting = self._terms.new_in(answer)
        for sentence in answer.sentences():
            _wrapped(sentence)
        print()

    def text(self, *lines: str) -> None:
        """Print these lines."""
        self._waiting += self._terms.new_in(lines)
        for line in lines:
            _wrapped(line)
        self._define()

    def table(self, table: TextTable, title: str = "") -> None:
        """Print a table."""
        self._waiting += self._terms.new_in(title, table)
        print_table(*table, title)
        self._define()

    def _define(self) -> None:
        for term, meaning in self._waiting:
            _wrapped(f"  {term}: {meaning}", "    ")
        self._waiting = []


def _wrapped(text: str, indent: str = "") -> None:
    """Wrapped between words on a terminal, and whole in a pipe."""
    if Console().is_terminal:
        width = shutil.get_terminal_size().columns
        text = textwrap.fill(text, width, subsequent_indent=indent, break_on_hyphens=False)
    print(text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> None:
    """Print a table in which no text is read as markup and no figure is cut short."""
    table = RichTable(title=Text(title) if title else None, title_justify="left")
    for name, *cells in zip(header, *rows, strict=True):
        words = " ".join(cells).split()
        widest = max(26, 110 // len(header), *map(len, words))
        table.add_column(Text(name), overflow="fold", max_width=widest)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)


def print_json(value: Any) -> None:
    """Print strict JSON: a NaN is an error, not output."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    """On stderr, so that JSON on stdout stays JSON."""
    for note in notes:
        say(f"note: {printable(note)}")
