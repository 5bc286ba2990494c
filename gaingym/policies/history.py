"""A model that reads the last few frames, as a policy with memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.policies.forms import Function, Policy, is_batched


@dataclass(frozen=True)
class WithHistory:
    """Shows `model`, a function or a `Policy`, the last `history` observations, newest first.

    Vectors come side by side, (N, history × d). Each array of a dict gains an axis of frames after
    its first. Before an episode has that many frames, its first repeats.
    """

    model: Any
    history: int

    @cached_property
    def _policy(self) -> Policy:
        return self.model if hasattr(self.model, "act") else Function(self.model)

    @property
    def batched(self) -> bool:
        return is_batched(self.model)

    def start(self, n: int, rng: np.random.Generator) -> tuple[Any, Any]:
        return None, self._policy.start(n, rng)

    def observe(self, obs: Any, memory: tuple[Any, Any]) -> tuple[Any, Any]:
        return self._pushed(obs, memory[0]), memory[1]

    def act(self, obs: Any, memory: tuple[Any, Any]) -> tuple[Array, tuple[Any, Any]]:
        frames = self._pushed(obs, memory[0])
        shown = frames if isinstance(frames, Mapping) else frames.reshape(len(frames), -1)
        commands, own = self._policy.act(shown, memory[1])
        return commands, (frames, own)

    def _pushed(self, obs: Any, frames: Any) -> Any:
        if isinstance(obs, Mapping):
            return {key: self._pushed(part, frames and frames[key]) for key, part in obs.items()}
        if frames is None:
            return obs[:, None].repeat(self.history, axis=1)
        return np.concatenate([obs[:, None], frames[:, :-1]], axis=1)
