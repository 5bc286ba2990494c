"""Copy LeRobot datasets with new commands, leaving everything else unchanged."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gaingym.data import arrow
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import files_in, inside, read_json
from gaingym.data.formats.lerobot.cameras import ROWS_AT_ONCE, open_table
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.formats.lerobot.reading import element_names
from gaingym.data.formats.lerobot.writing import VIDEO_PATH, write_folder
from gaingym.data.origin import EXTRA, Origin
from gaingym.data.sidecar import write_controller
from gaingym.errors import InputError
from gaingym.policies.lerobot.keys import ACTION
from gaingym.progress import SlowProgress

_REWRITTEN = ("info", "stats", "tasks", "episodes", "episodes_stats")  # under meta/
_DROPPED_FROM_INFO = ("total_videos", "total_chunks")  # v3.0 has neither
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
    sources = dict.fromkeys(_origin(episode).table.lerobot for episode in new)
    folders = [Folder(source) for source in sources if source is not None]
    first = folders[0]
    for folder in folders[1:]:
        if _layout(folder) != _layout(first):
            raise InputError(f"{folder.root} and {first.root} differ in their features.")
    if stride % 1 and first.video_keys:
        rates = ", ".join(f"{old.rate() / whole:g}" for whole in (2, 3, 4))
        raise InputError(
            f"The videos have no frames at {new.rate():g} Hz. Choose a rate such as {rates} Hz."
        )
    tasks = list(dict.fromkeys(text for folder in folders for text in folder.tasks.values()))
    tasks = tasks or ["unknown"]
    copies = [_plan(folder, old, new, stride, tasks) for folder in folders]
    episodes, notes = _copy_videos(copies, root)
    info = {key: value for key, value in first.info.items() if key not in _DROPPED_FROM_INFO}
    info["fps"] = first.info.get("fps", old.rate()) if stride == 1 else new.rate()
    info["features"] = _features(first, old, new, info["fps"])
    keeps_all = list(copies[0].lengths) == list(range(first.info.get("total_episodes", 0)))
    if len(folders) > 1 or not keeps_all:
        info.pop("splits", None)  # splits refer to episode numbers
    has_statistics = (first.root / "meta/stats.json").is_file()
    statistics = read_json(first.root, "meta/stats.json") if has_statistics else {}
    write_folder(root, _rows(copies), episodes, info, tasks, statistics)
    for path in files_in(first.root, "meta/*") + files_in(first.root, "README.md"):
        if path.is_file() and path.stem not in _REWRITTEN:
            shutil.copyfile(path, root / path.relative_to(first.root))
    places, unread = _origin(new[0]).commands.values(), []
    for array in {place.array for place in places}:
        width = first.table.numbers([array]).values.shape[1]
        if count := width - sum(place.array == array for place in places):
            unread.append(f"{count} column(s) of {array} were not read, and are unchanged.")
    if new.metadata.env_kwargs and not unread:
        write_controller(root, new.metadata.env_kwargs)
    if stride == 1 and sum(len(copy.rows) for copy in copies) > sum(len(e.positions) for e in new):
        notes.append("The copy keeps the rows that were dropped in reading, and any NaN in them.")
    return notes + unread


def _origin(episode: Episode) -> Origin:
    assert episode.origin is not None
    return episode.origin


def _layout(folder: Folder) -> dict[str, Any]:
    parts = ("dtype", "shape", "names")
    return {key: [feature.get(part) for part in parts] for key, feature in folder.features.items()}


def _plan(folder: Folder, old: Episodes, new: Episodes, stride: float, tasks: list[str]) -> _Copy:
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
    task_index = {text: index for index, text in enumerate(tasks)}
    texts = folder.task_of_each_row()[rows]
    columns["task_index"] = np.array([[task_index.get(text, 0)] for text in texts])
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
    schema = None
    for copy in copies:
        has_images = any(f.get("dtype") == "image" for f in copy.folder.features.values())
        read = 0
        for path in copy.folder.paths:
            with open_table(path) as file:
                for batch in file.iter_batches(ROWS_AT_ONCE if has_images else 2**14):
                    kept = slice(*np.searchsorted(copy.rows, [read, read + len(batch)]))
                    table = pa.Table.from_batches([batch]).take(copy.rows[kept] - read)
                    read += len(batch)
                    changed = {name: values[kept] for name, values in copy.columns.items()}
                    table = _with_columns(table, changed)
                    if schema is None:
                        schema = table.schema
                    yield table.select(schema.names).cast(schema)


def _with_columns(table: pa.Table, columns: Mapping[str, np.ndarray]) -> pa.Table:
    """A column that is replaced keeps its type, unless its width changes."""
    for name, values in columns.items():
        column = arrow.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
        if name in table.column_names and not (name == ACTION and EXTRA + ACTION in columns):
            column = arrow.from_numpy(values, table.schema.field(name).type)
        table = arrow.with_column(table, name, column)
    return table


def _copy_videos(copies: list[_Copy], root: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """Copy the video files. Returns each episode's metadata, and a note if any are missing."""
    files: dict[str, dict[Path, int]] = {}
    episodes = []
    for copy in copies:
        folder = copy.folder
        texts = folder.task_of_each_row()
        for number, length in copy.lengths.items():
            span = folder.spans[number]
            tasks = [text or "unknown" for text in dict.fromkeys(texts[span.start : span.stop])]
            entry = {"tasks": tasks} | folder.episodes.get(number, {}) | {"length": length}
            for key in folder.video_keys:
                path, start = folder.video(key, number)
                known = files.setdefault(key, {})
                chunk, file = divmod(known.setdefault(path, len(known)), 1000)
                entry |= {f"videos/{key}/chunk_index": chunk, f"videos/{key}/file_index": file}
                entry.setdefault(f"videos/{key}/from_timestamp", start)
                entry.setdefault(
                    f"videos/{key}/to_timestamp", start + len(span) / folder.info["fps"]
                )
            episodes.append(entry)
    moves = [(key, path, index) for key, known in files.items() for path, index in known.items()]
    progress = SlowProgress()
    missing: list[str] = []
    for done, (key, path, index) in enumerate(moves):
        chunk, file = divmod(index, 1000)
        name = VIDEO_PATH.format(video_key=key, chunk_index=chunk, file_index=file)
        if path.is_file():
            inside(root, root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, root / name)
        elif key not in missing:
            missing.append(key)
        progress("Copying videos", done / len(moves))
    note = f"The videos of {missing} are missing from the input, and so from the output."
    return episodes, [note] if missing else []
