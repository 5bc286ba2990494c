"""Reports each query of any task's expert to a listener, so that all labels can be counted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from gaingym.tasks.state import State

Listener = Callable[[Any, State], None]
"""Called with the task and the states (N,) at which its expert is queried."""

_listeners: list[Listener | None] = [None]


def reported(expert: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an expert method so that it notifies the current listener of each call."""

    @wraps(expert)
    def method(task: Any, state: State, *args: Any, **kwargs: Any) -> Any:
        if (listener := _listeners[-1]) is not None:
            listener(task, state)
        return expert(task, state, *args, **kwargs)

    return method


@contextmanager
def overheard(listener: Listener | None) -> Iterator[None]:
    """Within the block, report queries to this listener only. None reports them to no one."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
