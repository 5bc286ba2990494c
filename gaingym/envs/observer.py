"""From the physics to the named state, and from the state to what a policy sees."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from gaingym.checks import Array, choice
from gaingym.envs.settings import EnvSettings
from gaingym.errors import broken_contract
from gaingym.sim import streams
from gaingym.sim.servo_drive import rounded
from gaingym.tasks import Physics, State, Task
from gaingym.tasks.state import lay_out

INPUTS = ("positions", "positions+velocities", "all")
_VELOCITY_BANDWIDTH = 10.0  # times that of positions: the speed that crosses one in 0.1 s
_OPENING = 0.25  # the bandwidth of a gripper's


class Observer:
    """A state's first `width` columns are observed: the joints' positions, any gripper's opening,
    the joints' velocities, the task's features, then any gains.

    The tip, the step, hidden features and, for cameras, the whole `scene` follow them.

    Attributes:
        features: the names of those that are observed, in order.
        exact: whether the joints are observed as they are, with no noise and no encoder's steps.
    """

    def __init__(self, task: Task, settings: EnvSettings, physics: Physics, scene: Array) -> None:
        self._task, self._n = task, task.arm.n
        self._gains, self._as_dict = settings.observe_gains, settings.observation == "dict"
        self._as_dict |= bool(settings.cameras)
        self._cameras, self._image = settings.cameras or (), (*settings.image_size, 3)
        self._noise, servo = settings.sensor_noise, task.arm.servo
        self._step = 0.0 if servo is None else servo.encoder_step
        self.exact = not (self._noise or self._step)
        blocks = self._blocks(physics, 0 * physics.q, 0 * physics.q, scene)
        self._joints = ["q", *["gripper"] * task.uses_gripper, "qd"]
        self._positions = self._n + task.uses_gripper
        features = [name for name in blocks if name not in (*self._joints, "gains")]
        unseen = [name for name in ("tip", "step") if name not in task.observe(physics)]
        unseen += [*task.hidden, *["scene"] * bool(self._cameras)]
        self.features = [name for name in features if name not in unseen]
        seen = [*self._joints, *self.features, *["gains"] * self._gains]
        self.width = lay_out({name: blocks[name] for name in seen})[1]
        self.layout, self._whole = lay_out({name: blocks[name] for name in (*seen, *unseen)})
        self._index = {name: np.s_[:, columns] for name, columns in self.layout.items()}
        # Whole columns are quicker. But NumPy sums 8 or more in another order across them than
        # along a row, and a batch would then round otherwise than a single simulation.
        self._order: Any = "F" if max(block[:1].size for block in blocks.values()) < 8 else "C"

    def _blocks(
        self, physics: Physics, kp: Array, kd: Array, scene: Array | None
    ) -> dict[str, Array]:
        blocks = {"q": physics.q, "qd": physics.qd, "tip": physics.tip, "step": physics.step}
        if (gripper := self._task.arm.gripper) is not None:
            blocks["gripper"] = gripper.opening(physics.qpos, self._n)
        blocks |= self._task.observe(physics)
        if self._gains:
            blocks["gains"] = np.log1p(np.hstack([kp, kd]))
        if self._cameras:
            assert scene is not None
            blocks["scene"] = scene
        return blocks

    def read(self, physics: Physics, kp: Array, kd: Array, scene: Array | None = None) -> State:
        """The state of N simulations whose gains are (N, n) or (1, n). Cameras need `scene`."""
        blocks = self._blocks(physics, kp, kd, scene)
        values = np.empty((len(physics.step), self._whole), order=self._order)
        try:
            for name, block in blocks.items():
                values[self._index[name]] = block
            whole = len(blocks) == len(self.layout)
        except (KeyError, ValueError):
            whole = False
        if not whole:
            name = f"{type(self._task).__name__}.observe"
            raise broken_contract(name, "the same names and shapes at every step", blocks)
        return State(values, self.layout)

    def observe(self, state: State, keys: Array, steps: Array) -> Array:
        """The observations (N, d) of states at these episodes' steps, each (N,)."""
        obs = state.values[:, : self.width]
        if not self.exact:
            obs = obs.copy()
            noise = self._noise and self._noise * streams.normal(keys, "sensor", self._n, steps)
            obs[:, : self._n] = rounded(obs[:, : self._n] + noise, self._step)
        return obs

    def state_of(self, obs: Array, with_tip: bool) -> State:
        """As much of the state as observations (N, d) hold, which the arm's `tip` follows from."""
        obs = obs[:, : self.width]
        names = [*self._joints, *self.features]
        if with_tip and self.layout["tip"] == slice(self.width, self.width + 3):
            obs, names = np.hstack([obs, self._task.arm.tips(obs[:, : self._n])]), [*names, "tip"]
        return State(obs, {name: self.layout[name] for name in names})

    def present(self, obs: Array) -> Any:
        """A copy of observations (..., d), in the environment's form, but without any images."""
        if not self._as_dict:
            return obs.copy()
        return {name: obs[..., columns].copy() for name, columns in self._keys().items()}

    def flatten(self, obs: Any) -> Any:
        """The inverse of `present`."""
        if isinstance(obs, Mapping) and obs.keys() >= self._keys().keys():
            return np.concatenate([obs[name] for name in self._keys()], axis=-1)
        return obs

    def _keys(self) -> dict[str, slice]:
        return {
            "agent_pos": slice(self._positions),
            "environment_state": slice(self._positions, self.width),
        }

    def space(self) -> spaces.Space:
        """The space of one presented observation."""
        # MuJoCo calls anything larger a divergence, which is raised as an error.
        bounds = self.present(np.full(self.width, mujoco.mjMAXVAL))
        if self._as_dict:
            parts: dict[str, Any] = {
                k: spaces.Box(-b, b, dtype=np.float64) for k, b in bounds.items()
            }
            images = {name: spaces.Box(0, 255, self._image, np.uint8) for name in self._cameras}
            return spaces.Dict(parts | ({"pixels": spaces.Dict(images)} if images else {}))  # type: ignore[arg-type]
        return spaces.Box(-bounds, bounds, dtype=np.float64)

    def policy_inputs(self, inputs: str = "positions") -> tuple[Array, Array]:
        """The observation's columns that a clone reads, and the bandwidth of each; both (k,)."""
        task, n, qd = self._task, self._n, self._positions
        widths = dict.fromkeys(range(n), task.bandwidth) | dict.fromkeys(range(n, qd), _OPENING)
        if choice("choice of inputs", inputs, INPUTS) != "positions":
            widths |= dict.fromkeys(range(qd, qd + n), task.bandwidth * _VELOCITY_BANDWIDTH)
        if inputs == "all":
            widths |= dict.fromkeys(range(qd + n, self.width), task.bandwidth)
        own = task.policy_inputs
        own = dict.fromkeys(self.features, task.bandwidth) if own is None else own
        # A clone with cameras must find the task's features in its images.
        for name, width in ({} if self._cameras and inputs != "all" else own).items():
            columns = np.atleast_1d(np.arange(self._whole)[self.layout[name]])
            widths |= dict.fromkeys(columns[columns < self.width].tolist(), width)
        return np.array(list(widths)), np.array(list(widths.values()))
