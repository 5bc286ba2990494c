"""Open a dataset or a log, whatever its format."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from gaingym.data.columns import Columns
from gaingym.data.episodes import Episodes
from gaingym.data.folders import SIDECAR, inside
from gaingym.data.logs import assemble, join
from gaingym.data.table import Table, natural_order
from gaingym.data.units import calibrated
from gaingym.errors import GaingymError, InputError, missing_extra

OPTIONAL = ("pyarrow", "h5py", "minari", "PIL")
_INDEXES = ("meta/info.json", "data/metadata.json")  # LeRobot's and Minari's
_KINDS = ((".hdf5", ".h5"), (".npz",), (".csv", ".tsv"))  # of which a folder may hold one
_EPISODE_FILE = re.compile(r"(?:episode|demo)[_-]?([0-9]{1,9})", re.IGNORECASE)
_POINTER = b"version https://git-lfs"

Location = str | os.PathLike[str]


def read(
    path: Location | Sequence[Location], columns: Columns | None = None, images: bool = True
) -> Episodes:
    """Read a LeRobot or Minari folder, an HDF5, NPZ, CSV or TSV file, or a list or folder of those.

    `columns` says how to read data from elsewhere; a dataset that gaingym wrote needs none.
    Such a dataset's `images` are loaded too, unless that is false.
    Nothing is unpickled, and nothing outside the file or folder is opened.
    """
    given = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
    paths = [source for one in given for source in sources(one)]
    if not paths:
        raise InputError("Name a dataset or a log to read.")
    if len({one.resolve() for one in given}) < len(given):
        raise InputError(f"Expected each log once, got {list(map(str, given))}.")
    parts = [_read_one(one, columns or Columns(), images) for one in paths]
    episodes = parts[0] if len(parts) == 1 else join(parts, list(map(str, paths)))
    numbers = {int(found[1]) for one in paths if (found := _EPISODE_FILE.fullmatch(one.stem))}
    if numbers and given[0].is_dir() and (lost := max(numbers) - min(numbers) + 1 - len(numbers)):
        return replace(episodes, notes=(*episodes.notes, f"{lost} episode file(s) are missing."))
    return episodes


def sources(path: Path) -> list[Path]:
    """The dataset or the log files that `path` is or holds."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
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
    if not found:
        raise InputError(
            f"Cannot read {path}. It has neither LeRobot's meta/info.json, nor Minari's "
            "data/metadata.json, nor HDF5, NPZ or CSV files."
        )
    if len(found) > 1:
        choices = sorted(str(files[0].relative_to(path)) for files in found)
        raise InputError(f"{path} holds several datasets or kinds of log. Choose: {choices[:20]}.")
    return sorted((inside(path, one) for one in found[0]), key=lambda one: natural_order(one.name))


def _read_one(path: Path, columns: Columns, images: bool) -> Episodes:
    try:
        with needs_data_extra(f"Reading {path}"):
            episodes = _read(path, columns, images)
        if episodes.metadata.task is None and not (path / SIDECAR).is_file():
            return calibrated(episodes, columns)
    except InputError as error:
        raise InputError(f"Cannot read {path}. {_pointer_advice(path) or error}") from error
    except (GaingymError, PermissionError):
        raise
    except Exception as error:
        # Five libraries parse these files, and each fails on a broken one in several ways.
        cause = f"It is truncated or damaged: {type(error).__name__}: {str(error).strip()!r}"
        raise InputError(f"Cannot read {path}. {_pointer_advice(path) or cause}") from error
    if _column_choices(columns) != _column_choices(None):
        note = "gaingym wrote this dataset, so the options for columns, time and mode do not apply."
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


def _column_choices(columns: Columns | None) -> list[object]:
    # A command's options are a subclass, with more fields.
    return [getattr(columns or Columns(), entry.name) for entry in fields(Columns)]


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


def _read(path: Path, columns: Columns, images: bool) -> Episodes:
    suffix = path.suffix.lower()
    if (path / "meta/info.json").is_file():
        from gaingym.data.formats.lerobot import read_lerobot

        return read_lerobot(path, columns, images)
    if (path / "data/metadata.json").is_file():
        from gaingym.data.formats.minari import read_minari

        return read_minari(path, columns, images)
    one_episode = bool(_EPISODE_FILE.fullmatch(path.stem))
    if suffix in (".hdf5", ".h5"):
        from gaingym.data.formats.hdf5 import read_hdf5

        return read_hdf5(path, columns, one_episode)
    if suffix in (".csv", ".tsv", ".txt", ".log"):
        from gaingym.data.formats.csv import read_csv

        return read_csv(path, columns, one_episode)
    if suffix == ".npz":
        return _read_npz(path, columns, one_episode)
    raise InputError(
        "Expected a LeRobot or Minari folder, or a file ending in .hdf5, .h5, .npz, .csv, .tsv, "
        ".txt or .log."
    )


def _read_npz(path: Path, columns: Columns, one_episode: bool) -> Episodes:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:

        def load(name: str) -> np.ndarray:
            try:
                return arrays[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"The array {name!r} is pickled, and pickles are never loaded. Save plain "
                    "arrays of numbers, with an 'episode' array to mark the episodes."
                ) from error

        return assemble([Table(arrays.files, load, one_episode=one_episode)], columns)
