"""Overhear each query to any task's expert, so that no way of asking it is free."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from gaingym.tasks.state import State

Listener = Callable[[Any, State], None]
"""Is given the task, and the states (N,) that its expert is asked about."""

_listeners: list[Listener | None] = [None]


def reported(expert: Callable[..., Any]) -> Callable[..., Any]:
    """A task's method, which tells the listener of each call."""

    @wraps(expert)
    def method(task: Any, state: State, *rest: Any, **named: Any) -> Any:
        if (listener := _listeners[-1]) is not None:
            listener(task, state)
        return expert(task, state, *rest, **named)

    return method


@contextmanager
def overheard(listener: Listener | None) -> Iterator[None]:
    """Within the block, queries go to this listener alone; with None, to nobody."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
