"""A Stable-Baselines3 network with the wrappers that it was trained through, as a policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaingym.checks import Array
from gaingym.errors import blamed
from gaingym.policies.forms import Range, to_commands
from gaingym.policies.sb3.layout import Layout, flatten, wrong_width
from gaingym.policies.sb3.statistics import Statistics

ZEROS, FIRST = "zeros", "first"
"""What may fill a stack of frames as an episode begins: zeros, or the first observation."""
Memory = tuple[Array, tuple[Array, ...]] | None
"""The frames (N, k, d), with k = 0 before the first, and an LSTM's states (N, layers, size)."""


class Wrappers(NamedTuple):
    """What lay between the environment and the network.

    Attributes:
        statistics: of shape (k, d) if they are of whole stacks, or (1, d) if of single frames.
        bounds: the network's own actions that mean −1 and 1.
    """

    layout: Layout
    padding: str
    statistics: Statistics | None
    bounds: Range


@dataclass(frozen=True)
class SB3Policy:
    """Raw observations (N, d), or their dict, to deterministic commands (N, n).

    Attributes:
        span: the commands that the actions −1 and 1 stand for.
    """

    batched = True
    path: Path
    network: Any
    wrappers: Wrappers
    span: Range

    def start(self, n: int, rng: np.random.Generator) -> Memory:
        """None, unless it stacks frames or is recurrent."""
        layout, states = self.wrappers.layout, ()
        if hasattr(self.network, "lstm_hidden_state_shape"):
            layers, _, size = self.network.lstm_hidden_state_shape
            states = tuple(np.zeros((2, n, layers, size), np.float32))
        return (np.empty((n, 0, layout.width)), states) if states or layout.frames > 1 else None

    def observe(self, obs: Any, memory: Memory) -> Memory:
        """A stack takes in every frame. An LSTM moves on only when it is asked."""
        return memory and (self._stack(obs, memory[0]), memory[1])

    def act(self, obs: Any, memory: Memory) -> tuple[Array, Memory]:
        """Commands (N, n), and the new memory."""
        layout, _, statistics, (low, high) = self.wrappers
        earlier, states = memory or (np.empty(0), ())
        seen = frames = self._stack(obs, earlier)
        if statistics is not None and len(statistics.mean) > 1:
            seen = statistics.normalise(frames)
        # sb3-contrib has the episodes on the second axis. Zeros are what it starts one from.
        state = tuple(np.ascontiguousarray(part.swapaxes(0, 1)) for part in states) or None
        with blamed(str(self.path)):
            actions, state = self.network.predict(layout.join(seen), state, deterministic=True)
        commands = to_commands((actions - (high + low) / 2) / ((high - low) / 2), self.span)
        return commands, memory and (frames, tuple(part.swapaxes(0, 1) for part in state or ()))

    def _stack(self, obs: Any, earlier: Array) -> Array:
        """The frames (N, k, d) after this observation."""
        layout, padding, statistics, _ = self.wrappers
        frame = flatten(obs)[:, None]
        if frame.shape[2] != layout.width:
            raise wrong_width(self.path, layout.shapes, frame.shape[2])
        # A stack around VecNormalize is padded with normalised zeros, not with raw ones.
        if statistics is not None and len(statistics.mean) == 1:
            frame = statistics.normalise(frame)
        if not earlier.size:
            earlier = (frame if padding == FIRST else np.zeros_like(frame)).repeat(layout.frames, 1)
        return np.concatenate([earlier[:, 1:], frame], axis=1)
