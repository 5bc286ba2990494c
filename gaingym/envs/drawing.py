"""The scene for `render`: the whole task from a fixed camera, with visual aids and the gust."""

from itertools import product

import mujoco
import numpy as np

from gaingym.envs import staging
from gaingym.envs.core import Core
from gaingym.sim.kinematics import solve_poses
from gaingym.tasks.pictures import Marker

_FIELD_OF_VIEW = 35.0  # degrees, top to bottom
_GUST_COLOUR = (0.45, 0.25, 0.85, 1.0)


class Drawing:
    """A batch's scene and its camera. `shape` is a frame's height and width."""

    def __init__(self, core: Core) -> None:
        self.core, self.shape = core, (core.settings.height, core.settings.width)

        def narrow(spec: mujoco.MjSpec) -> None:
            spec.visual.global_.fovy = _FIELD_OF_VIEW

        self._stage = stage = staging.DrawnScene(core.task, core.state[0], self.shape, narrow)
        self.model, self.data, self.size = stage.model, stage.data, stage.size
        self.camera = self._aim(core.task.markers(core.state[0]))

    def _aim(self, markers: list[Marker]) -> mujoco.MjvCamera:
        """A fixed camera that faces the arm, as near as keeps it and the whole task in view."""
        arm, task = self.core.arm, self.core.task
        landmarks = np.array([end for marker in markers for end in (marker.start, marker.end)])
        landmarks = landmarks.reshape(-1, 3)
        boxes = [product(*np.c_[m.start, m.end]) for m in markers if m.shape == "box"]
        landmarks = np.vstack([landmarks, task.extent(), *map(list, boxes)])
        points = [landmarks, arm.base * [1, 1, 0], arm.tips(task.start_pose[None])]
        # Include the joints' positions as the end effector visits the markers.
        targets = landmarks[:: len(landmarks) // 24 + 1]
        for pose in solve_poses(arm, targets, task.start_pose, rounds=12)[0]:
            self.data.qpos[: arm.n] = pose
            mujoco.mj_kinematics(self.model, self.data)
            points.append(self.data.xanchor[: arm.n].copy())
        visible = np.vstack(points)
        outward = landmarks.mean(axis=0) - arm.base
        tall = np.ptp(visible[:, 2]) > 0.4 * self.size
        camera = mujoco.MjvCamera()
        camera.azimuth = np.degrees(np.arctan2(outward[1], outward[0])) + (220 if tall else 192)
        camera.elevation = -30 if tall else -42
        if not arm.hinges.any():
            camera.azimuth = 70
        aspect = self.shape[1] / self.shape[0]
        staging.fit(camera, visible, 0.1 * self.size, 2 * self.size, _FIELD_OF_VIEW, aspect)
        return camera

    def pose(self, row: int) -> None:
        """Pose the drawn scene as simulation `row`."""
        self._stage.pose(self.core.sim.scene(slice(row, row + 1))[0])

    def decorate(self, scene: mujoco.MjvScene, row: int) -> None:
        """Add the task's markers and the gust to a scene."""
        staging.add_markers(scene, self._stage.markers(self.core.state[row]) + self._gust(row))

    def _gust(self, row: int) -> list[Marker]:
        """An arrow for the end-effector force that best matches the external torque and wind."""
        sim = self.core.sim
        jacobian = self.core.arm.kinematics(self.core.state.q[row, None])[1][0]
        force = sim.force[row] + np.linalg.lstsq(jacobian.T, sim.torque[row], rcond=1e-3)[0]
        if not force.any():
            return []
        # The length saturates, so that the arrow fits the frame at any force.
        arrow = force * 0.6 * self.size / (np.linalg.norm(force) + 4.0)
        above = sim.tip[row] + self.core.task.up * 0.06 * self.size
        return [Marker("arrow", above, above + arrow, 0.007 * self.size, _GUST_COLOUR)]
