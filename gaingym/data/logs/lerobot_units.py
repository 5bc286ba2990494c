"""Find the units of a LeRobot log, which its metadata does not state.

Each reading is a whole number of encoder ticks, so the spacing of the readings shows the unit:
360/4095 in degrees, 360/4096 under the calibration from before June 2025, and in the normalised
units 200 divided by the ticks in that joint's calibrated range.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gaingym.data import joint_names
from gaingym.errors import InputError
from gaingym.files import read_object

DEGREE_STEP, OLD_DEGREE_STEP = 360 / 4095, 360 / 4096
SHARES = {"normalised": (-100.0, 100.0), "percent": (0.0, 100.0)}  # of a joint's range
# The sign and the zero that take a reading under the old calibration to today's degrees.
_OLD_SO100 = {
    "shoulder_pan": (1.0, 0.0),
    "shoulder_lift": (-1.0, 90.0),
    "elbow_flex": (1.0, 90.0),
    "wrist_flex": (1.0, 0.0),
    "wrist_roll": (1.0, 0.0),
}
_FEWEST_READINGS = 8  # distinct readings; fewer could lie on a grid by chance
_MOST_READINGS = 200
_FEWEST_TICKS = 200  # in a calibrated range
_ON_GRID = 0.75  # of the readings; resampling moves a few off it


def motor_units(positions: np.ndarray, names: Sequence[str]) -> tuple[str, ...] | None:
    """The unit of each joint of `positions` (frames, joints), or None if they do not show it."""
    moving = _moving_joints(positions, names)
    if not moving or np.abs(positions).max() <= 2 * np.pi:
        return None
    if all(_fraction_on_grid(readings, DEGREE_STEP) >= _ON_GRID for readings in moving):
        unit = "deg"
    elif all(np.abs(readings).max() <= 100 and range_ticks(readings, 200) for readings in moving):
        unit = "normalised"
    else:
        return None
    return units_of(unit, names)


def unit_of_ends(ends: np.ndarray, names: Sequence[str]) -> str | None:
    """`deg`, `old-deg` or `normalised`, if each joint's extreme readings (2, joints) show which."""
    ends = _without_gripper(ends, names)

    def whole(steps: np.ndarray) -> np.ndarray:
        return np.abs(steps - steps.round()) < 2e-3

    if np.count_nonzero(~whole(10 * ends)) < 4:  # too few, or round numbers
        return None
    # Zero is the middle of the range, which may lie between two ticks.
    for unit, step in (("deg", DEGREE_STEP), ("old-deg", OLD_DEGREE_STEP)):
        if whole(2 * ends / step).all():
            return unit
    if np.abs(ends).max() > 100:
        return None
    ticks = np.arange(_FEWEST_TICKS, 4096)[:, None, None]
    both_ends_fit = whole(ends * ticks / 100).all(axis=1)  # (tick counts, joints)
    return "normalised" if both_ends_fit.any(axis=0).all() else None


def units_of(unit: str, names: Sequence[str]) -> tuple[str, ...]:
    """Each joint's unit if the arm's is `unit`. LeRobot's gripper is always in percent."""
    return tuple("percent" if joint_names.mentions(name, {"gripper"}) else unit for name in names)


def old_so100(
    positions: np.ndarray, names: Sequence[str], robot_type: object
) -> dict[int, tuple[float, float]]:
    """The sign and zero of each joint by its column, if an SO arm had the old calibration."""
    prefixed = all(name.startswith("main_") for name in names)
    is_so_arm = str(robot_type).startswith("so10") or (prefixed and robot_type in (None, "unknown"))
    if not is_so_arm:
        return {}
    moving = _moving_joints(positions, names)
    if not moving or any(_fraction_on_grid(q, OLD_DEGREE_STEP) < _ON_GRID for q in moving):
        return {}
    if all(
        _fraction_on_grid(q, DEGREE_STEP) >= _fraction_on_grid(q, OLD_DEGREE_STEP) for q in moving
    ):
        return {}
    return {
        column: convention
        for column, name in enumerate(names)
        for joint, convention in _OLD_SO100.items()
        if joint in name
    }


def range_ticks(readings: np.ndarray, span: float, ticks_per_turn: int = 4096) -> int | None:
    """The ticks in a calibrated range of `span` units, if one joint's `readings` show them."""
    readings = _distinct(readings)
    # Round numbers, such as tenths of a degree, lie on a grid too, and prove nothing.
    if len(readings) < _FEWEST_READINGS or _fraction_on_grid(readings, 0.1) == 1:
        return None
    ticks = np.arange(_FEWEST_TICKS, min(ticks_per_turn, 2**15) + 1)
    fractions = _fraction_on_grid(readings, span / ticks[:, None])
    if fractions.max() < _ON_GRID:
        return None
    # Multiples of the true count fit as well, and over a short range so do its neighbours.
    fitting = ticks[fractions == fractions.max()]
    return int(np.median(fitting[fitting < 1.1 * fitting[0]]))


def common_range_ticks(
    name: str, paths: Sequence[np.ndarray], span: float, ticks_per_turn: int
) -> int | None:
    """`range_ticks` of a joint over all episodes, which must share one calibration."""
    ticks = range_ticks(np.concatenate(paths), span, ticks_per_turn)
    for number, path in enumerate(paths):
        if ticks and _fraction_on_grid(_distinct(path), span / ticks) >= _ON_GRID:
            continue
        episode_ticks = range_ticks(path, span, ticks_per_turn)
        if episode_ticks and ticks and abs(episode_ticks / ticks - 1) > 0.01:
            raise InputError(
                f"The robot was calibrated anew: the range of {name!r} has {episode_ticks} ticks "
                f"in episode {number}, and {ticks} in others. The same reading then means another "
                "angle, so use the episodes of each calibration separately."
            )
        ticks = ticks or episode_ticks
    return ticks


def read_calibration(path: Path, names: Sequence[str]) -> list[float]:
    """The ticks in the calibrated range of each of these joints, from LeRobot's JSON file."""
    if not path.is_file():
        raise InputError(f"There is no calibration file at {path}.")
    motors = read_object(path)
    matched = joint_names.match(names, list(motors))
    ticks = []
    for index, name in enumerate(names):
        motor = list(motors.values())[matched[index]] if index in matched else None
        low, high = None, None
        if isinstance(motor, dict):
            low, high = motor.get("range_min"), motor.get("range_max")
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise InputError(
                f"{path} gives no range_min below a range_max for {name!r}. It has {list(motors)}."
            )
        ticks.append(float(high - low))
    return ticks


def _without_gripper(positions: np.ndarray, names: Sequence[str]) -> np.ndarray:
    return positions[:, [not joint_names.mentions(name, {"gripper"}) for name in names]]


def _moving_joints(positions: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    """The distinct readings of each arm joint that has enough of them."""
    distinct = map(_distinct, _without_gripper(positions, names).T)
    return [readings for readings in distinct if len(readings) >= _FEWEST_READINGS]


def _distinct(readings: np.ndarray) -> np.ndarray:
    """A sample of the distinct readings. The commonest is first, since it was not interpolated."""
    values, counts = np.unique(readings, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:_MOST_READINGS]]


def _fraction_on_grid(readings: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """The fraction of `readings` (K,) that are whole steps from the first, for steps (..., 1)."""
    ticks = (readings - readings[0]) / step
    return (np.abs(ticks - ticks.round()) < 0.02).mean(axis=-1)
