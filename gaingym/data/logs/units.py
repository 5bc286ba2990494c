"""Convert a log's units, signs, zeros and joint order to those of a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gaingym.data import joint_names
from gaingym.data.episodes import Episodes
from gaingym.data.logs import lerobot_units
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.lerobot_units import SHARES
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

SCALES = {
    "rad": ("rad", 1.0),
    "deg": ("rad", np.pi / 180),
    "mrad": ("rad", 1e-3),
    "m": ("m", 1.0),
    "mm": ("m", 1e-3),
}
"""For each unit, its SI unit and the factor that converts to it."""
MODEL = "model"
"""In place of a calibration file: each normalised joint spans its range in the model."""
_SLACK = 0.2  # rad that a real joint may lie outside its model's range
_SLIDE_SLACK = 0.02  # m
_PARKED = 0.01  # of its range; a joint that moves less may not show its encoder's steps
_LARGEST_RADIANS = 7  # a larger angle is in another unit, not on another turn
_ADVICE = "Give the log's {0}unit, and its {0}signs and {0}zeros if they differ."

T = TypeVar("T")


def _per_joint(flag: str, values: Sequence[T], names: Sequence[str]) -> list[T]:
    """Broadcast one value, or one per joint, to one per joint."""
    if len(values) not in (1, len(names)):
        raise InputError(f"Expected 1 or {len(names)} values of {flag}, for {list(names)}.")
    if len(values) == 1:
        return [values[0]] * len(names)
    return list(values)


def stated_units(names: Sequence[str], header: Sequence[str], columns: Columns) -> list[str]:
    """Each joint's unit, from the user or else from the log's `header`; "" if neither says."""
    units = _per_joint("--unit", columns.unit or header, names)
    for joint, name in enumerate(names):
        # LeRobot's gripper goes from 0 to 100, whichever unit the arm has.
        if columns.unit == ("normalised",) and joint_names.mentions(name, {"gripper"}):
            units[joint] = "percent"
        if columns.unit == ("deg",) and name.endswith("gripper.pos"):
            units[joint] = "percent"
    return units


def possible_turns(unit: str, columns: Columns) -> list[float]:
    """The size of a full turn in `unit`; every candidate if the unit is unknown."""
    known = {"rad": 2 * np.pi, "deg": 360.0, "ticks": float(columns.ticks_per_turn)}
    return [turn for name, turn in known.items() if unit in (name, "")]


def calibrated(episodes: Episodes, columns: Columns) -> Episodes:
    """Apply the user's zeros and signs, and convert to radians or metres if the unit was given."""
    if not (columns.unit or columns.signs or columns.zeros):
        return episodes
    scale, offset, units, notes = _stated_conversion(episodes, columns)
    return replace(episodes, notes=(*episodes.notes, *notes)).scaled(scale, offset, units)


def _stated_conversion(
    episodes: Episodes, columns: Columns
) -> tuple[np.ndarray, np.ndarray, list[str], list[str]]:
    """The scale and offset (joints,) that the user or the file states, the new units, and notes."""
    names, notes = episodes.metadata.joint_names, []
    units = list(episodes.metadata.position_units or [""] * len(names))
    scale = np.array(_per_joint("--signs", columns.signs or [1], names), dtype=float)
    zeros = np.array(_per_joint("--zeros", columns.zeros or [0], names), dtype=float)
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
    """A log, converted to a model of its arm.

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
    """Convert a log from its file's units and joint order to the arm's.

    `flags` is the prefix of the command's log flags, for error messages.
    """
    order, notes = _arms_order(log, arm, flags)
    scale, offset, units, stated_notes = _stated_conversion(log, columns)
    scale, offset, units = scale[order], offset[order], [units[joint] for joint in order]
    log, advice = log.joints(order), _ADVICE.format(flags)
    arm_units = ["rad" if hinge else "m" for hinge in arm.hinges]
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
            si_unit, factor = SCALES.get(unit, ("", 1.0))
            if si_unit != arm_units[joint]:
                raise InputError(
                    f"The log has {name!r} in {unit}, not {arm_units[joint]}. {advice}"
                )
        scale[joint], offset[joint] = factor * scale[joint], factor * offset[joint] + shift
    for source, sizes in ranges.items():
        notes.append(f"Took the ranges of normalised joints from {source}: {', '.join(sizes)}.")
    log = replace(log, notes=tuple(dict.fromkeys((*log.notes, *stated_notes, *notes))))
    placed = log.scaled(scale, offset, arm_units)
    turns, mode = _turns_into_range(placed, arm, advice), log.metadata.action_mode
    moved = [episode.scaled(1.0, turn, mode) for episode, turn in zip(placed, turns, strict=True)]
    return OnArm(replace(placed, episodes=moved), np.array(order), scale, offset + turns)


def _travel(
    log: Episodes, joint: int, unit: str, arm: Arm, columns: Columns, flags: str
) -> tuple[float, str]:
    """The size of a normalised joint's range in radians or metres, and the source of that size."""
    name, readings = arm.joint_names[joint], log.stacked("positions")[:, joint]
    span, tick = float(np.ptp(SHARES[unit])), 2 * np.pi / columns.ticks_per_turn
    if columns.calibration != MODEL and arm.hinges[joint]:
        paths = [episode.positions[:, joint] for episode in log]
        observed_ticks = lerobot_units.common_range_ticks(name, paths, span, columns.ticks_per_turn)
        if columns.calibration is not None:
            path = Path(columns.calibration).expanduser()
            ticks = lerobot_units.read_calibration(path, log.metadata.joint_names)[joint]
            if observed_ticks and abs(observed_ticks / ticks - 1) > 0.01:
                raise InputError(
                    f"{path} is not this log's calibration: it gives {name!r} {ticks:g} ticks, and "
                    f"the readings show {observed_ticks}. Name the follower's file from the "
                    "time of recording."
                )
            return ticks * tick, str(path)
        if observed_ticks:
            return observed_ticks * tick, "the encoder's steps"
        if np.ptp(readings) > _PARKED * span:
            raise InputError(
                f"{name!r} is normalised, and its readings do not show the encoder's steps, so its "
                f"range is unknown. Name LeRobot's calibration file with {flags}calibration. If "
                f"the robot's ranges are the model's, pass {flags}calibration {MODEL}."
            )
    if not np.isfinite(arm.limits[joint]).all():
        raise InputError(f"The log gives fractions of a range, and {name!r} has no range.")
    return float(np.ptp(arm.limits[joint])), "the model"


def _arms_order(log: Episodes, arm: Arm, flags: str) -> tuple[list[int], list[str]]:
    """The log's column for each of the arm's joints, and any note on how they were paired."""
    names = log.metadata.joint_names
    try:
        order = None if len(names) == arm.n == 1 else joint_names.pair(arm.joint_names, names)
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
    if order is None and arm.n > 1 and not joint_names.only_numbered(names):
        notes.append(f"Took {list(names)} for the model's {list(arm.joint_names)}, in that order.")
    return order or list(range(arm.n)), notes


def _turns_into_range(episodes: Episodes, arm: Arm, advice: str) -> np.ndarray:
    """The shifts (episodes, n) that bring angles into range, as for a log of 0° to 360°."""
    slack = np.where(arm.hinges, _SLACK, _SLIDE_SLACK)
    low, high = np.clip(arm.limits, -4 * np.pi, 4 * np.pi).T + np.array([-slack, slack])
    if any(episodes.turns):  # an unwrapped joint may make any number of turns
        free = np.array(episodes.turns, dtype=bool) & ~np.isfinite(arm.limits).all(axis=1)
        low[free], high[free] = -np.inf, np.inf
    shifts = []
    for episode in episodes:
        least, most = episode.positions.min(axis=0), episode.positions.max(axis=0)
        may_wrap = arm.hinges & (most < _LARGEST_RADIANS)
        shift = np.zeros(arm.n)
        shift[may_wrap & (least < low)] += 2 * np.pi
        shift[may_wrap & (most > high)] -= 2 * np.pi
        outside = (least + shift < low) | (most + shift > high)
        if outside.any():
            joint = int(outside.argmax())
            unit = "radians" if arm.hinges[joint] else "metres"
            raise InputError(
                f"The positions lie outside the arm's joint ranges: {arm.joint_names[joint]!r} "
                f"goes from {least[joint]:.4g} to {most[joint]:.4g}, where {low[joint]:.3g} to "
                f"{high[joint]:.3g} {unit} is expected. {advice}"
            )
        shifts.append(shift)
    return np.array(shifts)
