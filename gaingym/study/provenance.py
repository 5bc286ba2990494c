"""Which code makes a result: hashes of source files, and versions of installed packages."""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    "mujoco", "numpy", "scipy", "gymnasium", "torch", "stable_baselines3", "imitation", "lerobot",
)  # fmt: skip
SHIPPED_CODE = {"gaingym", "gaingym_baselines", *_PACKAGES}
"""The code that reads nothing but what a cell's key covers."""
_loaded: dict[str, str] = {}
"""The hash of each module's source when this process first used it."""


def code_behind(module: str | None = None) -> dict[str, str]:
    """A hash or version for gaingym, its libraries, and the file or package of a loaded `module`.

    One that was edited since this process used it is unloaded, so that the next import gives the
    code that was hashed.
    """
    name = (module or "gaingym").partition(".")[0]
    if name == "gaingym":
        return _our_code()
    code = _hash(_sources(name, "*.py"))
    if _loaded.get(name, code) != code and name != "__main__":
        for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[loaded]
    _loaded[name] = code
    return {name: code} | _our_code()


@cache
def _our_code() -> dict[str, str]:
    found = {"gaingym": _hash([*_sources("gaingym", "*.py"), *_sources("gaingym_assets", "*.xml")])}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def files_named(values: Iterable[Any]) -> dict[str, str]:
    """A hash of each file that is named among a task's or a learner's own settings."""
    found = {}
    for name in values:
        if isinstance(name, str) and os.path.isfile(name):
            with open(name, "rb") as file:
                found[f"file {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found


def _sources(name: str, pattern: str) -> list[Path]:
    """A package's files that match `pattern`, or a module's one file. A notebook has none."""
    module = importlib.import_module(name)
    if folders := getattr(module, "__path__", None):
        return [path for folder in folders for path in sorted(Path(folder).rglob(pattern))]
    path = Path(getattr(module, "__file__", None) or "")
    return [path] if path.is_file() else []


def _hash(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()[:16]
