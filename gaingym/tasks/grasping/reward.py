"""The reward of every grasping task: the change in a potential, which no cycle can exploit."""

from typing import TYPE_CHECKING

import numpy as np

from gaingym.checks import Array, clip
from gaingym.sim.gripper import OPEN
from gaingym.tasks.base import REWARD_PERIOD, SUCCESS_BONUS
from gaingym.tasks.grasping.expert import SPEED
from gaingym.tasks.grasping.objects import length
from gaingym.tasks.state import State

if TYPE_CHECKING:
    from gaingym.tasks.grasping.task import Grasping

_MILESTONE, _FAILURE = 4.0, 4.0
_SUBTASK = 80.0  # more than the potential gains within one


def reward(task: "Grasping", before: State, after: State, won: Array, failed: Array) -> Array:
    """The reward (N,) of a step."""
    # Without these two costs, slamming the object down on its goal pays as well as placing it.
    pressing = np.minimum(after.force / task.force_limit, 1) ** 2 * task.dt / REWARD_PERIOD
    gained = _progress(task, before, after) + SUCCESS_BONUS * won - pressing
    return np.where(failed, -_FAILURE, gained)


def _progress(task: "Grasping", before: State, after: State) -> Array:
    """The change (N,) in the potential. At the expert's top speed, one unit takes 0.05 s."""
    unit = SPEED * task.table.size * REWARD_PERIOD
    # NumPy takes as long for two rows as for one, so both states are scored in one pass.
    both = State(np.concatenate([before.values, after.values]), after.layout)
    potentials = np.array([-_distance(both) / unit, _milestones(task, both), task.index(both)])
    gained, milestones, subtasks = potentials[:, len(before) :] - potentials[:, : len(before)]
    # Going faster than the expert earns nothing more.
    gained = np.where(subtasks == 0, np.minimum(gained, task.dt / REWARD_PERIOD), gained)
    return gained + _MILESTONE * milestones + _SUBTASK * subtasks


def _distance(state: State) -> Array:
    """What remains to be travelled (N,), in metres. Sliding the object does not shorten it."""
    return length(state.to_object) + length(state.to_goal) + state.slid


def _milestones(task: "Grasping", state: State) -> Array:
    """How many steps (N,) of a grasp are done, each counted smoothly from 0 to 1."""
    width, held = task.width, (state.unheld == 0) & (state.step > 0)
    near = 1 - np.tanh(length(state.to_object) / width)
    upright = -length(state.hand_tilt) - np.abs(state.turn) * ~held
    opened = clip((task.gripper.spread(state.gripper) - 1) / (OPEN - 1), -1, 1)
    around = task.between_fingers(state) & (opened > -0.3)
    fingers = np.where(around, 1.7 - 1.2 * np.maximum(opened, 0), 0.4 * opened)
    over_goal = 1 - np.tanh(length(state.to_goal) / width)
    lifted = clip(state.object[:, 2] / (0.7 * width), 0, 1)
    arrived = clip(2 - length(state.to_goal[:, :2]) / width, 0, 1)
    misalignment = task.current(state, lambda subtask: subtask.misalignment(state))
    carrying = held * (1 + np.maximum(lifted, arrived) + over_goal - misalignment)
    return upright + np.where(state.placed > 0.5, 6 + opened, near + fingers + carrying)
