"""Sample the displaced states from which recoveries start."""

import math
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.learning.recovery.motion import Motion
from gaingym.learning.recovery.precision import NEAR, Precision
from gaingym.sim.kinematics import apply

_LEAST = 0.2  # of the room; smaller displacements occur as each recovery returns
_WRONG_GRIPPER = 0.3  # of the starts
_SLIP, _MISPLACED = 0.1, 0.2  # of the largest displacement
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
    if not cameras:
        frames = precision.resumes[frames]
    radius = precision.room[frames] * rng.uniform(_LEAST, 1, count)
    error = radius[:, None] * _across_path(motion, frames, NEAR * size, rng)
    travel = np.linalg.norm(apply(path.jacobians[frames, :3], error), axis=1)
    error *= (radius / np.maximum(radius, travel))[:, None]
    opening, slip = np.zeros(count), np.zeros((count, 3))
    if path.gripper is not None and not cameras:
        opening = _wrong_openings(motion, precision, frames, error, rng)
        slip = _SLIP * size / np.sqrt(3) * rng.normal(size=(count, 3)) * path.holds[frames, None]
    return Starts(frames, error, opening, slip)


def _across_path(motion: Motion, frames: Array, span: float, rng: np.random.Generator) -> Array:
    """Random joint displacements (R, n) of length 1, which move the end effector across its path.

    One along the path is just another frame, and would blur where the gripper acts.
    """
    jacobians = motion.path.jacobians[frames]
    along = (
        apply(jacobians[:, :3].transpose(0, 2, 1), _headings(motion, span)[frames]) / motion.levers
    )
    along /= np.linalg.norm(along, axis=1, keepdims=True) + 1e-12
    directions = rng.normal(size=along.shape)
    if motion.arm.n > 1:
        directions -= along * (directions * along).sum(axis=1, keepdims=True)
    directions /= motion.levers
    if motion.mode == "tip":  # its commands cannot move the joints in the null space
        directions = apply(np.linalg.pinv(jacobians) @ jacobians, directions)
    return directions / motion.length(directions)[:, None]


def _headings(motion: Motion, span: float) -> Array:
    """The end effector's travel (M, 3) over its last `span` metres, even where it stops."""
    headings = []
    for frames in motion.recording.spans:
        tips = motion.path.tips[frames]
        arc = np.r_[0, np.linalg.norm(np.diff(tips, axis=0), axis=1).cumsum()]
        ends = np.maximum(arc, span)
        headings.append(
            np.column_stack(
                [np.interp(ends, arc, x) - np.interp(ends - span, arc, x) for x in tips.T]
            )
        )
    return np.concatenate(headings)


def _wrong_openings(
    motion: Motion, precision: Precision, frames: Array, error: Array, rng: np.random.Generator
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
    # One that is released where the demonstration releases it is no mistake.
    path = motion.path
    tips = path.tips[frames] + apply(path.jacobians[frames, :3], error)
    misplaced = np.linalg.norm(tips - path.tips[path.phase_end[frames]], axis=1)
    possible = ~holds | (precision.near[frames] & (misplaced > _MISPLACED * precision.size))
    chosen = possible & ~precision.gripping[frames] & (rng.random(len(frames)) < _WRONG_GRIPPER)
    return np.where(chosen, rng.uniform(low, high) - now, 0.0)
