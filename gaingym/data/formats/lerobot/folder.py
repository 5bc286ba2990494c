"""The files of a LeRobot dataset, and what its metadata says in any version."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gaingym.data import arrow
from gaingym.data.folders import files_in, inside, read_json
from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError

VERSIONS = ("v2.0", "v2.1", "v3.0")
LABEL, REWARD = "gaingym.label", "next.reward"
"""Not prefixed with "action" or "observation", which LeRobot would treat as policy features."""
_TABLE_NAME = re.compile(r"(episode_|file-)[0-9]+\.parquet")


class Folder:
    """An opened LeRobot dataset.

    Attributes:
        info, features: its meta/info.json, and the features listed there.
        paths: the Parquet files that hold its frames, in order.
        table: their rows, concatenated.
        episode_index: the episode of each row.
        notes: on files that are missing, or are not part of the dataset.
    """

    def __init__(self, root: Path) -> None:
        self.root, self.info = root, read_json(root, "meta/info.json")
        if (version := self.info.get("codebase_version")) not in VERSIONS:
            raise InputError(
                f"Its LeRobot format version is {version!r}; gaingym reads {', '.join(VERSIONS)}."
            )
        self.features: dict[str, dict[str, Any]] = self.info.get("features", {})
        self.notes: list[str] = []
        self.paths = self._frame_files()
        self.table: SourceTable = arrow.files_table(self.paths, "parquet")
        self.episode_index = self.table.load("episode_index")

    def _frame_files(self) -> list[Path]:
        """The dataset's Parquet files, checked against the counts in meta/info.json."""
        files = [path for path in files_in(self.root, "data/*/*.parquet") if path.name[0] != "."]
        indices = {path: _episode_index(path) for path in files}
        kept = [path for path in files if len(indices[path])]
        frames = sum(len(indices[path]) for path in kept)
        promised = self.info.get("total_frames", frames)
        episodes = self.info.get("total_episodes", 0)
        if frames > promised:
            # There may be a copy of a file, or an episode whose recording was not finished.
            listed = [p for p in kept if _TABLE_NAME.fullmatch(p.name) and indices[p][0] < episodes]
            if sum(len(indices[path]) for path in listed) == promised:
                kept, frames = listed, promised
        strays = [path.relative_to(self.root).as_posix() for path in files if path not in kept]
        unread = ""
        if strays:
            unread = f" These are truncated, or are not tables of episodes: {strays[:10]}."
        if not kept:
            raise InputError(f"It has no Parquet files of episodes under data/.{unread}")
        count = len(np.unique(np.concatenate([indices[path] for path in kept])))
        if count < episodes and not strays:
            self.notes.append(
                f"meta/info.json counts {episodes} episodes and data/ holds {count}: the others "
                "were deleted or not downloaded."
            )
        elif frames != promised:
            fault = "is incomplete" if frames < promised else "has files that are not its own"
            raise InputError(
                f"meta/info.json promises {promised!r} frames and the files under data/ hold "
                f"{frames}, so the dataset {fault}.{unread}"
            )
        elif strays:
            self.notes.append(f"Left out {strays[:10]}, which are not part of the dataset.")
        return kept

    @cached_property
    def spans(self) -> dict[int, range]:
        """The rows of each episode, by its number."""
        starts = np.flatnonzero(np.diff(self.episode_index, prepend=-1)).tolist()
        stops = [*starts[1:], len(self.episode_index)]
        return {int(self.episode_index[a]): range(a, b) for a, b in zip(starts, stops, strict=True)}

    @cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        """What the metadata says of each episode, by its number, under the names of v3.0."""
        paths = files_in(self.root, "meta/episodes/*/*.parquet")
        rows = [row for path in paths for row in pq.read_table(path).to_pylist()]
        episodes = {row["episode_index"]: row for row in rows or self._lines("episodes")}
        if rows:
            return episodes
        for line in self._lines("episodes_stats"):
            episodes.setdefault(line["episode_index"], {}).update(
                (f"stats/{feature}/{name}", value)
                for feature, statistics in line["stats"].items()
                for name, value in statistics.items()
            )
        return episodes

    @cached_property
    def tasks(self) -> dict[int, str]:
        """The text of each `task_index`."""
        if not (path := inside(self.root, self.root / "meta/tasks.parquet")).is_file():
            return {line["task_index"]: line["task"] for line in self._lines("tasks")}
        tasks = pd.read_parquet(path)
        texts = tasks.get("task", tasks.index)
        return dict(zip(tasks["task_index"].tolist(), map(str, texts), strict=True))

    def task_of_each_row(self) -> np.ndarray:
        """The instruction that a policy is trained with at each row; "" where there is none."""
        if "task_index" not in self.table.names:
            return np.full(len(self.episode_index), "", dtype=object)
        texts = [self.tasks.get(index, "") for index in self.table.load("task_index").ravel()]
        return np.array(texts, dtype=object)

    def task_of_each_episode(self) -> list[str]:
        """The first task of each episode that the metadata lists, by which LeRobot groups them."""
        numbers = range(self.info.get("total_episodes", len(self.spans)))
        task_lists = [self.episodes.get(number, {}).get("tasks") for number in numbers]
        return [tasks[0] if tasks else "" for tasks in task_lists]

    @property
    def video_keys(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature.get("dtype") == "video"]

    def video(self, key: str, episode: int) -> tuple[Path, float]:
        """An episode's video, which may be missing, and the second at which the episode begins."""
        # The name is built here, since the path templates in the metadata could point anywhere.
        entry = self.episodes.get(episode, {})
        if (chunk := entry.get(f"videos/{key}/chunk_index")) is not None:
            name = f"{key}/chunk-{chunk:03d}/file-{entry[f'videos/{key}/file_index']:03d}.mp4"
        else:
            chunk = episode // self.info.get("chunks_size", 1000)
            name = f"chunk-{chunk:03d}/{key}/episode_{episode:06d}.mp4"
        start = entry.get(f"videos/{key}/from_timestamp", 0.0)
        return inside(self.root, self.root / "videos" / name), start

    def has_videos(self, key: str) -> bool:
        """Whether every episode's video of this feature is there."""
        return all(self.video(key, episode)[0].is_file() for episode in self.spans)

    def _lines(self, name: str) -> list[dict[str, Any]]:
        path = inside(self.root, self.root / f"meta/{name}.jsonl")
        lines = path.read_bytes().splitlines() if path.is_file() else []
        return [json.loads(line) for line in lines if line.strip()]


def _episode_index(path: Path) -> np.ndarray:
    """The episode of each row of a file; empty if the file is not a table of episodes."""
    try:
        with pq.ParquetFile(path) as file:
            if "episode_index" in file.schema_arrow.names:
                return arrow.to_numpy(file.read(["episode_index"])[0], "episode_index").ravel()
    except pa.ArrowInvalid:
        pass
    return np.empty(0)
