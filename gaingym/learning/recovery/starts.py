"""Sample the displaced states from which recoveries start."""

import math
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.precision import Precision
from gaingym.sim.kinematics import apply

_LEAST = 0.2  # of the room; smaller displacements occur as each recovery returns
_WRONG_GRIPPER = 0.3  # of the starts
_SLIP = 0.1  # of the largest displacement
_FOCUS, _AT_BEGINNING = 2.0, 0.4


@dataclass(frozen=True)
class Starts:
    """The first states of R recoveries, as differences from recorded frames.

    Attributes:
        frames: the recorded frames, (R,), in order.
        error: of the joint positions, (R, n).
        opening: of the gripper's position, (R,).
        slip: how far a held object sits from its recorded place in the hand, (R, 3) in metres.
    """

    frames: Array
    error: Array
    opening: Array
    slip: Array


def sample_starts(
    motion: Motion,
    precision: Precision,
    copies: float,
    length: int,
    cameras: bool,
    rng: np.random.Generator,
) -> Starts:
    """Enough starts for `copies` frames per recorded frame, in recoveries of up to `length` frames.

    With `cameras`, which show the gripper, only the joints are displaced.
    """
    size, path, first = precision.size, motion.path, motion.recording.first
    lengths = np.minimum(motion.last - np.arange(len(motion.q)) + 1, length)
    # Most failures happen at a grasp or a contact, so more recoveries start near one.
    weights = np.where(precision.near, _FOCUS, 1.0)
    # Recoveries run on, so without more starts at the beginning few frames would be early ones.
    weights[first] += _AT_BEGINNING * weights.mean() * lengths[first]
    weights /= weights.sum()
    count = math.ceil(copies * len(weights) / (weights @ lengths))
    frames = np.sort(rng.choice(len(weights), count, p=weights))
    radius = precision.room[frames] * rng.uniform(_LEAST, 1, count)
    error = radius[:, None] * _across_path(motion, frames, rng)
    travel = np.linalg.norm(apply(path.jacobians[frames, :3], error), axis=1)
    error *= (radius / np.maximum(radius, travel))[:, None]
    opening, slip = np.zeros(count), np.zeros((count, 3))
    if path.gripper is not None and not cameras:
        opening = _wrong_openings(motion, precision, frames, rng)
        slip = _SLIP * size / np.sqrt(3) * rng.normal(size=(count, 3)) * path.holds[frames, None]
    return Starts(frames, error, opening, slip)


def _across_path(motion: Motion, frames: Array, rng: np.random.Generator) -> Array:
    """Random joint displacements (R, n) of length 1. One along the path is just another frame."""
    tangent = motion.smoothed(motion.velocity)[frames] * motion.levers
    speed = np.linalg.norm(tangent, axis=1, keepdims=True)
    # Where the arm stands still, every direction is across its path.
    tangent /= np.hypot(speed, 0.2 * np.median(speed)) + 1e-12
    directions = rng.normal(size=tangent.shape)
    if motion.arm.n > 1:
        directions -= tangent * (directions * tangent).sum(axis=1, keepdims=True)
    directions /= motion.levers
    if motion.mode == "tip":  # its commands cannot move the joints in the null space
        jacobians = motion.path.jacobians[frames]
        directions = apply(np.linalg.pinv(jacobians) @ jacobians, directions)
    return directions / motion.length(directions)[:, None]


def _wrong_openings(
    motion: Motion, precision: Precision, frames: Array, rng: np.random.Generator
) -> Array:
    """Errors (R,) of a gripper that has closed on nothing, or has let go too early."""
    gripper, recording = motion.path.gripper, motion.recording
    assert gripper is not None
    positions, holds = recording.values[:, recording.gripper], gripper.holds[frames]
    both = np.r_[positions, gripper.targets]
    now, low, high = positions[frames], both.min(), both.max()
    # It cannot close through the object that it holds.
    low = np.where(holds & (gripper.closing[frames] < 0), now, low)
    high = np.where(holds & (gripper.closing[frames] > 0), now, high)
    # An object that is released in mid-air falls, and the demonstrations do not show where.
    possible = ~holds | precision.near[frames]
    chosen = possible & ~precision.gripping[frames] & (rng.random(len(frames)) < _WRONG_GRIPPER)
    return np.where(chosen, rng.uniform(low, high) - now, 0.0)
