"""Recorded episodes, laid end to end, as a policy saw them and as the arm's model does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.data import grippers
from gaingym.data.columns import Columns
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.formats.films import Film
from gaingym.data.units import calibrated, on_arm, said
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

_NUDGE = 1e-3  # in the log's units


@dataclass(frozen=True, eq=False)
class Recording:
    """M frames of E episodes, in the units that a policy trained on them reads and answers.

    Attributes:
        numbers: each episode's number in its dataset, (E,).
        first, last: each episode's first and last frame, (E,).
        values: the observations (M, d), whose first `joints` columns are positions.
        commands: the demonstrator's, (M, size); NaN where there is none.
        columns, scale, offset: the model's n joints are `values[:, columns] × scale + offset`.
        velocities: the columns that hold those joints' velocities, or none.
        gripper: the column of the gripper's position, if there is one.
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
    films: Mapping[str, Film] = field(default_factory=dict)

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
        return commands[:, self.columns] * self.scale + absolute * self.offset

    def images(self, frames: Array, cameras: Sequence[str]) -> dict[str, Array]:
        """Each camera's (N, height, width, 3), at frames (N,)."""
        episodes = self.episode[frames]
        places = list(zip(self.numbers[episodes], frames - self.first[episodes], strict=True))
        return {name: np.stack([self.films[name].frame(*at) for at in places]) for name in cameras}


def of_our_own(log: Episodes, numbers: Sequence[int], arm: Arm) -> Recording:
    """These episodes of a dataset that gaingym recorded."""
    joints, n = len(log.metadata.joint_names), arm.n
    gripper = n if log.metadata.has_gripper else None
    if joints != n + (gripper is not None):
        raise InputError(f"The arm has {n} joints, and the dataset {log.metadata.joint_names}.")
    velocities = joints + np.arange(n * (log[0].observations is not None))
    mapping = np.arange(n), np.ones(n), np.zeros(n)
    return _joined(log, numbers, [log[i].states for i in numbers], mapping, velocities, gripper)


def from_elsewhere(
    log: Episodes, numbers: Sequence[int], arm: Arm, columns: Columns, rest: Sequence[Array] | None
) -> tuple[Recording, tuple[str, ...]]:
    """These episodes of a log, and the notes on how it was put on the arm.

    Args:
        log: in the units of its file, which `columns` describes.
        rest: for each of its episodes, what else a policy saw, (frames, k).
    """
    if any(log.turns):
        raise InputError("A joint of the log wraps around, which a rehearsal cannot follow.")
    if log.metadata.action_mode == "velocity":
        raise InputError("A rehearsal needs a log whose commands are targets or deltas.")
    # Two frames a nudge apart show the scale of every joint, even one that never moves.
    probe = Episode(positions=log[0].positions[:1] + np.array([[0.0], [_NUDGE]]))
    names, about = log.metadata.joint_names, log.metadata
    if columns.unit:
        about = about.model_copy(update={"position_units": tuple(said(names, (), columns))})
    probed = replace(log, episodes=[*log, probe], metadata=about, commanded=None)
    ours = on_arm(calibrated(probed, columns), arm, "--log.")
    where = np.array([names.index(name) for name in ours.metadata.joint_names])
    scale = np.diff(ours[-1].positions, axis=0)[0] / _NUDGE
    offset = ours[0].positions[0] - scale * log[0].positions[0, where]
    fingers = [i for i, name in enumerate(names) if grippers.is_gripper(name) and i not in where]
    values = [np.hstack([log[i].positions, *([] if rest is None else [rest[i]])]) for i in numbers]
    gripper = fingers[0] if fingers else None
    made = _joined(log, numbers, values, (where, scale, offset), np.arange(0), gripper)
    return made, ours.notes


def in_our_form(recording: Recording, width: int) -> Recording:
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
    about, lengths = log.metadata, np.array([len(one) for one in values])
    if about.control_hz is None:
        raise InputError("The log has no timestamps and states no rate. Pass --log.control-hz.")
    last = np.cumsum(lengths) - 1
    first = last - lengths + 1
    commands = np.full((lengths.sum(), len(about.command_names())), np.nan)
    for at, number in zip(first, numbers, strict=True):
        if (labels := log[number].labels) is not None:
            commands[at : at + len(labels)] = labels
    return Recording(
        about.control_hz,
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
    )
