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


def _extend(episodes: Episodes, root: Path, options: WriteOptions) -> list[str]:
    from gaingym.data.formats.minari.extending import extend_minari

    extend_minari(episodes, root, options.name)
    return []


def _all_from_minari(episodes: Episodes) -> bool:
    origins = [episode.origin for episode in episodes]
    return all(origin is not None and origin.table.minari is not None for origin in origins)


FORMAT = DatasetFormat(
    title="Minari",
    index_file="data/metadata.json",
    libraries=("minari", "h5py", "pyarrow", "PIL"),
    read=_read,
    write=_write,
    extend=_extend,
    is_source_of=_all_from_minari,
)
