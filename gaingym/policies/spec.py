"""The record that every loader returns: what a policy's source declares, without any defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gaingym.envs.core import Core
from gaingym.envs.settings import with_stored_inference, without_derived_gains
from gaingym.policies.forms import Range
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.trained import TrainedPolicy, TrainingData

CONTROLLER = ("servo", "p_gain", "kp", "kd", "control_hz", "delay", "gravity_compensation")
"""The settings that determine the action range."""


@dataclass(frozen=True)
class LoadOptions:
    """What the user states about a policy's wrappers. See `load_policy`."""

    vec_normalize: str | Path | None = None
    frame_padding: str | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyMetadata:
    """What is known about a policy. None, or a missing key, means unknown.

    Attributes:
        source: the file, folder or `module:name` that the user gave.
        name: the policy's name in a report. Default: the last part of `source`.
        output: `actions` in [−1, 1], which need an action range, or physical `commands`.
        action_range: the range that the policy was trained with.
        command_size: n, for a policy that returns physical commands and so needs no range.
        settings: the training settings, such as the task, action mode, gains and rate.
        features: the task's features that the policy was trained on, in order.
        digests: hashes of the arm, servo and reference files that `settings` name.
        seen: for each environment seed, how many of its first episodes may be training data.
        data: the training frames.
        wrapped: whether training may have used wrappers that the file does not hold.
        checkpoint: a LeRobot policy's files.
        dataset: the folder of a LeRobot policy's training dataset.
    """

    source: str
    name: str | None = None
    output: str = "commands"
    action_range: Range | None = None
    command_size: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    features: list[str] | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    seen: Mapping[int, int] = field(default_factory=dict)
    data: TrainingData | None = None
    wrapped: bool = False
    checkpoint: Checkpoint | None = None
    dataset: Path | None = None

    @property
    def is_ours(self) -> bool:
        """Whether one of gaingym's learners trained the policy."""
        return "inputs" in self.settings


@dataclass(frozen=True, kw_only=True)
class PolicySpec(PolicyMetadata):
    """A policy's metadata, and the means to load the policy.

    Attributes:
        load: builds the policy from an action range, and the environment if there is one.
    """

    load: Callable[[Range, Core | None], TrainedPolicy]


def stored_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Split the settings that gaingym stored with a policy into fields of a `PolicySpec`."""
    settings = with_stored_inference(stored)
    return {
        "features": settings.pop("features", None),
        "digests": settings.pop("digests", {}),
        "seen": dict(settings.pop("seen", ())),
        "settings": settings,
    }


def controller_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `settings` that are in `CONTROLLER` and have a value."""
    stated = {key: settings[key] for key in CONTROLLER if settings.get(key) is not None}
    return without_derived_gains(stated)
