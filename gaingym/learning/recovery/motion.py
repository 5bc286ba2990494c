"""The demonstrated motion on the model's joints, and the limits that it shows."""

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.recorded.path import RecordedPath
from gaingym.sim.kinematics import apply

_SMOOTHING = 0.2  # s
_ROTATION_LEVER = 0.3  # in reaches
_IDLE = 0.25  # of the largest joint's limit


class Motion:
    """M frames of n joints, in radians and metres, whatever the action mode.

    Attributes:
        q, velocity: the positions, and the mean velocities until the next frame; (M, n).
        offsets: each command as a target minus the position, or as a velocity; (M, n).
        last: the last frame (M,) of each frame's episode.
        levers: the metres (n,) that a unit of each joint's displacement counts as.
        top_speed, top_offset: the largest magnitudes (n,) of the velocities and the offsets.
    """

    def __init__(self, path: RecordedPath) -> None:
        self.path, self.recording, self.arm = path, path.recording, path.arm
        recording, arm = self.recording, self.arm
        self.q, self.dt, self.mode = recording.q, 1 / recording.rate, recording.action_mode
        self.last = recording.last[recording.episode]
        self.velocity = self.rate_of(self.q)
        # A simulated episode's last frame has no command.
        self.commands = recording.commands.copy()
        lacking = recording.last[np.isnan(self.commands[recording.last]).all(axis=1)]
        self.commands[lacking] = self.commands[lacking - 1]
        if self.mode == "tip":
            self.offsets = apply(np.linalg.pinv(path.jacobians), self.commands[:, :6])
        else:
            self.offsets = recording.on_model(self.commands, self.mode == "absolute")
        if self.mode == "absolute":
            self.offsets -= self.q
        # A wrist joint hardly moves the end effector, but turns whatever that holds.
        translation = np.linalg.norm(path.jacobians[:, :3], axis=1).mean(axis=0)
        self.levers = np.hypot(translation, _ROTATION_LEVER * arm.reach * arm.hinges)
        self.top_speed = self.usable(np.abs(self.velocity).max(axis=0))
        self.top_offset = self.usable(np.abs(self.offsets).max(axis=0))

    def usable(self, sizes: Array) -> Array:
        """Each joint's speed or range (n,), but at least a quarter of the largest of its kind.

        A joint that the task hardly uses can still be pushed, and must be able to return.
        """
        hinges = self.arm.hinges
        largest = np.where(hinges, sizes[hinges].max(initial=0), sizes[~hinges].max(initial=0))
        return np.maximum(sizes, _IDLE * largest)

    def rate_of(self, values: Array) -> Array:
        """The change per second of values (M, ...) until the next frame of their episode."""
        following = np.minimum(np.arange(len(values)) + 1, self.last)
        return (values[following] - values[following - 1]) / self.dt

    def smoothed(self, values: Array) -> Array:
        """A moving average of values (M, ...) within each episode, which removes tremor."""
        width = 2 * round(_SMOOTHING / self.dt / 2) + 1
        spans = self.recording.spans
        return np.concatenate(
            [scipy.ndimage.uniform_filter1d(values[span], width, axis=0) for span in spans]
        )

    def length(self, displacements: Array) -> Array:
        """The sizes (N,) in metres of joint displacements (N, n)."""
        return np.linalg.norm(displacements * self.levers, axis=1)
