"""The tasks, one per file, and the types needed to write another. See docs/tasks.md."""

from gaingym.tasks.base import Task
from gaingym.tasks.drawer import Drawer
from gaingym.tasks.grasping.objects import Block, Slider, Spot
from gaingym.tasks.grasping.subtasks import Move, Place, Pull, Shut, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.insert import Insert
from gaingym.tasks.pick import Pick
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.push import Push
from gaingym.tasks.reach import Reach
from gaingym.tasks.slalom import Slalom
from gaingym.tasks.stack import Stack
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict
from gaingym.tasks.stow import Stow
from gaingym.tasks.track import Track

__all__ = [
    "Block",
    "Drawer",
    "Draws",
    "Grasping",
    "Insert",
    "Marker",
    "Move",
    "Outline",
    "Physics",
    "Pick",
    "Place",
    "Pull",
    "Push",
    "Reach",
    "Shut",
    "Slalom",
    "Slider",
    "Spot",
    "Stack",
    "Start",
    "State",
    "Stow",
    "Subtask",
    "Task",
    "Track",
    "Verdict",
]
