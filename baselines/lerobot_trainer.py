"""Train one of LeRobot's policies on a job's frames, with its own processors and optimiser."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.envs import preprocess_observation
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors

from gaingym.checks import Array
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE, PIXELS
from gaingym.errors import blamed
from gaingym.learning import Frames, Job
from gaingym.policies.lerobot.fit import features_of
from gaingym.policies.lerobot.keys import ACTION, IMAGES, REST, STATE
from gaingym.policies.lerobot.policy import best_device
from gaingym.policies.lerobot.stored import StoredCheckpoint
from gaingym.progress import SlowProgress

_UNREAD = 1e12  # a standard deviation that normalises a column to nothing
_KINDS = {STATE: FeatureType.STATE, REST: FeatureType.ENV, ACTION: FeatureType.ACTION}


def fit(
    job: Job, kind: str, options: dict[str, Any], chunk: int, batches: int, batch_size: int | None
) -> StoredCheckpoint:
    """A policy of LeRobot's type `kind`, whose configuration takes `options`."""
    batch_size = batch_size or (8 if job.core.cameras.names else 64)
    frames, features = job.demonstrations(), features_of(job.core)
    if frames.images and (job.columns % job.core.observer.width < job.core.mode.joints).all():
        del features[REST]
    typed = {k: PolicyFeature(_KINDS.get(k, FeatureType.VISUAL), v) for k, v in features.items()}
    with blamed(f"LeRobot's configuration of {kind}"):
        config = make_policy_config(
            kind,
            output_features={ACTION: typed.pop(ACTION)},
            input_features=typed,
            device=best_device(),
            push_to_hub=False,
            **options,
        )
        # A diffusion that clips its samples needs actions from −1 to 1.
        standardised = ["STATE", "ENV"]
        if not options.get("clip_sample"):
            standardised.append("ACTION")
        config.normalization_mapping |= dict.fromkeys(standardised, NormalizationMode.MEAN_STD)
        torch.manual_seed(int(job.rng.integers(2**31)))
        network = get_policy_class(kind)(config).to(config.device).train()
    labels = _labels(frames, config.action_delta_indices)
    # Diffusion passes its inputs straight through a Mish, which folds the negative ones over.
    statistics = _statistics(job, frames, labels, lift=2.0 if kind == "diffusion" else 0.0)
    preprocessor, postprocessor = make_pre_post_processors(config, dataset_stats=statistics)
    preset = config.get_optimizer_preset()
    optimizer = preset.build(network.get_optim_params())
    schedule: Any = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, batches)
    if (preset_schedule := config.get_scheduler_preset()) is not None:
        schedule = preset_schedule.build(optimizer, batches)
    input_rows = frames.earlier(job.history)[:, ::-1]
    if config.observation_delta_indices is None:
        input_rows = input_rows[:, 0]
    progress = SlowProgress()
    for step in range(batches):
        rows = job.rng.integers(len(frames), size=batch_size)
        batch = {k: v for k, v in _inputs(job, frames, input_rows[rows]).items() if k in features}
        batch[ACTION] = torch.tensor(labels[rows], dtype=torch.float32)
        # Past an episode's end its last command repeats, and that is learned as any other.
        batch["action_is_pad"] = torch.zeros(batch[ACTION].shape[:2], dtype=torch.bool)
        optimizer.zero_grad()
        network(preprocessor(batch))[0].backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), preset.grad_clip_norm)
        optimizer.step()
        schedule.step()
        progress("Training", step / batches)
    with tempfile.TemporaryDirectory() as folder:
        for part in (network, preprocessor, postprocessor):
            part.save_pretrained(folder)
        return StoredCheckpoint.of(Path(folder), chunk)


def _labels(frames: Frames, offsets: list[int]) -> Array:
    """The commands (M, len(offsets), n) at these consecutive steps from each frame."""
    past = frames.commands[frames.earlier(1 - offsets[0])[:, :0:-1]]
    return np.concatenate([past, frames.chunks(offsets[-1] + 1)], axis=1)


def _inputs(job: Job, frames: Frames, rows: Array) -> dict[str, torch.Tensor]:
    """LeRobot's inputs for `rows`, (B,) or (B, history)."""
    flat, joints = rows.ravel(), job.core.mode.joints
    vectors = frames.observations[flat, : job.core.observer.width]
    obs: dict[str, Any] = {
        AGENT_POS: vectors[:, :joints],
        ENVIRONMENT_STATE: vectors[:, joints:],
        PIXELS: {name: images[flat] for name, images in frames.images.items()},
    }
    return {
        name: tensor.unflatten(0, rows.shape)
        for name, tensor in preprocess_observation(obs).items()
    }


def _statistics(
    job: Job, frames: Frames, labels: Array, lift: float
) -> dict[str, dict[str, torch.Tensor]]:
    """Statistics that standardise the input columns to a mean of `lift`, and zero the others."""
    width, joints = job.core.observer.width, job.core.mode.joints
    vectors, newest = frames.observations[:, :width], job.columns < width
    read, spread = job.columns[newest], np.full(width, _UNREAD)
    spread[read] = np.maximum(vectors.std(axis=0)[read], job.bandwidth[newest])
    mean = vectors.mean(axis=0)
    mean[read] -= lift * spread[read]
    commands = labels.reshape(-1, labels.shape[-1])
    statistics = {
        STATE: {"mean": mean[:joints], "std": spread[:joints]},
        REST: {"mean": mean[joints:], "std": spread[joints:]},
        ACTION: _summary(commands),
    }
    for name, images in frames.images.items():
        pixels = images[:: len(images) // 200 + 1, ::4, ::4].reshape(-1, 3, 1, 1) / 255
        statistics[IMAGES + name] = _summary(pixels)
    return {
        name: {key: torch.tensor(value, dtype=torch.float32) for key, value in summary.items()}
        for name, summary in statistics.items()
    }


def _summary(values: Array) -> dict[str, Array]:
    summary = {name: getattr(values, name)(axis=0) for name in ("mean", "std", "min", "max")}
    return summary | {"std": np.maximum(summary["std"], 1e-4)}
