"""Episodes in memory: the type that every reader returns and every writer takes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat

from gaingym.data.images import Images
from gaingym.data.origin import Origin
from gaingym.errors import InputError, unknown_name
from gaingym.registry import TASKS
from gaingym.sim.mjcf import BUILT_IN

JointMode = Literal["absolute", "delta", "velocity"]
ActionMode = Literal[JointMode, "tip"]
OPENING = "opening"
"""The unit of a simulated gripper, from −1 to 1. Its command is absolute in every action mode."""


class Metadata(BaseModel):
    """How a set of episodes was recorded. None means that the source does not say."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    joint_names: tuple[str, ...]
    control_hz: PositiveFloat | None = None
    action_mode: ActionMode | None = None
    position_units: tuple[str, ...] | None = None
    """Per joint: "rad" or "m". A log may have any unit of `Columns`, and "" where unknown."""
    command_units: tuple[str, ...] | None = None
    kp: tuple[float, ...] | None = None
    """Per simulated joint, in N·m/rad."""
    kd: tuple[float, ...] | None = None
    """Per simulated joint, in N·m·s/rad."""
    task: str | None = None
    """The gaingym task, such as "slalom"; None for third-party data."""
    env_kwargs: dict[str, Any] = {}
    """The environment's arguments, without the disturbances. For a log, its controller's."""
    disturbances: tuple[dict[str, Any], ...] = ()
    """The disturbances during the recording, as the environment's `disturbances` argument."""
    bandwidths: dict[NonNegativeInt, PositiveFloat] = {}
    """The task's length scale for each observation column that a policy reads."""
    policy: str | None = None
    """"expert", or the name of the policy that acted."""
    seed: int | None = None
    operator: dict[str, Any] = {}
    """The settings of the human operator who demonstrated, if any."""
    conventions: dict[str, tuple[float, float]] = {}
    """The sign and zero, by joint name, where the file's convention differs from the model's."""

    @property
    def has_gripper(self) -> bool:
        """Whether the last joint is a simulated gripper's opening."""
        if not self.command_units:
            return False
        return self.command_units[-1] == OPENING

    def command_names(self) -> list[str]:
        """A name for each command column. Its suffix shows the action mode."""
        names = self.joint_names[:-1] if self.has_gripper else self.joint_names
        if self.action_mode == "tip":
            names = tuple(f"tip_{axis}" for axis in ("x", "y", "z", "rx", "ry", "rz"))
        suffixes = {"absolute": ".target", "delta": ".delta", "velocity": ".vel", "tip": ".delta"}
        columns = [name + suffixes[self.action_mode or "absolute"] for name in names]
        if self.has_gripper:
            columns.append("gripper.target")
        return columns

    def named_task(self, task: str | None = None) -> str:
        """The task to load. A task in a module is loaded only if the user names it as `task`."""
        if self.task is None:
            raise InputError("These episodes were not recorded in a gaingym environment.")
        if task is None and ":" in self.task:
            raise InputError(
                f"The dataset names the task {self.task!r}, and a dataset may not make gaingym "
                "import a module. Pass that task yourself, with --task."
            )
        if task is None and self.task not in TASKS:
            raise unknown_name("task", self.task, TASKS)
        return task or self.task

    def environment(self, arm: str | None = None) -> dict[str, Any]:
        """The checked `env_kwargs`. An arm's file is opened only if the user names it as `arm`."""
        stored = self.env_kwargs.get("arm", BUILT_IN[0])
        if arm is None and stored not in BUILT_IN:
            raise InputError(
                f"The dataset names the arm {stored!r}, and a dataset may not make gaingym open "
                "a file. Pass that arm yourself, with --arm."
            )
        if not isinstance(self.env_kwargs.get("servo") or {}, dict):
            raise InputError("A dataset must hold its servo, and may not name a file for it.")
        return {**self.env_kwargs, "arm": arm or stored}


@dataclass(frozen=True, kw_only=True, eq=False)
class Episode:
    """An unbroken sequence of F evenly spaced frames and T steps.

    Row t of `commands` is issued at frame t and leads to frame t + 1. A simulated episode keeps
    its final frame, so F = T + 1. A log has a command on every row, so F = T.
    """

    positions: np.ndarray
    """(F, joints)."""
    commands: np.ndarray | None = None
    """(T, joints): the executed commands, in physical units and in the action mode."""
    labels: np.ndarray | None = None
    """(T, joints): the expert's clean command at the same frame. Defaults to `commands`."""
    observations: np.ndarray | None = None
    """(F, width): gaingym's whole observation."""
    images: Mapping[str, np.ndarray | Images] = dataclasses.field(default_factory=dict)
    """Per camera, (F or T, height, width, 3) of uint8."""
    extras: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The source log's other arrays, (F or T, ...) each."""
    origin: Origin | None = None
    """The episode's rows in a third-party log."""
    rewards: np.ndarray | None = None
    """(T,)."""
    terminated: bool = False
    """Whether the episode terminated, as opposed to being truncated."""
    success: bool | None = None
    stream: tuple[int, int] | None = None
    """The seed and episode index from which gaingym drew the initial state and the gusts."""
    recovery: bool = False
    """Whether `gaingym recover` computed it, from the last demonstration before it."""

    def __post_init__(self) -> None:
        if self.stream is not None:
            object.__setattr__(self, "stream", tuple(self.stream))
        if self.labels is None:
            object.__setattr__(self, "labels", self.commands)
        if self.positions.ndim != 2 or not self.positions.size:
            raise InputError(
                f"Expected positions of shape (frames, joints), got {self.positions.shape}."
            )
        frames, joints = self.positions.shape
        if self.steps not in (frames, frames - 1):
            raise InputError(f"An episode of {frames} frames cannot have {self.steps} commands.")
        width = self.observations.shape[-1] if self.observations is not None else 0
        # A command's width depends on the action mode, so `Episodes` checks it.
        size = joints
        if self.commands is not None and self.commands.ndim >= 2:
            size = self.commands.shape[1]
        shapes = {
            "positions": (frames, joints),
            "commands": (self.steps, size),
            "labels": (self.steps, size),
            "observations": (frames, width),
            "rewards": (self.steps,),
        }
        for name, shape in shapes.items():
            values = getattr(self, name)
            if values is not None and values.shape != shape:
                raise InputError(f"Expected {name} of shape {shape}, got {values.shape}.")
            if values is not None and not np.isfinite(values).all():
                raise InputError(f"An episode's {name} hold NaN or infinity.")

    @property
    def states(self) -> np.ndarray:
        """The observations if there are any, and otherwise the positions."""
        return self.positions if self.observations is None else self.observations

    @property
    def steps(self) -> int:
        """T. The frames at which a command was issued are `positions[:steps]`."""
        return len(self.positions if self.commands is None else self.commands)

    def scaled(self, scale: ArrayLike, offset: ArrayLike, mode: ActionMode | None) -> "Episode":
        """A log's episode with positions × `scale` + `offset`, and commands to match."""
        shift = offset if mode in (None, "absolute") else 0.0
        commands = None if self.commands is None else self.commands * scale + shift
        return self.reduced(self.positions * scale + offset, commands)

    def reduced(self, positions: np.ndarray, commands: np.ndarray | None) -> "Episode":
        """A log's episode with other positions and commands, and no other arrays."""
        return Episode(
            positions=positions, commands=commands, origin=self.origin, recovery=self.recovery
        )


@dataclass(frozen=True, eq=False)
class Episodes:
    """A sequence of episodes of any lengths, from one arm in one setting."""

    episodes: Sequence[Episode]
    metadata: Metadata
    notes: tuple[str, ...] = ()
    """What the reader dropped, split or assumed, to be shown to the user."""
    turns: tuple[float, ...] = ()
    """If any joint was unwrapped: the full turn of each such joint, and 0 for the others."""
    commanded: "Episodes | None" = None
    """If only some joints have commands: these episodes with those joints and their commands."""

    def __post_init__(self) -> None:
        if not self.episodes:
            raise InputError("There are no episodes.")
        joints, size = len(self.metadata.joint_names), len(self.metadata.command_names())
        for index, episode in enumerate(self.episodes):
            if episode.positions.shape[1] != joints:
                raise InputError(
                    f"Episode {index} has {episode.positions.shape[1]} joints, not {joints}."
                )
            if episode.commands is not None and episode.commands.shape[1] != size:
                raise InputError(
                    f"Episode {index} has {episode.commands.shape[1]} command columns, not {size}."
                )

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    def __getitem__(self, index: int) -> Episode:
        return self.episodes[index]

    @property
    def steps(self) -> int:
        """The total number of steps."""
        return sum(episode.steps for episode in self)

    def select(self, indices: Iterable[int]) -> "Episodes":
        """The episodes at `indices`, counted from 0."""
        chosen = list(dict.fromkeys(indices))
        for index in chosen:
            if not 0 <= index < len(self):
                raise InputError(f"There is no episode {index}: they are 0 to {len(self) - 1}.")
        commanded = self.commanded.select(chosen) if self.commanded else None
        return replace(self, episodes=[self[index] for index in chosen], commanded=commanded)

    def recorded(self, asked: Sequence[int] = ()) -> list[int]:
        """The numbers in `asked`, or by default all, of episodes that are not recoveries."""
        if not len(asked):
            return [number for number, episode in enumerate(self) if not episode.recovery]
        for number, episode in zip(dict.fromkeys(asked), self.select(asked), strict=True):
            if episode.recovery:
                raise InputError(f"Episode {number} was not recorded: `gaingym recover` added it.")
        return list(dict.fromkeys(asked))

    def demonstrations(self) -> "Episodes":
        """The episodes that were recorded, without any that `gaingym recover` added."""
        recorded = self.recorded()
        if len(recorded) == len(self):
            return self
        if not recorded:
            raise InputError("These episodes are all recoveries, and none was recorded.")
        note = "Left out the recoveries that `gaingym recover` added, as they were not recorded."
        return self.select(recorded).with_note(note)

    def joints(self, indices: Sequence[int]) -> "Episodes":
        """A log with only the joints at `indices`, in that order."""
        indices = list(indices)
        changes: dict[str, Any] = {"kp": None, "kd": None}
        for field in ("joint_names", "position_units", "command_units", "kp", "kd"):
            values = getattr(self.metadata, field)
            if values and max(indices) < len(values):  # a gripper has no gains
                changes[field] = tuple(values[index] for index in indices)
        episodes = [
            episode.reduced(
                episode.positions[:, indices],
                None if episode.commands is None else episode.commands[:, indices],
            )
            for episode in self
        ]
        turns = tuple(self.turns[index] for index in indices) if self.turns else ()
        metadata = self.metadata.model_copy(update=changes)
        return replace(self, episodes=episodes, metadata=metadata, turns=turns, commanded=None)

    def with_commands_for(self, indices: Sequence[int]) -> "Episodes":
        """A log in which only the joints at `indices` have commands."""
        if len(indices) in (0, len(self.metadata.joint_names)):
            return self
        positions_only = [episode.reduced(episode.positions, None) for episode in self]
        return replace(self, episodes=positions_only, commanded=self.joints(indices))

    def scaled(self, scale: np.ndarray, offset: np.ndarray, units: Sequence[str]) -> "Episodes":
        """A log with positions × `scale` + `offset`, (joints,) each, which are then in `units`."""
        names, commanded = self.metadata.joint_names, self.commanded
        if commanded:
            part = [names.index(name) for name in commanded.metadata.joint_names]
            commanded = commanded.scaled(scale[part], offset[part], [units[i] for i in part])
        changes: dict[str, Any] = {
            "position_units": tuple(units) if any(units) else None,
            "conventions": {},
        }
        return Episodes(
            [episode.scaled(scale, offset, self.metadata.action_mode) for episode in self],
            self.metadata.model_copy(update=changes),
            self.notes,
            tuple(np.abs(scale * self.turns)) if self.turns else (),
            commanded,
        )

    def described(self, **changes: Any) -> "Episodes":
        """A copy with these metadata fields. Any `position_units` must cover all joints."""
        metadata = self.metadata.model_copy(update=changes)
        if self.commanded is None:
            return replace(self, metadata=metadata)
        if units := changes.get("position_units"):
            unit_of = dict(zip(self.metadata.joint_names, units, strict=True))
            commanded_names = self.commanded.metadata.joint_names
            changes["position_units"] = tuple(unit_of[name] for name in commanded_names)
        return replace(self, metadata=metadata, commanded=self.commanded.described(**changes))

    def with_note(self, note: str) -> "Episodes":
        return replace(self, notes=(*self.notes, note))

    def rate(self, flags: str = "--") -> float:
        """The rate in Hz. `flags` is the prefix of the command's log flags, for the error."""
        if self.metadata.control_hz is None:
            raise InputError(
                f"The log has no timestamps and states no rate. Pass {flags}control-hz."
            )
        return self.metadata.control_hz

    def targets(self, episode: Episode) -> np.ndarray:
        """The target positions (T, joints) of one of these episodes, in absolute or delta mode."""
        assert episode.commands is not None
        relative = np.full(episode.positions.shape[1], self.metadata.action_mode == "delta")
        relative[-1] &= not self.metadata.has_gripper
        return episode.commands + relative * episode.positions[: episode.steps]

    def stacked(self, field: str) -> np.ndarray:
        """(steps, ...): one field of all episodes, concatenated, with one row per step."""
        if any(getattr(episode, field) is None for episode in self):
            raise InputError(f"These episodes hold no {field}.")
        return np.concatenate([getattr(episode, field)[: episode.steps] for episode in self])
