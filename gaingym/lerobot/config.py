"""The configuration behind LeRobot's `--env.type=gaingym`."""

import copy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from gaingym.deployment.deploy import action_range, cell_for, origin
from gaingym.deployment.lerobot import with_dataset, with_its_dataset
from gaingym.envs.settings import Execution, plain
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint, dataset_folders, require_lerobot
from gaingym.policies.lerobot.fit import check_fit
from gaingym.policies.loading import read_spec
from gaingym.policies.spec import PolicyMetadata, controller_of
from gaingym.progress import say
from gaingym.registry import FOR_LEROBOT
from gaingym.study.settings import RunSettings

require_lerobot("gaingym.lerobot")

import yaml  # noqa: E402
from lerobot.configs import parser  # noqa: E402
from lerobot.envs import EnvConfig  # noqa: E402


@EnvConfig.register_subclass("gaingym")
@dataclass
class GaingymEnvConfig(EnvConfig):
    """A task in the settings that `gaingym evaluate` would choose, given the same flags.

    Settings without a flag come from the training dataset of the run or of the checkpoint.
    """

    task: str | None = None
    fps: float | None = None  # the control rate
    arm: str | None = None
    kp: float | list[float] | None = None
    kd: float | list[float] | None = None
    damping_ratio: float | list[float] | None = None
    servo: str | None = None
    p_gain: float | list[float] | None = None
    control_hz: float | None = None  # the same as fps
    action_mode: str | None = None
    delay: float | None = None
    gust: float | None = None
    gust_kind: str | None = None
    posts: int | None = None
    set: dict[str, Any] = field(default_factory=dict)  # any other setting
    trained_on: str | None = None  # the dataset, if it has moved

    def __post_init__(self) -> None:
        # Resolved now, so that a mistake is reported before training, not at its first evaluation.
        self._settings = self._resolved()

    def sim_settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._settings)

    def _given(self) -> dict[str, Any]:
        if None not in (self.fps, self.control_hz) and self.fps != self.control_hz:
            raise InputError("env.fps and env.control_hz are one setting. Give one of them.")
        names = {flag.name for flag in fields(self)} & RunSettings.model_fields.keys()
        values = {name: getattr(self, name) for name in names}
        values["control_hz"] = self.control_hz or self.fps
        if executor_keys := self.set.keys() & Execution.model_fields.keys():
            raise InputError(
                f"LeRobot runs the policy here, so {min(executor_keys)} cannot be set."
            )
        return {name: value for name, value in values.items() if value is not None} | self.set

    def _policy_metadata(self, given: dict[str, Any]) -> PolicyMetadata:
        """What is known about the checkpoint being evaluated, or the policy being trained."""
        dataset = Path(self.trained_on) if self.trained_on else None
        folders = _training_dataset_folders()
        if folders is None:
            checkpoint = Checkpoint.find(parser.get_path_arg("policy") or "")
            if checkpoint is not None:
                return with_its_dataset(read_spec(checkpoint.folder), given, dataset)
        elif dataset is None:
            dataset = next((folder for folder in folders if (folder / "meta").is_dir()), None)
        metadata = PolicyMetadata(source="The policy in training")
        if dataset is None:
            return metadata
        return with_dataset(metadata, dataset, given)

    def _resolved(self) -> dict[str, Any]:
        given = self._given()
        metadata = self._policy_metadata(given)
        cell = cell_for(metadata, given)
        say(f"gaingym: {origin(metadata, cell.settings, controller_of(metadata.settings))}")
        core = cell.setup().core()
        limits, _ = action_range(metadata, cell, given, trained={})
        if metadata.checkpoint is not None:
            check_fit(metadata.checkpoint, core)
            limits = metadata.checkpoint.widened(limits)
        settings = cell.settings.plain([*RunSettings.model_fields, *cell.settings.task_arguments])
        if "servo" in cell.files:
            settings["servo"] = plain(cell.files["servo"].content)
        arguments = {
            "settings": settings,
            "limits": plain(limits),
            "seen": sorted(cell.seen.items()),
        }
        return {
            "type": "gym",
            "task": self.task or cell.settings.task,
            "fps": round(cell.settings.control_hz),  # LeRobot's video writer needs an integer
            "control_mode": "position" if core.mode.name == "absolute" else "delta",
            "kwargs": {"gym_id": FOR_LEROBOT, "gym_kwargs": arguments},
        }


def _training_dataset_folders() -> list[Path] | None:
    """The folders that may hold this process's training dataset, or None if it does not train."""
    dataset: dict[str, Any] = {}
    config = Path(parser.parse_arg("config_path") or "")
    if config.name and config.is_dir():
        config /= "train_config.json"
    if config.is_file():
        dataset = (yaml.safe_load(config.read_bytes()) or {}).get("dataset") or {}
    for key in ("root", "repo_id"):
        if value := parser.parse_arg(f"dataset.{key}"):
            dataset[key] = value
    return dataset_folders(dataset, config) if dataset else None
