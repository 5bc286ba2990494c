"""Convert episodes to and from the trajectories of the `imitation` library."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.simulated import describe, from_actions, make_env
from gaingym.errors import InputError, missing_extra


def to_trajectories(episodes: Episodes, *, executed: bool = False, arm: str | None = None) -> list:
    """One trajectory per episode, whose `acts` are the clean labels unless `executed`.

    Episodes from a gaingym environment give its observations, and actions in [-1, 1]. Others give
    their positions and commands unchanged, without a last command that leads to no frame.
    """
    try:
        from imitation.data.types import Trajectory, TrajectoryWithRew
    except ImportError as error:
        raise missing_extra("Making trajectories needs imitation", "baselines") from error
    env: Any = make_env(episodes.metadata, arm).unwrapped if episodes.metadata.task else None
    trajectories = []
    for index, episode in enumerate(episodes):
        steps = len(episode.positions) - 1
        actions = episode.commands if executed else episode.labels
        if actions is None or not steps:
            raise InputError(f"Episode {index} needs two frames and a command to be a trajectory.")
        actions = actions[:steps]
        if env is not None:
            actions = env.to_action(actions).clip(-1, 1).astype(np.float32)
        if episode.images:
            raise InputError("Trajectories hold no images. Read them from each episode's `images`.")
        parts: dict[str, Any] = {"obs": episode.states, "acts": actions, "infos": None}
        if episode.rewards is None:
            trajectories.append(Trajectory(**parts, terminal=episode.terminated))
        else:
            rewards = episode.rewards[:steps].astype(float)
            trajectories.append(
                TrajectoryWithRew(**parts, terminal=episode.terminated, rews=rewards)
            )
    return trajectories


def from_trajectories(trajectories: Iterable[Any], env: gymnasium.Env) -> Episodes:
    """Episodes from trajectories that were run in `env`, a gaingym environment."""
    adapter: Any = getattr(env, "unwrapped", None)
    if not hasattr(adapter, "core") or adapter.core.num_envs > 1:
        raise InputError("Expected one gaingym environment, made with gymnasium.make.")
    core = adapter.core
    episodes = [
        from_actions(
            core,
            np.asarray(trajectory.obs, dtype=float),
            np.asarray(trajectory.acts),
            rewards=getattr(trajectory, "rews", None),
            terminated=bool(trajectory.terminal),
        )
        for trajectory in trajectories
    ]
    return Episodes(episodes, describe(core))
