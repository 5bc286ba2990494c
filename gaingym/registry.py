"""The names of tasks and their Gymnasium ids. No task is imported here."""

import re
from importlib.metadata import entry_points

import gymnasium

from gaingym.errors import InputError, unknown_name

GROUP = "gaingym.tasks"
SHIPPED = ("slalom", "track", "reach", "push", "pick", "insert", "drawer", "stack", "stow")
"""Task `name` is the class `Name` in gaingym/tasks/name.py."""
ANY_TASK = "gaingym/Task-v0"
"""The id that takes its task as the argument `task`."""
FOR_LEROBOT = "gaingym/LeRobot-v0"
"""The id under which LeRobot's worker processes, which import only `gaingym`, find its plug-in."""

TASKS: dict[str, str | type] = {}
"""Each registered name's class, or its `module:Class`."""
ENVIRONMENTS: dict[str, str] = {}
"""The task's name behind each id."""

# On Gymnasium 0.29 `VectorEnv` is another class, and `make_vec` builds single environments.
_NATIVE = None if gymnasium.__version__.startswith("0.") else "gaingym.envs.vector:ArmVectorEnv"


def register_task(name: str, task: str | type) -> None:
    """Name a class or a `module:Class`. The name `figure-eight` gives `gaingym/FigureEight-v0`."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError(f"A task's name takes letters, digits, - and _, got {name!r}.")
    id = id_of(name)
    replaces_shipped = name in SHIPPED and name in TASKS
    id_is_taken = ENVIRONMENTS.get(id, name) != name or id in (ANY_TASK, FOR_LEROBOT)
    if replaces_shipped or id_is_taken:
        raise InputError(f"The name {name!r} is taken, as {id}.")
    if name not in TASKS:
        _register(id, name)
    TASKS[name], ENVIRONMENTS[id] = task, name


def id_of(task: str) -> str:
    """The environment id for a task's name or a `module:Class`."""
    if ":" in task:
        return ANY_TASK
    camel_case = "".join(word[:1].upper() + word[1:] for word in re.split(r"[-_]", task))
    return f"gaingym/{camel_case}-v0"


def task_of(id: str) -> str | None:
    """The task's name for an environment id, with or without the `gaingym:` prefix."""
    name = id.removeprefix("gaingym:")
    if name not in (*ENVIRONMENTS, ANY_TASK):
        raise unknown_name("environment", id, ENVIRONMENTS)
    return ENVIRONMENTS.get(name)


def _register(id: str, task: str | None) -> None:
    # Stored Minari datasets name this entry point.
    single = "gaingym.envs.single:ArmEnv"
    gymnasium.register(id, single, vector_entry_point=_NATIVE, kwargs={"task": task})


def register_installed() -> None:
    """Register our tasks, and those that installed packages list as entry points."""
    _register(ANY_TASK, None)
    gymnasium.register(FOR_LEROBOT, "gaingym.lerobot.env:LeRobotEnv")
    for name in SHIPPED:
        register_task(name, f"gaingym.tasks.{name}:{name.title()}")
    for entry in entry_points(group=GROUP):
        try:
            register_task(entry.name, entry.value)
        except InputError as error:  # another package's mistake must not break the import
            gymnasium.logger.warn(f"The task {entry.value} is left out. {error}")
