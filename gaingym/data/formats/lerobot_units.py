"""Whether LeRobot logged a hobby arm in degrees or normalised. Its metadata does not say.

Each reading is a whole number of encoder ticks, so the spacing of the readings does: 360/4095 in
degrees, and in the other units a share of the ticks in that joint's calibrated range.
"""

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.joints import holds

_TICKS = np.arange(200, 4096)[:, None]  # in a calibrated range
_FEWEST_READINGS = 10  # distinct ones, for a fit not to be chance
_MOST_READINGS = 200


def motor_units(episodes: Episodes) -> tuple[str, ...] | None:
    """The unit of each joint, or None unless the readings prove it."""
    grippers = [holds(name, {"gripper"}) for name in episodes.metadata.joint_names]
    positions = episodes.stacked("positions")
    sample = positions[:: max(1, len(positions) // _MOST_READINGS)]
    readings = [np.unique(joint) for joint in sample.T]
    arm = [
        values
        for values, gripper in zip(readings, grippers, strict=True)
        if not gripper and len(values) >= _FEWEST_READINGS
    ]
    if not arm or np.abs(sample).max() <= 2 * np.pi:
        return None
    if all(_whole((values - values[0]) * 4095 / 360) for values in arm):
        unit = "deg"
    elif all(_normalised(values) for values in arm):
        unit = "normalised"
    else:
        return None
    return tuple("percent" if gripper else unit for gripper in grippers)


def _normalised(values: np.ndarray) -> bool:
    # Round numbers, such as whole degrees, fit as well, and prove nothing.
    fits = np.abs(values).max() <= 100 and _whole((values + 100) / 200 * _TICKS).any()
    return bool(fits and not _whole(values * 10))


def _whole(ticks: np.ndarray) -> np.ndarray:
    return (np.abs(ticks - ticks.round()) < 0.01).all(axis=-1)
