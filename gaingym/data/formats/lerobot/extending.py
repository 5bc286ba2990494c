"""Copy LeRobot datasets with recoveries added. These refer to the videos, so nothing is encoded."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gaingym.data import arrow
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.formats.lerobot.sources import Entry, Sources, batches, rows_at_once, with_columns
from gaingym.data.sidecar import write_controller
from gaingym.data.source_table import RECOVERY


def extend_lerobot(episodes: Episodes, root: Path) -> list[str]:
    """Fill the empty folder `root`, and return notes.

    Each recorded episode is followed by its recoveries. LeRobot's `eval_split` holds out the last
    episodes, so the recoveries of a held-out demonstration are then always held out too.
    """
    sources = Sources(episodes)
    extensions = [_Extension(folder, episodes, sources) for folder in sources.folders]
    lengths = [{number: len(span) for number, span in part.spans.items()} for part in extensions]
    recorded, notes = sources.copy_videos(lengths, root)
    numbers = [(part, number) for part in extensions for number in part.spans]
    entries = []
    for entry, (part, number) in zip(recorded, numbers, strict=True):
        entries += [entry, *(part.entry(recovery, entry) for recovery in part.recoveries[number])]
    splits = sources.info.pop("splits", None)
    if splits and len(extensions) == 1:
        sources.info["splits"] = {name: extensions[0].split(ends) for name, ends in splits.items()}
    sources.write(root, (table for part in extensions for table in part.tables()), entries)
    if episodes.metadata.env_kwargs:
        write_controller(root, episodes.metadata.env_kwargs)
    return notes


class _Extension:
    """One folder's recorded episodes and the new recoveries, both by the episode's number."""

    def __init__(self, folder: Folder, episodes: Episodes, sources: Sources) -> None:
        self._folder, self._tasks = folder, sources.task_indices(folder)
        self._fps = folder.info.get("fps") or episodes.rate()
        self._times = folder.table.load("timestamp").ravel() if folder.video_keys else None
        outdated = folder.table.recoveries(len(folder.episode_index))
        self.spans = {n: span for n, span in folder.spans.items() if not outdated[span.start]}
        self.recoveries: dict[int, list[Episode]] = defaultdict(list)
        for episode in episodes:
            if episode.recovery and episode.origin and episode.origin.table.lerobot == folder.root:
                self.recoveries[int(folder.episode_index[_rows(episode)[0]])].append(episode)

    def entry(self, recovery: Episode, recorded: Entry) -> Entry:
        """A recovery's metadata, which names its part of the `recorded` episode's videos."""
        entry = recorded | {"length": len(recovery.positions)}
        for key in self._folder.video_keys:
            assert self._times is not None
            first, last = self._times[_rows(recovery)[[0, -1]]].tolist()
            start = recorded[f"videos/{key}/from_timestamp"]
            entry[f"videos/{key}/from_timestamp"] = start + first
            entry[f"videos/{key}/to_timestamp"] = start + last + 1 / self._fps
        return entry

    def split(self, ends: str) -> str:
        """A range of episodes such as "0:40", in the new numbers and with its recoveries."""
        counts = [
            sum(1 + len(self.recoveries[number]) for number in self.spans if number < int(end))
            for end in ends.split(":")
        ]
        return ":".join(map(str, counts))

    def tables(self) -> Iterator[pa.Table]:
        """The rows of each recorded episode, and then those of its recoveries."""
        for number, table in self._recorded_tables():
            span, recoveries = self.spans[number], self.recoveries[number]
            yield self._marked(table, np.array(span), {}, recovery=False)
            # Rows with images are large, so few recoveries are taken at once.
            size = max(1, rows_at_once(self._folder) // 128)
            for first in range(0, len(recoveries), size):
                yield self._added(table, span, recoveries[first : first + size])

    def _recorded_tables(self) -> Iterator[tuple[int, pa.Table]]:
        parts: list[pa.Table] = []
        for first, batch in batches(self._folder):
            for number in dict.fromkeys(self._folder.episode_index[first : first + len(batch)]):
                if (span := self.spans.get(int(number))) is not None:
                    parts.append(batch[max(0, span.start - first) : span.stop - first])
                    if span.stop <= first + len(batch):
                        yield int(number), pa.concat_tables(parts)
                        parts = []

    def _added(self, table: pa.Table, span: range, recoveries: Sequence[Episode]) -> pa.Table:
        rows = np.concatenate([_rows(recovery) for recovery in recoveries])
        columns = {
            name: np.concatenate([recovery.extras[name] for recovery in recoveries])
            for name in recoveries[0].extras
        }
        if "timestamp" in table.column_names:
            columns["timestamp"] = np.concatenate(list(map(self._timestamps, recoveries)))
        return self._marked(table.take(rows - span.start), rows, columns, recovery=True)

    def _timestamps(self, recovery: Episode) -> np.ndarray:
        if self._times is None:
            return np.arange(len(recovery.positions)) / self._fps
        times = self._times[_rows(recovery)]  # they locate the video's frames
        return times - times[0]

    def _marked(
        self, table: pa.Table, rows: np.ndarray, columns: Mapping[str, np.ndarray], recovery: bool
    ) -> pa.Table:
        changed = {}
        for name, values in columns.items():
            if name in table.column_names:  # a field of a struct is not a column
                shape = arrow.to_numpy(table[name][:1], name).shape[1:]
                changed[name] = values.reshape(len(rows), *(shape or (1,)))
        changed |= {"task_index": self._tasks[rows], RECOVERY: np.full((len(rows), 1), recovery)}
        return with_columns(table, changed)


def _rows(recovery: Episode) -> np.ndarray:
    assert recovery.origin is not None
    return recovery.origin.nearest_rows
