"""A log's per-frame arrays as one table of features, and a recovery's arrays from that table."""

from collections.abc import Mapping, Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.origin import other_arrays

_MOST_COLUMNS = 256  # a wider array is a scan or an embedding


class LogArrays:
    """The arrays of numbers that a log has beside its positions and commands.

    Attributes:
        features: each episode's columns that are neither a position nor a command, (F, k).
        names: those k columns' names.
    """

    def __init__(self, log: Episodes, numbers: Sequence[int]) -> None:
        self._joints = log.metadata.joint_names
        self._arrays = _arrays_of([log[number] for number in numbers])
        origin = log[numbers[0]].origin
        places = [*origin.positions.values(), *origin.commands.values()] if origin else []
        taken = {(place.array, place.column) for place in places}
        self._columns = [
            (name, column)
            for name, values in self._arrays[0].items()
            for column in range(values.shape[1])
            if (name, column) not in taken
            and all(_has(arrays.get(name), values.shape[1], column) for arrays in self._arrays)
        ]
        self.features = [
            self._features(arrays, len(log[number].positions))
            for arrays, number in zip(self._arrays, numbers, strict=True)
        ]
        elements = origin.table.elements if origin else {}
        self.names = [
            f"{name}[{dict(enumerate(elements.get(name, ()))).get(column, column)}]"
            for name, column in self._columns
        ]

    def _features(self, arrays: dict[str, Array], frames: int) -> Array:
        columns = [_filled(arrays[name][:, column]) for name, column in self._columns]
        return np.array(columns).reshape(len(columns), frames).T

    def displaced(
        self,
        index: int,
        demo: Episode,
        frames: Array,
        features: Array,
        moves: Array,
        changes: Array,
    ) -> dict[str, Array]:
        """A recovery's arrays, by their names in the source.

        Args:
            index, demo: its demonstration, counted among `numbers`.
            frames: that demonstration's frames, (K,).
            features: the recovery's own, (K, k).
            moves, changes: how its positions and commands differ from the recorded; (K, joints).
        """
        recorded = self._arrays[index]
        arrays = {name: values[frames] for name, values in recorded.items()}
        feature_changes = features - self.features[index][frames]
        for (name, column), values in zip(self._columns, feature_changes.T, strict=True):
            arrays[name][:, column] += values
        if demo.origin is None:
            return arrays
        # Each stored value changes by the difference, and so keeps the file's unit and wrapping.
        for joint, place in demo.origin.positions.items():
            arrays[place.array][:, place.column] += (
                moves[:, self._joints.index(joint)] / place.scale
            )
        shift = demo.origin.command_shift
        steps = len(frames) - shift
        for joint, place in demo.origin.commands.items():
            sent = recorded[place.array][
                (frames[:steps] + shift).clip(max=len(demo.positions) - 1), place.column
            ]
            change = changes[:steps, self._joints.index(joint)] / place.scale
            arrays[place.array][shift:, place.column] = sent + change
        return arrays


def _has(values: Array | None, width: int, column: int) -> bool:
    if values is None or values.shape[1] != width:
        return False
    return bool(np.isfinite(values[:, column]).any())


def _filled(column: Array) -> Array:
    """The values (F,), with missing ones interpolated."""
    known = np.flatnonzero(np.isfinite(column))
    return np.interp(np.arange(len(column)), known, column[known])


def _arrays_of(episodes: Sequence[Episode]) -> list[dict[str, Array]]:
    """Each episode's arrays of numbers, as (F, width)."""
    tables, result = {}, []
    for episode in episodes:
        origin, rows = episode.origin, np.arange(len(episode.positions))
        if origin is None:
            arrays = _numbers(episode.extras)
        else:
            if origin.table not in tables:
                used = {
                    place.array for place in (*origin.positions.values(), *origin.commands.values())
                }
                joints = {name: origin.table.numbers([name]).values for name in sorted(used)}
                tables[origin.table] = _numbers(other_arrays(origin)[0]) | joints
            arrays, rows = tables[origin.table], origin.nearest_rows
        result.append(
            {name: values[rows.clip(max=len(values) - 1)] for name, values in arrays.items()}
        )
    return result


def _is_counter(name: str, values: Array) -> bool:
    """Whether these are numbers of rows, or integers that a float would not hold exactly."""
    return name.endswith("index") or (values.dtype.kind == "i" and np.abs(values).max() > 2**24)


def _numbers(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name: values.reshape(len(values), -1).astype(float)
        for name, values in arrays.items()
        if values.dtype.kind in "fi"
        and values[0].size <= _MOST_COLUMNS
        and not _is_counter(name, values)
    }
