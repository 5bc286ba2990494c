"""Read a dataset or a log in any format."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from gaingym.data.episodes import Episodes
from gaingym.data.folders import SIDECAR, episode_number, inside, is_episode_file
from gaingym.data.formats import DatasetFormat, all_formats
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.joining import join
from gaingym.data.logs.units import calibrated, stated_units
from gaingym.data.source_table import natural_order
from gaingym.errors import GaingymError, InputError
from gaingym.policies.lerobot import hub
from gaingym.text import counted

_UNIT_OPTIONS = ("unit", "ticks_per_turn", "calibration", "signs", "zeros")
_LFS_POINTER = b"version https://git-lfs"
_SEARCH_DEPTH = 4  # levels of subfolders in which a dataset is looked for

Location = str | os.PathLike[str]


def read(path: Location | Sequence[Location], columns: Columns | None = None) -> Episodes:
    """Read a LeRobot or Minari folder, an HDF5, NPZ, Parquet or CSV file, or several of those.

    `columns` says how to read third-party data; a dataset that gaingym wrote needs none. Such a
    dataset's images are loaded on use. Nothing is unpickled, and nothing outside the file or folder
    is opened.
    """
    columns = columns or Columns()
    episodes = read_as_stored(path, columns)
    return calibrated(episodes, units_for(episodes, columns))


def units_for(episodes: Episodes, columns: Columns) -> Columns:
    """`columns`, unless the episodes are of a gaingym task, whose units are the model's."""
    return columns if episodes.metadata.task is None else Columns()


def read_as_stored(path: Location | Sequence[Location], columns: Columns) -> Episodes:
    """Like `read`, but without converting the file's units, signs and zeros."""
    given = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
    paths = [source for location in given for source in sources(location)]
    if not paths:
        raise InputError("Name a dataset or a log to read.")
    if len({location.resolve() for location in given}) < len(given):
        raise InputError(f"Expected each log once, got {list(map(str, given))}.")
    parts = [_read_source(source, columns) for source in paths]
    episodes = parts[0] if len(parts) == 1 else join(parts, list(map(str, paths)))
    if given[0].is_dir() and (missing := _count_missing_episode_files(paths)):
        return episodes.with_note(f"The dataset lacks {counted(missing, 'episode file')}.")
    return episodes


def _count_missing_episode_files(paths: list[Path]) -> int:
    numbers = {number for number in map(episode_number, paths) if number is not None}
    if not numbers:
        return 0
    return max(numbers) - min(numbers) + 1 - len(numbers)


def sources(path: Path) -> list[Path]:
    """The dataset folder or the log files that `path` is or contains."""
    if not path.exists():
        return [_downloaded(path)]
    formats = all_formats().values()
    if not path.is_dir() or any(format.is_dataset_folder(path) for format in formats):
        return [path]
    # Names that begin with a dot or ~$ are macOS's and Excel's companions of the real files.
    entries = [entry for entry in path.iterdir() if not entry.name.startswith((".", "~$"))]
    preferred = [format for format in formats if not format.last_resort]
    # Files named episode_N are the dataset, whatever summaries lie beside them.
    candidates = _group_by_format(list(filter(is_episode_file, entries)), preferred)
    if not candidates:
        candidates = _group_by_format(entries, preferred)
    candidates += [[folder] for folder in _datasets_below(path)]
    if not candidates:
        candidates = _group_by_format(entries, list(formats))
    if not candidates:
        raise InputError(f"Cannot read {path}. It holds no dataset or log. {_expected()}")
    if len(candidates) > 1:
        choices = sorted(str(files[0].relative_to(path)) for files in candidates)
        raise InputError(f"{path} holds several datasets or kinds of log. Choose: {choices[:20]}.")
    files = [inside(path, file) for file in candidates[0]]
    return sorted(files, key=lambda file: natural_order(file.name))


def _group_by_format(files: list[Path], formats: list[DatasetFormat]) -> list[list[Path]]:
    """The files of each format that has any."""
    groups = [
        [file for file in files if file.suffix.lower() in format.suffixes] for format in formats
    ]
    return [group for group in groups if group]


def _datasets_below(path: Path) -> list[Path]:
    folders = []
    for format in all_formats().values():
        if format.index_file is None:
            continue
        for depth in range(1, _SEARCH_DEPTH + 1):
            for index_file in path.glob("*/" * depth + format.index_file):
                folders.append(path.joinpath(*index_file.relative_to(path).parts[:depth]))
    return folders


def _downloaded(repo_id: Path) -> Path:
    """The folder in which LeRobot keeps the dataset with this id, such as `user/name`."""
    is_dataset = all_formats()["lerobot"].is_dataset_folder
    copies = [folder for folder in hub.cached_folders(repo_id.as_posix()) if is_dataset(folder)]
    if not copies:
        raise InputError(f"{repo_id} does not exist.")
    if len(copies) > 1:
        raise InputError(
            f"LeRobot has several copies of {repo_id}. Choose: {list(map(str, copies))}."
        )
    return copies[0]


def _format_of(path: Path) -> DatasetFormat:
    formats = all_formats().values()
    for format in formats:
        if format.is_dataset_folder(path):
            return format
    for format in formats:
        if path.suffix.lower() in (*format.suffixes, *format.generic_suffixes):
            return format
    raise InputError(_expected())


def _expected() -> str:
    """A sentence that lists what can be read."""
    folders, suffixes = [], []
    for format in all_formats().values():
        if format.index_file is not None:
            folders.append(f"{format.title}'s {format.index_file}")
        suffixes += [*format.suffixes, *format.generic_suffixes]
    return (
        f"Expected a folder with {' or '.join(folders)}, or a file ending in "
        f"{', '.join(suffixes[:-1])} or {suffixes[-1]}."
    )


def _read_source(path: Path, columns: Columns) -> Episodes:
    """Read one dataset or file. Errors name it."""
    try:
        format = _format_of(path)
        with format.requiring_libraries(f"Reading {path}"):
            episodes = format.read(path, columns)
    except InputError as error:
        raise type(error)(f"Cannot read {path}. {_lfs_advice(path) or error}") from error
    except (GaingymError, PermissionError):
        raise
    except Exception as error:
        # Several libraries parse these files, and each fails on a broken file in several ways.
        cause = f"It is truncated or damaged: {type(error).__name__}: {str(error).strip()!r}"
        raise InputError(f"Cannot read {path}. {_lfs_advice(path) or cause}") from error
    if episodes.metadata.task is not None or (path / SIDECAR).is_file():
        return _apply_options_to_own_dataset(episodes, columns)
    return episodes


def _apply_options_to_own_dataset(episodes: Episodes, columns: Columns) -> Episodes:
    """Note the options that gaingym's own dataset ignores. A converted log still takes units."""
    ignored = [option.name for option in fields(Columns) if option.name not in _UNIT_OPTIONS]
    if episodes.metadata.task is not None:
        ignored += _UNIT_OPTIONS
    elif columns.unit:
        units = stated_units(episodes.metadata.joint_names, (), columns)
        episodes = episodes.described(position_units=tuple(units))
    defaults = Columns()
    if given := [name for name in ignored if getattr(columns, name) != getattr(defaults, name)]:
        return episodes.with_note(
            f"gaingym wrote this dataset, so these options do not apply: {', '.join(given)}."
        )
    return episodes


def _lfs_advice(path: Path) -> str | None:
    """What to do, if the file or one of the dataset's files is a Git LFS pointer."""
    files = [*path.glob("data/**/*"), *path.glob("meta/info.json")]
    for file in files or [path]:
        with suppress(OSError, InputError):
            if file.is_file():
                with inside(path, file).open("rb") as opened:
                    if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
                        return f"{file.name} is a Git LFS pointer. Run `git lfs pull` in its clone."
    return None
