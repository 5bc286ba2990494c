"""A Stable-Baselines3 network and the wrappers that it was trained through, as a `Policy`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import blamed
from gaingym.policies.forms import Range, to_commands
from gaingym.policies.sb3.layout import flatten, wrong_width
from gaingym.policies.sb3.wrappers import FIRST, Wrappers

Memory = tuple[Array | None, tuple[Array, ...]] | None
"""The frames (N, k, d), None before the first, and any LSTM states, each (N, layers, size)."""


@dataclass(frozen=True)
class SB3Policy:
    """Maps raw observations (N, d), or their dict, to deterministic commands (N, n).

    Attributes:
        span: the commands that the actions −1 and 1 stand for.
    """

    batched = True
    path: Path
    network: Any
    wrappers: Wrappers
    span: Range

    def start(self, n: int, rng: np.random.Generator) -> Memory:
        """None, unless the policy is recurrent or stacks frames."""
        if hasattr(self.network, "lstm_hidden_state_shape"):
            layers, _, size = self.network.lstm_hidden_state_shape
            return None, tuple(np.zeros((2, n, layers, size), np.float32))
        if self.wrappers.layout.frames > 1:
            return None, ()
        return None

    def observe(self, obs: Any, memory: Memory) -> Memory:
        """A frame stack takes in every frame. An LSTM advances only on a query."""
        if memory is None:
            return None
        frames, states = memory
        return self._stack(obs, frames), states

    def act(self, obs: Any, memory: Memory) -> tuple[Array, Memory]:
        """Commands (N, n), and the new memory."""
        layout, _, statistics, (low, high) = self.wrappers
        frames, states = (None, ()) if memory is None else memory
        inputs = frames = self._stack(obs, frames)
        if statistics is not None and len(statistics.mean) > 1:
            inputs = statistics.normalise(frames)
        state = _swap_batch_axis(states) if states else None
        with blamed(str(self.path)):
            actions, state = self.network.predict(layout.join(inputs), state, deterministic=True)
        commands = to_commands((actions - (high + low) / 2) / ((high - low) / 2), self.span)
        if memory is None:
            return commands, None
        states = () if state is None else _swap_batch_axis(state)
        return commands, (frames, states)

    def _stack(self, obs: Any, frames: Array | None) -> Array:
        """The frames (N, k, d), oldest first, after this observation."""
        layout, padding, statistics, _ = self.wrappers
        frame = flatten(obs)[:, None]
        if frame.shape[2] != layout.width:
            raise wrong_width(self.path, layout.shapes, frame.shape[2])
        # A stack around VecNormalize is padded with normalised zeros, not with raw ones.
        if statistics is not None and len(statistics.mean) == 1:
            frame = statistics.normalise(frame)
        if frames is None:
            filler = frame if padding == FIRST else np.zeros_like(frame)
            frames = filler.repeat(layout.frames, axis=1)
        return np.concatenate([frames[:, 1:], frame], axis=1)


def _swap_batch_axis(states: tuple[Array, ...]) -> tuple[Array, ...]:
    """A memory has the episodes on the first axis, and sb3-contrib has them on the second."""
    return tuple(np.ascontiguousarray(state.swapaxes(0, 1)) for state in states)
