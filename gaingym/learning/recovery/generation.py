"""Compute recoveries for a recording, in its own units and layout."""

from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.data.recorded.path import RecordedPath
from gaingym.data.recorded.recording import Recording
from gaingym.errors import InputError
from gaingym.learning.recovery.lag import Lag, LagFit
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.precision import Precision
from gaingym.learning.recovery.starts import sample_starts
from gaingym.learning.recovery.steering import Steered, steer
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import apply

SIZE, CAMERA_SIZE = 0.1, 0.04  # in reaches
MOST_COPIES, FEWEST_COPIES = 48.0, 6.0
_ENOUGH_FRAMES = 100_000
_REACHABLE = 0.5  # s at the demonstrations' top speed
_TIME_CONSTANTS = 6  # the least length of a recovery
_VELOCITY_NOISE = 0.25  # of the top speed
_LEAST_RETURNED = 0.2  # of the starts
_SAME, _SAME_VELOCITY = 0.9999, 0.9  # correlations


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

    @property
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
        most = FEWEST_COPIES if cameras else MOST_COPIES
        copies = min(max(_ENOUGH_FRAMES / len(motion.q), FEWEST_COPIES), most)
    length = max(frames, round(_TIME_CONSTANTS * lag.time_constant(motion.dt) / motion.dt))
    starts = sample_starts(motion, precision, copies, length, cameras, rng)
    steered = steer(motion, lag, precision, starts, length, retimes=not cameras)
    episode = np.unique(steered.start, return_inverse=True)[1]
    if episode.max(initial=-1) + 1 < _LEAST_RETURNED * len(starts.frames):
        raise NoRecoveries(
            "Few recoveries return before their demonstration ends. The demonstrations are too "
            "short, the size is too large for their speed, or the action mode is wrong."
        )
    commands = _commands(motion, steered)
    same_grasp = steered.frames <= motion.path.phase_end[starts.frames[steered.start]]
    slip = starts.slip[steered.start] * same_grasp[:, None]
    values, tips = _observations(motion, steered, slip, commands, rng)
    moving = (values != recording.values[steered.frames]).any(axis=0)
    return Recoveries(
        episode, steered.frames, values, commands, tips, moving, size, motion, precision, lag, fit
    )


def _commands(motion: Motion, steered: Steered) -> Array:
    """The commands (K, size) in the recording's units and action mode."""
    recording, commands = motion.recording, motion.commands[steered.frames]
    if motion.mode == "tip":
        commands[:, :6] += apply(motion.path.jacobians[steered.frames], steered.offset)
        return commands
    change = steered.offset + steered.error if motion.mode == "absolute" else steered.offset
    commands[:, recording.columns] += change / recording.scale
    if motion.mode != "absolute" and not recording.as_simulated:
        # A log's other joints have relative commands too, and must not run on during a wait.
        others = np.setdiff1d(
            np.arange(commands.shape[1]), [*recording.columns, recording.gripper or -1]
        )
        commands[np.ix_(steered.waits, others)] = 0.0
        if motion.path.gripper is not None:
            commands[:, recording.gripper] -= steered.opening
    return commands


def _observations(
    motion: Motion, steered: Steered, slip: Array, commands: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The observations (K, d), and the end effector's positions (K, 3)."""
    path, recording, frames = motion.path, motion.recording, steered.frames
    tips, axes, _ = motion.arm.frames(motion.q[frames] + steered.error)
    values = path.observations(tips, axes, frames)
    # Features that relate the hand to the object follow the hand only until the object is held.
    empty, holding = path.slopes
    values += slip @ (empty[:3] * ~holding.any(axis=0))
    positions = recording.values[frames, : recording.joints]
    positions[:, recording.columns] += steered.error / recording.scale
    if recording.gripper is not None:
        positions[:, recording.gripper] += steered.opening

    # Other features may repeat a position or a command, or be a velocity.
    jacobians = path.jacobians[:, :3]
    recorded = [recording.values[:, : recording.joints], motion.commands]
    changes = [positions - recorded[0][frames], commands - motion.commands[frames]]
    # As in the next observation, and the previous command.
    for part, step in ((0, 1), (1, -1)):
        recorded.append(recorded[part][_neighbours(recording.episode, step)])
        following = (recorded[part][frames] + changes[part])[_neighbours(steered.start, step)]
        changes.append(following - recorded[-1][frames])
    first_velocity = sum(part.shape[1] for part in recorded)
    recorded += [recording.qd, apply(jacobians, recording.qd)]
    # A push changes the velocity at once. Without that noise, a policy learns to copy its velocity.
    noise = _VELOCITY_NOISE * motion.top_speed * rng.normal(size=steered.velocity.shape)
    velocity = recording.qd[frames] + steered.velocity + noise
    top_speed = np.maximum(motion.top_speed, np.abs(recording.qd).max(axis=0))
    velocity = velocity.clip(-top_speed, top_speed) - recording.qd[frames]
    changes += [velocity, apply(jacobians[frames], velocity)]
    signals, change = np.hstack(recorded), np.nan_to_num(np.hstack(changes))
    for column in range(recording.joints, values.shape[1]):
        signal, correlation, slope = _closest(signals, recording.values[:, column])
        is_velocity = signal >= first_velocity and not path.slopes[..., column].any()
        if correlation > (_SAME_VELOCITY if is_velocity else _SAME):
            values[:, column] = recording.values[frames, column] + slope * change[:, signal]
    values[:, : recording.joints] = positions
    return values, tips


def _neighbours(episode: Array, step: int) -> Array:
    """The frame (M,) that is `step` after each, or the frame itself at an episode's edge."""
    frames = np.arange(len(episode))
    others = (frames + step).clip(0, len(frames) - 1)
    return np.where(episode[others] == episode, others, frames)


def _closest(signals: Array, feature: Array) -> tuple[int, float, float]:
    """The signal of (M, k) that correlates best with a feature (M,); |correlation|; the slope."""
    signals, feature = np.nan_to_num(signals - signals.mean(axis=0)), feature - feature.mean()
    products, squares = feature @ signals, (signals**2).sum(axis=0) + 1e-300
    correlations = np.abs(products) / np.sqrt(squares * (feature @ feature) + 1e-300)
    best = int(correlations.argmax())
    return best, float(correlations[best]), float(products[best] / squares[best])
