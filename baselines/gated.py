"""HG-DAgger (Kelly et al., 2019): the expert takes over only when the learner strays."""

from itertools import count
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.learning import Frames, Job
from gaingym.measure.rollout import play, stream
from gaingym.policies import TrainedPolicy
from gaingym.policies.executor import Executor, executing
from gaingym.tasks import State
from gaingym.tasks.queries import overheard
from gaingym_baselines import bc_trainer
from gaingym_baselines.aggregation import improved

_NOTICE, _TAKEOVER = 0.15, 0.5  # s: to notice an error, and the shortest takeover
_MOST_IDLE = 10  # collections without a takeover, after which a round gives up its allowance


class _Supervised(Executor):
    """The learner's executor, overridden while its commands are far from the expert's.

    Attributes:
        takeovers: for each step so far, the episodes (N,) that the expert drove.
    """

    def __init__(self, executor: Executor, core: Core, tolerated: Array) -> None:
        """`tolerated` (n,) is the error of each command that, as an RMS, starts a takeover."""
        self._executor, self._core, self._tolerated = executor, core, tolerated
        self._error, self._seconds_left = np.zeros((2, core.num_envs))
        self.chunk = 1
        self.takeovers: list[Array] = []

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        own, wanted = self._executor.command(obs, state, active), self._core.expert(state)
        if not self._executor.held:  # waiting for inference is not the learner's mistake
            error = np.sqrt(np.mean(((own - wanted) / self._tolerated) ** 2, axis=1))
            self._error += (error - self._error) * min(1.0, self._core.dt / _NOTICE)
        self._seconds_left = np.where(
            self._error > 1, _TAKEOVER, self._seconds_left - self._core.dt
        )
        self.takeovers.append(self._seconds_left > 0)
        return np.where(self.takeovers[-1][:, None], wanted, own)


def _interventions(job: Job, policy: Any, episodes: Array, tolerated: Array) -> Frames:
    """The frames of these episodes in which the expert drove. Each takeover is an episode."""
    setup = job.setup.changed(fixed_horizon=False)
    core, actor = setup.core(len(episodes)), TrainedPolicy(policy, *job.span).actor
    core.reset(np.uint64(stream(job.seed, "collected")), episodes)
    # Watching costs no labels, as a person gives no commands while the learner drives.
    with overheard(None), executing(actor, core, setup.execution) as executor:
        runs = play(core, supervised := _Supervised(executor, core, tolerated))
    driven = np.array(supervised.takeovers).T & runs.live
    begins = driven & ~np.pad(driven, ((0, 0), (1, 0)))[:, :-1]
    takeover = np.cumsum(begins[driven])
    return Frames(runs.observations[:, :-1][driven], runs.commands[driven], takeover)


def train(
    job: Job,
    rounds: PositiveInt | None = None,
    runs: PositiveInt = 5,
    tolerance: PositiveFloat = 0.2,
    batches: PositiveInt = bc_trainer.BATCHES // 2,
    hidden: tuple[PositiveInt, ...] = bc_trainer.HIDDEN,
    batch_size: PositiveInt = bc_trainer.BATCH_SIZE,
    learning_rate: PositiveFloat = bc_trainer.LEARNING_RATE,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations, then add the expert's takeovers in `runs` rollouts per round.

    The expert takes over at an action error above `tolerance`, relative to its usual commands.
    """
    job.stack(history)
    demos, mode = job.demonstrations(share=0.5), job.core.mode
    motion = demos.commands - mode.origin(demos.observations[:, : mode.joints])
    usual = np.ones(mode.size)  # a gripper's opening runs from −1 to 1
    usual[: mode.arm_size] = max(np.sqrt(np.mean(motion[:, : mode.arm_size] ** 2)), 1e-6)
    cloner = bc_trainer.Cloner(job, demos, hidden, batch_size, learning_rate)
    firsts = count(0, runs)

    def one_round(policy: Any, rounds_left: int) -> Any:
        allowed, idle = job.allowance(rounds_left), 0
        while idle < _MOST_IDLE:
            episodes = next(firsts) + np.arange(runs)
            frames = _interventions(job, policy, episodes, tolerance * usual)[:allowed]
            job.add(frames)
            if allowed is None or not (allowed := allowed - len(frames)):
                break
            idle += not len(frames)
        return job.with_history(cloner.fit(job.frames, batches))

    return improved(job, job.with_history(cloner.fit(demos, batches)), one_round, rounds, runs)
