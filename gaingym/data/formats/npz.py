"""NumPy's NPZ files, with one array per quantity. Pickled arrays are never loaded."""

from pathlib import Path

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.folders import is_episode_file
from gaingym.data.formats import DatasetFormat
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError


def read_npz(path: Path, columns: Columns) -> Episodes:
    """Read a file whose arrays have one row per frame."""

    def load(name: str) -> np.ndarray:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            try:
                return arrays[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"The array {name!r} is pickled, and pickles are never loaded. Save plain "
                    "arrays of numbers, with an 'episode' array to mark the episodes."
                ) from error

    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        names = arrays.files
    return assemble([SourceTable(names, load, one_episode=is_episode_file(path))], columns)


FORMAT = DatasetFormat(title="NPZ", suffixes=(".npz",), read=read_npz)
