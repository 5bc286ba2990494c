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
    """For a process of our own: spare it the collector's passes over the objects of large modules.

    With torch they take a second as it is imported, and two more at exit.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def look_beside(folder: Path) -> None:
    """Also find modules in this folder, in place of the one given last."""
    for old in _beside:
        with suppress(ValueError):
            sys.path.remove(str(old))
    _beside[:] = [] if folder.resolve() == Path.cwd() else [folder.resolve()]
    sys.path.extend(map(str, _beside))


def folders_beside() -> list[Path]:
    """The folder given last to `look_beside`, unless it is the current one or has no modules."""
    return [folder for folder in _beside if any(folder.rglob("*.py"))]


def import_named(name: str) -> Callable[..., Any]:
    """The function or class. As with `python -m`, the module may be in the current folder."""
    module, _, attribute = name.partition(":")
    here = Path(f"{module}.py")
    if "" not in sys.path:
        sys.path.append("")
    if here.is_file() and _another_file(sys.modules.get(module), here):
        # One of that name may be left from an earlier current folder.
        spec = PathFinder.find_spec(module)
        if spec is not None and here.samefile(spec.origin or ""):
            del sys.modules[module]
    try:
        # Whatever the module draws as it loads is then the same in every process.
        with nullcontext() if module in sys.modules else seeded(0):
            loaded = importlib.import_module(module)
        found = getattr(loaded, attribute)
    except ModuleNotFoundError as error:
        hint = " Run from its folder, or put that on PYTHONPATH." * (error.name == module)
        raise InputError(f"Cannot load {name!r}: {error}.{hint}") from None
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"Cannot load {name!r}: {type(error).__name__}: {error}") from None
    others = [_another_file(loaded, here), *(f / here for f in _beside if (f / here).is_file())]
    if here.is_file() and (other := next(filter(None, others), None)):
        raise InputError(f"{module!r} may mean ./{here} or {other}. Rename one of them.")
    if not callable(found):
        raise InputError(f"{name!r} is neither a function nor a class.")
    return found


def _another_file(module: object, path: Path) -> str | None:
    """The module's file, unless that is `path`."""
    file = getattr(module, "__file__", None)
    return file if file and Path(file).resolve() != path.resolve() else None
