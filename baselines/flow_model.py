"""A trained flow as plain arrays. Unless it reads images, it runs and loads without torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from gaingym.checks import Array
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE, PIXELS
from gaingym.sim import streams
from gaingym_baselines.network import Layer, split_layers


@dataclass(frozen=True)
class FlowModel:
    """Transports Gaussian noise to an action chunk, along a straight path in `steps` Euler steps.

    The network reads the inputs, any keypoints, the point x on the path and its time t. It gives
    the chunk that it expects at the end, so the velocity is (chunk − x) / (1 − t).

    Attributes:
        columns, mean, spread: the inputs, and what standardises them; (k,).
        centre, scale: the same for a chunk, (H, n).
        from_pose: how many of a command's first columns are offsets from the joint positions.
        sizes, parameters: the widths of a SiLU network, and its weights and biases, joined.
        cameras, encoder: their names, and the weights of their `Encoder`; both may be empty.
    """

    kind: ClassVar[str] = "flow"
    batched = True
    columns: Array
    mean: Array
    spread: Array
    centre: Array
    scale: Array
    from_pose: Array
    steps: Array
    sizes: Array
    parameters: Array
    cameras: Array
    encoder: Array

    def start(self, n: int, rng: np.random.Generator) -> Array:
        """Each episode's random key, and its number of queries so far; (n, 2)."""
        return np.column_stack([rng.integers(2**63, size=n), np.zeros(n, int)]).astype(np.uint64)

    def act(self, obs: Any, memory: Array) -> tuple[Array, Array]:
        keys, queries = memory.T
        noise = streams.normal(keys, "flow", self.centre.size, queries.astype(int))
        images = {}
        if isinstance(obs, Mapping):
            images = obs[PIXELS]
            obs = np.concatenate([obs[AGENT_POS], obs[ENVIRONMENT_STATE]], -1)
        chunks = self.sample(obs.reshape(len(obs), -1), images, noise)
        return chunks, np.column_stack([keys, queries + np.uint64(1)])

    def sample(self, vectors: Array, images: Mapping[str, Array], noise: Array) -> Array:
        """Chunks (N, H, n) for observations (N, d), and standard normal `noise` (N, H × n)."""
        inputs = (vectors[:, self.columns] - self.mean) / self.spread
        if len(self.cameras):
            inputs = np.hstack([inputs, self._keypoints(images)])
        (weight, bias), *later = self._layers
        from_inputs, x = inputs @ weight[:, : inputs.shape[1]].T + bias, noise
        for step in range(int(self.steps)):
            t = step / self.steps
            hidden = from_inputs + x @ weight[:, inputs.shape[1] : -1].T + t * weight[:, -1]
            for matrix, offset in later:
                hidden = (hidden * expit(hidden)) @ matrix.T + offset
            x = x + (hidden - x) / (self.steps - step)
        chunks = self.centre + self.scale * x.reshape(len(x), *self.centre.shape)
        chunks[..., : self.from_pose] += vectors[:, None, : self.from_pose]
        return chunks

    @cached_property
    def _layers(self) -> list[Layer]:
        return list(split_layers(self.sizes, self.parameters.astype(float)))

    @cached_property
    def _keypoints(self) -> Any:
        from gaingym_baselines.cnn import Encoder, stacked

        encoder = Encoder.restored(len(self.cameras), self.encoder)
        return lambda images: encoder.keypoints(stacked(images, self.cameras.tolist())).numpy()
