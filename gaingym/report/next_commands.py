"""Whole commands for an answer to suggest, with the settings of the run that it is about."""

import json
import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.analysis.advice import Advice
from gaingym.analysis.pooling import Pooled, shown
from gaingym.control.gains import GAIN_KEYS
from gaingym.envs.settings import overlay, plain
from gaingym.files import digest
from gaingym.importing import folders_beside
from gaingym.sim.servo import Servo

_MOST_P = Servo.model_fields["p_max"].default
_TIMING = ("control_hz", "chunk", "execute")


@dataclass(frozen=True)
class Invocation:
    """A command, as its settings.

    Attributes:
        target: the study or the policy that it names first, if any.
        flags: the settings that have a flag. The others go under `--set`.
    """

    command: str
    target: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    flags: Collection[str] = ("arm", "task", "servo", "out")

    def line(self, **changes: Any) -> str:
        """For a shell, with these settings changed."""
        words, assigned = ["gaingym", self.command, *filter(None, [self.target])], []
        for key, value in plain(overlay(self.values, changes)).items():
            if key not in self.flags:
                assigned.append(f"{key}={_toml(value)}")
            elif value is not None:
                parts = value if isinstance(value, list) else [value]
                words += [f"--{key.replace('_', '-')}", *map(shown, parts)]
        words += ["--set", *assigned] if assigned else []
        if self.command == "sweep" and "--out" not in words:
            # Its usual folder may hold other results.
            mark = digest(repr(words).encode())[:6]
            words += ["--out", f"runs/{Path(self.target).stem}-{mark}"]
        return shlex.join(words)

    def text(self, **changes: Any) -> str:
        """The same, as part of a sentence."""
        return f"`{self.line(**changes)}`"


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(json.dumps(v) if isinstance(v, str) else _toml(v) for v in value)}]"
    return shown(value).lower() if isinstance(value, bool) else shown(value)


def _shipped_study(name: str, one: Pooled, values: Mapping[str, Any]) -> str:
    """That study of this entry's learner and setting, in place of its own."""
    values = {key: one.settings[key] for key in ("action_mode", "demos")} | dict(values)
    for key, value in plain(values).items():
        # In `sweep` a list is an axis, so a list that is one value goes within a list.
        if isinstance(value, list) and "." not in key and key != "joints":
            values[key] = value[0] if len(value) == 1 else [value]
    line = Invocation("sweep", name, values).line()
    if ":" in "".join(map(str, values.values())) and (folders := folders_beside()):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *map(str, folders)]))
        line = f"PYTHONPATH={shlex.quote(path)} {line}"
    return f"`{line}`"


def tune(one: Pooled) -> str:
    """The command that tries other gains for this entry, beside its own."""
    gains = set(GAIN_KEYS) - {"p_gain"}  # the study centres its grid on that one
    values = {f"current.{k}" if k in gains else k: v for k, v in one.case.items()}
    return _shipped_study("tune", one, values)


def timing(one: Pooled) -> str:
    """The command that tries other rates and chunks for this entry, as far as it can have them."""
    values = {k: v for k, v in one.case.items() if k.rpartition(".")[2] not in _TIMING}
    if one.settings["chunk"] == 1:
        values |= {"chunk": 1, "execute": "all"}
    if one.settings["ensemble"] is not None:
        values["execute"] = "all"
    if one.settings["dataset"]:
        values["control_hz"] = one.settings["control_hz"]
    return _shipped_study("timing", one, values)


def wider(given: Advice, study: Invocation, out: Path) -> str:
    """The study with a value beyond each edge of the grid that the choice lies on, if any."""
    axes = {}
    for key, end in given.edges.items():
        beyond = np.multiply(given.choice.point[key], 2 if end == "highest" else 0.5).tolist()
        # An edge matters only if the settings that tie with the choice all lie on it.
        decided = all(tied.point.get(key) == given.choice.point[key] for tied in given.still_tied)
        if decided and np.any(beyond) and (key != "p_gain" or np.max(beyond) <= _MOST_P):
            axes[key] = [*given.grid.axes[key], beyond]
    if not axes or study.command != "sweep":
        return ""
    flags = [key for key in study.flags if key not in axes]
    return replace(study, flags=flags).text(**axes, out=out)
