"""A trained network as plain arrays. It runs and loads without torch."""

import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, missing_extra
from gaingym.policies import TrainedPolicy
from gaingym.policies.sb3.files import ZIP_NOTE, ZIP_NOTE_VERSION

Layer = tuple[Array, Array]
"""A weight (outputs, inputs) and a bias (outputs,)."""

_BLOCK = 8192


@dataclass(frozen=True)
class NetworkModel:
    """A tanh network from the whole observation to physical commands.

    Attributes:
        sizes: the width of the observation, then of each layer.
        parameters: each layer's weight and bias, flattened and joined.
        shape: of one action chunk, (H, n).
    """

    kind: ClassVar[str] = "network"
    batched = True
    sizes: Array
    parameters: Array
    shape: Array

    @classmethod
    def fold(
        cls, layers: Sequence[Layer], before: Layer, after: Layer, shape: tuple[int, int]
    ) -> "NetworkModel":
        """The network `layers` with affine maps `before` and `after` folded into its ends."""
        layers = [_compose(layers[0], before), *layers[1:]]
        layers[-1] = _compose(after, layers[-1])
        sizes = [layers[0][0].shape[1], *(len(bias) for _, bias in layers)]
        flat = np.concatenate([part.ravel() for layer in layers for part in layer])
        return cls(np.array(sizes), flat, np.array(shape))

    def __call__(self, obs: Array) -> Array:
        *hidden, last = split_layers(self.sizes, self.parameters)
        outputs = []
        for x in np.array_split(obs, 1 + len(obs) // _BLOCK):
            for weight, bias in hidden:
                x = np.tanh(x @ weight.T + bias)
            outputs.append(x @ last[0].T + last[1])
        return np.concatenate(outputs).reshape(len(obs), *self.shape)

    def export(self, policy: TrainedPolicy) -> bytes:
        """A PPO zip of a plain `MlpPolicy`, which old and new Stable-Baselines3 both load.

        Its actions are in the range of the gains that `policy` was trained with.
        """
        if self.shape[0] > 1:
            raise InputError("A policy that gives chunks cannot be exported to Stable-Baselines3.")
        try:
            import torch
            from stable_baselines3 import PPO
        except ModuleNotFoundError:
            raise missing_extra("Exporting needs Stable-Baselines3", "rl") from None
        import mujoco
        from gymnasium.spaces import Box

        architecture = {"net_arch": {"pi": self.sizes[1:-1].tolist(), "vf": [64, 64]}}
        model: Any = PPO(
            "MlpPolicy",
            None,  # type: ignore[arg-type]
            policy_kwargs=architecture,
            device="cpu",
            _init_setup_model=False,
        )
        width = int(self.sizes[0])
        model.observation_space = Box(-mujoco.mjMAXVAL, mujoco.mjMAXVAL, (width,), np.float64)
        model.action_space, model.n_envs = Box(-1.0, 1.0, policy.low.shape, np.float32), 1
        model._setup_model()
        *hidden, last = split_layers(self.sizes, self.parameters)
        half, centre = (policy.high - policy.low) / 2, (policy.high + policy.low) / 2
        layers = [*hidden, _compose((np.diag(1 / half), -centre / half), last)]
        for linear, (weight, bias) in zip(actor(model.policy), layers, strict=True):
            linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        # Schedules are pickled functions, which do not cross versions; a number does.
        model.clip_range = 0.2
        buffer = io.BytesIO()
        model.save(buffer, exclude=["lr_schedule", "rollout_buffer_class", "rollout_buffer_kwargs"])
        note = {"low": policy.low.tolist(), "high": policy.high.tolist()}
        note |= {"version": ZIP_NOTE_VERSION, "settings": dict(policy.settings)}
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.writestr(ZIP_NOTE, json.dumps(note))
        return buffer.getvalue()


def split_layers(sizes: Array, parameters: Array) -> Iterator[Layer]:
    """The layers of these widths, from their weights and biases flattened and joined."""
    rest = parameters
    for inputs, outputs in pairwise(sizes):
        weight, bias, rest = np.split(rest, [inputs * outputs, (inputs + 1) * outputs])
        yield weight.reshape(outputs, inputs), bias


def _compose(outer: Layer, inner: Layer) -> Layer:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]


def actor(policy: Any) -> list[Any]:
    """The linear modules of an `ActorCriticPolicy` that lead to its mean action."""
    modules = [*policy.mlp_extractor.policy_net.modules(), *policy.action_net.modules()]
    return [module for module in modules if type(module).__name__ == "Linear"]


def actor_layers(policy: Any) -> list[Layer]:
    """Their weights and biases, in double precision."""
    return [
        (linear.weight.detach().cpu().double().numpy(), linear.bias.detach().cpu().double().numpy())
        for linear in actor(policy)
    ]
