"""Minari datasets: HDF5, Arrow and Parquet storage is read, and HDF5 is written."""

from pathlib import Path

from gaingym.data.episodes import Episodes
from gaingym.data.formats import DatasetFormat, WriteOptions
from gaingym.data.logs.columns import Columns


def _read(root: Path, columns: Columns) -> Episodes:
    from gaingym.data.formats.minari.reading import read_minari

    return read_minari(root, columns)


def _write(episodes: Episodes, root: Path, options: WriteOptions) -> None:
    from gaingym.data.formats.minari.writing import write_minari

    write_minari(episodes, root, options)


FORMAT = DatasetFormat(
    title="Minari",
    index_file="data/metadata.json",
    libraries=("minari", "h5py", "pyarrow", "PIL"),
    read=_read,
    write=_write,
)
