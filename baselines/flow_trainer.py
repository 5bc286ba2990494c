"""Fit a flow from noise to chunks of commands, by conditional flow matching."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gaingym.checks import Array
from gaingym.errors import missing_extra
from gaingym.learning import Frames, Job
from gaingym.progress import SlowProgress
from gaingym_baselines.flow_model import FlowModel

try:
    import torch
except ModuleNotFoundError:
    raise missing_extra("flow needs torch", "rl") from None

from gaingym_baselines.cnn import Encoder, stacked
from gaingym_baselines.devices import has_fast_bfloat16, training_device

BATCHES, BATCH_SIZE = 3000, 128
CAMERA_BATCHES, CAMERA_BATCH_SIZE = 16_000, 32
_DRAWS_PER_IMAGE = 4  # of noise; encoding an image costs far more than the rest of the network


class FlowTrainer:
    """A network that can be trained further as frames arrive. The first `frames` set its scales."""

    def __init__(
        self,
        job: Job,
        frames: Frames,
        chunk: int,
        hidden: Sequence[int],
        steps: int,
        batch_size: int | None,
        learning_rate: float,
    ) -> None:
        self._job, self._chunk, self._steps = job, chunk, steps
        self._generator = torch.Generator().manual_seed(int(job.rng.integers(2**31)))
        mode = job.core.mode
        # An absolute target is learned as an offset from the pose, which is far more precise.
        self._from_pose = mode.arm_size if mode.name == "absolute" else 0
        inputs, labels = frames.observations[:, job.columns], self._labels(frames)
        self._mean = inputs.mean(axis=0)
        self._spread = np.maximum(inputs.std(axis=0), job.bandwidth)
        self._centre, self._scale = labels.mean(axis=0), np.maximum(labels.std(axis=0), 1e-4)
        self._cameras, self._learning_rate = list(frames.images), learning_rate
        self.default_batches = CAMERA_BATCHES if self._cameras else BATCHES
        self._batch_size = batch_size or (CAMERA_BATCH_SIZE if self._cameras else BATCH_SIZE)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._generator.initial_seed())
            self._encoder = Encoder(len(self._cameras)).to(training_device())
            width = len(job.columns) + job.history * self._encoder.width
            self._sizes = [width + self._centre.size + 1, *hidden, self._centre.size]
            layers = [torch.nn.Linear(*pair) for pair in pairwise(self._sizes)]
        modules = [module for layer in layers for module in (torch.nn.SiLU(), layer)]
        self._network = torch.nn.Sequential(*modules[1:]).to(training_device())

    def _labels(self, frames: Frames) -> Array:
        chunks = frames.chunks(self._chunk).copy()
        chunks[..., : self._from_pose] -= frames.observations[:, None, : self._from_pose]
        return chunks

    def fit(self, frames: Frames, batches: int) -> FlowModel:
        """Take `batches` more steps on `frames`, at a learning rate that falls as a cosine."""
        standard = (frames.observations[:, self._job.columns] - self._mean) / self._spread
        labels = (self._labels(frames) - self._centre) / self._scale
        device = training_device()
        inputs, ends = (torch.tensor(x).float().flatten(1).to(device) for x in (standard, labels))
        earlier, rng = frames.earlier(self._job.history), self._generator
        weights = [*self._network.parameters(), *self._encoder.parameters()]
        optimizer = torch.optim.AdamW(weights, self._learning_rate, (0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, batches)
        progress = SlowProgress()
        mixed_precision = torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16())
        for batch in range(batches):
            rows = torch.randint(len(frames), (self._batch_size,), generator=rng)
            condition, end = inputs[rows], ends[rows]
            if self._cameras:
                history = earlier[rows.numpy()]
                images = {name: pixels[history] for name, pixels in frames.images.items()}
                keypoints = self._encoder.keypoints(stacked(images, self._cameras))
                condition = torch.cat([condition, keypoints], 1).repeat(_DRAWS_PER_IMAGE, 1)
                end = end.repeat(_DRAWS_PER_IMAGE, 1)
            # Mostly early times, when the prediction must come from the inputs and not from x.
            t = torch.rand(len(end), 1, generator=rng).to(device) ** 2
            x = torch.lerp(torch.randn(end.shape, generator=rng).to(device), end, t)
            with mixed_precision:
                predicted = self._network(torch.cat([condition, x, t], 1))
            loss = torch.nn.functional.mse_loss(predicted.float(), end)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            progress("Training", batch / batches)
        return self._model()

    def _model(self) -> FlowModel:
        weights = torch.nn.utils.parameters_to_vector(self._network.parameters()).detach()
        return FlowModel(
            columns=self._job.columns,
            mean=self._mean,
            spread=self._spread,
            centre=self._centre,
            scale=self._scale,
            from_pose=np.array(self._from_pose),
            steps=np.array(self._steps),
            sizes=np.array(self._sizes),
            parameters=weights.cpu().numpy(),
            cameras=np.array(self._cameras, dtype=str),
            encoder=self._encoder.flat_weights() if self._cameras else np.empty(0),
        )
