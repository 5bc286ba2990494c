"""A LeRobot policy with its processors, as a `Policy` that returns its dataset's commands."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext, redirect_stdout, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.envs import preprocess_observation
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.processor import bind_relative_anchor

from gaingym.checks import Array
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE
from gaingym.errors import blamed
from gaingym.policies.forms import Policy, Resettable, count, indexed
from gaingym.policies.history import WithHistory
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import ACTION, REST, STATE

_BLOCK_BYTES = 2**22  # of observations at once; a network's activations are many times that
_MAX_ROWS = 256


def best_device() -> str:
    """The available accelerator, or else the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if accelerator is None else accelerator.type


class Loaded:
    """The network and processors of a checkpoint, on a GPU if there is one."""

    def __init__(self, checkpoint: Checkpoint, task: str) -> None:
        """`task` is the instruction for observations that carry none."""
        folder = checkpoint.folder
        self.features, self._task = checkpoint.features, task
        self._device = best_device()
        # Initialising the weights must not advance the caller's generator. Some networks print
        # their size, which must not end up in the JSON on stdout.
        with (
            blamed(f"Loading {folder}"),
            torch.random.fork_rng(devices=[]),
            redirect_stdout(sys.stderr),
        ):
            config = PreTrainedConfig.from_pretrained(
                folder, cli_overrides=[f"--device={self._device}"]
            )
            if hasattr(config, "pretrained_backbone_weights"):
                # They would be downloaded, only to be replaced by the checkpoint's.
                config.pretrained_backbone_weights = None
            policy_class = get_policy_class(config.type)
            strict = config.type in ("act", "diffusion")  # others may leave out tied weights
            self.network = policy_class.from_pretrained(folder, config=config, strict=strict)
            self._preprocess, self.postprocess = make_pre_post_processors(
                config,
                folder,
                preprocessor_overrides={"device_processor": {"device": self._device}},
            )
        self.config = self.network.config

    def prepared(self, obs: Any) -> dict[str, Any]:
        """One frame of N observations, vectors or our dict, as the network takes it.

        The dict may hold an instruction per row under `task`.
        """
        if not isinstance(obs, Mapping):
            split = -self.features[REST][0] if REST in self.features else self.features[STATE][0]
            obs = {AGENT_POS: obs[:, :split], ENVIRONMENT_STATE: obs[:, split:]}
        arrays = {key: part for key, part in obs.items() if key != "task"}
        batch = {k: v for k, v in preprocess_observation(arrays).items() if k in self.features}
        instructions = list(obs.get("task", [self._task] * count(obs)))
        return self._preprocess(batch | {"task": instructions})

    def inference(self) -> Any:
        """The context in which `lerobot-eval` would call the network."""
        return torch.autocast(self._device) if self.config.use_amp else nullcontext()

    def reset(self) -> None:
        """Clear the queues of the network and the processors."""
        for part in (self.network, self._preprocess, self.postprocess):
            part.reset()

    def as_policy(self) -> Policy:
        """A batched policy of whole chunks if possible, or else `select_action` per episode."""
        policy = self.without_history()
        if isinstance(policy, _Diffusion) and self.config.n_obs_steps > 1:
            return WithHistory(policy, self.config.n_obs_steps)
        return policy

    def without_history(self) -> Policy:
        """As `as_policy`, but the caller stacks the frames for a Diffusion Policy."""
        if self.config.type == "diffusion":
            return _Diffusion(self)
        with suppress(ValueError):  # LeRobot raises it if a chunk depends on several frames
            if self.config.type == "act" or self.network.chunk_inference_spec():
                return _Chunks(self)
        bind_relative_anchor(self.network, self._preprocess)
        return Resettable(_StepByStep(self))


class _StepByStep:
    """Calls `select_action`, which executes the chunks itself."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded, self.reset = loaded, loaded.reset

    @torch.no_grad()
    def __call__(self, obs: Any) -> torch.Tensor:
        loaded = self._loaded
        with loaded.inference():
            action = loaded.network.select_action(loaded.prepared(obs))
            return loaded.postprocess(action).float()


class _Chunks:
    """Calls `predict_action_chunk`, which unlike `select_action` keeps no queue."""

    batched = True

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        row_bytes = 4 * loaded.config.n_obs_steps * sum(map(np.prod, loaded.features.values()))
        self._rows = int(np.clip(_BLOCK_BYTES // row_bytes, 1, _MAX_ROWS))

    def start(self, n: int, rng: np.random.Generator) -> Any:
        return None

    @torch.no_grad()
    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        chunks = []
        with self._loaded.inference():
            for first in range(0, count(obs), self._rows):
                rows = slice(first, first + self._rows)
                block_memory = None if memory is None else memory[rows]
                predicted = self._predict(indexed(obs, rows), block_memory)
                chunks.append(self._loaded.postprocess(predicted))
        return torch.cat(chunks).float().numpy(), memory

    def _predict(self, obs: Any, memory: Any) -> torch.Tensor:
        return self._loaded.network.predict_action_chunk(self._loaded.prepared(obs))


class _Diffusion(_Chunks):
    """Each episode has its own generator, so its samples do not depend on the rest of the batch."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        config = loaded.config
        # Return the whole prediction. The executor decides how much of it runs.
        config.n_action_steps = config.horizon - config.n_obs_steps + 1

    def start(self, n: int, rng: np.random.Generator) -> list[torch.Generator]:
        return [torch.Generator().manual_seed(int(seed)) for seed in rng.integers(2**63, size=n)]

    def _predict(self, obs: Any, memory: list[torch.Generator]) -> torch.Tensor:
        config, network = self._loaded.config, self._loaded.network
        frames = [self._loaded.prepared(frame) for frame in _oldest_first(obs, config.n_obs_steps)]
        batch = {
            key: torch.stack([frame[key] for frame in frames], dim=1)
            for key in config.input_features
        }
        shape = (config.horizon, *self._loaded.features[ACTION])
        noise = torch.stack([torch.randn(shape, generator=generator) for generator in memory])
        # The policy has no way to pass generators on to its scheduler, which takes one per row.
        scheduler = network.diffusion.noise_scheduler
        step = partial(type(scheduler).step, scheduler)
        scheduler.step = lambda *state, generator: step(*state, generator=memory)
        return network.predict_action_chunk(batch, noise=noise)


def _oldest_first(obs: Any, history: int) -> list[Any]:
    """The frames of an observation from `WithHistory`."""
    if history == 1:
        return [obs]
    if not isinstance(obs, Mapping):
        obs = obs.reshape(len(obs), history, -1)
    return [indexed(obs, np.s_[:, back]) for back in reversed(range(history))]
