"""DART's loop, for any way of fitting a clone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.learning import Frames, Job
from gaingym.tasks import State


@dataclass(frozen=True)
class _NoisyExpert:
    """The expert, plus noise of this covariance (n, n) from each episode's own generator."""

    core: Core
    covariance: Array
    reads_state = batched = True

    def start(self, n: int, rng: np.random.Generator) -> list[np.random.Generator]:
        return rng.spawn(n)

    def act(self, state: State, memory: list[np.random.Generator]) -> tuple[Array, Any]:
        mean = np.zeros(len(self.covariance))
        noise = [rng.multivariate_normal(mean, self.covariance) for rng in memory]
        return self.core.to_command(self.core.to_action(self.core.expert(state) + noise)), memory


def inject(
    job: Job,
    fit: Callable[[Frames], Any],
    rounds: int,
    runs: int,
    noise_scale: float,
    chunk: int = 1,
    predict: Callable[[Any, Frames], Array] = lambda model, frames: model(frames.observations),
) -> Any:
    """Let the expert demonstrate under noise with the covariance of the learner's own error.

    The error is measured on frames that the learner has not yet trained on: at first the last
    fifth of the demonstrations, then each round's new ones. Labels are the expert's clean
    commands. `noise_scale` multiplies the noise's standard deviation. `predict` gives a
    model's chunks (M, H, n) for some frames.
    """
    demos = job.demonstrations(share=0.5)
    fitted = max(1, len(demos) * 4 // 5)
    model, unseen = fit(demos[:fitted]), demos[min(fitted, len(demos) - 1) :]
    # The anchor decides what a chunk's labels are relative to.
    setup = job.demo_setup.changed(anchor="step" if demos.from_first is None else "chunk")
    for rounds_left in range(rounds, 0, -1):
        errors = predict(model, unseen)[:, 0] - unseen.commands
        expert = _NoisyExpert(job.core, noise_scale**2 * errors.T @ errors / len(errors))
        if rounds_left < rounds:
            model = fit(job.frames)
        collected = job.collect(expert, runs, rounds_left, setup, chunk)
        if len(collected):
            unseen = collected
    return job.with_history(fit(job.frames))
