"""Flag parsing that the commands share."""

import shlex
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import tyro

from gaingym.errors import InputError
from gaingym.output import OutputFolder, claim
from gaingym.progress import say
from gaingym.report.page import REPORT

Options = TypeVar("Options")
# Each with whether a value follows it.
_HOW_TO_RUN = dict.fromkeys(("--out", "--workers", "--scheduler", "--video"), True)
_HOW_TO_RUN |= dict.fromkeys(("--overwrite", "--resume", "--json", "--watch"), False)
_FLAG_TYPES = {"execute": int | Literal["all"], "ensemble": float | Literal["off"]}


@dataclass(frozen=True, kw_only=True)
class Output:
    """The flags that every command has."""

    overwrite: bool = False
    """Replace what an earlier run of gaingym wrote there."""
    json: bool = False
    """Print the figures as JSON."""


def flags_of(model: Any, without: Collection[str] = ()) -> Any:
    """A base class for a command's options, with a flag for each setting. Unused flags are None."""
    made = []
    for name, one in model.model_fields.items():
        if name in without:
            continue
        hint = "" if one.default is None else f"(default: {one.default})"
        flag = tyro.conf.arg(help=one.description, help_behavior_hint=hint)
        kind: Any = _FLAG_TYPES.get(name, one.annotation)
        made.append((name, Annotated[kind | None, flag], field(default=None)))
    return make_dataclass("Flags", made, frozen=True, kw_only=True)


def given(options: Any, names: Iterable[str]) -> dict[str, Any]:
    """The values of those of the flags `names` that were used."""
    return {name: value for name in names if (value := vars(options).get(name)) is not None}


def parse(kind: type[Options], command: str, argv: list[str]) -> Options:
    """A command's options from its arguments."""
    words = _merged(kind, _with_switches_spelled_out(kind, argv))
    return tyro.cli(kind, prog=f"gaingym {command}", args=words, config=(tyro.conf.DisallowNone,))


def _flag_type(kind: Any, flag: str) -> Any:
    for name in flag[2:].replace("-", "_").split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    return kind


def _with_switches_spelled_out(kind: type, argv: list[str]) -> list[str]:
    """A setting that is true or false may be `--name false`, which the parser calls `--no-name`."""
    words: list[str] = []
    for word in argv:
        flag, value = word.split("=", 1) if "=" in word else (words[-1] if words else "", word)
        if value.lower() in ("true", "false") and _flag_type(kind, flag) == bool | None:
            words = words if "=" in word else words[:-1]
            word = flag if value.lower() == "true" else f"--no-{flag[2:]}"
        words.append(word)
    return words


def _merged(kind: type, argv: list[str]) -> list[str]:
    """The arguments with a repeated flag's lists joined, as the parser would keep only the last."""
    uses: dict[str, list[list[str]]] = {}
    words: list[str] = []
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
        taken = _flag_type(kind, flag)
        item = next(
            (get_args(t)[0] for t in (taken, *get_args(taken)) if get_origin(t) is tuple), None
        )
        if item is float and any(values != lists[0] for values in lists):
            raise InputError(f"{flag} is given twice. Give one number, or one a joint, after it.")
        if item in (str, int, Path):
            joined += [flag, *(value for values in lists for value in values)]
        elif lists[0][:1] != lists[-1][:1]:
            say(f"{flag} is given more than once, and the last counts.")
    return [*argv, *joined]


def assignments(words: Iterable[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """`flags` and the `key=value` words of `--set`. A value is TOML, or else plain text."""
    found = dict(flags)
    for word in words:
        value: Any
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, got {word!r}.")
        with suppress(tomllib.TOMLDecodeError):
            toml = value.lower() if value in ("True", "False") else value
            value = None if value == "None" else tomllib.loads(f"value = {toml}")["value"]
        if found.setdefault(key, value) != value:
            raise InputError(f"{key} is set twice, to {found[key]!r} and to {value!r}.")
    return found


def command_line(command: str, argv: Sequence[str], keep: Collection[str] = ()) -> str:
    """The command for a shell, without the flags that say only where and how to run it."""
    words, rest = ["gaingym", command], iter(argv)
    for word in rest:
        flag, equals, _ = word.partition("=")
        if flag not in _HOW_TO_RUN or flag in keep:
            words.append(word)
        elif _HOW_TO_RUN[flag] and not equals:
            next(rest, None)
    return shlex.join(words)


@contextmanager
def report_folder(options: Any, names: Sequence[str] = (REPORT,)) -> Iterator[OutputFolder | None]:
    """The folder of `--out`, held for these files; None without that flag."""
    with claim(options.out, names, options.overwrite) if options.out else nullcontext() as folder:
        yield folder
    if folder is not None:
        say(f"Wrote {folder.path / names[0]}")
