"""Which columns of someone else's log hold positions, commands, time and episode."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from gaingym.data.episodes import ActionMode
from gaingym.errors import InputError, unknown_name

# Tried in order, in any case, as one array or as numbered columns such as q0 or qpos_1.
USUAL_NAMES = {
    "positions": (
        *("observation.state", "qpos", "q", "positions", "position", "pos", "joint_pos"),
        *("obs/robot0_joint_pos", "obs/joint_pos", "obs/joint_states", "obs/qpos"),
        "observations/qpos",
    ),
    "commands": (
        *("qdes", "q_des", "targets", "target", "commands", "command", "cmd", "action", "actions"),
    ),
    "time": ("timestamp", "timestamps", "time", "t", "time_s"),
    "episode": ("episode_index", "episode", "episode_id", "run"),
}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a log that gaingym did not write. Its own datasets say all of this inside."""

    positions: tuple[str, ...] = ()
    """Columns or arrays of joint positions: names, patterns ('q_*') or slices ('obs[0:7]')."""
    commands: tuple[str, ...] = ()
    """Columns or arrays of joint targets, in the same order and unit as the positions."""
    time: str | None = None
    """The column of timestamps, or 'none' to take the rows as evenly spaced."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of the timestamps; seconds unless given."""
    episode: str | None = None
    """The column whose value changes between episodes, or 'none'."""
    control_hz: float | None = None
    """Rows a second, for a log without timestamps."""
    action_mode: ActionMode | None = None
    """What a command is: a target (assumed), a target minus the position, or a velocity."""
    command_shift: int = 0
    """1 if each row holds the command that led to it, not the one issued from it."""
    keep_jumps: bool = False
    """Take jumps in position for motion, instead of starting a new episode there."""

    def __post_init__(self) -> None:
        if self.control_hz is not None and not 0 < self.control_hz < np.inf:
            raise InputError(f"control_hz must be positive and finite, got {self.control_hz}.")
        if self.command_shift < 0:
            raise InputError(f"command_shift must be 0 or more, got {self.command_shift}.")


@dataclass(frozen=True)
class Table:
    """Named arrays with a row a frame, loaded only when chosen, so that images stay on disk."""

    names: Sequence[str]
    load: Callable[[str], np.ndarray]
    elements: dict[str, list[str]] = field(default_factory=dict)
    """The names of an array's columns, where the source gives them."""

    def find(self, role: str) -> tuple[str, ...]:
        """The columns that usually play `role`; none if there are no such columns."""
        for usual in USUAL_NAMES[role]:
            whole = [name for name in self.names if name.lower() == usual]
            if whole:
                return (whole[0],)
            if role in ("positions", "commands"):
                pattern = re.compile(rf"{re.escape(usual)}[_. \[]?(\d+)\]?", re.IGNORECASE)
                found = [match for match in map(pattern.fullmatch, self.names) if match]
                if found:
                    # By number, so that positions and commands pair up in any column order.
                    return tuple(match[0] for match in sorted(found, key=lambda m: int(m[1])))
        return ()

    def column(self, name: str) -> np.ndarray:
        """One array as it is stored."""
        return self.load(self._match(name)[0])

    def numbers(self, requests: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """The requested columns side by side, (rows, width), and a name for each."""
        blocks, labels = [], []
        for request in requests:
            part = re.fullmatch(r"(.+)\[(\d*):(\d*)\]", request)
            for name in self._match(part[1] if part else request):
                block, names = self._block(name)
                if part:
                    start, stop = int(part[2] or 0), int(part[3] or len(names))
                    if not start < stop <= len(names):
                        raise InputError(f"{request!r} does not fit {len(names)} columns.")
                    block, names = block[:, start:stop], names[start:stop]
                blocks.append(block)
                labels += names
        if len({len(block) for block in blocks}) > 1:
            raise InputError(f"The columns {list(requests)} differ in length.")
        return np.hstack(blocks), labels

    def _match(self, request: str) -> list[str]:
        found = [name for name in self.names if name == request]
        found = found or [name for name in self.names if name.lower() == request.lower()]
        found = found or sorted(
            (name for name in self.names if fnmatchcase(name, request)), key=natural_order
        )
        if not found:
            raise unknown_name("column", request, map(printable, self.names))
        if len(set(found)) < len(found):
            raise InputError(f"More than one column is named {found[0]!r}.")
        return found

    def _block(self, name: str) -> tuple[np.ndarray, list[str]]:
        values = self.load(name)
        if values.dtype.kind not in "fiub":
            raise InputError(not_numbers(name, values))
        if values.ndim not in (1, 2):
            raise InputError(f"Expected {name!r} to be (frames, joints), got {values.shape}.")
        if values.ndim == 1:
            return values[:, None].astype(float), [name]
        names = self.elements.get(name, [])
        if len(names) != values.shape[1]:
            names = [f"{name}[{index}]" for index in range(values.shape[1])]
        return values.astype(float), names


def printable(text: str) -> str:
    """Text from a file with its control characters spelt out, so that a terminal only shows it."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts q2 before q10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def not_numbers(name: str, values: np.ndarray) -> str:
    """A message that points at the first entry that is not a number."""
    for row, value in enumerate(values):
        try:
            float(value)
        except (TypeError, ValueError):
            return f"Column {name!r} holds {str(value)[:40]!r} in data row {row + 1}, not a number."
    return f"Column {name!r} holds text, not numbers."
