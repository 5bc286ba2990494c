"""A model's own gripper: drive it with one command, and measure where and how wide it grips.

Its *opening* runs from −1, closed, to 1. Nothing is assumed of its mechanism: the fingers are moved
in MuJoCo, and rays find their pads.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.actuators import read_drives
from gaingym.sim.chain import joint_name, moment_arms
from gaingym.sim.mjcf import make_servo

GRIP = "gaingym_grip"
"""The tendon whose length is the opening, and the actuator that pulls on it."""
OPEN = 1.9
"""The `spread` of a hand that is open enough to go around its object."""
MOST_SQUEEZE = 40.0  # N on each pad, at scale 1
_STROKE = 0.4  # seconds from open to closed
_BAND = 0.3  # of the opening: the error at which the motor reaches its limit
_LEVELS = 33
_TIE_TIME, _TIE_IMPEDANCE = 0.005, (0.95, 0.99)  # of a constraint between fingers
_MOST_LOSS = 0.2  # of the motor's force, to dry friction or to drag
_MOST_SKEW = 0.4  # how far one pad may lie behind the other, over the gap: a jaw at 44°
_MOST_SLANT = 0.12  # widths by which the gap may narrow along the object
_LEAST_ROOM = 1.25  # the widest gap, in widths of the object
_MOST_MOTORS = 3
_ALIGNED = 0.8  # the cosine within which the hand counts as lying along the last joint's axis
_CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


@dataclass(frozen=True, kw_only=True)
class Gripper:
    """A gripper at K openings. The tip's z axis points out of the hand, and x across the fingers.

    Attributes:
        joints: the names of its g joints, which follow the arm's in `qpos`.
        openings, poses: the opening (K,), and where the joints are then (K, g).
        gaps, centres: the distance between the pads, and their middle along x; (K,) in metres.
        weights, zero: opening = weights · joint positions − zero.
        width: that of an object which suits it, in metres. The tip is at such an object's centre.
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


def descendants(model: mujoco.MjModel, body: int) -> list[int]:
    """A body and all that it carries."""
    found = [body]
    for other in range(body + 1, model.nbody):
        if model.body_parentid[other] in found:
            found.append(other)
    return found


def hand_joints(model: mujoco.MjModel, qpos: Array, chain: list[int]) -> list[int]:
    """The joints beyond the arm's last, if a motor drives any of them."""
    hand = descendants(model, int(model.jnt_bodyid[chain[-1]]))
    joints = [j for j in range(chain[-1] + 1, model.njnt) if model.jnt_bodyid[j] in hand]
    return joints if joints and moment_arms(model, qpos, joints, "actuator").any() else []


def approach_axis(data: mujoco.MjData, chain: list[int], tip: Array) -> Array:
    """The direction (3,) in which a hand that ends at `tip` (3,) points."""
    anchors = [data.xpos[data.model.body_rootid[data.model.jnt_bodyid[chain[0]]]]]
    ways = [tip - at for at in (*data.xanchor[chain[::-1]], *anchors)]
    way = next((way for way in ways if np.linalg.norm(way) > 0.01), data.xaxis[chain[-1]])
    way = way / np.linalg.norm(way)
    roll = data.xaxis[chain[-1]]
    if abs(roll @ way) > _ALIGNED or np.linalg.norm(tip - data.xanchor[chain[-1]]) <= 0.01:
        return roll * np.copysign(1, roll @ way)
    axes = data.xmat[data.model.jnt_bodyid[chain[-1]]].reshape(3, 3).T
    nearest = axes[np.abs(axes @ way).argmax()]
    return nearest * np.sign(nearest @ way)


@dataclass(frozen=True)
class Drive:
    """How a gripper's motors move its d driven joints.

    Attributes:
        joints: their names.
        middle, half: position = middle + half × opening, (d,) each.
        force: the most that the motors give, in joules for a unit of opening.
        separate: whether each joint has a motor of its own, so that nothing yet ties them.
    """

    joints: list[str]
    middle: Array
    half: Array
    force: float
    separate: bool


def read_drive(data: mujoco.MjData, chain: list[int], joints: list[int]) -> Drive:
    """The drive of the hand's `joints`, in a model as its file has it."""
    model = data.model
    levers = moment_arms(model, data.qpos, joints, "actuator")[0]
    motors, moved = levers[levers.any(axis=1)], levers.any(axis=0)
    driven = [joint for joint, one in zip(joints, moved, strict=True) if one]
    names = [joint_name(model, joint) for joint in driven]
    if len(motors) > _MOST_MOTORS:
        raise InputError(f"The hand has {len(motors)} motors, so it is no gripper that one opens.")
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
        for other in range(1, len(drive.joints) * drive.separate):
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
    """Cap what holds back the hand's `joints`, since their motor may now be weaker than the file's.

    Fingers often inherit the friction, drag and inertia of the arm's large joints.
    """
    halves = np.where(model.jnt_limited[joints], np.ptp(model.jnt_range[joints], axis=1) / 2, 0.5)
    for index, half in zip(joints, halves, strict=True):
        joint, share = spec.joint(joint_name(model, index)), _MOST_LOSS * force / len(joints)
        drag = share * _STROKE / 2 / half**2
        joint.frictionloss = min(joint.frictionloss, share / half)
        joint.damping[0] = min(joint.damping[0], drag)
        joint.armature = min(joint.armature, _STROKE * drag)


def measure(
    model: mujoco.MjModel, n: int, home: Array, scale: float, reach: float
) -> tuple[dict[str, Array], Array, Array, float]:
    """Sweep the gripper of a model whose first n joints are an arm at `home`.

    Returns its `poses`, `gaps` and `centres`, the grasp's point (3,)
    and axes (3, 3) in the world, and the width of an object that suits it.
    """
    model = copy.copy(model)
    model.opt.timestep, model.dof_armature[:n], model.opt.gravity[:] = 0.002, 10.0, 0
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    data, poses = mujoco.MjData(model), []
    data.qpos[:n] = data.ctrl[:n] = home
    for level, opening in enumerate(np.linspace(-1, 1, _LEVELS)):
        data.ctrl[n] = opening
        mujoco.mj_step(model, data, 100 if level else 500)
        poses.append(np.r_[home, data.qpos[n:]])
    last = int(model.jnt_bodyid[n - 1])
    hand = np.isin(model.geom_bodyid, descendants(model, last))
    solid = np.flatnonzero(hand & (model.geom_contype > 0))
    moving = model.body_weldid[model.geom_bodyid[solid]] != model.body_weldid[last]
    if not moving.any():
        raise InputError("The gripper's fingers have no shapes, so they cannot hold anything.")
    owners, corners = _corners(model, solid)

    def placed(level: int, geoms: Array, points: Array) -> Array:
        data.qpos[:] = poses[level]
        mujoco.mj_kinematics(model, data)
        turns = data.geom_xmat[geoms].reshape(-1, 3, 3)
        return data.geom_xpos[geoms] + (turns @ points[..., None])[..., 0]

    closed, wrist = placed(0, owners, corners), data.xanchor[n - 1].copy()
    far = np.linalg.norm(closed - wrist, axis=1)
    ahead = approach_axis(data, list(range(n)), closed[far > 0.9 * far.max()].mean(axis=0))
    depth, fingers = (closed - wrist) @ ahead, np.isin(owners, solid[moving])
    ends = depth > depth[fingers].max() - 0.01 * scale
    middle = (closed[ends].min(axis=0) + closed[ends].max(axis=0)) / 2
    ends &= fingers
    # The pads are looked for where the fingertips have moved by about 2 cm.
    moves = np.array(
        [placed(i, owners[ends], corners[ends]) - closed[ends] for i in range(_LEVELS)]
    )
    level = int(np.abs(np.linalg.norm(moves, axis=2).max(axis=1) - 0.02 * scale).argmin())
    across = moves[level] - np.outer(moves[level] @ ahead, ahead)
    side = np.linalg.svd(across)[2][0]
    side *= np.sign(side @ across[np.linalg.norm(across, axis=1).argmax()])
    tips = (closed[ends] + moves[level] - wrist) @ ahead
    origin = middle + side * (np.ptp(np.sign(across @ side)) == 0) * (across @ side).mean() / 2
    origin += ahead * (tips.max() - 0.005 * scale - (origin - wrist) @ ahead)
    end = origin @ ahead + 0.005 * scale

    def sweep(level: int, origin: Array) -> tuple[Array, Array, Array]:
        """For the pads on each side of `origin`: their gaps, middles, and lags in depth."""
        pads, points = _pads(model, data, poses[level], solid, origin, side)
        tracks = np.array([placed(i, pads, points) for i in range(_LEVELS)])
        apart = tracks[:, 0] - tracks[:, 1]
        # A jaw that swings far enough comes back.
        return np.maximum.accumulate(apart @ side), tracks.mean(axis=1), apart @ ahead

    gaps, centres, lags = sweep(level, origin)
    placed(level, owners, corners)
    length = min(_ray(data, geom, origin, -ahead) for geom in solid.tolist()) + 0.005 * scale
    facing = np.abs(lags - lags[0]) <= _MOST_SKEW * np.abs(gaps)
    width = _width(gaps, min(gaps[facing].max() / 2, 0.055 * reach, 0.05), length)
    # A slanted jaw meets the object's upper edge before its tip is there.
    level = min(int(np.searchsorted(gaps, 1.2 * width)), _LEVELS - 1)
    with suppress(InputError):  # a finger may be a bare pad
        upper = sweep(level, centres[level] + ahead * (end - 0.85 * width - centres[level] @ ahead))
        slanted = 0.5 * width < upper[0][level] < gaps[level] - _MOST_SLANT * width
        if slanted and upper[0][-1] > _LEAST_ROOM * width:
            gaps, centres, _ = upper
    grasp = np.array([np.interp(width, gaps, axis) for axis in centres.T])
    # The fingertips end 0.35 widths past the grasp, which leaves room under them on a table.
    held = int(np.searchsorted(gaps, width))
    deepest = ((placed(held, owners, corners) - grasp) @ ahead).max()
    grasp += ahead * (deepest - 0.35 * width)
    table = {"poses": np.array(poses)[:, n:], "gaps": gaps, "centres": (centres - grasp) @ side}
    return table, grasp, np.column_stack([side, np.cross(ahead, side), ahead]), width


def _width(gaps: Array, wanted: float, length: float) -> float:
    """The size of an object, near the `wanted` one, for fingers with these gaps and this length."""
    closed, widest, width = gaps[0], gaps[-1], min(wanted, length)
    if closed > 0.7 * width:  # fingers that never meet
        width = min(closed / 0.7, closed + (widest - closed) / 3)
    width = float(f"{width:.2g}")
    if not (0 < _LEAST_ROOM * width <= widest and closed < width):
        raise InputError(
            f"The gripper only goes from {closed:.3f} to {widest:.3f} m, which is too little to "
            "go around an object and then close on it."
        )
    return width


def _corners(model: mujoco.MjModel, geoms: Array) -> tuple[Array, Array]:
    """The geom (P,) and local position (P, 3) of each vertex, or corner of a bounding box."""
    owners, points = [], []
    for geom in geoms:
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        local = centre + half * _CORNERS
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH.value:
            local = _vertices(model, geom)
            local = local[:: len(local) // 2000 + 1]
        owners += [geom] * len(local)
        points.append(local)
    return np.array(owners), np.vstack(points)


def _pads(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    qpos: Array,
    solid: Array,
    origin: Array,
    side: Array,
) -> tuple[Array, Array]:
    """The geoms (2,) that rays from `origin` along ±`side` meet, and where on them (2, 3)."""
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    pads, points = [], []
    for way in (side, -side):
        distance, pad = min((_ray(data, geom, origin, way), geom) for geom in solid)
        if np.isinf(distance):
            raise InputError("The gripper has no two fingertips straight across from each other.")
        pads.append(pad)
        offset = origin + distance * way - data.geom_xpos[pad]
        points.append(offset @ data.geom_xmat[pad].reshape(3, 3))
    return np.array(pads), np.array(points)


def _ray(data: mujoco.MjData, geom: int, origin: Array, way: Array) -> float:
    """How far a ray goes to a geom, or infinity. A mesh counts as its hull, as in a contact."""
    from scipy.spatial import ConvexHull

    model, at, turn = data.model, data.geom_xpos[geom], data.geom_xmat[geom]
    if model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_MESH.value:
        size, kind = model.geom_size[geom], model.geom_type[geom]
        distance = mujoco.mju_rayGeom(at, turn, size, origin, way, kind)
        return distance if distance >= 0 else np.inf
    if np.linalg.norm(np.cross(at - origin, way)) > model.geom_rbound[geom]:
        return np.inf
    vertices = at + _vertices(model, geom) @ turn.reshape(3, 3).T
    faces = ConvexHull(vertices - origin, qhull_options="QJ").equations
    slopes = faces[:, :3] @ way
    crossings = -faces[:, 3] / np.where(slopes == 0, 1e-12, slopes)
    enters, leaves = crossings[slopes < 0].max(), crossings[slopes >= 0].min()
    return float(enters) if 0 <= enters <= leaves else np.inf


def _vertices(model: mujoco.MjModel, geom: int) -> Array:
    mesh = model.geom_dataid[geom]
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
