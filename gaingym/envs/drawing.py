"""What is drawn: the task's model on a lit floor, with its markers and the gust."""

from itertools import product

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.sim.kinematics import solve_poses
from gaingym.sim.scene import Scene
from gaingym.tasks.pictures import Marker, polyline

WIDTH, HEIGHT = 640, 480
_FIELD_OF_VIEW = 35.0  # degrees, top to bottom
_GUST_COLOUR = (0.45, 0.25, 0.85, 1.0)
_LIGHT, _DARK, _BLUE = (0.9, 0.91, 0.93, 1.0), (0.22, 0.24, 0.28, 1.0), (0.25, 0.47, 0.75, 1.0)
_SHAPES = {
    "capsule": mujoco.mjtGeom.mjGEOM_CAPSULE,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "arrow": mujoco.mjtGeom.mjGEOM_ARROW,
}


class Drawing:
    """A copy of the scene for drawing only, so that scenery costs the physics nothing."""

    def __init__(self, core: Core) -> None:
        self.core, arm = core, core.arm
        self.size = size = max(arm.reach, 0.1)
        markers = core.task.markers(core.state[0])
        scene = Scene(arm)
        core.task.build(scene)
        spec = scene.spec
        if not (arm.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value).any():
            lowest = min(0.0, arm.base[2], *(marker.start[2] for marker in markers))
            _add_scenery(spec, size, lowest - 0.004 * size)
        spec.visual.global_.offwidth, spec.visual.global_.offheight = WIDTH, HEIGHT
        spec.visual.global_.fovy = _FIELD_OF_VIEW
        # Shadows and antialiasing make software rendering tens of times slower.
        spec.visual.quality.shadowsize = spec.visual.quality.offsamples = 0
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        # A model without its meshes would be invisible.
        self._bare = len(set(arm.model.geom_bodyid) & set(arm.model.jnt_bodyid)) < arm.n / 2
        self.camera = self._aim(markers)

    def _aim(self, markers: list[Marker]) -> mujoco.MjvCamera:
        """A fixed camera that faces the arm, as near as keeps it and the whole task in view."""
        arm, task = self.core.arm, self.core.task
        way = np.array([end for marker in markers for end in (marker.start, marker.end)])
        way = way.reshape(-1, 3)
        boxes = [product(*np.c_[m.start, m.end]) for m in markers if m.shape == "box"]
        way = np.vstack([way, task.extent(), *map(list, boxes)])
        points = [way, arm.base * [1, 1, 0], arm.tips(task.start_pose[None])]
        # Where the joints go when the tip follows the markers.
        for pose in solve_poses(arm, way[:: len(way) // 24 + 1], task.start_pose, rounds=12)[0]:
            self.data.qpos[: arm.n] = pose
            mujoco.mj_kinematics(self.model, self.data)
            points.append(self.data.xanchor[: arm.n].copy())
        seen = np.vstack(points)
        outward = way.mean(axis=0) - arm.base
        tall = np.ptp(seen[:, 2]) > 0.4 * self.size
        camera = mujoco.MjvCamera()
        camera.azimuth = np.degrees(np.arctan2(outward[1], outward[0])) + (220 if tall else 192)
        camera.elevation = -30 if tall else -42
        if not arm.hinges.any():
            camera.azimuth = 70
        _fit(camera, seen, 0.1 * self.size, 2 * self.size)
        return camera

    def pose(self, row: int) -> None:
        """Put the drawn arm where simulation `row` is."""
        self.data.qpos[:] = self.core.sim.qpos[row]
        mujoco.mj_fwdPosition(self.model, self.data)

    def decorate(self, scene: mujoco.MjvScene, row: int) -> None:
        """Add the task's markers and the gust to a scene."""
        markers = self.core.task.markers(self.core.state[row]) + self._gust(row)
        if self._bare:
            markers += self._skeleton(row)
        for marker in markers[: scene.maxgeom - scene.ngeom]:
            _shape(scene.geoms[scene.ngeom], marker)
            scene.ngeom += 1

    def _skeleton(self, row: int) -> list[Marker]:
        arm, size = self.core.arm, self.size
        foot, anchors = arm.base * [1, 1, 0], self.data.xanchor[: arm.n]
        return [
            Marker("cylinder", foot, foot + np.array([0, 0, 0.08 * size]), 0.07 * size, _DARK),
            *polyline(np.vstack([foot, anchors]), 0.028 * size, _LIGHT),
            Marker("capsule", anchors[-1], self.core.sim.tip[row], 0.009 * size, _DARK),
            *(Marker("sphere", at, at, 0.038 * size, _BLUE) for at in anchors),
        ]

    def _gust(self, row: int) -> list[Marker]:
        """An arrow for the force on the tip that is nearest to the outside torque and wind."""
        sim = self.core.sim
        jacobian = self.core.arm.kinematics(self.core.state.q[row, None])[1][0]
        force = sim.force[row] + np.linalg.lstsq(jacobian.T, sim.torque[row], rcond=1e-3)[0]
        if not force.any():
            return []
        # The length levels off, so that it fits the picture at any strength.
        arrow = force * 0.6 * self.size / (np.linalg.norm(force) + 4.0)
        above = sim.tip[row] + self.core.task.up * 0.06 * self.size
        return [Marker("arrow", above, above + arrow, 0.007 * self.size, _GUST_COLOUR)]


def _shape(geom: mujoco.MjvGeom, marker: Marker) -> None:
    kind, size, centre = mujoco.mjtGeom.mjGEOM_SPHERE, np.full(3, marker.radius), marker.start
    if marker.shape == "box":
        half = (marker.end - marker.start) / 2
        kind, size, centre = mujoco.mjtGeom.mjGEOM_BOX, np.abs(half), marker.start + half
    colour = np.array(marker.colour, np.float32)
    mujoco.mjv_initGeom(geom, kind, size, centre, np.eye(3).ravel(), colour)
    if marker.shape in _SHAPES and (marker.start != marker.end).any():
        mujoco.mjv_connector(geom, _SHAPES[marker.shape], marker.radius, marker.start, marker.end)


def _fit(camera: mujoco.MjvCamera, points: Array, margin: float, nearest: float) -> None:
    """Move the camera, without turning it, until `points` (K, 3) just fit with `margin` metres."""
    turn, tilt = np.radians([camera.azimuth, camera.elevation])
    ahead = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    right = np.array([np.sin(turn), -np.cos(turn), 0.0])
    across = np.array([right, np.cross(right, ahead)])
    slope = np.tan(np.radians(_FIELD_OF_VIEW / 2)) * np.array([WIDTH / HEIGHT, 1.0])
    side, depth = points @ across.T, points @ ahead
    # Slide each edge of the view in until it touches a point; opposite edges meet at the eye.
    high = (side - np.outer(depth, slope)).max(axis=0) + margin
    low = (side + np.outer(depth, slope)).min(axis=0) - margin
    camera.distance = max(nearest, depth.mean() + ((high - low) / (2 * slope)).max())
    camera.lookat = (high + low) / 2 @ across + depth.mean() * ahead


def _add_scenery(spec: mujoco.MjSpec, size: float, floor: float) -> None:
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = spec.add_texture(
            name="gaingym_sky", type=kinds.mjTEXTURE_SKYBOX, width=64, height=384
        )
        sky.builtin, sky.rgb1, sky.rgb2 = patterns.mjBUILTIN_GRADIENT, [0.8, 0.86, 0.94], [1, 1, 1]
    tiles = spec.add_texture(name="gaingym_floor", type=kinds.mjTEXTURE_2D, width=256, height=256)
    tiles.builtin, tiles.rgb1, tiles.rgb2 = (
        patterns.mjBUILTIN_CHECKER,
        [0.7, 0.73, 0.78],
        [0.66, 0.69, 0.75],
    )
    material = spec.add_material(
        name="gaingym_floor", texrepeat=[40, 40], specular=0, reflectance=0
    )
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[8 * size, 8 * size, size], pos=[0, 0, floor],
        material=material.name, rgba=[1, 1, 1, 1], group=0, contype=0, conaffinity=0,
    )  # fmt: skip
    for light in list(spec.lights):
        spec.delete(light)
    sun = spec.worldbody.add_light(pos=[0, 0, 3], dir=[-0.3, -0.2, -1], diffuse=[0.45] * 3)
    sun.type, sun.castshadow = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, False
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.35] * 3, [0.35] * 3
    spec.visual.headlight.specular = [0.05] * 3
