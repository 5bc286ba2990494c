"""The tasks, one a file. A new one is named in `gaingym/__init__.py`, which registers it."""

from importlib import import_module

from gaingym import ENVIRONMENTS
from gaingym.tasks.base import Task

TASKS: dict[str, type[Task]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title())
    for name in ENVIRONMENTS.values()
}

__all__ = ["TASKS", "Task"]
