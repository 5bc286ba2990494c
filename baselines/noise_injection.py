"""DART's loop, for any way of fitting a clone."""

from collections.abc import Callable

import numpy as np

from gaingym.checks import Array
from gaingym.learning import Frames, Job
from gaingym.measure.rollout import Policy, ask


def inject(
    job: Job, fit: Callable[[Frames], Policy], rounds: int, runs: int, noise_scale: float
) -> Policy:
    """Let the expert demonstrate under noise with the covariance of the learner's own error.

    The error is measured on frames that the learner has not yet trained on: at first the last
    fifth of the demonstrations, then each round's new ones. Labels are the expert's clean
    commands. `noise_scale` multiplies the noise's standard deviation.
    """
    demos, core = job.demonstrations(share=0.5), job.core
    seen = max(1, len(demos) * 4 // 5)
    policy, fresh = fit(demos[:seen]), demos[min(seen, len(demos) - 1) :]
    for rounds_left in range(rounds, 0, -1):
        errors = ask(policy, fresh.observations, core.arm.n)[:, 0] - fresh.commands
        covariance = noise_scale**2 * errors.T @ errors / len(errors)

        def noisy_expert(obs: Array, covariance: Array = covariance) -> Array:
            noise = job.rng.multivariate_normal(np.zeros(len(covariance)), covariance, len(obs))
            return core.to_command(core.to_action(core.expert(obs) + noise))

        if rounds_left < rounds:
            policy = fit(job.frames)
        fresh = job.collect(noisy_expert, runs, rounds_left, job.demo_setup) or fresh
    return fit(job.frames)
