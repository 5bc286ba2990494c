"""Images as LeRobot keeps them in a table: a PNG file in each row."""

import io
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from PIL import Image

from gaingym.progress import SlowProgress

_CELL = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def encode(films: list[np.ndarray]) -> pa.ChunkedArray:
    """One column of the episodes' images, (frames, height, width, 3) each."""
    chunks, progress = [], SlowProgress()
    for film in films:
        chunks.append(pa.array([{"bytes": _png(image)} for image in film], _CELL))
        progress("Compressing images", len(chunks) / len(films))
    return pa.chunked_array(chunks)


def _png(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_level=1)
    return file.getvalue()


def decode(files: Iterable[bytes]) -> np.ndarray:
    """(frames, height, width, 3) of uint8."""
    return np.stack([np.asarray(Image.open(io.BytesIO(one), formats=["PNG"])) for one in files])
