"""DART's loop, for any way of fitting a clone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.learning import Frames, Job


@dataclass(frozen=True)
class _NoisyExpert:
    """The expert, plus noise of this covariance (n, n) from each episode's own generator."""

    core: Core
    covariance: Array

    def start(self, n: int, rng: np.random.Generator) -> list[np.random.Generator]:
        return rng.spawn(n)

    def act(self, obs: Array, memory: list[np.random.Generator]) -> tuple[Array, Any]:
        mean = np.zeros(len(self.covariance))
        noise = [rng.multivariate_normal(mean, self.covariance) for rng in memory]
        return self.core.to_command(self.core.to_action(self.core.expert(obs) + noise)), memory


def inject(
    job: Job,
    fit: Callable[[Frames], Callable[[Array], Array]],
    rounds: int,
    runs: int,
    noise_scale: float,
) -> Any:
    """Let the expert demonstrate under noise with the covariance of the learner's own error.

    The error is measured on frames that the learner has not yet trained on: at first the last
    fifth of the demonstrations, then each round's new ones. Labels are the expert's clean
    commands. `noise_scale` multiplies the noise's standard deviation.
    """
    demos = job.demonstrations(share=0.5)
    seen = max(1, len(demos) * 4 // 5)
    model, fresh = fit(demos[:seen]), demos[min(seen, len(demos) - 1) :]
    for rounds_left in range(rounds, 0, -1):
        errors = model(fresh.observations)[:, 0] - fresh.commands
        expert = _NoisyExpert(job.core, noise_scale**2 * errors.T @ errors / len(errors))
        if rounds_left < rounds:
            model = fit(job.frames)
        fresh = job.collect(expert, runs, rounds_left, job.demo_setup) or fresh
    return job.with_history(fit(job.frames))
