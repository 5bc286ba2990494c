"""A parallel gripper for an arm that has none."""

import re

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim.chain import descendants
from gaingym.sim.gripper import approach_axis

_BOX = mujoco.mjtGeom.mjGEOM_BOX
_DARK, _METAL = (0.22, 0.24, 0.28, 1.0), (0.62, 0.65, 0.7, 1.0)


def add_plain_gripper(
    spec: mujoco.MjSpec, data: mujoco.MjData, chain: list[int], tip: Array, scale: float
) -> None:
    """Mount the gripper on a site named flange or attachment, or else at `tip` (3,) in metres.

    At `scale` 1 it opens 8 cm. `data` holds the kinematics of `spec`'s compiled model.
    """
    model = data.model
    last = int(model.jnt_bodyid[chain[-1]])
    hand = descendants(model, last)
    for site in np.flatnonzero(np.isin(model.site_bodyid, hand)):
        if re.search("flange|attachment", model.site(site).name, re.IGNORECASE):
            tip = data.site_xpos[site]
    ahead = approach_axis(data, chain, tip)
    body = next(body for body in spec.bodies if body.id == last)
    # Remove any tool beyond the flange.
    beyond = np.isin(model.geom_bodyid, hand) & ((data.geom_xpos - tip) @ ahead > 0.005)
    for geom in [geom for geom in spec.geoms if beyond[geom.id]]:
        spec.delete(geom)
    turn, mount = data.xmat[last].reshape(3, 3), body.add_frame()
    mount.pos = turn.T @ (tip - data.xpos[last])
    mujoco.mju_quatZ2Vec(mount.quat, turn.T @ ahead)
    # Attached as a separate model, so that it inherits none of the arm's defaults.
    spec.attach(_parallel_gripper(scale), prefix="gaingym_", frame=mount)


def _parallel_gripper(scale: float) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()

    def box(
        body: mujoco.MjsBody, at: list[float], half: list[float], kg: float, rgba: tuple
    ) -> None:
        size, pos = scale * np.array([half, at])
        body.add_geom(type=_BOX, size=size, pos=pos, mass=kg * scale**3, rgba=rgba)

    palm = spec.worldbody.add_body(name="palm")
    box(palm, [0, 0, 0.02], [0.055, 0.022, 0.02], 0.4, _DARK)
    for side, sign in (("left", 1), ("right", -1)):
        finger = palm.add_body(name=f"{side}_finger")
        box(finger, [sign * 0.006, 0, 0.07], [0.006, 0.011, 0.032], 0.04, _METAL)
        slide = finger.add_joint(name=finger.name, type=mujoco.mjtJoint.mjJNT_SLIDE)
        slide.axis, slide.range = [sign, 0, 0], [0, 0.04 * scale]
        spec.add_actuator(target=slide.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    return spec
