"""The `gymnasium.Env`: a batch of one."""

from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.face import RENDER_MODES, Face


class ArmEnv(Face, gymnasium.Env, EzPickle):
    """An arm under PD control, at one task. The arguments are in docs/environments.md."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(self, task: str = "slalom", render_mode: str | None = None, **kwargs: Any) -> None:
        EzPickle.__init__(self, task, render_mode, **kwargs)
        self.observation_space, self.action_space = self._open(Core(task, 1, **kwargs), render_mode)
        self._shape = (self.core.arm.n,)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start the seed's first episode, or else the next. `options` may set `qpos` and `qvel`."""
        super().reset(seed=seed)
        self._reseed([seed])
        obs = self._restart(None, options)[0].copy()
        if self.render_mode == "human":
            self.render()
        return obs, self._info(False)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Hold `action` (n,) for one control period."""
        reward, terminated, truncated, success = self.core.step(self._commands(action, self._shape))
        if self.render_mode == "human":
            self.render()
        info = self._info(success.item())
        return self.core.obs[0].copy(), reward.item(), terminated.item(), truncated.item(), info

    def _info(self, success: bool) -> dict[str, Any]:
        # The same keys at every step, as Minari needs.
        if self._touches:
            return {"is_success": success, "contact_force": self.core.sim.peak_force.item()}
        return {"is_success": success}

    def render(self) -> Any:
        """A frame (height, width, 3) in `rgb_array` mode; in `human` mode, update the window."""
        return self._draw()

    def close(self) -> None:
        """Free the window or the OpenGL context, if any."""
        self._shut()
