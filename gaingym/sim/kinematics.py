"""Differential inverse kinematics: joint velocities and poses that put the tip somewhere."""

import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm

_DAMPING = 1e-4  # m² on an arm of 1 m
_POSTURE_RATE = 2.0  # 1/s


def apply(matrices: Array, vectors: Array) -> Array:
    """Row-wise products of (N, a, b) or (a, b) with (N, b).

    Unlike BLAS, this rounds each row the same way at every batch size.
    """
    return (matrices * vectors[:, None, :]).sum(axis=-1)


def _least_squares(jacobian: Array, motion: Array, damping: float) -> Array:
    gram = (jacobian[:, :, None] * jacobian[:, None]).sum(axis=-1) + damping * np.eye(3)
    return apply(jacobian.transpose(0, 2, 1), np.linalg.solve(gram, motion[..., None])[..., 0])


def joint_velocity(
    arm: Arm, jacobian: Array, tip_velocity: Array, to_posture: Array, limit: float
) -> Array:
    """Joint velocities (N, n) for tip velocities (N, 3), by damped least squares.

    Spare joints work off `to_posture` (N, n) without moving the tip; nothing else would bring
    them back from a gust. The whole vector is scaled down to keep each joint within `limit`.
    """
    velocity = _least_squares(jacobian, tip_velocity, _DAMPING * arm.reach**2)
    if arm.n > 2:
        wish = _POSTURE_RATE * to_posture
        velocity += wish - _least_squares(jacobian, apply(jacobian, wish), 1e-9 * arm.reach**2)
    return velocity / np.maximum(1.0, np.abs(velocity).max(axis=1, keepdims=True) / limit)


def solve_poses(
    arm: Arm, targets: Array, guess: Array, posture: Array | None = None, rounds: int = 60
) -> tuple[Array, Array]:
    """Poses (N, n) near `guess` whose tips are at `targets` (N, 3), and the misses (N,) in metres.

    Spare joints settle as near to `posture` as they can. Joint limits are kept.
    """
    q = np.broadcast_to(guess, (len(targets), arm.n)).copy()
    for turn in range(rounds):
        tips, jacobian = arm.kinematics(q)
        # The last rounds leave the posture alone, so that the tip converges.
        settling = posture is not None and turn < rounds - 5
        spare = 0.15 * (posture - q) if settling else np.zeros_like(q)
        q += joint_velocity(arm, jacobian, targets - tips, spare, 0.3)
        q = np.clip(q, *arm.limits.T)
    return q, np.linalg.norm(arm.tips(q) - targets, axis=1)


def dexterity(arm: Arm, q: Array) -> Array:
    """Singular values (N, min(3, n)) of the tip's Jacobian over the reach, largest first."""
    return np.linalg.svd(arm.kinematics(q)[1], compute_uv=False) / arm.reach


def ready_pose(arm: Arm) -> Array:
    """The home pose, or a bent one near it if the tip cannot move freely there; (n,)."""
    low, high = arm.span.T
    margin = 0.15 * (high - low)
    offsets = np.random.default_rng(0).uniform(-1.5, 1.5, (512, arm.n)) * arm.hinges
    poses = np.vstack([arm.home, np.clip(arm.home + offsets, low + margin, high - margin)])
    values = dexterity(arm, poses)
    weakest = values[:, (values.max(axis=0) > 1e-6).sum() - 1]
    good = poses[weakest >= 0.5 * weakest.max()]
    return good[np.linalg.norm(good - arm.home, axis=1).argmin()]
