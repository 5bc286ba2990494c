"""From a task's name and arguments to the task."""

import inspect
from collections.abc import Mapping
from typing import Any

from gaingym.errors import InputError, blamed, unknown_name
from gaingym.importing import import_named
from gaingym.registry import TASKS
from gaingym.sim.arm import Arm
from gaingym.tasks.base import Task
from gaingym.tasks.contract import enforce


def find_task(name: str | type) -> type[Task]:
    """The class for a registered name or a `module:Class`. A class stands for itself."""
    if isinstance(name, str) and ":" not in name and name not in TASKS:
        raise unknown_name("task", name, TASKS)
    found: Any = TASKS.get(name, name) if isinstance(name, str) else name
    found = import_named(found) if isinstance(found, str) else found
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"The task {name!r} is not a subclass of gaingym.tasks.Task.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"{found.__name__} must define {' and '.join(missing)}.")
    return found


def task_name(task: str | type) -> str:
    """A name as it is, and a class as `module:Class`."""
    return task if isinstance(task, str) else f"{task.__module__}:{task.__qualname__}"


def own_settings(task: type[Task]) -> dict[str, Any]:
    """The settings that only this task takes, each with its default or None."""
    found: dict[str, Any] = {}
    for kind in task.__mro__[: task.__mro__.index(Task)]:
        parameters = list(inspect.signature(kind).parameters.values())
        for one in parameters[2:]:
            if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
                found.setdefault(one.name, None if one.default is one.empty else one.default)
        # Only `**settings` passes them on to a base class.
        if all(one.kind != one.VAR_KEYWORD for one in parameters):
            break
    return found


def is_ours(task: type[Task]) -> bool:
    """Whether the task ships with gaingym, whose tests hold it to the contract."""
    return task.__module__.startswith("gaingym.tasks.")


def make_task(kind: type[Task], arm: Arm, dt: float, arguments: Mapping[str, Any]) -> Task:
    """A task for this arm and control period. All that an outsider's returns is checked."""
    if is_ours(kind):
        return kind(arm, dt, **arguments)
    with blamed(f"{kind.__name__}.__init__"):
        task = kind(arm, dt, **arguments)
    enforce(task)
    return task
