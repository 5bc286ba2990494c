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
    """A field's validator, from one of `gaingym.checks`. With `off`, that word or None is None."""

    def validate(value: Any, field: Any) -> Any:
        if off is not None and (value is None or (isinstance(value, str) and value == off)):
            return None
        return check(field.field_name, value, *limits)

    return PlainValidator(validate)


def _numbers(name: str, value: Any) -> Any:
    """A tuple of floats, or the array if it has a row for each simulation."""
    if isinstance(value, bool):
        raise InputError(f"{name} cannot be true or false.")
    array = np.atleast_1d(checks.finite(name, value))
    return tuple(array.tolist()) if array.ndim == 1 else array


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(one, str) for one in names):
        raise InputError(f"{name} must be a list of names, got {value!r}.")
    return tuple(dict.fromkeys(names))


def _draw(name: str, value: Any) -> int | str:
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
# From Python these may also be a class and a `Servo`. Whatever loads them checks them.
_Loaded = Annotated[str, PlainValidator(lambda value: value)]
_OptionallyLoaded = Annotated[str | None, PlainValidator(lambda value: value)]


class Model(BaseModel):
    """Frozen settings, whose errors name the key."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Settings from a mapping."""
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
    """`value` as JSON would give it back, as far as it can be."""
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
    """What environments, commands and study files all take. Other keys are the task's own."""

    model_config = ConfigDict(extra="allow")
    also_valid: ClassVar[tuple[str, ...]] = ()  # keys of the same file, for hints

    task: _Loaded = "slalom"
    """slalom, track, reach, push, pick, insert, drawer, an installed task, or module:Class."""
    arm: Annotated[str, PlainValidator(as_source)] = "planar2"
    """planar2, spatial7, so101, mass or an MJCF file; for a task with a gripper, spatial7."""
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
    servo: _OptionallyLoaded = None
    """sts3215, sts3215-12v, or a servo.json from `gaingym twin`; an ideal servo if not given."""
    p_gain: PerJoint = None
    """With a servo, its P register, one number or one a joint; as it was fitted if not given."""
    servo_draw: Annotated[int | str | None, checked(_draw, off="")] = None
    """One of the servos that a twin leaves possible, by number; or `episode`, for each its own."""
    control_hz: Annotated[float, checked(checks.number, 1, MOST_HZ)] = 20.0
    """Rate of new commands, from 1 to 1000."""
    action_mode: Annotated[str, checked(checks.choice, MODES)] = "delta"
    """delta, absolute, velocity or tip."""
    delay: Annotated[float, checked(checks.number, 0, 1)] = 0.0
    """Seconds from command to effect, at most 1."""
    gravity_compensation: Switch = True
    """Whether the controller holds the arm's weight; with a servo, its own if not given."""
    observation: Annotated[str, checked(checks.choice, ("state", "dict"))] = "state"
    """What a policy from elsewhere reads: state, one vector, or dict, with LeRobot's keys."""
    cameras: Annotated[tuple[str, ...] | None, checked(_names, off="")] = None
    """front, wrist or the model's own. They make the observation a dict."""
    image_size: Annotated[tuple[int, ...], checked(_image_size)] = (96, 96)
    """The cameras' height and width in pixels, or one number for both."""
    sensor_noise: Annotated[float, checked(checks.number, 0, 1e3)] = 0.0
    """Standard deviation of the noise on the joint positions that a policy sees, in rad."""
    fixed_horizon: Switch = False
    """Make endings absorbing for learners that step the environment themselves."""

    @property
    def task_arguments(self) -> dict[str, Any]:
        """The settings that are given to the task."""
        return dict(self.model_extra or {})

    def loaded_servo(self) -> Servo | None:
        """The servo, as the draw that is asked for."""
        if self.servo is None:
            if self.servo_draw is not None:
                raise InputError("servo_draw needs a servo.")
            return None
        servo = load_servo(self.servo)
        if self.servo_draw is None:
            return servo
        drawn = servo.drawn(self.servo_draw if isinstance(self.servo_draw, int) else 0)
        return servo if self.servo_draw == EACH_EPISODE else drawn

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "arm" not in values and find_task(values.get("task", "slalom")).uses_gripper:
            values = {**values, "arm": "spatial7"}
        if values.get("servo") is not None and "gravity_compensation" not in values:
            own = load_servo(values["servo"]).gravity_compensation
            values = {**values, "gravity_compensation": own}
        return values

    @model_validator(mode="after")
    def _check_task_arguments(self) -> Self:
        task, fields = find_task(self.task), type(self).model_fields
        own = own_settings(task)
        if taken := own.keys() & self.reserved():
            raise InputError(
                f"{task.__name__} has a setting {min(taken)!r}, and so has gaingym. Rename yours."
            )
        for name, value in self.task_arguments.items():
            if name in fields and name not in own:
                raise InputError(f"The task {self.task} has no {name}.")
            if name not in own:
                raise unknown_name(f"{self.task} argument", name, [*fields, *own, *self.also_valid])
            if isinstance(value, str) and isinstance(own[name], int | float):
                raise InputError(f"{name} is {own[name]!r} by default, and cannot be {value!r}.")
        return self

    @classmethod
    def reserved(cls) -> set[str]:
        """The names that a task's own settings cannot have."""
        return {*EnvSettings.model_fields, *Execution.model_fields, "render_mode", "num_envs"}


class EnvSettings(Shared):
    """An environment's arguments; see docs/environments.md. Those added here need Python."""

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
        """`disturbances`, after the one that `gust` is short for."""
        gusts = [{"kind": "torque", "std": self.gust}] if any(self.gust) else []
        return [*gusts, *self.disturbances]


class Execution(Model):
    """How a policy's answers become commands. None of it needs a policy to be trained again."""

    execute: Annotated[int | None, checked(checks.whole, 1, 10**6, off="all")] = None
    """Commands of a chunk that run before the policy is asked again; all if not given."""
    ensemble: Annotated[float | None, checked(checks.number, -10, 10, off="off")] = None
    """ACT's temporal ensembling: ask every step, and weigh chunks by exp(-m i), oldest first."""
    latency: Annotated[float, checked(checks.number, 0, 10)] = 0.0
    """Seconds that the policy takes to answer."""
    inference: Annotated[str, checked(checks.choice, INFERENCE)] = "sync"
    """During the latency: sync holds the target. async runs the old chunk on, and drops the new
    one's commands whose time has passed. async-stale drops none."""
    anchor: Annotated[str, checked(checks.choice, ("step", "chunk"))] = "step"
    """A delta counts from the position at its own step, or at the chunk's first."""

    @model_validator(mode="after")
    def _check_ensemble(self) -> Self:
        if self.ensemble is not None and self.execute not in (None, 1):
            raise InputError("With ensemble the policy is asked every step, so execute must be 1.")
        return self

    def steps_between(self, chunk: int) -> int:
        """The commands that run from one answer to the next, if each holds `chunk` of them."""
        return 1 if self.ensemble is not None else min(self.execute or chunk, chunk)


def with_stored_inference(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with the rule that their latency had before `inference` was a setting."""
    if settings.get("latency"):
        return {"inference": "async-stale", **settings}
    return dict(settings)


def forms(key: str) -> tuple[str, ...]:
    """The keys that say the same thing as this one, itself included."""
    return next((keys for keys in (STIFFNESS_KEYS, DAMPING_KEYS) if key in keys), (key,))


def without_derived_gains(values: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, less the Kp and Kd that merely follow from their `p_gain`."""
    derived = ("kp", "kd") if values.get("p_gain") is not None else ()
    return {key: value for key, value in values.items() if key not in derived}


def overlay_stored(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's or a dataset's settings under `changes`. Another servo brings its own gains."""
    kept = without_derived_gains(stored)
    if changes.get("servo") is not None:
        gone = {*GAIN_KEYS, "gravity_compensation", "servo_draw"}
        gone -= {"p_gain"} if load_servo(changes["servo"]).has_register else set()
        kept = {key: value for key, value in kept.items() if key not in gone}
    return overlay(kept, changes)


def overlay(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with `changes` on top. A new gain replaces the old one, in any of its forms."""
    replaced = {form for key in changes for form in forms(key) if form != key}
    return {key: value for key, value in values.items() if key not in replaced} | dict(changes)
