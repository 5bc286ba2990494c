"""Where a demonstration must be precise: at a grasp, a release or a contact."""

from dataclasses import dataclass

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.learning.recovery.motion import Motion

NEAR = 0.3
"""The displacement at a grasp or a contact, as a fraction of the largest."""
_FUNNEL = 0.5  # metres of displacement gained per metre of distance from there
_GRIPPER_MOVES, _COMMAND_MOVES = 0.2, 0.5  # of its range per second
_STILL = 0.35  # of the median speed
_SETTLING, _LONGEST_HESITATION = 0.2, 1.0  # s
_CONTACT, _CONTACT_SHARE = 5.0, 0.5  # of the median load, and of the usual offset


@dataclass(frozen=True)
class Precision:
    """How far each of M frames may be displaced. All but `size`, the largest room, are (M,).

    Attributes:
        gripping: whether the gripper or its command moves.
        near: whether the end effector is near a place where that happens, or where the arm
            pushes much harder than its motion explains.
        resumes: the frame itself, or the end of the demonstrator's hesitation that it is in.
        room: the largest displacement, in metres.
    """

    gripping: Array
    near: Array
    resumes: Array
    room: Array
    size: float

    @classmethod
    def of(cls, motion: Motion, load: Array, size: float) -> "Precision":
        """`load` (M, n) is from `LagFit`, and `size` is the displacement far from any contact."""
        gripping, loads = _gripping(motion), motion.length(load)
        usual_offset = np.quantile(
            motion.length(motion.offsets - motion.offsets.mean(axis=0)), 0.75
        )
        contact = loads > max(_CONTACT * np.median(loads), _CONTACT_SHARE * usual_offset)
        room, tips = np.full(len(loads), size), motion.path.tips
        for span in motion.recording.spans:
            if (precise := (gripping | contact)[span]).any():
                distance = scipy.spatial.cKDTree(tips[span][precise]).query(tips[span])[0]
                room[span] = np.minimum(size, NEAR * size + _FUNNEL * distance)
        return cls(
            gripping,
            room < 2 * NEAR * size,
            _resumes(motion, gripping | contact),
            room,
            size,
        )


def _resumes(motion: Motion, busy: Array) -> Array:
    """A hesitation is a short stop, other than around the frames (M,) that are `busy`."""
    speed = motion.length(motion.smoothed(motion.velocity))
    settling = scipy.ndimage.binary_dilation(busy, iterations=max(1, round(_SETTLING / motion.dt)))
    still = (speed < _STILL * np.median(speed)) & ~settling
    still[motion.recording.last] = False
    stops, _ = scipy.ndimage.label(still)
    kept = np.flatnonzero(~still | (np.bincount(stops)[stops] * motion.dt > _LONGEST_HESITATION))
    return kept[np.searchsorted(kept, np.arange(len(still)))]


def _gripping(motion: Motion) -> Array:
    recording, gripper = motion.recording, motion.path.gripper
    if recording.gripper is None:
        return np.zeros(len(motion.q), bool)
    position = recording.values[:, recording.gripper]
    moves = np.abs(motion.rate_of(position)) > _GRIPPER_MOVES * np.ptp(position)
    if gripper is not None:
        changes = np.abs(motion.rate_of(gripper.targets)) > _COMMAND_MOVES * np.ptp(gripper.targets)
        moves |= np.roll(changes, 1)
    moves[recording.first] = False
    return moves
