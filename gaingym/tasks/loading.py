"""Finds a task class by name, and constructs it."""

import inspect
from collections.abc import Mapping
from inspect import Parameter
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
    task: Any = name
    if isinstance(task, str):
        task = TASKS.get(task, task)
    if isinstance(task, str):
        task = import_named(task)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise InputError(f"The task {name!r} is not a subclass of gaingym.tasks.Task.")
    if missing := sorted(task.__abstractmethods__):
        raise InputError(f"{task.__name__} must define {' and '.join(missing)}.")
    return task


def task_name(task: str | type) -> str:
    """A task's name, or `module:Class` for a class."""
    return task if isinstance(task, str) else f"{task.__module__}:{task.__qualname__}"


def own_settings(task: type[Task]) -> dict[str, Any]:
    """The settings that only this task takes, each with its default or None."""
    settings: dict[str, Any] = {}
    for subclass in task.__mro__[: task.__mro__.index(Task)]:
        parameters = list(inspect.signature(subclass).parameters.values())
        for parameter in parameters[2:]:  # after `arm` and `dt`
            if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                default = None if parameter.default is Parameter.empty else parameter.default
                settings.setdefault(parameter.name, default)
        # A base class's settings are reachable only through `**settings`.
        if all(parameter.kind != Parameter.VAR_KEYWORD for parameter in parameters):
            break
    return settings


def is_ours(task: type[Task]) -> bool:
    """Whether the task ships with gaingym, whose tests hold it to the contract."""
    return task.__module__.startswith("gaingym.tasks.")


def make_task(kind: type[Task], arm: Arm, dt: float, arguments: Mapping[str, Any]) -> Task:
    """A task for this arm and control period. A third-party task's results are checked."""
    if is_ours(kind):
        return kind(arm, dt, **arguments)
    with blamed(f"{kind.__name__}.__init__"):
        task = kind(arm, dt, **arguments)
    enforce(task)
    return task
