"""Rewrite a model as an arm with a working gripper, whose links can touch things."""

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim import gripper, mjcf, pads
from gaingym.sim.actuator_probe import Drives
from gaingym.sim.chain import descendants, home_qpos, joint_name
from gaingym.sim.gripper import Gripper
from gaingym.sim.plain_gripper import add_plain_gripper

_LIGHT, _BLUE = (0.9, 0.91, 0.93, 1.0), (0.25, 0.47, 0.75, 1.0)
_VISIBLE = 3  # MuJoCo draws the groups below this one


def with_hand(
    spec: mujoco.MjSpec,
    data: mujoco.MjData,
    chain: list[int],
    tip: Array,
    drives: Drives,
    reach: float,
) -> tuple[mujoco.MjSpec, mujoco.MjSpec, Gripper]:
    """The bare arm with its gripper welded, the same with the gripper working, and that gripper.

    `spec` is modified. `data` is its model's home pose, and `tip` (3,) where the arm ends.
    """
    scale = float(np.clip(reach, 0.4, 1.0))
    if not gripper.hand_joints(data.model, data.qpos, chain):
        home = data.qpos[data.model.jnt_qposadr[chain]]
        add_plain_gripper(spec, data, chain, tip, scale)
        data = mujoco.MjData(spec.compile())
        data.qpos[:] = home_qpos(data.model)
        data.qpos[data.model.jnt_qposadr[chain]] = home
        mujoco.mj_kinematics(data.model, data)
    model, n = data.model, len(chain)
    fingers = gripper.hand_joints(model, data.qpos, chain)
    drive = gripper.read_drive(data, chain, fingers)
    last, home = int(model.jnt_bodyid[chain[-1]]), data.qpos[model.jnt_qposadr[chain]]
    working = spec.copy()
    working.compile()
    solid = _shapes(working, data, chain, min(reach, 1.0))
    working.compile()  # adding geoms took the ids away
    mjcf.rewrite(working, model, data, chain, (last, tip), drives, kept=fingers)
    for geom in solid:
        geom.contype = 1

    # Start with a rough force, since the pads' travel is not known yet.
    usual = gripper.MOST_SQUEEZE * scale**2
    force = min(drive.force, usual * 0.1 * scale)
    gripper.loosen(working, model, fingers, force)
    gripper.install(working, drive, force)
    table, grasp, axes, width = pads.measure(working.compile(), n, home, scale, reach)
    names = [joint_name(model, joint) for joint in fingers]
    weights = np.zeros(len(fingers))
    weights[[names.index(name) for name in drive.joints]], zero = gripper.install(working, drive, 1)
    openings = table["poses"] @ weights - zero
    lever = np.interp(width, table["gaps"], np.gradient(table["gaps"]) / np.gradient(openings))
    force = min(drive.force, usual * lever)
    gripper.loosen(working, model, fingers, force)
    gripper.install(working, drive, force)

    mjcf.rewrite(spec, model, data, chain, (last, tip), drives)
    turn = data.xmat[last].reshape(3, 3)
    for variant in (spec, working):
        marker = variant.body(mjcf.TIP)
        marker.pos = turn.T @ (grasp - data.xpos[last])
        mujoco.mju_mat2Quat(marker.quat, (turn.T @ axes).ravel())
    hand = Gripper(
        joints=tuple(names),
        openings=openings,
        weights=weights,
        zero=zero,
        width=width,
        squeeze=float(force / lever),
        **table,
    )
    return spec, working, hand


def _shapes(
    spec: mujoco.MjSpec, data: mujoco.MjData, chain: list[int], size: float
) -> list[mujoco.MjsGeom]:
    """The geoms that may touch things. Bare links get capsules, and all links are made visible."""
    model, solid = data.model, []
    arm = descendants(model, int(model.jnt_bodyid[chain[0]]))
    hand = descendants(model, int(model.jnt_bodyid[chain[-1]]))
    links = model.body_weldid
    geoms = [(links[model.geom_bodyid[geom.id]], geom) for geom in spec.geoms]
    bodies = {body.id: body for body in spec.bodies}
    for link in np.unique(links[arm]).tolist():
        link_geoms = [geom for owner, geom in geoms if owner == link]
        touching = [geom for geom in link_geoms if geom.contype or geom.conaffinity]
        if not link_geoms and (link not in hand or link == hand[0]):
            link_geoms = _capsules(bodies[link], link, data, size, arm[0], hand[0])
        if not touching:
            touching = link_geoms
        if not any(geom.group < _VISIBLE for geom in link_geoms):
            for geom in link_geoms:
                geom.group, geom.rgba = 2, _LIGHT
        if link != arm[0]:  # the first link stands on the table
            solid += touching
    return solid


def _capsules(
    body: mujoco.MjsBody, link: int, data: mujoco.MjData, size: float, first: int, last: int
) -> list[mujoco.MjsGeom]:
    """Capsules from a link's origin, through the bodies fixed to it, to its child links."""
    model = data.model
    segments = [
        data.xpos[[parent, child]]
        for child, parent in enumerate(model.body_parentid)
        if model.body_weldid[parent] == link and child
    ]
    if link == first:
        segments.append(data.xpos[[link, model.body_rootid[link]]])
    if link == last:  # the palm ends where the fingers begin, or it would press on the object
        for start, end in segments:
            end -= (end - start) * min(0.5, 0.025 * size / (np.linalg.norm(end - start) + 1e-9))
    capsules = []
    for segment in [*segments, data.xpos[[link, link]]]:
        ends = (segment - data.xpos[link]) @ data.xmat[link].reshape(3, 3)
        long = np.linalg.norm(ends[1] - ends[0]) > 1e-3
        geom = body.add_geom(group=2, rgba=_LIGHT if long else _BLUE, mass=0, density=0)
        geom.type = mujoco.mjtGeom.mjGEOM_CAPSULE if long else mujoco.mjtGeom.mjGEOM_SPHERE
        geom.size, geom.pos = [(0.025 if long else 0.034) * size, 0, 0], [0, 0, 0]
        if long:
            geom.fromto = ends.ravel()
        capsules.append(geom)
    return capsules
