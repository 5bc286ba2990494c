"""Behaviour cloning by the `imitation` library."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from gaingym.errors import InputError
from gaingym.learning import Frames, Job, reads_images
from gaingym_baselines.bc_trainer import BATCH_SIZE, BATCHES, HIDDEN, LEARNING_RATE, Cloner

# isort: split
# After `bc_trainer`, whose import says what to install if torch is missing.
from gaingym_baselines import camera_cloner


@reads_images
def train(
    job: Job,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    chunk: PositiveInt = 1,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations in `batches` gradient steps; with cameras, from their images."""
    return _clone(
        job, job.demonstrations, batches, hidden, batch_size, learning_rate, chunk, history
    )


@reads_images
def train_recover(
    job: Job,
    size: PositiveFloat | None = None,
    copies: PositiveFloat | None = None,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = HIDDEN,
    batch_size: PositiveInt | None = None,
    learning_rate: PositiveFloat = LEARNING_RATE,
    chunk: PositiveInt = 1,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations and their recoveries."""
    data = partial(job.recoveries, size, copies)
    return _clone(job, data, batches, hidden, batch_size, learning_rate, chunk, history)


def _clone(
    job: Job,
    data: Callable[[], Frames],
    batches: int | None,
    hidden: tuple[int, ...],
    batch_size: int | None,
    learning_rate: float,
    chunk: int,
    history: int,
) -> Any:
    cloner_class, default_batches, default_size = Cloner, BATCHES, BATCH_SIZE
    if job.core.cameras.names:
        if history > 1:
            raise InputError("With cameras, bc reads one frame, so history must be 1.")
        cloner_class = camera_cloner.CameraCloner
        default_batches, default_size = camera_cloner.BATCHES, camera_cloner.BATCH_SIZE
    job.stack(history)
    frames = data()
    cloner = cloner_class(job, frames, hidden, batch_size or default_size, learning_rate, chunk)
    return job.with_history(cloner.fit(frames, batches or default_batches))
