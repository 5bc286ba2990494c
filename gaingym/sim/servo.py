"""A real servo as data, and its file `servo.json`. Its law is in `servo_law.py`."""

import json
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import mujoco
import numpy as np
from pydantic import Field, ValidationError, model_validator

from gaingym.checks import Array, per_joint
from gaingym.errors import InputError, unknown_name
from gaingym.files import check_version
from gaingym.sim.servo_law import (
    Fraction,
    NonNegativePerJoint,
    Parameters,
    Positive,
    PositivePerJoint,
)

FORMAT, VERSION, FILE = "gaingym servo", 1, "servo.json"
MOST_HZ = 1000
SHIPPED = ("sts3215", "sts3215-12v")
IDEAL = "ideal"
"""The name that selects the ideal PD servo."""


class Servo(Parameters):
    """A servo, independent of any arm."""

    format: Literal["gaingym servo"] = "gaingym servo"
    version: Literal[1] = 1
    name: str = "servo"
    p_gain: PositivePerJoint | None = None
    """The value of the P register in the log that the servo was fitted to."""
    p_max: Positive = 254.0
    kp: PositivePerJoint | None = None
    """For a servo without a register, the gains in that log."""
    kd: NonNegativePerJoint | None = None
    encoder_step: Fraction = 0.0
    """Readings and targets are whole multiples of this, in rad."""
    gravity_compensation: Annotated[bool, Field(strict=True)] = False
    control_hz: Annotated[float, Field(ge=1, le=MOST_HZ, strict=True)] | None = None
    """The rate of that log."""
    sources: dict[str, str] = Field(default={})
    """Where the parameters came from."""
    draws: list[Parameters] = Field(default=[])
    """Posterior samples: other parameters that explain the log about as well."""

    @model_validator(mode="after")
    def _check_gains(self) -> Self:
        needed = ("stiffness", "p_gain") if self.kp is None else ("kp", "kd")
        names = ("stiffness", "p_gain", "kp", "kd")
        given = tuple(name for name in names if getattr(self, name) is not None)
        if given != needed:
            raise ValueError(f"expected stiffness and p_gain, or else kp and kd, got {given}")
        if self.p_gain is not None and np.max(self.p_gain) > self.p_max:
            raise ValueError("p_gain is above p_max")
        if any((sample.stiffness is None) != (self.stiffness is None) for sample in self.draws):
            raise ValueError("each of draws needs a stiffness if, and only if, the servo has one")
        lengths = {
            len(value)
            for parameters in (self, *self.draws)
            for name, value in vars(parameters).items()
            if isinstance(value, list) and name != "draws" and len(value) > 1
        }
        if len(lengths) > 1:
            raise ValueError("its per-joint lists differ in length")
        return self

    @property
    def has_register(self) -> bool:
        """Whether the servo is set by `p_gain` rather than by Kp and Kd."""
        return self.stiffness is not None

    def drawn(self, index: int) -> "Servo":
        """This servo with the parameters of a posterior sample. The index wraps around."""
        if not self.draws:
            raise InputError(f"The servo {self.name} has no draws. `gaingym twin` makes them.")
        return self.model_copy(update=dict(self.draws[index % len(self.draws)]))

    def gains(self, n: int, p_gain: Any = None, rows: int | None = None) -> tuple[Array, Array]:
        """Kp and Kd, (n,), at the register value `p_gain`. Default: the gains of the fitted log."""
        if not self.has_register:
            return self.each("kp", n), self.each("kd", n)
        p = self.each("p_gain", n) if p_gain is None else per_joint("p_gain", p_gain, n, rows)
        if (p <= 0).any() or (p > self.p_max).any():
            raise InputError(f"p_gain must be above 0 and at most {self.p_max:g}, got {p_gain!r}.")
        return p * self.each("stiffness", n), np.zeros(n)

    def register(self, kp: Array) -> Array:
        """The values of the P register that give `kp`; both (n,)."""
        return (kp / self.each("stiffness", len(kp))).round(9)

    def install(self, spec: mujoco.MjSpec, joints: list[str]) -> None:
        """Give these joints of a model the servo's armature, damping, friction and torque limit."""
        names = ("damping", "armature", "friction", "torque_limit")
        columns = (self.each(name, len(joints)) for name in names)
        for name, damping, armature, friction, limit in zip(joints, *columns, strict=True):
            joint = spec.joint(name)
            joint.damping[:], joint.armature = 0.0, armature
            joint.damping[0] = damping
            # Load-dependent friction needs MuJoCo's constraint even if it starts at zero.
            least_friction = 1e-9 if self.load_friction else 0.0
            stick(joint, max(friction, least_friction))
            if np.isfinite(limit):
                joint.actfrclimited, joint.actfrcrange = 1, [-limit, limit]

    def to_json(self) -> str:
        """The content of the servo's file."""
        content = self.model_dump(mode="json", exclude_none=True)
        first = {key: content[key] for key in ("format", "version", "name")}
        return json.dumps(first | content, indent=1, ensure_ascii=False) + "\n"


def stick(joint: mujoco.MjsJoint, friction: float) -> None:
    """Give a joint dry friction that holds it still. MuJoCo's default lets it creep."""
    joint.frictionloss = friction
    if friction:
        # The highest impedance, and the shortest time constant, which MuJoCo raises to two steps.
        joint.solimp_friction[:2], joint.solref_friction = mujoco.mjMAXIMP, [1e-6, 1.0]


def load_servo(source: Any) -> Servo:
    """Load a servo from a built-in name, a `servo.json` or its folder, a mapping or a `Servo`."""
    if isinstance(source, Servo):
        return source
    if isinstance(source, Mapping):
        return _parse(source, "The servo")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"servo must be a name or the path of a {FILE}, got {source!r}.")
    path = Path(source).expanduser()
    if source in SHIPPED:
        path = Path(str(files("gaingym_assets") / "servos" / f"{source}.json"))
    elif not path.exists() and not path.suffix and len(path.parts) == 1:
        raise unknown_name("servo", str(source), SHIPPED)
    if path.is_dir():
        path = path / FILE
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_each_key_once)
    except FileNotFoundError:
        raise InputError(f"There is no servo file at {path}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    return _parse(content, str(path))


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return dict(pairs)


def _parse(content: Any, where: str) -> Servo:
    if not isinstance(content, Mapping) or content.get("format") != FORMAT:
        raise InputError(f'{where} is not a servo: its field format must be "{FORMAT}".')
    check_version(where, content.get("version"), VERSION)
    try:
        return Servo(**content)
    except ValidationError as error:
        first, *others = error.errors()
        place = first["loc"][:1]
        if place == ("draws",):
            place = first["loc"][:3]  # with the sample's index and its field
        if first["type"] == "extra_forbidden":
            raise unknown_name(f"field of {where}:", place[-1], Servo.model_fields) from None
        # A field that takes a number or a list has an error for each. Report the relevant one.
        if isinstance(first["input"], list) and others and others[0]["loc"][0] == place[0]:
            first = others[0]
        field = f" at {'.'.join(map(str, place))}" if place else ""
        raise InputError(f"{where} is wrong{field}: {first['msg']}.") from None
