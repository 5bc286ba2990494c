"""A model that reads the last few frames, as a policy with memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array


@dataclass(frozen=True)
class WithHistory:
    """Shows `model` the last `history` observations side by side, (N, history × d), newest first.

    Before an episode has that many, its first repeats.
    """

    model: Callable[[Array], Array]
    history: int

    def start(self, n: int, rng: np.random.Generator) -> Array:
        return np.empty((n, 0))

    def observe(self, obs: Array, memory: Array) -> Array:
        if not memory.size:
            return np.tile(obs, self.history)
        return np.hstack([obs, memory[:, : -obs.shape[1]]])

    def act(self, obs: Array, memory: Array) -> tuple[Array, Array]:
        frames = self.observe(obs, memory)
        return self.model(frames), frames
