"""A log as trajectories, as fitted and held-out segments, and as a batch of windows."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from gaingym.checks import Array

Episode = TypeVar("Episode")


@dataclass(frozen=True)
class Trajectory:
    """One episode of n joints.

    Attributes:
        positions, targets: (T, n). Row t's target is sent as row t's position is read.
        valid: the frames (T,) that a fit may use, such as those in which the gripper is empty.
        p, kd: the P register or else Kp, and Kd; (n,). Empty if the gains are unknown.
        log, number: the name of the episode's log, and its number there.
    """

    positions: Array
    targets: Array
    valid: Array
    p: Array = field(default_factory=lambda: np.empty(0))
    kd: Array = field(default_factory=lambda: np.empty(0))
    log: str = ""
    number: int = 0

    def __len__(self) -> int:
        return len(self.positions)

    def thinned(self, stride: int) -> Self:
        """The trajectory with every `stride`-th frame."""
        kept = {name: getattr(self, name)[::stride] for name in ("positions", "targets", "valid")}
        return replace(self, **kept)


Segment = tuple[Trajectory, int, int]
"""A trajectory, a first frame and an end."""


@dataclass(frozen=True)
class Windows:
    """A batch of W windows, padded to F frames that are `dt` apart.

    Attributes:
        positions: (W, F, n).
        targets: (W, lead + F, n), starting with those sent before the window.
        sent: which of those (W, lead + F) the log has. Before an episode they are assumed.
        before: the position (W, n) when the first of those targets was sent.
        velocity: the velocity (W, n) at the window's first frame.
        p, kd: (W, n).
        valid: the frames (W, F) that a fit may use. Padding is not valid.
    """

    dt: float
    positions: Array
    targets: Array
    sent: Array
    before: Array
    velocity: Array
    p: Array
    kd: Array
    valid: Array

    @property
    def lead(self) -> int:
        """The number of targets before the first position."""
        return self.targets.shape[1] - self.positions.shape[1]

    def shifted(self, offsets: Array) -> Self:
        """The windows with `offsets` (W, n) or (1, n) added to the logged targets."""
        return replace(self, targets=self.targets + offsets[:, None] * self.sent[..., None])

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Array) -> Self:
        arrays = {name: values[rows] for name, values in vars(self).items() if name != "dt"}
        return replace(self, **arrays)


def cut(segments: Sequence[Segment], dt: float, lead: int, velocity_span: int) -> Windows:
    """One window for each segment.

    Args:
        lead: how many targets from before the segment to include.
        velocity_span: the frames on each side of the central difference for the first velocity.
    """
    length = max(end - first for _, first, end in segments)
    rows = []
    for trajectory, first, end in segments:
        q = trajectory.positions
        frames, sent = np.arange(first, first + length), np.arange(first - lead, first + length)
        # Until its first target, an episode is assumed to hold its first position.
        targets = np.where(sent[:, None] < 0, q[0], trajectory.targets[sent.clip(0, end - 1)])
        velocity = _velocity(q, first, velocity_span) / dt
        inside = np.minimum(frames, end - 1)
        before, valid = q[max(0, first - lead)], trajectory.valid[inside] & (frames < end)
        gains = trajectory.p, trajectory.kd
        rows.append((q[inside], targets, sent >= 0, before, velocity, *gains, valid))
    return Windows(dt, *map(np.array, zip(*rows, strict=True)))


def _velocity(q: Array, frame: int, span: int) -> Array:
    """The velocity (n,) per frame, by a difference over up to `span` frames on each side."""
    if frame > 0:
        span = min(frame, span, len(q) - 1 - frame)
        return (q[frame + span] - q[frame - span]) / (2 * span)
    # A joint that gains speed this quickly started from rest.
    span = min(span, (len(q) - 1) // 2)
    first, second = q[span] - q[0], q[2 * span] - q[span]
    return np.where(np.abs(second) > 1.5 * np.abs(first), 0.0, first / span)


def hold_out(
    episodes: Sequence[Episode],
    lengths: Sequence[int],
    chosen: Container[int],
    fair_share: tuple[float, float],
    tail_start: int,
) -> tuple[list[tuple[Episode, int, int]], list[tuple[Episode, int, int]]]:
    """The fitted and the held-out segments, each an episode, its first frame and its end.

    Whole episodes are the better check, so the `chosen` ones are held out if their share of the
    frames is within `fair_share`. Otherwise the end of the log is held out.

    Args:
        lengths: the usable frames of each episode.
        chosen: indices into `episodes`.
        tail_start: the frame at which that end begins, counted through all episodes.
    """
    chosen_frames = sum(length for index, length in enumerate(lengths) if index in chosen)
    by_episode = fair_share[0] <= chosen_frames / sum(lengths) <= fair_share[1]
    fitted, held_out, frames_before = [], [], 0
    for index, (episode, length) in enumerate(zip(episodes, lengths, strict=True)):
        if by_episode:
            split = 0 if index in chosen else length
        else:
            split = min(max(tail_start - frames_before, 0), length)
        if split > 0:
            fitted.append((episode, 0, split))
        if split < length:
            held_out.append((episode, split, length))
        frames_before += length
    return fitted, held_out
