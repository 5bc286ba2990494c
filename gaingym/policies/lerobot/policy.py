"""A LeRobot policy with its processors, as a `Policy` that gives its dataset's commands."""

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
from gaingym.errors import blamed
from gaingym.policies.forms import Policy, Resettable, count, indexed
from gaingym.policies.history import WithHistory
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import ACTION, REST, STATE

_BLOCK_BYTES = 2**22  # of observations at once; a network's activations are many times that
_MOST_ROWS = 256


def best_device() -> str:
    """A GPU if there is one."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if found is None else found.type


class Loaded:
    """The network and processors of a checkpoint, on a GPU if there is one."""

    def __init__(self, checkpoint: Checkpoint, task: str) -> None:
        folder, self.features, self._task = checkpoint.folder, checkpoint.features, task
        self._device = best_device()
        # A network's random first weights must not use up draws that are the caller's. Some
        # print their size, which must not end up in our JSON.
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
            kind = get_policy_class(config.type)
            strict = config.type in ("act", "diffusion")  # others may leave out tied weights
            self.network = kind.from_pretrained(folder, config=config, strict=strict)
            self._before, self.after = make_pre_post_processors(
                config,
                folder,
                preprocessor_overrides={"device_processor": {"device": self._device}},
            )
        self.config = self.network.config

    def prepared(self, obs: Any) -> dict[str, Any]:
        """One frame of N observations, vectors or our dict, as the network takes it.

        The dict may have each one's instruction as `task`.
        """
        if not isinstance(obs, Mapping):
            split = -self.features[REST][0] if REST in self.features else self.features[STATE][0]
            obs = {"agent_pos": obs[:, :split], "environment_state": obs[:, split:]}
        numbers = {key: part for key, part in obs.items() if key != "task"}
        batch = {k: v for k, v in preprocess_observation(numbers).items() if k in self.features}
        return self._before(batch | {"task": list(obs.get("task", [self._task] * count(obs)))})

    def inference(self) -> Any:
        """The context in which `lerobot-eval` would call the network."""
        return torch.autocast(self._device) if self.config.use_amp else nullcontext()

    def reset(self) -> None:
        """Forget the episode."""
        for part in (self.network, self._before, self.after):
            part.reset()

    def as_policy(self) -> Policy:
        """Whole chunks for many episodes at once, or else `select_action` on one at a time."""
        policy, history = self.of_frames(), self.config.n_obs_steps
        stacks = isinstance(policy, _Diffusion) and history > 1
        return WithHistory(policy, history) if stacks else policy

    def of_frames(self) -> Policy:
        """The same, but to be given its history."""
        if self.config.type == "diffusion":
            return _Diffusion(self)
        with suppress(ValueError):  # its way to say that a chunk depends on more than one frame
            if self.config.type == "act" or self.network.chunk_inference_spec():
                return _Chunks(self)
        bind_relative_anchor(self.network, self._before)
        return Resettable(_StepByStep(self))


class _StepByStep:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded, self.reset = loaded, loaded.reset

    @torch.no_grad()
    def __call__(self, obs: Any) -> torch.Tensor:
        loaded = self._loaded
        with loaded.inference():
            return loaded.after(loaded.network.select_action(loaded.prepared(obs))).float()


class _Chunks:
    """`predict_action_chunk`, which unlike `select_action` keeps no queue."""

    batched = True

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        size = 4 * loaded.config.n_obs_steps * sum(map(np.prod, loaded.features.values()))
        self._rows = int(np.clip(_BLOCK_BYTES // size, 1, _MOST_ROWS))

    def start(self, n: int, rng: np.random.Generator) -> Any:
        return None

    @torch.no_grad()
    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        blocks = [slice(at, at + self._rows) for at in range(0, count(obs), self._rows)]
        with self._loaded.inference():
            chunks = [
                self._loaded.after(self._predict(indexed(obs, rows), memory and memory[rows]))
                for rows in blocks
            ]
        return torch.cat(chunks).float().numpy(), memory

    def _predict(self, obs: Any, memory: Any) -> torch.Tensor:
        return self._loaded.network.predict_action_chunk(self._loaded.prepared(obs))


class _Diffusion(_Chunks):
    """Each episode has its own generator, so its draws do not depend on the others in a batch."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        config = loaded.config
        # All that it predicts. The executor decides how much of that runs.
        config.n_action_steps = config.horizon - config.n_obs_steps + 1

    def start(self, n: int, rng: np.random.Generator) -> list[torch.Generator]:
        return [torch.Generator().manual_seed(int(seed)) for seed in rng.integers(2**63, size=n)]

    def _predict(self, obs: Any, memory: list[torch.Generator]) -> torch.Tensor:
        config, network = self._loaded.config, self._loaded.network
        frames = [self._loaded.prepared(one) for one in _oldest_first(obs, config.n_obs_steps)]
        batch = {key: torch.stack([one[key] for one in frames], 1) for key in config.input_features}
        shape = (config.horizon, *self._loaded.features[ACTION])
        noise = torch.stack([torch.randn(shape, generator=one) for one in memory])
        # The policy has no way to pass generators on to its scheduler, which takes one a row.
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
