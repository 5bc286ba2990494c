"""A real servo as data, and its file. The law is in docs/servos.md."""

import json
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import mujoco
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gaingym.checks import Array, per_joint
from gaingym.errors import InputError, unknown_name
from gaingym.files import check_version

FORMAT, VERSION, FILE = "gaingym servo", 1, "servo.json"
MOST_HZ = 1000
UNLIMITED = 1e6
"""In a list of limits, that of a joint which has none."""
SHIPPED = ("sts3215", "sts3215-12v")
IDEAL = "ideal"
"""In place of a servo's name: none."""

_Positive = Annotated[float, Field(gt=0, le=1e6, strict=True)]
_Size = Annotated[float, Field(ge=0, le=1e6, strict=True)]
_Small = Annotated[float, Field(ge=0, le=1, strict=True)]
_Positives = _Positive | Annotated[list[_Positive], Field(min_length=1)]
_Sizes = _Size | Annotated[list[_Size], Field(min_length=1)]


class Parameters(BaseModel):
    """What a fit finds. Each list has one number a joint. On a slide, read m for rad."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    stiffness: _Positives | None = None
    """N·m/rad for each unit of the P register; None if the gains are in SI units."""
    damping: _Sizes
    """Back-EMF and drag, in N·m·s/rad. It is outside the torque limit."""
    armature: _Sizes
    """The rotor's inertia as the joint feels it, in kg·m²."""
    friction: _Sizes = 0.0
    """Dry friction without load, in N·m."""
    load_friction: _Small = 0.0
    """More dry friction, as a share of the weight that the joint bears."""
    torque_limit: _Positives | None = None
    """N·m at a stall; None keeps the arm's own."""
    speed_limit: _Positives | None = None
    """The fastest that the firmware moves its target, in rad/s."""
    backlash: _Small = 0.0
    """The motion that is lost on a reversal, in rad."""
    delay: _Small = 0.0
    """Seconds from a command to its effect."""

    def each(self, name: str, n: int, absent: float = np.inf) -> Array:
        """One field for each of n joints, with `absent` in place of None."""
        value = getattr(self, name)
        return np.full(n, absent) if value is None else per_joint(f"The servo's {name}", value, n)


class Servo(Parameters):
    """A servo, apart from any arm."""

    format: Literal["gaingym servo"] = "gaingym servo"
    version: Literal[1] = 1
    name: str = "servo"
    p_gain: _Positives | None = None
    """The register's value when it was fitted."""
    p_max: _Positive = 254.0
    kp: _Positives | None = None
    """Without a register, the gains when it was fitted."""
    kd: _Sizes | None = None
    encoder_step: _Small = 0.0
    """Readings and targets are whole multiples of this, in rad."""
    gravity_compensation: Annotated[bool, Field(strict=True)] = False
    control_hz: Annotated[float, Field(ge=1, le=MOST_HZ, strict=True)] | None = None
    """The rate of the log that it was fitted to."""
    sources: dict[str, str] = {}
    """Where its figures came from."""
    draws: list[Parameters] = []
    """Other servos that explain the log about as well."""

    @model_validator(mode="after")
    def _check_gains(self) -> Self:
        needed = ("stiffness", "p_gain") if self.kp is None else ("kp", "kd")
        given = tuple(
            k for k in ("stiffness", "p_gain", "kp", "kd") if getattr(self, k) is not None
        )
        if given != needed:
            raise ValueError(f"it needs stiffness and p_gain, or else kp and kd, and has {given}")
        if np.max(self.p_gain or 0) > self.p_max:
            raise ValueError("p_gain is above p_max")
        if any((one.stiffness is None) != (self.stiffness is None) for one in self.draws):
            raise ValueError("each of draws needs a stiffness if, and only if, the servo has one")
        if (
            len(
                {
                    len(v)
                    for one in [self, *self.draws]
                    for k, v in vars(one).items()
                    if _is_per_joint(k, v)
                }
            )
            > 1
        ):
            raise ValueError("its lists of one number a joint differ in length")
        return self

    @property
    def has_register(self) -> bool:
        """Whether it is set by `p_gain`, and not by Kp and Kd."""
        return self.stiffness is not None

    def drawn(self, index: int) -> "Servo":
        """This servo with the figures of one of its draws. The index wraps around."""
        if not self.draws:
            raise InputError(f"The servo {self.name} has no draws. `gaingym twin` makes them.")
        return self.model_copy(update=dict(self.draws[index % len(self.draws)]))

    def gains(self, n: int, p_gain: Any = None, rows: int | None = None) -> tuple[Array, Array]:
        """Kp and Kd, (n,), at a value of the register or else as it was fitted."""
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
        """Give these joints of a model this servo's rotor, drag, friction and torque limit."""
        names = ("damping", "armature", "friction", "torque_limit")
        columns = (self.each(name, len(joints)) for name in names)
        for name, damping, armature, friction, limit in zip(joints, *columns, strict=True):
            joint = spec.joint(name)
            joint.damping[:], joint.armature = 0.0, armature
            joint.damping[0] = damping
            # Friction that starts at none must still have its constraint, to grow with the load.
            stick(joint, max(friction, 1e-9 * (self.load_friction > 0)))
            if np.isfinite(limit):
                joint.actfrclimited, joint.actfrcrange = 1, [-limit, limit]

    def to_json(self) -> str:
        """The content of its file."""
        content = self.model_dump(mode="json", exclude_none=True)
        first = {key: content[key] for key in ("format", "version", "name")}
        return json.dumps(first | content, indent=1, ensure_ascii=False) + "\n"


def _is_per_joint(name: str, value: Any) -> bool:
    return isinstance(value, list) and name != "draws" and len(value) > 1


def stick(joint: mujoco.MjsJoint, friction: float) -> None:
    """Give a joint dry friction that holds it still. MuJoCo's usual kind lets it creep."""
    joint.frictionloss = friction
    if friction:
        # The highest impedance, and the shortest time constant, which MuJoCo raises to two steps.
        joint.solimp_friction[:2], joint.solref_friction = mujoco.mjMAXIMP, [1e-6, 1.0]


def load_servo(source: Any) -> Servo:
    """A shipped servo's name, a `servo.json` or its folder, that file's content, or a `Servo`."""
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
    path = path / FILE if path.is_dir() else path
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
        place = first["loc"][: 3 if first["loc"][:1] == ("draws",) else 1]
        if first["type"] == "extra_forbidden":
            raise unknown_name(f"field of {where}:", place[-1], Servo.model_fields) from None
        # Of a field that takes a number or a list, the complaint about what it is.
        if isinstance(first["input"], list) and others and others[0]["loc"][0] == place[0]:
            first = others[0]
        field = f" at {'.'.join(map(str, place))}" if place else ""
        raise InputError(f"{where} is wrong{field}: {first['msg']}.") from None
