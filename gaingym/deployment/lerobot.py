"""Complete a LeRobot checkpoint's spec with the training settings that its dataset records."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gaingym.data.folders import SIDECAR, read_json
from gaingym.data.logs.columns import Columns
from gaingym.data.sidecar import controller_settings, read_controller
from gaingym.envs.cameras import OURS
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import ACTION, STATE
from gaingym.policies.spec import PolicyMetadata, PolicySpec
from gaingym.policies.trained import TrainingData
from gaingym.sim import mjcf
from gaingym.study import from_dataset

Spec = TypeVar("Spec", bound=PolicyMetadata)

_ACTION_MODES = {
    "tip_x.delta": "tip",
    ".target": "absolute",
    ".pos": "absolute",
    ".delta": "delta",
    ".vel": "velocity",
}
"""The action mode, by the ending of the first name in a dataset's `action` feature."""


def with_dataset(spec: Spec, dataset: Path, given: Mapping[str, Any]) -> Spec:
    """Add what the training dataset records to a LeRobot policy's spec."""
    from gaingym.data.formats.lerobot.folder import Folder
    from gaingym.data.formats.lerobot.reading import read_lerobot

    if not (dataset / SIDECAR).exists():
        return _with_log(spec, dataset, read_controller(dataset))
    episodes = read_lerobot(dataset, Columns())
    if episodes.metadata.task is None:
        return _with_log(spec, dataset, episodes.metadata.env_kwargs)
    recorded = from_dataset.settings_of(episodes.metadata, given, str(dataset))
    seen = from_dataset.seen(episodes)
    if spec.checkpoint is not None:
        tasks = Folder(dataset).task_of_each_episode()
        episodes = episodes.select(spec.checkpoint.trained_episodes(tasks))
    episodes = episodes.demonstrations()
    length_scales = episodes.metadata.bandwidths
    columns = np.array(list(length_scales))
    frames = episodes.stacked("observations")[:, columns]
    return replace(
        spec,
        settings={**recorded, "demos": len(episodes), **spec.settings},
        seen=seen,
        data=TrainingData(frames, columns, np.array(list(length_scales.values()))),
        dataset=dataset,
    )


def _with_log(spec: Spec, dataset: Path, controller: Mapping[str, Any]) -> Spec:
    """A dataset of no gaingym task records at most a controller, a rate and an action mode."""
    info = read_json(dataset, "meta/info.json")
    recorded = controller_settings(controller, dataset) | {"control_hz": info.get("fps")}
    names = info.get("features", {}).get(ACTION, {}).get("names")
    if isinstance(names, list) and names:
        for ending, mode in _ACTION_MODES.items():
            if str(names[0]).endswith(ending):
                recorded["action_mode"] = mode
                break
    return replace(spec, settings={**recorded, **spec.settings}, dataset=dataset)


def with_its_dataset(spec: PolicySpec, given: Mapping[str, Any], moved: Path | None) -> PolicySpec:
    """Find a checkpoint's dataset, and complete the spec. Other specs are returned unchanged.

    Args:
        moved: the dataset's folder, if the user gave it with --trained-on.
    """
    checkpoint = spec.checkpoint
    if checkpoint is None and moved is not None:
        raise InputError(f"--trained-on is for a LeRobot checkpoint, and {spec.source} is not one.")
    if checkpoint is None or spec.is_ours:
        return spec
    folders = checkpoint.dataset_folders() if moved is None else [moved]
    dataset = next((folder for folder in folders if was_trained_on(checkpoint, folder)), None)
    if dataset is not None:
        spec = with_dataset(spec, dataset, given)
    elif moved is not None:
        raise InputError(
            f"{checkpoint.folder} was not trained on {moved}: the statistics in its "
            "meta/stats.json are missing, or are not the checkpoint's."
        )
    cameras = _camera_settings(checkpoint, {**spec.settings, **given})
    return replace(spec, settings={**spec.settings, **cameras})


def was_trained_on(checkpoint: Checkpoint, dataset: Path) -> bool:
    """Whether the checkpoint has this dataset's statistics. A path may since have been reused."""
    expected = checkpoint.statistics
    try:
        actual = read_json(dataset, "meta/stats.json")
        return all(
            np.allclose(actual[name][moment], expected[f"{name}.{moment}"], rtol=1e-4, atol=1e-7)
            for name in (STATE, ACTION)
            for moment in ("mean", "std")
        )
    except (InputError, OSError, KeyError, ValueError):
        return False


def _camera_settings(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The checkpoint's cameras that the scene has. `check_fit` later reports the missing ones."""
    available, arm = set(OURS), settings.get("arm")
    if arm is not None and checkpoint.cameras:
        available |= {camera.name for camera in mjcf.read_spec(arm)[0].cameras}
    sizes = {name: size for name, size in checkpoint.cameras.items() if name in available}
    if not sizes:
        return {"cameras": None, "image_size": [96, 96]}
    size = next(iter(sizes.values()))
    if not size:  # a fine-tuned checkpoint states none, so the dataset's or the user's applies
        return {"cameras": list(sizes)}
    return {"cameras": list(sizes), "image_size": list(size)}
