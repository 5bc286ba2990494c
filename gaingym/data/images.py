"""A camera's frames, loaded one at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Images(NDArrayOperatorsMixin):
    """A lazy array (frames, height, width, 3) of uint8.

    An index loads one frame. A slice or a list of frames gives `Images` again, and loads nothing.
    Any other use as an array loads all of them.

    Args:
        read: returns the image of one of `rows`.
        size: height and width.
    """

    dtype, ndim = np.dtype(np.uint8), 4

    def __init__(
        self, read: Callable[[int], np.ndarray], rows: np.ndarray, size: Sequence[int]
    ) -> None:
        self._read, self._rows = read, rows
        self.shape = (len(rows), *size, 3)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [np.asarray(value) if isinstance(value, Images) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy asks for such protocols before it calls `__array__`
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        # The process that unpickles the images may not have the files.
        return np.asarray, (np.asarray(self),)
