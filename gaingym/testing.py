"""The contracts of a task and of a policy, as tests that their authors can run."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.rollout import ROUNDING, Runs, commands_along, rollout
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import RecordedCommands
from gaingym.policies.loading import load_policy
from gaingym.policies.trained import actor_for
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

    vars(drift)["batched"] = True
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
            f"has an expert that won {runs.success.sum()} of {_EPISODES} undisturbed episodes",
        )
        backwards = core.expert(runs.frame_states[::-1])[::-1]
        demand(
            np.allclose(backwards, runs.commands[runs.live]),
            "has an expert that depends on more than the state, so it cannot label a policy's runs",
        )


def check_policy(policy: Any, task: str | type = "slalom", **arguments: Any) -> None:
    """Raise unless each episode's commands depend only on that episode's observations and seed.

    Args:
        policy: in any form, or a name that `gaingym evaluate` takes.
        arguments: of the environment and the executor.
    """
    setup = Setup(task, arguments)
    core = setup.core()
    actor = actor_for(load_policy(policy, core) if isinstance(policy, str) else policy, core)
    if actor is None:
        raise InputError("None is not a policy.")
    alone = Actor(actor.policy, actor.n, actor.limits)
    alone.batches = False
    runs = rollout(setup, alone, 0, _EPISODES)

    def repeats(actor: Actor, runs: Runs) -> bool:
        commands = commands_along(actor, core, setup.execution, runs)
        misses = np.abs(commands - runs.commands[runs.live])
        return bool((misses <= ROUNDING * core.half_range[0]).all())

    # A leftover may show only after half an episode, or after a single step.
    halves = replace(runs, lengths=(runs.lengths + 1) // 2)
    first_steps = replace(runs, lengths=np.ones_like(runs.lengths))
    if not all(repeats(alone, replay) for replay in (halves, first_steps, runs[::-1])):
        raise InputError(
            f"{actor.name} answers the same episode differently a second time. It keeps memory "
            "from earlier episodes, or draws from a generator that gaingym cannot seed. Write it "
            "as a class whose reset() clears the memory, and draw from the global generators."
        )
    if actor.batches and not repeats(actor, runs):
        raise InputError(
            f"{actor.name} is declared `batched`, but answers an episode differently beside "
            "others than alone. Leave that out, or keep its rows and their draws apart."
        )


def _same(first: Runs, second: Runs) -> bool:
    return (
        np.array_equal(first.lengths, second.lengths)
        and np.allclose(first.frame_states.values, second.frame_states.values)
        and np.allclose(first.rewards[first.live], second.rewards[second.live])
    )


def _starts_afresh(core: Core, runs: Runs) -> bool:
    """Whether a batch that has run its episodes, and is reset, runs them the same way."""
    replays = []
    for _ in range(2):
        core.reset(0, np.arange(_EPISODES))
        loop = ClosedLoop(core, RecordedCommands(runs.commands), runs.commands.shape[1])
        replays.append([np.c_[step.outcome.reward, core.state.values] for step in loop])
    return np.allclose(replays[0], replays[1])
