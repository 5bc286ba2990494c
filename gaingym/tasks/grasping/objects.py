"""What lies on a grasping task's table. Positions are in the table's coordinates, in metres."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array, positive
from gaingym.errors import InputError
from gaingym.sim.scene import TABLE, Scene
from gaingym.tasks import pictures
from gaingym.tasks.grasping.table import Workspace
from gaingym.tasks.pictures import Colour, Marker
from gaingym.tasks.state import Physics

QUARTER = np.pi / 2
ANY_FACE = (QUARTER, -QUARTER, 0.0, np.pi)
"""The `headings` of a task whose block stands alone."""
WOOD, DARK_WOOD = (0.8, 0.64, 0.42, 1.0), (0.5, 0.36, 0.24, 1.0)
_DENSITY = 800.0  # kg/m³


def wrapped(angle: Array) -> Array:
    """The angle to the nearest face of a square, within ±45°."""
    return (angle + QUARTER / 2) % QUARTER - QUARTER / 2


def length(vectors: Array) -> Array:
    """The norms (...) of vectors (..., k)."""
    return np.sqrt(np.add.reduce(vectors * vectors, -1))


@dataclass(frozen=True)
class Initial:
    """Where one thing starts. The fields are those of `Start`, with 1 row or N."""

    name: str
    episode: Mapping[str, Array] = field(default_factory=dict)
    joints: Mapping[str, Array] = field(default_factory=dict)
    bodies: Mapping[str, Array] = field(default_factory=dict)


class Thing:
    """Something on the table, which a task's `start` must place."""

    def __init__(self, table: Workspace, name: str) -> None:
        if not name.isidentifier():
            raise InputError(f"A thing's name takes letters, digits and _, got {name!r}.")
        self.table, self.name = table, name

    def _points(self, xy: ArrayLike, height: float = 0.0) -> Array:
        """Checked positions (N, 2) or (2,), as points (N, 3) at this height."""
        flat = np.atleast_2d(np.asarray(xy, float))
        if flat.ndim > 2 or flat.shape[1] != 2:
            raise InputError(f"{self.name} needs positions of shape (N, 2), got {np.shape(xy)}.")
        if not (np.abs(flat) < self.table.area + 0.1 * self.table.size).all():
            depth, width = self.table.area
            raise InputError(
                f"{self.name} lies outside the work area, of ±{depth:.3f} m by ±{width:.3f} m. "
                "Give positions in metres, or raise the task's `room`."
            )
        return np.column_stack([flat, np.full(len(flat), height)])

    def _poses(self, points: Array, heading: ArrayLike) -> Array:
        """World positions and quaternions (N, 7), for points (N, 3) and headings (N,) or one."""
        count = max(len(points), np.size(heading))
        turns = self.table.quaternion(np.broadcast_to(heading, count))
        return np.hstack([np.broadcast_to(self.table.world(points), (count, 3)), turns])


class Spot(Thing):
    """A place on the table, which each episode chooses."""

    body = TABLE

    def at(self, xy: ArrayLike) -> Initial:
        """Put it at `xy` (N, 2)."""
        return Initial(self.name, episode={f"spot_{self.name}": self._points(xy)})

    def seat(self, physics: Physics) -> Array:
        """Where a block that stands on it has the centre of its base, (N, 3)."""
        return getattr(physics.episode, f"spot_{self.name}")

    def marker(self, seat: Array, radius: float) -> Marker:
        """A disc at `seat` (3,), whose radius is in widths."""
        low, high = self.table.world(seat + np.array([[0, 0, 0], [0, 0, 0.001]]))
        return Marker("cylinder", low, high, radius * self.table.width, pictures.GOAL_COLOUR)


class Block(Thing):
    """A free block with a square base of one width, `height` widths tall."""

    def __init__(
        self,
        table: Workspace,
        name: str,
        height: float = 1.0,
        colour: Colour = pictures.OBJECT_COLOUR,
    ) -> None:
        super().__init__(table, name)
        self.height, self.colour = positive("height", height), colour
        self.body, self.kilograms = f"gaingym_{name}", _DENSITY * height * table.width**3
        self._half_height = np.array([0, 0, table.width * height / 2])

    def build(self, scene: Scene) -> None:
        body = scene.spec.worldbody.add_body(name=self.body)
        body.add_freejoint(name=self.body)
        half = self.table.width / 2 * np.array([1, 1, self.height])
        scene.add_box(body, half, [0, 0, 0], self.colour, loose=True).density = _DENSITY

    def at(self, xy: ArrayLike, heading: ArrayLike = 0.0) -> Initial:
        """Stand it on the table at `xy` (N, 2), turned by `heading` (N,) rad."""
        centre = self._points(xy, self._half_height[2])
        return Initial(self.name, joints={self.body: self._poses(centre, heading)})

    def centre(self, physics: Physics) -> Array:
        """(N, 3)."""
        return self.table.local(physics.joint(self.body)[0][:, :3])

    def base(self, physics: Physics) -> Array:
        """The centre of its base if it is upright, (N, 3)."""
        return self.centre(physics) - self._half_height

    def seat(self, physics: Physics) -> Array:
        """The centre of its top if it is upright, (N, 3)."""
        return self.centre(physics) + self._half_height

    def locate(self, physics: Physics) -> dict[str, Array]:
        """Its features, as `Subtask.locate` lists them. `position` is the centre of its base."""
        table, height = self.table, self.height
        pose, velocity = physics.joint(self.body)
        centre, axes = table.local(pose[:, :3]), table.local_axes(physics.rotation(self.body))
        rows, steepness = np.arange(len(pose)), np.abs(axes[..., 2])
        flat = axes[rows, steepness.argmin(axis=1)]
        # A cube stands on any face.
        upright = axes[rows, steepness.argmax(axis=1) if height == 1 else 2]
        upright = upright * np.copysign(1.0, upright[:, 2:])
        return {
            "grasp": centre + upright * (table.width * max(0.0, height / 2 - 0.5)),
            "position": centre - upright * self._half_height[2],
            "heading": wrapped(np.arctan2(flat[:, 1], flat[:, 0])),
            "speed": length(velocity[:, :3]),
            "object_tilt": upright[:, :2],
        }


class Slider(Thing):
    """A handle on a rail, which slides `travel` metres towards the arm.

    A task adds its own boxes to the bodies named `body`, which slides, and `frame`, which does not.
    Both have their origin at the handle's middle, with x along the rail and away from the arm.
    """

    HEIGHT, STALK = 1.0, 1.6  # of the handle's middle, and from there to the front; in widths
    FRICTION, DRAG, KG = 3.0, 5.0, 0.5  # N, N·s/m and kg, for a handle 4 cm wide

    def __init__(self, table: Workspace, name: str, travel: float) -> None:
        super().__init__(table, name)
        self.travel, self.height = positive("travel", travel), self.HEIGHT + 0.5
        self.body, self.frame = f"gaingym_{name}", f"gaingym_{name}_frame"

    def build(self, scene: Scene) -> None:
        w, scale = self.table.width, self.table.force_scale
        frame = scene.spec.worldbody.add_body(name=self.frame, mocap=True)
        body = frame.add_body(name=self.body, explicitinertial=True, ipos=[0, 0, 0])
        body.mass, body.inertia = self.KG * scale, [1e-3] * 3
        rail = body.add_joint(name=self.body, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[-1, 0, 0])
        rail.limited, rail.range, rail.solref_limit = 1, [0, 1.2 * self.travel], [0.01, 1]
        rail.frictionloss, rail.damping[0] = self.FRICTION * scale, self.DRAG * scale
        front = self.STALK * w
        scene.add_box(body, [w / 2] * 3, [0, 0, 0], pictures.OBJECT_COLOUR)
        scene.add_box(body, [front / 2, w / 6, w / 6], [front / 2, 0, 0], DARK_WOOD)
        scene.sense_contact(body, net=True)
        scene.sense_contact(frame)

    def at(self, xy: ArrayLike, skew: ArrayLike = 0.0) -> Initial:
        """Start it closed with its handle at `xy` (N, 2), and its rail `skew` (N,) rad from x."""
        closed = self._points(xy, self.HEIGHT * self.table.width)
        episode = {f"closed_{self.name}": closed, f"skew_{self.name}": np.atleast_1d(skew)}
        return Initial(self.name, episode, bodies={self.frame: self._poses(closed, skew)})

    def closed(self, physics: Physics) -> Array:
        """The handle's position (N, 3) when it is pushed in."""
        return getattr(physics.episode, f"closed_{self.name}")

    def point(self, physics: Physics, behind: float = 0.0) -> Array:
        """The point (N, 3) that lies so many metres behind the handle, along the rail."""
        skew = getattr(physics.episode, f"skew_{self.name}")
        rail = np.column_stack([np.cos(skew), np.sin(skew), np.zeros(len(skew))])
        return self.closed(physics) - (physics.joint(self.body)[0] - behind) * rail

    def locate(self, physics: Physics) -> dict[str, Array]:
        """Its handle's features, as `Subtask.locate` lists them. The skew is not among them."""
        handle, speed = self.point(physics), np.abs(physics.joint(self.body)[1][:, 0])
        return {"grasp": handle, "position": handle, "heading": 0 * speed, "speed": speed}
