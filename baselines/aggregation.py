"""DAgger's loop (Ross et al., 2011), for any way of fitting a clone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gaingym.learning import Frames, Job

_TRIALS = 60  # episodes on which each round's policy is validated
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 25
# Rounds without progress that end training. A long task can take many before its first success.
_PATIENCE, _PATIENCE_BEFORE_SUCCESS = 4, 10

Round = Callable[[Any, int], Any]
"""From a policy and the number of rounds left, to the policy after one more round."""


def aggregate(
    job: Job, fit: Callable[[Frames], Any], rounds: int | None, runs: int, chunk: int = 1
) -> Any:
    """Alternate between fitting all the frames so far and labelling on-policy rollouts.

    Each round adds `runs` rollouts, labelled with the expert's chunks of length `chunk`.
    """

    def one_round(policy: Any, rounds_left: int) -> Any:
        job.collect(policy, runs, rounds_left, chunk=chunk)
        return job.with_history(fit(job.frames))

    first = job.with_history(fit(job.demonstrations(share=0.5)))
    return improved(job, first, one_round, rounds, runs)


def improved(job: Job, policy: Any, one_round: Round, rounds: int | None, runs: int) -> Any:
    """The policy after so many `rounds`. By default, until the budget is spent or progress ends.

    Under a budget, the rounds share equally what the demonstrations have left.
    """
    if rounds is None and job.budget is not None:
        per_round = runs * len(job.frames) / len(np.unique(job.frames.episode))
        rounds = int(np.clip((job.budget - job.labels) / per_round, _FEWEST_ROUNDS, _MOST_ROUNDS))
    if rounds is None:
        return _best_of_rounds(job, policy, one_round)
    for rounds_left in range(rounds, 0, -1):
        policy = one_round(policy, rounds_left)
    return policy


def _best_of_rounds(job: Job, policy: Any, one_round: Round) -> Any:
    """Stop once two policies pass every validation episode, or several rounds bring no new best."""
    best, most_success, most_return, idle = policy, -1.0, -np.inf, 0
    for _ in range(_MOST_ROUNDS):
        policy = one_round(policy, 1)
        trial = job.validate(policy, _TRIALS)
        success, returns = trial.success.mean(), trial.rewards.sum(axis=1)
        # While nothing succeeds yet, only the return shows progress.
        gets_further = returns.mean() - returns.std() / np.sqrt(_TRIALS) > most_return
        idle = 0 if success > most_success or gets_further else idle + 1
        is_flawless = success == most_success == 1
        if success >= most_success:
            best, most_success = policy, success
        most_return = max(most_return, returns.mean())
        if is_flawless or idle == (_PATIENCE if most_success else _PATIENCE_BEFORE_SUCCESS):
            break
    return best
