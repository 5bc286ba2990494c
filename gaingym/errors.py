"""The errors gaingym raises on purpose. Commands print them without a traceback."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np


class GaingymError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(GaingymError, ValueError):
    """An argument or a file is wrong."""


class UnknownNameError(InputError):
    """A name is none of the valid choices."""


class DivergenceError(GaingymError, RuntimeError):
    """The simulation diverged, so its state is meaningless."""


class MissingDependencyError(GaingymError, ImportError):
    """An optional package or back end is needed and absent."""


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Turn any exception from a user's code into an `InputError` that names that code."""
    try:
        yield
    except GaingymError:
        raise
    except Exception as error:
        raise InputError(f"{name} raised {type(error).__name__}: {error}") from error


def broken_contract(name: str, wanted: str, returned: object) -> InputError:
    """An error that names a user's method, what it must return and what it returned."""
    return InputError(f"{name} must return {wanted}, but returned {_summary(returned)}.")


def _summary(value: object) -> str:
    if isinstance(value, np.ndarray):
        text = f"a {value.dtype} array of shape {value.shape}"
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            text += " with NaN or infinity"
        return text
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_summary(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple) and len(value) < 6:
        return f"a {type(value).__name__} ({', '.join(map(_summary, value))})"
    return reprlib.repr(value)


def unknown_name(what: str, name: object, valid: Iterable[str]) -> InputError:
    """An error that names the nearest valid choice and lists the rest."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = ", ".join(choices) or "none"
    return UnknownNameError(f"Unknown {what} {name!r}.{hint} Valid: {listing}.")


def missing_extra(need: str, extra: str) -> MissingDependencyError:
    """An error that says which extra to install. `need` reads as 'X needs Y'."""
    return MissingDependencyError(
        f"{need}, which is not installed. In gaingym's folder, run: pip install '.[{extra}]'"
    )
