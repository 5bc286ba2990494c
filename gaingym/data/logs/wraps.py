"""Angles that wrap, as from 180° to -180°, made continuous."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from gaingym.data.episodes import ActionMode, Episodes
from gaingym.data.logs.rows import Rows


def unwrap(
    runs: list[Rows], turns: Sequence[Sequence[float]], mode: ActionMode | None
) -> list[float]:
    """Unwrap `runs` in place. Each joint's turn is one of its `turns`, in the log's unit.

    Returns the turn of each joint that wrapped, and 0 for the others.
    """
    found = [0.0] * len(turns)
    spans = np.ptp(np.concatenate([run.positions for run in runs]), axis=0)
    for joint, choices in enumerate(turns):
        paths = [run.positions[:, joint] for run in runs]
        sent = [run.commands[:, joint] for run in runs if run.commands is not None]
        for turn in choices:
            if 0.75 * turn < spans[joint] <= 1.001 * turn and _unwrapped(paths, turn):
                found[joint] = turn
                centre = _centre(paths, turn)
                for path in paths:
                    path -= turn * np.round((path.mean() - centre) / turn)
            for path, commands in zip(paths, sent, strict=False):
                if mode in (None, "absolute"):
                    _follow(commands, path[: len(commands)], turn, bool(found[joint]))
                elif mode == "delta" and found[joint]:
                    commands -= turn * np.round(commands / turn)
            if found[joint]:
                break
    return found


def on_the_same_turn(episodes: Episodes, like: Episodes) -> Episodes:
    """`episodes`, moved by whole turns to lie near `like` in joints that wrapped in either."""
    none = np.zeros(len(like.metadata.joint_names))
    turns = np.maximum(episodes.turns or none, like.turns or none)
    if not turns.any():
        return episodes
    centre, moved = like.stacked("positions").mean(axis=0), []
    for one in episodes:
        shift = turns * np.round((centre - one.positions.mean(axis=0)) / np.where(turns, turns, 1))
        moved.append(one.scaled(1.0, shift, episodes.metadata.action_mode))
    return replace(episodes, episodes=moved, turns=tuple(turns))


def _unwrapped(paths: list[np.ndarray], turn: float) -> bool:
    """Remove each step of nearly a turn that leaves a step like its neighbours."""
    any_wrapped = False
    for path in paths:
        turned = np.round(np.diff(path) / turn)
        if turned.any():
            left = np.abs(np.diff(path) - turn * turned)
            around = ndimage.maximum_filter(left, footprint=[1, 1, 0, 1, 1], mode="constant")
            turned *= left <= np.clip(3 * around, 0.01 * turn, 0.25 * turn)
            path[1:] -= turn * turned.cumsum()
            any_wrapped |= bool(turned.any())
    return any_wrapped


def _centre(paths: list[np.ndarray], turn: float) -> float:
    """The mean direction, on the turn that the first path is on."""
    angles = np.concatenate(paths) * (2 * np.pi / turn)
    mean = np.arctan2(np.sin(angles).mean(), np.cos(angles).mean()) * turn / (2 * np.pi)
    return float(mean + turn * np.round((paths[0].mean() - mean) / turn))


def _follow(commands: np.ndarray, path: np.ndarray, turn: float, wrapped: bool) -> None:
    """Put the targets on the position's turn, if either wraps and the joint takes the short way."""
    if not len(commands) or not (wrapped or 0.75 * turn < np.ptp(commands) <= 1.001 * turn):
        return
    nearest = commands + turn * np.round((path - commands) / turn)
    if wrapped or (np.abs(nearest - path).max() < turn / 4 and _unwrapped([commands.copy()], turn)):
        commands[:] = nearest
