"""Put the simulator in the states in which recorded episodes began, and run them again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import RecordedCommands

_REPLAYED_STEPS, _SAME_MOTION = 20, 1e-5  # rad


def start(setup: Setup, source: Episodes) -> Core:
    """A simulation for each episode, in the state in which that episode began."""
    core = setup.core(len(source))
    n, first = core.arm.n, np.array([episode.states[0] for episode in source])
    if (joints := len(source.metadata.joint_names)) != core.mode.joints:
        raise InputError(f"The arm has {core.mode.joints} joints and the data {joints}.")
    seeds, indices = np.array([e.stream or (0, 0) for e in source], dtype=np.uint64).T
    velocity = first[:, core.observer.layout["qd"]]
    # An encoder's readings are not quite where the arm was, but the episode's own draw is.
    step = (source.metadata.env_kwargs.get("servo") or {}).get("encoder_step", 0.0)
    drawn = step > 0 and all(episode.stream is not None for episode in source)
    observed = core.reset(seeds, indices, qpos=None if drawn else first[:, :n], qvel=velocity)
    width = core.observer.width
    if core.settings.observe_gains:  # the gains may have been changed
        width -= 2 * n
    if observed.shape != first.shape or not np.allclose(
        observed[:, :width], first[:, :width], atol=1e-5 + core.encoder_step + step
    ):
        raise InputError(
            "The episodes' first frames cannot be reproduced: the arm or the task has changed, or "
            "their goals are unknown because `gaingym record` did not make them."
        )
    return core


def as_recorded(source: Episodes, arm: Any, task: Any) -> Setup:
    """The recording's environment, but for its action noise, which the commands already hold."""
    about = source.metadata
    gusts = [gust for gust in about.disturbances if gust["kind"] != "action"]
    return Setup(about.named_task(task), about.environment(arm) | {"disturbances": gusts})


def true_paths(setup: Setup, source: Episodes) -> list[Array]:
    """Where the joints were in each episode, (F, n), and not where an encoder read them."""
    commands = [np.asarray(episode.commands) for episode in source]
    paths = positions_under(start(setup, source), commands)
    return [path[: len(episode.positions)] for path, episode in zip(paths, source, strict=True)]


def positions_under(core: Core, commands: Sequence[Array]) -> Array:
    """The joint positions (N, T + 1, n) as each simulation is sent its commands, up to (T, n)."""
    executor, positions = RecordedCommands(commands), [core.state.q]
    for _ in ClosedLoop(core, executor, executor.lengths):
        positions.append(core.state.q)
    return np.stack(positions, axis=1)


def repeats(setup: Setup, source: Episodes) -> bool:
    """Whether the first commands of the first episode repeat their motion in `setup`."""
    first, core = source[0], start(setup, source.select([0]))
    recorded = first.positions[1 : _REPLAYED_STEPS + 1]
    for step in ClosedLoop(core, RecordedCommands([np.asarray(first.commands)]), len(recorded)):
        error = np.abs(core.obs[0, : core.mode.joints] - recorded[step.number]).max()
        if error > _SAME_MOTION + core.encoder_step:
            return False
    return True
