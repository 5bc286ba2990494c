"""The `imitation` library's `BC`, set up for the precision that an arm needs."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gaingym.checks import Array
from gaingym.errors import missing_extra
from gaingym.learning import Frames, Job
from gaingym.progress import SlowProgress
from gaingym_baselines.network import Layer, NetworkModel, actor_layers

try:
    from imitation.algorithms import bc
except ModuleNotFoundError:
    raise missing_extra("bc, dagger and dart need the imitation library", "baselines") from None

import mujoco
import torch
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gaingym_baselines.devices import training_device

HIDDEN, BATCH_SIZE, LEARNING_RATE, BATCHES = (128, 128), 256, 3e-3, 4000


class Affine(BaseFeaturesExtractor):
    """A fixed affine map, to choose and standardise inputs or to scale outputs."""

    def __init__(self, space: Box, weight: Array, bias: Array) -> None:
        super().__init__(space, len(bias))
        self.weight, self.bias = (
            torch.tensor(part, dtype=torch.float32, device=training_device())
            for part in (weight, bias)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, self.weight, self.bias)


class Tanh(torch.nn.Module):
    """tanh computed from the sigmoid. On some CPUs `torch.tanh` takes a seventh of a step."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + x).sigmoid_().mul(2).sub_(1)


@dataclass(frozen=True)
class Loss(bc.BehaviorCloningLossCalculator):
    """The library's loss at its default of no L2 term, in half the time.

    It builds no distribution, and skips the value head and the L2 norm, which have zero weight.
    """

    def __call__(self, policy: Any, obs: Any, acts: Any) -> bc.BCTrainingMetrics:
        mean = policy.action_net(policy.mlp_extractor.policy_net(policy.features_extractor(obs)))
        log_spread, constant = policy.log_std.sum(), acts.shape[1] * math.log(2 * math.pi) / 2
        errors = ((mean - acts) / policy.log_std.exp()).square().sum() / (2 * len(acts))
        loss = errors + (1 - self.ent_weight) * log_spread
        neglogp = errors.item() + log_spread.item() + constant
        entropy = log_spread.item() + constant + acts.shape[1] / 2
        logged: Any = neglogp, entropy, -self.ent_weight * entropy, math.nan, math.nan, 0.0
        return bc.BCTrainingMetrics(*logged, loss=loss)


class Batches:
    """Shuffled batches of ready tensors; three times as fast as the library's own loader."""

    def __init__(
        self,
        obs: Array,
        acts: Array,
        size: int,
        rng: np.random.Generator,
        on_batch: Callable[[Array], None] = lambda rows: None,
    ) -> None:
        self.obs, self.acts = (torch.tensor(x).float().to(training_device()) for x in (obs, acts))
        self.size, self.rng, self.on_batch = size, rng, on_batch

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        # Several passes at once, so that a set smaller than a batch still fills one.
        passes = math.ceil(8 * self.size / len(self.obs))
        order = np.concatenate([self.rng.permutation(len(self.obs)) for _ in range(passes)])
        order = order[: len(order) // self.size * self.size].reshape(-1, self.size)
        for rows, obs, acts in zip(order, self.obs[order], self.acts[order], strict=True):
            self.on_batch(rows)
            yield {"obs": obs, "acts": acts}


def quiet_logger() -> HierarchicalLogger:
    return HierarchicalLogger(Logger(None, []), [])


class Cloner(bc.BC):
    """`BC` on standardised inputs and labels, with a learning rate that falls as a cosine.

    `frames` only set the scales. The policy's actions are chunks of `chunk`, flattened.
    """

    def __init__(
        self,
        job: Job,
        frames: Frames,
        hidden: Sequence[int] = HIDDEN,
        batch_size: int = BATCH_SIZE,
        learning_rate: float = LEARNING_RATE,
        chunk: int = 1,
    ) -> None:
        # The library's `rng` does not reach torch.
        torch.manual_seed(int(job.rng.integers(2**31)))
        self.job, self.chunk, self.learning_rate = job, chunk, learning_rate
        inputs, labels = frames.observations[:, job.columns], self.labels(frames)
        width = frames.observations.shape[1]
        spread = np.maximum(inputs.std(axis=0), job.bandwidth)
        self._before = np.eye(width)[job.columns] / spread[:, None], -inputs.mean(axis=0) / spread
        scale = np.maximum(labels.std(axis=0), 1e-4)
        self._after = np.diag(scale), labels.mean(axis=0)
        observations = Box(-mujoco.mjMAXVAL, mujoco.mjMAXVAL, (width,), np.float64)
        actions = Box(-1.0, 1.0, labels.shape[1:], np.float32)
        extractor, settings = self.extractor()
        policy = ActorCriticPolicy(
            observations,
            actions,
            lambda _: 0.0,
            net_arch={"pi": list(hidden), "vf": []},
            activation_fn=Tanh,
            features_extractor_class=extractor,
            features_extractor_kwargs=settings,
        )
        policy.action_net = torch.nn.Sequential(policy.action_net, Affine(actions, *self._after))
        policy.log_std.data[:] = torch.tensor(np.log(scale))
        super().__init__(
            observation_space=observations,
            action_space=actions,
            policy=policy,
            rng=job.rng,
            batch_size=batch_size,
            optimizer_kwargs={"fused": True},
            device=training_device(),
            custom_logger=quiet_logger(),
        )
        self.loss_calculator = Loss(ent_weight=1e-3, l2_weight=0.0)  # the library's defaults

    def extractor(self) -> tuple[type, dict[str, Any]]:
        """The class that turns an observation into the network's input, and its arguments."""
        return Affine, dict(zip(("weight", "bias"), self._before, strict=True))

    def labels(self, frames: Frames) -> Array:
        """The frames' commands as flattened chunks of actions, (M, chunk × n)."""
        return self.job.core.to_action(frames.chunks(self.chunk)).reshape(len(frames), -1)

    def set_demonstrations(self, demonstrations: Any) -> None:
        """Train from now on on these `Frames`."""
        obs, acts = demonstrations.observations, self.labels(demonstrations)
        self._demo_data_loader = Batches(obs, acts, self.batch_size, self.rng)

    def train(self, *, n_batches: int, **_: Any) -> None:
        """Take `n_batches` gradient steps, annealing the learning rate to zero."""
        (settings,) = self.optimizer.param_groups
        settings["lr"] = self.learning_rate
        shares = iter(np.linspace(0, 1, n_batches + 1)[1:])
        progress = SlowProgress()

        def step() -> None:
            done = next(shares)
            settings["lr"] = self.learning_rate * (1 + math.cos(math.pi * done)) / 2
            if self.job.core.cameras.names:  # without images it takes seconds
                progress("Training", done)

        with warnings.catch_warnings():
            # The library logs a loss that still has its gradient.
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
            super().train(n_batches=n_batches, on_batch_end=step, progress_bar=False)

    def model(self) -> NetworkModel:
        """The policy's mean action, as physical commands."""
        return self.network(self._before)

    def network(self, before: Layer) -> NetworkModel:
        """The layers after the extractor, with the map `before` in its place."""
        core = self.job.core
        half, centre = np.tile(core.half_range[0], self.chunk), np.tile(core.centre[0], self.chunk)
        after = self._after[0] * half[:, None], centre + half * self._after[1]
        shape = (self.chunk, core.mode.size)
        return NetworkModel.fold(actor_layers(self.policy), before, after, shape)

    def fit(self, frames: Frames, batches: int) -> NetworkModel:
        """Continue training on `frames`, and return the model."""
        self.set_demonstrations(frames)
        self.train(n_batches=batches)
        return self.model()
