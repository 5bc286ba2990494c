"""Scales and places a planar course where an arm's end effector can follow it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply, ready_pose, solve_poses
from gaingym.tasks.pictures import Colour, Marker

TABLE_TOP = -0.03
"""The height of the table under a course, in course units. The end effector works at 0."""
_TABLE_COLOUR, _LEG_COLOUR = (0.87, 0.82, 0.7, 1.0), (0.4, 0.42, 0.46, 1.0)
_CENTRE = 0.55  # a course is drawn about y = 0.55, for an arm of reach 1 at the origin
_SCALES = (1.0, 0.8, 0.65, 0.5, 0.4, 0.3, 0.2)
_LEAST_DEXTERITY = 0.08
_LIMIT_MARGIN = 0.04  # of each joint's range


@dataclass(frozen=True)
class Placement:
    """world = origin + scale × (x, y, z) @ axes. `pose` (n,) reaches the first point."""

    origin: Array
    axes: Array
    scale: float
    pose: Array

    @property
    def unit(self) -> str:
        """The course's unit of length, for an axis."""
        return "m" if self.scale == 1 else f"units of {self.scale:.3g} m"

    def to_course(self, world: Array) -> Array:
        """World points (N, 3) in the course's coordinates."""
        # The batch goes last, as NumPy is slow over an inner axis of three.
        offsets = np.ascontiguousarray(world.T) - self.origin[:, None]
        return ((self.axes / self.scale)[..., None] * offsets).sum(axis=1).T

    def to_world(self, course: Array) -> Array:
        """Course points (N, 3) in world metres."""
        return self.origin + self.vector(course)

    def vector(self, course: Array) -> Array:
        """Course displacements or velocities (N, 3) in the world."""
        return apply(self.axes.T * self.scale, course)

    def upright(self, x: float, y: float, radius: float, height: float, colour: Colour) -> Marker:
        """A cylinder that stands on the table, in course units."""
        ends = self.to_world(np.array([[x, y, TABLE_TOP], [x, y, TABLE_TOP + height]]))
        return Marker("cylinder", ends[0], ends[1], radius * self.scale, colour)

    def table(self, x: tuple[float, float], y: tuple[float, float]) -> list[Marker]:
        """A board over these ranges of the course, on legs if it is level and off the ground."""
        corners = self.to_world(np.array([x, y, (TABLE_TOP, TABLE_TOP - 0.015)]).T)
        markers = [Marker("box", corners[0], corners[1], 0.0, _TABLE_COLOUR)]
        if self.axes[2, 2] and corners[1, 2] > 0:
            inset = np.array([0.03, -0.03])
            tops = [[*at, TABLE_TOP - 0.01] for at in product(inset + x, inset + y)]
            markers += [
                Marker("cylinder", top, top * [1, 1, 0], 0.008 * self.scale, _LEG_COLOUR)
                for top in self.to_world(np.array(tops))
            ]
        return markers


def place(arm: Arm, points: Array) -> Placement:
    """The largest placement at which the end effector can easily visit `points` (K, 2) in order.

    The plane passes through the end effector's ready position, and is horizontal if possible.
    """
    return arm.remember(points.tobytes(), lambda: _search(arm, np.pad(points, ((0, 0), (0, 1)))))


def _search(arm: Arm, points: Array) -> Placement:
    if arm.n < 2 or not arm.reach:
        raise InputError(
            "This task needs an end effector that can move in a plane; this arm's cannot."
        )
    ready = ready_pose(arm)
    tip = arm.tips(ready[None])[0]
    for planes in _planes(arm, ready, tip - arm.base):
        for scale in np.array(_SCALES) * arm.reach:
            for axes in planes:
                level = arm.base + axes[2] * (axes[2] @ (tip - arm.base))
                centres = [level + axes[1] * arm.reach * far for far in (_CENTRE, 0.45, 0.65)]
                for centre in (*centres, tip):
                    trial = Placement(centre - axes[1] * scale * _CENTRE, axes, scale, ready)
                    if (pose := _follow(arm, trial, points)) is not None:
                        return Placement(trial.origin, axes, float(scale), pose)
    raise InputError(
        "Found no plane in which the end effector can follow the course. Check `tip` and the joint "
        "ranges, or give the model a keyframe named 'home' in the middle of its workspace."
    )


def _planes(arm: Arm, ready: Array, outward: Array) -> Iterator[list[Array]]:
    """The axes of each plane that the end effector can move in, with y outward; best first."""
    jacobian = arm.kinematics(ready[None])[1][0]
    movable = jacobian @ np.linalg.pinv(jacobian, rcond=1e-6)
    for normal in np.eye(3)[::-1]:
        across = [axis for axis in (*np.eye(3), *-np.eye(3)) if not axis @ normal]
        if all(np.allclose(movable @ axis, axis, atol=1e-4) for axis in across):
            across.sort(key=lambda axis: -round(axis @ outward, 9))
            yield [np.array([np.cross(y, normal), y, normal]) for y in across[:2]]


def _follow(arm: Arm, trial: Placement, points: Array) -> Array | None:
    """The pose at the first point, or None if the arm cannot follow all the points from there."""
    targets = trial.to_world(points)
    low, high = arm.limits.T
    margin = _LIMIT_MARGIN * np.ptp(arm.span, axis=1)
    first = pose = solve_poses(arm, targets[:1], trial.pose, trial.pose)[0][0]
    for target in targets:
        poses, miss = solve_poses(arm, target[None], pose, first, rounds=8)
        pose = poses[0]
        values = np.linalg.svd(arm.kinematics(poses)[1][0], compute_uv=False) / trial.scale
        if miss[0] > 1e-3 * trial.scale or values[values > 1e-6][-1] < _LEAST_DEXTERITY:
            return None
        if (pose < low + margin).any() or (pose > high - margin).any():
            return None
    return first
