"""The native `VecEnv` for Stable-Baselines3, and our expert as one of its policies."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from gaingym.checks import Array
from gaingym.envs.adapter import RENDER_MODES, Adapter
from gaingym.envs.core import Core
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE, PIXELS
from gaingym.errors import InputError, missing_extra
from gaingym.registry import task_of

try:
    import torch
    from stable_baselines3.common.policies import BasePolicy
    from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
except ModuleNotFoundError:
    raise missing_extra("gaingym.sb3 needs Stable-Baselines3", "rl") from None


_VECTOR = (AGENT_POS, ENVIRONMENT_STATE)


def _unnested(parts: Any) -> dict[str, Any]:
    """Give each camera the key `pixels/NAME`, as Stable-Baselines3 supports no nested dict."""
    images = {f"{PIXELS}/{name}": image for name, image in parts[PIXELS].items()}
    return {key: parts[key] for key in _VECTOR} | images


class ArmVecEnv(Adapter, VecEnv):
    """A batch with automatic resets. An episode's last `info` has `episode`, as from `Monitor`."""

    def __init__(self, core: Core, render_mode: str | None = None) -> None:
        observations, actions = self._open(core, render_mode)
        if core.cameras.names:
            observations = Dict(_unnested(observations.spaces))
        self.num_envs = core.num_envs
        VecEnv.__init__(self, core.num_envs, observations, actions)
        self.metadata = {"render_modes": RENDER_MODES, "render_fps": round(1 / core.dt)}
        self._returns = np.zeros(core.num_envs)
        self._began = time.time()

    def reset(self) -> Array:
        """Start each simulation's next episode, using any pending `seed` and `set_options`."""
        self._reseed(self._seeds)
        if any(self._options):
            for row, options in enumerate(self._options):
                self._restart(np.array([row]), options)
        else:
            self._restart(None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = 0.0
        return self._observation()

    def _observation(self, rows: Any = slice(None)) -> Any:
        obs = super()._observation(rows)
        return _unnested(obs) if self.core.cameras.names else obs

    def step_async(self, actions: Array) -> None:
        self._pending = self._commands(actions, (self.num_envs, self.core.mode.size))

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        core = self.core
        reward, terminated, truncated, success = core.step(self._pending)
        self._returns += reward
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": flag} for flag in truncated.tolist()]
        for name, values in self._reports().items():
            for info, value in zip(infos, values.tolist(), strict=True):
                info[name] = value
        if (rows := np.flatnonzero(done)).size:
            elapsed = round(time.time() - self._began, 6)
            for row in rows:
                infos[row] |= {
                    "terminal_observation": self._observation(row),
                    "is_success": bool(success[row]),
                    "episode": {"r": self._returns[row], "l": int(core.steps[row]), "t": elapsed},
                }
            self._returns[rows] = 0.0
            self._restart(rows)
        return self._observation(), reward.astype(np.float32), done, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise InputError(f"set_attr({attr_name!r}) would not reach the arm. Use set_gains.")

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the whole batch, once."""
        if len(list(self._get_indices(indices))) != self.num_envs:
            raise InputError(
                "A batch has no single environments to call. Leave out `indices`, and pass one row "
                "per simulation."
            )
        return [getattr(self, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[Array | None]:
        return [self._draw(row) for row in range(self.num_envs)]

    def render(self, mode: str | None = None) -> Array | None:
        return self._draw() if self.render_mode == "human" else super().render(mode)

    def close(self) -> None:
        self._shut()


def make_vec_env(
    id: str, n_envs: int = 1, seed: int | None = None, render_mode: str | None = None, **kwargs: Any
) -> ArmVecEnv:
    """`n_envs` simulations of the environment `id`, with its usual arguments, in one batch.

    Simulation i runs the episodes of a single environment seeded with `seed + i`.
    """
    env = ArmVecEnv(Core(kwargs.pop("task", task_of(id)), n_envs, **kwargs), render_mode)
    if seed is not None:
        env.seed(seed)
    return env


class ExpertPolicy(BasePolicy):
    """An environment's expert, as the Stable-Baselines3 policy that `imitation` expects.

    Args:
        env: one gaingym environment, a batch, or a `VecEnv` of single ones. The expert uses
            the current gains. Wrappers must leave observations and actions unchanged.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(*_spaces(env))
        self.env = env.unwrapped
        if not isinstance(self.env, Adapter | VecEnv):
            raise InputError(f"ExpertPolicy needs a gaingym environment, got {self.env}.")
        if wrapper := _rescaling_wrapper(env):
            raise InputError(
                f"The expert reads and gives the environment's own values, which {wrapper} "
                "changes. Give ExpertPolicy, and its trainer, the environment without it."
            )

    def _predict(self, observation: Any, deterministic: bool = False) -> torch.Tensor:
        if isinstance(observation, dict):
            observation = torch.cat([observation[key] for key in _VECTOR], dim=-1)
        obs = observation.cpu().numpy()
        if isinstance(self.env, Adapter):
            return torch.as_tensor(self.env.expert(obs))
        # Separate environments may each have their own gains, so each labels its own row.
        if len(obs) == self.env.num_envs:
            rows = [self.env.env_method("expert", row, indices=i)[0] for i, row in enumerate(obs)]
            return torch.as_tensor(np.array(rows))
        return torch.as_tensor(self.env.env_method("expert", obs, indices=0)[0])


def _spaces(env: Any) -> tuple[Any, Any]:
    """One simulation's observation and action spaces."""
    # Check the unwrapped environment: Gymnasium 0.29's wrappers warn when forwarding an attribute.
    if hasattr(env.unwrapped, "single_action_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _rescaling_wrapper(env: Any) -> str | None:
    """The name of a wrapper that changes what observations or actions mean, if there is one."""
    while env is not env.unwrapped:
        inner = env.venv if isinstance(env, VecEnvWrapper) else env.env
        # Running statistics leave the space as it was.
        normalises = "obs_rms" in vars(env) and vars(env).get("norm_obs", True)
        if normalises or _spaces(env) != _spaces(inner):
            return type(env).__name__
        env = inner
    # A DummyVecEnv's environments have wrappers of their own.
    for single in vars(env).get("envs", ()):
        if wrapper := _rescaling_wrapper(single):
            return wrapper
    return None
