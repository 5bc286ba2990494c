"""The contract that every task must keep, as a test that its author can run."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.rollout import Runs, rollout
from gaingym.registry import ANY_TASK
from gaingym.tasks.contract import enforce

_EPISODES = 3


def check_task(task: str | type, **arguments: Any) -> None:
    """Raise an error that names what is wrong, unless the task keeps its contract.

    Args:
        task: a registered name, a `module:Class` or the class.
        arguments: of its environment, such as `arm` or the task's own.
    """
    setup = Setup(task, arguments)
    core = setup.core(_EPISODES)
    name = type(core.task).__name__

    def demand(holds: Any, complaint: str) -> None:
        if not holds:
            raise InputError(f"{name} {complaint}.")

    def drift(obs: np.ndarray) -> np.ndarray:
        positions = core.observer.flatten(obs)[:, : core.mode.joints]
        return core.mode.origin(positions) + 0.05 * core.controller.limit(1.0).min()

    policy = None if core.task.has_expert() else drift
    runs = rollout(setup, policy, 0, _EPISODES)
    demand(
        _same(runs, rollout(setup, policy, 0, _EPISODES)),
        "gives other episodes from the same seed. Take random numbers from `draws`",
    )
    demand(
        all(_same(runs[i : i + 1], rollout(setup, policy, 0, 1, i)) for i in range(_EPISODES)),
        "gives other episodes in a batch than alone. Keep values in `physics.episode`, not on the "
        "task, and reduce over the last axis only",
    )
    demand(
        _starts_afresh(core, runs), "remembers an earlier episode. Keep values in `physics.episode`"
    )
    # After our own checks, whose messages say more.
    check_env(gymnasium.make(ANY_TASK, task=task, **arguments).unwrapped, skip_render_check=True)
    enforce(core.task)
    core.task.off_path(runs.states)
    core.task.project(runs.states)
    core.task.outline()
    core.task.markers(runs.states[0, 0])
    if policy is None:
        demand(
            runs.success.all(),
            f"has an expert that won {runs.success.sum()} of {_EPISODES} calm runs",
        )
        backwards = core.expert(runs.frame_states[::-1])[::-1]
        demand(
            np.allclose(backwards, runs.commands[runs.live]),
            "has an expert that depends on more than the state, so it cannot label a policy's runs",
        )


def _same(first: Runs, second: Runs) -> bool:
    return np.array_equal(first.lengths, second.lengths) and all(
        np.allclose(a, b)
        for a, b in (
            (first.frame_states.values, second.frame_states.values),
            (first.rewards[first.live], second.rewards[second.live]),
        )
    )


def _starts_afresh(core: Core, runs: Runs) -> bool:
    """Whether a batch that has run its episodes, and is reset, runs them the same way."""
    seen = []
    for _ in range(2):
        core.reset(0, np.arange(_EPISODES))
        steps = [
            (core.step(sent).reward, core.state.values) for sent in runs.commands.swapaxes(0, 1)
        ]
        seen.append(np.array([np.column_stack(step) for step in steps]))
    return np.allclose(seen[0], seen[1])
