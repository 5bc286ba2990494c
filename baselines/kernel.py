"""The kernel clone, a weighted average of nearby labels, alone and with each remedy for drift."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.sparse import coo_array
from scipy.spatial import cKDTree

from gaingym.checks import Array
from gaingym.learning import Frames, Job
from gaingym_baselines.aggregation import aggregate
from gaingym_baselines.noise_injection import inject

REACH = 3.0
_PAIRS = 4_000_000  # of a query and a neighbour, held at once


@dataclass(frozen=True)
class KernelModel:
    """Gaussian weights, zero beyond three length scales; the nearest frame if none is closer.

    Attributes:
        columns, bandwidth: the input columns and their length scales, (k,).
        frames: training inputs in length scales, (D, k).
        labels: (D, H, n).
    """

    kind: ClassVar[str] = "kernel"
    batched = True
    columns: Array
    bandwidth: Array
    frames: Array
    labels: Array

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self.frames)

    def __call__(self, obs: Array) -> Array:
        queries = obs[:, self.columns] / self.bandwidth
        blocks = min(len(queries), 1 + len(queries) * len(self.frames) // _PAIRS)
        return np.concatenate([self._predict(block) for block in np.array_split(queries, blocks)])

    def _predict(self, queries: Array) -> Array:
        pairs = cKDTree(queries).sparse_distance_matrix(self._tree, REACH, output_type="ndarray")
        weights = np.exp(-0.5 * pairs["v"] ** 2)
        labels = self.labels.reshape(len(self.frames), -1)
        shape = (len(queries), len(labels))
        sums = coo_array((weights, (pairs["i"], pairs["j"])), shape=shape) @ labels
        totals = np.bincount(pairs["i"], weights, len(queries))
        isolated = totals == 0
        if isolated.any():
            nearest = self._tree.query(queries[isolated])[1]
            sums[isolated], totals[isolated] = labels[nearest], 1.0
        means = sums.reshape(len(queries), -1) / totals[:, None]
        return means.reshape(-1, *self.labels.shape[1:])


def fit(job: Job, frames: Frames, width: float = 1.0, chunk: int = 1) -> KernelModel:
    """The clone of `frames`, with a kernel `width` times the task's length scale."""
    bandwidth = job.bandwidth * width
    inputs = frames.observations[:, job.columns] / bandwidth
    return KernelModel(job.columns, bandwidth, inputs, frames.chunks(chunk))


def train(
    job: Job, width: PositiveFloat = 1.0, chunk: PositiveInt = 1, history: PositiveInt = 1
) -> Any:
    """Clone the demonstrations."""
    job.stack(history)
    return job.with_history(fit(job, job.demonstrations(), width, chunk))


def train_recover(
    job: Job,
    size: PositiveFloat | None = None,
    copies: PositiveFloat | None = None,
    width: PositiveFloat = 1.0,
    chunk: PositiveInt = 1,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations and their recoveries."""
    job.stack(history)
    return job.with_history(fit(job, job.recoveries(size, copies), width, chunk))


def train_dagger(
    job: Job,
    width: PositiveFloat = 1.0,
    rounds: PositiveInt | None = None,
    runs: PositiveInt = 5,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations, then add the expert's labels on on-policy rollouts."""
    job.stack(history)
    return aggregate(job, lambda frames: fit(job, frames, width), rounds, runs)


def train_dart(
    job: Job,
    width: PositiveFloat = 1.0,
    rounds: PositiveInt = 4,
    runs: PositiveInt = 5,
    noise_scale: PositiveFloat = 1.0,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations, then add more made under noise the size of the clone's error."""
    job.stack(history)
    return inject(job, lambda frames: fit(job, frames, width), rounds, runs, noise_scale)
