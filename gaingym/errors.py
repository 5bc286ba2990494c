"""The errors gaingym raises on purpose. Commands print them without a traceback."""

import difflib
from collections.abc import Iterable


class GaingymError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(GaingymError, ValueError):
    """An argument or a file is wrong."""


class DivergenceError(GaingymError, RuntimeError):
    """The physics blew up, so its state is not data."""


class MissingDependencyError(GaingymError, ImportError):
    """An optional package or back end is needed and absent."""


def unknown_name(what: str, name: object, valid: Iterable[str]) -> InputError:
    """An error that names the nearest valid choice and lists the rest."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Valid: {', '.join(choices) or 'none'}.")


def missing_extra(need: str, extra: str) -> MissingDependencyError:
    """An error that says which extra to install. `need` reads as 'X needs Y'."""
    return MissingDependencyError(
        f"{need}, which is not installed. In gaingym's folder, run: pip install '.[{extra}]'"
    )
