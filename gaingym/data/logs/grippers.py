"""Recognise a log's gripper, and the frames in which it holds an object."""

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data import joint_names

STALL = 0.25  # s; a gripper that stalls short of its target for this long is holding something


def is_gripper(name: str) -> bool:
    return joint_names.mentions(name, {"gripper", "jaw", "finger", "grip"})


def segments(flags: Array) -> Array:
    """The start and the end of each run of true, (K, 2)."""
    return np.flatnonzero(np.diff(np.r_[0, flags, 0])).reshape(-1, 2)


def holding(position: Array, target: Array, rate: float, travel: float = 0.0) -> Array:
    """(T,) bool: the frames at which a gripper stalls well short of its target.

    Its `travel` defaults to the range of these frames.
    """
    travel = travel or np.ptp(np.concatenate([position, target]))
    stall_frames = max(2, round(STALL * rate))
    still = np.abs(np.diff(position, prepend=position[0])) * rate < 0.2 * travel
    short = np.abs(target - position) > 0.1 * travel
    return scipy.ndimage.binary_opening(still & short, np.ones(stall_frames))
