"""A dataset's images, fetched a frame at a time, so that memory does not grow with its length."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data.folders import LEROBOT_TABLES, SIDECAR, files_in, inside, read_json
from gaingym.errors import InputError, missing_extra
from gaingym.policies.lerobot.keys import IMAGES

_KEPT_BYTES = 2**27  # of decoded frames, for each camera
_READ_ON = 1.0  # s; to a frame further ahead than this, seeking is quicker


@dataclass(frozen=True)
class Film:
    """One camera. `frame(episode, index)` gives (height, width, 3) of uint8.

    Attributes:
        size: height and width.
    """

    size: tuple[int, int]
    frame: Callable[[int, int], np.ndarray]


def open_films(root: Path) -> tuple[dict[str, Film], list[str]]:
    """The cameras of a LeRobot dataset or a Minari one of ours, and those whose files are gone."""
    if (root / "meta/info.json").is_file():
        return _lerobot(root)
    if (root / SIDECAR).is_file() and (root / "data/main_data.hdf5").is_file():
        return _minari(inside(root, root / "data/main_data.hdf5")), []
    return {}, []


def _film(size: Sequence[int], read: Callable[[int, int], np.ndarray]) -> Film:
    height, width = size

    def checked(episode: int, index: int) -> np.ndarray:
        try:
            image = read(episode, index)
        except (OSError, ValueError, LookupError, StopIteration) as error:
            cause = str(error) or "its video ends early"
            raise InputError(f"Cannot read image {index} of episode {episode}: {cause}") from None
        if image.shape != (height, width, 3):
            raise InputError(f"An image is {image.shape}, and its dataset says {height, width}.")
        return image

    return Film((height, width), lru_cache(1 + _KEPT_BYTES // (3 * height * width))(checked))


def _minari(path: Path) -> dict[str, Film]:
    import h5py

    def reader(name: str) -> Callable[[int, int], np.ndarray]:
        def read(episode: int, index: int) -> np.ndarray:
            with h5py.File(path, "r") as file:
                return file[f"episode_{episode}/observations/pixels/{name}"][index]

        return read

    with h5py.File(path, "r") as file:
        seen = file["episode_0/observations"]
        cameras = seen.get("pixels", {}) if isinstance(seen, h5py.Group) else {}
        return {name: _film(cameras[name].shape[1:3], reader(name)) for name in cameras}


def _lerobot(root: Path) -> tuple[dict[str, Film], list[str]]:
    info, films, gone = read_json(root, "meta/info.json"), {}, []
    cameras = {k: v for k, v in info.get("features", {}).items() if k.startswith(IMAGES)}
    rows = _Rows(root) if cameras else None
    for key, feature in cameras.items():
        assert rows is not None
        shape, name = feature["shape"], key.removeprefix(IMAGES)
        size = shape[1:] if shape[0] == 3 else shape[:2]
        if feature.get("dtype") != "video":
            films[name] = _film(size, rows.reader(key))
        elif places := _video_places(root, key, rows.episodes):
            films[name] = _film(size, _Videos(places, info["fps"]).read)
        else:
            gone.append(name)
    return films, gone


class _Rows:
    """The rows of a LeRobot dataset's tables. One group of them is held at a time."""

    def __init__(self, root: Path) -> None:
        import pyarrow.parquet as pq

        self._groups, index = [], []
        for path in files_in(root, LEROBOT_TABLES):
            with pq.ParquetFile(path) as file:
                for group in range(file.num_row_groups):
                    self._groups.append((path, group))
                    index.append(file.read_row_group(group, ["episode_index"])[0].to_numpy())
        self._edges = np.cumsum([0, *map(len, index)])
        every = np.concatenate(index)
        self._first = np.flatnonzero(np.diff(every, prepend=-1))
        self._last = np.r_[self._first[1:], len(every)] - 1
        self.episodes = every[self._first].tolist()

    def reader(self, key: str) -> Callable[[int, int], np.ndarray]:
        import pyarrow.parquet as pq
        from PIL import Image

        @lru_cache(4)
        def column(group: int) -> Any:
            path, number = self._groups[group]
            with pq.ParquetFile(path) as file:
                return file.read_row_group(number, [key])[0]

        def read(episode: int, index: int) -> np.ndarray:
            # The frame after an episode's last command has no row.
            row = min(self._first[episode] + index, self._last[episode])
            group = int(np.searchsorted(self._edges, row, "right")) - 1
            content = column(group)[int(row - self._edges[group])]["bytes"].as_py()
            return np.asarray(
                Image.open(io.BytesIO(content), formats=["PNG", "JPEG"]).convert("RGB")
            )

        return read


def _video_places(root: Path, key: str, episodes: list[int]) -> list[tuple[Path, float]]:
    """Each episode's file and the second at which it begins; nothing if a file is missing."""
    import pyarrow.parquet as pq

    # Named here: the path templates in the metadata could point anywhere.
    if (root / "meta/episodes").is_dir():
        wanted = [
            f"videos/{key}/{what}" for what in ("chunk_index", "file_index", "from_timestamp")
        ]
        found = {}
        for path in files_in(root, "meta/episodes/*/*.parquet"):
            for row in pq.read_table(path, columns=["episode_index", *wanted]).to_pylist():
                number, chunk, file, second = row.values()
                found[number] = root / f"videos/{key}/chunk-{chunk:03d}/file-{file:03d}.mp4", second
    else:
        files = (path for path in root.glob("videos/*/*/episode_*.mp4") if path.parent.name == key)
        found = {int(path.stem.rpartition("_")[2]): (path, 0.0) for path in files}
    if not all(number in found and found[number][0].is_file() for number in episodes):
        return []
    return [(inside(root, found[number][0]), found[number][1]) for number in episodes]


class _Videos:
    """One camera's video files, of which one is open."""

    def __init__(self, places: list[tuple[Path, float]], rate: float) -> None:
        self._places, self._rate = places, rate
        self._path: Path | None = None
        self._file: Any = None
        self._frames: Any = None
        self._time = np.inf

    def read(self, episode: int, index: int) -> np.ndarray:
        try:
            import av
        except ImportError:
            raise missing_extra("Reading a video needs PyAV", "video") from None

        path, start = self._places[episode]
        wanted = start + (index - 0.5) / self._rate
        if path != self._path:
            if self._file is not None:
                self._file.close()
            self._file, self._path, self._time = av.open(path, format="mp4"), path, np.inf
        if not self._time < wanted < self._time + _READ_ON:
            stream = self._file.streams.video[0]
            self._file.seek(int(max(0.0, wanted) / stream.time_base), stream=stream)
            self._frames = self._file.decode(stream)
        frame = next(one for one in self._frames if one.time > wanted)
        self._time = frame.time
        return frame.to_ndarray(format="rgb24")
