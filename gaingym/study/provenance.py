"""Which code makes a result: hashes of source files, and versions of installed packages."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import marshal
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

_OURS = ("gaingym", "gaingym_assets")
_PHYSICS = ("mujoco", "numpy", "scipy", "gymnasium")
_loaded: dict[str, str] = {}
"""The hash of each module's source when this process first used it."""


def code_behind(module: str | None = None) -> dict[str, str]:
    """A hash or version for gaingym, the physics, and `module` with all that it imports.

    Source that was edited since this process used it is unloaded, so that the next import gives
    the code that was hashed.
    """
    found = {} if module is None else _imported_by(module.partition(".")[0])
    if any(_loaded.get(name, code) != code for name, code in found.items()):
        editable = {name for name in found if name != "__main__" and not _version(name)}
        for name in [name for name in sys.modules if name.partition(".")[0] in editable]:
            del sys.modules[name]
    _loaded.update(found)
    return found | _our_code()


@cache
def _our_code() -> dict[str, str]:
    source, assets = (Path(str(importlib.import_module(name).__file__)).parent for name in _OURS)
    files = [*sorted(source.rglob("*.py")), *sorted(assets.rglob("*.xml"))]
    return {"gaingym": _hash(files)} | {name: metadata.version(name) for name in _PHYSICS}


def files_named(values: Iterable[Any]) -> dict[str, str]:
    """A hash of each file that is named among a task's or a learner's own settings."""
    found = {}
    for name in values:
        if isinstance(name, str) and os.path.isfile(name):
            with open(name, "rb") as file:
                found[f"file {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found


def _hash(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()[:16]


def _imported_by(module: str) -> dict[str, str]:
    found: dict[str, str] = {}
    waiting = [(module, Path.cwd())]
    while waiting:
        name, near = waiting.pop()
        if name in found or name in _OURS or name in sys.stdlib_module_names:
            continue
        if version := _version(name):
            found[name] = version
        elif files := _source_files(name, near):
            found[name] = _hash(files)
            waiting += [(other, path.parent) for path in files for other in _imports(path)]
        elif name == "__main__":  # a notebook, which has no file
            functions = filter(inspect.isfunction, vars(sys.modules[name]).values())
            code = [f.__code__ for f in functions if f.__module__ == name]
            found[name] = hashlib.sha256(marshal.dumps(code, 2)).hexdigest()[:16]
    return found


def _spec(name: str) -> Any:
    module = sys.modules.get(name)
    return getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)


def _source_files(name: str, near: Path) -> list[Path]:
    if folders := getattr(_spec(name), "submodule_search_locations", None):
        return [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    origin = getattr(sys.modules.get(name), "__file__", getattr(_spec(name), "origin", None))
    path = Path(origin or near / f"{name}.py")
    return [path] if path.is_file() else []


def _imports(path: Path) -> Iterator[str]:
    """Top-level modules that a file imports anywhere, or names in text and has beside it."""
    imported, texts = _parse(path.read_bytes())
    yield from imported
    if not path.with_name("__init__.py").exists():
        yield from (text for text in texts if path.with_name(f"{text}.py").is_file())


@lru_cache(maxsize=1024)
def _parse(source: bytes) -> tuple[set[str], set[str]]:
    imported, texts = set(), set()
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # a compiled module, or a file that nothing imports
        nodes = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imported.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value.partition(":")[0][:100])
    return imported, set(filter(str.isidentifier, texts))


def _version(name: str) -> str:
    """The version of a module from a package index. Any other can change under one version."""
    spec = _spec(name)
    places = getattr(spec, "submodule_search_locations", None) or [getattr(spec, "origin", None)]
    folders = {part for place in places for part in Path(place or "").parts}
    return _installed_version(name) if folders & {"site-packages", "dist-packages"} else ""


@cache
def _installed_version(module: str) -> str:
    # Most packages have their module's name, and searching them all takes a second.
    found = list(metadata.distributions(name=module))
    found = found or [metadata.distribution(name) for name in _packages().get(module, ())]
    # conda builds each package from a folder, and leaves that on record.
    by_pip = [one for one in found if (one.read_text("INSTALLER") or "").strip() != "conda"]
    origins = [package.read_text("direct_url.json") or "" for package in by_pip]
    if any('"dir_info"' in origin or '"vcs_info"' in origin for origin in origins):
        return ""
    return " ".join(package.version for package in found)


_packages = cache(metadata.packages_distributions)
