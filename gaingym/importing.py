"""Import what a user names as `module:name`."""

import atexit
import gc
import importlib
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from gaingym.errors import InputError
from gaingym.seeding import seeded

_beside: list[Path] = []


def import_quickly() -> None:
    """Reduce garbage collection over large modules. Call this only in gaingym's own processes.

    With torch, collection takes a second during the import, and two more at exit.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def look_beside(folder: Path) -> None:
    """Add this folder to the import path, in place of the folder of the previous call."""
    for old in _beside:
        with suppress(ValueError):
            sys.path.remove(str(old))
    _beside.clear()
    folder = folder.resolve()
    if folder != Path.cwd():
        _beside.append(folder)
        sys.path.append(str(folder))


def folders_beside() -> list[Path]:
    """The folder given last to `look_beside`, unless it is the current one or has no modules."""
    return [folder for folder in _beside if any(folder.rglob("*.py"))]


def import_named(name: str) -> Callable[..., Any]:
    """Import `module:name`. As with `python -m`, the module may be in the current folder."""
    module, _, attribute = name.partition(":")
    here = Path(f"{module}.py")
    if "" not in sys.path:
        sys.path.append("")
    if here.is_file() and _another_file(sys.modules.get(module), here):
        # A module of that name may be left from an earlier working directory.
        spec = PathFinder.find_spec(module)
        if spec is not None and here.samefile(spec.origin or ""):
            del sys.modules[module]
    try:
        # Random numbers that the module draws on import are then the same in every process.
        with nullcontext() if module in sys.modules else seeded(0):
            loaded = importlib.import_module(module)
        imported = getattr(loaded, attribute)
    except ModuleNotFoundError as error:
        message = f"Cannot load {name!r}: {error}."
        if error.name == module:
            message += " Run from its folder, or put that on PYTHONPATH."
        raise InputError(message) from None
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"Cannot load {name!r}: {type(error).__name__}: {error}") from None
    if here.is_file() and (other := _namesake(loaded, here)):
        raise InputError(f"{module!r} may mean ./{here} or {other}. Rename one of them.")
    if not callable(imported):
        raise InputError(f"{name!r} is neither a function nor a class.")
    return imported


def _namesake(module: object, here: Path) -> str | None:
    """Another file that the name of the module `here`, in the current folder, may also mean."""
    if file := _another_file(module, here):
        return file
    for folder in _beside:
        if (folder / here).is_file():
            return str(folder / here)
    return None


def _another_file(module: object, path: Path) -> str | None:
    """The module's file, unless that is `path`."""
    file = getattr(module, "__file__", None)
    return file if file and Path(file).resolve() != path.resolve() else None
