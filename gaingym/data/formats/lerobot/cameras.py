"""The images of a LeRobot dataset's rows, from its videos or from PNG files in its tables."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gaingym.data.folders import unchanging
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.images import Images
from gaingym.errors import InputError, missing_extra
from gaingym.policies.lerobot.keys import IMAGES

ROWS_AT_ONCE = 16  # of a table with images
_SEEK_BEYOND = 1.0  # s; seeking is faster than decoding to a frame further ahead than this


def open_cameras(folder: Folder) -> dict[str, Images]:
    """Each camera whose files are all present, with one image per row."""
    cameras = {}
    for key, feature in folder.features.items():
        if not key.startswith(IMAGES) or (key in folder.video_keys and not folder.has_videos(key)):
            continue
        shape = feature["shape"]
        size = tuple(shape[:2] if shape[-1] in (1, 3) else shape[1:])
        source = _Videos(folder, key) if key in folder.video_keys else _ImageColumn(folder, key)
        rows = np.arange(len(folder.episode_index))
        cameras[key.removeprefix(IMAGES)] = Images(_checked(source.read, folder, size), rows, size)
    return cameras


def open_table(path: Any) -> pq.ParquetFile:
    """A Parquet file whose batches are read as they are needed, and not a row group at a time."""
    return pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


def _checked(
    read: Callable[[int], np.ndarray], folder: Folder, size: tuple[int, ...]
) -> Callable[[int], np.ndarray]:
    def checked(row: int) -> np.ndarray:
        try:
            image = read(row)
        except (OSError, ValueError, LookupError, StopIteration, TypeError) as error:
            episode = int(folder.episode_index[row])
            raise InputError(
                f"Cannot read image {row - folder.spans[episode].start} of episode {episode} in "
                f"{folder.root}: {str(error) or 'its video ends early'}"
            ) from None
        if image.shape != (*size, 3):
            raise InputError(f"An image is {image.shape}, and {folder.root} says {size}.")
        return image

    return checked


class _ImageColumn:
    """One camera's column of encoded images. Reading the rows in order is fastest."""

    def __init__(self, folder: Folder, key: str) -> None:
        self._key, self._groups, lengths = key, [], []
        for path in folder.paths:
            metadata, checked_path = pq.read_metadata(path), unchanging(path)
            for group in range(metadata.num_row_groups):
                self._groups.append((checked_path, group))
                lengths.append(metadata.row_group(group).num_rows)
        self._starts = np.cumsum([0, *lengths])
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._cells: Any = ()
        self._group, self._first = -1, 0  # the open row group, and the row of the first cell

    def read(self, row: int) -> np.ndarray:
        from PIL import Image

        group = int(np.searchsorted(self._starts, row, "right")) - 1
        if group != self._group or row < self._first:
            path, number = self._groups[group]
            self._batches = open_table(path()).iter_batches(ROWS_AT_ONCE, [number], [self._key])
            self._group, self._first, self._cells = group, self._starts[group], ()
        while row >= self._first + len(self._cells):
            cells = next(self._batches)[0]
            self._first += len(self._cells)
            self._cells = cells
        file = io.BytesIO(self._cells[int(row - self._first)]["bytes"].as_py())
        return np.asarray(Image.open(file, formats=["PNG", "JPEG"]).convert("RGB"))


class _Videos:
    """One camera's video files, opened one at a time. A row's timestamp locates its frame."""

    def __init__(self, folder: Folder, key: str) -> None:
        self._folder, self._key = folder, key
        self._times = folder.table.load("timestamp").ravel()
        self._file: Any = None
        self._frames: Any = None
        self._path: Any = None
        self._time = np.inf  # of the last frame that was decoded

    def read(self, row: int) -> np.ndarray:
        try:
            import av
        except ImportError:
            raise missing_extra("Reading a video needs PyAV", "video") from None

        path, start = self._folder.video(self._key, int(self._folder.episode_index[row]))
        if path != self._path:
            if self._file is not None:
                self._file.close()
            self._file, self._path, self._time = av.open(path, format="mp4"), path, np.inf
        stream = self._file.streams.video[0]
        half_frame = 0.5 / (stream.average_rate or self._folder.info["fps"])
        wanted = start + float(self._times[row]) - half_frame
        if not self._time < wanted < self._time + _SEEK_BEYOND:
            self._file.seek(int(max(0.0, wanted) / stream.time_base), stream=stream)
            self._frames = self._file.decode(stream)
        frame = next(frame for frame in self._frames if frame.time > wanted)
        self._time = frame.time
        return frame.to_ndarray(format="rgb24")
