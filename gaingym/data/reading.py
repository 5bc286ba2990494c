"""Open a dataset or a log, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from gaingym.data.columns import Columns, Table
from gaingym.data.episodes import Episodes
from gaingym.data.folders import SIDECAR
from gaingym.data.logs import assemble
from gaingym.errors import GaingymError, InputError, missing_extra

OPTIONAL = ("pyarrow", "h5py", "minari", "PIL")


def read(path: str | os.PathLike[str], columns: Columns | None = None) -> Episodes:
    """Read a LeRobot or Minari folder, or an HDF5, NPZ, CSV or TSV file.

    `columns` says how to read data from elsewhere; a dataset that gaingym wrote needs none.
    Nothing is unpickled, and nothing outside the file or folder is opened.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        with needs_data_extra(f"Reading {path}"):
            episodes = _read(path, columns or Columns())
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from error
    except (GaingymError, PermissionError):
        raise
    except Exception as error:
        # Five libraries parse these files, and each fails on a broken one in several ways.
        raise InputError(
            f"Cannot read {path}. It is truncated or damaged: {type(error).__name__}: "
            f"{str(error).strip()!r}"
        ) from error
    if (path / SIDECAR).is_file() and columns and _column_choices(columns) != _column_choices(None):
        note = "gaingym wrote this dataset, so the options for columns, time and mode do not apply."
        return replace(episodes, notes=(*episodes.notes, note))
    return episodes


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


def _read(path: Path, columns: Columns) -> Episodes:
    suffix = path.suffix.lower()
    if (path / "meta/info.json").is_file():
        from gaingym.data.formats.lerobot import read_lerobot

        return read_lerobot(path, columns)
    if (path / "data/metadata.json").is_file():
        from gaingym.data.formats.minari import read_minari

        return read_minari(path, columns)
    if path.is_dir():
        raise InputError("It has neither LeRobot's meta/info.json nor Minari's data/metadata.json.")
    if suffix in (".hdf5", ".h5"):
        from gaingym.data.formats.hdf5 import read_hdf5

        return read_hdf5(path, columns)
    if suffix in (".csv", ".tsv", ".txt"):
        from gaingym.data.formats.csv import read_csv

        return read_csv(path, columns)
    if suffix == ".npz":
        return _read_npz(path, columns)
    raise InputError(
        "Expected a LeRobot or Minari folder, or a file ending in .hdf5, .h5, .npz, .csv, .tsv "
        "or .txt."
    )


def _read_npz(path: Path, columns: Columns) -> Episodes:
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

        return assemble([Table(arrays.files, load)], columns)
