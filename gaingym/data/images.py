"""A camera's frames, fetched one at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Images:
    """Stands for an array (frames, height, width, 3) of uint8, which `np.asarray` loads.

    A slice or a list of frames gives `Images` again, and loads nothing.

    Args:
        read: from one of `rows` to its image.
        size: height and width.
    """

    def __init__(
        self, read: Callable[[int], np.ndarray], rows: np.ndarray, size: Sequence[int]
    ) -> None:
        self._read, self._rows = read, rows
        self.shape = (len(rows), *size, 3)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> Any:
        rows = self._rows[index]
        if rows.ndim == 0:
            return self._read(int(rows))
        return Images(self._read, rows, self.shape[1:3])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._read, self._rows.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        frames = np.empty(self.shape, dtype or np.uint8)
        for index, image in enumerate(self):
            frames[index] = image
        return frames

    def __reduce__(self) -> tuple[Any, ...]:
        # Whoever unpickles it may not have the files.
        return np.asarray, (np.asarray(self),)
