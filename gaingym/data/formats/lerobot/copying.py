"""Copy LeRobot datasets with new commands, leaving everything else unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.formats.lerobot.reading import element_names
from gaingym.data.formats.lerobot.sources import Sources, batches, with_columns
from gaingym.data.origin import EXTRA, Origin
from gaingym.data.sidecar import write_controller
from gaingym.errors import InputError
from gaingym.policies.lerobot.keys import ACTION
from gaingym.text import counted

_SUFFIXES = {"absolute": ".pos", "delta": ".delta", "velocity": ".vel"}


@dataclass(frozen=True)
class _Copy:
    """What is taken from one dataset.

    Attributes:
        lengths: the rows that each episode keeps, by its number.
        rows: those rows, in order; (K,).
        columns: the features that change, (K, width) each.
    """

    folder: Folder
    lengths: dict[int, int]
    rows: np.ndarray
    columns: dict[str, np.ndarray]


def copy_lerobot(old: Episodes, new: Episodes, root: Path) -> list[str]:
    """Fill the empty folder `root` with the datasets that `old` was read from, and return notes.

    `new` has the same episodes with other commands, perhaps at a lower rate.
    """
    stride = round(old.rate() / new.rate(), 4)
    sources = Sources(new)
    first, info = sources.first, sources.info
    if stride % 1 and first.video_keys:
        rates = ", ".join(f"{old.rate() / whole:g}" for whole in (2, 3, 4))
        raise InputError(
            f"The videos have no frames at {new.rate():g} Hz. Choose a rate such as {rates} Hz."
        )
    copies = [_plan(folder, old, new, stride, sources) for folder in sources.folders]
    episodes, notes = sources.copy_videos([copy.lengths for copy in copies], root)
    info["fps"] = first.info.get("fps", old.rate()) if stride == 1 else new.rate()
    info["features"] = _features(first, old, new, info["fps"])
    keeps_all = list(copies[0].lengths) == list(range(first.info.get("total_episodes", 0)))
    if len(copies) > 1 or not keeps_all:
        info.pop("splits", None)  # splits refer to episode numbers
    sources.write(root, _rows(copies), episodes)
    places, unread = _origin(new[0]).commands.values(), []
    for array in {place.array for place in places}:
        width = first.table.numbers([array]).values.shape[1]
        if count := width - sum(place.array == array for place in places):
            unread.append(f"Left {counted(count, 'unread column')} of {array} unchanged.")
    if new.metadata.env_kwargs and not unread:
        write_controller(root, new.metadata.env_kwargs)
    if stride == 1 and sum(len(copy.rows) for copy in copies) > sum(len(e.positions) for e in new):
        notes.append("The copy keeps the rows that were dropped in reading, and any NaN in them.")
    return notes + unread


def _origin(episode: Episode) -> Origin:
    assert episode.origin is not None
    return episode.origin


def _plan(folder: Folder, old: Episodes, new: Episodes, stride: float, sources: Sources) -> _Copy:
    """Choose the rows to keep, and compute the columns that change.

    Each stored value changes by the difference between `new` and `old`, and so keeps the file's
    unit and wrapping.
    """
    frames = _Series(new, folder, "positions")
    spans = {number: span for number, span in folder.spans.items() if frames.within(span)}
    wanted = [np.arange(span.start, span.stop - 1 + 1e-6, stride) for span in spans.values()]
    exact = np.concatenate(wanted)
    rows = exact.round().astype(int)
    columns: dict[str, np.ndarray] = {}

    def column(name: str) -> np.ndarray:
        if name not in columns:
            columns[name] = folder.table.numbers([name]).values[rows]
        return columns[name]

    origin, episodes = frames.origin, list(zip(spans.values(), wanted, strict=True))
    commands = _Series(new, folder, "commands", origin.command_shift * stride)
    edits = [(origin.positions, _Series(old, folder, "positions"), frames)]
    if origin.commands:
        recorded = _Series(old.commanded or old, folder, "commands", origin.command_shift)
        edits.append((origin.commands, recorded, commands))
    else:
        sent = [
            np.concatenate([commands.at(joint, span, at) for span, at in episodes])
            for joint in commands.joints
        ]
        if ACTION in folder.table.names:
            columns[EXTRA + ACTION] = column(ACTION)
        columns[ACTION] = np.column_stack(sent)
    for places, before, after in edits:
        for joint, place in places.items():
            was = np.concatenate([before.at(joint, span, at.round()) for span, at in episodes])
            now = np.concatenate([after.at(joint, span, at) for span, at in episodes])
            if (now != was).any():
                values = column(place.array)[:, place.column]
                values[:] = (values - was / place.scale) + now / place.scale
    if stride % 1 and "timestamp" in folder.table.names:
        times = folder.table.load("timestamp").ravel()
        columns["timestamp"] = np.interp(exact, np.arange(len(times)), times)[:, None]
    columns["task_index"] = sources.task_indices(folder)[rows]
    return _Copy(folder, dict(zip(spans, map(len, wanted), strict=True)), rows, columns)


class _Series:
    """The positions or the commands of the episodes from one folder, by the folder's rows."""

    def __init__(self, episodes: Episodes, folder: Folder, field: str, shift: float = 0) -> None:
        from_folder = [e for e in episodes if _origin(e).table.lerobot == folder.root]
        parts = [getattr(episode, field) for episode in from_folder]
        self.origin, self.joints = _origin(from_folder[0]), episodes.metadata.joint_names
        self._values, self._shift = np.concatenate(parts), shift
        self._rows = np.concatenate(
            [_origin(e).rows[: len(part)] for e, part in zip(from_folder, parts, strict=True)]
        )

    def within(self, span: range) -> range:
        """The indices of the values that lie in these rows."""
        return range(*np.searchsorted(self._rows, [span.start, span.stop]))

    def at(self, joint: str, span: range, rows: np.ndarray) -> np.ndarray:
        """A joint's values at some `rows` of the episode that has the rows `span`."""
        indices = self.within(span)
        values = self._values[indices, self.joints.index(joint)]
        return np.interp(rows, self._rows[indices] + self._shift, values)


def _features(folder: Folder, old: Episodes, new: Episodes, fps: float) -> dict[str, Any]:
    """The folder's features, with command names that show the new action mode."""
    features = {key: dict(feature) for key, feature in folder.features.items()}
    for feature in features.values():
        if "fps" in feature:
            feature["fps"] = fps
    mode, places = new.metadata.action_mode or "absolute", _origin(new[0]).commands

    def named(joint: str) -> str:
        return joint.removesuffix(".pos") + _SUFFIXES[mode]

    if not places:
        if ACTION in features:
            features[EXTRA + ACTION] = features[ACTION]
        names = [named(joint) for joint in new.metadata.joint_names]
        features[ACTION] = {"dtype": "float32", "shape": [len(names)], "names": names}
    elif mode != (old.metadata.action_mode or "absolute"):
        for joint, place in places.items():
            feature = features.setdefault(place.array, {})
            names = element_names(feature.get("names")) or folder.table.numbers([place.array]).names
            names[place.column] = named(joint)
            feature["names"] = names
    return features


def _rows(copies: list[_Copy]) -> Iterator[pa.Table]:
    for copy in copies:
        for first, table in batches(copy.folder):
            kept = slice(*np.searchsorted(copy.rows, [first, first + len(table)]))
            changed = {name: values[kept] for name, values in copy.columns.items()}
            yield with_columns(table.take(copy.rows[kept] - first), changed)
