"""The base class of the single, vector and Stable-Baselines3 environments."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from gaingym.checks import Array, choice, finite
from gaingym.control.gains import GAINS
from gaingym.envs.core import Core, Starts
from gaingym.envs.model_view import ModelView
from gaingym.envs.settings import EnvSettings, plain
from gaingym.errors import InputError, unknown_name
from gaingym.sim.mjcf import BUILT_IN
from gaingym.sim.servo import SHIPPED
from gaingym.tasks.loading import own_settings

RENDER_MODES = ["rgb_array", "human"]
_SETTINGS_ON_SPACES = (
    "arm", "tip", "joints", "servo", "action_mode", "control_hz", "delay", "gravity_compensation",
)  # fmt: skip


class Adapter:
    """Wraps a `Core` with normalised actions in [-1, 1], seeding and rendering."""

    core: Core
    render_mode: str | None

    def _open(self, core: Core, render_mode: str | None) -> tuple[Any, Box]:
        """Attach `core`, and return the observation and action spaces of a single simulation."""
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise unknown_name("render_mode", render_mode, RENDER_MODES)
        self.core, self.render_mode = core, render_mode
        self._arguments = {*EnvSettings.model_fields, *own_settings(type(core.task))}
        self.metadata = {**getattr(self, "metadata", {}), "render_fps": round(1 / core.dt)}
        self._touches = core.sim.model.nsensor > 0
        self._view = ModelView()
        self._camera: Any = None
        self._streams = np.random.default_rng().integers(2**63, size=core.num_envs, dtype=np.uint64)
        self._episodes = np.zeros(core.num_envs, dtype=int)
        # Start states are sampled ahead in one batch, because a typical step resets only a few.
        self._next_starts = core.draw(self._streams, self._episodes, core.num_envs)
        self._start_used = np.zeros(core.num_envs, dtype=bool)
        self._spaces = core.observer.space(), Box(-1.0, 1.0, (core.mode.size,), np.float32)
        self._mark_spaces()
        return self._spaces

    def _mark_spaces(self) -> None:
        """Store the controller's settings on the spaces, where `evaluate` can read them.

        Trainers save the spaces with a policy.
        """
        core = self.core
        values = core.settings.plain(_SETTINGS_ON_SPACES)
        settings = {key: value for key, value in values.items() if value is not None}
        for key, shipped in (("arm", BUILT_IN), ("servo", SHIPPED)):
            name = settings.pop(key, None)
            if not isinstance(name, str):
                continue
            settings[key] = name if name in shipped else os.path.abspath(os.path.expanduser(name))
        marks = {"version": 1, "settings": settings, "width": core.observer.width}
        marks["native_batch"] = hasattr(self, "step_wait")
        if not np.ptp(core.half_range, axis=0).any():
            marks["low"], marks["high"] = plain(core.action_range)
        if core.has_fixed_gains and (core.servo is None or "servo" in settings):
            settings |= core.gains()
        for space in self._spaces:
            vars(space)["gaingym"] = json.dumps(marks)

    def __getattr__(self, name: str) -> Any:
        # Gymnasium's `set_wrapper_attr` reaches an environment only for attributes that it has.
        if name in vars(self).get("_arguments", ()):
            if name in ("kp", "kd"):
                gains = getattr(self.core.sim, name).copy()
                gains.flags.writeable = False
                return gains if hasattr(self, "num_envs") else gains[0]
            return getattr(self.core.settings, name, None)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_arguments", ()):
            super().__setattr__(name, value)
        elif name in GAINS:
            self.set_gains(**{name: value})
        else:
            raise InputError(f"{name} is fixed once an environment is made. Make a new one.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_camera": None}

    def _reseed(self, seeds: Sequence[int | None]) -> None:
        for row, seed in enumerate(seeds):
            if seed is not None:
                self._streams[row], self._episodes[row] = int(seed) % 2**64, 0
                self._start_used[row] = True

    def _restart(self, rows: Array | None, options: Mapping[str, Any] | None = None) -> None:
        """Start the next episode of the simulations `rows`."""
        for name in options or ():
            choice("reset option", name, ("qpos", "qvel"))
        rows = np.arange(self.core.num_envs) if rows is None else rows
        self.core.begin(self._take_starts(rows), rows, **(options or {}))

    def _take_starts(self, rows: Array) -> Starts:
        self._view.check()
        if np.count_nonzero(self._start_used[rows]):
            self._next_starts = self.core.draw(self._streams, self._episodes, self.core.num_envs)
            self._start_used[:] = False
        self._episodes[rows] += 1
        self._start_used[rows] = True
        return Starts(*[part[rows] for part in self._next_starts])

    def _observation(self, rows: Any = slice(None)) -> Any:
        core = self.core
        if core.cameras.names:
            return core.present(core.obs[rows], core.state[rows])
        return core.observer.present(core.obs[rows])

    def _reports(self) -> dict[str, Array]:
        """The task's entries in each step's info, each (N,)."""
        reports = {"contact_force": self.core.sim.peak_force} if self._touches else {}
        if self.core.task.stages:
            reports["stage"] = self.core.state.stage.astype(int)
        return reports

    def _commands(self, actions: ArrayLike, shape: tuple[int, ...]) -> Array:
        if self._view.just_lent:
            self._view.check()
        array = finite("The action", actions)
        if array.shape != shape:
            raise InputError(f"The action must have shape {shape}, got {array.shape}.")
        return self.core.to_command(array)

    def _rows(self, name: str, value: ArrayLike, width: int) -> Array:
        array = finite(name, value)
        if not array.ndim or array.shape[-1] != width:
            raise InputError(
                f"{name} must have shape ({width},) or (N, {width}), got {array.shape}."
            )
        return array

    @property
    def model(self) -> mujoco.MjModel:
        """A read-only copy of the MuJoCo model. If it is edited, the next step or reset raises."""
        return self._view.lend(self.core.sim.model)

    def expert(self, obs: Any) -> Array:
        """The expert's action (n,) for one observation (d,), or actions (N, n) for a batch.

        For the current observation the expert reads the true state, including hidden features and
        without sensor noise.
        """
        core, width = self.core, self.core.observer.width
        array = self._rows("The observation", core.observer.flatten(obs), width)
        rows = array.reshape(-1, width)
        states = core.state if np.array_equal(rows, core.obs) else rows
        actions = core.to_action(core.expert(states)).clip(-1, 1).astype(np.float32)
        return actions.reshape(*array.shape[:-1], core.mode.size)

    def to_command(self, action: ArrayLike) -> Array:
        """Convert actions (n,) or (N, n) to commands, in rad, or rad/s in velocity mode."""
        array = self._rows("The action", action, self.core.mode.size)
        return _unbatched_like(array, self.core.to_command(array))

    def to_action(self, command: ArrayLike) -> Array:
        """Convert commands (n,) or (N, n) to actions. The result is not clipped to [-1, 1]."""
        array = self._rows("The command", command, self.core.mode.size)
        return _unbatched_like(array, self.core.to_action(array))

    def set_gains(
        self, kp: ArrayLike | None = None, kd: ArrayLike | None = None, **more: Any
    ) -> None:
        """Change the gains now. Also takes `damping_ratio`, `kp_range`, `kd_range`, `p_gain`."""
        for name in more:
            choice("gain", name, GAINS)
        self.core.set_gains(kp, kd, **more)
        self._mark_spaces()

    def _draw(self, row: int = 0) -> Array | None:
        if self.render_mode is None:
            return None
        if self._camera is None:
            # Imported here, so that OpenGL is needed only for rendering.
            from gaingym.envs.render import Camera, Window

            if self.render_mode == "human":
                self._camera = Window(self.core)
            else:
                self._camera = Camera(self.core)
        return self._camera.draw(row)

    def _shut(self) -> None:
        if hasattr(self, "core"):
            self.core.cameras.close()
        if getattr(self, "_camera", None) is not None:
            self._camera.close()
            self._camera = None


def _unbatched_like(given: Array, result: Array) -> Array:
    """Drop the batch axis of `result` if `given` had none."""
    return result[0] if given.ndim == 1 and len(result) == 1 else result
