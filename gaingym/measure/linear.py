"""The linear model of an arm at a pose, and where the real arm departs from it."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym import theory
from gaingym.checks import Array, per_joint
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

# Dry friction is reported once its dead band exceeds this share of a joint's predicted error. An
# underdamped arm feels it sooner, so the share is multiplied by ζ where that is below 1.
DEAD_BAND = 0.05
# A torque or joint limit is reported once the linear model crosses it at this share of the steps.
CROSSINGS = 0.005


def check_pose(arm: Arm, pose: ArrayLike | None) -> Array:
    """`pose` as (n,) joint positions within the arm's ranges; its home pose by default."""
    if pose is None:
        return arm.home
    q = per_joint("pose", pose, arm.n)
    for name, value, (low, high) in zip(arm.joint_names, q, arm.limits, strict=True):
        if not low <= value <= high:
            raise InputError(f"pose puts {name} at {value:g}, outside {low:g} to {high:g}.")
    return q


def linearise(
    arm: Arm,
    kp: ArrayLike,
    kd: ArrayLike,
    dt: float,
    *,
    pose: ArrayLike | None = None,
    delay: float = 0.0,
    velocity: bool = False,
) -> theory.Loop:
    """The loop of `arm` at rest at `pose`, with its passive damping and springs.

    Gravity is compensated at the true position, so it adds no stiffness.
    """
    return theory.Loop(
        arm.inertia(check_pose(arm, pose)),
        0.0 if velocity else kp,
        kd,
        dt,
        damping=arm.damping,
        stiffness=arm.stiffness,
        delay=delay,
        velocity=velocity,
    )


def tip_jacobian(arm: Arm, pose: ArrayLike | None = None) -> Array:
    """(3, n), in m/rad. As the `output` of a theory function it gives the end-effector error."""
    return arm.kinematics(check_pose(arm, pose)[None])[1][0]


def amplification(core: Core, steps: int | None = None, chunk: int = 1) -> float | None:
    """Γ_T at the task's start pose, over `steps` or else the task's horizon.

    In the position modes it is the same for deltas and absolute targets, since an error in either
    is an error in the target, and has no unit. (The drift that deltas pick up inside a chunk counts
    as action error, not as amplification.) In velocity mode it is in s² and grows with T.

    None if the simulations differ in their gains, or past the theory's size limits.
    """
    sim, steps = core.sim, core.task.steps if steps is None else steps
    if np.ptp(sim.kp, axis=0).any() or np.ptp(sim.kd, axis=0).any():
        return None
    if steps > theory.checks.MAX_STEPS or core.arm.n > theory.checks.MAX_JOINTS:
        return None
    loop = linearise(
        core.arm,
        sim.kp[0],
        sim.kd[0],
        sim.dt,
        pose=np.clip(core.task.start_pose, *core.arm.limits.T),
        delay=core.delay,
        velocity=not core.mode.holds_position,
    )
    return theory.amplification(loop, steps, chunk=chunk)


@dataclass(frozen=True)
class Departure:
    """One way in which the arm is outside the linear model, at the joint where it is worst.

    Attributes:
        cause: `friction`, `torque_limit` or `joint_limit`.
        figure: for friction, the dead band friction/Kp over the joint's predicted RMS error. For a
            limit, the share of steps at which the linear model is beyond it.
    """

    cause: str
    joint: str
    figure: float
    message: str


def departures(
    arm: Arm, loop: theory.Loop, errors: theory.Errors, steps: int, pose: ArrayLike | None = None
) -> list[Departure]:
    """Where dry friction, torque limits or joint limits spoil the prediction of `loop`."""
    q = check_pose(arm, pose)
    mean = theory.finite_means(loop, errors, steps)[1:]
    variance = np.einsum("tii->ti", theory.finite_proxies(loop, errors, steps))[1:].clip(min=0)
    result = _friction(arm, loop, np.sqrt((variance + mean**2).max(axis=0)))

    holding = holding_torque(arm, q)
    push, spread = theory.servo_torque(loop, errors, steps)
    shares = _beyond(holding + push, spread, arm.torque_range)
    if shares.max() > CROSSINGS:
        j = int(shares.argmax())
        unit = "N·m" if arm.hinges[j] else "N"
        message = (
            f"{arm.joint_names[j]} would pass its limit of {arm.torque_limit[j]:.3g} {unit} at "
            f"the start of {shares[j]:.1%} of the steps. Holding the pose takes "
            f"{abs(holding[j]):.3g} {unit}, and the errors up to "
            f"{np.hypot(push, spread)[:, j].max():.3g} {unit} RMS more. Simulate to see the effect."
        )
        result.append(Departure("torque_limit", arm.joint_names[j], float(shares[j]), message))

    shares = _beyond(q + mean, np.sqrt(variance), arm.limits)
    if shares.max() > CROSSINGS:
        j = int(shares.argmax())
        message = (
            f"{arm.joint_names[j]} would be outside its range, {arm.limits[j, 0]:.3g} to "
            f"{arm.limits[j, 1]:.3g}, at {shares[j]:.1%} of the steps."
        )
        result.append(Departure("joint_limit", arm.joint_names[j], float(shares[j]), message))
    return result


def _friction(arm: Arm, loop: theory.Loop, rms: Array) -> list[Departure]:
    stiffness = loop.kp + loop.stiffness
    band = np.divide(arm.friction, stiffness, out=np.zeros(arm.n), where=stiffness > 0)
    shares = np.divide(band, rms, out=np.zeros(arm.n), where=rms > 0)
    j, ratio = int(shares.argmax()), loop.damping_ratio
    if shares[j] <= DEAD_BAND * np.clip(1.0 if ratio is None else ratio, 0.0, 1.0):
        return []
    torque, length = ("N·m", "rad") if arm.hinges[j] else ("N", "m")
    message = (
        f"Dry friction of {arm.friction[j]:.3g} {torque} can hold {arm.joint_names[j]} "
        f"{band[j]:.3g} {length} from its target, which is {shares[j]:.0%} of its predicted RMS "
        "error. Expect less variance than predicted."
    )
    return [Departure("friction", arm.joint_names[j], float(shares[j]), message)]


def holding_torque(arm: Arm, q: Array) -> Array:
    """What the motors give, (n,), to keep the arm at rest at q against gravity and springs."""
    return arm.gravity(q[None])[0] + arm.stiffness * (q - arm.model.qpos_spring)


def _beyond(mean: Array, std: Array, ranges: Array) -> Array:
    """For each joint, the share of steps at which N(mean, std²), (T, n), is out of range."""
    std = np.maximum(std, 1e-12)
    return np.mean(
        scipy.special.ndtr((ranges[:, 0] - mean) / std)
        + scipy.special.ndtr((mean - ranges[:, 1]) / std),
        axis=0,
    )
