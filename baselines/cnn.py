"""A small convolutional network from images and joints to commands. It needs torch alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gaingym.checks import Array
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE, PIXELS
from gaingym.errors import missing_extra
from gaingym_baselines.network import NetworkModel

try:
    import torch
except ModuleNotFoundError:
    raise missing_extra("A policy that reads images needs torch", "rl") from None

KEYPOINTS = 16
_BLOCK = 256


class Encoder(torch.nn.Module):
    """Images (N, cameras, height, width, 3) in [0, 255] to keypoints (N, `width`).

    Each camera has three convolutions of its own. A spatial softmax (Levine et al., 2016) then
    gives where each feature is to a fraction of a pixel, which is what a grasp needs.
    """

    def __init__(self, cameras: int) -> None:
        super().__init__()
        nn = torch.nn
        self.width = cameras * KEYPOINTS * 2
        self.stacks = nn.ModuleList(
            nn.Sequential(
                *(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU()),
                *(nn.Conv2d(16, 24, 3, stride=2, padding=1), nn.ReLU()),
                nn.Conv2d(24, KEYPOINTS, 3, padding=1),
            )
            for _ in range(cameras)
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        points = []
        for camera, stack in enumerate(self.stacks):
            maps = stack((images[:, camera].permute(0, 3, 1, 2).float() - 160) / 40)
            weights = (2 * maps).flatten(2).softmax(dim=2).reshape(maps.shape)
            for along, size in ((3, maps.shape[2]), (2, maps.shape[3])):
                points.append(
                    weights.sum(dim=along) @ torch.linspace(-3, 3, size, device=maps.device)
                )
        return torch.cat(points, dim=1)

    def flat_weights(self) -> Array:
        return np.concatenate([part.detach().cpu().numpy().ravel() for part in self.parameters()])

    @classmethod
    def restored(cls, cameras: int, weights: Array) -> "Encoder":
        """The encoder whose `flat_weights` these are."""
        # Initialising the weights must not advance the caller's random generator.
        with torch.random.fork_rng(devices=[]):
            encoder, rest = cls(cameras), torch.tensor(weights)
        for part in encoder.requires_grad_(False).parameters():
            part.copy_(rest[: part.numel()].reshape(part.shape))
            rest = rest[part.numel() :]
        return encoder

    def keypoints(self, images: Array) -> torch.Tensor:
        """(N, frames × `width`) for images (N, cameras, …) or (N, frames, cameras, …)."""
        frames = torch.from_numpy(images).flatten(end_dim=-5).to(next(self.parameters()).device)
        return torch.cat([self(block) for block in frames.split(_BLOCK)]).reshape(len(images), -1)


def stacked(images: Mapping[str, Array], cameras: Sequence[str]) -> Array:
    """Each camera's images (..., height, width, 3) as (..., cameras, height, width, 3)."""
    return np.stack([images[name] for name in cameras], axis=-4)


@dataclass(frozen=True)
class CameraModel:
    """An `Encoder`, and a `NetworkModel` of the state's vector and then the keypoints.

    Attributes:
        cameras: their names.
        encoder: its weights, flattened and joined.
        sizes, parameters, shape: the network's.
    """

    kind: ClassVar[str] = "cnn"
    batched = True
    cameras: Array
    encoder: Array
    sizes: Array
    parameters: Array
    shape: Array

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.restored(len(self.cameras), self.encoder)

    def __call__(self, obs: Mapping[str, Any]) -> Array:
        points = self._encoder.keypoints(stacked(obs[PIXELS], self.cameras.tolist())).numpy()
        head = NetworkModel(self.sizes, self.parameters, self.shape)
        return head(np.hstack([obs[AGENT_POS], obs[ENVIRONMENT_STATE], points]))
