"""The simulated arm in free space, with all else that a policy sees taken from the recording."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.rehearse.reference import ReferencePath
from gaingym.tasks import State
from gaingym.tasks.state import lay_out


@dataclass(frozen=True)
class Staging:
    """What one policy is rehearsed in.

    Attributes:
        setup: the arm in free space, with its controller, gust and executor.
        cameras: those whose images the policy reads.
        as_dict: whether it reads a dict with LeRobot's keys, and not a vector.
        instructed: whether that dict also has the task's text, as `task`.
    """

    course: ReferencePath
    setup: Setup
    cameras: Sequence[str] = ()
    as_dict: bool = False
    instructed: bool = False


class RehearsalPlant:
    """N runs that begin at `frames` of the recording. It is a `Plant`, in the recording's units.

    Attributes:
        frames: the frame that each run has come to, (N,).
        opening: each one's gripper, (N,).
        tips, axes: each one's hand, (N, 3) and (N, 3, 3).
    """

    def __init__(
        self, staging: Staging, frames: Array, seed: int, runs: Array, shove: Array | float = 0.0
    ) -> None:
        self._staging, self._course = staging, staging.course
        self._recording = recording = staging.course.recording
        self.core = core = staging.setup.core(len(frames))
        core.reset(seed, runs, qpos=recording.q[frames] + shove, qvel=recording.qd[frames])
        self.horizon, self.dt, self.mode = core.horizon, core.dt, core.mode
        if not recording.as_simulated:
            # A log commands all its joints in one way, the model's or not.
            self.mode = copy.copy(core.mode)
            self.mode.joints = self.mode.size = recording.joints
        self.frames = frames.copy()
        self.opening = recording.values[frames, recording.gripper or 0]
        self.tips, self.axes, _ = core.arm.frames(core.state.q)

    def observe(self) -> tuple[Array, State]:
        """The observations (N, d), and the state that an executor needs."""
        recording, core, n = self._recording, self.core, self.core.arm.n
        obs = self._course.observations(self.tips, self.axes, self.frames)
        if self._course.gripper is not None:
            obs[:, recording.gripper] = self.opening
        if recording.as_simulated:
            obs[:, recording.velocities] = core.state.qd
        true = obs[:, : recording.joints].copy()
        for positions, q in ((obs, core.obs[:, :n]), (true, core.state.q)):
            positions[:, recording.columns] = (q - recording.offset) / recording.scale
        return obs, _state(true, core.state.qd, self.frames)

    def recorded(self, frames: Array) -> tuple[Array, State]:
        """The same, just as they were at `frames` (N,)."""
        obs = self._recording.values[frames]
        return obs, _state(obs[:, : self._recording.joints], self._recording.qd[frames], frames)

    def present(self, obs: Array, state: State) -> Any:
        """Observations (N, d) in the policy's form, with the images of the state's frames."""
        joints, cameras = self._recording.joints, self._staging.cameras
        if not (cameras or self._staging.as_dict):
            return obs.copy()
        shown: dict[str, Any] = {
            "agent_pos": obs[:, :joints].copy(),
            "environment_state": obs[:, joints:].copy(),
        }
        if cameras:
            shown["pixels"] = self._recording.images(state.frame.astype(int), cameras)
        if self._staging.instructed:
            shown["task"] = self._recording.instructions[state.frame.astype(int)]
        return shown

    def step(self, commands: Array, state: State, active: Array) -> None:
        """Move the arms and grippers of the `active` runs (N,), with nothing in their way."""
        recording, gripper = self._recording, self._course.gripper
        if gripper is not None:
            target = self.mode.to_target(commands, state.positions)[:, recording.gripper]
            self.opening = gripper.moved(self.opening, target, self.dt)
        if not recording.as_simulated:
            commands = recording.on_model(commands, not self.mode.relative)
        core, course = self.core, self._course
        core.step(commands, active)
        self.tips, self.axes, jacobian = core.arm.frames(core.state.q)
        if course.rails is not None and (held := course.holds[self.frames] & active).any():
            hands = self.tips[held], self.axes[held], jacobian[held], self.frames[held]
            core.sim.displace(np.flatnonzero(held).astype(np.int32), course.onto_rail(*hands))
            core.observe()
            self.tips, self.axes, _ = core.arm.frames(core.state.q)


def _state(positions: Array, qd: Array, frames: Array) -> State:
    layout, _ = lay_out({"positions": positions, "qd": qd, "frame": frames})
    return State(np.column_stack([positions, qd, frames]), layout)
