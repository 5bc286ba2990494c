"""LeRobot's ACT and Diffusion Policy as learners, at sizes that suit a CPU."""

import inspect
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_type_hints

from pydantic import PositiveInt

from gaingym.errors import InputError
from gaingym.learning import Job, reads_images
from gaingym.learning.job import Learner
from gaingym.policies.lerobot.checkpoint import require_lerobot

require_lerobot("Each of lerobot-act and lerobot-diffusion")

from lerobot.configs import PreTrainedConfig  # noqa: E402
from lerobot.policies import ACTConfig, DiffusionConfig  # noqa: E402

from gaingym_baselines.lerobot_trainer import fit  # noqa: E402

# No backbone is downloaded unless it is asked for.
ACT: dict[str, Any] = {
    "dim_model": 64,
    "n_heads": 4,
    "dim_feedforward": 256,
    "n_encoder_layers": 1,
    "n_vae_encoder_layers": 1,
    "latent_dim": 8,
    "dropout": 0.0,
    "optimizer_lr": 2e-3,
    "optimizer_lr_backbone": 1e-4,
    "pretrained_backbone_weights": None,
}
DIFFUSION: dict[str, Any] = {
    "down_dims": (32, 64),
    "kernel_size": 3,
    "diffusion_step_embed_dim": 32,
    "noise_scheduler_type": "DDIM",
    "num_inference_steps": 10,
    "prediction_type": "sample",
    "clip_sample": False,
    "optimizer_lr": 3e-3,
    "scheduler_warmup_steps": 50,
    "pretrained_backbone_weights": None,
    "use_group_norm": True,
}
_ALIASES = {"n_obs_steps": "history", "temporal_ensemble_coeff": "ensemble"}


def _configurable(config: type, defaults: dict[str, Any], **same: str) -> Callable[[Any], Learner]:
    """Give a learner the fields of a LeRobot configuration as settings, in place of `**config`.

    `same` maps a field to the setting of gaingym's that decides it.
    """

    def decorate(learner: Any) -> Learner:
        learner.aliases = _ALIASES | same
        excluded = {field.name for field in fields(PreTrainedConfig)}
        excluded |= {"normalization_mapping", *learner.aliases}
        hints = get_type_hints(config)
        parameters = list(inspect.signature(learner).parameters.values())[:-1]  # less `**config`
        for field in fields(config):
            if field.name in excluded:
                continue
            default = defaults.get(field.name, field.default)
            parameters.append(
                inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default)
            )
            learner.__annotations__[field.name] = hints[field.name]
        learner.__signature__ = inspect.Signature(parameters)
        return reads_images(learner)

    return decorate


@_configurable(ACTConfig, ACT, chunk_size="chunk", n_action_steps="execute")
def train_act(
    job: Job,
    batches: PositiveInt = 3000,
    batch_size: PositiveInt | None = None,
    chunk: PositiveInt = 16,
    **config: Any,
) -> Any:
    """Train LeRobot's ACT on the demonstrations, in `batches` gradient steps."""
    options = ACT | config | {"chunk_size": chunk, "n_action_steps": chunk}
    return fit(job, "act", options, chunk, batches, batch_size)


@_configurable(DiffusionConfig, DIFFUSION, n_action_steps="chunk")
def train_diffusion(
    job: Job,
    batches: PositiveInt = 3000,
    batch_size: PositiveInt | None = None,
    chunk: PositiveInt = 8,
    history: PositiveInt = 1,
    **config: Any,
) -> Any:
    """Train LeRobot's Diffusion Policy. `horizon` defaults to the shortest that fits a chunk."""
    job.stack(history)
    options: dict[str, Any] = DIFFUSION | config | {"n_obs_steps": history, "n_action_steps": chunk}
    needed, unit = chunk + history - 1, 2 ** len(options["down_dims"])
    if options.setdefault("horizon", math.ceil(needed / unit) * unit) < needed:
        raise InputError(f"A chunk of {chunk} with history {history} needs a horizon of {needed}.")
    return job.with_history(fit(job, "diffusion", options, chunk, batches, batch_size))
