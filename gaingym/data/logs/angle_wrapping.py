"""Unwrap angles that wrap around, as from 180° to -180°.

`np.unwrap` is not enough. It treats every step of over half a turn as a wrap, but a log seldom
states its unit and may jump between episodes: a step of 5 may be 5° of real motion.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from gaingym.data.episodes import ActionMode, Episodes
from gaingym.data.logs.raw_rows import RawRows


def unwrap(
    segments: list[RawRows], possible_turns: Sequence[Sequence[float]], mode: ActionMode | None
) -> list[float]:
    """Unwrap the positions and commands of `segments` in place.

    Args:
        possible_turns: per joint, the sizes that a full turn may have in the log's unit.

    Returns:
        The full turn of each joint that wrapped, and 0 for the others.
    """
    turns = [0.0] * len(possible_turns)
    spans = np.ptp(np.concatenate([segment.positions for segment in segments]), axis=0)
    for joint, candidates in enumerate(possible_turns):
        paths = [segment.positions[:, joint] for segment in segments]
        command_paths = [s.commands[:, joint] for s in segments if s.commands is not None]
        for turn in candidates:
            wrapped = _spans_a_turn(spans[joint], turn) and _remove_wraps(paths, turn)
            if wrapped:
                centre = _circular_mean(paths, turn)
                for path in paths:
                    path -= turn * np.round((path.mean() - centre) / turn)
            for path, commands in zip(paths, command_paths, strict=False):
                if mode in (None, "absolute"):
                    _unwrap_targets(commands, path[: len(commands)], turn, wrapped)
                elif mode == "delta" and wrapped:
                    commands -= turn * np.round(commands / turn)
            if wrapped:
                turns[joint] = turn
                break
    return turns


def on_the_same_turn(episodes: Episodes, like: Episodes) -> Episodes:
    """Shift `episodes` by whole turns to lie near `like`, in the joints that wrapped in either."""
    no_turns = np.zeros(len(like.metadata.joint_names))
    turns = np.maximum(episodes.turns or no_turns, like.turns or no_turns)
    if not turns.any():
        return episodes
    centre = like.stacked("positions").mean(axis=0)
    shifted = []
    for episode in episodes:
        distance = centre - episode.positions.mean(axis=0)
        shift = turns * np.round(distance / np.where(turns, turns, 1))
        shifted.append(episode.scaled(1.0, shift, episodes.metadata.action_mode))
    return replace(episodes, episodes=shifted, turns=tuple(turns))


def _spans_a_turn(span: float, turn: float) -> bool:
    """Whether values with this range could be wrapped: they fill most of one turn, and no more."""
    return 0.75 * turn < span <= 1.001 * turn


def _remove_wraps(paths: list[np.ndarray], turn: float) -> bool:
    """Unwrap `paths` in place, and return whether any wrapped.

    A step is a wrap if, less a whole turn, it is about as large as the steps around it.
    """
    any_wrapped = False
    for path in paths:
        steps = np.diff(path)
        wraps = np.round(steps / turn)
        if wraps.any():
            remainder = np.abs(steps - turn * wraps)
            nearby = scipy.ndimage.maximum_filter(
                remainder, footprint=[1, 1, 0, 1, 1], mode="constant"
            )
            wraps[remainder > np.clip(3 * nearby, 0.01 * turn, 0.25 * turn)] = 0
            path[1:] -= turn * wraps.cumsum()
            any_wrapped |= bool(wraps.any())
    return any_wrapped


def _circular_mean(paths: list[np.ndarray], turn: float) -> float:
    """The mean direction, on the same turn as the first path."""
    angles = np.concatenate(paths) * (2 * np.pi / turn)
    mean = np.arctan2(np.sin(angles).mean(), np.cos(angles).mean()) * turn / (2 * np.pi)
    return float(mean + turn * np.round((paths[0].mean() - mean) / turn))


def _unwrap_targets(
    targets: np.ndarray, positions: np.ndarray, turn: float, positions_wrapped: bool
) -> None:
    """Move the targets onto the positions' turn, in place, if either of the two wraps."""
    if not len(targets) or not (positions_wrapped or _spans_a_turn(np.ptp(targets), turn)):
        return
    nearest = targets + turn * np.round((positions - targets) / turn)
    takes_short_way = np.abs(nearest - positions).max() < turn / 4
    if positions_wrapped or (takes_short_way and _remove_wraps([targets.copy()], turn)):
        targets[:] = nearest
