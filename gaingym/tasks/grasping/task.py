"""The base class of the tasks in which a gripper moves objects to their goals, one at a time.

Positions are in the table's coordinates, in metres. Tolerances are in widths of an object.
"""

from abc import abstractmethod
from collections.abc import Callable
from itertools import product
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from gaingym.checks import Array, clip, number
from gaingym.control.inverse_model import InverseModel
from gaingym.errors import InputError, broken_contract
from gaingym.sim.arm import Arm
from gaingym.sim.gripper import OPEN
from gaingym.sim.scene import Scene
from gaingym.tasks import base
from gaingym.tasks.grasping.expert import fetch_and_carry
from gaingym.tasks.grasping.objects import QUARTER, Block, Initial, Slider, Thing, length, wrapped
from gaingym.tasks.grasping.reward import reward
from gaingym.tasks.grasping.subtasks import Move, Subtask
from gaingym.tasks.grasping.table import find_table
from gaingym.tasks.pictures import Outline
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

_STAGES = ("approach", "grasp", "carry", "release")
_FORCE_MEMORY = 0.05  # s over which a force must last to count against the limit
_LEAST_SQUEEZE = 0.05  # N for a width of 4 cm: a tenth of the cube's weight
_RELEASE = 0.1 - 1e-9  # s without a squeeze, after which an object counts as released
_MOST_DROP = 0.25  # widths above its goal, from which an object counts as set down
_KEPT = ("placed", "stage", "slid", "unheld", "force", "settled")  # features that `update` keeps
_PER_SUBTASK = ("placed", "slid", "settled", "lifted", "held_at", "left", "untouched")
_Result = TypeVar("_Result")


class Grasping(base.Task):
    """Succeeds when each subtask's object has been carried to its goal and rests there, released.

    Subclasses define `plan` and `start`. The features `object`, `goal` and so on are those of the
    first subtask that is not done. An episode fails if that object moves too far towards its goal
    without being carried, if it leaves the work area, or if the contact force exceeds
    `force_limit`. Whether an object is held and carried is read from MuJoCo's contacts.

    Args:
        force_limit: in newtons; by default 50 for an object 4 cm wide, and less for a smaller one.

    Attributes:
        room: the half depth, half width and height that the hand must at least reach, in widths.
        headings: the angles from the table's x at which the fingers may close.
        most_turn: how far from there the hand must be able to turn, in rad.
        most_force: the largest force that the expert intends, in newtons for a width of 4 cm.
        hands_off: seconds for which a placed object must stand with no finger touching it.
    """

    uses_gripper = True
    hidden = ("stage", "speed", "slid", "unheld", "settled")
    seconds = 12.0
    bandwidth = 0.1
    fails_by = "press too hard, or drag or lose the object"
    no_forecast = "the task makes and breaks contact, which no linear model describes"
    room = (0.0, 0.0, 0.0)
    headings: tuple[float, ...] = (QUARTER, -QUARTER)
    most_turn = np.radians(35)
    most_force = 1.0
    hands_off = 0.0

    def __init__(self, arm: Arm, dt: float, force_limit: float | None = None) -> None:
        super().__init__(arm, dt)
        assert arm.gripper is not None
        self.gripper, self.width = arm.gripper, arm.gripper.width
        self.table = find_table(arm, self.headings, self.most_turn, self.room)
        self.start_pose = self.table.pose
        self.start_opening = self.wide_open = self.gripper.opening_for(OPEN * self.width)
        self.rate = min(5.0, 0.7 / dt)  # 1/s, at which the expert corrects an error
        self.force_limit = 50 * self.table.force_scale
        if force_limit is not None:
            self.force_limit = number("force_limit", force_limit, 0)
        self.subtasks = self.plan()
        if not self.subtasks or not all(isinstance(part, Subtask) for part in self.subtasks):
            raise broken_contract(
                f"{type(self).__name__}.plan", "a list of Subtasks", self.subtasks
            )
        items = [subtask.item for subtask in self.subtasks]
        self._things = self._named_things()
        self._items = [thing for thing in self._things if isinstance(thing, Block | Slider)]
        # A subtask has to stay done until a later one moves its object again.
        self._moved_again = [[*items, item].index(item, i + 1) for i, item in enumerate(items)]
        self._any_means = ~np.array([subtask.must_carry for subtask in self.subtasks])
        self._most_slid = self.table.size * np.array([part.most_slid for part in self.subtasks])
        near = 0.5 * self.width
        inputs = {"to_object": near, "to_goal": near, "turn": 0.2, "placed": 0.5}
        self.stages: tuple[str, ...] = _STAGES
        if len(self.subtasks) > 1:
            inputs["subtask"] = 0.5
            pairs = product(self.subtasks, _STAGES)
            self.stages = tuple(f"{stage} of {subtask.name}" for subtask, stage in pairs)
        self.policy_inputs: dict[str, float] = inputs

    @abstractmethod
    def plan(self) -> list[Subtask]:
        """Make the objects on `self.table`, and return the subtasks in order."""

    def _named_things(self) -> list[Thing]:
        """Those of the subtasks, and any others that the task keeps as attributes."""
        found = [thing for subtask in self.subtasks for thing in subtask.things]
        for value in vars(self).values():
            found += value if isinstance(value, list | tuple) else [value]
        things = list(dict.fromkeys(thing for thing in found if isinstance(thing, Thing)))
        names = [thing.name for thing in things]
        if len(set(names)) < len(names):
            raise InputError(f"Two things on the table are named {max(names, key=names.count)!r}.")
        return things

    def obstacles(self, state: State) -> Array:
        """The height (N,) of whatever the expert's hand must pass over, in metres."""
        if len(self._items) == 1:
            return np.zeros(len(state))
        return np.maximum(state.goal[:, 2], self.width * max(item.height for item in self._items))

    def build(self, scene: Scene) -> None:
        centre = self.table.world(np.array([-0.2 * self.arm.reach, 0, 0]))[0]
        half = np.array([0.6, 0.5]) * self.arm.reach
        scene.add_table(centre, half, self.table.quaternion(np.zeros(1))[0])
        for item in self._items:
            scene.sense_grip(item.body)
            item.build(scene)
        for subtask in self.subtasks:
            subtask.build(scene)

    def begin(self, draws: Draws, *things: Initial, q: Array | None = None) -> Start:
        """A start with the things where their `at` put them. By default `q` is `scattered`."""
        count = len(draws)
        fingers = self.gripper.pose(max(self.start_opening, self.gripper.opening_for(self.width)))
        joints = {name: np.full((count, 1), at) for name, at in fingers.items()}
        episode = dict.fromkeys((*_KEPT, *_PER_SUBTASK, "subtask"), np.zeros(count))
        bodies: dict[str, Array] = {}
        if unplaced := {thing.name for thing in self._things} - {thing.name for thing in things}:
            raise InputError(f"Give {min(unplaced)} a place: pass its `at(...)` to `begin`.")
        for thing in things:
            parts = (episode, thing.episode), (joints, thing.joints), (bodies, thing.bodies)
            for merged, values in parts:
                for name, rows in values.items():
                    merged[name] = np.broadcast_to(rows, (count, *rows.shape[1:]))
        return Start(self.scattered(draws) if q is None else q, 0.0, episode, joints, bodies)

    def scattered(self, draws: Draws) -> Array:
        """Joint positions (N, n) about the usual start."""
        spread = np.where(self.arm.hinges, 0.02, 0.005)
        return self.start_pose + spread * (2 * draws.uniform(self.arm.n) - 1)

    def weight(self, block: Block) -> float:
        """In newtons."""
        return -self.arm.model.opt.gravity[2] * block.kilograms

    def index(self, state: Any) -> Array:
        """The number (N,) of the current subtask, from 0."""
        if len(self.subtasks) == 1:
            return np.zeros(len(state.placed), int)
        return clip(np.rint(state.subtask), 0, len(self.subtasks) - 1).astype(int)

    def current(self, state: Any, method: Callable[[Subtask], _Result]) -> _Result:
        """Each row of what `method` gives for that row's current subtask."""
        if len(self.subtasks) == 1:
            return method(self.subtasks[0])
        indices = self.index(state)
        present = sorted(set(indices.tolist()))
        results = [method(self.subtasks[index]) for index in present]
        return (
            results[0] if len(results) == 1 else _chosen(results, np.searchsorted(present, indices))
        )

    def observe(self, physics: Physics) -> dict[str, Array]:
        features, physics.handed_on = physics.handed_on or self._geometry(physics), {}
        kept = _KEPT if len(self.subtasks) == 1 else (*_KEPT, "subtask")
        return features | {name: getattr(physics.episode, name) for name in kept}

    def _geometry(self, physics: Physics) -> dict[str, Array]:
        """The features that say where the hand, the current object and its goal are."""
        assert physics.axes is not None
        level = {"object_tilt": np.zeros((len(physics.step), 2))} if len(self.subtasks) > 1 else {}
        located = self.current(physics.episode, lambda subtask: level | subtask.locate(physics))
        hand = self.table.local(physics.tip)
        across, _, ahead = self.table.local_axes(physics.axes.reshape(-1, 3, 3)).swapaxes(0, 1)
        turned = np.arctan2(across[:, 1], across[:, 0]) - self.table.heading
        turned = (turned + np.pi) % (2 * np.pi) - np.pi
        # Turn to the face nearest the nominal heading; near a tie, the one the hand is nearer.
        preference = 0.2 * clip(turned, -QUARTER / 2, QUARTER / 2)
        position, goal = located.pop("position"), located.pop("goal")
        return {
            "hand": hand,
            "hand_heading": turned,
            "hand_tilt": ahead[:, :2],
            "object": position,
            "goal": goal,
            "to_object": located.pop("grasp") - hand,
            "turn": wrapped(located["heading"] - preference) + preference - turned,
            "to_goal": goal - position,
            **located,
        }

    def at_goal(self, state: Any) -> Array:
        """Whether the current object is where it should be, (N,)."""
        return self.current(state, lambda subtask: subtask.at_goal(state))

    def between_fingers(self, state: Any) -> Array:
        """Whether closing the gripper would meet the object, (N,)."""
        offset = state.to_object
        margin = 0.6 * self.width
        return (length(offset[:, :2]) < margin) & (np.abs(offset[:, 2]) < margin)

    def holds(self, state: Any) -> Array:
        """The expert's guess, from the observation, of whether it holds the object; (N,)."""
        gap = self.gripper.spread(state.gripper)
        # A square that is gripped askew keeps the fingers further apart.
        across = np.abs(np.cos(state.turn)) + np.abs(np.sin(state.turn))
        askew = self.gripper.gap(state.gripper) < (across + 0.02) * self.width
        return self.between_fingers(state) & (gap > 0.6) & ((gap < 1.2) | askew)

    def update(self, physics: Physics) -> None:
        assert physics.force is not None
        episode, opening = physics.episode, self.gripper.opening(physics.qpos, self.arm.n)
        geometry = self._geometry(physics)
        if type(self).update is Grasping.update:  # a subclass's may yet move a goal
            physics.handed_on = geometry
        kept = {name: getattr(episode, name) for name in (*_KEPT, "subtask")}
        now = SimpleNamespace(**geometry, **kept, gripper=opening)
        squeeze = self.current(now, lambda subtask: physics.squeeze(subtask.item.body))
        held = squeeze > _LEAST_SQUEEZE * self.table.force_scale
        carried = held & self.current(now, lambda subtask: subtask.carried(physics, now))
        any_means = self._any_means[self.index(now)]
        episode.unheld = np.where(held, 0.0, episode.unheld + self.dt)
        episode.held_at = np.where(held, -now.to_goal[:, 2], episode.held_at)
        arrives = (carried | (episode.lifted > 0)) & (episode.held_at < _MOST_DROP * self.width)
        episode.placed = self.at_goal(now) & (arrives | any_means | (episode.placed > 0))
        # An object that fell on its goal must be lifted again; pinching it there does not count.
        episode.lifted = carried | ((episode.lifted > 0) & (episode.unheld < _RELEASE))

        remaining = length(now.to_goal[:, :2])
        gained = (episode.left - remaining) * ~(carried | any_means)  # `left` starts at 0
        episode.slid, episode.left = np.maximum(0.0, episode.slid + gained), remaining
        reached = np.where(episode.placed, 3, np.where(carried, 2, self.between_fingers(now)))
        episode.stage = np.maximum(episode.stage, reached + len(_STAGES) * episode.subtask)
        episode.force += (physics.force - episode.force) * min(1.0, self.dt / _FORCE_MEMORY)
        episode.settled = self._settled(physics, now)
        if len(self.subtasks) > 1:
            self._move_on(physics)

    def _settled(self, physics: Physics, now: Any) -> Array:
        """Whether the current subtask is done, (N,)."""
        episode = physics.episode
        rests = (episode.unheld >= _RELEASE) & (now.speed < 0.5 * self.width)
        rests &= self.current(now, lambda subtask: subtask.supported(physics))
        if self.hands_off:
            touched = self.current(now, lambda subtask: physics.fingers_touch(subtask.item.body))
            episode.untouched = np.where(rests & ~touched, episode.untouched + self.dt, 0.0)
            rests &= episode.untouched >= self.hands_off - 1e-9
        return (episode.placed > 0) & rests

    def _move_on(self, physics: Physics) -> None:
        """Go to the next subtask once this one is done, or back to the first that was undone."""
        episode, current = physics.episode, self.index(physics.episode)
        following = np.minimum(current + (episode.settled > 0), len(self.subtasks) - 1)
        for index in reversed(range(current.max())):
            matters = (index < current) & (following < self._moved_again[index])
            following[matters & ~self.subtasks[index].stays(physics)] = index
        episode.subtask = following
        if (moved_on := following != current).any():
            physics.handed_on.clear()
            for name in _PER_SUBTASK:
                getattr(episode, name)[moved_on] = 0.0

    def lost(self, state: State) -> Array:
        """Whether the object is where it cannot be picked up again, (N,)."""
        return (np.abs(state.object[:, :2]) - self.table.area).max(axis=1) > 0.1 * self.table.size

    def judge(self, before: State, after: State) -> Verdict:
        failed = (after.slid > self._most_slid[self.index(after)]) | self.lost(after)
        failed |= after.force > self.force_limit
        won = (after.settled > 0) & ~failed
        return Verdict(reward(self, before, after, won, failed), won, failed)

    def expert(self, state: State, controller: InverseModel) -> Array:
        return fetch_and_carry(self, state, controller)

    def command_limit(self, controller: InverseModel) -> Array:
        levers = length(self.arm.kinematics(self.start_pose[None])[1][0].T)
        force = self.most_force * self.table.force_scale
        return controller.limit(base.SPEED_LIMIT) + force * levers / controller.gain

    def project(self, state: State) -> Array:
        return state.hand[..., 1::-1]

    def outline(self) -> Outline:
        return Outline(("hand, sideways (m)", "hand, away from the base (m)"))

    def extent(self) -> Array:
        depth, width = self.table.area + self.width
        return self.table.world(np.array([*product((-depth, depth), (-width, width), (0.0,))]))


def _chosen(results: list[Any], choice: Array) -> Any:
    """Row i of `results[choice[i]]`, for results that are arrays, dicts of them or moves."""
    first = results[0]
    if isinstance(first, dict):
        return {name: _chosen([result[name] for result in results], choice) for name in first}
    if isinstance(first, Move):
        return Move(*(_chosen(list(part), choice) for part in zip(*results, strict=True)))
    return np.array(results)[choice, np.arange(len(choice))]
