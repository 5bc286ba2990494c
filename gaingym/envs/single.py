"""The `gymnasium.Env`: a batch of one."""

import sys
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.face import GAINS, RENDER_MODES, Face


def _limit_given_to_make() -> int | None:
    """The `max_episode_steps` of the call to Gymnasium that is making an environment, if any.

    Gymnasium keeps it for a `TimeLimit` wrapper, which cannot lengthen an episode, and has no way
    to tell the environment. So it is read from that call.
    """
    caller = sys._getframe(2)
    names = caller.f_locals if caller.f_globals is vars(registration) else {}
    spec = names.get("env_spec") or names.get("spec_")
    limit = names.get("max_episode_steps") or getattr(spec, "max_episode_steps", None)
    return None if limit == -1 else limit


class ArmEnv(Face, gymnasium.Env):
    """An arm under PD control, at one task. The arguments are in docs/environments.md."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(self, task: str = "slalom", render_mode: str | None = None, **kwargs: Any) -> None:
        kwargs.setdefault("max_episode_steps", _limit_given_to_make())
        self.observation_space, self.action_space = self._open(Core(task, 1, **kwargs), render_mode)
        self._shape = (self.core.arm.n,)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "spec" and value is not None:
            # Gymnasium 0.29's `make_vec` hands over the spec's wrappers, and applies none.
            for wrapper in value.additional_wrappers:
                if wrapper.entry_point.startswith("gaingym.wrappers:"):
                    kind = registration.load_env_creator(wrapper.entry_point).kind  # type: ignore[union-attr]
                    self.core.add_disturbance({"kind": kind, **wrapper.kwargs})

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

    def set_gains(self, kp: Any = None, kd: Any = None, **more: Any) -> None:
        """Change the gains now, and in the `spec` from which this environment is made again."""
        super().set_gains(kp, kd, **more)
        if self.spec is not None:
            others = {name: value for name, value in self.spec.kwargs.items() if name not in GAINS}
            gains = {name: self.core.arguments[name] for name in GAINS}
            plain = {
                k: np.asarray(v, dtype=object).tolist() for k, v in gains.items() if v is not None
            }
            vars(self)["spec"] = replace(self.spec, kwargs=others | plain)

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
