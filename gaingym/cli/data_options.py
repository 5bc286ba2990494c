"""Printing that the commands on datasets share."""

from collections.abc import Iterable, Iterator

from gaingym.data.table import printable
from gaingym.progress import progress, say


def print_notes(notes: Iterable[str]) -> None:
    """On stderr, so that JSON on stdout stays JSON."""
    for note in notes:
        say(f"note: {printable(note)}")


def with_progress(what: str, items: range) -> Iterator[int]:
    """`items`, with the count and the time left on stderr."""
    with progress(what, len(items)) as advance:
        for item in items:
            yield item
            advance()
