"""Commands and flags for an answer to suggest, with the settings of the run that it is about."""

import json
import shlex
from collections.abc import Sequence

import numpy as np

from gaingym.analysis.advice import Advice
from gaingym.analysis.pooling import Pooled, shown
from gaingym.control.gains import GAIN_KEYS
from gaingym.sim.servo import Servo

_USUAL = {"task": "slalom", "arm": "planar2", "servo": None}
_MOST_P = Servo.model_fields["p_max"].default


def flag(command: str, key: str, value: float) -> str:
    """One setting, as `command` takes it."""
    words = f"set {key}={value:g}" if command == "sweep" else f"{key.replace('_', '-')} {value:g}"
    return f"`--{words}`"


def sweep(study: str, one: Pooled, with_gains: bool = False) -> str:
    """A shipped study on this entry's task, arm and servo."""
    words = ["gaingym", "sweep", study]
    for key, usual in _USUAL.items():
        if isinstance(value := one.settings[key], str) and value != usual:
            words += [f"--{key}", value]
    if with_gains:
        own = {key: value for key, value in one.point.items() if key in GAIN_KEYS}
        if one.settings.get("p_gain") is not None:
            own = {"p_gain": one.settings["p_gain"]}
        for key, other in (("kp", "natural_frequency"), ("kd", "damping_ratio")):
            if not own.keys() & {key, other, "p_gain"} and one.settings[key] is not None:
                own[key] = one.settings[key]
        words += ["--set", *(f"{key}={_gain(value)}" for key, value in own.items())]
    return f"`{shlex.join(words)}`"


def _gain(value: float | Sequence[float]) -> str:
    """In `sweep` a list is an axis, so one gain a joint is a list within a list."""
    each = shown(value).split()
    return each[0] if len(each) == 1 else f"[[{', '.join(each)}]]"


def wider(given: Advice) -> str:
    """The flag that adds a value beyond each edge of the grid that the choice lies on, if any."""
    axes = []
    for key, end in given.edges.items():
        beyond = np.multiply(given.choice.point[key], 2 if end == "highest" else 0.5).tolist()
        if np.any(beyond) and (key != "p_gain" or np.max(beyond) <= _MOST_P):
            axes.append(f"{key}={json.dumps([*given.grid.axes[key], beyond])}")
    return f"`{shlex.join(['--set', *axes])}`" if axes else ""
