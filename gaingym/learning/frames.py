"""Labelled frames, and their chunks and history."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.errors import InputError


@dataclass(frozen=True)
class Frames:
    """Labelled frames, each episode's adjacent and in order.

    Attributes:
        observations: (M, d).
        commands: the expert's, in physical units, (M, n).
        episode: (M,).
        from_first: the action mode, if the deltas of a chunk count from its first position.
        images: each camera's, (M, height, width, 3).
        ahead: each frame's chunk (M, H, n), if those are not simply the commands that follow.
    """

    observations: Array
    commands: Array
    episode: Array
    from_first: ActionMode | None = None
    images: Mapping[str, Array] = field(default_factory=dict)
    ahead: Array | None = None

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: slice | Array) -> "Frames":
        return replace(
            self,
            observations=self.observations[rows],
            commands=self.commands[rows],
            episode=self.episode[rows],
            images={name: one[rows] for name, one in self.images.items()},
            ahead=None if self.ahead is None else self.ahead[rows],
        )

    def __add__(self, other: "Frames") -> "Frames":
        later = other.episode - other.episode[:1].sum() + (self.episode[-1] + 1 if len(self) else 0)
        other = replace(other, from_first=self.from_first)
        lengths = [one.ahead.shape[1] for one in (self, other) if one.ahead is not None]
        return replace(
            self,
            observations=np.concatenate([self.observations, other.observations]),
            commands=np.concatenate([self.commands, other.commands]),
            episode=np.concatenate([self.episode, later]),
            images={k: np.concatenate([v, other.images[k]]) for k, v in self.images.items()}
            or other.images,
            ahead=np.concatenate([one.chunks(min(lengths)) for one in (self, other)])
            if lengths
            else None,
        )

    def chunks(self, length: int) -> Array:
        """Each frame's next `length` commands, (M, length, n). An episode's last one repeats."""
        if self.ahead is not None:
            if length > self.ahead.shape[1]:
                raise InputError(f"Chunks of {length} need job.collect(..., chunk={length}).")
            return self.ahead[:, :length]
        last = np.searchsorted(self.episode, self.episode, side="right") - 1
        ahead = np.minimum(np.arange(len(self))[:, None] + np.arange(length), last[:, None])
        if (mode := self.from_first) is None:
            return self.commands[ahead]
        q = self.observations[:, : mode.joints]
        targets = mode.to_target(self.commands, q)
        return np.stack([mode.to_command(targets[rows], q) for rows in ahead.T], axis=1)

    def stacked(self, history: int) -> "Frames":
        """With the last `history` observations side by side, as `WithHistory` shows them."""
        shape = len(self), history * self.observations.shape[1]
        return replace(self, observations=self.observations[self.earlier(history)].reshape(shape))

    def earlier(self, history: int) -> Array:
        """The rows (M, history) of each frame and those before it. An episode's first repeats."""
        first = np.searchsorted(self.episode, self.episode)
        return np.maximum(np.arange(len(self))[:, None] - np.arange(history), first[:, None])
