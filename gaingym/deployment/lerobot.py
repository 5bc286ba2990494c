"""The setting that a LeRobot checkpoint was trained for, which only its dataset can tell."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data.folders import SIDECAR, read_json
from gaingym.data.logs.columns import Columns
from gaingym.data.sidecar import controller_settings, read_controller
from gaingym.envs.cameras import OURS
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import ACTION, STATE
from gaingym.policies.spec import PolicySpec
from gaingym.policies.trained import TrainingData
from gaingym.sim import mjcf
from gaingym.study import from_dataset

_MODES = {
    "tip_x.delta": "tip",
    ".target": "absolute",
    ".pos": "absolute",
    ".delta": "delta",
    ".vel": "velocity",
}
"""By the end of an action's first name."""


def with_dataset(spec: PolicySpec, dataset: Path, given: Mapping[str, Any]) -> PolicySpec:
    """A LeRobot policy's spec, with what the dataset that it is trained on states."""
    from gaingym.data.formats.lerobot.folder import Folder
    from gaingym.data.formats.lerobot.reading import read_lerobot

    episodes = None
    if (dataset / SIDECAR).exists():
        episodes = read_lerobot(dataset, Columns())
    if episodes is None or episodes.metadata.task is None:
        info = read_json(dataset, "meta/info.json")
        names = info.get("features", {}).get(ACTION, {}).get("names")
        first = str(names[0]) if isinstance(names, list) and names else ""
        controller = read_controller(dataset) if episodes is None else episodes.metadata.env_kwargs
        stated = controller_settings(controller, dataset) | {"control_hz": info.get("fps")}
        if modes := [mode for ending, mode in _MODES.items() if first.endswith(ending)]:
            stated["action_mode"] = modes[0]
        return replace(spec, settings={**stated, **spec.settings}, dataset=dataset)
    stated = from_dataset.settings_of(episodes.metadata, given, str(dataset))
    seen = from_dataset.seen(episodes)
    if spec.checkpoint is not None:
        tasks = Folder(dataset).task_of_each_episode()
        episodes = episodes.select(spec.checkpoint.trained_episodes(tasks))
    widths = episodes.metadata.bandwidths
    columns = np.array(list(widths))
    frames = episodes.stacked("observations")[:, columns]
    return replace(
        spec,
        settings={**stated, "demos": len(episodes), **spec.settings},
        seen=seen,
        data=TrainingData(frames, columns, np.array(list(widths.values()))),
        dataset=dataset,
    )


def with_its_dataset(spec: PolicySpec, given: Mapping[str, Any], moved: Path | None) -> PolicySpec:
    """A checkpoint's whole spec. `moved` is where its dataset now lies, if the user says."""
    checkpoint = spec.checkpoint
    if checkpoint is None and moved is not None:
        raise InputError(f"--trained-on is for a LeRobot checkpoint, and {spec.source} is none.")
    if checkpoint is None or spec.is_ours:
        return spec
    places = checkpoint.dataset_folders() if moved is None else [moved]
    found = next((place for place in places if was_trained_on(checkpoint, place)), None)
    if found is not None:
        spec = with_dataset(spec, found, given)
    elif moved is not None:
        raise InputError(
            f"{checkpoint.folder} was not trained on {moved}: the statistics in its "
            "meta/stats.json are missing, or are not the checkpoint's."
        )
    cameras = _cameras(checkpoint, {**spec.settings, **given})
    return replace(spec, settings={**spec.settings, **cameras})


def was_trained_on(checkpoint: Checkpoint, dataset: Path) -> bool:
    """Whether the checkpoint keeps this dataset's statistics. A folder may be recorded anew."""
    kept = checkpoint.statistics
    with suppress(InputError, OSError, KeyError, ValueError):
        stated = read_json(dataset, "meta/stats.json")
        return all(
            np.allclose(stated[name][figure], kept[f"{name}.{figure}"], rtol=1e-4, atol=1e-7)
            for name in (STATE, ACTION)
            for figure in ("mean", "std")
        )
    return False


def _cameras(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it reads, as far as the arm has them. A lack is reported with all the features."""
    known, arm = set(OURS), settings.get("arm")
    if arm is not None and checkpoint.cameras:
        known |= {camera.name for camera in mjcf.read_spec(arm)[0].cameras}
    sizes = {name: size for name, size in checkpoint.cameras.items() if name in known}
    # A fine-tuned checkpoint states no size, so that of its dataset or of the user stays.
    size = next(iter(sizes.values()), (96, 96))
    return {"cameras": list(sizes) or None} | ({"image_size": list(size)} if size else {})
