"""The tasks, one per file, and the types needed to write another. See docs/tasks.md."""

from gaingym.tasks.base import Task
from gaingym.tasks.drawer import Drawer
from gaingym.tasks.insert import Insert
from gaingym.tasks.pick import Pick
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.push import Push
from gaingym.tasks.reach import Reach
from gaingym.tasks.slalom import Slalom
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict
from gaingym.tasks.track import Track

__all__ = [
    "Drawer",
    "Draws",
    "Insert",
    "Marker",
    "Outline",
    "Physics",
    "Pick",
    "Push",
    "Reach",
    "Slalom",
    "Start",
    "State",
    "Task",
    "Track",
    "Verdict",
]
