"""The tasks, one a file. A new one is listed here and in `gaingym.ENVIRONMENTS`."""

from gaingym.tasks.base import Task
from gaingym.tasks.push import Push
from gaingym.tasks.reach import Reach
from gaingym.tasks.slalom import Slalom
from gaingym.tasks.track import Track

TASKS: dict[str, type[Task]] = {"slalom": Slalom, "track": Track, "reach": Reach, "push": Push}

__all__ = ["TASKS", "Task"]
