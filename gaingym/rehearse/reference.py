"""The reference path of each recorded episode, and how far from it a rollout may be."""

from functools import cached_property

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.recorded.path import LEVER, RecordedPath, poses
from gaingym.data.recorded.recording import Recording
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply

TOLERANCE = 0.02  # in reaches
_WINDOW = 1.0  # s of frames among which to look for the nearest
_MOST_WINDOW = 200
_HURRY = 0.02  # the cost, in tolerances, of matching a frame that is a 20th of a second off
_STRAIGHT = 0.05
OVERRUN = 2.0  # tolerances by which a rail is taken to go on


class ReferencePath(RecordedPath):
    """A path that rollouts are matched to. A rotation counts as its arc at 5 % of the arm's reach.

    Attributes:
        tolerance: how exactly the end effector must be placed, in metres.
    """

    def __init__(self, recording: Recording, arm: Arm, tolerance: float | None = None) -> None:
        super().__init__(recording, arm)
        self.tolerance = tolerance or TOLERANCE * (arm.reach or 1.0)
        # Without a gripper, the orientation does not matter.
        self._lever = 0.0 if recording.gripper is None else LEVER * arm.reach
        self._poses = poses(self.tips, self.axes, self._lever)
        self._window = np.arange(int(np.clip(_WINDOW * recording.rate, 4, _MOST_WINDOW)) + 1)

    def distance(self, tips: Array, axes: Array, frames: Array) -> Array:
        """The distances (N, K) in metres from N end effectors to their `frames` (N, K)."""
        return np.linalg.norm(self._poses[frames] - poses(tips, axes, self._lever)[:, None], axis=2)

    def match(self, tips: Array, axes: Array, frames: Array, due: int) -> Array:
        """The frames (N,) that N arms have reached from `frames`, when `due` frames have passed.

        That is the nearest frame ahead. Where the recording pauses, it goes by the clock.
        """
        ahead = np.minimum(frames[:, None] + self._window, self.phase_end[frames][:, None])
        late = np.abs(self._window - due) * 20 / self.recording.rate
        cost = self.distance(tips, axes, ahead) + _HURRY * self.tolerance * late
        return ahead[np.arange(len(frames)), cost.argmin(axis=1)]

    def around(self, frames: Array) -> Array:
        """The frames (N, K) of the same episode within a second of each of `frames`."""
        recording, offsets = self.recording, np.r_[-self._window, self._window]
        episodes = recording.episode[frames][:, None]
        return (frames[:, None] + offsets).clip(recording.first[episodes], recording.last[episodes])

    @cached_property
    def disagreement(self) -> Array:
        """The median distance (M,) from each frame's tip to the paths of the other episodes."""
        spans = self.recording.spans
        if len(spans) == 1:
            return np.zeros(len(self.tips))
        gaps = np.array(
            [scipy.spatial.cKDTree(self.tips[span]).query(self.tips)[0] for span in spans]
        )
        gaps[self.recording.episode, np.arange(len(self.tips))] = np.nan
        return np.nanmedian(gaps, axis=0)

    @cached_property
    def steady_state_error(self) -> Array:
        """How far (M,) the tip stood from its target, where it stood still near each frame.

        An arm that rests on itself or the table has such an error, and in free space would not.
        """
        recording, frames = self.recording, np.arange(len(self.tips))
        if recording.action_mode not in ("absolute", "delta"):
            return np.zeros(len(frames))
        absolute = recording.action_mode == "absolute"
        targets = recording.on_model(recording.commands, absolute)
        if not absolute:
            targets += recording.q
        targets = np.where(np.isfinite(targets), targets, recording.q)
        gaps = np.linalg.norm(self.arm.tips(targets) - self.tips, axis=1)
        later = frames + len(self._window) // 2
        moves = np.linalg.norm(self.tips[np.minimum(later, self.phase_end)] - self.tips, axis=1)
        still = (moves < 0.1 * self.tolerance) & (later <= self.phase_end) & ~self.holds
        if not still.any():
            return np.zeros(len(frames))
        tree, bound = scipy.spatial.cKDTree(self.tips[still]), 4 * self.tolerance
        nearest = tree.query(self.tips, np.arange(1, 33), distance_upper_bound=bound)[1]
        return np.r_[gaps[still], 0.0][nearest].max(axis=1)

    @cached_property
    def speed(self) -> float:
        """The tip's mean speed in the recording, in m/s."""
        steps = np.linalg.norm(np.diff(self.tips, axis=0), axis=1)
        return float(steps[np.diff(self.recording.episode) == 0].mean() * self.recording.rate)

    def _twist(self, tips: Array, axes: Array, frames: Array) -> Array:
        """The twists (N, 6) in metres from the recorded poses at `frames` to N other poses."""
        turn = np.cross(self.axes[frames], axes, axis=1).sum(axis=2) / 2
        return np.hstack([tips - self.tips[frames], self._lever * turn])

    @cached_property
    def rails(self) -> Array | None:
        """The first and last frame (M, 2) of each frame's phase, if the object runs on a rail.

        That is so if three holds in four keep to a straight line, as no unconstrained arm does.
        """
        begins = np.r_[0, np.unique(self.phase_end)[:-1] + 1]
        straight = []
        for begin in begins[self.holds[begins]]:
            tips = self.tips[begin : self.phase_end[begin] + 1]
            spread = np.r_[np.linalg.svd(tips - tips.mean(axis=0), compute_uv=False), 0.0]
            long = np.linalg.norm(tips[-1] - tips[0]) > self.tolerance
            straight.append(long and spread[1] < _STRAIGHT * spread[0])
        if not straight or np.mean(straight) < 0.75:
            return None
        return np.column_stack(
            [begins[np.searchsorted(self.phase_end[begins], self.phase_end)], self.phase_end]
        )

    def onto_rail(self, tips: Array, axes: Array, jacobian: Array, frames: Array) -> Array:
        """The motion of the joints (N, n) that brings N end effectors back to the rails."""
        assert self.rails is not None
        start, end = self.tips[self.rails[frames]].transpose(1, 0, 2)
        length = np.maximum(np.linalg.norm(end - start, axis=1, keepdims=True), 1e-9)
        direction = (end - start) / length
        # How much further it goes than anyone pulled it is unknown.
        along = ((tips - start) * direction).sum(axis=1, keepdims=True)
        along = along.clip(0, length + OVERRUN * self.tolerance)
        twist = -self._twist(tips, axes, frames)
        twist[:, :3] = start + along * direction - tips
        weighted = jacobian * np.repeat([1.0, self._lever], 3)[:, None]
        return apply(np.linalg.pinv(weighted, rcond=0.01), twist)
