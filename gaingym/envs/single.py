"""The `gymnasium.Env`, which wraps a batch of one simulation."""

import sys
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs import registration

from gaingym.checks import Array
from gaingym.control.gains import GAINS
from gaingym.envs.adapter import RENDER_MODES, Adapter
from gaingym.envs.core import Core
from gaingym.envs.settings import plain


def _limit_given_to_make() -> int | None:
    """The `max_episode_steps` of the `gymnasium.make` call that is creating this environment.

    Gymnasium gives that argument only to a `TimeLimit` wrapper, which can shorten an episode but
    not lengthen it. Neither the constructor nor the `spec` of the unwrapped environment receives
    it, so the caller's frame is the only source. Returns None if there is no limit.
    """
    caller = sys._getframe(2)
    if caller.f_globals is not vars(registration):
        return None
    variables = caller.f_locals
    spec = variables.get("env_spec") or variables.get("spec_")
    limit = variables.get("max_episode_steps") or getattr(spec, "max_episode_steps", None)
    return None if limit == -1 else limit


class ArmEnv(Adapter, gymnasium.Env):
    """An arm under PD control, at one task. The arguments are in docs/environments.md."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(self, task: Any = "slalom", render_mode: str | None = None, **kwargs: Any) -> None:
        if limit := _limit_given_to_make():
            kwargs.setdefault("max_episode_steps", limit)
        self.observation_space, self.action_space = self._open(Core(task, 1, **kwargs), render_mode)
        self._shape = (self.core.mode.size,)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "spec" and value is not None:
            # Gymnasium 0.29's `make_vec` passes on the spec's wrappers without applying them.
            for wrapper in value.additional_wrappers:
                if wrapper.entry_point.startswith("gaingym.wrappers:"):
                    kind = registration.load_env_creator(wrapper.entry_point).kind  # type: ignore[union-attr]
                    self.core.add_disturbance({"kind": kind, **wrapper.kwargs})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start the seed's first episode, or the next one. `options` may set `qpos` and `qvel`."""
        super().reset(seed=seed)
        self._reseed([seed])
        self._restart(None, options)
        if self.render_mode == "human":
            self.render()
        return self._observation(0), self._info(False)

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Hold `action` (n,) for one control period."""
        reward, terminated, truncated, success = self.core.step(self._commands(action, self._shape))
        if self.render_mode == "human":
            self.render()
        info = self._info(success.item())
        return self._observation(0), reward.item(), terminated.item(), truncated.item(), info

    def set_gains(self, kp: Any = None, kd: Any = None, **more: Any) -> None:
        """Change the gains now, and in the `spec` from which this environment can be recreated."""
        super().set_gains(kp, kd, **more)
        if self.spec is not None:
            others = {name: value for name, value in self.spec.kwargs.items() if name not in GAINS}
            gains = {k: plain(v) for k, v in self.core.given().items() if k in GAINS}
            vars(self)["spec"] = replace(self.spec, kwargs=others | gains)

    def _info(self, success: bool) -> dict[str, Any]:
        # Minari needs the same keys at every step.
        info = {"is_success": success}
        if self._touches or self.core.task.stages:
            info |= {name: values.item() for name, values in self._reports().items()}
        return info

    def render(self) -> Any:
        """A frame (height, width, 3) in `rgb_array` mode; in `human` mode, update the window."""
        return self._draw()

    def close(self) -> None:
        """Free the window or the OpenGL context, if any."""
        self._shut()
