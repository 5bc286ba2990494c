"""Read the files of a LeRobot checkpoint. This runs no code from them, and needs no torch."""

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

Features = Mapping[str, tuple[int, ...]]
"""Shapes, by LeRobot's feature names."""


def require_lerobot(need: str) -> None:
    """Raise unless LeRobot is installed. `need` names what needs it, for the message."""
    if sys.version_info < (3, 12):
        raise MissingDependencyError(
            f"{need} needs LeRobot, which needs Python 3.12 or later; this is "
            f"{sys.version.split()[0]}. In a new environment of Python 3.12, and in gaingym's "
            "folder, run: pip install '.[lerobot]'"
        )
    if getattr(find_spec("lerobot"), "origin", None) is None:  # a plain folder has no origin
        raise missing_extra(f"{need} needs LeRobot", "lerobot")


def dataset_folders(dataset: Mapping[str, Any], near: Path) -> list[Path]:
    """The folders that may hold a training run's dataset.

    Args:
        dataset: the `dataset` section of the run's configuration.
        near: a path that the run wrote.
    """
    root = dataset.get("root")
    if root is None:
        folders = hub.cached_folders(dataset.get("repo_id") or "")
    else:
        # A relative root starts at the run's working directory, which is likely a parent of `near`.
        folders = [Path(root), *(parent / root for parent in near.resolve().parents)]
    return [folder / (dataset.get("subfolder") or "") for folder in folders]


@dataclass(frozen=True)
class Checkpoint:
    """A `pretrained_model` folder."""

    folder: Path

    @classmethod
    def find(cls, source: str | Path) -> "Checkpoint | None":
        """The checkpoint at or just under a path. For a whole training run, the last checkpoint."""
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
        config = self._json("config.json")
        if not all(config.get(key) for key in ("type", "input_features", "output_features")):
            raise InputError(f"{self.folder / 'config.json'} does not describe a LeRobot policy.")
        return config

    def _preprocessor_step(self, kind: str) -> dict[str, Any]:
        """The step with this registry name, or an empty dict."""
        steps = self._json(_PREPROCESSOR).get("steps", ())
        return next((step for step in steps if step.get("registry_name") == kind), {})

    @cached_property
    def features(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input, under its name in the training dataset, and of the action.

        An image of any size has the shape (3,).
        """
        rename_step = self._preprocessor_step("rename_observations_processor")
        rename_map = rename_step.get("config", {}).get("rename_map") or {}
        original_names = {new: old for old, new in rename_map.items()}
        inputs, outputs = self._shapes("input_features"), self._shapes("output_features")
        if self.config.get("pretrained_path") and self.statistics:
            inputs = self._fine_tuned_inputs(inputs)
        return {
            original_names.get(name, name): shape
            for name, shape in (inputs | outputs).items()
            if not name.startswith(f"{IMAGES}empty_camera_")
        }

    def _shapes(self, section: str) -> dict[str, tuple[int, ...]]:
        return {name: tuple(feature["shape"]) for name, feature in self.config[section].items()}

    def _fine_tuned_inputs(self, base: Features) -> dict[str, tuple[int, ...]]:
        """A fine-tuned checkpoint lists its base's inputs, so its statistics give the real ones."""
        with_statistics = [name for name in base if f"{name}.mean" in self.statistics]
        cameras = [name for name in with_statistics if name.startswith(IMAGES)]
        if not cameras:
            cameras = [name for name in base if name.startswith(IMAGES)]
        vectors = {
            name: self.statistics[f"{name}.mean"].shape
            for name in with_statistics
            if not name.startswith(IMAGES)
        }
        return vectors | {name: base[name][:1] for name in cameras}

    def lacking(self, offered: Features) -> list[str]:
        """The checkpoint's features that `offered` does not have, or has in another shape."""
        needed = self.features.items()
        return [name for name, shape in needed if offered.get(name, ())[: len(shape)] != shape]

    @property
    def cameras(self) -> dict[str, tuple[int, ...]]:
        """The height and width of each camera that the policy reads, or () for any size."""
        return {
            name.removeprefix(IMAGES): shape[1:]
            for name, shape in self.features.items()
            if name.startswith(IMAGES)
        }

    @property
    def execution(self) -> dict[str, Any]:
        """The executor's settings that reproduce LeRobot's `select_action`."""
        if (ensemble := self.config.get("temporal_ensemble_coeff")) is not None:
            return {"ensemble": ensemble}
        return {"execute": self.config.get("n_action_steps")}

    @cached_property
    def statistics(self) -> dict[str, Array]:
        """The training dataset's statistics, under keys such as `action.mean`. May be empty."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        if (name := self._preprocessor_step("normalizer_processor").get("state_file")) is None:
            return {}
        try:
            return load_file(self.folder / Path(name).name)
        except (FileNotFoundError, SafetensorError):
            raise InputError(f"{self.folder / name} is missing or damaged.") from None

    def widened(self, span: tuple[Array, Array]) -> tuple[Array, Array]:
        """A range of commands, widened to include every command in the training data."""
        low = self.statistics.get(f"{ACTION}.min", np.empty(0))
        high = self.statistics.get(f"{ACTION}.max", np.empty(0))
        if low.shape != span[0].shape:
            return span
        return np.minimum(span[0], low), np.maximum(span[1], high)

    @cached_property
    def _dataset_config(self) -> dict[str, Any]:
        """The `dataset` section of the training configuration, or an empty dict."""
        if not (self.folder / "train_config.json").exists():
            return {}
        return self._json("train_config.json").get("dataset") or {}

    def dataset_folders(self) -> list[Path]:
        return dataset_folders(self._dataset_config, self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        """The training settings, if one of gaingym's learners trained the policy."""
        if not (self.folder / SETTINGS).exists():
            return {}
        stored = self._json(SETTINGS)
        check_version(self.folder / SETTINGS, stored.get("version"), 1)
        return stored["settings"]

    def trained_episodes(self, tasks: Sequence[str]) -> list[int]:
        """The training episodes, given the first task of each episode of the dataset."""
        dataset = self._dataset_config
        excluded = set(dataset.get("exclude_episodes") or ())
        by_task = defaultdict(list)
        for episode in dataset.get("episodes") or range(len(tasks)):
            if 0 <= episode < len(tasks) and episode not in excluded:
                by_task[tasks[episode]].append(episode)
        # LeRobot holds out the last episodes of each task.
        eval_split = dataset.get("eval_split") or 0.0
        trained = []
        for episodes in by_task.values():
            held_out = math.ceil(len(episodes) * eval_split)
            trained += episodes[: len(episodes) - held_out]
        return sorted(trained)
