"""`bc` from images: the same trainer, with a small CNN before the same network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from scipy.linalg import block_diag

from gaingym.checks import Array
from gaingym.learning import Frames, Job
from gaingym_baselines import bc_trainer
from gaingym_baselines.cnn import CameraModel, Encoder, stacked
from gaingym_baselines.network import NetworkModel

BATCH_SIZE, BATCHES = 64, 12_000


class _Features(bc_trainer.Affine):
    """The chosen columns of the state, standardised, and then the images' keypoints."""

    def __init__(self, space: Box, weight: Any, bias: Any, cameras: int) -> None:
        super().__init__(space, weight, bias)
        self.encoder = Encoder(cameras)
        self._features_dim += self.encoder.width
        self.images = torch.empty(0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([super().forward(x), self.encoder(self.images.to(x.device))], dim=1)


class CameraCloner(bc_trainer.Cloner):
    """A `Cloner` whose frames have images."""

    def __init__(self, job: Job, frames: Frames, *settings: Any) -> None:
        self.cameras: Sequence[str] = list(frames.images)
        super().__init__(job, frames, *settings)

    def extractor(self) -> tuple[type, dict[str, Any]]:
        return _Features, super().extractor()[1] | {"cameras": len(self.cameras)}

    def set_demonstrations(self, demonstrations: Any) -> None:
        features: Any = self.policy.features_extractor

        def load_images(rows: Array) -> None:
            # Images bypass the library, which would convert each observation to floats twice.
            chosen = {name: images[rows] for name, images in demonstrations.images.items()}
            features.images = torch.from_numpy(stacked(chosen, self.cameras))

        obs, acts = demonstrations.observations, self.labels(demonstrations)
        self._demo_data_loader = bc_trainer.Batches(
            obs, acts, self.batch_size, self.rng, load_images
        )

    def model(self) -> Any:
        encoder: Any = self.policy.features_extractor.encoder
        weight, bias = self._before
        before = block_diag(weight, np.eye(encoder.width)), np.r_[bias, np.zeros(encoder.width)]
        head: NetworkModel = self.network(before)
        return CameraModel(np.array(self.cameras), encoder.flat_weights(), **vars(head))
