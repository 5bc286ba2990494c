"""What the single, vector and Stable-Baselines3 environments have in common."""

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
_MARKED = (
    "arm", "tip", "joints", "servo", "action_mode", "control_hz", "delay", "gravity_compensation",
)  # fmt: skip


class Adapter:
    """Actions in [-1, 1], seeding and drawing, over a `Core`."""

    core: Core
    render_mode: str | None

    def _open(self, core: Core, render_mode: str | None) -> tuple[Any, Box]:
        """Take charge of `core`, and return one simulation's observation and action spaces."""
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
        # Each simulation's next start, drawn ahead for many at once, as most steps reset a few.
        self._next = core.draw(self._streams, self._episodes, core.num_envs)
        self._spent = np.zeros(core.num_envs, dtype=bool)
        self._spaces = core.observer.space(), Box(-1.0, 1.0, (core.mode.size,), np.float32)
        self._mark_spaces()
        return self._spaces

    def _mark_spaces(self) -> None:
        """Write the controller on the spaces, which trainers save with a policy, for `evaluate`."""
        core = self.core
        settings = {k: v for k, v in core.settings.plain(_MARKED).items() if v is not None}
        for key, shipped in (("arm", BUILT_IN), ("servo", SHIPPED)):
            if not isinstance(name := settings.pop(key, None), str):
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
        # Gymnasium's `set_wrapper_attr` comes down to an environment only for names that it has.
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
                self._spent[row] = True

    def _restart(self, rows: Array | None, options: Mapping[str, Any] | None = None) -> None:
        """Start the next episode of the simulations `rows`."""
        for name in options or ():
            choice("reset option", name, ("qpos", "qvel"))
        rows = np.arange(self.core.num_envs) if rows is None else rows
        self.core.begin(self._take_starts(rows), rows, **(options or {}))

    def _take_starts(self, rows: Array) -> Starts:
        self._view.check()
        if np.count_nonzero(self._spent[rows]):
            self._next = self.core.draw(self._streams, self._episodes, self.core.num_envs)
            self._spent[:] = False
        self._episodes[rows] += 1
        self._spent[rows] = True
        return Starts(*[part[rows] for part in self._next])

    def _observation(self, rows: Any = slice(None)) -> Any:
        core = self.core
        if core.cameras.names:
            return core.present(core.obs[rows], core.state[rows])
        return core.observer.present(core.obs[rows])

    def _reports(self) -> dict[str, Array]:
        """What the task adds to each step's info, (N,) each."""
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
        """The MuJoCo model, to read. The next step or reset after an edit to it raises."""
        return self._view.lend(self.core.sim.model)

    def expert(self, obs: Any) -> Array:
        """The expert's action (n,) for one observation (d,), or actions (N, n) for a batch.

        For the current observation it reads the true state, which noise or the task may hide.
        """
        core, width = self.core, self.core.observer.width
        array = self._rows("The observation", core.observer.flatten(obs), width)
        rows = array.reshape(-1, width)
        actions = core.to_action(
            core.expert(core.state if np.array_equal(rows, core.obs) else rows)
        )
        return (
            actions.clip(-1, 1).astype(np.float32).reshape(*array.shape[:-1], self.core.mode.size)
        )

    def to_command(self, action: ArrayLike) -> Array:
        """Actions (n,) or (N, n) as commands: rad, or rad/s in velocity mode."""
        array = self._rows("The action", action, self.core.mode.size)
        return _like(array, self.core.to_command(array))

    def to_action(self, command: ArrayLike) -> Array:
        """Commands (n,) or (N, n) as actions. One out of range gives an action beyond 1."""
        array = self._rows("The command", command, self.core.mode.size)
        return _like(array, self.core.to_action(array))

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
            # Imported here, so that nothing needs OpenGL until asked to draw.
            from gaingym.envs.render import Camera, Window

            self._camera = (Window if self.render_mode == "human" else Camera)(self.core)
        return self._camera.draw(row)

    def _shut(self) -> None:
        if hasattr(self, "core"):
            self.core.cameras.close()
        if getattr(self, "_camera", None) is not None:
            self._camera.close()
            self._camera = None


def _like(given: Array, result: Array) -> Array:
    return result[0] if given.ndim == 1 and len(result) == 1 else result
