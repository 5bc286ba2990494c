"""A flow-matching policy of chunks, alone and with recoveries, DAgger and DART."""

from functools import partial
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from gaingym.checks import Array
from gaingym.learning import Frames, Job, reads_images
from gaingym_baselines.aggregation import aggregate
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
    return job.with_history(trainer.fit(demos, batches or trainer.default_batches))


@reads_images
def train_recover(
    job: Job,
    size: PositiveFloat | None = None,
    copies: PositiveFloat | None = None,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    steps: PositiveInt = STEPS,
    chunk: PositiveInt = CHUNK,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations and their recoveries."""
    job.stack(history)
    frames = job.recoveries(size, copies)
    trainer = FlowTrainer(job, frames, chunk, hidden, steps, batch_size, learning_rate)
    return job.with_history(trainer.fit(frames, batches or trainer.default_batches))


@reads_images
def train_dagger(
    job: Job,
    rounds: PositiveInt | None = None,
    runs: PositiveInt = 5,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    steps: PositiveInt = STEPS,
    chunk: PositiveInt = CHUNK,
    history: PositiveInt = 1,
) -> Any:
    """Clone, then add the expert's chunks on rounds of `runs` on-policy rollouts.

    Each fit takes `batches` gradient steps.
    """
    job.stack(history)
    demos = job.demonstrations(share=0.5)
    trainer = FlowTrainer(job, demos, chunk, hidden, steps, batch_size, learning_rate)
    fit = partial(trainer.fit, batches=batches or trainer.default_batches // 2)
    return aggregate(job, fit, rounds, runs, chunk)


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
    fit = partial(trainer.fit, batches=batches or trainer.default_batches // 2)

    def predict(model: FlowModel, frames: Frames) -> Array:
        rows = frames.earlier(history)
        images = {name: pixels[rows] for name, pixels in frames.images.items()}
        noise = job.rng.normal(size=(len(frames), model.centre.size))
        return model.sample(frames.observations, images, noise)

    return inject(job, fit, rounds, runs, noise_scale, chunk, predict)
