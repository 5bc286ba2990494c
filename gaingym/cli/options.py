"""Flag parsing and printing that the commands share."""

import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import tyro
from pydantic import BaseModel, ConfigDict
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gaingym.errors import InputError
from gaingym.study.progress import say

Options = TypeVar("Options")
JsonFlag = Annotated[bool, tyro.conf.arg(name="json")]
"""`--json`, for a field that cannot be so named because pydantic has a method of that name."""


def parse(kind: type[Options], command: str, argv: list[str]) -> Options:
    """A command's options from its arguments. Subclass `EnvSettings` to get the arm's flags."""
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(kind, prog=f"gaingym {command}", args=_merged(kind, argv), config=config)


def _merged(kind: type, argv: list[str]) -> list[str]:
    """The arguments with a repeated flag's lists joined, as the parser would keep only the last."""
    leading: list[str] = []
    uses: dict[str, list[list[str]]] = {}
    words = leading
    for word in argv:
        if word.startswith("--") and word != "--":
            flag, equals, value = word.partition("=")
            words = [value] if equals else []
            uses.setdefault(flag.replace("_", "-"), []).append(words)
        else:
            words.append(word)
    repeated = {flag: lists for flag, lists in uses.items() if len(lists) > 1}
    joined = []
    for flag, lists in repeated.items():
        item = _item_type(kind, flag)
        if item is float and any(values != lists[0] for values in lists):
            raise InputError(f"{flag} is given twice. Give one number, or one a joint, after it.")
        if item in (str, int):
            joined += [flag, *(value for values in lists for value in values)]
        elif lists[0][:1] != lists[-1][:1]:
            say(f"{flag} is given more than once, and the last counts.")
    return [*argv, *joined]


def _item_type(kind: Any, flag: str) -> Any:
    """The type of the items that a flag takes, or None if it takes no list."""
    for name in flag[2:].replace("-", "_").split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    lists = [one for one in (kind, *get_args(kind)) if get_origin(one) is tuple]
    return get_args(lists[0])[0] if lists else None


def given(argv: list[str], names: Iterable[str]) -> set[str]:
    """Which of the fields `names` have a flag among the arguments."""
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in argv if word.startswith("--")}
    return flags & set(names)


def assignments(words: Iterable[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """`flags` and the `key=value` words of `--set`. A value is TOML, or else plain text."""
    found = dict(flags)
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, got {word!r}.")
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {value}")["value"]
        if found.setdefault(key, value) != value:
            raise InputError(f"{key} is set twice, to {found[key]!r} and to {value!r}.")
    return found


class ForeignPolicyOptions(BaseModel):
    """What a policy from elsewhere cannot say of itself."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    vec_normalize: Path | None = None
    """A zip's VecNormalize statistics, if they do not lie beside it, or `off` for none."""
    trained_kp: tuple[float, ...] | None = None
    """The Kp whose action range it was trained with; the one in use if not given."""
    trained_kd: tuple[float, ...] | None = None
    """The same for Kd."""
    trained_control_hz: float | None = None
    """The rate that it was trained at; that in its file, or else 20, if not given."""
    trained_delay: float | None = None
    """The delay that it was trained with; that in its file, or else 0, if not given."""

    def trained(self) -> dict[str, Any]:
        """The settings that it was trained with, as far as they are given."""
        values = self.model_dump(exclude_none=True).items()
        return {k.removeprefix("trained_"): v for k, v in values if k.startswith("trained_")}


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
