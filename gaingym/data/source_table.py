"""The named arrays that a format reads from a file, selected by name, pattern or slice."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from gaingym.data.images import Images
from gaingym.data.joint_names import only_numbered
from gaingym.errors import InputError, unknown_name
from gaingym.progress import printable

RECOVERY = "gaingym.recovery"
"""The per-frame array of a dataset that is true in the episodes that `gaingym recover` added."""


@dataclass(frozen=True)
class Place:
    """A column of one of a table's arrays. Its numbers times `scale` are in the joint's unit."""

    array: str
    column: int
    scale: float = 1.0


@dataclass(frozen=True)
class Block:
    """Columns side by side, (rows, width), with the name and the place of each."""

    values: np.ndarray
    names: list[str]
    places: list[Place]

    def take(self, columns: Sequence[int]) -> "Block":
        names = [self.names[column] for column in columns]
        return Block(self.values[:, columns], names, [self.places[column] for column in columns])


@dataclass(frozen=True, eq=False)
class SourceTable:
    """Named arrays with one row per frame. They are loaded on demand, so images stay on disk."""

    names: Sequence[str]
    load: Callable[[str], np.ndarray]
    elements: Mapping[str, list[str]] = field(default_factory=dict)
    """The names of an array's columns, where the source gives them."""
    units: Mapping[str, str] = field(default_factory=dict)
    """Each column's entry in the file's row of units, if it has one."""
    one_episode: bool = False
    """Whether the source says that these rows are one episode."""
    seed: int | None = None
    cameras: Callable[[], Mapping[str, Images]] = dict
    """Opens each camera's images, one per row."""
    image_arrays: Collection[str] = ()
    """The `names` that hold images."""
    instructions: Callable[[], np.ndarray] | None = None
    """Returns the task's text at each row."""
    lerobot: Path | None = None
    """The folder of the LeRobot dataset that these rows come from, if any."""
    minari: tuple[Path, int] | None = None
    """The folder of the Minari dataset that they come from, if any, and their episode's number."""
    has_videos: bool = False
    """Whether the source declares encoded images, even if those are missing or cannot be read."""

    def column(self, name: str) -> np.ndarray:
        """One array as it is stored."""
        return self.load(self._match(name, self.names)[0])

    def recoveries(self, rows: int) -> np.ndarray:
        """Whether `gaingym recover` added each of the first `rows` rows."""
        for name in (RECOVERY, f"infos/{RECOVERY}"):
            if name in self.names:
                return self.load(name).ravel()[:rows].astype(bool)
        return np.zeros(rows, bool)

    def numbers(self, requests: Sequence[str], within: str = "") -> Block:
        """The requested columns. A request may also name columns of the array `within`."""
        blocks = [block for request in requests for block in self._request(request, within)]
        if len({len(block.values) for block in blocks}) > 1:
            raise InputError(f"The columns {list(requests)} differ in length.")
        return Block(
            np.hstack([block.values for block in blocks]),
            [name for block in blocks for name in block.names],
            [place for block in blocks for place in block.places],
        )

    def _request(self, request: str, within: str) -> Iterator[Block]:
        sliced = re.fullmatch(r"(.+)\[(\d*):(\d*)\]", request)
        pattern = sliced[1] if sliced else request
        for name in self._match(pattern, self.names, self.elements.get(within, [])):
            if name in self.names:
                block = self._block(name)
            else:
                array = self._block(within)
                block = array.take([array.names.index(name)])
            if sliced:
                width = len(block.names)
                start, stop = int(sliced[2] or 0), int(sliced[3] or width)
                if not start < stop <= width:
                    raise InputError(f"{request!r} does not fit {width} columns.")
                block = block.take(range(start, stop))
            yield block

    def _match(self, request: str, *choices: Sequence[str]) -> list[str]:
        """The matches in the first list that has any: exact, then in any case, then as a glob."""
        for names in choices:
            matches = [name for name in names if name == request]
            if not matches:
                matches = [name for name in names if name.lower() == request.lower()]
            if not matches:
                matches = in_joint_order([name for name in names if fnmatchcase(name, request)])
            if len(set(matches)) < len(matches):
                duplicate = next(name for name in matches if matches.count(name) > 1)
                raise InputError(f"More than one column is named {duplicate!r}.")
            if matches:
                return matches
        available = [printable(name) for names in choices for name in names]
        raise unknown_name("column", request, available)

    def _block(self, name: str) -> Block:
        values = self.load(name)
        if values.dtype.kind not in "fiub":
            raise InputError(not_numbers(name, values))
        if values.ndim not in (1, 2):
            raise InputError(f"Expected {name!r} to be (frames, joints), got {values.shape}.")
        names = self.elements.get(name, [])
        if values.ndim == 1:
            values = values[:, None]
            if len(names) != 1:
                names = [name]
        elif len(names) != values.shape[1]:
            names = [f"{name}[{index}]" for index in range(values.shape[1])]
        places = [Place(name, column) for column in range(len(names))]
        return Block(values.astype(float, copy=False), names, places)


def in_joint_order(names: list[str]) -> list[str]:
    """Sort numbered joints by number. Named joints keep the file's order."""
    return sorted(names, key=natural_order) if only_numbered(names) else names


def natural_order(name: str) -> list[str | float]:
    """A sort key that puts q2 before q10."""
    parts = re.split(r"([0-9]+)", name.lower())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def not_numbers(name: str, values: np.ndarray) -> str:
    """A message that points at the first entry that is not a number."""
    for row, value in enumerate(values):
        try:
            float(value)
        except (TypeError, ValueError):
            return f"Column {name!r} holds {str(value)[:40]!r} in data row {row + 1}, not a number."
    return f"Column {name!r} holds text, not numbers."
