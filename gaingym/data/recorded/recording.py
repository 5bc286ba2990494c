"""Recorded episodes, laid end to end, as a policy saw them and as the arm's model does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.images import Images
from gaingym.data.logs import grippers
from gaingym.data.logs.units import OnArm
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

FEWEST_FRAMES = 5


@dataclass(frozen=True, eq=False)
class Recording:
    """M frames of E episodes, in the units that a policy trained on them reads and commands.

    Attributes:
        numbers: each episode's number in its dataset, (E,).
        first, last: each episode's first and last frame, (E,).
        values: the observations (M, d), whose first `joints` columns are positions.
        commands: the demonstrator's, (M, size); NaN where there is none.
        columns, scale, offset: the model's n joints are `values[:, columns] × scale + offset`.
        velocities: the columns that hold those joints' velocities, or none.
        gripper: the column of the gripper's position, if there is one.
        cameras: for each episode, each camera's images.
        instructions: the task's text at each frame, (M,).
    """

    rate: float
    action_mode: str
    numbers: Array
    first: Array
    last: Array
    values: Array
    joints: int
    commands: Array
    columns: Array
    scale: Array
    offset: Array
    velocities: Array
    gripper: int | None
    cameras: Sequence[Mapping[str, Images | Array]]
    instructions: Array

    @property
    def as_simulated(self) -> bool:
        """Whether its observations and commands are laid out as our tasks' are, and not a log's."""
        return len(self.velocities) > 0

    @cached_property
    def episode(self) -> Array:
        """The episode (M,) of each frame, from 0 to E."""
        return np.repeat(np.arange(len(self.first)), self.last - self.first + 1)

    @property
    def spans(self) -> list[slice]:
        """Each episode's frames."""
        return [slice(a, b + 1) for a, b in zip(self.first, self.last, strict=True)]

    @cached_property
    def q(self) -> Array:
        """The model's joint positions, (M, n)."""
        return self.values[:, self.columns] * self.scale + self.offset

    @cached_property
    def qd(self) -> Array:
        """Their velocities, (M, n)."""
        if self.as_simulated:
            return self.values[:, self.velocities]
        return self.rate * np.vstack([np.gradient(self.q[span], axis=0) for span in self.spans])

    def on_model(self, commands: Array, absolute: bool) -> Array:
        """Commands (N, size) in its units as the model's, (N, n). Only targets have an offset."""
        scaled = commands[:, self.columns] * self.scale
        return scaled + self.offset if absolute else scaled

    def images(self, frames: Array, cameras: Sequence[str]) -> dict[str, Array]:
        """Each camera's (N, height, width, 3), at frames (N,)."""
        images: dict[str, list[Array]] = {name: [] for name in cameras}
        for frame, episode in zip(frames, self.episode[frames], strict=True):
            for name in cameras:
                video = self.cameras[episode][name]
                # LeRobot has no row for the frame after the last command.
                images[name].append(video[min(int(frame - self.first[episode]), len(video) - 1)])
        return {name: np.stack(stack) for name, stack in images.items()}


def usable(log: Episodes) -> list[int]:
    """The numbers of the demonstrations that did not fail, and are long enough."""
    return [
        number
        for number in log.recorded()
        if log[number].success is not False and len(log[number].positions) >= FEWEST_FRAMES
    ]


def from_simulation(log: Episodes, numbers: Sequence[int], arm: Arm) -> Recording:
    """These episodes of a dataset that gaingym recorded."""
    joints, n = len(log.metadata.joint_names), arm.n
    gripper = n if log.metadata.has_gripper else None
    if joints != n + (gripper is not None):
        raise InputError(f"The arm has {n} joints, and the dataset {log.metadata.joint_names}.")
    velocities = np.arange(0) if log[0].observations is None else joints + np.arange(n)
    mapping = np.arange(n), np.ones(n), np.zeros(n)
    return _joined(log, numbers, [log[i].states for i in numbers], mapping, velocities, gripper)


def from_log(
    log: Episodes, numbers: Sequence[int], placed: OnArm, features: Sequence[Array]
) -> Recording:
    """These episodes of a log in the units of its file, each with its other `features` (F, k)."""
    where, names = placed.columns, log.metadata.joint_names
    fingers = [i for i, name in enumerate(names) if grippers.is_gripper(name) and i not in where]
    # In a log of two arms, each gripper follows its own arm's joints.
    gripper = min(fingers, key=lambda column: (column < where.max(), column), default=None)
    values = [
        np.hstack([log[i].positions, rest]) for i, rest in zip(numbers, features, strict=True)
    ]
    mapping = where, placed.scale, placed.offsets[0]
    return _joined(log, numbers, values, mapping, np.arange(0), gripper)


def as_task_observations(recording: Recording, width: int) -> Recording:
    """A log's arm as one of our tasks shows it: q and q̇, then zeros up to `width`."""
    q, n = recording.q, len(recording.columns)
    return replace(
        recording,
        values=np.hstack([q, recording.qd, np.zeros((len(q), width - 2 * n))]),
        joints=n,
        commands=recording.on_model(recording.commands, recording.action_mode == "absolute"),
        columns=np.arange(n),
        scale=np.ones(n),
        offset=np.zeros(n),
        velocities=n + np.arange(n),
        gripper=None,
    )


def _joined(
    log: Episodes,
    numbers: Sequence[int],
    values: Sequence[Array],
    mapping: tuple[Array, Array, Array],
    velocities: Array,
    gripper: int | None,
) -> Recording:
    about, lengths = log.metadata, np.array([len(episode) for episode in values])
    last = np.cumsum(lengths) - 1
    first = last - lengths + 1
    commands = np.full((lengths.sum(), len(about.command_names())), np.nan)
    commanded: Any = slice(None)
    if log.commanded:
        commanded = [about.joint_names.index(name) for name in log.commanded.metadata.joint_names]
    for at, number in zip(first, numbers, strict=True):
        if (labels := (log.commanded or log)[number].labels) is not None:
            commands[at : at + len(labels), commanded] = labels
    return Recording(
        log.rate("--log."),
        about.action_mode or "absolute",
        np.array(numbers),
        first,
        last,
        np.vstack(values).astype(float),
        len(about.joint_names),
        commands,
        *mapping,
        velocities,
        gripper,
        [e.origin.images() if e.origin else e.images for e in (log[number] for number in numbers)],
        np.concatenate([_instructions(log, log[number]) for number in numbers]),
    )


def _instructions(log: Episodes, episode: Episode) -> Array:
    origin = episode.origin
    if origin is None or origin.table.instructions is None:
        return np.full(len(episode.positions), log.metadata.task or "", dtype=object)
    return origin.table.instructions()[origin.nearest_rows]
