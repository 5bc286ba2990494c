"""Atomic file writes, hashes, and array archives that need no pickle."""

import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one step, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def digest(*parts: bytes | Array) -> str:
    """A short hash of some bytes and arrays."""
    return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The `digest` of a file of any size."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def read_object(path: Path) -> dict[str, Any]:
    """The JSON object in a file."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is truncated or damaged, and not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object.")
    return content


def pack(kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """An NPZ archive of `arrays`, with `header` as JSON in the array `header`."""
    text = json.dumps({"format": kind, "version": version, **header})
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=np.array(text), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpack(
    source: Path | bytes, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Read the header and arrays of a `pack` archive of this kind, up to this version."""
    if isinstance(source, Path):
        path, content = str(source), source.read_bytes()
    else:
        path, content = "This", source
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays.pop("header")))
        stored_kind, stored_version = header["format"], header["version"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a {kind} file, or is damaged.") from None
    if stored_kind != kind:
        raise InputError(f"{path} is a {stored_kind} file, not a {kind} file.")
    check_version(path, stored_version, version)
    return header, arrays


def check_version(file: Path | str, found: object, newest: int) -> None:
    """Raise unless this gaingym reads the format version that a stored file states."""
    if found not in range(1, newest + 1):
        raise InputError(
            f"{file} has format version {found!r}, and this gaingym reads up to {newest}. "
            "Upgrade gaingym."
        )
