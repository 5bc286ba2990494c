"""Differential inverse kinematics: joint velocities and poses for an end-effector goal."""

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.sim.arm import Arm

_DAMPING = 1e-4  # m² on an arm of 1 m
_POSTURE_RATE = 2.0  # 1/s


def apply(matrices: Array, vectors: Array) -> Array:
    """Row-wise products of (N, a, b) or (a, b) with (N, b).

    Unlike BLAS, this rounds each row the same way at every batch size.
    """
    return np.add.reduce(matrices * vectors[:, None, :], -1)


def _least_squares(jacobian: Array, motion: Array, damping: float) -> Array:
    gram = (jacobian[:, :, None] * jacobian[:, None]).sum(axis=-1) + damping * np.eye(3)
    return apply(jacobian.transpose(0, 2, 1), np.linalg.solve(gram, motion[..., None])[..., 0])


def joint_velocity(
    arm: Arm, jacobian: Array, tip_velocity: Array, to_posture: Array, limit: float
) -> Array:
    """Joint velocities (N, n) for end-effector velocities (N, 3), by damped least squares.

    Redundant joints reduce the error `to_posture` (N, n) in the null space; nothing else would
    bring them back after a gust. The vector is scaled down to keep each joint within `limit`.
    """
    velocity = _least_squares(jacobian, tip_velocity, _DAMPING * arm.reach**2)
    if arm.n > 2:
        preferred = _POSTURE_RATE * to_posture
        velocity += preferred - _least_squares(
            jacobian, apply(jacobian, preferred), 1e-9 * arm.reach**2
        )
    return velocity / np.maximum(1.0, np.abs(velocity).max(axis=1, keepdims=True) / limit)


def solve_poses(
    arm: Arm, targets: Array, guess: Array, posture: Array | None = None, rounds: int = 60
) -> tuple[Array, Array]:
    """Poses (N, n) near `guess` that reach `targets` (N, 3), and their errors (N,) in metres.

    Redundant joints settle as near to `posture` as they can. Joint limits are kept.
    """
    q = np.broadcast_to(guess, (len(targets), arm.n)).copy()
    for turn in range(rounds):
        tips, jacobian = arm.kinematics(q)
        # The last rounds leave the posture alone, so that the position converges.
        settling = posture is not None and turn < rounds - 5
        spare = 0.15 * (posture - q) if settling else np.zeros_like(q)
        q += joint_velocity(arm, jacobian, targets - tips, spare, 0.3)
        q = np.clip(q, *arm.limits.T)
    return q, np.linalg.norm(arm.tips(q) - targets, axis=1)


def joint_motion(jacobian: Array, twist: Array, lever: float, damping: float) -> Array:
    """The joints' motion (N, n) for an end-effector twist (N, 6), by damped least squares.

    Where the arm cannot do both, a radian of rotation counts as `lever` metres. `damping` is in
    metres too.
    """
    weights = np.repeat([1.0, lever], 3)
    columns = (jacobian * weights[:, None]).transpose(0, 2, 1)
    gram = (columns[:, :, None] * columns[:, None]).sum(axis=-1)
    gram += damping**2 * np.eye(gram.shape[1])
    return np.linalg.solve(gram, apply(columns, twist * weights)[..., None])[..., 0]


def spare_motion(jacobian: Array, preferred: Array) -> Array | float:
    """The projection of a joint motion (N, n) onto the null space of the Jacobian (N, 6, n)."""
    if preferred.shape[1] <= 6:
        return 0.0
    return preferred - joint_motion(jacobian, apply(jacobian, preferred), 1.0, 1e-5)


def solve_frames(
    arm: Arm, points: Array, axes: Array, guess: Array, posture: Array, rounds: int = 50
) -> tuple[Array, Array]:
    """Poses (N, n) from `guess` that reach `points` (N, 3) with orientations `axes` (N, 3, 3).

    Poses stay slightly inside the joint limits. Also returns which of them (N,) converged.
    """
    q, margin = guess.copy(), 0.01 * np.ptp(arm.span, axis=1)
    for _ in range(rounds):
        tips, now, jacobian = arm.frames(q)
        turn = scipy.spatial.transform.Rotation.from_matrix(
            axes @ now.transpose(0, 2, 1)
        ).as_rotvec()
        step = joint_motion(
            jacobian, np.c_[points - tips, turn], 0.25 * arm.reach, 0.02 * arm.reach
        )
        step += spare_motion(jacobian, 0.1 * (posture - q))
        step /= np.maximum(1.0, np.abs(step).max(axis=1, keepdims=True) / 0.4)
        q = np.clip(q + step, arm.limits[:, 0] + margin, arm.limits[:, 1] - margin)
    miss = np.linalg.norm(points - tips, axis=1) / arm.reach
    return q, (miss < 0.004) & (np.linalg.norm(turn, axis=1) < 0.04)


def dexterity(arm: Arm, q: Array) -> Array:
    """Singular values (N, min(3, n)) of the position Jacobian over the reach, largest first."""
    return np.linalg.svd(arm.kinematics(q)[1], compute_uv=False) / arm.reach


def ready_pose(arm: Arm) -> Array:
    """The home pose, or a bent pose near it if the home pose is nearly singular; (n,)."""
    low, high = arm.span.T
    margin = 0.15 * (high - low)
    offsets = np.random.default_rng(0).uniform(-1.5, 1.5, (512, arm.n)) * arm.hinges
    poses = np.vstack([arm.home, np.clip(arm.home + offsets, low + margin, high - margin)])
    values = dexterity(arm, poses)
    weakest = values[:, (values.max(axis=0) > 1e-6).sum() - 1]
    good = poses[weakest >= 0.5 * weakest.max()]
    return good[np.linalg.norm(good - arm.home, axis=1).argmin()]
