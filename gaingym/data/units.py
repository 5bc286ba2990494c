"""From a log's units, signs, zeros and order of joints to a model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gaingym.data import joints
from gaingym.data.columns import Columns
from gaingym.data.episodes import Episodes
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

SCALES = {
    "rad": ("rad", 1.0),
    "deg": ("rad", np.pi / 180),
    "mrad": ("rad", 1e-3),
    "m": ("m", 1.0),
    "mm": ("m", 1e-3),
}
SHARES = {"normalised": (-100.0, 100.0), "percent": (0.0, 100.0)}  # of a joint's range
_SLACK = 0.2  # rad that a real joint may lie outside its model's range
_SLIDE_SLACK = 0.02  # m
_ADVICE = "Give the log's {0}unit, and its {0}signs and {0}zeros if they differ."

T = TypeVar("T")


def each(flag: str, values: Sequence[T], names: Sequence[str]) -> list[T]:
    """One of `values` for each joint."""
    if len(values) not in (1, len(names)):
        raise InputError(f"Expected 1 or {len(names)} values of {flag}, for {list(names)}.")
    return list(values) * (len(names) // len(values))


def said(names: Sequence[str], header: Sequence[str], columns: Columns) -> list[str]:
    """Each joint's unit, by the user or else by the log's `header`; "" if neither says."""
    units = each("--unit", columns.unit or header, names)
    for joint, name in enumerate(names):
        # LeRobot's gripper goes from 0 to 100, whichever unit the arm has.
        if (columns.unit == ("normalised",) and joints.holds(name, {"gripper"})) or (
            columns.unit == ("deg",) and name.endswith("gripper.pos")
        ):
            units[joint] = "percent"
    return units


def turns(unit: str, columns: Columns) -> list[float]:
    """What a whole turn may be in `unit`."""
    known = {"rad": 2 * np.pi, "deg": 360.0, "ticks": float(columns.ticks_per_turn)}
    return [turn for name, turn in known.items() if unit in (name, "")]


def calibrated(episodes: Episodes, columns: Columns) -> Episodes:
    """With the user's zeros and signs, and in radians or metres where the user gave the unit."""
    if not (columns.unit or columns.signs or columns.zeros):
        return episodes
    names = episodes.metadata.joint_names
    units = list(episodes.metadata.position_units or [""] * len(names))
    scale = np.array(each("--signs", columns.signs or [1], names), dtype=float)
    zeros = np.array(each("--zeros", columns.zeros or [0], names), dtype=float)
    offset, notes = np.zeros(len(names)), episodes.notes
    for joint, unit in enumerate(units):
        if unit == "ticks":
            if not columns.zeros:
                zeros[joint] = _half_turn(episodes, joint, columns.ticks_per_turn)
                notes += (f"Took tick {zeros[joint]:g} for the model's zero.",)
            units[joint] = "rad"
            scale[joint] *= 2 * np.pi / columns.ticks_per_turn
        elif unit in SCALES and columns.unit:
            units[joint] = SCALES[unit][0]
            scale[joint] *= SCALES[unit][1]
        elif unit in SHARES and scale[joint] < 0:
            offset[joint] = sum(SHARES[unit])
    episodes = replace(episodes, notes=tuple(dict.fromkeys(notes)))
    return episodes.scaled(scale, offset - scale * zeros, units)


def _half_turn(episodes: Episodes, joint: int, turn: int) -> float:
    if not 0 <= np.median(episodes.stacked("positions")[:, joint]) <= turn:
        raise InputError(f"The ticks do not lie in 0 to {turn}, so give their --zeros.")
    return turn / 2


def on_arm(episodes: Episodes, arm: Arm, flags: str = "--log.") -> Episodes:
    """A log with only the joints of `arm`, in their order, in radians and metres.

    `flags` is what the command's flags about the log begin with.
    """
    episodes, advice = _in_the_arms_order(episodes, arm, flags), _ADVICE.format(flags)
    units = episodes.metadata.position_units or [""] * arm.n
    ours = ["rad" if hinge else "m" for hinge in arm.hinges]
    scale, offset = np.ones(arm.n), np.zeros(arm.n)
    for joint, (name, unit) in enumerate(zip(arm.joint_names, units, strict=True)):
        if unit in SHARES:
            if not np.isfinite(arm.limits[joint]).all():
                raise InputError(f"The log gives shares of a range, and {name!r} has no range.")
            scale[joint] = np.ptp(arm.limits[joint]) / np.ptp(SHARES[unit])
            offset[joint] = arm.limits[joint, 0] - scale[joint] * SHARES[unit][0]
        elif unit:
            kind, scale[joint] = SCALES.get(unit, ("", 1.0))
            if kind != ours[joint]:
                raise InputError(f"The log has {name!r} in {unit}, not {ours[joint]}. {advice}")
    notes = episodes.notes
    if "deg" in units:
        notes += ("Converted degrees to radians.",)
    if SHARES.keys() & units:
        notes += ("Took the range of each normalised joint to be the model's.",)
    return _within_limits(replace(episodes, notes=notes).scaled(scale, offset, ours), arm, advice)


def _in_the_arms_order(episodes: Episodes, arm: Arm, flags: str) -> Episodes:
    names = episodes.metadata.joint_names
    try:
        order = None if len(names) == arm.n == 1 else joints.pair(arm.joint_names, names)
    except InputError as error:
        raise InputError(
            f"The model's joints are not the log's. {error} Give the model's name for each of the "
            f"log's with {flags}joints, or choose columns with {flags}positions."
        ) from None
    if order is None and len(names) != arm.n:
        raise InputError(f"The arm has {arm.n} joints and the data {len(names)}.")
    notes = episodes.notes
    if order is None and arm.n > 1 and not joints.unnamed(names):
        notes += (f"Took {list(names)} for the model's {list(arm.joint_names)}, in that order.",)
    order = order or list(range(arm.n))
    return replace(episodes, notes=notes).joints(order)


def _within_limits(episodes: Episodes, arm: Arm, advice: str) -> Episodes:
    """An angle that is a turn away from its range, as in a log from 0° to 360°, is moved there."""
    slack = np.where(arm.hinges, _SLACK, _SLIDE_SLACK)
    low, high = np.clip(arm.limits, -4 * np.pi, 4 * np.pi).T + np.array([-slack, slack])
    if any(episodes.turns):  # an unwrapped joint may spin for as long as it likes
        free = np.array(episodes.turns, dtype=bool) & ~np.isfinite(arm.limits).all(axis=1)
        low[free], high[free] = -np.inf, np.inf
    moved = []
    for one in episodes:
        least, most = one.positions.min(axis=0), one.positions.max(axis=0)
        shift = 2 * np.pi * arm.hinges * ((least < low) * 1.0 - (most > high)) * (most < 7)
        if (outside := (least + shift < low) | (most + shift > high)).any():
            joint = int(outside.argmax())
            unit = "radians" if arm.hinges[joint] else "metres"
            raise InputError(
                f"The positions lie outside the arm's joint ranges: {arm.joint_names[joint]!r} "
                f"goes from {least[joint]:.4g} to {most[joint]:.4g}, where {low[joint]:.3g} to "
                f"{high[joint]:.3g} {unit} would do. {advice}"
            )
        moved.append(one.scaled(1.0, shift, episodes.metadata.action_mode))
    return replace(episodes, episodes=moved)
