"""The types that a task reads and returns: `Physics`, `State`, `Draws`, `Start`, `Verdict`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array
from gaingym.sim import streams
from gaingym.sim.scene import PAIR, TABLE

Layout = Mapping[str, int | slice]
"""The column, or the columns, of each name."""


def lay_out(blocks: Mapping[str, Array]) -> tuple[Layout, int]:
    """The layout and the width of blocks (N,) or (N, k) side by side."""
    layout: dict[str, int | slice] = {}
    width = 0
    for name, block in blocks.items():
        layout[name] = width if block.ndim == 1 else slice(width, width + block.shape[1])
        width += 1 if block.ndim == 1 else block.shape[1]
    return layout, width


class State:
    """Columns of `values` (..., D) by name, as in `state.q`. Each is a view, (...,) or (..., k).

    A simulation's state has `q`, `qd`, `tip`, `step`, any `gripper`, and the task's features.
    """

    __slots__ = ("layout", "values")
    layout: Layout
    values: Array

    def __init__(self, values: Array, layout: Layout) -> None:
        _set_values(self, values)
        _set_layout(self, layout)

    def __getattr__(self, name: str) -> Array:
        if name not in self.layout:
            raise AttributeError(f"There is no {name!r} here, only {', '.join(self.layout)}.")
        # `__getattr__` is slow, so the name becomes a property for all later lookups.
        setattr(State, name, property(partial(_columns, name)))
        return _columns(name, self)

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)[...] = value

    def __getitem__(self, rows: Any) -> "State":
        return State(self.values[rows], self.layout)

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.values, self.layout)


def _columns(name: str, state: State) -> Array:
    try:
        return state.values[..., state.layout[name]]
    except KeyError:
        raise AttributeError(name) from None


_set_values, _set_layout = vars(State)["values"].__set__, vars(State)["layout"].__set__


@dataclass(slots=True)
class Physics:
    """N simulations, as a task's `observe` reads them.

    Attributes:
        q, qd: the arm's joint positions and velocities, (N, n).
        qpos, qvel: of the whole scene, the arm's n joints first.
        tip: the end effector's position in world metres, (N, 3).
        step: control steps since the episode's start, (N,).
        episode: the per-episode values from `start`, by name. `update` may change them.
        axes: if there is a gripper, the end effector's rotation matrix, (N, 9).
        force: the mean of the contact force over the last step, (N,) in newtons.
        sensors, sensor_peaks: MuJoCo's `sensordata` as the last step ended, and its peak magnitude
            during that step; (N, k) each.
        rotations: if there is a gripper, every body's rotation matrix, (N, bodies, 9).
        handed_on: what `update` has computed and the `observe` that follows it may take. It is
            emptied if a simulation is reset in between.
    """

    model: mujoco.MjModel
    n: int
    qpos: Array
    qvel: Array
    tip: Array
    step: Array
    episode: State
    axes: Array | None = None
    force: Array | None = None
    sensors: Array | None = None
    sensor_peaks: Array | None = None
    rotations: Array | None = None
    handed_on: dict[str, Array] = field(default_factory=dict)
    q: Array = field(init=False)
    qd: Array = field(init=False)

    def __post_init__(self) -> None:
        self.q, self.qd = self.qpos[:, : self.n], self.qvel[:, : self.n]

    def joint(self, name: str) -> tuple[Array, Array]:
        """The position and velocity of a joint that the task added, each (N, its size)."""
        position, velocity = joint_columns(self.model, name)
        return self.qpos[:, position], self.qvel[:, velocity]

    def rotation(self, body: str) -> Array:
        """A body's rotation matrix (N, 3, 3), whose columns are its axes in the world."""
        assert self.rotations is not None
        return self.rotations[:, self.model.body(body).id].reshape(-1, 3, 3)

    def squeeze(self, body: str) -> Array:
        """The force (N,) with which the gripper presses on a body from both sides at once, in N.

        The force is 0 if the body is pushed, hooked or untouched. Needs `scene.sense_grip(body)`.
        """
        assert self.sensors is not None
        assert self.axes is not None
        forces = self.sensors[:, _grip_columns(self.model, body)[1:]]  # (N, links, 3)
        across_fingers = (forces * self.axes[:, None, 0::3]).sum(axis=2)
        one_side, other_side = np.maximum(across_fingers, 0), np.maximum(-across_fingers, 0)
        return np.minimum(one_side.sum(axis=1), other_side.sum(axis=1))

    def touched_table(self, body: str) -> Array:
        """Whether the body pressed on the table at any time in the last step, (N,)."""
        assert self.sensor_peaks is not None
        return self.sensor_peaks[:, _grip_columns(self.model, body)[0]].sum(axis=1) > 0

    def fingers_touch(self, body: str) -> Array:
        """Whether the gripper pressed on the body at any time in the last step, (N,)."""
        assert self.sensor_peaks is not None
        return self.sensor_peaks[:, _grip_columns(self.model, body)[1:]].sum(axis=(1, 2)) > 0

    def touched(self, body: str, other: str) -> Array:
        """The same for two bodies, after `scene.sense_pair(body, other)`."""
        assert self.sensor_peaks is not None
        first = self.model.sensor(f"{PAIR}_on {body} {other}").adr[0]
        return self.sensor_peaks[:, first : first + 3].sum(axis=1) > 0


@lru_cache(maxsize=32)
def _grip_columns(model: mujoco.MjModel, body: str) -> Array:
    """Where `sensordata` has the force on a body from the table and then each link, (k, 3)."""
    first = model.sensor(f"{PAIR} {body} {TABLE}").id
    names = [model.sensor(index).name for index in range(first, model.nsensor)]
    count = sum(name.startswith(f"{PAIR} {body} ") for name in names)
    return model.sensor_adr[first : first + count, None] + np.arange(3)


@lru_cache(maxsize=32)
def joint_columns(model: mujoco.MjModel, name: str) -> tuple[slice, slice]:
    """Where a joint lies in `qpos` and in `qvel`."""
    joint = model.joint(name)
    position, velocity = joint.qposadr[0], joint.dofadr[0]
    sizes = len(joint.qpos0), len(joint.damping)
    return slice(position, position + sizes[0]), slice(velocity, velocity + sizes[1])


class Draws:
    """Random numbers for N episodes, each from its own stream. `len` gives N."""

    def __init__(self, keys: Array) -> None:
        self._keys, self._calls = keys, 0

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, rows: slice) -> "Draws":
        return Draws(self._keys[rows])

    def uniform(self, size: int) -> Array:
        """(N, size), between 0 and 1."""
        return streams.uniform(self._keys, self._next_purpose(), size)

    def normal(self, size: int) -> Array:
        """(N, size), standard normal."""
        return streams.normal(self._keys, self._next_purpose(), size)

    def _next_purpose(self) -> str:
        self._calls += 1
        return "start" if self._calls == 1 else f"start {self._calls}"


@dataclass(frozen=True)
class Start:
    """The initial states of N episodes.

    Attributes:
        q, qd: the arm's joint positions and velocities, (n,) or (N, n).
        episode: values that last the episode, such as a goal; each (N,) or (N, k).
        joints: the positions (N, size) of joints that the task added, by name.
        bodies: the position and quaternion (N, 7) of mocap bodies that it added, by name.
    """

    q: ArrayLike
    qd: ArrayLike = 0.0
    episode: Mapping[str, Array] = field(default_factory=dict)
    joints: Mapping[str, Array] = field(default_factory=dict)
    bodies: Mapping[str, Array] = field(default_factory=dict)


NEVER = np.array(False)


class Verdict(NamedTuple):
    """One step's reward, and whether the step ends in success or failure; each (N,)."""

    reward: Array
    success: Array = NEVER
    failure: Array = NEVER
