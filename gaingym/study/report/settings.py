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
    "episodes": ("episodes per seed", ""),
    "history": ("history", "frames"),
    "chunk": ("chunk length", "steps"),
    "execute": ("steps executed per chunk", ""),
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
    name, unit = _name_and_unit(key, _shared([entry.settings for entry in pooled]))
    return f"{name} ({unit})" if unit else name


def in_words(values: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> str:
    """Settings as `Kp 100, control rate 20 Hz`. A gust's unit comes from `settings`."""
    parts = []
    for key, value in values.items():
        name, unit = _name_and_unit(key, settings or values)
        if key in ("kp", "kd", "p_gain") or isinstance(value, str):
            unit = ""
        elif value == 1 and unit in ("steps", "frames"):
            unit = unit.removesuffix("s")
        if key == "execute":
            parts.append(f"executing {shown(value)} of each chunk")
        else:
            parts.append(f"{name} {shown(value)} {unit}".strip())
    return ", ".join(parts)


def briefly(values: Mapping[str, Any], keys: Sequence[str]) -> str:
    """Some numeric settings in words, with a range in place of per-joint gains."""
    ranges = {}
    for key in keys:
        low, high = np.min(values[key]), np.max(values[key])
        ranges[key] = low if low == high else f"{low:.4g} to {high:.4g}"
    return in_words(ranges)


def where(entry: Pooled, without: Iterable[str] = ()) -> str:
    """The entry's point of the grid."""
    return in_words({k: v for k, v in entry.point.items() if k not in without}, entry.settings)


def title(entry: Pooled, without: Iterable[str] = ()) -> str:
    """The entry's learner and its point of the grid."""
    return ", ".join(filter(None, [entry.name, where(entry, without)]))


def gains(entry: Pooled) -> str:
    """The gains that the entry ran with, in its servo's units."""
    settings = entry.settings
    if settings.get("p_gain") is not None:
        return f"P = {shown([float(p) for p in settings['p_gain']])}"
    if settings["kp"] is None or settings["kd"] is None:
        return "the arm's own"
    kp = [float(f"{gain:.4g}") for gain in settings["kp"]]
    kd = [float(f"{gain:.4g}") for gain in settings["kd"]]
    return f"Kp {shown(kp)} and Kd {shown(kd)}"


def chosen(entry: Pooled, axes: Sequence[str], in_full: bool = False) -> str:
    """The entry's values on these axes, as they ran. `in_full` adds the per-joint gains."""
    if axes == ["p_gain"] or not entry.point.keys() >= set(axes):
        return gains(entry)
    values = {key: entry.settings[key] if key == "execute" else entry.point[key] for key in axes}
    derived = set(axes) & (set(GAIN_KEYS) - {"kp", "kd"})
    text = in_words(values, entry.settings)
    if derived and in_full:
        text += f" (that is, {gains(entry)})"
    return text


def held(pooled: Sequence[Pooled], words: Callable[[Mapping[str, Any]], str] = describe) -> str:
    """The settings that all entries share, and then those that each learner's entries share."""
    pooled = [entry for entry in pooled if entry.finished] or pooled
    common = _shared([_in_use(entry.settings) for entry in pooled])
    parts = [words(common)]
    for name, entries in group_by(pooled, lambda entry: entry.name).items():
        of_learner = _shared([_in_use(entry.settings) for entry in entries])
        if particular := {k: v for k, v in of_learner.items() if k not in common}:
            parts.append(f"for {name}: {words(particular)}")
    return "; ".join(parts)


def _shared(all_settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in all_settings[0].items()
        if all(settings.get(key) == value for settings in all_settings)
    }


def _in_use(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, without those that had no effect or are switched off."""
    unused = {"episodes"} | {key for key, off in _SWITCHED_OFF.items() if settings.get(key) == off}
    if settings["label_budget"] or settings["dataset"]:
        unused.add("demos")
    if settings["action_mode"] == "velocity":
        unused.add("kp")
    if settings.get("p_gain") is not None:
        unused |= {"kp", "kd"}
    if settings["chunk"] == 1:
        unused |= {"chunk", "execute", "anchor"}
    if not settings["latency"]:
        unused.add("inference")
    if not settings.get("cameras"):
        unused.add("image_size")
    return {k: v for k, v in settings.items() if k not in unused and v is not None}


def changed(entry: Pooled, trained: Mapping[str, Any]) -> list[str]:
    """The controller and latency keys whose values differ from those in `trained`."""
    now = {key: entry.settings.get(key) for key in trained if key != "servo"}
    return [
        key
        for key, value in now.items()
        if value is not None and not np.allclose(np.atleast_1d(value), trained[key])
    ]
