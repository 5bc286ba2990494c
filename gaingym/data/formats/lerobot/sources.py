"""The LeRobot datasets that a new one is made from, and the parts of them that it keeps."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gaingym.data import arrow
from gaingym.data.episodes import Episodes
from gaingym.data.folders import files_in, inside, read_json
from gaingym.data.formats.lerobot.cameras import ROWS_AT_ONCE, open_table
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.formats.lerobot.writing import VIDEO_PATH, write_folder
from gaingym.data.origin import EXTRA
from gaingym.errors import InputError
from gaingym.policies.lerobot.keys import ACTION
from gaingym.progress import SlowProgress

_REWRITTEN = ("info", "stats", "tasks", "episodes", "episodes_stats")  # under meta/
_DROPPED_FROM_INFO = ("total_videos", "total_chunks")  # v3.0 has neither

Entry = dict[str, Any]
"""An episode's row in meta/episodes."""


class Sources:
    """The folders that some episodes were read from, which must have the same features.

    Attributes:
        tasks: the task texts of all of them.
        info: the first one's meta/info.json, for the new dataset to change.
    """

    def __init__(self, episodes: Episodes) -> None:
        roots = dict.fromkeys(
            episode.origin.table.lerobot for episode in episodes if episode.origin
        )
        self.folders = [Folder(root) for root in roots if root is not None]
        self.first = first = self.folders[0]
        for folder in self.folders[1:]:
            if _layout(folder) != _layout(first):
                raise InputError(f"{folder.root} and {first.root} differ in their features.")
        texts = (text for folder in self.folders for text in folder.tasks.values())
        self.tasks = list(dict.fromkeys(texts)) or ["unknown"]
        self.info = {
            key: value for key, value in first.info.items() if key not in _DROPPED_FROM_INFO
        }

    def task_indices(self, folder: Folder) -> np.ndarray:
        """The new `task_index` (rows, 1) of each of a folder's rows."""
        index = {text: number for number, text in enumerate(self.tasks)}
        return np.array([[index.get(text, 0)] for text in folder.task_of_each_row()])

    def copy_videos(
        self, lengths: Sequence[Mapping[int, int]], root: Path
    ) -> tuple[list[Entry], list[str]]:
        """Copy the video files. Returns each episode's metadata, and a note if any are missing.

        `lengths` has, for each folder, the new length of each episode that is kept, by its number.
        """
        files: dict[str, dict[Path, int]] = {}
        episodes = []
        for folder, kept in zip(self.folders, lengths, strict=True):
            texts = folder.task_of_each_row()
            for number, length in kept.items():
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
        moves = [
            (key, path, index) for key, known in files.items() for path, index in known.items()
        ]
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

    def write(self, root: Path, rows: Iterable[pa.Table], episodes: Sequence[Entry]) -> None:
        """Write the tables and the metadata, and copy the first folder's other descriptions."""
        source = self.first.root
        has_statistics = (source / "meta/stats.json").is_file()
        statistics = read_json(source, "meta/stats.json") if has_statistics else {}
        write_folder(root, _with_one_schema(rows), episodes, self.info, self.tasks, statistics)
        for path in files_in(source, "meta/*") + files_in(source, "README.md"):
            if path.is_file() and path.stem not in _REWRITTEN:
                shutil.copyfile(path, root / path.relative_to(source))


def _layout(folder: Folder) -> dict[str, Any]:
    parts = ("dtype", "shape", "names")
    return {key: [feature.get(part) for part in parts] for key, feature in folder.features.items()}


def _with_one_schema(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    schema = None
    for table in tables:
        if schema is None:
            schema = table.schema
        yield table.select(schema.names).cast(schema)


def rows_at_once(folder: Folder) -> int:
    """How many of a folder's rows to hold in memory together."""
    has_images = any(feature.get("dtype") == "image" for feature in folder.features.values())
    return ROWS_AT_ONCE if has_images else 2**14


def batches(folder: Folder) -> Iterator[tuple[int, pa.Table]]:
    """All of a folder's rows in order, a few at a time, each with the number of its first row."""
    first = 0
    for path in folder.paths:
        with open_table(path) as file:
            for batch in file.iter_batches(rows_at_once(folder)):
                yield first, pa.Table.from_batches([batch])
                first += len(batch)


def with_columns(table: pa.Table, columns: Mapping[str, np.ndarray]) -> pa.Table:
    """A column that is replaced keeps its type, unless its width changes."""
    for name, values in columns.items():
        column = arrow.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
        if name in table.column_names and not (name == ACTION and EXTRA + ACTION in columns):
            column = arrow.from_numpy(values, table.schema.field(name).type)
        table = arrow.with_column(table, name, column)
    return table
