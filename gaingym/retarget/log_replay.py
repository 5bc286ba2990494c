"""Replay a log's targets on the model of its arm, in free space."""

import math
from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import check_size
from gaingym.retarget.replay import positions_under
from gaingym.retarget.result import by_length


def replayed(setup: Setup, paths: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    """The positions (K, n) that each episode's targets (K, n) give, from the start of its path."""
    steps = np.array([len(sent) for sent in targets])
    check_size(len(steps), math.ceil(steps.mean()))
    replays: dict[int, Array] = {}
    for batch in by_length(steps):
        positions = _run(setup, [paths[i] for i in batch], [targets[i] for i in batch])
        for index, replay in zip(batch, positions, strict=True):
            replays[index] = replay[: steps[index]]
    return [replays[index] for index in range(len(steps))]


def _run(setup: Setup, paths: Sequence[Array], targets: Sequence[Array]) -> Array:
    core = setup.core(len(paths))
    first, second = np.stack([held(path, np.arange(2)) for path in paths], axis=1)
    core.reset(0, 0, qpos=first, qvel=(second - first) / core.dt)
    return positions_under(core, targets)


def distances(setup: Setup, paths: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    """The distance between each path and its replay, over all joints; (K,) each."""
    replays = replayed(setup, paths, targets)
    return [np.linalg.norm(a - b, axis=1) for a, b in zip(replays, paths, strict=True)]


def interpolated(values: Array, frames: Array) -> Array:
    """The rows of `values` (F, k) at `frames` (K,), which may be fractions."""
    return np.column_stack([np.interp(frames, np.arange(len(values)), x) for x in values.T])


def held(values: Array, frames: Array) -> Array:
    """The rows of `values` (T, k) that are in force at `frames` (K,)."""
    return values[frames.round(6).astype(int).clip(0, len(values) - 1)]
