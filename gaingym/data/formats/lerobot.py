"""LeRobot datasets: read v2.0 to v3.0, write v3.0. LeRobot itself is not needed."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gaingym.data.columns import Columns
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import LEROBOT_TABLES, files_in, read_json, write_json
from gaingym.data.formats import arrow, pictures
from gaingym.data.formats.lerobot_units import motor_units
from gaingym.data.logs import assemble
from gaingym.data.sidecar import Sidecar
from gaingym.data.table import Table
from gaingym.errors import InputError
from gaingym.policies.lerobot.keys import IMAGES, REST, STATE

VERSIONS = ("v2.0", "v2.1", "v3.0")
REWARD = "next.reward"
# LeRobot takes any name that starts with "action" or "observation" for a policy's output or input.
LABEL = "gaingym.label"
QUANTILES = (1, 10, 50, 90, 99)
_IMAGE_AXES = ("height", "width", "channels")


def read_lerobot(root: Path, columns: Columns, images: bool = True) -> Episodes:
    """The dataset in folder `root`. `images` are loaded only from a dataset of our own."""
    info = read_json(root, "meta/info.json")
    if info.get("codebase_version") not in VERSIONS:
        raise InputError(
            f"Its LeRobot format version is {info.get('codebase_version')!r}; gaingym reads "
            f"{', '.join(VERSIONS)}."
        )
    paths = files_in(root, LEROBOT_TABLES)
    if not paths:
        raise InputError("It has no parquet files under data/.")
    frames = sum(pq.read_metadata(path).num_rows for path in paths)
    elements = {name: _names(one.get("names")) for name, one in info.get("features", {}).items()}
    table = replace(arrow.files_table(paths, "parquet"), elements=elements)
    count = len(np.unique(table.load("episode_index"))) if "episode_index" in table.names else 0
    notes = []
    if 0 < count < info.get("total_episodes", 0):
        notes.append(
            f"meta/info.json counts {info['total_episodes']} episodes and data/ holds {count}: "
            "the others were deleted or not downloaded."
        )
    elif frames != info.get("total_frames", frames):
        raise InputError(
            f"meta/info.json promises {info['total_frames']!r} frames and the files under data/ "
            f"hold {frames}, so the dataset is incomplete."
        )
    if (sidecar := Sidecar.read(root)) and len(sidecar.endings) == count:
        films = [name for name in elements if images and name.startswith(IMAGES)]
        return _read_own(table, sidecar, films)
    if LABEL in table.names:
        notes.append("Its gaingym.json is lost or out of date, so its task and gains are unknown.")
        if elements.get("action") == elements.get(STATE) and not columns.action_mode:
            notes.append("Its actions may be targets, deltas or velocities. Pass --action-mode.")
            columns = replace(columns, commands=("none",))
    episodes = assemble([table], columns, control_hz=info.get("fps"))
    metadata = episodes.metadata
    if metadata.position_units is None and LABEL not in table.names:
        metadata = metadata.model_copy(update={"position_units": motor_units(episodes)})
    return replace(episodes, metadata=metadata, notes=(*notes, *episodes.notes))


def environment_states(root: Path, log: Episodes) -> list[np.ndarray] | None:
    """For each episode of the `log` in `root`, the rest of what a policy saw, (frames, k).

    That has no columns if the dataset has none, and is None if reading split, cut or resampled an
    episode, so that its frames are no longer the dataset's rows.
    """
    table = arrow.files_table(files_in(root, LEROBOT_TABLES), "parquet")
    edges = np.flatnonzero(np.diff(index := table.load("episode_index"))) + 1
    rest = table.numbers([REST])[0] if REST in table.names else np.empty((len(index), 0))
    parts = np.split(rest, edges)
    return parts if list(map(len, parts)) == [len(one.positions) for one in log] else None


def _names(names: Any) -> list[str]:
    """The names of a feature's columns, from a list, lists in a list, or a dict."""
    if isinstance(names, list):
        return [name for entry in names for name in _names(entry)]
    if not isinstance(names, dict):
        return [] if names is None else [str(names)]
    if all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    plain = _names(list(names.values()))  # as in {"motors": [...]}
    if len(set(plain)) == len(plain):
        return plain
    return [f"{group}_{name}" for group in names for name in _names(names[group])]


def _read_own(table: Table, sidecar: Sidecar, images: list[str]) -> Episodes:
    index = table.load("episode_index")
    states, commands, labels = (table.numbers([name])[0] for name in (STATE, "action", LABEL))
    joints = states.shape[1]
    if REST in table.names:
        states = np.hstack([states, table.numbers([REST])[0]])
    rewards = table.load(REWARD) if REWARD in table.names else None
    films = {name.removeprefix(IMAGES): table.load(f"{name}/bytes") for name in images}
    edges = [0, *(np.flatnonzero(np.diff(index)) + 1), len(index)]
    episodes = []
    for (start, stop), ending in zip(pairwise(edges), sidecar.endings, strict=True):
        frames = np.vstack([states[start:stop], *ending.last_frame])
        episodes.append(
            Episode(
                positions=frames[:, :joints],
                commands=commands[start:stop],
                labels=labels[start:stop],
                observations=frames if REST in table.names else None,
                images={name: pictures.decode(film[start:stop]) for name, film in films.items()},
                rewards=None if rewards is None else rewards[start:stop],
                **ending.fields(),
            )
        )
    return Episodes(episodes, sidecar.metadata)


def write_lerobot(episodes: Episodes, root: Path) -> None:
    """Fill the empty folder `root`."""
    metadata = episodes.metadata
    if metadata.control_hz is None:
        raise InputError("A LeRobot dataset needs a rate, and these episodes have none.")
    rate = int(metadata.control_hz) if metadata.control_hz % 1 == 0 else metadata.control_hz
    task = metadata.task or "unknown"
    data = _frame_columns(episodes, rate)
    edges = np.cumsum([0, *(episode.steps for episode in episodes)])
    index = [
        {
            "episode_index": number,
            "tasks": [task],
            "length": stop - start,
            "dataset_from_index": start,
            "dataset_to_index": stop,
            **{
                f"{of}/{unit}_index": 0
                for of in ("data", "meta/episodes")
                for unit in ("chunk", "file")
            },
            **{
                f"stats/{name}/{statistic}": value
                for name, values in data.items()
                for statistic, value in _statistics(values[start:stop]).items()
            },
            **{
                f"stats/{IMAGES}{name}/{statistic}": value
                for name, images in episodes[number].images.items()
                for statistic, value in _image_statistics([images]).items()
            },
        }
        for number, (start, stop) in enumerate(pairwise(edges))
    ]
    for folder in ("data", "meta/episodes"):
        (root / folder / "chunk-000").mkdir(parents=True)
    arrays = {name: arrow.from_numpy(values) for name, values in data.items()}
    statistics = {name: _statistics(data[name]) for name in data}
    for name in episodes[0].images:
        films = [one.images[name][: one.steps] for one in episodes]
        arrays[IMAGES + name] = pictures.encode(films)
        statistics[IMAGES + name] = _image_statistics(films)
    # Small groups of rows, since a reader of one frame decodes its whole group.
    groups = 1000 if episodes[0].images else None
    pq.write_table(
        pa.table(arrays), root / "data/chunk-000/file-000.parquet", row_group_size=groups
    )
    pq.write_table(pa.Table.from_pylist(index), root / "meta/episodes/chunk-000/file-000.parquet")
    tasks = pd.DataFrame({"task_index": [0]}, index=pd.Index([task], name="task"))
    tasks.to_parquet(root / "meta/tasks.parquet")
    write_json(root / "meta/stats.json", statistics)
    write_json(root / "meta/info.json", _info(episodes, data, rate))


def _frame_columns(episodes: Episodes, rate: float) -> dict[str, np.ndarray]:
    """(steps, width) for each column. Doubles, so that a dataset gives back what was recorded."""
    lengths = [episode.steps for episode in episodes]
    frame = np.concatenate([np.arange(length) for length in lengths])
    data = {
        STATE: episodes.stacked("positions").astype(float),
        "action": episodes.stacked("commands").astype(float),
        LABEL: episodes.stacked("labels").astype(float),
        "timestamp": (frame / rate).astype(np.float32),
        "frame_index": frame,
        "episode_index": np.repeat(np.arange(len(lengths)), lengths),
        "index": np.arange(len(frame)),
        "task_index": np.zeros_like(frame),
    }
    if episodes[0].observations is not None:
        data[REST] = episodes.stacked("observations")[:, data[STATE].shape[1] :].astype(float)
    if episodes[0].rewards is not None:
        data[REWARD] = episodes.stacked("rewards").astype(float)
    return {name: values.reshape(len(frame), -1) for name, values in data.items()}


def _statistics(values: np.ndarray) -> dict[str, list]:
    named = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    quantiles = np.percentile(values, QUANTILES, axis=0)
    named |= {f"q{share:02d}": row for share, row in zip(QUANTILES, quantiles, strict=True)}
    return {"count": [len(values)]} | {name: row.tolist() for name, row in named.items()}


def _image_statistics(films: list[np.ndarray]) -> dict[str, list]:
    """Of each colour from 0 to 1, in LeRobot's shape (3, 1, 1), from a sample of the pixels."""
    some = films[:: len(films) // 50 + 1]
    pixels = np.concatenate(
        [film[:: len(film) // 10 + 1, ::4, ::4].reshape(-1, 3) for film in some]
    )
    return _statistics(pixels[:, :, None, None] / 255) | {"count": [sum(map(len, films))]}


def _info(episodes: Episodes, data: dict[str, np.ndarray], rate: float) -> dict[str, Any]:
    joints = list(episodes.metadata.joint_names)
    # These names say what an action is, and outlive gaingym.json.
    commands = episodes.metadata.command_names()
    return {
        "codebase_version": "v3.0",
        "robot_type": "gaingym" if episodes.metadata.task else None,
        "fps": rate,
        "total_episodes": len(episodes),
        "total_frames": episodes.steps,
        "total_tasks": 1,
        "splits": {"train": f"0:{len(episodes)}"},
        "chunks_size": 1000,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": None,
        "features": {
            name: {
                "dtype": values.dtype.name,
                "shape": [values.shape[1]],
                "names": {STATE: joints, "action": commands, LABEL: commands}.get(name),
            }
            for name, values in data.items()
        }
        | {
            IMAGES + name: {"dtype": "image", "shape": images.shape[1:], "names": _IMAGE_AXES}
            for name, images in episodes[0].images.items()
        },
    }
