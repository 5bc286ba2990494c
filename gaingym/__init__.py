"""MuJoCo arms with configurable PD gains and control rate, for studying imitation learning.

Importing the package registers its Gymnasium environments.
"""

import importlib
from typing import Any

import gymnasium

from gaingym.errors import unknown_name

# The one list of tasks. Task `name` is the class `Name` in gaingym/tasks/name.py.
_TASKS = ("slalom", "track", "reach", "push")
ENVIRONMENTS = {f"gaingym/{name.title()}-v0": name for name in _TASKS}
"""The task behind each environment id."""

# On Gymnasium 0.29 `VectorEnv` is another class, and `make_vec` builds single environments.
_NATIVE = None if gymnasium.__version__.startswith("0.") else "gaingym.envs.vector:ArmVectorEnv"
for _id, _task in ENVIRONMENTS.items():
    gymnasium.register(
        _id, "gaingym.envs.single:ArmEnv", vector_entry_point=_NATIVE, kwargs={"task": _task}
    )


def task_of(id: str) -> str:
    """The task's name for an environment id, with or without the `gaingym:` prefix."""
    if (name := id.removeprefix("gaingym:")) not in ENVIRONMENTS:
        raise unknown_name("environment", id, ENVIRONMENTS)
    return ENVIRONMENTS[name]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing gaingym stays light.
    if name in ("data", "measure", "sb3", "theory", "wrappers"):
        return importlib.import_module(f"gaingym.{name}")
    raise AttributeError(f"module 'gaingym' has no attribute {name!r}")
