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
    """Passes the last `history` observations, newest first, to a function or a `Policy`.

    Vectors are concatenated, (N, history × d). Each array of a dict gains a frame axis after the
    batch axis. The start of an episode is padded with its first frame. The memory is the pair of
    the frames and the model's own memory.
    """

    model: Any
    history: int

    @cached_property
    def _policy(self) -> Policy:
        return self.model if hasattr(self.model, "start") else Function(self.model)

    @property
    def batched(self) -> bool:
        return is_batched(self.model)

    def start(self, n: int, rng: np.random.Generator) -> tuple[Any, Any]:
        return None, self._policy.start(n, rng)

    def observe(self, obs: Any, memory: tuple[Any, Any]) -> tuple[Any, Any]:
        frames, model_memory = memory
        return self._pushed(obs, frames), model_memory

    def act(self, obs: Any, memory: tuple[Any, Any]) -> tuple[Array, tuple[Any, Any]]:
        frames, model_memory = self.observe(obs, memory)
        inputs = frames if isinstance(frames, Mapping) else frames.reshape(len(frames), -1)
        commands, model_memory = self._policy.act(inputs, model_memory)
        return commands, (frames, model_memory)

    def _pushed(self, obs: Any, frames: Any) -> Any:
        """The frames after this observation. `frames` is None at the start of an episode."""
        if isinstance(obs, Mapping):
            if frames is None:
                frames = dict.fromkeys(obs)
            return {key: self._pushed(part, frames[key]) for key, part in obs.items()}
        if frames is None:
            return obs[:, None].repeat(self.history, axis=1)
        return np.concatenate([obs[:, None], frames[:, :-1]], axis=1)
