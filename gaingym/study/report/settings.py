"""Settings in words and units, in place of their keys."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.study.statistics.pooling import Pooled, group_by
from gaingym.text import describe, shown

_NAMES = {
    "kp": ("Kp", "N·m/rad"),
    "kd": ("Kd", "N·m·s/rad"),
    "p_gain": ("P", "servo register"),
    "natural_frequency": ("natural frequency", "rad/s"),
    "control_hz": ("control rate", "Hz"),
    "reference_hz": ("rate of the reference", "Hz"),
    "delay": ("delay", "s"),
    "latency": ("latency", "s"),
    "correlation_time": ("gust's correlation time", "s"),
    "sensor_noise": ("sensor noise", "rad"),
    "demo_gust": ("gust while recording", ""),
    "demos": ("demonstrations", ""),
    "label_budget": ("expert labels", ""),
    "episodes": ("runs a seed", ""),
    "history": ("history", "frames"),
    "chunk": ("chunk length", "steps"),
    "execute": ("steps executed of each chunk", ""),
    "ensemble": ("ensembling coefficient", ""),
    "radius": ("tube radius", "rad"),
    "steps": ("episode length", "steps"),
    "operator_delay": ("operator's delay", "s"),
    "operator_tremor": ("operator's tremor", "rad"),
}
_GUST_UNITS = {"torque": "N·m", "velocity": "rad/s", "wind": "N"}
_SWITCHED_OFF = {
    "fixed_horizon": False,
    "gravity_compensation": True,
    "observation": "state",
    "sensor_noise": 0,
    "latency": 0,
    "delay": 0,
    "history": 1,
    "anchor": "step",
    "operator": "scripted",
    "either_side": False,
}


def _name_and_unit(key: str, settings: Mapping[str, Any]) -> tuple[str, str]:
    name, unit = _NAMES.get(key, (key.replace("_", " ").replace(".", "'s "), ""))
    if key in ("gust", "demo_gust"):
        unit = _GUST_UNITS.get(settings.get("gust_kind", ""), "")
        if settings.get("gust_kind") == "action":
            unit = {"velocity": "rad/s", "tip": ""}.get(settings.get("action_mode", ""), "rad")
    return name, unit


def heading(key: str, pooled: Sequence[Pooled]) -> str:
    """A setting as the title of an axis or a column, such as `control rate (Hz)`."""
    name, unit = _name_and_unit(key, _shared([one.settings for one in pooled]))
    return f"{name} ({unit})" if unit else name


def in_words(values: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> str:
    """Such as `Kp 100, control rate 20 Hz`. A gust's unit comes from `settings`."""
    parts = []
    for key, value in values.items():
        name, unit = _name_and_unit(key, settings or values)
        unit = "" if key in ("kp", "kd", "p_gain") or isinstance(value, str) else unit
        unit = unit.removesuffix("s") if value == 1 and unit in ("steps", "frames") else unit
        said = f"{name} {shown(value)} {unit}".strip()
        parts.append(f"executing {shown(value)} of each chunk" if key == "execute" else said)
    return ", ".join(parts)


def briefly(values: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Some numeric settings in words, with a range in place of one gain a joint."""
    ends = {key: (np.min(values[key]), np.max(values[key])) for key in keys}
    return in_words({k: a if a == b else f"{a:.4g} to {b:.4g}" for k, (a, b) in ends.items()})


def where(one: Pooled, without: Iterable[str] = ()) -> str:
    """Its point of the grid."""
    return in_words({k: v for k, v in one.point.items() if k not in without}, one.settings)


def title(one: Pooled, without: Iterable[str] = ()) -> str:
    """Its learner, and its point of the grid."""
    return ", ".join(filter(None, [one.name, where(one, without)]))


def gains(one: Pooled) -> str:
    """The gains that it ran with, in its servo's own units."""
    settings = one.settings
    if settings.get("p_gain") is not None:
        return f"P = {shown([float(p) for p in settings['p_gain']])}"
    if settings["kp"] is None or settings["kd"] is None:
        return "the arm's own"
    kp, kd = ([float(f"{gain:.4g}") for gain in settings[key]] for key in ("kp", "kd"))
    return f"Kp {shown(kp)} and Kd {shown(kd)}"


def chosen(one: Pooled, axes: Sequence[str], in_full: bool = False) -> str:
    """Its values on these axes, as they ran. `in_full`, a frequency has each joint's Kp too."""
    if axes == ["p_gain"] or not one.point.keys() >= set(axes):
        return gains(one)
    values = {key: one.settings[key] if key == "execute" else one.point[key] for key in axes}
    derived = set(axes) & set(GAIN_KEYS) - {"kp", "kd"}
    return in_words(values, one.settings) + f" (that is, {gains(one)})" * bool(derived and in_full)


def held(pooled: Sequence[Pooled], words: Callable[[Mapping[str, Any]], str] = describe) -> str:
    """The settings that ran, as far as they are the same for all entries or all of a learner's."""
    pooled = [one for one in pooled if one.finished] or pooled
    everyone = _shared([_in_use(one.settings) for one in pooled])
    said = [words(everyone)]
    for name, entries in group_by(pooled, lambda one: one.name).items():
        theirs = _shared([_in_use(one.settings) for one in entries])
        if own := {k: v for k, v in theirs.items() if k not in everyone}:
            said.append(f"for {name}: {words(own)}")
    return "; ".join(said)


def _shared(settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in settings[0].items() if all(one.get(k) == v for one in settings)}


def _in_use(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, less those that played no part or are switched off."""
    idle = {"episodes", *(["demos"] if settings["label_budget"] or settings["dataset"] else [])}
    idle |= {"kp"} if settings["action_mode"] == "velocity" else set()
    idle |= {"kp", "kd"} if settings.get("p_gain") is not None else set()
    idle |= {"chunk", "execute", "anchor"} if settings["chunk"] == 1 else set()
    idle |= set() if settings["latency"] else {"inference"}
    idle |= set() if settings.get("cameras") else {"image_size"}
    idle |= {key for key, off in _SWITCHED_OFF.items() if settings.get(key) == off}
    return {k: v for k, v in settings.items() if k not in idle and v is not None}


def changed(one: Pooled, trained: Mapping[str, Any]) -> list[str]:
    """The keys of its controller and latency whose values are not those that it `trained` with."""
    now = {key: one.settings.get(key) for key in trained if key != "servo"}
    return [
        key
        for key, value in now.items()
        if value is not None and not np.allclose(np.atleast_1d(value), trained[key])
    ]
