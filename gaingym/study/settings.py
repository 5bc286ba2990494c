"""The settings of an experiment. Command flags and the keys of a study file are these fields."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from gaingym.checks import Array, number
from gaingym.envs.core import task_argument_names
from gaingym.envs.setup import Setup
from gaingym.errors import InputError, unknown_name
from gaingym.sim.arm import load_arm
from gaingym.sim.disturbances import USUAL_SIZE, usual_size
from gaingym.sim.mjcf import Source
from gaingym.tasks import TASKS

MOST_GUST = 1e6
STIFFNESS_KEYS, DAMPING_KEYS = ("kp", "natural_frequency"), ("kd", "damping_ratio")
GAIN_KEYS = (*STIFFNESS_KEYS, *DAMPING_KEYS)
_TASK_ARGUMENTS = ("posts", "radius", "steps", "reference", "reference_hz")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


PerJoint = Annotated[tuple[float, ...] | None, BeforeValidator(_listed)]


class EnvSettings(BaseModel):
    """The environment."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    task: str = "slalom"
    """slalom, track, reach or push."""
    arm: str = "planar2"
    """planar2, spatial7, mass, or the path of an MJCF file."""
    tip: str | None = None
    """The site or body that does the task; found from the model if not given."""
    joints: tuple[str, ...] | None = None
    """The joints to control, base first; found from the model if not given."""
    kp: PerJoint = None
    """N·m/rad, one number or one a joint; the model's own if not given."""
    kd: PerJoint = None
    """N·m·s/rad, one number or one a joint; the model's own if not given."""
    damping_ratio: PerJoint = None
    """Instead of kd, from each joint's inertia at the start pose."""
    control_hz: float = 20.0
    """Rate of new commands, from 1 to 1000."""
    action_mode: str = "delta"
    """delta, absolute or velocity."""
    delay: float = 0.0
    """Seconds from command to effect, at most 1."""
    gust_kind: str = "torque"
    """torque (N·m), velocity (rad/s), wind (N) or action (the command's unit)."""
    gust: float | None = None
    """The gust's size; if not given, 1.5 N·m, 0.05 rad/s, 3 N or 0.01, scaled to the arm."""
    correlation_time: float | None = None
    """Seconds over which the gust remembers itself; white noise if not given."""
    fixed_horizon: bool = False
    """Make endings absorbing for learners that step the environment themselves."""
    posts: int | None = None
    """Slalom: 1 to 6 posts; 5 if not given."""
    radius: float | None = None
    """Track: the tube's radius in rad; 0.3 if not given."""
    steps: int | None = None
    """Track: the horizon; 50, or the length of the reference, if not given."""
    reference: str | None = None
    """Track: a .npy file of joint positions, shape (steps + 1, joints)."""
    reference_hz: float | None = None
    """Track: the rate at which the reference's rows and steps count; control_hz if not given."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Settings from a mapping, with errors that name the key."""
        for key, value in values.items():
            if key not in cls.model_fields:
                raise unknown_name("setting", key, cls.model_fields)
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise InputError(f"{key} cannot be true or false.")
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None

    def gust_size(self, arm: Source | None = None) -> float:
        """`gust`, or the usual one for its kind on this arm, which may be given already loaded."""
        if self.gust_kind not in USUAL_SIZE:
            raise unknown_name("gust_kind", self.gust_kind, USUAL_SIZE)
        if self.gust is not None:
            return number("gust", self.gust, 0, MOST_GUST)
        return usual_size(self.gust_kind, load_arm(arm or self.arm, self.tip, self.joints))

    def setup(self, gust: float | None = None, **replacing: Any) -> Setup:
        """The environment under a gust of this size, by default the settings' own.

        `replacing` gives arguments that are already loaded, such as an `MjSpec` for `arm`.
        """
        if self.task not in TASKS:
            raise unknown_name("task", self.task, TASKS)
        weather = {"task", "gust", "gust_kind", "correlation_time"}
        arguments = self.model_dump(
            include=set(EnvSettings.model_fields) - weather, exclude_none=True, mode="python"
        )
        for name in _TASK_ARGUMENTS:
            if name in arguments and name not in task_argument_names(self.task):
                raise InputError(f"The task {self.task} has no {name}.")
        if self.reference is not None and "reference" not in replacing:
            arguments["reference"] = read_reference(self.reference)
        size = self.gust_size(replacing.get("arm")) if gust is None else gust
        gusts = [{"kind": self.gust_kind, "std": size, "correlation_time": self.correlation_time}]
        return Setup(self.task, {**arguments, "disturbances": gusts if size else [], **replacing})


class Settings(EnvSettings):
    """The environment, the data to learn from, and how much to measure."""

    natural_frequency: float | None = None
    """Instead of kp, in rad/s: each joint gets its inertia at the start pose times its square."""
    demos: int = 20
    """Demonstrations to learn from."""
    demo_gust: float = 0.0
    """The gust while they are recorded, in the unit of the gust's kind."""
    dataset: str | None = None
    """Learn from this recorded dataset instead of new demonstrations."""
    label_budget: int | None = None
    """Make every learner spend this many labels, whatever the number of runs."""
    inputs: str = "positions"
    """What clones read beside the task's goal: positions, positions+velocities or all."""
    chunk: int = 1
    """Commands that a clone gives at once, to run open loop."""
    episodes: int = 200
    """Runs to measure, for each seed."""


TRAINING_KEYS = ("demos", "demo_gust", "dataset", "label_budget", "inputs", "chunk")
"""The settings that may differ between learners that are compared with each other."""


def forms(key: str) -> tuple[str, ...]:
    """The keys that say the same thing as this one, itself included."""
    return next((keys for keys in (STIFFNESS_KEYS, DAMPING_KEYS) if key in keys), (key,))


def overlay(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with `changes` on top. A new gain replaces the old one, in either of its forms."""
    replaced = {form for key in changes for form in forms(key) if form != key}
    return {key: value for key, value in values.items() if key not in replaced} | dict(changes)


def as_trained(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a policy remembers, with the `given` ones on top."""
    for key in ("task", "action_mode"):
        if key in remembered and given.get(key, remembered[key]) != remembered[key]:
            raise InputError(f"The policy was trained with {key} = {remembered[key]!r}.")
    # It remembers the Kd that its damping ratio stood for.
    dropped = {"damping_ratio", "digests", "seen"}
    if remembered.get("task") == "track" and "reference" not in given:
        # At another control rate it must still make the motion that it learned.
        rate = remembered.get("reference_hz") or remembered["control_hz"]
        remembered = {**remembered, "reference_hz": rate}
    elif "reference" in given:
        dropped |= {"steps", "reference_hz"}
    if given.get("gust_kind", remembered.get("gust_kind")) != remembered.get("gust_kind"):
        dropped |= {"gust", "demo_gust"}  # their sizes are in another unit
    kept = {k: v for k, v in remembered.items() if v is not None and k not in dropped}
    return overlay(kept, given)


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
