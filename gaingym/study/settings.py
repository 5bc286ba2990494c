"""The settings of an experiment. Command flags and the keys of a study file are these fields."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import ConfigDict

from gaingym.checks import Array, choice, number, positive, whole
from gaingym.envs.observer import INPUTS
from gaingym.envs.settings import Execution, Shared, checked, overlay_stored, plain
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.learning.job import MOST_HISTORY
from gaingym.measure.measures import MEASURES
from gaingym.policies.operator import OperatorSettings
from gaingym.sim.arm import load_arm
from gaingym.sim.disturbances import USUAL_SIZE, usual_size
from gaingym.sim.mjcf import Source
from gaingym.tasks.loading import find_task

STUDY_KEYS = (
    "name",
    "description",
    "learners",
    "seeds",
    "confirm",
    "workers",
    "out",
    "advise",
    "current",
)
PATH_KEYS = ("arm", "servo", "reference", "dataset")
DEMO_KEYS = ("demo_gust", *OperatorSettings.model_fields)
_MOST_GUST = 1e6
_SHIPPED_TASKS_OWN = ("posts", "radius", "steps", "reference", "reference_hz")


class RunSettings(Execution, Shared):
    """The environment, its gust, and how a policy is run in it."""

    model_config = ConfigDict(extra="allow")

    gust_kind: Annotated[str, checked(choice, USUAL_SIZE)] = "torque"
    """torque (N·m), velocity (rad/s), wind (N) or action (the command's unit)."""
    gust: Annotated[float | None, checked(number, 0, _MOST_GUST, off="")] = None
    """The gust's size. Default: 1.5 N·m, 0.05 rad/s, 3 N or 0.01, scaled to the arm."""
    correlation_time: Annotated[float | None, checked(number, 0, 1e6, off="")] = None
    """The gust's correlation time in seconds. Default: white noise."""
    posts: Annotated[int | None, checked(whole, 1, 10**9, off="")] = None
    """Slalom: 1 to 6 posts. Default: 5."""
    radius: Annotated[float | None, checked(number, off="")] = None
    """Track: the tube's radius in rad. Default: 0.3."""
    steps: Annotated[int | None, checked(whole, 1, 10**9, off="")] = None
    """Track: the horizon in steps. Default: 50, or the length of the reference."""
    reference: str | None = None
    """Track: a .npy file of joint positions, shape (steps + 1, joints)."""
    reference_hz: Annotated[float | None, checked(positive, off="")] = None
    """Track: the rate in Hz of the reference's rows and of steps. Default: control_hz."""

    @property
    def task_arguments(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in _SHIPPED_TASKS_OWN}
        return {k: v for k, v in arguments.items() if v is not None} | super().task_arguments

    @classmethod
    def reserved(cls) -> set[str]:
        columns = {*MEASURES, "learner", "seed", "missing", "error", "policy", "grid", "cause"}
        columns.update(STUDY_KEYS)
        return (super().reserved() | columns | Settings.model_fields.keys()) - {*_SHIPPED_TASKS_OWN}

    def gust_size(self, arm: Source | None = None) -> float:
        """`gust`, or the default for its kind on this arm. `arm` may be already loaded."""
        if self.gust is not None:
            return self.gust
        gripper = find_task(self.task).uses_gripper
        return usual_size(self.gust_kind, load_arm(arm or self.arm, self.tip, self.joints, gripper))

    def setup(self, gust: float | None = None, **replacing: Any) -> Setup:
        """The environment under a gust of this size. Default: the `gust` setting.

        `replacing` gives arguments that are already loaded, such as an `MjSpec` for `arm`.
        """
        shared = self.plain([*Shared.model_fields, *Execution.model_fields])
        arguments = {k: v for k, v in shared.items() if v is not None} | self.task_arguments
        if self.reference is not None and "reference" not in replacing:
            arguments["reference"] = read_reference(self.reference)
        size = self.gust_size(replacing.get("arm")) if gust is None else gust
        gusts = [{"kind": self.gust_kind, "std": size, "correlation_time": self.correlation_time}]
        arguments |= {"disturbances": gusts if size else [], **replacing}
        return Setup(arguments.pop("task"), arguments)


class Settings(OperatorSettings, RunSettings):
    """`RunSettings`, with the training data and the number of test episodes."""

    model_config = ConfigDict(extra="allow")
    also_valid: ClassVar[tuple[str, ...]] = (*STUDY_KEYS, "learner", "grid")

    natural_frequency: Annotated[float | None, checked(number, 1e-3, 1e6, off="")] = None
    """In rad/s, instead of kp: a joint's Kp is its inertia at the start pose times this squared."""
    demos: Annotated[int, checked(whole, 1, 10**6)] = 20
    """Demonstrations to learn from."""
    demo_gust: Annotated[float, checked(number, 0, _MOST_GUST)] = 0.0
    """The gust's size while the demonstrations are recorded."""
    dataset: str | None = None
    """Learn from this recorded dataset instead of new demonstrations."""
    label_budget: Annotated[int | None, checked(whole, 10, 10**7, off="")] = None
    """Give every learner this many expert labels, however many episodes that takes."""
    inputs: Annotated[str, checked(choice, INPUTS)] = "positions"
    """A policy's inputs besides the task's goal: positions, positions+velocities or all."""
    history: Annotated[int, checked(whole, 1, MOST_HISTORY)] = 1
    """Frames of observation history that a policy reads."""
    chunk: Annotated[int | None, checked(whole, 1, 10_000, off="")] = None
    """The length of a policy's action chunks. Default: the learner's own."""
    episodes: Annotated[int, checked(whole, 1, 10**6)] = 200
    """Test episodes per seed."""


_NOT_OF_TRAINING = {*RunSettings.model_fields, "natural_frequency", "episodes"}
TRAINING_KEYS = tuple(key for key in Settings.model_fields if key not in _NOT_OF_TRAINING)
POLICY_KEYS = (*TRAINING_KEYS, *Execution.model_fields)
"""The settings that may differ between learners that are compared with each other."""


def as_trained(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a policy stores, overridden by the `given` ones."""
    if remembered:
        remembered = {"cameras": None, **remembered}
    for key in ("task", "action_mode", "cameras", "image_size"):
        if key in remembered and plain(given.get(key, remembered[key])) != remembered[key]:
            raise InputError(f"The policy was trained with {key} = {remembered[key]!r}.")
    # The policy stores the Kd that its damping ratio gave.
    dropped = {"damping_ratio"}
    if remembered.get("task") == "track" and "reference" not in given:
        # At another control rate the policy must still follow the motion that it learned.
        rate = remembered.get("reference_hz") or remembered.get("control_hz")
        remembered = {**remembered, "reference_hz": rate}
    elif "reference" in given:
        dropped |= {"steps", "reference_hz"}
    if given.get("gust_kind", remembered.get("gust_kind")) != remembered.get("gust_kind"):
        dropped |= {"gust", "demo_gust"}  # their sizes are in another unit
    if given.keys() & {"execute", "ensemble"}:
        dropped |= {"execute", "ensemble"}
    kept = {k: v for k, v in remembered.items() if v is not None and k not in dropped}
    return overlay_stored(kept, given)


def read_reference(path: str) -> Array:
    """Joint positions from a .npy file, or those that a dataset of Track followed."""
    if Path(path).is_dir():
        from gaingym.data import read

        if (poses := read(path).metadata.env_kwargs.get("reference")) is None:
            raise InputError(f"{path} was not recorded with a reference.")
        return np.asarray(poses, dtype=float)
    try:
        return np.asarray(np.load(path, allow_pickle=False), dtype=float)
    except (ValueError, TypeError, EOFError):
        raise InputError(f"{path} is not a .npy file of numbers.") from None
