"""Camera observations. An image is a function of the state, so it is rendered on demand."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from gaingym.checks import Array, choice
from gaingym.envs import staging
from gaingym.envs.opengl import Renderer
from gaingym.envs.settings import EnvSettings
from gaingym.errors import InputError
from gaingym.progress import SlowProgress
from gaingym.sim.mjcf import TIP
from gaingym.tasks import State, Task

OURS = ("front", "wrist")  # the built-in cameras
MOST_BYTES = 8 * 2**30
_FRONT_VIEW, _WRIST_VIEW = 45.0, 75.0  # degrees, top to bottom


class Cameras:
    """The named cameras of a task. A camera in the model overrides a built-in of that name."""

    def __init__(self, task: Task, settings: EnvSettings, reference_state: State) -> None:
        """`reference_state` is one state of a fixed episode, used to aim the cameras."""
        self._reference_state = reference_state
        self._task, self.names = task, settings.cameras or ()
        self.shape = (*settings.image_size, 3)
        self._model_cameras = [camera.name for camera in task.arm.spec.cameras if camera.name]
        for name in self.names:
            choice("camera", name, (*OURS, *self._model_cameras))
        self._rendering: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rendering": None}

    def check_size(self, frames: int) -> None:
        """Raise if the images of this many frames would exceed the memory limit."""
        size = frames * len(self.names) * int(np.prod(self.shape))
        if size > MOST_BYTES:
            raise InputError(
                f"{frames:,} frames of images take {size / 2**30:.0f} GB, and the limit is "
                f"{MOST_BYTES // 2**30}. Use fewer episodes or a smaller image_size."
            )

    def images(self, states: State, names: Sequence[str] = ()) -> dict[str, Array]:
        """Render N true states as uint8 (N, height, width, 3), from `names` or all cameras."""
        self.check_size(len(states))
        if self._rendering is None:
            size = self.shape[:2]
            stage = staging.DrawnScene(self._task, self._reference_state, size, self._add_built_in)
            self._rendering = stage, Renderer(stage.model, *size)
        stage, renderer = self._rendering
        images = {
            name: np.empty((len(states), *self.shape), np.uint8) for name in names or self.names
        }
        progress, camera = SlowProgress(), mujoco.MjvCamera()
        camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        with renderer.active():
            for row, scene in enumerate(states.scene):
                stage.pose(scene)
                markers = [marker for marker in stage.markers(states[row]) if not marker.aid]
                for name, frames in images.items():
                    camera.fixedcamid = stage.model.camera(name).id
                    renderer.update_scene(stage.data, camera)
                    staging.add_markers(renderer.scene, markers)
                    frames[row] = renderer.render()
                progress("Drawing images", (row + 1) / len(states))
        return images

    def _add_built_in(self, spec: mujoco.MjSpec) -> None:
        arm, task, state = self._task.arm, self._task, self._reference_state
        (tip,), (axes,), _ = arm.frames(task.start_pose[None])
        size = max(arm.reach, 0.1)
        if "front" not in self._model_cameras:
            visible = np.vstack([task.extent(), tip])
            if not task.uses_gripper:
                ends = [end for marker in task.markers(state) for end in (marker.start, marker.end)]
                visible = np.vstack([visible, *ends])
            outward = visible.mean(axis=0) - arm.base
            view = mujoco.MjvCamera()
            view.azimuth, view.elevation = np.degrees(np.arctan2(outward[1], outward[0])) + 180, -50
            staging.fit(
                view, visible, 0.03 * size, 0.3 * size, _FRONT_VIEW, self.shape[1] / self.shape[0]
            )
            ahead, right = staging.directions(view)
            eye = view.lookat - view.distance * ahead
            up, rays = np.cross(right, ahead), visible - eye
            slopes = rays @ up / (rays @ ahead)
            quat = _look_along(ahead + up * (slopes.min() + slopes.max()) / 2, up)
            spec.worldbody.add_camera(name="front", pos=eye, quat=quat, fovy=_FRONT_VIEW)
        if "wrist" not in self._model_cameras:
            # Beside the hand, on the side away from the base, looking past the fingertips.
            ahead, aside = axes[:, 2], axes[:, 1]
            if arm.gripper is None:
                ahead = -task.up
                aside = np.cross(ahead, np.cross(np.eye(3)[np.abs(ahead).argmin()], ahead))
                aside /= np.linalg.norm(aside)
            aside = aside * np.copysign(1, aside @ (tip - arm.base))
            unit = 0.04 * size if arm.gripper is None else arm.gripper.width
            eye = unit * (2.2 * aside - 2.2 * ahead)
            quat = _look_along(axes.T @ (unit * 1.2 * ahead - eye), axes.T @ aside)
            spec.body(TIP).add_camera(name="wrist", pos=axes.T @ eye, quat=quat, fovy=_WRIST_VIEW)

    def close(self) -> None:
        """Free the OpenGL context, if any. It is recreated when needed."""
        if self._rendering is not None:
            self._rendering[1].close()
            self._rendering = None


def _look_along(ahead: Array, up: Array) -> Array:
    """The quaternion (4,) of a camera that looks along `ahead`, with `up` roughly up."""
    right = np.cross(ahead, up)
    axes = np.array([right, np.cross(right, ahead), -ahead])
    quat = np.empty(4)
    mujoco.mju_mat2Quat(quat, (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T.ravel())
    return quat
