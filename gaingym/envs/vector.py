"""The native `VectorEnv` of Gymnasium 1.x."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector.utils import batch_space

from gaingym.checks import Array
from gaingym.envs.adapter import Adapter
from gaingym.envs.core import Core
from gaingym.errors import InputError, unknown_name

_MODES = ("NextStep", "SameStep", "Disabled")


class ArmVectorEnv(Adapter, vector.VectorEnv):
    """`num_envs` simulations in one batch, with the episodes of as many single environments.

    `autoreset_mode` is a `gymnasium.vector.AutoresetMode` or its value; next-step by default.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        task: Any = "slalom",
        render_mode: str | None = None,
        autoreset_mode: Any = "NextStep",
        **kwargs: Any,
    ) -> None:
        self._mode = getattr(autoreset_mode, "value", autoreset_mode)
        if self._mode not in _MODES:
            raise unknown_name("autoreset_mode", autoreset_mode, _MODES)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown_name(
                "render_mode for a batch", render_mode, self.metadata["render_modes"]
            )
        spaces = self._open(Core(task, num_envs, **kwargs), render_mode)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(s, num_envs) for s in spaces)
        if hasattr(vector, "AutoresetMode"):  # from Gymnasium 1.1
            self.metadata["autoreset_mode"] = vector.AutoresetMode(self._mode)
        self._done = np.zeros(num_envs, dtype=bool)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        """Seed simulation i with `seed + i`. `options` may set `qpos`, `qvel` and `reset_mask`."""
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        seeds = [None] * self.num_envs if seed is None else seed
        if len(seeds) != self.num_envs:
            raise InputError(f"A list of seeds needs {self.num_envs} entries, got {len(seeds)}.")
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, got {mask!r}.")
        self._reseed([seeds[row] if mask[row] else None for row in range(self.num_envs)])
        self._done[mask] = False
        self._restart(np.flatnonzero(mask), options)
        return self._observation(), self._info(np.zeros(self.num_envs, dtype=bool), mask)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Hold `actions` (N, n) for one control period."""
        core, restart = self.core, None
        commands = self._commands(actions, (self.num_envs, core.mode.size))
        waiting = self._done.nonzero()[0]
        if self._mode != "SameStep" and len(waiting):
            if self._mode == "Disabled":
                raise InputError(
                    f"Simulation {waiting[0]} has ended and autoreset is off. "
                    "First call reset(options={'reset_mask': ended})."
                )
            restart = self._take_starts(waiting), waiting
        reward, terminated, truncated, success = core.step(commands, restart=restart)
        self._done = done = terminated | truncated
        final: dict[str, Any] = {}
        if self._mode == "SameStep" and done.any():
            final_obs = np.full(self.num_envs, None, dtype=object)
            for row in np.flatnonzero(done):
                final_obs[row] = self._observation(row)
            final |= {"final_obs": final_obs, "_final_obs": done.copy()}
            final |= {"final_info": self._info(success, done), "_final_info": done.copy()}
            self._restart(np.flatnonzero(done))
            # The outer info belongs to the new episodes.
            success = success & ~done
        info = self._info(success, np.ones(self.num_envs, dtype=bool)) | final
        return self._observation(), reward, terminated, truncated, info

    def _info(self, success: Array, present: Array) -> dict[str, Any]:
        info = {"is_success": success, "_is_success": present.copy()}
        for name, values in self._reports().items():
            info |= {name: values * present, f"_{name}": present.copy()}
        return info

    def render(self) -> Any:
        """One frame (height, width, 3) for each simulation."""
        if self.render_mode is None:
            return None
        return tuple(self._draw(row) for row in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self._shut()
