"""Commands for an answer to suggest, with the settings of the run that it describes."""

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


def _shipped_study(name: str, entry: Pooled, values: Mapping[str, Any]) -> str:
    """The command that runs a shipped study with this entry's learner and settings."""
    values = {key: entry.settings[key] for key in ("action_mode", "demos")} | dict(values)
    for key, value in plain(values).items():
        # In `sweep` a list is an axis, so a value that is itself a list must be nested.
        if isinstance(value, list) and "." not in key and key != "joints":
            values[key] = value[0] if len(value) == 1 else [value]
    line = Invocation("sweep", name, values).line()
    names_a_module = any(":" in str(value) for value in values.values())
    if names_a_module and (folders := folders_beside()):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *map(str, folders)]))
        line = f"PYTHONPATH={shlex.quote(path)} {line}"
    return f"`{line}`"


def tune(entry: Pooled) -> str:
    """The command that compares other gains with this entry's."""
    gains = set(GAIN_KEYS) - {"p_gain"}  # the study centres its grid on p_gain
    values = {f"current.{k}" if k in gains else k: v for k, v in entry.case.items()}
    return _shipped_study("tune", entry, values)


def timing(entry: Pooled) -> str:
    """The command that tries the control rates and chunk lengths that this entry allows."""
    values = {k: v for k, v in entry.case.items() if k.rpartition(".")[2] not in _TIMING}
    if entry.settings["chunk"] == 1:
        values |= {"chunk": 1, "execute": "all"}
    if entry.settings["ensemble"] is not None:
        values["execute"] = "all"
    if entry.settings["dataset"]:
        values["control_hz"] = entry.settings["control_hz"]
    return _shipped_study("timing", entry, values)


def wider(advice: Advice, study: Invocation, out: Path) -> str:
    """The study extended past each edge of the grid that the choice lies on; empty if none."""
    axes = {}
    for key, end in advice.edges.items():
        edge = advice.choice.point[key]
        beyond = np.multiply(edge, 2 if end == "highest" else 0.5).tolist()
        # An edge matters only if the settings that tie with the choice all lie on it.
        ties_agree = all(tied.point.get(key) == edge for tied in advice.still_tied)
        in_range = np.any(beyond) and (key != "p_gain" or np.max(beyond) <= _MOST_P)
        if ties_agree and in_range:
            axes[key] = [*advice.grid.axes[key], beyond]
    if not axes or study.command != "sweep":
        return ""
    flags = [key for key in study.flags if key not in axes]
    return replace(study, flags=flags).text(**axes, out=out)
