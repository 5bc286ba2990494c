"""Compute recoveries for a recording, in its own units and layout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.data.recorded.path import RecordedPath
from gaingym.data.recorded.recording import Recording
from gaingym.errors import InputError
from gaingym.learning.recovery.columns import commands_of, observations_of
from gaingym.learning.recovery.lag import Lag, LagFit
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.precision import Precision
from gaingym.learning.recovery.starts import sample_starts
from gaingym.learning.recovery.steering import steer
from gaingym.sim.arm import Arm

SIZE, CAMERA_SIZE = 0.1, 0.04  # in reaches
MOST_COPIES, FEWEST_COPIES = 48.0, 6.0
CAMERA_COPIES = 1.0  # six made a policy that reads images worse
_ENOUGH_FRAMES = 100_000
_REACHABLE = 0.5  # s at the demonstrations' top speed
_TIME_CONSTANTS = 6  # the least length of a recovery
_LEAST_RETURNED = 0.2  # of the starts


class NoRecoveries(InputError):
    """The demonstrations leave no room for a recovery."""


@dataclass(frozen=True)
class Recoveries:
    """K frames of R recoveries, each of which is contiguous and in order.

    Attributes:
        episode: the recovery of each frame, (K,), from 0 to R.
        frames: the recorded frame that each is displaced from, (K,).
        values, commands: as in the `Recording`, (K, d) and (K, size).
        tips: the end effector's positions, (K, 3).
        moving: which columns of the values are displaced with the arm, (d,).
        size: the largest displacement of the end effector, in metres.
        lag, fit: the lag that was used, and what the recording shows of it.
    """

    episode: Array
    frames: Array
    values: Array
    commands: Array
    tips: Array
    moving: Array
    size: float
    motion: Motion
    precision: Precision
    lag: Lag
    fit: LagFit

    @cached_property
    def spans(self) -> list[slice]:
        """Each recovery's frames."""
        edges = np.r_[0, np.flatnonzero(np.diff(self.episode)) + 1, len(self.episode)]
        return [slice(*pair) for pair in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)]


def generate(
    recording: Recording,
    arm: Arm,
    controller: InverseModel | None,
    rng: np.random.Generator,
    *,
    cameras: bool,
    frames: int = 0,
    size: float | None = None,
    copies: float | None = None,
) -> Recoveries:
    """Recoveries around the episodes of a recording, each of which has at least two frames.

    Args:
        controller: the one that the recording was made under. If None, the lag is read from it.
        cameras: whether the frames have images. These stay as recorded, so the displacement is
            smaller, the gripper is not displaced, and no recovery waits or skips.
        frames: the length of a recovery, if that is more than it needs to return.
        size: the largest displacement of the end effector, in metres.
        copies: the approximate number of added frames per recorded frame.
    """
    motion = Motion(RecordedPath(recording, arm))
    if not motion.top_speed.any():
        raise NoRecoveries("The arm does not move in these demonstrations.")
    fit = LagFit.of(motion)
    if motion.mode == "velocity" and not recording.as_simulated:
        _check_velocities(fit.lag)
    lag = fit.lag if controller is None else Lag.from_gains(controller, motion)
    if lag is None:
        raise InputError(
            "No joint's motion follows its commands closely enough to show the servo's lag. Check "
            "--log.action-mode and --log.commands, or state the lag with --servo, or --kp and --kd."
        )
    if size is None:
        reachable = _REACHABLE * motion.length(motion.velocity).max()
        size = min((CAMERA_SIZE if cameras else SIZE) * arm.reach, reachable)
    precision = Precision.of(motion, fit.load, size)
    if copies is None:
        enough = min(max(_ENOUGH_FRAMES / len(motion.q), FEWEST_COPIES), MOST_COPIES)
        copies = CAMERA_COPIES if cameras else enough
    length = max(frames, round(_TIME_CONSTANTS * lag.time_constant(motion.dt) / motion.dt))
    starts = sample_starts(motion, precision, copies, length, cameras, rng)
    steered = steer(motion, lag, precision, starts, length, retimes=not cameras)
    episode = np.unique(steered.start, return_inverse=True)[1]
    if episode.max(initial=-1) + 1 < _LEAST_RETURNED * len(starts.frames):
        raise NoRecoveries(
            "Few recoveries return before their demonstration ends. The demonstrations are too "
            "short, the size is too large for their speed, or the action mode is wrong."
        )
    commands = commands_of(motion, steered)
    same_grasp = steered.frames <= motion.path.phase_end[starts.frames[steered.start]]
    slip = starts.slip[steered.start] * same_grasp[:, None]
    values, tips = observations_of(motion, steered, slip, commands, rng)
    moving = (values != recording.values[steered.frames]).any(axis=0)
    return Recoveries(
        episode, steered.frames, values, commands, tips, moving, size, motion, precision, lag, fit
    )


def _check_velocities(shown: Lag | None) -> None:
    if shown is None or not 0.5 < np.median(shown.lead.diagonal()) < 2:
        raise InputError(
            "The joints do not move at the commanded velocities. Check --log.action-mode, and "
            "that the commands are in the positions' unit per second."
        )
