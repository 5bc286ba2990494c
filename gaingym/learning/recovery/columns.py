"""Turn steered joints into commands and observations, in a recording's units and layout."""

import numpy as np

from gaingym.checks import Array
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.steering import Steered
from gaingym.sim.kinematics import apply

_VELOCITY_NOISE = 0.25  # of the top speed
_SAME, _SAME_VELOCITY = 0.9999, 0.9  # correlations


def commands_of(motion: Motion, steered: Steered) -> Array:
    """The commands (K, size) in the recording's units and action mode."""
    recording, commands = motion.recording, motion.commands[steered.frames]
    if motion.mode == "tip":
        commands[:, :6] += apply(motion.path.jacobians[steered.frames], steered.offset)
        return commands
    change = steered.offset + steered.error if motion.mode == "absolute" else steered.offset
    commands[:, recording.columns] += change / recording.scale
    if motion.mode != "absolute" and not recording.as_simulated:
        # A log's other joints have relative commands too, and must not run on during a wait.
        gripper = [] if recording.gripper is None else [recording.gripper]
        others = np.setdiff1d(np.arange(commands.shape[1]), [*recording.columns, *gripper])
        commands[np.ix_(steered.waits, others)] = 0.0
        if motion.path.gripper is not None:
            commands[:, recording.gripper] -= steered.opening
    return commands


def observations_of(
    motion: Motion, steered: Steered, slip: Array, commands: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The observations (K, d), and the end effector's positions (K, 3).

    `slip` (K, 3) is the held object's offset, and `commands` are the recoveries' own.
    """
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
    signals = np.nan_to_num(signals - signals.mean(axis=0))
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
    """The centred signal of (M, k) most like a feature (M,); |correlation|; the slope."""
    feature = feature - feature.mean()
    products, squares = feature @ signals, (signals**2).sum(axis=0) + 1e-300
    correlations = np.abs(products) / np.sqrt(squares * (feature @ feature) + 1e-300)
    best = int(correlations.argmax())
    return best, float(correlations[best]), float(products[best] / squares[best])
