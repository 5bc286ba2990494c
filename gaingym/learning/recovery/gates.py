"""The frames at which a recovery waits to be aligned, before the gripper moves."""

import numpy as np

from gaingym.checks import Array
from gaingym.data.recorded.path import RecordedPath

_USUAL = 3.0  # median absolute deviations, about two standard deviations


class Gates:
    """Judges alignment by what the demonstrations agree on when their gripper begins to move.

    That may be the end effector's position, or a feature such as its distance from the object. A
    policy could not learn to wait for an error that is within the demonstrations' own spread.
    """

    def __init__(self, path: RecordedPath, gripping: Array) -> None:
        """`gripping` (M,) is whether the gripper moves at each frame."""
        recording, is_gate = path.recording, ~gripping & np.roll(gripping, -1)
        changes = np.cumsum(np.r_[0, np.diff(path.holds)])
        phase = 2 * (changes - changes[recording.first][recording.episode]) + path.holds
        self._phase = np.where(is_gate, phase, -1)
        self._criteria = {}
        for number in np.unique(phase[is_gate]):
            rows = self._phase == number
            slopes = np.hstack([np.eye(3), path.slopes[number % 2, :3]])
            values = np.hstack([path.tips[rows], recording.values[rows]])
            spread = _USUAL * np.median(np.abs(values - np.median(values, axis=0)), axis=0)
            # A feature of the orientation has little slope by position, and that may be noise.
            by_position = np.linalg.norm(slopes, axis=0)
            by_rotation = np.r_[np.zeros(3), np.linalg.norm(path.slopes[number % 2, 3:], axis=0)]
            used = by_position > 0.1 * by_rotation
            self._criteria[number] = (
                slopes[:, used] / by_position[used],
                spread[used] / by_position[used],
            )

    def misalignment(self, frames: Array, tip_errors: Array) -> Array:
        """The metres (N,) by which errors (N, 3) exceed the spread; 0 if the frame is no gate."""
        excess = np.zeros(len(frames))
        for number, (directions, spreads) in self._criteria.items():
            rows = self._phase[frames] == number
            excess[rows] = (np.abs(tip_errors[rows] @ directions) - spreads).max(axis=1)
        return excess
