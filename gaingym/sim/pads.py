"""Measure a gripper's grasp point and the gap between its pads.

Nothing is assumed of its mechanism: the fingers are moved in MuJoCo, and rays find their pads.
"""

import copy
from contextlib import suppress

import mujoco
import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim.chain import descendants
from gaingym.sim.gripper import approach_axis

_LEVELS = 33
_MOST_SKEW = 0.4  # how far one pad may lie behind the other, over the gap: a jaw at 44°
_MOST_SLANT = 0.12  # widths by which the gap may narrow along the object
_LEAST_ROOM = 1.25  # the widest gap, in widths of the object
_CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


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
    origin = middle.copy()
    if np.ptp(np.sign(across @ side)) == 0:  # only one jaw moves
        origin += side * (across @ side).mean() / 2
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
    # A slanted jaw meets the object's upper edge before its fingertip does.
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
    """An object's width, near `wanted`, that suits fingers with these gaps and this length."""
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
    for direction in (side, -side):
        distance, pad = min((_ray(data, geom, origin, direction), geom) for geom in solid)
        if np.isinf(distance):
            raise InputError("The gripper has no two fingertips straight across from each other.")
        pads.append(pad)
        offset = origin + distance * direction - data.geom_xpos[pad]
        points.append(offset @ data.geom_xmat[pad].reshape(3, 3))
    return np.array(pads), np.array(points)


def _ray(data: mujoco.MjData, geom: int, origin: Array, direction: Array) -> float:
    """How far a ray goes to a geom, or infinity. A mesh counts as its hull, as in a contact."""
    model, at, turn = data.model, data.geom_xpos[geom], data.geom_xmat[geom]
    if model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_MESH.value:
        size, kind = model.geom_size[geom], model.geom_type[geom]
        distance = mujoco.mju_rayGeom(at, turn, size, origin, direction, kind)
        return distance if distance >= 0 else np.inf
    if np.linalg.norm(np.cross(at - origin, direction)) > model.geom_rbound[geom]:
        return np.inf
    vertices = at + _vertices(model, geom) @ turn.reshape(3, 3).T
    faces = scipy.spatial.ConvexHull(vertices - origin, qhull_options="QJ").equations
    slopes = faces[:, :3] @ direction
    crossings = -faces[:, 3] / np.where(slopes == 0, 1e-12, slopes)
    enters, leaves = crossings[slopes < 0].max(), crossings[slopes >= 0].min()
    return float(enters) if 0 <= enters <= leaves else np.inf


def _vertices(model: mujoco.MjModel, geom: int) -> Array:
    mesh = model.geom_dataid[geom]
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
