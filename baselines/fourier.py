"""A smooth clone: ridge regression on random Fourier features."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from gaingym.checks import Array
from gaingym.learning import Job

_BLOCK = 4096


@dataclass(frozen=True)
class FourierModel:
    """command = mean + features @ weights, with features √(2/F) cos(inputs @ frequencies + phases).

    Shapes: columns (k,), frequencies (k, F), phases (F,), weights (F, H, n), mean (H, n).
    """

    kind: ClassVar[str] = "fourier"
    batched = True
    columns: Array
    frequencies: Array
    phases: Array
    weights: Array
    mean: Array

    def features(self, obs: Array) -> Array:
        """(N, F) for observations (N, d)."""
        angles = obs[:, self.columns] @ self.frequencies + self.phases
        return np.sqrt(2 / len(self.phases)) * np.cos(angles)

    def __call__(self, obs: Array) -> Array:
        blocks = np.array_split(obs, 1 + len(obs) // _BLOCK)
        fits = [np.tensordot(self.features(block), self.weights, 1) for block in blocks]
        return self.mean + np.concatenate(fits)


def train(
    job: Job,
    features: Annotated[int, Field(ge=1, le=10_000)] = 300,
    length_scale: PositiveFloat = 0.1,
    ridge: PositiveFloat = 0.01,
    chunk: PositiveInt = 1,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations. `length_scale` is in rad, and other inputs scale in proportion."""
    job.stack(history)
    demos = job.demonstrations()
    labels = demos.chunks(chunk)
    lengths = length_scale * job.bandwidth / job.core.task.bandwidth
    model = FourierModel(
        job.columns,
        job.rng.normal(size=(len(lengths), features)) / lengths[:, None],
        job.rng.uniform(0, 2 * np.pi, features),
        np.zeros((features, *labels.shape[1:])),
        labels.mean(axis=0),
    )
    gram, moments = ridge * np.eye(features), np.zeros((features, labels[0].size))
    for first in range(0, len(demos), _BLOCK):
        basis = model.features(demos.observations[first : first + _BLOCK])
        gram += basis.T @ basis
        moments += basis.T @ (labels[first : first + _BLOCK] - model.mean).reshape(len(basis), -1)
    model.weights[:] = np.linalg.solve(gram, moments).reshape(model.weights.shape)
    return job.with_history(model)
