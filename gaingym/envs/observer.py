"""Builds the named state from the physics, and the policy's observation from the state."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from gaingym.checks import Array, choice
from gaingym.envs.settings import EnvSettings
from gaingym.errors import broken_contract
from gaingym.sim import streams
from gaingym.sim.servo_law import rounded
from gaingym.tasks import Physics, State, Task
from gaingym.tasks.state import lay_out

# The keys of a dict observation, as LeRobot's environments name them.
AGENT_POS, ENVIRONMENT_STATE, PIXELS = "agent_pos", "environment_state", "pixels"
INPUTS = ("positions", "positions+velocities", "all")
# The length scale of velocities over that of positions: the speed that covers one in 0.1 s.
_VELOCITY_SCALE = 10.0
_OPENING_SCALE = 0.25  # the length scale of a gripper's opening


class Observer:
    """Lays out the state's columns, of which the first `width` are observed.

    The observed columns are the joint positions, any gripper's opening, the joint velocities, the
    task's features and any gains. They are followed by `tip`, `step`, the hidden features and, if
    there are cameras, the whole `scene`.

    Attributes:
        features: the names of the observed features, in order.
        exact: whether joint positions are observed without sensor noise or encoder quantisation.
    """

    def __init__(self, task: Task, settings: EnvSettings, physics: Physics, scene: Array) -> None:
        self._task, self._n = task, task.arm.n
        self._gains = settings.observe_gains
        self._as_dict = settings.observation == "dict" or bool(settings.cameras)
        self._cameras, self._image = settings.cameras or (), (*settings.image_size, 3)
        self._noise, servo = settings.sensor_noise, task.arm.servo
        self._encoder_step = 0.0 if servo is None else servo.encoder_step
        self.exact = not (self._noise or self._encoder_step)
        self._joints = ["q", "gripper", "qd"] if task.uses_gripper else ["q", "qd"]
        self._positions = self._n + int(task.uses_gripper)

        no_gains = np.zeros_like(physics.q)
        blocks = self._blocks(physics, no_gains, no_gains, scene)
        hidden = [name for name in ("tip", "step") if name not in task.observe(physics)]
        hidden += task.hidden
        if self._cameras:
            hidden.append("scene")
        self.features = [name for name in blocks if name not in (*self._joints, "gains", *hidden)]
        observed = [*self._joints, *self.features]
        if self._gains:
            observed.append("gains")

        self.width = lay_out({name: blocks[name] for name in observed})[1]
        self.layout, self._state_width = lay_out(
            {name: blocks[name] for name in (*observed, *hidden)}
        )
        self._dict_columns = {
            AGENT_POS: slice(self._positions),
            ENVIRONMENT_STATE: slice(self._positions, self.width),
        }
        self._index = {name: np.s_[:, columns] for name, columns in self.layout.items()}
        # Column-major order is faster. But NumPy sums 8 or more values in a different order across
        # columns than along a row, so a batch would round differently from a single simulation.
        widest = max(block[:1].size for block in blocks.values())
        self._order: Any = "F" if widest < 8 else "C"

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
        values = np.empty((len(physics.step), self._state_width), order=self._order)
        try:
            for name, block in blocks.items():
                values[self._index[name]] = block
            complete = len(blocks) == len(self.layout)
        except (KeyError, ValueError):
            complete = False
        if not complete:
            name = f"{type(self._task).__name__}.observe"
            raise broken_contract(name, "the same names and shapes at every step", blocks)
        return State(values, self.layout)

    def observe(self, state: State, keys: Array, steps: Array) -> Array:
        """The observations (N, d) of states at these episodes' steps, each (N,)."""
        obs = state.values[:, : self.width]
        if not self.exact:
            obs = obs.copy()
            positions = obs[:, : self._n]
            if self._noise:
                positions = positions + self._noise * streams.noise(keys, "sensor", self._n, steps)
            obs[:, : self._n] = rounded(positions, self._encoder_step)
        return obs

    def state_of(self, obs: Array, with_tip: bool) -> State:
        """The part of the state that observations (N, d) hold, optionally with `tip` added."""
        obs = obs[:, : self.width]
        names = [*self._joints, *self.features]
        if with_tip and self.layout["tip"] == slice(self.width, self.width + 3):
            obs = np.hstack([obs, self._task.arm.tips(obs[:, : self._n])])
            names.append("tip")
        return State(obs, {name: self.layout[name] for name in names})

    def present(self, obs: Array) -> Any:
        """A copy of observations (..., d) in the environment's format, without images."""
        if not self._as_dict:
            return obs.copy()
        return {name: obs[..., columns].copy() for name, columns in self._dict_columns.items()}

    def flatten(self, obs: Any) -> Any:
        """The inverse of `present`."""
        if isinstance(obs, Mapping) and obs.keys() >= self._dict_columns.keys():
            return np.concatenate([obs[name] for name in self._dict_columns], axis=-1)
        return obs

    def space(self) -> spaces.Space:
        """The space of one presented observation."""
        # MuJoCo treats any larger value as a divergence, which is raised as an error.
        bounds = self.present(np.full(self.width, mujoco.mjMAXVAL))
        if not self._as_dict:
            return spaces.Box(-bounds, bounds, dtype=np.float64)
        parts: dict[str, Any] = {
            key: spaces.Box(-bound, bound, dtype=np.float64) for key, bound in bounds.items()
        }
        if self._cameras:
            parts[PIXELS] = spaces.Dict(
                {name: spaces.Box(0, 255, self._image, np.uint8) for name in self._cameras}
            )
        return spaces.Dict(parts)

    def policy_inputs(self, inputs: str = "positions") -> tuple[Array, Array]:
        """The observation columns that a cloned policy reads, and their length scales; (k,)."""
        choice("choice of inputs", inputs, INPUTS)
        task, n, first_velocity = self._task, self._n, self._positions
        scales = dict.fromkeys(range(n), task.bandwidth)
        scales |= dict.fromkeys(range(n, first_velocity), _OPENING_SCALE)
        if inputs != "positions":
            velocities = range(first_velocity, first_velocity + n)
            scales |= dict.fromkeys(velocities, task.bandwidth * _VELOCITY_SCALE)
        if inputs == "all":
            scales |= dict.fromkeys(range(first_velocity + n, self.width), task.bandwidth)

        feature_scales = task.policy_inputs
        if self._cameras and inputs != "all":
            feature_scales = {}  # the policy must infer the task's features from its images
        elif feature_scales is None:
            feature_scales = dict.fromkeys(self.features, task.bandwidth)
        for name, scale in feature_scales.items():
            columns = np.atleast_1d(np.arange(self._state_width)[self.layout[name]])
            scales |= dict.fromkeys(columns[columns < self.width].tolist(), scale)
        return np.array(list(scales)), np.array(list(scales.values()))
