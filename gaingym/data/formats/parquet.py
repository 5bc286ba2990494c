"""A single Parquet table."""

from dataclasses import replace
from pathlib import Path

from gaingym.data.episodes import Episodes
from gaingym.data.folders import is_episode_file
from gaingym.data.formats import DatasetFormat
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns


def read_parquet(path: Path, columns: Columns) -> Episodes:
    """Read a table that has one row per frame."""
    from gaingym.data.arrow import files_table

    table = replace(files_table([path], "parquet"), one_episode=is_episode_file(path))
    return assemble([table], columns)


FORMAT = DatasetFormat(
    title="Parquet",
    suffixes=(".parquet",),
    last_resort=True,
    libraries=("pyarrow",),
    read=read_parquet,
)
