"""Put the simulator in the states in which recorded episodes began."""

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError


def start(setup: Setup, source: Episodes) -> Core:
    """A simulation for each episode, in the state in which that episode began."""
    core = setup.core(len(source))
    n, first = core.arm.n, np.array([episode.states[0] for episode in source])
    if (joints := len(source.metadata.joint_names)) != core.mode.joints:
        raise InputError(f"The arm has {core.mode.joints} joints and the data {joints}.")
    seeds, indices = np.array([e.stream or (0, 0) for e in source], dtype=np.uint64).T
    velocity = first[:, core.observer.layout["qd"]]
    if source.metadata.task is None:
        velocity = np.array([e.positions[1] - e.positions[0] for e in source])
        velocity *= source.metadata.control_hz
    # An encoder's readings are not quite where the arm was, but the episode's own draw is.
    step = (source.metadata.env_kwargs.get("servo") or {}).get("encoder_step", 0.0)
    drawn = step and all(episode.stream is not None for episode in source)
    observed = core.reset(seeds, indices, qpos=None if drawn else first[:, :n], qvel=velocity)
    width = core.observer.width - 2 * n * core.settings.observe_gains
    if source.metadata.task is not None and (
        observed.shape != first.shape
        or not np.allclose(
            observed[:, :width], first[:, :width], atol=1e-5 + core.encoder_step + step
        )
    ):
        raise InputError(
            "The episodes' first frames cannot be reproduced: the arm or the task has changed, or "
            "their goals are unknown because `gaingym record` did not make them."
        )
    return core
