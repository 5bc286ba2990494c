"""Find in a compiled model which joints make the arm, and where its end effector is."""

import copy
import re
from collections.abc import Sequence

import mujoco
import numpy as np

from gaingym.checks import Array, choice
from gaingym.errors import InputError, unknown_name

_GRIPPER = re.compile(r"finger|jaw|grip|claw|thumb|knuckle", re.IGNORECASE)
_TIP_WORDS = ("tip", "tcp", "pinch", "grasp", "attachment", "effector", "eef", "ee")
_SCALAR = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


def joint_name(model: mujoco.MjModel, joint: int) -> str:
    """The joint's name, or `joint<index>` if it has none."""
    return model.joint(joint).name or f"joint{joint}"


def home_qpos(model: mujoco.MjModel) -> Array:
    """The keyframe `home`, else the first keyframe, else the reference pose; shape (nq,).

    Blank keyframes do not count, and the pose is brought within the joints' ranges.
    """
    keys = [model.key(i) for i in range(model.nkey)]
    keys = [key for key in keys if key.name or (key.qpos != model.qpos0).any()]
    keys.sort(key=lambda key: key.name != "home")
    qpos = (keys[0].qpos if keys else model.qpos0).copy()
    for joint in np.flatnonzero(model.jnt_limited & np.isin(model.jnt_type, _SCALAR)):
        low, high = model.jnt_range[joint]
        at = model.jnt_qposadr[joint]
        if keys and (qpos[at] != model.qpos0[at] or low <= qpos[at] <= high):
            qpos[at] = np.clip(qpos[at], low, high)
        elif not low < qpos[at] < high:
            # On or past a limit, the joint could move only one way.
            qpos[at] = (low + high) / 2
    return qpos


def moment_arms(model: mujoco.MjModel, qpos: Array, joints: Sequence[int], of: str) -> Array:
    """How lengths change with n joints; `of` is "actuator" or "tendon".

    The shape is (2, their number, n): at `qpos` (nq,), and at another pose of these joints.
    """
    model = copy.copy(model)
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
    model.opt.disableactuator = model.opt.enableflags = 0
    data = mujoco.MjData(model)
    speeds = data.ten_velocity if of == "tendon" else data.actuator_velocity
    arms = np.zeros((2, len(speeds), len(joints)))
    for pose, shift in enumerate((0.0, 0.3)):
        data.qpos[:] = qpos
        data.qpos[model.jnt_qposadr[joints]] += shift
        mujoco.mj_fwdPosition(model, data)
        for column, dof in enumerate(model.jnt_dofadr[joints]):
            data.qvel[:] = np.arange(model.nv) == dof
            mujoco.mj_fwdVelocity(model, data)
            arms[pose, :, column] = speeds
    return np.where(np.abs(arms) > 1e-9, arms, 0.0)


def find_arm(
    model: mujoco.MjModel, data: mujoco.MjData, tip: str | None, joints: Sequence[str] | None
) -> tuple[list[int], int, Array]:
    """The controlled joints, base first, and the end effector's body and position in metres.

    `data` holds the kinematics of the home pose.
    """
    chain = _named_joints(model, joints) if joints is not None else None
    if tip is None:
        if chain is None:
            chain = _longest_chain(model)
        body, point = _default_tip(model, data, int(model.jnt_bodyid[chain[-1]]))
    else:
        body, point = _named_tip(model, data, tip)
    above = joints_above(model, body)
    if chain is None:
        chain = [joint for joint in above if not _is_gripper(model, joint)]
    for joint in above:
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE.value:
            raise InputError(
                f"The arm has a floating base (free joint {joint_name(model, joint)!r}). "
                "gaingym needs an arm that is fixed to the world."
            )
        if model.jnt_type[joint] not in _SCALAR and (joints is None or joint in chain):
            raise InputError(
                f"{joint_name(model, joint)!r} is a ball joint. "
                "gaingym controls hinge and slide joints only."
            )
    if not chain:
        raise InputError(f"No joint moves the tip {tip!r}.")
    if strays := [joint_name(model, joint) for joint in chain if joint not in above]:
        raise InputError(f"These joints are not between the base and the tip: {strays}.")
    return chain, body, point


def descendants(model: mujoco.MjModel, body: int) -> list[int]:
    """A body and all its descendants."""
    bodies = [body]
    for other in range(body + 1, model.nbody):
        if model.body_parentid[other] in bodies:
            bodies.append(other)
    return bodies


def joints_above(model: mujoco.MjModel, body: int) -> list[int]:
    """The joints that move `body`, base first."""
    if body == 0:
        return []
    joints = np.flatnonzero(model.jnt_bodyid == body).tolist()
    return joints_above(model, int(model.body_parentid[body])) + joints


def _is_gripper(model: mujoco.MjModel, joint: int) -> bool:
    name = model.joint(joint).name or model.body(model.jnt_bodyid[joint]).name
    return bool(_GRIPPER.search(name))


def _named_joints(model: mujoco.MjModel, names: Sequence[str]) -> list[int]:
    known = {joint_name(model, joint): joint for joint in range(model.njnt)}
    if isinstance(names, str) or not len(names):
        raise InputError(f"joints must be a list of joint names, got {names!r}.")
    for name in names:
        choice("joint", name, known)
    chain = [known[name] for name in names]
    # Gains and actions follow the model's order, so another order would be silently permuted.
    if chain != sorted(set(chain)):
        ordered = [joint_name(model, joint) for joint in sorted(set(chain))]
        raise InputError(f"List each joint once, from base to tip: {ordered}.")
    return chain


def _longest_chain(model: mujoco.MjModel) -> list[int]:
    chains = [
        [joint for joint in joints_above(model, body) if not _is_gripper(model, joint)]
        for body in range(model.nbody)
    ]
    # A loose object in the scene has a free joint and nothing else.
    sizes = [(sum(model.jnt_type[j] in _SCALAR for j in chain), len(chain)) for chain in chains]
    longest = [chain for chain, size in zip(chains, sizes, strict=True) if size == max(sizes)]
    if not longest[0]:
        raise InputError("The model has no joint to control.")
    # Equal branches off one chain are fingers.
    shared = sorted(set.intersection(*map(set, longest)))
    if not shared:
        raise InputError("The model has more than one arm. Choose one with `tip` or `joints`.")
    return shared


def _named_tip(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> tuple[int, Array]:
    sites = {model.site(i).name: i for i in range(model.nsite)}
    bodies = {model.body(i).name: i for i in range(1, model.nbody)}
    if name and name in sites:
        return int(model.site_bodyid[sites[name]]), data.site_xpos[sites[name]].copy()
    if name and name in bodies:
        return bodies[name], data.xpos[bodies[name]].copy()
    raise unknown_name("tip (a site or body)", name, {*sites, *bodies} - {""})


def _default_tip(model: mujoco.MjModel, data: mujoco.MjData, last: int) -> tuple[int, Array]:
    """A site on the last link or what it carries, else the far end of those bodies."""
    hand = descendants(model, last)
    sites = np.flatnonzero(np.isin(model.site_bodyid, hand))
    for word in _TIP_WORDS:
        for site in sites:
            if word in re.split(r"[^a-z]+", model.site(site).name.lower()):
                return last, data.site_xpos[site].copy()
    if len(sites):
        far = np.linalg.norm(data.site_xpos[sites] - data.xpos[last], axis=1).argmax()
        return last, data.site_xpos[sites[far]].copy()
    points = [*data.xpos[hand], *data.xipos[hand]]
    for geom in np.flatnonzero(np.isin(model.geom_bodyid, hand)):
        # The ends of the geom's longest axis; a capsule ends at the centres of its caps.
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE.value:
            half = np.array([0.0, 0.0, model.geom_size[geom, 1]])
        axis = np.zeros(3)
        if np.ptp(half) > 0:  # a sphere or a cube has no longest axis
            axis[half.argmax()] = half.max()
        turn = data.geom_xmat[geom].reshape(3, 3)
        points += [data.geom_xpos[geom] + turn @ (centre + sign * axis) for sign in (1, -1)]
    distance = np.linalg.norm(np.array(points) - data.xpos[last], axis=1)
    # Averaging the farthest few lands between a gripper's fingertips.
    return last, np.array(points)[distance >= 0.93 * distance.max()].mean(axis=0)
