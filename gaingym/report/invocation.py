"""A command line that a report can suggest, built from the settings of the run."""

import json
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gaingym.envs.settings import overlay, plain
from gaingym.files import digest
from gaingym.text import shown


@dataclass(frozen=True)
class Invocation:
    """A command and its settings.

    Attributes:
        target: the study or the policy that it names first, if any.
        flags: the settings that have a flag. The others go under `--set`.
    """

    command: str
    target: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    flags: Collection[str] = ("arm", "task", "servo", "out")

    def line(self, **changes: Any) -> str:
        """The command for a shell, with these settings changed."""
        words, assigned = ["gaingym", self.command], []
        if self.target:
            words.append(self.target)
        for key, value in plain(overlay(self.values, changes)).items():
            if key not in self.flags:
                assigned.append(f"{key}={_toml(value)}")
            elif value is not None:
                parts = value if isinstance(value, list) else [value]
                words += [f"--{key.replace('_', '-')}", *map(shown, parts)]
        if assigned:
            words += ["--set", *assigned]
        if self.command == "sweep" and "--out" not in words:
            # The study's default folder may hold other results.
            suffix = digest(repr(words).encode())[:6]
            words += ["--out", f"runs/{Path(self.target).stem}-{suffix}"]
        return shlex.join(words)

    def text(self, **changes: Any) -> str:
        """The same line in backticks, for use in a sentence."""
        return f"`{self.line(**changes)}`"


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(json.dumps(v) if isinstance(v, str) else _toml(v) for v in value)}]"
    return shown(value).lower() if isinstance(value, bool) else shown(value)
