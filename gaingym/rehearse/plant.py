"""The simulated arm in free space, with all else that a policy sees taken from the recording."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE, PIXELS
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import stream
from gaingym.rehearse.reference import ReferencePath
from gaingym.tasks import State
from gaingym.tasks.state import lay_out

_SEED = stream(0, "rehearsal")


@dataclass(frozen=True)
class Scenario:
    """What one policy is rehearsed in.

    Attributes:
        setup: the arm in free space, with its controller, gust and executor.
        cameras: those whose images the policy reads.
        as_dict: whether it reads a dict with LeRobot's keys, and not a vector.
        instructed: whether that dict also has the task's text, as `task`.
    """

    reference: ReferencePath
    setup: Setup
    cameras: Sequence[str] = ()
    as_dict: bool = False
    instructed: bool = False


class RehearsalPlant:
    """A `Plant` of N rollouts that begin at `frames` of the recording, in the recording's units.

    Attributes:
        frames: the recorded frame that each rollout has reached, (N,).
        opening: each gripper's position, (N,).
        tips, axes: each end effector's position (N, 3) and orientation (N, 3, 3).
    """

    obs: Array
    state: State

    def __init__(
        self,
        scenario: Scenario,
        frames: Array,
        runs: Array,
        perturbation: Array | float = 0.0,
        core: Core | None = None,
    ) -> None:
        """`core` is a batch of N to reuse, as building one takes longer than a short rollout."""
        self._scenario, self._reference = scenario, scenario.reference
        self._recording = recording = scenario.reference.recording
        self.core = core = core or scenario.setup.core(len(frames))
        core.reset(_SEED, runs, qpos=recording.q[frames] + perturbation, qvel=recording.qd[frames])
        self.horizon, self.dt, self.mode = core.horizon, core.dt, core.mode
        if not recording.as_simulated:
            # A log commands all its joints in one way, the model's or not.
            self.mode = copy.copy(core.mode)
            self.mode.joints = self.mode.size = recording.joints
        self.frames = frames.copy()
        self.opening = recording.values[frames, recording.gripper or 0]
        self.tips, self.axes, _ = core.arm.frames(core.state.q)
        self.observe()

    def observe(self) -> None:
        """Make `obs` and `state` from the arms and their `frames`."""
        recording, core, n = self._recording, self.core, self.core.arm.n
        obs = self._reference.observations(self.tips, self.axes, self.frames)
        if self._reference.gripper is not None:
            obs[:, recording.gripper] = self.opening
        if recording.as_simulated:
            obs[:, recording.velocities] = core.state.qd
        true = obs[:, : recording.joints].copy()
        obs[:, recording.columns] = (core.obs[:, :n] - recording.offset) / recording.scale
        true[:, recording.columns] = (core.state.q - recording.offset) / recording.scale
        self.obs, self.state = obs, _state(true, core.state.qd, self.frames)

    def recorded(self, frames: Array) -> tuple[Array, State]:
        """The observations and state as they were recorded at `frames` (N,)."""
        obs = self._recording.values[frames]
        return obs, _state(obs[:, : self._recording.joints], self._recording.qd[frames], frames)

    def present(self, obs: Array, state: State) -> Any:
        """Observations (N, d) in the policy's form, with the images of the state's frames."""
        joints, cameras = self._recording.joints, self._scenario.cameras
        if not (cameras or self._scenario.as_dict):
            return obs.copy()
        shown: dict[str, Any] = {
            AGENT_POS: obs[:, :joints].copy(),
            ENVIRONMENT_STATE: obs[:, joints:].copy(),
        }
        if cameras:
            shown[PIXELS] = self._recording.images(state.frame.astype(int), cameras)
        if self._scenario.instructed:
            shown["task"] = self._recording.instructions[state.frame.astype(int)]
        return shown

    def step(self, commands: Array, active: Array) -> None:
        """Move the `active` arms and grippers (N,) in free space. The caller sets `frames`."""
        recording, gripper = self._recording, self._reference.gripper
        if gripper is not None:
            target = self.mode.to_target(commands, self.state.positions)[:, recording.gripper]
            self.opening = gripper.moved(self.opening, target, self.dt)
        if not recording.as_simulated:
            commands = recording.on_model(commands, not self.mode.relative)
        core, reference = self.core, self._reference
        core.step(commands, active)
        self.tips, self.axes, jacobian = core.arm.frames(core.state.q)
        if reference.rails is not None and (held := reference.holds[self.frames] & active).any():
            hands = self.tips[held], self.axes[held], jacobian[held], self.frames[held]
            core.sim.displace(np.flatnonzero(held).astype(np.int32), reference.onto_rail(*hands))
            core.observe()
            self.tips, self.axes, _ = core.arm.frames(core.state.q)


def _state(positions: Array, qd: Array, frames: Array) -> State:
    layout, _ = lay_out({"positions": positions, "qd": qd, "frame": frames})
    return State(np.column_stack([positions, qd, frames]), layout)
