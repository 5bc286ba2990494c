"""The `Task` base class: its required and optional methods."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import joint_velocity, ready_pose
from gaingym.sim.scene import Scene
from gaingym.tasks import queries
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

SPEED_LIMIT = 1.5
"""The limit on an expert's joint speed, in rad/s."""
SUCCESS_BONUS = 10.0
REWARD_PERIOD = 0.05
"""Rewards are per this many seconds, so that returns do not depend on the control rate."""


class Task(ABC):
    """A task for an arm. Subclasses define `start`, `observe` and `judge`; the rest is optional.

    One instance serves N simulations, so it must not store per-episode values on itself. The
    arguments of `__init__` after `arm` and `dt` become settings.

    Attributes:
        seconds: the time limit.
        succeeds_by_lasting: whether reaching the last step is a success rather than a timeout.
        hidden: features that are in the state but not in the observation.
        policy_inputs: the features that a cloned policy reads beside the joint positions, each
            with its length scale. None means all observed features, at `bandwidth`.
        bandwidth: the length scale for distance from the data, in rad of joint position.
        up: the normal of the plane in which the end effector works, (3,).
        tube: how far the end effector may be from its path, in metres; None if the task follows a
            timed reference.
        no_forecast: why undisturbed rollouts cannot represent the task's episodes; "" if they can.
        fails_by: what failed rollouts do, as a phrase for reports, such as "hit a post".
        uses_gripper: whether the arm has a working gripper, whose opening is the last command.
        start_opening: the gripper's command until the first one arrives.
        stages: the names of an episode's stages, which the feature `stage` counts from 0.
        two_ways: whether `expert_by` offers two routes, for a human operator to choose between.
    """

    seconds = 10.0
    succeeds_by_lasting = False
    hidden: tuple[str, ...] = ()
    policy_inputs: Mapping[str, float] | None = None
    bandwidth = 0.02
    up = np.array([0.0, 0.0, 1.0])
    tube: float | None = None
    no_forecast = "the task does not offer one"
    uses_gripper = False
    start_opening = 1.0
    stages: tuple[str, ...] = ()
    two_ways = False
    fails_by = "end in failure"

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & {"expert", "expert_by"}:
            setattr(cls, name, queries.reported(getattr(cls, name)))

    def __init__(self, arm: Arm, dt: float) -> None:
        self.arm, self.dt = arm, dt

    @cached_property
    def steps(self) -> int:
        """The control steps allowed."""
        return math.ceil(self.seconds / self.dt - 1e-9)

    @cached_property
    def start_pose(self) -> Array:
        """The nominal start pose, (n,). Damping ratios refer to the inertia there."""
        return ready_pose(self.arm)

    @abstractmethod
    def start(self, draws: Draws) -> Start:
        """Sample the initial states of N episodes."""

    @abstractmethod
    def observe(self, physics: Physics) -> Mapping[str, Array]:
        """The features that follow the joints in an observation, by name; each (N,) or (N, k)."""

    @abstractmethod
    def judge(self, before: State, after: State) -> Verdict:
        """Score one control step."""

    def build(self, scene: Scene) -> None:  # noqa: B027
        """Add the task's own bodies."""

    def update(self, physics: Physics) -> None:  # noqa: B027
        """Change `physics.episode` after a control step, before it is observed."""

    def expert(self, state: State, controller: InverseModel) -> Array:
        """The expert's commands in physical units: the `controller`'s, and then any gripper's."""
        raise NotImplementedError

    def expert_by(self, state: State, controller: InverseModel, way: Array) -> Array:
        """The expert's commands along the first or the second route; `way` (N,) is 1 or −1."""
        raise NotImplementedError

    @classmethod
    def has_expert(cls) -> bool:
        return cls.expert is not Task.expert

    def move_tip(self, state: State, controller: InverseModel, velocity: Array) -> Array:
        """The commands (N, n) that give the end effector a velocity (N, 3), in m/s."""
        q = controller.pose_ahead(state.q, state.qd)
        jacobian = self.arm.kinematics(q)[1]
        wanted = joint_velocity(self.arm, jacobian, velocity, self.start_pose - q, 1.0)
        return controller.command(state.q, state.qd, wanted)

    def command_limit(self, controller: InverseModel) -> Array:
        """The largest offset of a command from the action mode's origin, (R, n)."""
        return controller.limit(SPEED_LIMIT)

    def off_path(self, runs: State) -> Array:
        """Which frames (E, T) of whole episodes (E, T) are too far from the path."""
        return np.zeros(runs.values.shape[:2], dtype=bool)

    def project(self, state: State) -> Array:
        """The coordinates (..., 2) of states (...) in a 2D plot of the task."""
        return state.tip[..., :2]

    def outline(self) -> Outline:
        """The fixed parts of the 2D plot."""
        return Outline(("x (m)", "y (m)"))

    def markers(self, state: State) -> list[Marker]:
        """What to draw in the scene beside the arm, for one state with no batch axis."""
        return []

    def extent(self) -> Array:
        """World points (K, 3) that the camera must see, beyond the arm and the first markers."""
        return self.arm.tips(self.start_pose[None])


def distance_to_segment(points: Array, start: Array, end: Array) -> Array:
    """Distances (...) of points (..., k) from the segments between `start` and `end`."""
    segment, offset = end - start, points - start
    along = (offset * segment).sum(axis=-1) / np.maximum((segment * segment).sum(axis=-1), 1e-18)
    return np.linalg.norm(offset - np.clip(along, 0, 1)[..., None] * segment, axis=-1)
