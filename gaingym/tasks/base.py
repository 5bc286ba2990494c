"""What a task must say: start, observation, reward, ending, expert and picture."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.servo import Servo

SPEED_LIMIT = 1.5
"""The fastest an expert turns a joint, in rad/s."""
SUCCESS_BONUS = 10.0
REWARD_PERIOD = 0.05
"""Rewards are per this many seconds, so that returns do not depend on the control rate."""

Colour = tuple[float, float, float, float]
PATH_COLOUR: Colour = (0.1, 0.6, 0.55, 1.0)
GOAL_COLOUR: Colour = (0.3, 0.75, 0.35, 0.7)
TIP_COLOUR: Colour = (0.95, 0.65, 0.1, 1.0)
OBJECT_COLOUR: Colour = (0.8, 0.28, 0.22, 1.0)


class State(Protocol):
    """What features are computed from: qpos (N, nq), qvel (N, nv) and the tip (N, 3)."""

    @property
    def qpos(self) -> Array: ...
    @property
    def qvel(self) -> Array: ...
    @property
    def tip(self) -> Array: ...


class Verdict(NamedTuple):
    """One step's reward, and whether it ends the episode well or badly; each (N,)."""

    reward: Array
    success: Array
    failure: Array


class Marker(NamedTuple):
    """A shape to draw, in world metres.

    A `capsule`, `cylinder` or `arrow` runs from `start` to `end`, a `box` has them as opposite
    corners, and a `sphere` is at `start`.
    """

    shape: str
    start: Array
    end: Array
    radius: float
    colour: Colour


class Outline(NamedTuple):
    """What to draw under runs seen from above: a path (K, 2), and posts as rows (x, y, radius)."""

    axes: tuple[str, str]
    path: Array = np.empty((0, 2))
    posts: Array = np.empty((0, 3))


class Task(ABC):
    """A job for an arm. Methods take observations with a leading batch axis.

    An observation is joint positions (n), joint velocities (n), then the task's `features`. It is
    the whole state, so reward, ending and expert are functions of observations alone.

    Attributes:
        steps: control steps allowed.
        start_pose: the usual start, (n,). Damping ratios refer to the inertia there.
        feature_names: one for each feature.
        told: for each feature that a clone must read, its index and bandwidth.
        bandwidth: the unit of distance from the data, in rad of joint position.
        succeeds_by_lasting: whether reaching the last step is success and not a timeout.
        longest_substep: a cap on the physics step in seconds, for contact.
        up: the normal of the plane in which the tip works, (3,).
        tube: how far from its way the tip may be, in metres; None if the task goes by the clock.
        no_forecast: why one calm run cannot stand for this task's episodes, if it cannot.
    """

    steps: int
    start_pose: Array
    feature_names: list[str]
    bandwidth = 0.02
    succeeds_by_lasting = False
    longest_substep = np.inf
    up = np.array([0.0, 0.0, 1.0])
    tube: float | None = None
    no_forecast = ""

    def __init__(self, arm: Arm, dt: float) -> None:
        self.arm, self.n, self.dt = arm, arm.n, dt
        self.told: dict[int, float] = {}

    def build(self) -> mujoco.MjModel:
        """A fresh model of the arm with the task's own bodies, if any, after it."""
        return self.arm.model.__copy__()

    @abstractmethod
    def start(self, keys: Array) -> tuple[Array, Array, Array]:
        """Each episode's qpos (N, nq), qvel (N, nv) and goal (N, any), drawn from its key."""

    @abstractmethod
    def features(self, sim: State, goal: Array, steps: Array) -> tuple[Array, ...]:
        """The blocks (N, any) of the observation that follow the joints."""

    @abstractmethod
    def judge(self, before: Array, after: Array) -> Verdict:
        """Score the step between two observations."""

    @abstractmethod
    def astray(self, runs: Array) -> Array:
        """Which frames (E, T) of the runs' observations (E, T, d) are too far from the way."""

    @abstractmethod
    def expert(self, obs: Array, servo: Servo) -> Array:
        """The expert's commands (N, n), in physical units."""

    def command_limit(self, servo: Servo) -> Array:
        """How far a command must be able to reach from the position, (R, n)."""
        return servo.limit(SPEED_LIMIT)

    @abstractmethod
    def plan(self, obs: Array) -> Array:
        """Where observations (..., d) lie in a flat picture of the task, (..., 2)."""

    @abstractmethod
    def outline(self) -> Outline:
        """The fixed parts of that picture."""

    @abstractmethod
    def markers(self, obs: Array) -> list[Marker]:
        """What to draw in the scene beside the arm, for one observation (d,)."""

    def extent(self) -> Array:
        """World points (K, 3) that the camera must see, beyond the arm and the first markers."""
        return np.empty((0, 3))

    def follow(self, obs: Array, servo: Servo, wanted: Array) -> Array:
        """The commands that give the joints the `wanted` velocities (N, n)."""
        return servo.command(obs[:, : self.n], obs[:, self.n : 2 * self.n], wanted)

    def pose_ahead(self, obs: Array, servo: Servo) -> Array:
        """Where the joints will be when a command sent now takes effect, (N, n)."""
        return obs[:, : self.n] + servo.delay * obs[:, self.n : 2 * self.n]


def distance_to_segment(points: Array, start: Array, end: Array) -> Array:
    """Distances (...) of points (..., k) from the segments between `start` and `end`."""
    way, offset = end - start, points - start
    along = (offset * way).sum(axis=-1) / np.maximum((way * way).sum(axis=-1), 1e-18)
    return np.linalg.norm(offset - np.clip(along, 0, 1)[..., None] * way, axis=-1)


def polyline(points: Array, radius: float, colour: Colour = PATH_COLOUR) -> list[Marker]:
    """Markers that join points (K, 3)."""
    return [
        Marker("capsule", points[i], points[i + 1], radius, colour) for i in range(len(points) - 1)
    ]
