"""The settings of an environment. Flags, study keys, cell keys and sidecars derive from these."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, model_validator

from gaingym import checks
from gaingym.control.gains import DAMPING_KEYS, GAIN_KEYS, STIFFNESS_KEYS
from gaingym.control.modes import MODES
from gaingym.errors import InputError, unknown_name
from gaingym.sim.mjcf import as_source
from gaingym.sim.servo import MOST_HZ, Servo, load_servo
from gaingym.tasks.loading import find_task, own_settings


def checked(check: Callable[..., Any], *limits: Any, off: str | None = None) -> Any:
    """A field validator from a function of `gaingym.checks`. The word `off` means None."""

    def validate(value: Any, field: Any) -> Any:
        if off is not None and (value is None or (isinstance(value, str) and value == off)):
            return None
        return check(field.field_name, value, *limits)

    return PlainValidator(validate)


def _numbers(name: str, value: Any) -> Any:
    """A tuple of floats, or the array if it has one row per simulation."""
    if isinstance(value, bool):
        raise InputError(f"{name} cannot be true or false.")
    array = np.atleast_1d(checks.finite(name, value))
    return tuple(array.tolist()) if array.ndim == 1 else array


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(item, str) for item in names):
        raise InputError(f"{name} must be a list of names, got {value!r}.")
    return tuple(dict.fromkeys(names))


def _servo_draw(name: str, value: Any) -> int | str:
    if isinstance(value, str):
        return checks.choice(name, value, (EACH_EPISODE,))
    return checks.whole(name, value, 0, 10**9)


def _image_size(name: str, value: Any) -> tuple[int, ...]:
    sides = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    if len(sides) not in (1, 2):
        raise InputError(f"{name} must be a height and a width, got {value!r}.")
    return tuple(checks.whole(name, side, 16, MOST_PIXELS) for side in (sides[0], sides[-1]))


MOST_PIXELS = 4096
EACH_EPISODE = "episode"
INFERENCE = ("sync", "async", "async-stale")
PerJoint = Annotated[tuple[float, ...] | None, checked(_numbers, off="")]
Switch = Annotated[bool, checked(checks.switch)]
# From Python these may also be a class and a `Servo`. They are validated when loaded.
_Loaded = Annotated[str, PlainValidator(lambda value: value)]
_OptionallyLoaded = Annotated[str | None, PlainValidator(lambda value: value)]


class Model(BaseModel):
    """Frozen settings whose validation errors name the key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                raise cause from None
            raise InputError(f"{first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None

    def plain(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """All the values, or the named ones, with arrays as lists and paths as text."""
        values = dict(self)
        wanted = values.keys() if names is None else set(names)
        return {name: plain(value) for name, value in values.items() if name in wanted}


def plain(value: Any) -> Any:
    """`value` converted to JSON types where possible."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Servo):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Shared(Model):
    """The settings of environments, commands and study files. Other keys go to the task."""

    model_config = ConfigDict(extra="allow")
    also_valid: ClassVar[tuple[str, ...]] = ()  # keys of the same file, for hints

    task: _Loaded = "slalom"
    """slalom, track, reach, push, pick, insert, drawer, an installed task, or module:Class."""
    arm: Annotated[str, PlainValidator(as_source)] = "planar2"
    """planar2, spatial7, so101, mass or an MJCF file; for a task with a gripper, spatial7."""
    tip: str | None = None
    """The site or body that is the end effector. Default: found from the model."""
    joints: tuple[str, ...] | None = None
    """The joints to control, base first. Default: found from the model."""
    kp: PerJoint = None
    """Stiffness in N·m/rad, one value or one per joint. Default: the model's."""
    kd: PerJoint = None
    """Damping in N·m·s/rad, one value or one per joint. Default: the model's."""
    damping_ratio: PerJoint = None
    """Sets kd from each joint's inertia at the start pose."""
    servo: _OptionallyLoaded = None
    """sts3215, sts3215-12v, or a servo.json from `gaingym twin`. Default: an ideal servo."""
    p_gain: PerJoint = None
    """The servo's P register, one value or one per joint. Default: the value it was fitted at."""
    servo_draw: Annotated[int | str | None, checked(_servo_draw, off="")] = None
    """The index of one of a twin's posterior samples, or `episode` to draw one per episode."""
    control_hz: Annotated[float, checked(checks.number, 1, MOST_HZ)] = 20.0
    """Control rate in Hz, from 1 to 1000."""
    action_mode: Annotated[str, checked(checks.choice, MODES)] = "delta"
    """delta, absolute, velocity or tip."""
    delay: Annotated[float, checked(checks.number, 0, 1)] = 0.0
    """Seconds from command to effect, at most 1."""
    gravity_compensation: Switch = True
    """Whether the controller compensates for gravity. With a servo, the default is the servo's."""
    observation: Annotated[str, checked(checks.choice, ("state", "dict"))] = "state"
    """What an external policy receives: state (one vector) or dict (LeRobot's keys)."""
    cameras: Annotated[tuple[str, ...] | None, checked(_names, off="")] = None
    """front, wrist, or cameras of the model. With cameras the observation is a dict."""
    image_size: Annotated[tuple[int, ...], checked(_image_size)] = (96, 96)
    """The cameras' height and width in pixels, or one number for both."""
    sensor_noise: Annotated[float, checked(checks.number, 0, 1e3)] = 0.0
    """Standard deviation of the noise on the joint positions that a policy sees, in rad."""
    fixed_horizon: Switch = False
    """Make terminal states absorbing, for learners that step the environment themselves."""

    @property
    def task_arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def loaded_servo(self) -> Servo | None:
        """The servo, or its posterior sample that `servo_draw` selects; None if ideal."""
        if self.servo is None:
            if self.servo_draw is not None:
                raise InputError("servo_draw needs a servo.")
            return None
        servo = load_servo(self.servo)
        if self.servo_draw is None:
            return servo
        if isinstance(self.servo_draw, int):
            return servo.drawn(self.servo_draw)
        servo.drawn(0)  # raises if the servo has no posterior samples
        return servo

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "arm" not in values and find_task(values.get("task", "slalom")).uses_gripper:
            values = {**values, "arm": "spatial7"}
        if values.get("servo") is not None and "gravity_compensation" not in values:
            compensates = load_servo(values["servo"]).gravity_compensation
            values = {**values, "gravity_compensation": compensates}
        return values

    @model_validator(mode="after")
    def _check_task_arguments(self) -> Self:
        task, fields = find_task(self.task), type(self).model_fields
        task_settings = own_settings(task)
        if taken := task_settings.keys() & self.reserved():
            raise InputError(
                f"{task.__name__} has a setting {min(taken)!r}, and so has gaingym. Rename yours."
            )
        for name, value in self.task_arguments.items():
            if name in fields and name not in task_settings:
                raise InputError(f"The task {self.task} has no {name}.")
            if name not in task_settings:
                raise unknown_name(
                    f"{self.task} argument", name, [*fields, *task_settings, *self.also_valid]
                )
            if isinstance(value, str) and isinstance(task_settings[name], int | float):
                raise InputError(
                    f"{name} is {task_settings[name]!r} by default, and cannot be {value!r}."
                )
        return self

    @classmethod
    def reserved(cls) -> set[str]:
        """The names that a task's own settings cannot have."""
        return {*EnvSettings.model_fields, *Execution.model_fields, "render_mode", "num_envs"}


class EnvSettings(Shared):
    """An environment's arguments; see docs/environments.md. Those added here have no flag."""

    kp_range: Any = None
    kd_range: Any = None
    observe_gains: Switch = False
    action_range: Any = None
    gust: Annotated[tuple[float, ...], checked(_numbers)] = (0.0,)
    disturbances: Any = ()
    max_episode_steps: Annotated[int | None, checked(checks.whole, 1, 10**9, off="")] = None
    width: Annotated[int, checked(checks.whole, 16, MOST_PIXELS)] = 640
    height: Annotated[int, checked(checks.whole, 16, MOST_PIXELS)] = 480
    threads: Annotated[int | None, checked(checks.whole, 1, 1024, off="")] = None

    @property
    def all_disturbances(self) -> list[Any]:
        """The torque disturbance that `gust` stands for, followed by `disturbances`."""
        gusts = [{"kind": "torque", "std": self.gust}] if any(self.gust) else []
        return [*gusts, *self.disturbances]


class Execution(Model):
    """How action chunks become commands. Changing these needs no retraining."""

    execute: Annotated[int | None, checked(checks.whole, 1, 10**6, off="all")] = None
    """Commands of a chunk that run before the policy is queried again. Default: all."""
    ensemble: Annotated[float | None, checked(checks.number, -10, 10, off="off")] = None
    """ACT's temporal ensembling: query every step, and weight chunks by exp(-m i), oldest first."""
    latency: Annotated[float, checked(checks.number, 0, 10)] = 0.0
    """The policy's inference time, in seconds."""
    inference: Annotated[str, checked(checks.choice, INFERENCE)] = "sync"
    """What runs during the latency. sync holds the target. async continues the old chunk, and drops
    the new chunk's commands whose time has passed. async-stale continues, and drops none."""
    anchor: Annotated[str, checked(checks.choice, ("step", "chunk"))] = "step"
    """What a delta is relative to: the position at its own step, or at the start of its chunk."""

    @model_validator(mode="after")
    def _check_ensemble(self) -> Self:
        if self.ensemble is not None and self.execute not in (None, 1):
            raise InputError(
                "With ensemble the policy is queried every step, so execute must be 1."
            )
        return self

    def steps_between(self, chunk: int) -> int:
        """The number of commands executed between queries, for chunks of length `chunk`."""
        return 1 if self.ensemble is not None else min(self.execute or chunk, chunk)


def with_stored_inference(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with the `inference` mode of releases that did not store one."""
    if settings.get("latency"):
        return {"inference": "async-stale", **settings}
    return dict(settings)


def forms(key: str) -> tuple[str, ...]:
    """The keys that set the same gain as `key`, including `key` itself."""
    return next((keys for keys in (STIFFNESS_KEYS, DAMPING_KEYS) if key in keys), (key,))


def without_derived_gains(values: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings without the Kp and Kd that are derived from `p_gain`."""
    derived = ("kp", "kd") if values.get("p_gain") is not None else ()
    return {key: value for key, value in values.items() if key not in derived}


def overlay_stored(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's or dataset's settings with `changes` applied. A new servo resets the gains."""
    kept = without_derived_gains(stored)
    if changes.get("servo") is not None:
        dropped = {*GAIN_KEYS, "gravity_compensation", "servo_draw"}
        if load_servo(changes["servo"]).has_register:
            dropped.remove("p_gain")
        kept = {key: value for key, value in kept.items() if key not in dropped}
    return overlay(kept, changes)


def overlay(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with `changes` on top. A new gain replaces the old one, in any of its forms."""
    replaced = {form for key in changes for form in forms(key) if form != key}
    return {key: value for key, value in values.items() if key not in replaced} | dict(changes)
