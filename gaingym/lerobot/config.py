"""`--env.type=gaingym`."""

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
from gaingym.policies.spec import PolicySpec, controller_of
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
    """A task in the setting that `gaingym evaluate` would choose, given the same flags.

    What is not given comes from the dataset that is being trained on, or that the checkpoint was.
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
        # Now, so that a mistake does not wait for a training's first evaluation.
        self._settings = self._resolved()

    def sim_settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._settings)

    def _given(self) -> dict[str, Any]:
        if None not in (self.fps, self.control_hz) and self.fps != self.control_hz:
            raise InputError("env.fps and env.control_hz are one setting. Give one of them.")
        names = {one.name for one in fields(self)} & RunSettings.model_fields.keys()
        values = {name: getattr(self, name) for name in names}
        values["control_hz"] = self.control_hz or self.fps
        if executor := self.set.keys() & Execution.model_fields.keys():
            raise InputError(f"LeRobot runs the policy here, so {min(executor)} cannot be set.")
        return {name: value for name, value in values.items() if value is not None} | self.set

    def _resolved(self) -> dict[str, Any]:
        given, dataset = self._given(), Path(self.trained_on) if self.trained_on else None
        places, checkpoint = _training_data(), None
        if places is None:
            checkpoint = Checkpoint.find(parser.get_path_arg("policy") or "")
        if checkpoint is not None:
            spec = with_its_dataset(read_spec(checkpoint.folder), given, dataset)
        else:
            spec = PolicySpec(source="The policy in training", load=_not_loaded)
            dataset = dataset or next((p for p in places or () if (p / "meta").is_dir()), None)
            spec = spec if dataset is None else with_dataset(spec, dataset, given)
        cell = cell_for(spec, given)
        say(f"gaingym: {origin(spec, cell.settings, controller_of(spec.settings))}")
        core, limits = cell.setup().core(), action_range(spec, cell, given, {})[0]
        if checkpoint is not None:
            check_fit(checkpoint, core)
            limits = checkpoint.widened(limits)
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
            "fps": round(cell.settings.control_hz),  # its video writer takes no fraction
            "control_mode": "position" if core.mode.name == "absolute" else "delta",
            "kwargs": {"gym_id": FOR_LEROBOT, "gym_kwargs": arguments},
        }


def _not_loaded(*_: Any) -> Any:
    raise InputError("LeRobot loads and runs the policy here.")


def _training_data() -> list[Path] | None:
    """Where the dataset may lie that this process trains on, or None if it does not train."""
    dataset: dict[str, Any] = {}
    config = Path(parser.parse_arg("config_path") or "")
    config = config / "train_config.json" if config.name and config.is_dir() else config
    if config.is_file():
        dataset = (yaml.safe_load(config.read_bytes()) or {}).get("dataset") or {}
    dataset |= {
        key: value for key in ("root", "repo_id") if (value := parser.parse_arg(f"dataset.{key}"))
    }
    return dataset_folders(dataset, config) if dataset else None
