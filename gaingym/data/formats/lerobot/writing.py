"""Write a LeRobot v3.0 folder, a few rows at a time."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gaingym.data import arrow
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import write_json
from gaingym.data.formats.lerobot.cameras import ROWS_AT_ONCE
from gaingym.data.formats.lerobot.folder import LABEL, REWARD
from gaingym.errors import InputError
from gaingym.policies.lerobot.keys import ACTION, IMAGES, REST, STATE
from gaingym.progress import SlowProgress

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_DATA = "data/chunk-000/file-000.parquet"
_QUANTILES = (1, 10, 50, 90, 99)
_GROUP_BYTES = 2**24  # a reader of one frame may have to read its whole row group
_IMAGE_CELL = pa.struct({"bytes": pa.binary(), "path": pa.string()})

Statistics = dict[str, dict[str, list]]
"""For each feature, its count, mean and so on."""


def write_lerobot(episodes: Episodes, root: Path) -> None:
    """Fill the empty folder `root`."""
    metadata = episodes.metadata
    if metadata.control_hz is None:
        raise InputError("A LeRobot dataset needs a rate, and these episodes have none.")
    # These names say what an action is, even if gaingym.json is lost.
    commands = {"names": metadata.command_names()}
    features: dict[str, Any] = {
        STATE: {"names": metadata.joint_names},
        ACTION: commands,
        LABEL: commands,
    }
    for name, images in episodes[0].images.items():
        axes = ("height", "width", "channels")
        features[IMAGES + name] = {"dtype": "image", "shape": images.shape[1:], "names": axes}
    for name, values in episodes[0].extras.items():
        dtype = "string" if values.dtype.kind in "UO" else values.dtype.name
        features[name] = {"dtype": dtype, "shape": values.shape[1:] or (1,), "names": None}
    task = metadata.task or "unknown"
    index: list[dict[str, Any]] = [{"tasks": [task], "length": e.steps} for e in episodes]
    rows = (
        batch
        for episode, entry in zip(episodes, index, strict=True)
        for batch in _rows(episode, metadata.control_hz, entry)
    )
    info = {"robot_type": "gaingym" if metadata.task else None, "fps": metadata.control_hz}
    write_folder(root, rows, index, info | {"features": features}, [task])


def _rows(episode: Episode, rate: float, entry: dict[str, Any]) -> Iterator[pa.Table]:
    """An episode's rows, in float64 to be exact. Adds the statistics of its images to `entry`."""
    steps, joints = episode.steps, episode.positions.shape[1]
    rest = None if episode.observations is None else episode.observations[:, joints:]
    recorded = {STATE: episode.positions, ACTION: episode.commands, LABEL: episode.labels}
    recorded |= {REST: rest, REWARD: episode.rewards}
    columns = {
        name: values.astype(float) for name, values in recorded.items() if values is not None
    }
    columns |= {"timestamp": (np.arange(steps) / rate).astype(np.float32), **episode.extras}
    columns["task_index"] = np.zeros(steps, int)
    table = pa.table({name: arrow.from_numpy(values[:steps]) for name, values in columns.items()})
    size = ROWS_AT_ONCE if episode.images else steps
    samples: dict[str, list[np.ndarray]] = {name: [] for name in episode.images}
    for start in range(0, steps, size):
        batch = table.slice(start, size)
        for name, images in episode.images.items():
            frames = np.asarray(images[start : start + len(batch)])
            cells = pa.array([{"bytes": _png(frame)} for frame in frames], _IMAGE_CELL)
            batch = batch.append_column(IMAGES + name, cells)
            stride = max(1, frames.shape[1] // 24)
            samples[name].append(frames[0, ::stride, ::stride].reshape(-1, 3).copy())
        yield batch
    for name, pixels in samples.items():
        colours = _statistics(np.concatenate(pixels)[:, :, None, None] / 255) | {"count": [steps]}
        entry.update(_columns({IMAGES + name: colours}))


def _png(image: np.ndarray) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_level=1)
    return file.getvalue()


def write_folder(
    root: Path,
    rows: Iterable[pa.Table],
    episodes: Sequence[Mapping[str, Any]],
    info: Mapping[str, Any],
    tasks: Sequence[str],
    statistics: Statistics | None = None,
) -> None:
    """Fill the empty folder `root`, and number its rows and episodes.

    Args:
        episodes: each episode's entry in meta/episodes: its `length`, `tasks`, videos and images.
        info: the contents of meta/info.json. Features of plain numbers need no dtype and shape.
        tasks: the text of each `task_index`.
        statistics: for the features that are not plain numbers, unless `episodes` has them.
    """
    edges = np.cumsum([0, *(episode["length"] for episode in episodes)]).tolist()
    _write_rows(root / _DATA, rows, edges)
    numbers, features = _plain_numbers(root / _DATA), dict(info["features"])
    for name, values in numbers.items():
        layout = {"dtype": values.dtype.name, "shape": [values.shape[1]], "names": None}
        features[name] = layout | features.get(name, {})
    index = []
    by_episode = {name: _by_episode(values, edges) for name, values in numbers.items()}
    for number, episode in enumerate(episodes):
        start, stop = edges[number : number + 2]
        entry = {**episode, "episode_index": number}
        entry |= {"dataset_from_index": start, "dataset_to_index": stop}
        for table in ("data", "meta/episodes"):
            entry |= {f"{table}/chunk_index": 0, f"{table}/file_index": 0}
        index.append(entry | _columns({name: rows[number] for name, rows in by_episode.items()}))
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(index), root / "meta/episodes/chunk-000/file-000.parquet")
    texts = pd.DataFrame({"task_index": range(len(tasks))}, index=pd.Index(tasks, name="task"))
    texts.to_parquet(root / "meta/tasks.parquet")
    pooled = {name: _pooled(index, name) for name in features.keys() - numbers.keys()}
    totals = {name: values for name, values in pooled.items() if values}
    totals |= statistics or {}
    totals |= {name: _statistics(values) for name, values in numbers.items()}
    write_json(root / "meta/stats.json", totals)
    videos = any(feature.get("dtype") == "video" for feature in features.values())
    defaults = {"splits": {"train": f"0:{len(episodes)}"}, "chunks_size": 1000}
    defaults |= {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
    written = {
        "codebase_version": "v3.0",
        "fps": int(info["fps"]) if info["fps"] % 1 == 0 else info["fps"],
        "total_episodes": len(episodes),
        "total_frames": edges[-1],
        "total_tasks": len(tasks),
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": VIDEO_PATH if videos else None,
        "features": features,
    }
    write_json(root / "meta/info.json", {**defaults, **info, **written})


def _write_rows(path: Path, rows: Iterable[pa.Table], edges: Sequence[int]) -> None:
    """`edges` are the first row of each episode, and then the number of rows."""
    path.parent.mkdir(parents=True)
    starts, done, progress = np.array(edges), 0, SlowProgress()
    writer = None
    try:
        for group in _row_groups(rows):
            index = np.arange(done, done + len(group))
            episode = np.searchsorted(starts, index, "right") - 1
            counters = {"frame_index": index - starts[episode], "episode_index": episode}
            for name, values in (counters | {"index": index}).items():
                group = arrow.with_column(group, name, pa.array(values))
            if writer is None:
                writer = pq.ParquetWriter(path, group.schema)
            writer.write_table(group)
            done += len(group)
            progress("Writing frames", done / edges[-1])
    finally:
        if writer is not None:
            writer.close()


def _row_groups(rows: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    size = 0
    for batch in rows:
        waiting.append(batch)
        size += batch.nbytes
        if size > _GROUP_BYTES:
            yield pa.concat_tables(waiting, promote_options="permissive")
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting, promote_options="permissive")


def _plain_numbers(path: Path) -> dict[str, np.ndarray]:
    """The file's columns of numbers, or of one list of numbers per row; (rows, width) each."""
    numbers = {}
    with pq.ParquetFile(path) as file:
        for field in file.schema_arrow:
            kind = getattr(field.type, "value_field", field).type
            if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
                column = file.read([field.name])[0]
                values = arrow.to_numpy(column, field.name).reshape(len(column), -1)
                numbers[field.name] = values.astype(kind.to_pandas_dtype())
    return numbers


def _statistics(values: np.ndarray) -> dict[str, list]:
    """LeRobot's statistics over the rows. A missing value counts as the mean of its column."""
    values = values.astype(float)
    if not np.isfinite(values).all():
        values = np.ma.masked_invalid(values)
        values = np.where(values.mask, values.mean(axis=0).filled(0.0), values.data)
    named = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    quantiles = np.percentile(values, _QUANTILES, axis=0)
    named |= {f"q{percent:02d}": row for percent, row in zip(_QUANTILES, quantiles, strict=True)}
    return {"count": [len(values)]} | {name: row.tolist() for name, row in named.items()}


def _by_episode(values: np.ndarray, edges: Sequence[int]) -> dict[int, dict[str, list]]:
    """Each episode's `_statistics`, by its number. Those of one length are computed together."""
    starts, lengths, statistics = np.array(edges[:-1]), np.diff(edges), {}
    for length in np.unique(lengths).tolist():
        numbers = np.flatnonzero(lengths == length)
        together = _statistics(values[starts[numbers] + np.arange(length)[:, None]])
        together["count"] = [[length]] * len(numbers)
        for column, number in enumerate(numbers.tolist()):
            statistics[number] = {name: rows[column] for name, rows in together.items()}
    return statistics


def _columns(statistics: Statistics) -> dict[str, list]:
    """Flatten statistics into the columns of meta/episodes."""
    return {
        f"stats/{feature}/{name}": value
        for feature, named in statistics.items()
        for name, value in named.items()
    }


def _pooled(episodes: Sequence[Mapping[str, Any]], feature: str) -> dict[str, list]:
    """A feature's statistics from those of each episode, if all have them."""
    prefix = f"stats/{feature}/"
    columns = [key for key in episodes[0] if key.startswith(prefix)]
    per_episode = {
        key.removeprefix(prefix): np.array([episode[key] for episode in episodes])
        for key in columns
        if all(episode.get(key) is not None for episode in episodes)
    }
    if not per_episode.keys() >= {"count", "min", "max", "mean", "std"}:
        return {}
    counts = per_episode["count"].ravel()
    pooled = {name: np.average(values, 0, counts) for name, values in per_episode.items()}
    deviations = per_episode["mean"] - pooled["mean"]
    variance = np.average(per_episode["std"] ** 2 + deviations**2, 0, counts)
    pooled |= {"min": per_episode["min"].min(axis=0), "max": per_episode["max"].max(axis=0)}
    pooled |= {"std": np.sqrt(variance), "count": counts.sum(keepdims=True)}
    return {name: values.tolist() for name, values in pooled.items()}
