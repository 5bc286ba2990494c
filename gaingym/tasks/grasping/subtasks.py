"""A subtask is one object to grasp, move and release. Tolerances are in the table's widths."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from gaingym.checks import Array, positive
from gaingym.errors import InputError
from gaingym.sim.scene import TABLE, Scene
from gaingym.tasks.grasping.objects import Block, Slider, Thing, length
from gaingym.tasks.state import Physics, State

if TYPE_CHECKING:
    from gaingym.tasks.grasping.task import Grasping

HOVER = 1.6  # the height above an object at which the fingers clear it


class Move(NamedTuple):
    """The hand motion that the expert wants.

    Attributes:
        velocity: (N, 3).
        turn: the angle to turn by about the vertical, (N,).
        force: the force that the hand is expected to exert, (N, 3).
    """

    velocity: Array
    turn: Array
    force: Array


class Support(Protocol):
    """What a block can be set down on, such as a `Spot` or another `Block`."""

    body: str

    def seat(self, physics: Physics) -> Array:
        """Where the centre of the block's base belongs, (N, 3)."""


class Subtask(ABC):
    """In the methods below, `state` has this subtask's features, such as `object` and `to_goal`.

    Attributes:
        name: completes the name of a stage, as in "grasp of cube 2".
        must_carry: whether the object has to be carried, or may reach its goal by any means.
        most_slid: how far the object may move without being carried, in table sizes.
    """

    must_carry = True
    most_slid = 0.1

    def __init__(self, item: Block | Slider, name: str = "") -> None:
        self.item, self.name, self.width = item, name or item.name, item.table.width
        self.things: list[Thing] = [item]

    @abstractmethod
    def locate(self, physics: Physics) -> dict[str, Array]:
        """`grasp`, `position` and `goal`, each (N, 3), and `heading` and `speed`, each (N,)."""

    @abstractmethod
    def at_goal(self, state: Any) -> Array:
        """Whether the object is where it should be, (N,)."""

    @abstractmethod
    def stays(self, physics: Physics) -> Array:
        """Whether the object is still at its goal during a later subtask, (N,)."""

    @abstractmethod
    def carry(self, task: "Grasping", state: State, to_goal: Array) -> Move:
        """The expert's move while it holds the object, for the predicted `to_goal` (N, 3)."""

    def build(self, scene: Scene) -> None:  # noqa: B027
        """Add any sensors of its own."""

    def carried(self, physics: Physics, state: Any) -> Array:
        """Whether the object counts as carried if it is held, (N,)."""
        return ~physics.touched_table(self.item.body)

    def supported(self, physics: Physics) -> Array:
        """Whether the object rests on what it should, (N,)."""
        return np.ones(len(physics.step), dtype=bool)

    def misalignment(self, state: State) -> Array:
        """How badly the held object is lined up with its goal, (N,); 1 costs a step of a grasp."""
        return np.zeros(len(state))

    def finished(self, state: State, held: Array) -> Array:
        """Whether the expert releases the object, (N,)."""
        return state.placed > 0.5


class Place(Subtask):
    """Carry a block through the air, and set it down within `tolerance` of the seat of `on`.

    With `square`, the expert also turns the block square with the table.
    """

    item: Block
    LOW = 0.12  # above its seat, a block counts as set down

    def __init__(
        self,
        block: Block,
        on: Support,
        tolerance: float = 0.6,
        square: bool = False,
        name: str = "",
    ) -> None:
        super().__init__(block, name)
        if not (isinstance(block, Block) and isinstance(on, Thing) and hasattr(on, "seat")):
            raise InputError("Place moves a Block onto a Spot, a Block, or a thing with a `seat`.")
        self.things.append(on)
        self.on: Support = on
        self.tolerance, self.square = positive("tolerance", tolerance), square

    def build(self, scene: Scene) -> None:
        if self.on.body != TABLE:
            scene.sense_pair(self.item.body, self.on.body)

    def locate(self, physics: Physics) -> dict[str, Array]:
        return self.item.locate(physics) | {"goal": self.on.seat(physics)}

    def is_over_seat(self, offset: Array) -> Array:
        """Whether a block at this horizontal offset (N, 2) from its seat is near enough."""
        return length(offset) < self.tolerance * self.width

    def at_goal(self, state: Any) -> Array:
        return self._within(state.to_goal, self.LOW)

    def stays(self, physics: Physics) -> Array:
        return self._within(self.on.seat(physics) - self.item.base(physics), 2 * self.LOW)

    def _within(self, to_goal: Array, height: float) -> Array:
        level = (to_goal[:, 2] > -height * self.width) & (to_goal[:, 2] < 0.5 * self.width)
        return level & self.is_over_seat(to_goal[:, :2])

    def carried(self, physics: Physics, state: Any) -> Array:
        # Closing the fingers on a block that fell on its seat may raise it by a hair.
        return super().carried(physics, state) & ~self._within(state.to_goal, self.LOW / 2)

    def supported(self, physics: Physics) -> Array:
        if self.on.body == TABLE:  # nothing else lies that low
            return super().supported(physics)
        return physics.touched(self.item.body, self.on.body)

    def carry(self, task: "Grasping", state: State, to_goal: Array) -> Move:
        lateral, lift = length(to_goal[:, :2]) / self.width, -to_goal[:, 2] / self.width
        hurdle = np.maximum(task.obstacles(state) - state.goal[:, 2], 0) / self.width
        # Over a tower, less height is enough, and the arm may not reach more.
        hover = np.maximum(HOVER - state.goal[:, 2] / self.width, hurdle + 0.6)
        height = np.minimum(1.5 * lateral - 0.2, hover)
        # Up before sideways, so that the block is not dragged.
        free = np.clip(np.maximum(2 * (lift - hurdle), 2 - 2 * lateral), 0, 1)
        rise = self.width * (height - lift)
        velocity = task.rate * np.column_stack([to_goal[:, :2] * free[:, None], rise])
        weight = np.tile([0, 0, task.weight(self.item)], (len(lateral), 1))
        return Move(velocity, -state.heading * free * self.square, weight)


class Pull(Subtask):
    """Pull a slider out by its handle, to at least 85 % of its travel."""

    item: Slider
    _SIGN, _GOAL = -1, 1.0  # of the motion along x; and the goal's extension, in travels
    # What may remain, in travels. The expert goes further, so a clone that falls short succeeds.
    _ENOUGH, _EXPERT_STOPS = 0.15, 0.04
    _SPEED = 0.08  # table sizes per second

    def __init__(self, slider: Slider, name: str = "") -> None:
        super().__init__(slider, name)
        self.most_slid = 0.3 * slider.travel / slider.table.size

    def locate(self, physics: Physics) -> dict[str, Array]:
        located = self.item.locate(physics)
        # Straight along x, since the skew is not observed.
        goal = located["position"].copy()
        goal[:, 0] = self.item.closed(physics)[:, 0] - self._GOAL * self.item.travel
        return located | {"goal": goal}

    def _remaining(self, to_goal: Array) -> Array:
        return self._SIGN * to_goal[:, 0] / self.item.travel

    def at_goal(self, state: Any) -> Array:
        return self._remaining(state.to_goal) < self._ENOUGH

    def stays(self, physics: Physics) -> Array:
        located = self.locate(physics)
        return self._remaining(located["goal"] - located["position"]) < 2 * self._ENOUGH

    def finished(self, state: State, held: Array) -> Array:
        far_enough = self._remaining(state.to_goal) < self._EXPERT_STOPS
        return super().finished(state, held) & (far_enough | ~held)

    def carried(self, physics: Physics, state: Any) -> Array:
        return self._remaining(state.to_goal) < 0.98

    def carry(self, task: "Grasping", state: State, to_goal: Array) -> Move:
        table, along = self.item.table, [self._SIGN, 0, 0]
        fastest = self._SPEED * table.size
        speed = np.clip(self._SIGN * task.rate * to_goal[:, 0], fastest / 2, fastest)
        speed *= np.clip(1.3 - 2 * state.force / task.force_limit, 0.1, 1.0)  # ease off under force
        force = table.force_scale * (Slider.DRAG * speed + 1.3 * Slider.FRICTION)
        return Move(np.outer(speed, along), np.zeros(len(force)), np.outer(force, along))


class Shut(Pull):
    """Push a slider in, to within 8 % of its travel. It need not be held."""

    must_carry = False
    _SIGN, _GOAL = 1, 0.0
    _ENOUGH, _EXPERT_STOPS = 0.08, 0.04
