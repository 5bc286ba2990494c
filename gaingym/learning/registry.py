"""Find learners, by entry point or as `module:name`, and check their settings."""

import inspect
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from gaingym.checks import choice
from gaingym.errors import InputError, MissingDependencyError, unknown_name
from gaingym.importing import import_named
from gaingym.learning.job import Learner

EXPERT = "expert"
GROUP = "gaingym.learners"


def learner_module(name: str) -> str | None:
    """The module of a learner, after checking that it loads. None for the expert."""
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


def aliases(name: str) -> Mapping[str, str]:
    """A map from the learner's own library's setting names to gaingym's."""
    return {} if name == EXPERT else getattr(find_learner(name), "aliases", {})


def check_reads_images(name: str) -> None:
    """Refuse a learner that would read the state while appearing to learn from cameras."""
    if name != EXPERT and not getattr(find_learner(name), "reads_images", False):
        raise InputError(
            f"The learner {name} reads no images. With cameras, use bc, flow or LeRobot's."
        )


def own_chunk(name: str) -> int | None:
    """A learner's default chunk length, or None if it has no `chunk` setting."""
    if "chunk" not in setting_names(name):
        return None
    default = inspect.signature(find_learner(name)).parameters["chunk"].default
    return default if isinstance(default, int) else 1


def check_settings(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, each checked against the annotation of the learner's argument of that name."""
    valid = setting_names(name)
    checked = {}
    for key, value in given.items():
        choice(f"setting of {name}", key, valid)
        hint = get_type_hints(find_learner(name), include_extras=True).get(key, Any)
        try:
            checked[key] = TypeAdapter(hint).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name}.{key} = {value!r}: {error.errors()[0]['msg']}.") from None
    return checked
