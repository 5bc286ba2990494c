"""What the files of a LeRobot checkpoint say. Reading them runs nothing, and needs no torch."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, MissingDependencyError, missing_extra
from gaingym.files import check_version, read_object
from gaingym.policies.lerobot import hub
from gaingym.policies.lerobot.keys import ACTION, IMAGES

SETTINGS = "gaingym_settings.json"
_PREPROCESSOR = "policy_preprocessor.json"


def require_lerobot(need: str) -> None:
    """Say what to install, unless LeRobot is here. `need` is what needs it."""
    if sys.version_info < (3, 12):
        raise MissingDependencyError(
            f"{need} needs LeRobot, which needs Python 3.12 or later; this is "
            f"{sys.version.split()[0]}. In a new environment of Python 3.12, and in gaingym's "
            "folder, run: pip install '.[lerobot]'"
        )
    if getattr(find_spec("lerobot"), "origin", None) is None:  # a mere folder has none
        raise missing_extra(f"{need} needs LeRobot", "lerobot")


def dataset_folders(dataset: Mapping[str, Any], near: Path) -> list[Path]:
    """Where a training's `dataset` may lie, if the training wrote the folder `near`."""
    places = hub.cached_folders(dataset.get("repo_id") or "")
    if (root := dataset.get("root")) is not None:
        # A relative path counts from wherever the training ran, which is likely above there.
        places = [Path(root), *(above / root for above in near.resolve().parents)]
    return [place / (dataset.get("subfolder") or "") for place in places]


@dataclass(frozen=True)
class Checkpoint:
    """A `pretrained_model` folder."""

    folder: Path

    @classmethod
    def find(cls, source: str | Path) -> "Checkpoint | None":
        """The checkpoint at or just under a path; for a whole training run, its last."""
        for inner in ("", "pretrained_model", "checkpoints/last/pretrained_model"):
            if Path(source, inner, "config.json").is_file():
                return cls(Path(source, inner))
        return None

    def _json(self, name: str) -> dict[str, Any]:
        if not (self.folder / name).exists():
            raise InputError(
                f"{self.folder} lacks {name}. Copy the whole pretrained_model folder or, if an old "
                "LeRobot wrote it, run lerobot.processor.migrate_policy_normalization on it."
            )
        return read_object(self.folder / name)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The policy's configuration."""
        config = self._json("config.json")
        if not all(config.get(key) for key in ("type", "input_features", "output_features")):
            raise InputError(f"{self.folder / 'config.json'} does not describe a LeRobot policy.")
        return config

    def _step(self, kind: str) -> dict[str, Any]:
        steps = self._json(_PREPROCESSOR).get("steps", ())
        return next((step for step in steps if step.get("registry_name") == kind), {})

    @cached_property
    def features(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input, under the name that its dataset gave it, and of the action.

        An image of any size has the shape (3,).
        """
        renamed = self._step("rename_observations_processor").get("config", {}).get("rename_map")
        original = {new: old for old, new in (renamed or {}).items()}
        inputs, outputs = (
            {name: tuple(feature["shape"]) for name, feature in self.config[part].items()}
            for part in ("input_features", "output_features")
        )
        if self.config.get("pretrained_path") and self.statistics:
            inputs = self._fine_tuned_on(inputs)
        return {
            original.get(name, name): shape
            for name, shape in (inputs | outputs).items()
            if not name.startswith(f"{IMAGES}empty_camera_")
        }

    def _fine_tuned_on(self, inputs: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Its `inputs` are still those of its base, but its statistics are its own dataset's."""
        means = {name: self.statistics.get(f"{name}.mean") for name in inputs}
        cameras = [name for name in inputs if name.startswith(IMAGES)]
        seen = [name for name in cameras if means[name] is not None] or cameras
        vectors = {
            k: mean.shape for k, mean in means.items() if mean is not None and k not in cameras
        }
        return vectors | {name: inputs[name][:1] for name in seen}

    def lacking(self, offered: Mapping[str, tuple[int, ...]]) -> list[str]:
        """Those of its features that are not among the `offered` ones, with the same shape."""
        wanted = self.features.items()
        return [name for name, shape in wanted if offered.get(name, ())[: len(shape)] != shape]

    @property
    def cameras(self) -> dict[str, tuple[int, ...]]:
        """The height and width of each camera that it reads; nothing if any size will do."""
        images = {k: shape for k, shape in self.features.items() if k.startswith(IMAGES)}
        return {name.removeprefix(IMAGES): shape[1:] for name, shape in images.items()}

    @property
    def execution(self) -> dict[str, Any]:
        """The executor's settings under which it runs as `select_action` would."""
        if (ensemble := self.config.get("temporal_ensemble_coeff")) is not None:
            return {"ensemble": ensemble}
        return {"execute": self.config.get("n_action_steps")}

    @cached_property
    def statistics(self) -> dict[str, Array]:
        """Those of its dataset, under keys such as `action.mean`; empty if it keeps none."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        if (name := self._step("normalizer_processor").get("state_file")) is None:
            return {}
        try:
            return load_file(self.folder / Path(name).name)
        except (FileNotFoundError, SafetensorError):
            raise InputError(f"{self.folder / name} is missing or damaged.") from None

    def widened(self, span: tuple[Array, Array]) -> tuple[Array, Array]:
        """A range of commands, widened to any that the checkpoint was shown."""
        low, high = (self.statistics.get(f"{ACTION}.{end}", np.empty(0)) for end in ("min", "max"))
        if low.shape != span[0].shape:
            return span
        return np.minimum(span[0], low), np.maximum(span[1], high)

    @cached_property
    def _training(self) -> dict[str, Any]:
        found = (self.folder / "train_config.json").exists()
        return self._json("train_config.json") if found else {}

    def dataset_folders(self) -> list[Path]:
        """The places where the dataset that it was trained on may lie."""
        return dataset_folders(self._training.get("dataset") or {}, self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that it was trained under, if one of our learners trained it."""
        if not (self.folder / SETTINGS).exists():
            return {}
        stored = self._json(SETTINGS)
        check_version(self.folder / SETTINGS, stored.get("version"), 1)
        return stored["settings"]

    def trained_episodes(self, tasks: Sequence[str]) -> list[int]:
        """Which episodes it was trained on, given the first task of each episode of its dataset."""
        dataset = self._training.get("dataset") or {}
        excluded, by_task = set(dataset.get("exclude_episodes") or ()), defaultdict(list)
        for episode in dataset.get("episodes") or range(len(tasks)):
            if 0 <= episode < len(tasks) and episode not in excluded:
                by_task[tasks[episode]].append(episode)
        # LeRobot holds out the last episodes of each task.
        share = dataset.get("eval_split") or 0.0
        kept = [own[: len(own) - math.ceil(len(own) * share)] for own in by_task.values()]
        return sorted(episode for own in kept for episode in own)
