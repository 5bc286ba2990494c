"""Messages and progress on standard error."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_LOG_PERIOD = 5.0  # seconds between lines where there is no terminal


def say(text: str) -> None:
    """Print a line on standard error."""
    print(text, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` items.

    A terminal shows a bar with the time left. Without a terminal, a line is logged periodically.
    """
    console, began = Console(stderr=True), time.monotonic()
    done, logged = 0, began
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"{what}: 0/{total}", total=total)
        if not console.is_terminal:
            say(f"{what}: 0/{total}")

        def advance() -> None:
            nonlocal done, logged
            done, now = done + 1, time.monotonic()
            left = timedelta(seconds=round((now - began) / done * (total - done)))
            line = f"{what}: {done}/{total}, about {left} left"
            bar.update(task, completed=done, description=line)
            if not console.is_terminal and (done in (1, total) or now - logged > _LOG_PERIOD):
                logged = now
                say(line)

        yield advance


def with_progress(what: str, items: range) -> Iterator[int]:
    """Iterate over `items` under `progress`."""
    with progress(what, len(items)) as advance:
        for item in items:
            yield item
            advance()


class SlowProgress:
    """Reports a task and its fraction done every few seconds, so quick work prints nothing."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, task: str, share: float) -> None:
        now = time.monotonic()
        # Only the main process prints, since a worker's lines would break its parent's bar.
        if now - self._last > _LOG_PERIOD and multiprocessing.parent_process() is None:
            self._last = now
            say(f"{task}: {share:.0%}")
