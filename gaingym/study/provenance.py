"""The code behind a result: hashes of source files, and versions of installed packages."""

import importlib
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from gaingym.files import digest

_PACKAGES = (
    "mujoco", "numpy", "scipy", "gymnasium", "torch", "stable_baselines3", "imitation", "lerobot",
)  # fmt: skip
SHIPPED_CODE = {"gaingym", "gaingym_baselines", *_PACKAGES}
"""The packages whose inputs are all covered by a cell's key."""
_loaded: dict[str, str] = {}
"""The hash of each module's source when this process first used it."""


def code_behind(module: str | None = None) -> dict[str, str]:
    """A hash or version for gaingym, its libraries, and the file or package of `module`.

    A module that was edited since this process imported it is unloaded. Otherwise a notebook would
    run the old code and store its results under the new hash.
    """
    name = (module or "gaingym").partition(".")[0]
    if name == "gaingym":
        return _our_code()
    code = digest(*_sources(name, "*.py"))
    if _loaded.get(name, code) != code and name != "__main__":
        for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[loaded]
    _loaded[name] = code
    return {name: code} | _our_code()


@cache
def _our_code() -> dict[str, str]:
    versions = {
        "gaingym": digest(*_sources("gaingym", "*.py"), *_sources("gaingym_assets", "*.xml"))
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def loaded_versions() -> dict[str, str]:
    """The versions of Python, gaingym, and the libraries that this process has imported."""
    versions = {name: version for name, version in _our_code().items() if name in sys.modules}
    return versions | {"python": sys.version.split()[0], "gaingym": metadata.version("gaingym")}


def _sources(name: str, pattern: str) -> list[bytes]:
    """The content of a module's file, or of a package's files that match `pattern`."""
    module = importlib.import_module(name)
    if folders := getattr(module, "__path__", None):
        paths = [path for folder in folders for path in sorted(Path(folder).rglob(pattern))]
        return [path.read_bytes() for path in paths]
    path = Path(getattr(module, "__file__", None) or "")  # a notebook has no file
    return [path.read_bytes()] if path.is_file() else []
