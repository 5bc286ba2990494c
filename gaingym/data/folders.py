"""A dataset's folder: read nothing outside it, and write all of it or none."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gaingym.errors import InputError

STAMP = "gaingym.json"


def inside(root: Path, path: Path) -> Path:
    """`path`, unless a link takes it out of the dataset's folder."""
    resolved = path.resolve()
    # The Hugging Face cache keeps a snapshot's files as links into the repository's blobs.
    snapshot = root.resolve().parent
    in_cache = snapshot.name == "snapshots" and resolved.parent == snapshot.parent / "blobs"
    if not (in_cache or resolved.is_relative_to(root.resolve())):
        raise InputError(f"{str(path.relative_to(root))!r} leads outside the dataset's folder.")
    return path


def read_json(root: Path, name: str) -> dict[str, Any]:
    """A JSON object in the dataset's folder."""
    try:
        content = json.loads(inside(root, root / name).read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"{name} is truncated or damaged: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{name} does not hold a JSON object.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Strict JSON, making the folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Refuse a place that is taken. Even when asked, replace only a dataset that gaingym wrote."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / STAMP).is_file():
        raise InputError(f"{path} exists and is not a dataset that gaingym wrote. Choose another.")
    if others := sorted({entry.name for entry in path.iterdir()} - {STAMP, "data", "meta"}):
        raise InputError(f"{path} holds a dataset and also {others}. Choose another folder.")
    if not overwrite:
        raise InputError(f"{path} already holds a dataset. Pass --overwrite to replace it.")


@contextmanager
def staged(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """An empty folder that becomes `path` once the block has finished, and vanishes otherwise."""
    check_destination(path, overwrite=overwrite)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        check_destination(path, overwrite=overwrite)
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
