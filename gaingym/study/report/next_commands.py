"""Whole commands for an answer to suggest, with the settings of the run that it is about."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.envs.settings import plain
from gaingym.importing import folders_beside
from gaingym.report.invocation import Invocation
from gaingym.sim.servo import Servo
from gaingym.study.statistics.advice import Advice
from gaingym.study.statistics.pooling import Pooled

_MOST_P = Servo.model_fields["p_max"].default
_TIMING = ("control_hz", "chunk", "execute")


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
