"""Open a dataset or a log, whatever its format."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.folders import SIDECAR, inside
from gaingym.data.logs.assembly import assemble, join
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.units import calibrated, said
from gaingym.data.table import Table, natural_order
from gaingym.errors import GaingymError, InputError, missing_extra
from gaingym.policies.lerobot import hub

OPTIONAL = ("pyarrow", "h5py", "minari", "PIL")
_INDEXES = ("meta/info.json", "data/metadata.json")  # LeRobot's and Minari's
_KINDS = ((".hdf5", ".h5"), (".npz",), (".csv", ".tsv"))  # of which a folder may hold one
_EPISODE_FILE = re.compile(r"(?:episode|demo)[_-]?([0-9]{1,9})", re.IGNORECASE)
_UNITS = ("unit", "ticks_per_turn", "calibration", "signs", "zeros")
_POINTER = b"version https://git-lfs"

Location = str | os.PathLike[str]


def read(path: Location | Sequence[Location], columns: Columns | None = None) -> Episodes:
    """Read a LeRobot or Minari folder, an HDF5, NPZ, Parquet or CSV file, or several of those.

    `columns` says how to read data from elsewhere; a dataset that gaingym wrote needs none.
    Such a dataset's images are read when they are used. Nothing is unpickled, and nothing outside
    the file or folder is opened.
    """
    episodes = read_as_stored(path, columns or Columns())
    return calibrated(episodes, units_for(episodes, columns or Columns()))


def units_for(episodes: Episodes, columns: Columns) -> Columns:
    """`columns`, unless the episodes are of a gaingym task, whose units are the model's."""
    return columns if episodes.metadata.task is None else Columns()


def read_as_stored(path: Location | Sequence[Location], columns: Columns) -> Episodes:
    """The same as `read`, but with the numbers of the file, whatever its units, signs and zeros."""
    given = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
    paths = [source for one in given for source in sources(one)]
    if not paths:
        raise InputError("Name a dataset or a log to read.")
    if len({one.resolve() for one in given}) < len(given):
        raise InputError(f"Expected each log once, got {list(map(str, given))}.")
    parts = [_read_one(one, columns) for one in paths]
    episodes = parts[0] if len(parts) == 1 else join(parts, list(map(str, paths)))
    numbers = {int(found[1]) for one in paths if (found := _EPISODE_FILE.fullmatch(one.stem))}
    if numbers and given[0].is_dir() and (lost := max(numbers) - min(numbers) + 1 - len(numbers)):
        return replace(episodes, notes=(*episodes.notes, f"{lost} episode file(s) are missing."))
    return episodes


def sources(path: Path) -> list[Path]:
    """The dataset or the log files that `path` is or holds."""
    if not path.exists():
        return [_downloaded(path)]
    if not path.is_dir() or any((path / index).is_file() for index in _INDEXES):
        return [path]
    # Names that begin with a dot or ~$ are macOS's and Excel's companions of the real files.
    entries = [one for one in path.iterdir() if not one.name.startswith((".", "~$"))]
    kinds = [[one for one in entries if one.suffix.lower() in kind] for kind in _KINDS]
    kinds = [files for files in kinds if files]
    if episodes := [one for files in kinds for one in files if _EPISODE_FILE.fullmatch(one.stem)]:
        kinds = [files for kind in _KINDS if (files := [e for e in episodes if e.suffix in kind])]
    patterns = ["*/" * depth + index for depth in range(1, 5) for index in _INDEXES]
    found = kinds + [[file.parents[1]] for pattern in patterns for file in path.glob(pattern)]
    if not found and (tables := [one for one in entries if one.suffix.lower() == ".parquet"]):
        found = [tables]
    if not found:
        raise InputError(
            f"Cannot read {path}. It has neither LeRobot's meta/info.json, nor Minari's "
            "data/metadata.json, nor HDF5, NPZ, Parquet or CSV files."
        )
    if len(found) > 1:
        choices = sorted(str(files[0].relative_to(path)) for files in found)
        raise InputError(f"{path} holds several datasets or kinds of log. Choose: {choices[:20]}.")
    return sorted((inside(path, one) for one in found[0]), key=lambda one: natural_order(one.name))


def _downloaded(repo_id: Path) -> Path:
    """The folder in which LeRobot keeps the dataset of this id, such as `user/name`."""
    places = hub.cached_folders(repo_id.as_posix())
    found = [place for place in places if (place / _INDEXES[0]).is_file()]
    if not found:
        raise InputError(f"{repo_id} does not exist.")
    if len(found) > 1:
        raise InputError(
            f"LeRobot has several copies of {repo_id}. Choose: {list(map(str, found))}."
        )
    return found[0]


def _read_one(path: Path, columns: Columns) -> Episodes:
    try:
        with needs_data_extra(f"Reading {path}"):
            episodes = _read(path, columns)
    except InputError as error:
        raise InputError(f"Cannot read {path}. {_pointer_advice(path) or error}") from error
    except (GaingymError, PermissionError):
        raise
    except Exception as error:
        # Five libraries parse these files, and each fails on a broken one in several ways.
        cause = f"It is truncated or damaged: {type(error).__name__}: {str(error).strip()!r}"
        raise InputError(f"Cannot read {path}. {_pointer_advice(path) or cause}") from error
    if episodes.metadata.task is None and not (path / SIDECAR).is_file():
        return episodes
    ignored = [entry.name for entry in fields(Columns) if entry.name not in _UNITS]
    if episodes.metadata.task is not None:
        ignored += _UNITS
    elif columns.unit:
        units = said(episodes.metadata.joint_names, (), columns)
        episodes = episodes.described(position_units=tuple(units))
    if given := [name for name in ignored if getattr(columns, name) != getattr(Columns(), name)]:
        note = f"gaingym wrote this dataset, so these options do not apply: {', '.join(given)}."
        return replace(episodes, notes=(*episodes.notes, note))
    return episodes


def _pointer_advice(path: Path) -> str | None:
    for file in [*path.glob("data/**/*"), *path.glob("meta/info.json")] or [path]:
        with suppress(OSError, InputError):
            if file.is_file():
                with inside(path, file).open("rb") as opened:
                    if opened.read(len(_POINTER)) == _POINTER:
                        return f"{file.name} is a Git LFS pointer. Run `git lfs pull` in its clone."
    return None


@contextmanager
def needs_data_extra(job: str) -> Iterator[None]:
    """Turn the failed import of a format's library into advice."""
    try:
        yield
    except ImportError as error:
        # Minari raises an ImportError of its own from the real one.
        name = error.name or getattr(error.__context__, "name", None) or ""
        if name.partition(".")[0] not in OPTIONAL:
            raise
        raise missing_extra(f"{job} needs {name.partition('.')[0]}", "data") from error


def _read(path: Path, columns: Columns) -> Episodes:
    suffix = path.suffix.lower()
    if (path / "meta/info.json").is_file():
        from gaingym.data.formats.lerobot.reading import read_lerobot

        return read_lerobot(path, columns)
    if (path / "data/metadata.json").is_file():
        from gaingym.data.formats.minari import read_minari

        return read_minari(path, columns)
    one_episode = bool(_EPISODE_FILE.fullmatch(path.stem))
    if suffix in (".hdf5", ".h5"):
        from gaingym.data.formats.hdf5 import read_hdf5

        return read_hdf5(path, columns, one_episode)
    if suffix in (".csv", ".tsv", ".txt", ".log"):
        from gaingym.data.formats.csv import read_csv

        return read_csv(path, columns, one_episode)
    if suffix == ".npz":
        return _read_npz(path, columns, one_episode)
    if suffix == ".parquet":
        from gaingym.data.formats.arrow import files_table

        return assemble([replace(files_table([path], "parquet"), one_episode=one_episode)], columns)
    raise InputError(
        "Expected a LeRobot or Minari folder, or a file ending in .hdf5, .h5, .npz, .parquet, "
        ".csv, .tsv, .txt or .log."
    )


def _read_npz(path: Path, columns: Columns, one_episode: bool) -> Episodes:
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
    return assemble([Table(names, load, one_episode=one_episode)], columns)
