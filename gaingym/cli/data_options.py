"""Printing that the commands on datasets share."""

import sys
from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

from gaingym.data.columns import printable


def print_notes(notes: Iterable[str]) -> None:
    """On stderr, so that JSON on stdout stays JSON."""
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def progress_bar(items: Iterable[int], description: str) -> Iterable[int]:
    """A bar on stderr, when that is a terminal."""
    console = Console(stderr=True)
    return track(
        items, description, console=console, transient=True, disable=not console.is_terminal
    )
