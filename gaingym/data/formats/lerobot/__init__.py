"""LeRobot datasets: v2.0 to v3.0 are read, and v3.0 is written. LeRobot itself is not needed."""

from pathlib import Path

from gaingym.data.episodes import Episodes
from gaingym.data.formats import DatasetFormat, WriteOptions
from gaingym.data.logs.columns import Columns


def _read(root: Path, columns: Columns) -> Episodes:
    from gaingym.data.formats.lerobot.reading import read_lerobot

    return read_lerobot(root, columns)


def _write(episodes: Episodes, root: Path, options: WriteOptions) -> None:
    from gaingym.data.formats.lerobot.writing import write_lerobot

    write_lerobot(episodes, root)


def _copy(old: Episodes, new: Episodes, root: Path) -> list[str]:
    from gaingym.data.formats.lerobot.copying import copy_lerobot

    return copy_lerobot(old, new, root)


def _extend(episodes: Episodes, root: Path, options: WriteOptions) -> list[str]:
    from gaingym.data.formats.lerobot.extending import extend_lerobot

    return extend_lerobot(episodes, root)


def _all_from_lerobot(episodes: Episodes) -> bool:
    origins = [episode.origin for episode in episodes]
    return all(origin is not None and origin.table.lerobot is not None for origin in origins)


FORMAT = DatasetFormat(
    title="LeRobot",
    index_file="meta/info.json",
    libraries=("pyarrow", "PIL"),
    read=_read,
    write=_write,
    copy=_copy,
    extend=_extend,
    is_source_of=_all_from_lerobot,
)
