"""The setting that a LeRobot checkpoint was trained for, which only its dataset can tell."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.analysis.pooling import describe
from gaingym.data.columns import Columns
from gaingym.data.episodes import Episodes
from gaingym.data.folders import SIDECAR, read_json
from gaingym.envs.cameras import OURS
from gaingym.envs.settings import without_derived_gains
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint, require_lerobot
from gaingym.policies.lerobot.fit import gives_targets
from gaingym.policies.lerobot.keys import ACTION, STATE
from gaingym.policies.trained import TrainingData
from gaingym.sim import mjcf
from gaingym.study import recorded
from gaingym.study.settings import Settings

_MODES = {
    "tip_x.delta": "tip",
    ".target": "absolute",
    ".pos": "absolute",
    ".delta": "delta",
    ".vel": "velocity",
}
"""By the end of an action's first name."""


@dataclass(frozen=True)
class Origin:
    """What is known of a checkpoint's training.

    Attributes:
        settings: as a policy of ours would remember them. They may be only a few.
        dataset, episodes: its folder, and the episodes that were trained on, without images.
    """

    settings: Mapping[str, Any]
    dataset: Path | None = None
    episodes: Episodes | None = None

    def note(self, settings: Settings) -> str:
        """Where the `settings` in which it is to run came from, in words."""
        if "task" in self.settings:
            trained = describe(controller_of(self.settings))
            found = "" if self.dataset is None else f"Its dataset is {self.dataset}. "
            kept = "its commands keep their physical meaning"
            return f"{found}It was trained with {trained}, and {kept}."
        taken = describe(settings.plain(("task", "arm", "action_mode", "control_hz", "delay")))
        why = f"{self.dataset} does not say how it was recorded"
        if self.dataset is None:
            why = "Its dataset has moved or changed (name the original with --trained-on)"
        return f"{why}, so it runs with {taken}, and the arm's own gains unless others are given."

    @property
    def data(self) -> TrainingData | None:
        """The frames from which to measure distance."""
        if self.episodes is None:
            return None
        widths = self.episodes.metadata.bandwidths
        columns = np.array(list(widths))
        frames = self.episodes.stacked("observations")[:, columns]
        return TrainingData(frames, columns, np.array(list(widths.values())))


def controller_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some settings that decide the action range."""
    keys = ("servo", "p_gain", "kp", "kd", "control_hz", "delay")
    return without_derived_gains(
        {key: settings[key] for key in keys if settings.get(key) is not None}
    )


def origin_of_dataset(dataset: Path, given: Mapping[str, Any]) -> Origin:
    """What a dataset says of any policy that is trained on it."""
    from gaingym.data.formats.lerobot import read_lerobot

    episodes = (
        read_lerobot(dataset, Columns(), images=False) if (dataset / SIDECAR).exists() else None
    )
    if episodes is None or episodes.metadata.task is None:
        info = read_json(dataset, "meta/info.json")
        names = info.get("features", {}).get(ACTION, {}).get("names")
        first = str(names[0]) if isinstance(names, list) and names else ""
        mode = next((mode for ending, mode in _MODES.items() if first.endswith(ending)), None)
        modes = {} if mode is None else {"action_mode": mode}
        return Origin({"control_hz": info.get("fps"), **modes}, dataset)
    settings = recorded.settings_of(episodes.metadata, given, str(dataset))
    settings |= {"seen": sorted(recorded.seen(episodes).items()), "demos": len(episodes)}
    return Origin(settings, dataset, episodes)


def origin_of(checkpoint: Checkpoint, given: Mapping[str, Any], dataset: Path | None) -> Origin:
    """The checkpoint's origin. `dataset` is where its dataset now lies, if the user says."""
    require_lerobot(str(checkpoint.folder))
    if own := checkpoint.settings:
        return Origin(own)
    places = checkpoint.dataset_folders() if dataset is None else [dataset]
    found = next((place for place in places if was_trained_on(checkpoint, place)), None)
    if found is None and dataset is not None:
        raise InputError(
            f"{checkpoint.folder} was not trained on {dataset}: the statistics in its "
            "meta/stats.json are missing, or are not the checkpoint's."
        )
    origin = Origin({}) if found is None else origin_of_dataset(found, given)
    settings, episodes = {**origin.settings, **checkpoint.execution}, origin.episodes
    if episodes is not None:
        episodes = episodes.select(checkpoint.trained_episodes(len(episodes)))
        settings["demos"] = len(episodes)
    elif "action_mode" not in {*settings, *given} and gives_targets(checkpoint):
        settings["action_mode"] = "absolute"
    return Origin(settings | _cameras(checkpoint, {**settings, **given}), found, episodes)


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
    return {
        "cameras": list(sizes) or None,
        "image_size": list(next(iter(sizes.values()), (96, 96))),
    }
