"""A dataset's folder: read nothing outside it, and replace only one that gaingym wrote."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gaingym.data.table import natural_order
from gaingym.errors import InputError
from gaingym.files import file_digest, read_object
from gaingym.output import RECORD, read_record
from gaingym.sim.servo import FILE as SERVO_FILE

SIDECAR = "gaingym.json"
# All that gaingym writes beside the sidecar, in each format. The first file counts the episodes.
_LAYOUTS = (
    ("data/metadata.json", "data/main_data.hdf5"),
    (
        "meta/info.json",
        "meta/stats.json",
        "meta/tasks.parquet",
        "meta/episodes/chunk-000/file-000.parquet",
        "data/chunk-000/file-000.parquet",
    ),
)
_MOST_NAMED = 10


def inside(root: Path, path: Path) -> Path:
    """`path`, unless a link takes it out of the dataset's folder."""
    resolved = path.resolve()
    if not (resolved.is_relative_to(root.resolve()) or _cached(root.resolve(), resolved)):
        raise InputError(f"{str(path.relative_to(root))!r} leads outside the dataset's folder.")
    return path


def files_in(root: Path, pattern: str) -> list[Path]:
    """Found by listing, as the path templates in a dataset's metadata could point anywhere."""
    found = sorted(root.glob(pattern), key=lambda path: natural_order(str(path)))
    return [inside(root, path) for path in found]


def _cached(root: Path, file: Path) -> bool:
    """Hugging Face's cache links a snapshot's files to blobs: the repository's, or shared ones."""
    repositories = [folder.parent for folder in root.parents if folder.name == "snapshots"]
    return any(
        file.parent == repository / "blobs"
        or ("--" in repository.name and file.is_relative_to(repository.parent / "blobs"))
        for repository in repositories
    )


def unchanging(path: Path) -> Callable[[], Path]:
    """Gives `path` for a later read, unless another file has taken its place by then."""

    def identity() -> tuple[int, int] | None:
        return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None

    def checked() -> Path:
        if identity() != first:
            raise InputError(f"{path} has changed since it was opened. Read the dataset again.")
        return path

    path = path.absolute()
    first = identity()
    return checked


def read_json(root: Path, name: str) -> dict[str, Any]:
    """A JSON object in the dataset's folder."""
    return read_object(inside(root, root / name))


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Strict JSON, making the folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Refuse a place that is taken. Even when asked, replace only files that gaingym wrote."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    record = read_record(path) if path.is_dir() else {}
    if "meta/info.json" in record:
        _check_no_others(path, [RECORD, *record])
        present = [name for name in record if (path / name).is_file()]
        if edited := [name for name in present if file_digest(path / name) != record[name]]:
            raise InputError(f"Another tool changed {path / edited[0]}. Choose another folder.")
    else:
        _check_sidecar(path)
    if not overwrite:
        raise InputError(f"{path} already holds a dataset. Pass --overwrite to replace it.")


def _json_or_nothing(root: Path, name: str) -> dict[str, Any]:
    try:
        return read_json(root, name) if (root / name).is_file() else {}
    except ValueError:
        return {}


def _layout(root: Path) -> tuple[str, ...]:
    """The files of the format that `root` comes closest to."""
    return max(_LAYOUTS, key=lambda names: sum((root / name).is_file() for name in names))


def _check_sidecar(path: Path) -> None:
    """Refuse a folder that is not just the dataset that its gaingym.json describes."""
    sidecar = _json_or_nothing(path, SIDECAR)
    if sidecar.get("version") != 1 or not isinstance(sidecar.get("endings"), list):
        raise InputError(f"{path} exists and is not a dataset that gaingym wrote. Choose another.")
    names = [SIDECAR, *_layout(path)]
    if "servo" in (sidecar.get("metadata") or {}).get("env_kwargs", ()):
        names.append(SERVO_FILE)
    _check_no_others(path, names)
    # Minari and LeRobot can add episodes to our files.
    index, written = _layout(path)[0], len(sidecar["endings"])
    if (count := _json_or_nothing(path, index).get("total_episodes", written)) != written:
        raise InputError(
            f"Another tool changed {path}: {index} counts {count!r} episodes, and gaingym wrote "
            f"{written}. Choose another folder."
        )


def _check_no_others(root: Path, names: list[str]) -> None:
    """Refuse a folder that holds anything but these files. gaingym writes no links."""
    files = {root / name for name in names}
    folders = {parent for file in files for parent in file.parents}

    def search(folder: Path) -> Iterator[str]:
        for entry in sorted(folder.iterdir()):
            if entry.is_symlink() or entry not in (folders if entry.is_dir() else files):
                yield entry.relative_to(root).as_posix()
            elif entry.is_dir():
                yield from search(entry)

    if others := list(search(root)):
        more = f" and {len(others) - _MOST_NAMED:,} more" if others[_MOST_NAMED:] else ""
        raise InputError(
            f"{root} holds a dataset and also {others[:_MOST_NAMED]}{more}, which are no part "
            "of it. Move them out, or choose another folder."
        )
