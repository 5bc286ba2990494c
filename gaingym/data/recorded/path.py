"""A recording as end-effector poses, and how its observations follow the end effector."""

from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.data.recorded.gripper import RecordedGripper
from gaingym.data.recorded.recording import Recording
from gaingym.data.recorded.regression import robust_slopes, unexplained
from gaingym.sim.arm import Arm
from gaingym.thinning import evenly

LEVER = 0.05  # in reaches
_SPAN = 0.2  # s; over one frame, an encoder's steps would hide the relation
_MOST_UNEXPLAINED, _MOST_UNEXPLAINED_LEVEL = 0.12, 0.1
_FEWEST_FRAMES, _MOST_FRAMES = 30, 5000


class RecordedPath:
    """A recording's M frames as end-effector poses.

    Attributes:
        tips, axes, jacobians: the end effector's position (M, 3), orientation (M, 3, 3) and
            Jacobian (M, 6, n).
        holds: whether the gripper holds something, (M,).
        phase_end: the last frame (M,) before the next grasp or release, or the episode's last.
    """

    def __init__(self, recording: Recording, arm: Arm) -> None:
        self.recording, self.arm, self.gripper = recording, arm, RecordedGripper.of(recording)
        self.tips, self.axes, self.jacobians = arm.frames(recording.q)
        frames = np.arange(len(self.tips))
        self.holds = np.zeros(len(frames), bool) if self.gripper is None else self.gripper.holds
        ends = np.union1d(np.flatnonzero(np.diff(self.holds)), recording.last)
        self.phase_end = ends[np.searchsorted(ends, frames)]

    def observations(self, tips: Array, axes: Array, frames: Array) -> Array:
        """The observations (N, d) at `frames`, corrected for N other end-effector poses."""
        moves, values = self.moves(tips, axes, frames), self.recording.values[frames]
        for held, slopes in enumerate(self.slopes):
            rows = self.holds[frames] == held
            values[rows] += moves[rows] @ slopes
        return values

    def moves(self, tips: Array, axes: Array, frames: Array) -> Array:
        """The differences (N, 12) between N poses and those at `frames`."""
        lever = LEVER * self.arm.reach
        return poses(tips - self.tips[frames], axes - self.axes[frames], lever)

    @cached_property
    def slopes(self) -> Array:
        """How the observation followed `moves`, (2, 12, d): with an empty gripper, and holding.

        They are zero for a feature whose changes the end effector's motion does not explain.
        """
        recording, span = self.recording, max(1, round(_SPAN * self.recording.rate))
        values = recording.values
        starts = np.flatnonzero(self.phase_end >= np.arange(len(values)) + span)
        starts = starts[evenly(len(starts), _MOST_FRAMES)]
        moves = self.moves(self.tips[starts + span], self.axes[starts + span], starts)
        levels = poses(self.tips[starts], self.axes[starts], LEVER * self.arm.reach)
        slopes = np.zeros((2, 12, values.shape[1]))
        features = np.arange(recording.joints, values.shape[1])
        for column in np.setdiff1d(features, recording.velocities):
            changes = values[starts + span, column] - values[starts, column]
            # A function of the pose alone follows it even where no demonstration shows that.
            of_pose = _function_of_pose(levels, values[starts, column])
            if unexplained(changes, moves @ of_pose) < _MOST_UNEXPLAINED:
                slopes[:, :, column] = of_pose
                continue
            for held in (0, 1):
                rows = self.holds[starts] == held
                fitted = robust_slopes(moves[rows], changes[rows])
                explained = unexplained(changes[rows], moves[rows] @ fitted) < _MOST_UNEXPLAINED
                if explained and rows.sum() >= _FEWEST_FRAMES:
                    slopes[held, :, column] = fitted
        return slopes


def poses(tips: Array, axes: Array, lever: float) -> Array:
    """Poses (N, 12) in metres, in which a rotation counts as its arc at the radius `lever`."""
    return np.hstack([tips, lever / np.sqrt(2) * axes.reshape(-1, 9)])


def _function_of_pose(poses: Array, feature: Array) -> Array:
    """The slopes (12,) of a feature (K,) that poses (K, 12) determine, and otherwise zeros."""
    if len(feature) < _FEWEST_FRAMES:
        return np.zeros(12)
    poses, feature = poses - poses.mean(axis=0), feature - feature.mean()
    slopes = robust_slopes(poses, feature)
    if unexplained(feature, poses @ slopes) < _MOST_UNEXPLAINED_LEVEL:
        return slopes
    return np.zeros(12)
