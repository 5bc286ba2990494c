"""The expert of every grasping task. It reads only the observation, so it retries after a drop."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.gripper import OPEN
from gaingym.sim.kinematics import apply, joint_motion, spare_motion
from gaingym.tasks.grasping.objects import length
from gaingym.tasks.grasping.subtasks import HOVER, Move
from gaingym.tasks.state import State

if TYPE_CHECKING:
    from gaingym.tasks.grasping.task import Grasping

SPEED = 0.3  # in table sizes per second


def fetch_and_carry(
    task: "Grasping", state: State, controller: InverseModel, swerve: Any = 0.0
) -> Array:
    """Commands (N, n + 1) that fetch the object, carry it, and let go once it is placed.

    The object is carried at an angle of `swerve` (N,) rad to the direct way.
    """
    arm, table = task.arm, task.table
    q = controller.pose_ahead(state.q, state.qd)
    jacobian = arm.frames(q)[2]
    pending = apply(jacobian, q - state.q)
    shift, turned = apply(table.axes, pending[:, :3]), pending[:, 5]
    fetch, closing = _fetch(task, state, state.to_object - shift, state.turn - turned)
    carry = task.current(state, lambda subtask: subtask.carry(task, state, state.to_goal - shift))
    horizontal = (carry.velocity[:, 0] + 1j * carry.velocity[:, 1]) * np.exp(1j * swerve)
    carry.velocity[:, 0], carry.velocity[:, 1] = horizontal.real, horizontal.imag
    held = task.holds(state)
    working = ~task.current(state, lambda subtask: subtask.finished(state, held))
    fell_on_goal = task.at_goal(state) & (state.placed < 0.5)
    carry.velocity[fell_on_goal] = [0, 0, task.rate * 0.5 * task.width]
    carry.force[fell_on_goal] = 0
    velocity = np.where(held[:, None], carry.velocity, fetch.velocity) * working[:, None]
    if task.hands_off:
        velocity += _withdrawal(task, state, fetch) * ~working[:, None]
    # Under a delay, a correction at the full rate would overshoot.
    slowdown = 1 / (1 + 3 * task.rate * controller.delay)
    velocity *= slowdown
    velocity /= np.maximum(1.0, length(velocity) / (SPEED * table.size))[:, None]
    turn = np.where(held, carry.turn, fetch.turn) * working
    rotation = np.column_stack([-state.hand_tilt[:, 1], state.hand_tilt[:, 0], turn])
    spin = slowdown * task.rate * rotation
    twist = np.hstack([apply(table.axes.T, part) for part in (velocity, spin)])
    wanted = joint_motion(jacobian, twist, 0.25 * arm.reach, 0.01 * arm.reach)
    wanted += spare_motion(jacobian, 2.0 * (task.start_pose - q))
    wanted /= np.maximum(1.0, np.abs(wanted).max(axis=1, keepdims=True) / 1.2)
    force = apply(table.axes.T, carry.force * (held & working)[:, None])
    load = apply(jacobian[:, :3].transpose(0, 2, 1), force)
    grip = task.wide_open - (1 + task.wide_open) * np.where(held, 1.0, closing) * working
    return np.column_stack([controller.command(state.q, state.qd, wanted, load), grip])


def _fetch(task: "Grasping", state: State, to_object: Array, turn: Array) -> tuple[Move, Array]:
    """Descend a funnel onto the object. Also returns how far to close (N,), from 0 to 1."""
    gripper, width, gap = task.gripper, task.width, task.gripper.spread(state.gripper)
    # The middle of a one-sided jaw moves as it opens.
    middle = np.interp(np.minimum(state.gripper, task.wide_open), gripper.openings, gripper.centres)
    angle = state.hand_heading + task.table.heading
    across = np.column_stack([np.cos(angle), np.sin(angle)])
    aside = (to_object[:, :2] - middle[:, None] * across) / width
    above = -to_object[:, 2] / width
    # 1 is the most that the open fingers allow. As they close, they straighten the object.
    misalignment = np.hypot(length(aside) / 0.3, np.hypot(turn, length(state.hand_tilt)) / 0.2)
    misalignment /= gripper.room
    closed = np.clip(OPEN - gap, 0, 1)
    around = (above < 0.6) & (gap > 0.9)
    misalignment = np.where(
        around, misalignment / (1 + closed), misalignment + 4 * np.maximum(closed - 0.2, 0)
    )
    # Far from the object, the fingers must also clear whatever else is on the table.
    obstacles = task.obstacles(state) * np.clip(length(aside) - 0.7, 0, 1)
    clear = (obstacles - state.hand[:, 2] - state.to_object[:, 2]) / width + 0.6
    height = np.clip(misalignment - 0.4, 0, np.maximum(HOVER, clear + 0.5))
    # Up before sideways, so as not to sweep anything away.
    least = np.where(obstacles > 0, 0.15 / np.maximum(1, length(aside)) ** 3, 0.15)
    free = np.clip(1 - 2 * (np.minimum(height, np.maximum(1.1, clear + 0.3)) - above), least, 1)
    velocity = task.rate * width * np.column_stack([aside * free[:, None], height - above])
    near = np.hypot(misalignment, above / 0.3 / (1 + closed))
    return Move(velocity, turn * free, 0 * velocity), np.clip(2.2 - 2 * near, 0, 1) * around


def _withdrawal(task: "Grasping", state: State, fetch: Move) -> Array:
    """The velocity (N, 3) that centres the opening fingers on the object, and raises them."""
    opened = np.clip((task.gripper.spread(state.gripper) - 1.2) / 0.4, 0, 1)
    rise = task.rate * (HOVER * task.width + state.to_object[:, 2])
    return np.column_stack([fetch.velocity[:, :2], rise]) * opened[:, None]
