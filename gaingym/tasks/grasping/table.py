"""Where on the table an arm can work with its gripper pointing down."""

from dataclasses import dataclass, replace
from itertools import product

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply, solve_frames

AREA = np.array([0.08, 0.2])
"""Half the depth and half the width of the work area, in the table's `size`."""
HEIGHTS = (0.5, 2.6)
"""The lowest and highest positions of the end effector, in widths of the object."""
_DISTANCES = (0.5, 0.42, 0.58, 0.34, 0.66, 0.25)  # of the reach, from the base
_SHARES = (1.0, 0.75, 0.55, 0.35)  # of the reach, for the size
_DROPS = (0.15, 0.4, 0.65)  # of the reach, below the first joint
_SEEDS = 6


@dataclass(frozen=True)
class Workspace:
    """Coordinates in metres: x away from the arm, y to its left and z up, from the area's middle.

    Attributes:
        origin, axes: in the world, (3,), and (3, 3) with one axis per row.
        size: the arm's reach, or less if its joints do not allow so large an area.
        heading: the angle from x at which the fingers usually close.
        pose: the arm's joints (n,) with the end effector high above the origin.
        width: of an object that suits the gripper.
        area: half the depth and half the width of the work area, (2,).
    """

    origin: Array
    axes: Array
    size: float
    heading: float
    pose: Array
    width: float
    area: Array

    @property
    def force_scale(self) -> float:
        """Forces scale roughly with an object's weight; this is 1 for a width of 4 cm."""
        # An arm cannot control forces as small as the smallest objects would need.
        return (max(self.width, 0.018) / 0.04) ** 2

    def local(self, points: Array) -> Array:
        """World points (N, 3) in these coordinates."""
        return apply(self.axes, points - self.origin)

    def local_axes(self, rotations: Array) -> Array:
        """The axes of world rotation matrices (N, 3, 3) in these coordinates, one per row."""
        return np.add.reduce(rotations.transpose(0, 2, 1)[:, :, None] * self.axes, -1)

    def world(self, points: Array) -> Array:
        """The inverse of `local`."""
        return self.origin + apply(self.axes.T, np.atleast_2d(points))

    def quaternion(self, heading: Array) -> Array:
        """The orientations (N, 4) of upright things at these angles (N,) from x."""
        half = (heading + np.arctan2(self.axes[0, 1], self.axes[0, 0])) / 2
        return np.column_stack([np.cos(half), 0 * half, 0 * half, np.sin(half)])


def find_table(
    arm: Arm, headings: tuple[float, ...], turn: float, room: tuple[float, float, float]
) -> Workspace:
    """The largest area in which the gripper can turn `turn` each way from one of `headings`.

    `room` is the least half depth, half width and height to reach, in widths of the object.
    """
    return arm.remember(("table", headings, turn, room), lambda: _search(arm, headings, turn, room))


def _search(
    arm: Arm, headings: tuple[float, ...], turn: float, room: tuple[float, float, float]
) -> Workspace:
    assert arm.gripper is not None
    width, height = arm.gripper.width, max(HEIGHTS[1], room[2])
    if arm.n < 4:
        raise InputError(
            f"Grasping needs an arm that can place its gripper in three dimensions and turn it "
            f"about the vertical. That takes 4 joints or more, and this arm has {arm.n}."
        )
    outward = (arm.tips(arm.home[None])[0] - arm.base)[:2]
    angle = np.arctan2(outward[1], outward[0]) if np.linalg.norm(outward) > 0.2 * arm.reach else 0.0
    angle = np.round(angle / (np.pi / 4)) * np.pi / 4
    sides = (0.0, np.pi / 2, -np.pi / 2, np.pi)
    shares = [share for share in _SHARES if share * arm.reach > 9 * width] or [1.0]
    for level, share, side in product(_levels(arm), shares, sides):
        cos, sin = np.cos(angle + side), np.sin(angle + side)
        axes = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        area = np.maximum(AREA * share * arm.reach, np.array(room[:2]) * width)
        for distance in _DISTANCES:
            origin = np.r_[arm.base[:2], level] + distance * arm.reach * axes[0]
            tables = [
                Workspace(origin, axes, share * arm.reach, heading, arm.home, width, area)
                for heading in headings
            ]
            for table in _posed(arm, tables):
                if _covers(arm, table, turn, height):
                    return table
    raise InputError(
        "Grasping needs an arm that can point its gripper down at a table in front of its base, "
        f"from up to {100 * height * width:.0f} cm above it, and turn it by "
        f"{np.degrees(turn):.0f}° each way. This arm's joints do not allow that."
    )


def _levels(arm: Arm) -> list[float]:
    """Heights for the table, best first: the arm's foot, the top of its pedestal, then lower ones.

    Those last are for an arm that hangs from a wall or a ceiling.
    """
    model, data = arm.model, mujoco.MjData(arm.model)
    mujoco.mj_kinematics(model, data)
    mounts: list[float] = []
    body = model.body_parentid[model.jnt_bodyid[0]]
    while body:
        mounts.insert(0, data.xpos[body, 2])
        body = model.body_parentid[body]
    # An arm whose first link hangs from the world itself stands on the world's floor.
    levels = [*(mounts or [0.0]), *(arm.base[2] - arm.reach * np.array(_DROPS))]
    # The first link may stand on the table, but the second must be clear of it.
    shoulder = arm.anchors(arm.home)[_raised(arm)][0, 2]
    return [level for level in dict.fromkeys(levels) if 0.03 < (shoulder - level) / arm.reach < 0.9]


def _raised(arm: Arm) -> Array:
    """The joints beyond the first link, which has several if it is a cart."""
    beyond = np.flatnonzero(arm.model.jnt_bodyid != arm.model.jnt_bodyid[0])
    return beyond if len(beyond) > 1 else np.arange(1, arm.n)


def _targets(table: Workspace, points: Array, turns: Array) -> tuple[Array, Array]:
    """World positions (N, 3) and axes (N, 3, 3) of an end effector that points down."""
    angle = table.heading + turns
    across = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle]) @ table.axes
    down = np.broadcast_to([0.0, 0.0, -1.0], across.shape)
    return table.world(points), np.stack([across, np.cross(down, across), down], axis=2)


def _posed(arm: Arm, tables: list[Workspace]) -> list[Workspace]:
    """The tables for which a pose is found, with that pose; nearest to the home pose first."""
    low, high = arm.span.T
    shares = np.random.default_rng(0).uniform(0.25, 0.75, (_SEEDS, arm.n))
    guesses = np.vstack([arm.home, low + shares * (high - low)])
    point = np.tile([0, 0, HEIGHTS[1] * tables[0].width], (len(guesses), 1))
    targets = zip(*(_targets(table, point, np.zeros(len(point))) for table in tables), strict=True)
    points, axes = map(np.vstack, targets)
    poses, reached = solve_frames(arm, points, axes, np.tile(guesses, (len(tables), 1)), arm.home)
    posed: list[Workspace] = []
    for index in sorted(np.flatnonzero(reached), key=lambda i: np.linalg.norm(poses[i] - arm.home)):
        table, pose = tables[index // len(guesses)], poses[index]
        clear = _clearance(arm, table, pose) > 0.12
        if clear and not any(np.allclose(pose, other.pose, atol=0.2) for other in posed):
            posed.append(replace(table, pose=pose))
    return posed[:4]


def _covers(arm: Arm, table: Workspace, turn: float, height: float) -> bool:
    (depth, width), heights = table.area, np.array([HEIGHTS[0], height]) * table.width
    grid = np.array([*product((-depth, depth), (-width, 0, width), heights, (-1, 1))])
    targets = _targets(table, grid[:, :3], turn * grid[:, 3])
    poses, reached = solve_frames(arm, *targets, np.tile(table.pose, (len(grid), 1)), table.pose)
    return bool(reached.all()) and all(_clearance(arm, table, pose) > 0.08 for pose in poses)


def _clearance(arm: Arm, table: Workspace, pose: Array) -> float:
    """The lowest joint's height over the table, in reaches of at most 1 m.

    Joints straight above the end effector do not count, as a short hand brings them low.
    """
    scale, joints = min(arm.reach, 1.0), arm.anchors(pose)[_raised(arm)[1:]]
    offsets = joints - arm.tips(pose[None])
    above = (np.linalg.norm(offsets[:, :2], axis=1) < 0.02 * scale) & (offsets[:, 2] > 0)
    return float(joints[~above, 2].min(initial=np.inf) - table.origin[2]) / scale
