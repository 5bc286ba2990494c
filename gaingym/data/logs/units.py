"""From a log's units, signs, zeros and order of joints to a model's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gaingym.data import joints
from gaingym.data.episodes import Episodes
from gaingym.data.logs import motors
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.motors import SHARES
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

SCALES = {
    "rad": ("rad", 1.0),
    "deg": ("rad", np.pi / 180),
    "mrad": ("rad", 1e-3),
    "m": ("m", 1.0),
    "mm": ("m", 1e-3),
}
MODEL = "model"
"""In place of a calibration file: each normalised joint spans its range in the model."""
_SLACK = 0.2  # rad that a real joint may lie outside its model's range
_SLIDE_SLACK = 0.02  # m
_PARKED = 0.01  # of its range; a joint that moves less may not show its steps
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
    scale, offset, units, notes = _stated(episodes, columns)
    return replace(episodes, notes=(*episodes.notes, *notes)).scaled(scale, offset, units)


def _stated(
    episodes: Episodes, columns: Columns
) -> tuple[np.ndarray, np.ndarray, list[str], list[str]]:
    """The scale and offset (joints,) that the user or the file states, the new units, and notes."""
    names, notes = episodes.metadata.joint_names, []
    units = list(episodes.metadata.position_units or [""] * len(names))
    scale = np.array(each("--signs", columns.signs or [1], names), dtype=float)
    zeros = np.array(each("--zeros", columns.zeros or [0], names), dtype=float)
    if (conventions := episodes.metadata.conventions) and not (columns.signs or columns.zeros):
        scale, zeros = np.array([conventions.get(name, (1.0, 0.0)) for name in names]).T
        notes.append("Converted the joints from LeRobot's calibration of before June 2025.")
    offset = np.zeros(len(names))
    for joint, unit in enumerate(units):
        if unit == "ticks":
            if not columns.zeros:
                zeros[joint] = _half_turn(episodes, joint, columns.ticks_per_turn)
                notes.append(f"Took tick {zeros[joint]:g} for the model's zero.")
            units[joint] = "rad"
            scale[joint] *= 2 * np.pi / columns.ticks_per_turn
        elif unit in SCALES and columns.unit:
            units[joint] = SCALES[unit][0]
            scale[joint] *= SCALES[unit][1]
        elif unit in SHARES and scale[joint] < 0:
            offset[joint] = sum(SHARES[unit])
    return scale, offset - scale * zeros, units, list(dict.fromkeys(notes))


def _half_turn(episodes: Episodes, joint: int, turn: int) -> float:
    if not 0 <= np.median(episodes.stacked("positions")[:, joint]) <= turn:
        raise InputError(f"The ticks do not lie in 0 to {turn}, so give their --zeros.")
    return turn / 2


@dataclass(frozen=True)
class OnArm:
    """A log on a model of its arm.

    Attributes:
        episodes: with only the model's n joints, in its order, in radians and metres.
        columns, scale: (n,) each.
        offsets: (episodes, n). An episode is the log's `positions[:, columns] × scale + offset`.
    """

    episodes: Episodes
    columns: np.ndarray
    scale: np.ndarray
    offsets: np.ndarray


def on_arm(log: Episodes, arm: Arm, columns: Columns, flags: str = "--log.") -> OnArm:
    """Put a log, in the units of its file, on the arm.

    `flags` is what the command's flags about the log begin with.
    """
    order, notes = _arms_order(log, arm, flags)
    scale, offset, units, stated_notes = _stated(log, columns)
    scale, offset, units = scale[order], offset[order], [units[joint] for joint in order]
    log, advice = log.joints(order), _ADVICE.format(flags)
    ours = ["rad" if hinge else "m" for hinge in arm.hinges]
    ranges = defaultdict(list)
    for joint, (name, unit) in enumerate(zip(arm.joint_names, units, strict=True)):
        factor, shift = 1.0, 0.0
        if unit in SHARES:
            travel, source = _travel(log, joint, unit, arm, columns, flags)
            factor = travel / np.ptp(SHARES[unit])
            middle = arm.limits[joint].mean() if np.isfinite(arm.limits[joint]).all() else 0.0
            shift = middle - factor * np.mean(SHARES[unit])
            size = f"{np.degrees(travel):.0f}°" if arm.hinges[joint] else f"{travel:.3g} m"
            ranges[source].append(f"{name} {size}")
        elif unit:
            kind, factor = SCALES.get(unit, ("", 1.0))
            if kind != ours[joint]:
                raise InputError(f"The log has {name!r} in {unit}, not {ours[joint]}. {advice}")
        scale[joint], offset[joint] = factor * scale[joint], factor * offset[joint] + shift
    for source, sizes in ranges.items():
        notes.append(f"Took the ranges of normalised joints from {source}: {', '.join(sizes)}.")
    log = replace(log, notes=tuple(dict.fromkeys((*log.notes, *stated_notes, *notes))))
    placed = log.scaled(scale, offset, ours)
    turns, mode = _turns_into_range(placed, arm, advice), log.metadata.action_mode
    moved = [episode.scaled(1.0, turn, mode) for episode, turn in zip(placed, turns, strict=True)]
    return OnArm(replace(placed, episodes=moved), np.array(order), scale, offset + turns)


def _travel(
    log: Episodes, joint: int, unit: str, arm: Arm, columns: Columns, flags: str
) -> tuple[float, str]:
    """The radians or metres in a normalised joint's whole range, and where that comes from."""
    name, readings = arm.joint_names[joint], log.stacked("positions")[:, joint]
    span, tick = float(np.ptp(SHARES[unit])), 2 * np.pi / columns.ticks_per_turn
    if columns.calibration != MODEL and arm.hinges[joint]:
        paths = [episode.positions[:, joint] for episode in log]
        shown = motors.one_range(name, paths, span, columns.ticks_per_turn)
        if columns.calibration is not None:
            path = Path(columns.calibration).expanduser()
            ticks = motors.read_calibration(path, log.metadata.joint_names)[joint]
            if shown and abs(shown / ticks - 1) > 0.01:
                raise InputError(
                    f"{path} is not this log's calibration: it gives {name!r} {ticks:g} ticks, and "
                    f"the readings show {shown}. Name the follower's file of that time."
                )
            return ticks * tick, str(path)
        if shown:
            return shown * tick, "the encoder's steps"
        if np.ptp(readings) > _PARKED * span:
            raise InputError(
                f"{name!r} is normalised, and its readings do not show the encoder's steps, so its "
                f"range is unknown. Name LeRobot's calibration file with {flags}calibration. If "
                f"the robot's ranges are the model's, pass {flags}calibration {MODEL}."
            )
    if not np.isfinite(arm.limits[joint]).all():
        raise InputError(f"The log gives shares of a range, and {name!r} has no range.")
    return float(np.ptp(arm.limits[joint])), "the model"


def _arms_order(log: Episodes, arm: Arm, flags: str) -> tuple[list[int], list[str]]:
    """The log's column for each of the arm's joints, and any note on how they were paired."""
    names = log.metadata.joint_names
    try:
        order = None if len(names) == arm.n == 1 else joints.pair(arm.joint_names, names)
    except InputError as error:
        raise InputError(
            f"The model's joints are not the log's. {error} Give the model's name for each of the "
            f"log's with {flags}joints, or choose columns with {flags}positions."
        ) from None
    if order is None and len(names) != arm.n:
        raise InputError(
            f"The arm has {arm.n} joints and the data {len(names)}. Name each of the log's with "
            f"{flags}joints, or choose columns with {flags}positions."
        )
    notes = []
    if order is None and arm.n > 1 and not joints.unnamed(names):
        notes.append(f"Took {list(names)} for the model's {list(arm.joint_names)}, in that order.")
    return order or list(range(arm.n)), notes


def _turns_into_range(episodes: Episodes, arm: Arm, advice: str) -> np.ndarray:
    """The shifts (episodes, n) of angles that are a turn from their range, as from 0° to 360°."""
    slack = np.where(arm.hinges, _SLACK, _SLIDE_SLACK)
    low, high = np.clip(arm.limits, -4 * np.pi, 4 * np.pi).T + np.array([-slack, slack])
    if any(episodes.turns):  # an unwrapped joint may spin for as long as it likes
        free = np.array(episodes.turns, dtype=bool) & ~np.isfinite(arm.limits).all(axis=1)
        low[free], high[free] = -np.inf, np.inf
    shifts = []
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
        shifts.append(shift)
    return np.array(shifts)
