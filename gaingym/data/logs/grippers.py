"""A gripper as a log shows it."""

import numpy as np
from scipy.ndimage import binary_opening

from gaingym.checks import Array
from gaingym.data import joints

STALL = 0.25  # s for which a gripper must stand short of its target, to be holding something


def is_gripper(name: str) -> bool:
    """Whether a joint of a log has the name of one."""
    return joints.holds(name, {"gripper", "jaw", "finger", "grip"})


def holding(position: Array, target: Array, rate: float) -> Array:
    """The frames (T,) of an episode at which a gripper stands well short of its target."""
    travel, frames = np.ptp(np.r_[position, target]), max(2, round(STALL * rate))
    still = np.abs(np.diff(position, prepend=position[0])) * rate < 0.2 * travel
    return binary_opening(still & (np.abs(target - position) > 0.1 * travel), np.ones(frames))
