"""Labelled frames, and their chunks and history."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.errors import InputError


@dataclass(frozen=True)
class Frames:
    """Labelled frames, with each episode's frames contiguous and in order.

    Attributes:
        observations: (M, d).
        commands: the expert's, in physical units, (M, n).
        episode: (M,).
        from_first: the action mode, if a chunk's deltas are relative to its first position.
        images: each camera's, (M, height, width, 3).
        ahead: each frame's chunk (M, H, n), if those are not simply the commands that follow.
        rejoins: for a frame of a recovery, the frame of `demonstrations` at which that recovery
            ends, and otherwise −1; (M,). A recovery's chunks continue from there.
    """

    observations: Array
    commands: Array
    episode: Array
    from_first: ActionMode | None = None
    images: Mapping[str, Array] = field(default_factory=dict)
    ahead: Array | None = None
    rejoins: Array | None = None
    demonstrations: "Frames | None" = None

    @property
    def recovery(self) -> Array:
        """Which frames (M,) belong to recoveries, and so are not an expert's labels."""
        return self._rejoins >= 0

    @property
    def _rejoins(self) -> Array:
        return np.full(len(self), -1) if self.rejoins is None else self.rejoins

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: slice | Array) -> "Frames":
        return replace(
            self,
            observations=self.observations[rows],
            commands=self.commands[rows],
            episode=self.episode[rows],
            images={name: images[rows] for name, images in self.images.items()},
            ahead=None if self.ahead is None else self.ahead[rows],
            rejoins=None if self.rejoins is None else self.rejoins[rows],
        )

    def __add__(self, other: "Frames") -> "Frames":
        # Renumber the other's episodes to follow these.
        episode = other.episode
        if len(other):
            next_episode = self.episode[-1] + 1 if len(self) else 0
            episode = episode - episode[0] + next_episode
        images = other.images
        if self.images:
            images = {
                name: np.concatenate([earlier, other.images[name]])
                for name, earlier in self.images.items()
            }
        parts = self, replace(other, from_first=self.from_first)
        lengths = [part.ahead.shape[1] for part in parts if part.ahead is not None]
        ahead = np.concatenate([part.chunks(min(lengths)) for part in parts]) if lengths else None
        return replace(
            self,
            observations=np.concatenate([self.observations, other.observations]),
            commands=np.concatenate([self.commands, other.commands]),
            episode=np.concatenate([self.episode, episode]),
            images=images,
            ahead=ahead,
            rejoins=np.concatenate([self._rejoins, other._rejoins]),
            demonstrations=self.demonstrations or other.demonstrations,
        )

    def chunks(self, length: int) -> Array:
        """Each frame's next `length` commands, (M, length, n). An episode's last one repeats."""
        if self.ahead is not None:
            if length > self.ahead.shape[1]:
                raise InputError(f"Chunks of {length} need job.collect(..., chunk={length}).")
            return self.ahead[:, :length]
        wanted = np.arange(len(self))[:, None] + np.arange(length)
        ahead, targets = np.minimum(wanted, self._last[:, None]), self._targets(self.from_first)
        if (demos := self.demonstrations) is not None:
            beyond, rejoins = wanted - ahead, self._rejoins[:, None]
            continued = len(self) + np.minimum(rejoins + beyond, demos._last[rejoins])
            ahead = np.where((beyond > 0) & (rejoins >= 0), continued, ahead)
            targets = np.concatenate([targets, demos._targets(self.from_first)])
        if (mode := self.from_first) is None:
            return targets[ahead]
        q = self.observations[:, : mode.joints]
        return np.stack([mode.to_command(targets[rows], q) for rows in ahead.T], axis=1)

    @property
    def _last(self) -> Array:
        """The last frame (M,) of each frame's episode."""
        return np.searchsorted(self.episode, self.episode, side="right") - 1

    def _targets(self, mode: ActionMode | None) -> Array:
        """The commands (M, n), as targets if they are relative in `mode`."""
        if mode is None:
            return self.commands
        return mode.to_target(self.commands, self.observations[:, : mode.joints])

    def earlier(self, history: int) -> Array:
        """The rows (M, history) of each frame and those before it. An episode's first repeats."""
        first = np.searchsorted(self.episode, self.episode)
        return np.maximum(np.arange(len(self))[:, None] - np.arange(history), first[:, None])
