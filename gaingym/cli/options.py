"""Flag parsing and printing that the commands share."""

import json
import tomllib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import tyro
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gaingym.errors import InputError

Options = TypeVar("Options")
JsonFlag = Annotated[bool, tyro.conf.arg(name="json")]
"""`--json`, for a field that cannot be so named because pydantic has a method of that name."""


def parse(kind: type[Options], command: str, argv: list[str]) -> Options:
    """A command's options from its arguments. Subclass `EnvSettings` to get the arm's flags."""
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(kind, prog=f"gaingym {command}", args=argv, config=config)


def given(argv: list[str], names: Iterable[str]) -> set[str]:
    """Which of the fields `names` have a flag among the arguments."""
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in argv if word.startswith("--")}
    return flags & set(names)


def assignments(words: Iterable[str]) -> dict[str, Any]:
    """The `key=value` words of `--set`. A value is read as TOML, or else as plain text."""
    found = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, got {word!r}.")
        try:
            found[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            found[key] = value
    return found


def print_json(value: Any) -> None:
    """Print strict JSON: a NaN is an error, not output."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print a table in which no text is read as markup and no figure is cut short."""
    table = Table(title=Text(title) if title else None, title_justify="left")
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)
