"""A task's scene as it is drawn: its model on a lit floor, with its markers."""

from collections.abc import Callable

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim.mjcf import TIP
from gaingym.sim.scene import Scene
from gaingym.tasks import State, Task
from gaingym.tasks.pictures import Marker, polyline

_LIGHT, _DARK, _BLUE = (0.9, 0.91, 0.93, 1.0), (0.22, 0.24, 0.28, 1.0), (0.25, 0.47, 0.75, 1.0)
_UPRIGHT = np.eye(3).ravel()
_SHAPES = {
    "capsule": mujoco.mjtGeom.mjGEOM_CAPSULE,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "arrow": mujoco.mjtGeom.mjGEOM_ARROW,
}


class DrawnScene:
    """A copy of the scene for drawing only, so that scenery costs the physics nothing.

    Args:
        state: any state of the task, used to put the floor under its markers.
        size: a frame's height and width.
        edit: called on the model's spec just before it is compiled.
    """

    def __init__(
        self, task: Task, state: State, size: tuple[int, ...], edit: Callable[[mujoco.MjSpec], None]
    ) -> None:
        self._task, arm = task, task.arm
        self.size = max(arm.reach, 0.1)
        scene = Scene(arm)
        spec = scene.spec
        for site in spec.sites:  # hide the arm's sites, which a real camera would not see
            site.group = 5
        task.build(scene)
        if not (arm.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value).any():
            lowest = min(0.0, arm.base[2], *(marker.start[2] for marker in task.markers(state)))
            _add_scenery(spec, self.size, lowest - 0.004 * self.size)
        spec.visual.global_.offheight, spec.visual.global_.offwidth = size
        # Shadows and antialiasing make software rendering tens of times slower, as do fine curves.
        quality = spec.visual.quality
        quality.shadowsize = quality.offsamples = 0
        if max(size) <= 256:
            quality.numslices, quality.numstacks, quality.numquads = 10, 4, 1
        edit(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        # A model without its meshes would be invisible.
        links = set(self.model.jnt_bodyid[: arm.n])
        self._lacks_geoms = len(set(self.model.geom_bodyid) & links) < arm.n / 2

    def pose(self, scene: Array) -> None:
        """Pose the scene from one row of `Simulator.scene`."""
        model, data = self.model, self.data
        data.qpos[:], fixtures = scene[: model.nq], scene[model.nq :]
        data.mocap_pos.flat = fixtures[: 3 * model.nmocap]
        data.mocap_quat.flat = fixtures[3 * model.nmocap :]
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_tendon):
            stage(model, data)

    def markers(self, state: State) -> list[Marker]:
        """The markers to draw beside the model. Call `pose` for this state first."""
        markers = self._task.markers(state)
        return markers + self._skeleton() if self._lacks_geoms else markers

    def _skeleton(self) -> list[Marker]:
        arm, size = self._task.arm, self.size
        foot, anchors = arm.base * [1, 1, 0], self.data.xanchor[: arm.n]
        links = polyline(np.vstack([foot, anchors]), 0.028 * size, _LIGHT)
        return [
            Marker("cylinder", foot, foot + np.array([0, 0, 0.08 * size]), 0.07 * size, _DARK),
            *(link._replace(aid=False) for link in links),
            Marker("capsule", anchors[-1], self.data.site(TIP).xpos, 0.009 * size, _DARK),
            *(Marker("sphere", at, at, 0.038 * size, _BLUE) for at in anchors),
        ]


def add_markers(scene: mujoco.MjvScene, markers: list[Marker]) -> None:
    """Add as many markers as the scene has room for."""
    for marker in markers[: scene.maxgeom - scene.ngeom]:
        _shape(scene.geoms[scene.ngeom], marker)
        scene.ngeom += 1


def directions(camera: mujoco.MjvCamera) -> tuple[Array, Array]:
    """The forward and right unit vectors of a free camera, each (3,)."""
    turn, tilt = np.radians([camera.azimuth, camera.elevation])
    ahead = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    return ahead, np.array([np.sin(turn), -np.cos(turn), 0.0])


def fit(
    camera: mujoco.MjvCamera,
    points: Array,
    margin: float,
    nearest: float,
    fovy: float,
    aspect: float,
) -> None:
    """Move the camera, without turning it, until `points` (K, 3) just fit with `margin` metres."""
    ahead, right = directions(camera)
    across = np.array([right, np.cross(right, ahead)])
    slope = np.tan(np.radians(fovy / 2)) * np.array([aspect, 1.0])
    side, depth = points @ across.T, points @ ahead
    # Slide each edge of the view in until it touches a point; opposite edges meet at the eye.
    high = (side - np.outer(depth, slope)).max(axis=0) + margin
    low = (side + np.outer(depth, slope)).min(axis=0) - margin
    camera.distance = max(nearest, depth.mean() + ((high - low) / (2 * slope)).max())
    camera.lookat = (high + low) / 2 @ across + depth.mean() * ahead


def _shape(geom: mujoco.MjvGeom, marker: Marker) -> None:
    kind, size, centre = mujoco.mjtGeom.mjGEOM_SPHERE, np.full(3, marker.radius), marker.start
    if marker.shape == "box":
        half = (marker.end - marker.start) / 2
        kind, size, centre = mujoco.mjtGeom.mjGEOM_BOX, np.abs(half), marker.start + half
    colour = np.array(marker.colour, np.float32)
    mujoco.mjv_initGeom(geom, kind, size, centre, _UPRIGHT, colour)
    if marker.shape in _SHAPES and marker.start.tolist() != marker.end.tolist():
        mujoco.mjv_connector(geom, _SHAPES[marker.shape], marker.radius, marker.start, marker.end)


def _add_scenery(spec: mujoco.MjSpec, size: float, floor: float) -> None:
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = spec.add_texture(
            name="gaingym_sky", type=kinds.mjTEXTURE_SKYBOX, width=64, height=384
        )
        sky.builtin, sky.rgb1, sky.rgb2 = patterns.mjBUILTIN_GRADIENT, [0.8, 0.86, 0.94], [1, 1, 1]
    tiles = spec.add_texture(name="gaingym_floor", type=kinds.mjTEXTURE_2D, width=256, height=256)
    tiles.builtin = patterns.mjBUILTIN_CHECKER
    tiles.rgb1 = [0.7, 0.73, 0.78]
    tiles.rgb2 = [0.66, 0.69, 0.75]
    material = spec.add_material(
        name="gaingym_floor", texrepeat=[40, 40], specular=0, reflectance=0
    )
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = tiles.name
    # In software the floor is the slowest thing to draw. So it is one quad, and its body comes
    # last, so that it is not shaded where something hides it.
    spec.worldbody.add_body().add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[8 * size, 8 * size, 16 * size], pos=[0, 0, floor],
        material=material.name, rgba=[1, 1, 1, 1], group=0, contype=0, conaffinity=0,
    )  # fmt: skip
    for light in list(spec.lights):
        spec.delete(light)
    sun = spec.worldbody.add_light(pos=[0, 0, 3], dir=[-0.3, -0.2, -1], diffuse=[0.45] * 3)
    sun.type, sun.castshadow = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, False
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.35] * 3, [0.35] * 3
    spec.visual.headlight.specular = [0.05] * 3
