"""Run commands in the simulator from the states in which recorded episodes began."""

from collections.abc import Callable

import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError


def start(setup: Setup, source: Episodes) -> Core:
    """A simulation for each episode, in the state in which that episode began."""
    core = setup.core(len(source))
    n, first = core.arm.n, np.array([episode.states[0] for episode in source])
    if len(source.metadata.joint_names) != n:
        raise InputError(f"The arm has {n} joints and the data {len(source.metadata.joint_names)}.")
    seeds, indices = np.array([e.stream or (0, 0) for e in source], dtype=np.uint64).T
    velocity = first[:, n : 2 * n]
    if source.metadata.task is None:
        velocity = np.array([e.positions[1] - e.positions[0] for e in source])
        velocity *= source.metadata.control_hz
    observed = core.reset(seeds, indices, qpos=first[:, :n], qvel=velocity)
    width = core.observer.width - 2 * n * core.settings.observe_gains
    if source.metadata.task is not None and (
        observed.shape != first.shape
        or not np.allclose(observed[:, :width], first[:, :width], atol=1e-5)
    ):
        raise InputError(
            "The episodes' first frames cannot be reproduced: the arm or the task has changed, or "
            "their goals are unknown because `gaingym record` did not make them."
        )
    return core


def play(
    core: Core,
    command: Callable[[int], np.ndarray],
    limits: np.ndarray,
    source: Episodes,
    advance: Callable[[], object],
) -> list[Episode]:
    """Step each simulation until it ends or has taken its limit of steps."""
    active = np.ones(core.num_envs, dtype=bool)
    success, terminated = np.zeros((2, core.num_envs), dtype=bool)
    lengths = np.zeros(core.num_envs, dtype=int)
    observations, commands, rewards = [core.obs], [], []
    for step in range(int(limits.max())):
        advance()
        if not active.any():
            break
        commands.append(command(step))
        outcome = core.step(commands[-1], active)
        observations.append(core.obs)
        rewards.append(outcome.reward)
        lengths += active
        success |= active & outcome.success
        terminated |= active & outcome.terminated
        active &= ~(outcome.terminated | outcome.truncated) & (lengths < limits)
    frames, sent, paid = (np.stack(rows, axis=1) for rows in (observations, commands, rewards))
    return [
        Episode(
            positions=frames[row, : steps + 1, : core.arm.n],
            commands=sent[row, :steps],
            observations=frames[row, : steps + 1],
            rewards=paid[row, :steps],
            terminated=bool(terminated[row]),
            success=bool(success[row]),
            stream=source[row].stream,
        )
        for row, steps in enumerate(lengths)
    ]
