"""What is drawn: the task's model on a lit floor, with its markers and the gust."""

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.tasks.base import Marker, polyline

WIDTH, HEIGHT = 640, 480
_GUST_COLOUR = (0.45, 0.25, 0.85, 1.0)
_SHAPES = {
    "capsule": mujoco.mjtGeom.mjGEOM_CAPSULE,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "arrow": mujoco.mjtGeom.mjGEOM_ARROW,
}


class Scene:
    """A copy of the arm for drawing only, so that scenery costs the physics nothing."""

    def __init__(self, core: Core) -> None:
        self.core, arm = core, core.arm
        self.size = size = max(arm.reach, 0.1)
        points = np.array([m.start for m in core.task.markers(core.obs[0])] + [arm.base])
        spec = arm.spec.copy()
        if not (arm.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value).any():
            _add_scenery(spec, size, min(0.0, points[:, 2].min() - 0.002 * size))
        spec.visual.global_.offwidth, spec.visual.global_.offheight = WIDTH, HEIGHT
        # Shadows and antialiasing make software rendering tens of times slower.
        spec.visual.quality.shadowsize = spec.visual.quality.offsamples = 0
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        # A model without its meshes would be invisible.
        self._bare = len(set(self.model.geom_bodyid) & set(self.model.jnt_bodyid)) < arm.n / 2
        points = np.vstack([points, arm.tips(core.task.start_pose[None]), arm.base * [1, 1, 0]])
        if points[:, 2].max() > 0.25 * size:
            self.pose(0)
            points = np.vstack([points, self.data.xanchor])
        low, high = points.min(axis=0), points.max(axis=0)
        outward = arm.tips(arm.home[None])[0] - arm.base
        self.camera = camera = mujoco.MjvCamera()
        camera.lookat, camera.distance = (
            (low + high) / 2,
            max(1.25 * np.linalg.norm(high - low), 1.5 * size),
        )
        camera.azimuth = (
            np.degrees(np.arctan2(outward[1], outward[0])) + 205 if outward[:2].any() else 70
        )
        camera.elevation = -38

    def pose(self, row: int) -> None:
        """Put the drawn arm where simulation `row` is."""
        self.data.qpos[:] = self.core.sim.qpos[row, : self.core.arm.n]
        mujoco.mj_fwdPosition(self.model, self.data)

    def decorate(self, scene: mujoco.MjvScene, row: int) -> None:
        """Add the task's markers and the gust to a scene."""
        sim, markers = self.core.sim, self.core.task.markers(self.core.obs[row])
        tip = sim.tip[row]
        if self._bare:
            joints = np.vstack([self.core.arm.base * [1, 1, 0], self.data.xanchor, tip])
            markers += polyline(joints[:-1], 0.035 * self.size, (0.9, 0.91, 0.93, 1.0))
            markers += polyline(joints[-2:], 0.012 * self.size, (0.22, 0.24, 0.28, 1.0))
            blue = (0.25, 0.47, 0.75, 1.0)
            markers += [
                Marker("sphere", at, at, 0.045 * self.size, blue) for at in self.data.xanchor
            ]
        if (force := self._gust_at_tip(row)).any():
            # The arrow's length levels off, so that it fits the picture at any strength.
            reach = force * 0.3 * self.size / (np.linalg.norm(force) + 3.0)
            above = tip + self.core.task.up * 0.04 * self.size
            markers.append(
                Marker("arrow", above, above + 2 * reach, 0.008 * self.size, _GUST_COLOUR)
            )
        for marker in markers[: scene.maxgeom - scene.ngeom]:
            geom, colour = scene.geoms[scene.ngeom], np.array(marker.colour, np.float32)
            ball = mujoco.mjtGeom.mjGEOM_SPHERE
            mujoco.mjv_initGeom(
                geom, ball, np.full(3, marker.radius), marker.start, np.eye(3).ravel(), colour
            )
            if marker.shape != "sphere" and (marker.start != marker.end).any():
                mujoco.mjv_connector(
                    geom, _SHAPES[marker.shape], marker.radius, marker.start, marker.end
                )
            scene.ngeom += 1

    def _gust_at_tip(self, row: int) -> Array:
        """The force (3,) on the tip that is nearest to the outside torque and wind."""
        sim = self.core.sim
        jacobian = self.core.arm.kinematics(self.data.qpos[None])[1][0]
        return sim.force[row] + np.linalg.lstsq(jacobian.T, sim.torque[row], rcond=1e-3)[0]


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
        name="gaingym_floor", texrepeat=[20, 20], specular=0, reflectance=0
    )
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[4 * size, 4 * size, size], pos=[0, 0, floor],
        material=material.name, rgba=[1, 1, 1, 1], group=0, contype=0, conaffinity=0,
    )  # fmt: skip
    sun = spec.worldbody.add_light(pos=[0, 0, 3], dir=[-0.3, -0.2, -1], diffuse=[0.45] * 3)
    sun.type, sun.castshadow = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, False
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.35] * 3, [0.35] * 3
    spec.visual.headlight.specular = [0.05] * 3
