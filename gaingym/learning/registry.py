"""Find learners, by entry point or as `module:name`, and check their settings."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from gaingym.errors import InputError, MissingDependencyError, unknown_name
from gaingym.learning.job import Learner
from gaingym.seeding import seeded

EXPERT = "expert"
GROUP = "gaingym.learners"


def import_named(name: str) -> Callable[..., Any]:
    """The function `module:name`. As with `python -m`, the module may be in the current folder."""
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
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"Cannot load {name!r}: {type(error).__name__}: {error}") from None
    if here.is_file() and (taken := _another_file(loaded, here)):
        raise InputError(f"{module!r} may mean ./{here} or {taken}. Rename one of them.")
    if not callable(found):
        raise InputError(f"{name!r} is not a function.")
    return found


def _another_file(module: object, path: Path) -> str | None:
    """The module's file, unless that is `path`."""
    file = getattr(module, "__file__", None)
    return file if file and Path(file).resolve() != path.resolve() else None


def learner_module(name: str) -> str | None:
    """The module that a learner's name leads to, once it is known to load. The expert has none."""
    if name == EXPERT:
        return None
    find_learner(name)
    return name.partition(":")[0] if ":" in name else entry_points(group=GROUP)[name].module


def find_learner(name: str) -> Learner:
    """The learner's function. Raises `MissingDependencyError` if it cannot run here."""
    if ":" in name:
        return import_named(name)
    known = entry_points(group=GROUP)
    if name not in known.names:
        raise unknown_name("learner", name, {EXPERT, *known.names})
    try:
        return known[name].load()
    except MissingDependencyError:
        raise
    except ImportError as error:
        raise MissingDependencyError(f"The learner {name!r} cannot be imported: {error}") from None


def setting_names(name: str) -> list[str]:
    """The keyword arguments of a learner, after the job."""
    return [] if name == EXPERT else list(inspect.signature(find_learner(name)).parameters)[1:]


def check_settings(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, each checked against the annotation of the learner's argument of that name."""
    valid = setting_names(name)
    checked = {}
    for key, value in given.items():
        if key not in valid:
            raise unknown_name(f"setting of {name}", key, valid)
        hint = get_type_hints(find_learner(name), include_extras=True).get(key, Any)
        try:
            checked[key] = TypeAdapter(hint).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name}.{key} = {value!r}: {error.errors()[0]['msg']}.") from None
    return checked
