"""A model's own gripper: find its drive, and give it one servo.

Its *opening* runs from −1, closed, to 1.
"""

import copy
from dataclasses import dataclass

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.actuator_probe import read_drives
from gaingym.sim.chain import descendants, joint_name, moment_arms
from gaingym.sim.mjcf import make_servo

GRIP = "gaingym_grip"
"""The tendon whose length is the opening, and the actuator that pulls on it."""
OPEN = 1.9
"""The `spread` of a hand that is open enough to go around its object."""
MOST_SQUEEZE = 40.0  # N on each pad, at scale 1
_STROKE = 0.4  # seconds from open to closed
_BAND = 0.3  # of the opening: the error at which the motor reaches its limit
_TIE_TIME, _TIE_IMPEDANCE = 0.005, (0.95, 0.99)  # of a constraint between fingers
_MOST_LOSS = 0.2  # of the motor's force, to dry friction or to drag
_MOST_MOTORS = 3
_ALIGNED = 0.8  # the cosine within which the hand counts as lying along the last joint's axis


@dataclass(frozen=True, kw_only=True)
class Gripper:
    """A gripper at K openings. Its z axis points out of the hand, and x across the fingers.

    Attributes:
        joints: the names of its g joints, which follow the arm's in `qpos`.
        openings, poses: the opening (K,), and where the joints are then (K, g).
        gaps, centres: the distance between the pads, and their middle along x; (K,) in metres.
        weights, zero: opening = weights · joint positions − zero.
        width: the width of a suitable object, in metres. The end effector is at its centre.
        squeeze: the force on each pad when it holds that object, in newtons.
    """

    joints: tuple[str, ...]
    openings: Array
    poses: Array
    gaps: Array
    centres: Array
    weights: Array
    zero: float
    width: float
    squeeze: float

    def opening(self, qpos: Array, n: int) -> Array:
        """The opening (N,) in scenes `qpos` (N, nq), whose arm has n joints."""
        return (qpos[:, n : n + len(self.weights)] * self.weights).sum(axis=1) - self.zero

    def gap(self, opening: Array) -> Array:
        """The distance between the pads, in metres."""
        return np.interp(opening, self.openings, self.gaps)

    @property
    def room(self) -> float:
        """The share of the usual clearance around the object that the open fingers leave."""
        return min(1.0, (self.gaps[-1] / self.width - 1) / (OPEN - 1))

    def spread(self, opening: Array) -> Array:
        """The gap in widths of the object, stretched so that even a short stroke reaches `OPEN`."""
        gap = self.gap(opening) / self.width
        return np.where(gap > 1, 1 + (gap - 1) / self.room, gap)

    def opening_for(self, gap: float) -> float:
        """The opening at which the pads are `gap` metres apart, or the widest."""
        return float(np.interp(gap, self.gaps, self.openings))

    def pose(self, opening: float) -> dict[str, float]:
        """Each joint's position at an opening."""
        positions = (np.interp(opening, self.openings, joint) for joint in self.poses.T)
        return dict(zip(self.joints, map(float, positions), strict=True))


def hand_joints(model: mujoco.MjModel, qpos: Array, chain: list[int]) -> list[int]:
    """The joints beyond the arm's last, if a motor drives any of them."""
    hand = descendants(model, int(model.jnt_bodyid[chain[-1]]))
    joints = [j for j in range(chain[-1] + 1, model.njnt) if model.jnt_bodyid[j] in hand]
    return joints if joints and moment_arms(model, qpos, joints, "actuator").any() else []


def approach_axis(data: mujoco.MjData, chain: list[int], tip: Array) -> Array:
    """The direction (3,) in which a hand that ends at `tip` (3,) points."""
    root = data.xpos[data.model.body_rootid[data.model.jnt_bodyid[chain[0]]]]
    roll = data.xaxis[chain[-1]]
    offsets = [tip - at for at in (*data.xanchor[chain[::-1]], root)]
    direction = next((offset for offset in offsets if np.linalg.norm(offset) > 0.01), roll)
    direction = direction / np.linalg.norm(direction)
    if abs(roll @ direction) > _ALIGNED or np.linalg.norm(tip - data.xanchor[chain[-1]]) <= 0.01:
        return roll * np.copysign(1, roll @ direction)
    axes = data.xmat[data.model.jnt_bodyid[chain[-1]]].reshape(3, 3).T
    nearest = axes[np.abs(axes @ direction).argmax()]
    return nearest * np.sign(nearest @ direction)


@dataclass(frozen=True)
class Drive:
    """How a gripper's motors move its d driven joints.

    Attributes:
        joints: their names.
        middle, half: position = middle + half × opening, (d,) each.
        force: the motors' largest force, in joules per unit of opening.
        separate: whether each joint has a motor of its own, so that nothing yet ties them.
    """

    joints: list[str]
    middle: Array
    half: Array
    force: float
    separate: bool


def read_drive(data: mujoco.MjData, chain: list[int], joints: list[int]) -> Drive:
    """The drive of the hand's `joints`, in the unmodified model."""
    model = data.model
    levers = moment_arms(model, data.qpos, joints, "actuator")[0]
    motors, moved = levers[levers.any(axis=1)], levers.any(axis=0)
    driven = [joint for joint, is_moved in zip(joints, moved, strict=True) if is_moved]
    names = [joint_name(model, joint) for joint in driven]
    if len(motors) > _MOST_MOTORS:
        raise InputError(
            f"The hand has {len(motors)} motors, and a gripper may have at most {_MOST_MOTORS}."
        )
    if not model.jnt_limited[driven].all():
        raise InputError(f"The gripper's joints {names} need a range, from closed to open.")
    # Each motor in the direction that spreads its fingers, as far as kinematics can tell.
    middle = data.xanchor[driven].mean(axis=0) if len(driven) > 1 else data.xanchor[chain[-1]]
    spreading = np.array([_spreads(data, chain, joint, middle) for joint in driven])
    signs = np.sign(sum(row * np.copysign(1, row @ spreading) for row in motors[:, moved]))
    half = signs * np.ptp(model.jnt_range[driven], axis=1) / 2
    torques = np.abs(read_drives(model, data.qpos, driven).torque_range).min(axis=1)
    centres = model.jnt_range[driven].mean(axis=1)
    return Drive(names, centres, half, float(torques @ np.abs(half)), len(motors) > 1)


def _spreads(data: mujoco.MjData, chain: list[int], joint: int, middle: Array) -> float:
    """How much farther a finger is, at its upper limit, from the hand's axis through `middle`."""
    model, posed = data.model, copy.copy(data)
    bodies = descendants(model, int(model.jnt_bodyid[joint]))
    distances = []
    hand = descendants(model, int(model.jnt_bodyid[chain[-1]]))
    axis = approach_axis(data, chain, np.vstack([data.xipos[hand], data.xpos[hand]]).mean(axis=0))
    for end in model.jnt_range[joint]:
        posed.qpos[model.jnt_qposadr[joint]] = end
        mujoco.mj_kinematics(model, posed)
        geoms = np.isin(model.geom_bodyid, bodies)
        points = posed.geom_xpos[geoms] if geoms.any() else posed.xipos[bodies]
        distances.append(np.linalg.norm(np.cross(points - middle, axis), axis=1).mean())
    return float(distances[1] - distances[0])


def install(spec: mujoco.MjSpec, drive: Drive, force: float) -> tuple[Array, float]:
    """Add or change the one servo whose control is the opening. Returns its weights and zero."""
    weights = 1 / (drive.half * len(drive.joints))
    zero = float(weights @ drive.middle)
    if spec.tendon(GRIP) is None:
        tendon = spec.add_tendon(name=GRIP, limited=0, frictionloss=0, armature=0)
        tendon.stiffness[:] = tendon.damping[:] = 0
        for name, weight in zip(drive.joints, weights, strict=True):
            tendon.wrap_joint(name, weight)
        followers = range(1, len(drive.joints)) if drive.separate else ()
        for other in followers:
            tie = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT)
            tie.name1, tie.name2 = drive.joints[other], drive.joints[0]
            slope = drive.half[other] / drive.half[0]
            tie.data[:5] = drive.middle[other] - slope * drive.middle[0], slope, 0, 0, 0
            tie.solref, tie.solimp[:2] = [_TIE_TIME, 1], _TIE_IMPEDANCE
        for tie in spec.equalities:  # with MuJoCo's usual softness, a light finger gives way
            tie.solref[0] = min(tie.solref[0], _TIE_TIME)
            tie.solimp[:2] = np.maximum(tie.solimp[:2], _TIE_IMPEDANCE)
    servo = spec.actuator(GRIP) or spec.add_actuator(name=GRIP, target=GRIP)
    make_servo(servo, mujoco.mjtTrn.mjTRN_TENDON, force / _BAND, 0.0)
    servo.biasprm[0] = zero * force / _BAND
    servo.ctrllimited, servo.ctrlrange = 1, [-1, 1]
    servo.forcelimited, servo.forcerange = 1, [-force, force]
    for name, half in zip(drive.joints, drive.half, strict=True):
        # Drag sets the speed. The inertia keeps contacts on a light finger hard.
        joint, drag = spec.joint(name), force * _STROKE / 2 / half**2 / len(drive.joints)
        joint.damping[0], joint.armature = drag, 0.01 * drag
        joint.actfrclimited = 0
    return weights, zero


def loosen(spec: mujoco.MjSpec, model: mujoco.MjModel, joints: list[int], force: float) -> None:
    """Cap the resistance of the hand's `joints`, as their motor may be weaker than the file's.

    Fingers often inherit the friction, drag and inertia of the arm's large joints.
    """
    halves = np.where(model.jnt_limited[joints], np.ptp(model.jnt_range[joints], axis=1) / 2, 0.5)
    for index, half in zip(joints, halves, strict=True):
        joint, share = spec.joint(joint_name(model, index)), _MOST_LOSS * force / len(joints)
        drag = share * _STROKE / 2 / half**2
        joint.frictionloss = min(joint.frictionloss, share / half)
        joint.damping[0] = min(joint.damping[0], drag)
        joint.armature = min(joint.armature, _STROKE * drag)
