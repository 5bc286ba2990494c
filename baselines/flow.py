"""A flow-matching policy of chunks, alone and with DAgger's and DART's collection."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from gaingym.checks import Array
from gaingym.learning import Frames, Job, reads_images
from gaingym_baselines.flow_model import FlowModel
from gaingym_baselines.flow_trainer import FlowTrainer
from gaingym_baselines.noise_injection import inject

CHUNK, HIDDEN, LEARNING_RATE, STEPS = 8, (256, 256, 256), 3e-3, 5


@reads_images
def train(
    job: Job,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    steps: PositiveInt = STEPS,
    chunk: PositiveInt = CHUNK,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations in `batches` gradient steps. A chunk takes `steps` Euler steps."""
    job.stack(history)
    demos = job.demonstrations()
    trainer = FlowTrainer(job, demos, chunk, hidden, steps, batch_size, learning_rate)
    return job.with_history(trainer.fit(demos, batches or trainer.usual_batches))


@reads_images
def train_dagger(
    job: Job,
    rounds: PositiveInt = 4,
    runs: PositiveInt = 5,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    steps: PositiveInt = STEPS,
    chunk: PositiveInt = CHUNK,
    history: PositiveInt = 1,
) -> Any:
    """Clone, then add the expert's chunks on `rounds` × `runs` runs; `batches` steps each time."""
    job.stack(history)
    demos = job.demonstrations(share=0.5)
    trainer = FlowTrainer(job, demos, chunk, hidden, steps, batch_size, learning_rate)
    batches = batches or trainer.usual_batches // 2
    for rounds_left in range(rounds, 0, -1):
        driver = job.with_history(trainer.fit(job.frames, batches))
        job.collect(driver, runs, rounds_left, chunk=chunk)
    return job.with_history(trainer.fit(job.frames, batches))


@reads_images
def train_dart(
    job: Job,
    rounds: PositiveInt = 4,
    runs: PositiveInt = 5,
    noise_scale: PositiveFloat = 1.0,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    steps: PositiveInt = STEPS,
    chunk: PositiveInt = CHUNK,
    history: PositiveInt = 1,
) -> Any:
    """Clone, then add demonstrations under noise the size of the flow's error."""
    job.stack(history)
    demos = job.demonstrations(share=0.5)
    trainer = FlowTrainer(job, demos, chunk, hidden, steps, batch_size, learning_rate)

    def fit(frames: Frames) -> FlowModel:
        return trainer.fit(frames, batches or trainer.usual_batches // 2)

    def answers(model: FlowModel, frames: Frames) -> Array:
        images = {name: one[frames.earlier(history)] for name, one in frames.images.items()}
        noise = job.rng.normal(size=(len(frames), model.centre.size))
        return model.sample(frames.observations, images, noise)

    return inject(job, fit, rounds, runs, noise_scale, chunk, answers)
