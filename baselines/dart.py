"""DART (Laskey et al., 2017) on the network of `bc`."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from gaingym.learning import Job
from gaingym_baselines import bc_trainer
from gaingym_baselines.noise_injection import inject


def train(
    job: Job,
    rounds: PositiveInt = 4,
    runs: PositiveInt = 5,
    noise_scale: PositiveFloat = 1.0,
    batches: PositiveInt = bc_trainer.BATCHES // 2,
    hidden: tuple[PositiveInt, ...] = bc_trainer.HIDDEN,
    batch_size: PositiveInt = bc_trainer.BATCH_SIZE,
    learning_rate: PositiveFloat = bc_trainer.LEARNING_RATE,
    history: PositiveInt = 1,
) -> Any:
    """Add `rounds` rounds of `runs` noisy demonstrations, each followed by `batches` steps."""
    job.stack(history)
    cloner = bc_trainer.Cloner(
        job, job.demonstrations(share=0.5), hidden, batch_size, learning_rate
    )
    return inject(job, lambda frames: cloner.fit(frames, batches), rounds, runs, noise_scale)
