"""What is known of a policy from its file. Nothing here is a default or a guess."""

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
"""The settings that decide the action range."""


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """What every loader returns. None, or a missing key, is unknown.

    Attributes:
        source: the file, folder or `module:name`, as the user gave it.
        load: from the action range, and the environment if there is one, to the policy.
        output: `actions` in [−1, 1], which mean nothing without a range, or physical `commands`.
        action_range: the one that it was trained with.
        settings: those that it was trained under, such as the task, action mode, gains and rate.
        features: the task's features that it learned from, in order.
        digests: of the arm, servo and reference that `settings` name.
        seen: for each environment seed, how many first episodes it may have been trained on.
        data: the frames that it was trained on.
        wrapped: whether it may have been trained through wrappers that its file does not hold.
        checkpoint, dataset: a LeRobot policy's files, and the folder that it was trained on.
    """

    source: str
    load: Callable[[Range, Core | None], TrainedPolicy]
    output: str = "commands"
    action_range: Range | None = None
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
        """Whether one of gaingym's learners trained it."""
        return "inputs" in self.settings


def stored_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `PolicySpec` that the settings in a file of ours hold."""
    settings = with_stored_inference(stored)
    return {
        "features": settings.pop("features", None),
        "digests": settings.pop("digests", {}),
        "seen": dict(settings.pop("seen", ())),
        "settings": settings,
    }


def controller_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `CONTROLLER` that some settings have."""
    stated = {key: settings[key] for key in CONTROLLER if settings.get(key) is not None}
    return without_derived_gains(stated)
