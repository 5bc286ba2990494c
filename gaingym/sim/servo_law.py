"""The servo's law, which the environment, the twin's fit and the forecast all run.

    target = firmware(delayed(rounded(command)))
    torque = saturated(Kp (target − q) − Kd q̇) − damping q̇ − dry friction

The firmware applies backlash and then the speed limit. docs/servos.md describes each term.

To add a term, give it a field in `Parameters` and a record in `TERMS`. A term that changes the
motor's torque is written as the target that gives that torque; see `Term.firmware`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from mujoco.batch import Batch
from pydantic import BaseModel, ConfigDict, Field

from gaingym.checks import Array, clip, per_joint
from gaingym.sim.profiler import untimed

NO_LIMIT_IN_FILE = 1e6
"""In a file's per-joint list of limits, the value for a joint that has no limit."""
NO_LIMIT_IN_SIM = 1e9
"""The finite value that a simulation uses for a limit of None."""

Positive = Annotated[float, Field(gt=0, le=1e6, strict=True)]
NonNegative = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
PositivePerJoint = Positive | Annotated[list[Positive], Field(min_length=1)]
NonNegativePerJoint = NonNegative | Annotated[list[NonNegative], Field(min_length=1)]

ParameterArrays = Mapping[str, Array]
"""The parameters of N servos by name, each (N, n)."""

_ALL = slice(None)
_UNREAD = np.full((1, 1), np.nan)


class Parameters(BaseModel):
    """The fitted parameters of a servo. Lists are per joint. On a slide, read m for rad."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    stiffness: PositivePerJoint | None = None
    """N·m/rad per unit of the P register; None if the gains are in SI units."""
    damping: NonNegativePerJoint
    """Back-EMF and drag, in N·m·s/rad. The torque limit does not apply to it."""
    armature: NonNegativePerJoint
    """The rotor's inertia reflected to the joint, in kg·m²."""
    friction: NonNegativePerJoint = 0.0
    """Dry friction without load, in N·m."""
    load_friction: Fraction = 0.0
    """Additional dry friction, as a fraction of the joint's gravity torque."""
    torque_limit: PositivePerJoint | None = None
    """The stall torque in N·m; None keeps the model's limit."""
    speed_limit: PositivePerJoint | None = None
    """The highest speed at which the firmware moves its target, in rad/s."""
    backlash: Fraction = 0.0
    """The motion that is lost on a reversal, in rad."""
    delay: Fraction = 0.0
    """Seconds from a command to its effect."""

    def each(self, name: str, n: int, absent: float = np.inf) -> Array:
        """The field `name` for each of n joints, (n,), with `absent` in place of None."""
        value = getattr(self, name)
        if value is None:
            return np.full(n, absent)
        return per_joint(f"The servo's {name}", value, n)


def rounded(values: Array, step: float) -> Array:
    """`values` rounded to the encoder's resolution `step`, or unchanged if `step` is 0."""
    return np.round(values / step) * step if step else values


def within(value: Array, centre: Array, reach: Array) -> Array:
    """`value` clipped to `centre` ± `reach`."""
    return clip(value, centre - reach, centre + reach)


def older_share(fraction: Array | float, substeps: int, index: Array | int) -> Array:
    """The share of physics step `index` of a control period in which the older target acts.

    A delay keeps the older target in effect for the first `fraction` of the period.
    """
    return clip(np.asarray(fraction * substeps - index), 0.0, 1.0)


def delayed(newer: Array, older: Array, share: Array | float) -> Array:
    """The mean target over a step in which the `older` target acts for this `share`."""
    return newer + share * (older - newer)


def saturated(torque: Array, lowest: Array, highest: Array) -> Array:
    """The part of the requested `torque` that the motor can give."""
    return clip(torque, lowest, highest)


def friction_limit(parameters: ParameterArrays, gravity_torque: Array | float) -> Array:
    """The largest torque that dry friction can exert, in N·m."""
    return parameters["friction"] + parameters["load_friction"] * abs(gravity_torque)


def friction_torque(stopping_torque: Array, limit: Array) -> Array:
    """Dry friction exerts the torque that would stop the joint, up to its `limit`."""
    return clip(stopping_torque, -limit, limit)


class Tick(NamedTuple):
    """What a firmware term can read. Arrays broadcast to (simulations, physics steps, n).

    Attributes:
        previous: the term's last output; the joint's position after a reset.
        step: the length of a physics step, in seconds.
        counts: how many physics steps have passed since `previous`.
        q, velocity: the joints' state. NaN if every active term has a closed form.
    """

    previous: Array
    step: float
    counts: Array | int = 1
    q: Array = _UNREAD
    velocity: Array = _UNREAD


def with_backlash(backlash: Array, target: Array, tick: Tick) -> Array:
    """The output stays still until the target has crossed the play."""
    return within(tick.previous, target, backlash / 2)


def with_speed_limit(speed_limit: Array, target: Array, tick: Tick) -> Array:
    """The output ramps towards the target."""
    return within(target, tick.previous, speed_limit * tick.step * tick.counts)


@dataclass(frozen=True, kw_only=True)
class Term:
    """One parameter of the law: how it acts, how `gaingym twin` fits it, and how it is reported.

    Attributes:
        label: its title in a report, with its unit.
        motion: the motion to record so that a log determines it.
        not_in_mjcf: its description, if plain MJCF cannot express it.
        firmware: maps the parameter, the target and a `Tick` to a new target. Terms are applied
            in the order of `TERMS`.
        closed_form: whether `firmware` ignores the joints' state and is exact over several physics
            steps of a constant target. Otherwise the law is evaluated at every physics step.
        off: the value at which the term has no effect; None if it is always fitted.
        low, high: the bounds of the fit.
        spread: the prior standard deviation of its coordinate in the fit.
        logarithm: whether that coordinate is its logarithm.
        per_kp: whether it is divided by Kp for the fit, which makes it a time or an angle.
        shared: whether all joints have one value, even if each has its own servo.
        min_improvement: the share of the held-out loss that the term must remove to be kept.
        in_first_fit: whether it is fitted from the start, which needs an initial guess.
            Otherwise it is added to the finished fit, starting from 0.
    """

    label: str
    motion: str
    not_in_mjcf: str = ""
    firmware: Callable[[Array, Array, Tick], Array] | None = None
    closed_form: bool = False
    off: float | None = None
    low: float
    high: float
    spread: float
    logarithm: bool = False
    per_kp: bool = False
    shared: bool = False
    min_improvement: float = 0.05
    in_first_fit: bool = False


TERMS = {
    "stiffness": Term(
        label="Stiffness (N·m/rad per unit of P)",
        motion="slow sweeps with the arm stretched out, so that its weight shows",
        low=1e-6,
        high=1e6,
        spread=1.5,
        logarithm=True,
        in_first_fit=True,
    ),
    "damping": Term(
        label="Damping (N·m·s/rad)",
        motion="sweeps at several speeds",
        low=1e-5,
        high=5.0,
        spread=1.5,
        logarithm=True,
        per_kp=True,
        in_first_fit=True,
    ),
    "armature": Term(
        label="Rotor inertia (kg·m²)",
        motion="quick reversals, such as a sine that speeds up to a few Hz",
        low=1e-7,
        high=1.0,
        spread=1.0,
        logarithm=True,
        per_kp=True,
        in_first_fit=True,
    ),
    "friction": Term(
        label="Dry friction (N·m)",
        motion="very slow sweeps both ways, where a joint bears no weight",
        low=0.0,
        high=1.0,
        spread=0.05,
        per_kp=True,
        in_first_fit=True,
    ),
    "delay": Term(
        label="Delay (s)",
        motion="sudden small steps, logged at a higher rate",
        low=0.0,
        high=0.3,
        spread=0.05,
        shared=True,
        in_first_fit=True,
    ),
    "backlash": Term(
        label="Backlash (rad)",
        motion="the same slow reversals at two gains",
        not_in_mjcf="backlash",
        firmware=with_backlash,
        closed_form=True,
        off=0.0,
        low=0.0,
        high=0.2,
        spread=0.02,
        shared=True,
        min_improvement=0.1,  # at a single gain, backlash and friction look alike
    ),
    "load_friction": Term(
        label="Load-dependent friction (fraction of the load)",
        motion="slow sweeps up and down with the arm stretched out",
        not_in_mjcf="friction that grows with the load (it has its mean in the log)",
        off=0.0,
        low=0.0,
        high=1.0,
        spread=0.3,
        shared=True,
        min_improvement=0.02,
        in_first_fit=True,
    ),
    "speed_limit": Term(
        label="Speed limit (rad/s)",
        motion="steps of a radian or more, up and down",
        not_in_mjcf="the speed limit on the target",
        firmware=with_speed_limit,
        closed_form=True,
        off=NO_LIMIT_IN_FILE,
        low=1e-3,
        high=1e3,
        spread=1.0,
        logarithm=True,
        min_improvement=0.02,
        in_first_fit=True,
    ),
    "torque_limit": Term(
        label="Torque limit (N·m)",
        motion="large steps against the weight",
        off=NO_LIMIT_IN_FILE,
        low=1e-4,
        high=100.0,
        spread=1.0,
        logarithm=True,
        per_kp=True,
        in_first_fit=True,
    ),
}


def active_terms(servos: Sequence[Mapping[str, Any]]) -> list[str]:
    """The firmware terms that have an effect in any of `servos`, given their parameters by name."""
    names = []
    for name, term in TERMS.items():
        if term.firmware is not None:
            values = [servo[name] for servo in servos if servo[name] is not None]
            # A limit is off at NO_LIMIT_IN_FILE and above.
            if any((np.minimum(value, NO_LIMIT_IN_FILE) != term.off).any() for value in values):
                names.append(name)
    return names


class Firmware:
    """The targets that N servos follow, given the targets that reach them.

    Args:
        parameters: read at every call, so a caller may change their values in place.
        terms: the names of the terms to apply; see `active_terms`.
        outputs: each term's last output, (len(terms), N, n). It is updated in place.
    """

    def __init__(self, parameters: ParameterArrays, terms: Sequence[str], outputs: Array) -> None:
        self.parameters, self.terms, self.outputs = parameters, terms, outputs
        self._closed_form = all(TERMS[name].closed_form for name in terms)

    def advance(
        self,
        target: Array,
        step: float,
        count: int = 1,
        rows: Array | slice = _ALL,
        q: Array = _UNREAD,
        velocity: Array = _UNREAD,
    ) -> Array:
        """Hold `target` (R, n) for `count` physics steps of `step` seconds.

        `q` and `velocity` are (R, n). The result is (R, count, n), or (R, 1, n) if it is constant.
        """
        target, q, velocity = target[:, None], q[:, None], velocity[:, None]
        counts = _counts(count)
        for index, name in enumerate(self.terms):
            apply = TERMS[name].firmware
            assert apply is not None
            tick = Tick(self.outputs[index, rows, None], step, counts, q, velocity)
            target = apply(self.parameters[name][rows, None], target, tick)
            self.outputs[index, rows] = target[:, -1]
        return target

    def rollout(
        self,
        batch: Batch,
        targets: Array,
        count: int,
        step: float,
        record: tuple[str, ...],
        ids: Array | None = None,
    ) -> dict[str, Array]:
        """Advance `batch`, holding each of K `targets` (R, K, nu) for `count` physics steps.

        Controls after the first n, such as a gripper's, bypass the firmware. Returns the MuJoCo
        fields in `record` after each physics step, (R, K × count, ...).
        """
        n, rows = self.outputs.shape[-1], _ALL if ids is None else ids
        controls = targets.repeat(count, axis=1)
        steps = controls.shape[1]
        if self._closed_form:
            if self.terms:
                for index in range(targets.shape[1]):
                    output = self.advance(targets[:, index, :n], step, count, rows)
                    controls[:, index * count : (index + 1) * count, :n] = output
            return untimed(batch.rollout, steps, controls, record=record, ids=ids)
        qpos, qvel, logs = batch.bind("qpos"), batch.bind("qvel"), []
        for index in range(steps):
            control = controls[:, index : index + 1].copy()
            q, velocity = qpos[rows, :n], qvel[rows, :n]
            control[..., :n] = self.advance(control[:, 0, :n], step, 1, rows, q, velocity)
            logs.append(untimed(batch.rollout, 1, control, record=record, ids=ids))
        return {name: np.concatenate([log[name] for log in logs], axis=1) for name in record}


@lru_cache(maxsize=256)
def _counts(count: int) -> Array | int:
    """The numbers from 1 to `count`, (count, 1)."""
    return np.arange(1.0, count + 1)[:, None] if count > 1 else 1


def write_gains(batch: Batch, rows: Array | slice, gain: Array, kp: Array, kd: Array) -> None:
    """Give the simulations `rows` the torque `gain` × control − `kp` q − `kd` q̇; each (R, n)."""
    n = kp.shape[1]  # a gripper's actuator follows the arm's
    bias = batch.expand("actuator_biasprm")
    batch.expand("actuator_gainprm")[rows, :n, 0] = gain
    bias[rows, :n, 1], bias[rows, :n, 2] = -kp, -kd


def write_motor(
    batch: Batch, rows: Array | slice, parameters: ParameterArrays, limit_torque: bool = True
) -> None:
    """Give the simulations `rows` their damping and, with `limit_torque`, their torque limit."""
    damping, limit = parameters["damping"][rows], parameters["torque_limit"][rows]
    n = damping.shape[1]
    batch.expand("dof_damping")[rows, :n] = damping
    if limit_torque:
        batch.expand("jnt_actfrcrange")[rows, :n] = np.stack([-limit, limit], axis=-1)


def write_armature(
    batch: Batch, rows: Array | slice, armature: Array, inverse_inertia: Array
) -> None:
    """Give the simulations `rows` an `armature` (R, n), and the `inverse_inertia` that results.

    MuJoCo derives the hardness of friction and joint limits from the inverse inertia.
    """
    n = armature.shape[1]
    batch.expand("dof_armature")[rows, :n] = armature
    batch.expand("dof_invweight0")[rows, :n] = inverse_inertia


def write_friction(
    batch: Batch, parameters: ParameterArrays, gravity_torque: Array | float
) -> None:
    """Set the dry friction of every simulation for its joints' `gravity_torque` (N, n)."""
    limit = friction_limit(parameters, gravity_torque)
    batch.expand("dof_frictionloss")[:, : limit.shape[1]] = limit
