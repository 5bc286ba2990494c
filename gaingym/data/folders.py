"""Dataset folders: read nothing outside them, and replace only those that gaingym wrote."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gaingym.data.source_table import natural_order
from gaingym.errors import InputError
from gaingym.files import file_digest, read_object
from gaingym.output import RECORD, read_record
from gaingym.sim.servo import FILE as SERVO_FILE

SIDECAR = "gaingym.json"
# The files that gaingym writes beside the sidecar for Minari and for LeRobot; the first counts the
# episodes. Any other dataset that gaingym writes carries a record of its files instead.
_FIXED_LAYOUTS = (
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
_EPISODE_FILE = re.compile(r"(?:episode|demo)[_-]?([0-9]{1,9})", re.IGNORECASE)


def episode_number(path: Path) -> int | None:
    """The N of a file named episode_N or demo_N."""
    match = _EPISODE_FILE.fullmatch(path.stem)
    return int(match[1]) if match else None


def is_episode_file(path: Path) -> bool:
    """Whether the file's name says that it holds a single episode."""
    return episode_number(path) is not None


def inside(root: Path, path: Path) -> Path:
    """Return `path`, or raise an error if a link leads it out of the dataset's folder."""
    resolved = path.resolve()
    if not (resolved.is_relative_to(root.resolve()) or _is_hub_blob(root.resolve(), resolved)):
        raise InputError(f"{str(path.relative_to(root))!r} leads outside the dataset's folder.")
    return path


def files_in(root: Path, pattern: str) -> list[Path]:
    """List files by pattern, since the path templates in metadata could point anywhere."""
    paths = sorted(root.glob(pattern), key=lambda path: natural_order(str(path)))
    return [inside(root, path) for path in paths]


def _is_hub_blob(root: Path, file: Path) -> bool:
    """Hugging Face's cache links a snapshot's files to blobs: the repository's, or shared ones."""
    repositories = [folder.parent for folder in root.parents if folder.name == "snapshots"]
    return any(
        file.parent == repository / "blobs"
        or ("--" in repository.name and file.is_relative_to(repository.parent / "blobs"))
        for repository in repositories
    )


def unchanging(path: Path) -> Callable[[], Path]:
    """A function that returns `path` for a later read, or raises if the file has changed."""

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
    """Write strict JSON, creating the folder if needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Refuse an occupied path. Even with `overwrite`, allow only files that gaingym wrote."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    record = read_record(path) if path.is_dir() else {}
    if record.keys() & {SIDECAR, "meta/info.json", "data/metadata.json"}:  # ours, or a copy
        _check_no_others(path, [RECORD, *record])
        present = [name for name in record if (path / name).is_file()]
        if edited := [name for name in present if file_digest(path / name) != record[name]]:
            raise InputError(f"Another tool changed {path / edited[0]}. Choose another folder.")
    else:
        _check_sidecar(path)
    if not overwrite:
        raise InputError(f"{path} already holds a dataset. Pass --overwrite to replace it.")


def check_apart(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output folder that is, contains or lies in one of the inputs."""
    for source in map(Path.resolve, inputs):
        if out.resolve().is_relative_to(source) or source.is_relative_to(out.resolve()):
            raise InputError(
                "--out is the demonstrations' own folder, or overlaps it. Choose another."
            )


def has_fixed_layout(root: Path) -> bool:
    """Whether `check_destination` recognises this new dataset without a record of its files."""
    return any(all((root / name).is_file() for name in names) for names in _FIXED_LAYOUTS)


def _json_or_nothing(root: Path, name: str) -> dict[str, Any]:
    try:
        return read_json(root, name) if (root / name).is_file() else {}
    except ValueError:
        return {}


def _check_sidecar(path: Path) -> None:
    """Refuse a folder that is not just the dataset that its gaingym.json describes."""
    sidecar = _json_or_nothing(path, SIDECAR)
    if sidecar.get("version") != 1 or not isinstance(sidecar.get("endings"), list):
        raise InputError(f"{path} exists and is not a dataset that gaingym wrote. Choose another.")
    layout = max(_FIXED_LAYOUTS, key=lambda names: sum((path / name).is_file() for name in names))
    names = [SIDECAR, *layout]
    if "servo" in (sidecar.get("metadata") or {}).get("env_kwargs", ()):
        names.append(SERVO_FILE)
    _check_no_others(path, names)
    # Minari and LeRobot can append episodes to these files.
    index, written = layout[0], len(sidecar["endings"])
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
        more = f" and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
        raise InputError(
            f"{root} holds a dataset and also {others[:_MOST_NAMED]}{more}, which are not part "
            "of it. Move them out, or choose another folder."
        )
