"""Flag parsing that the commands share."""

import shlex
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, make_dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import tyro

from gaingym.errors import InputError
from gaingym.output import OutputFolder, claim
from gaingym.progress import say
from gaingym.report.page import REPORT

Options = TypeVar("Options")
Switch = tyro.conf.FlagCreatePairsOff[bool]
"""A flag that is off by default, and has no `--no-` form."""

# Flags that say only where and how to run a command.
_RUN_OPTIONS = ("--out", "--workers", "--scheduler", "--video")
_RUN_SWITCHES = ("--overwrite", "--resume", "--json", "--watch")
_FLAG_TYPES = {"execute": int | Literal["all"], "ensemble": float | Literal["off"]}


@dataclass(frozen=True, kw_only=True)
class Output:
    """The flags that every command has."""

    overwrite: Switch = False
    """Replace the output of an earlier gaingym command."""
    json: Switch = False
    """Print the results as JSON."""


def flags_of(model: Any, without: Collection[str] = ()) -> Any:
    """A base class for a command's options, with a flag for each setting. Unused flags are None."""
    flags = []
    for name, setting in model.model_fields.items():
        if name in without:
            continue
        hint = "" if setting.default is None else f"(default: {setting.default})"
        flag = tyro.conf.arg(help=setting.description, help_behavior_hint=hint)
        kind: Any = _FLAG_TYPES.get(name, setting.annotation)
        flags.append((name, Annotated[kind | None, flag], field(default=None)))
    return make_dataclass("Flags", flags, frozen=True, kw_only=True)


def given(options: Any, names: Iterable[str]) -> dict[str, Any]:
    """The values of the flags in `names` that the user gave."""
    return {name: value for name in names if (value := vars(options).get(name)) is not None}


def parse(kind: type[Options], command: str, argv: list[str]) -> Options:
    """Parse a command's arguments into its options."""
    words = _join_repeated_flags(kind, _booleans_as_switches(kind, argv))
    return tyro.cli(kind, prog=f"gaingym {command}", args=words, config=(tyro.conf.DisallowNone,))


def _booleans_as_switches(kind: type, argv: list[str]) -> list[str]:
    """Turn `--name true` into `--name`, and `--name false` into `--no-name`.

    tyro accepts either form of a boolean setting, but never both.
    """
    words: list[str] = []
    for word in argv:
        flag, equals, value = word.partition("=")
        if not equals and words:
            flag, value = words[-1], word
        if value.lower() not in ("true", "false") or _flag_type(kind, flag) != bool | None:
            words.append(word)
            continue
        if not equals:
            words.pop()
        words.append(flag if value.lower() == "true" else f"--no-{flag[2:]}")
    return words


def _join_repeated_flags(kind: type, argv: list[str]) -> list[str]:
    """Join the lists of a repeated flag, and refuse a gain that is given twice.

    tyro keeps only a flag's last use, and its append action takes one value per use.
    """
    uses: dict[str, list[list[str]]] = {}
    values: list[str] = []
    for word in argv:
        if word.startswith("--") and word != "--":
            flag, equals, value = word.partition("=")
            values = [value] if equals else []
            uses.setdefault(flag.replace("_", "-"), []).append(values)
        else:
            values.append(word)
    joined = []
    for flag, lists in uses.items():
        if len(lists) == 1:
            continue
        item_type = _item_type(_flag_type(kind, flag))
        if item_type is float and any(values != lists[0] for values in lists):
            raise InputError(
                f"{flag} is given twice. Give it once, with one number or one per joint."
            )
        if item_type in (str, int, Path):
            joined += [flag, *chain(*lists)]
        elif lists[0][:1] != lists[-1][:1]:
            say(f"{flag} is given more than once. The last value is used.")
    return [*argv, *joined]


def _item_type(flag_type: Any) -> Any:
    """T for `tuple[T, ...]` or a union that includes it, and otherwise None."""
    for member in (flag_type, *get_args(flag_type)):
        if get_origin(member) is tuple:
            return get_args(member)[0]
    return None


def _flag_type(kind: Any, flag: str) -> Any:
    """The annotation of the option behind `flag`, or None if there is no such option."""
    for name in flag[2:].replace("-", "_").split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    return kind


def assignments(words: Iterable[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the `key=value` words of `--set` with the values of `flags`."""
    settings = dict(flags)
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, got {word!r}.")
        value = _parse_value(text)
        if key in settings and settings[key] != value:
            raise InputError(f"{key} is set twice, to {settings[key]!r} and to {value!r}.")
        settings.setdefault(key, value)
    return settings


def _parse_value(text: str) -> Any:
    """A TOML value, one of Python's three constants, or else the text itself."""
    constants = {"True": True, "False": False, "None": None}
    if text in constants:
        return constants[text]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def command_line(command: str, argv: Sequence[str], keep: Collection[str] = ()) -> str:
    """The command for a shell, without the flags that say only where and how to run it."""
    words, rest = ["gaingym", command], iter(argv)
    for word in rest:
        flag, equals, _ = word.partition("=")
        if flag in keep or flag not in _RUN_OPTIONS + _RUN_SWITCHES:
            words.append(word)
        elif flag in _RUN_OPTIONS and not equals:
            next(rest, None)  # its value
    return shlex.join(words)


@contextmanager
def report_folder(options: Any, names: Sequence[str] = (REPORT,)) -> Iterator[OutputFolder | None]:
    """Lock the folder of `--out` for writing these files. Yields None without that flag."""
    if not options.out:
        yield None
        return
    with claim(options.out, names, options.overwrite) as folder:
        yield folder
    say(f"Wrote {folder.path / names[0]}")
