"""A servo's parameters as one vector for an optimiser, in units that suit a servo of any size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.sim import servo_law
from gaingym.sim.arm import Arm
from gaingym.sim.servo_drive import model_parameters
from gaingym.sim.servo_law import NO_LIMIT_IN_FILE, ParameterArrays, Term
from gaingym.sysid.windows import Windows

_ZERO = Term(
    label="Joint zeros (rad)",
    motion="slow sweeps of each joint through a wide range, under its weight",
    off=0.0,
    low=-0.6,
    high=0.6,
    spread=0.2,
)
_OFFSET = Term(
    label="Offsets of the targets (rad)",
    motion="slow sweeps of each joint through a wide range, under its weight",
    off=0.0,
    low=-1.0,
    high=1.0,
    spread=0.05,
    in_first_fit=True,
)
CALIBRATION = ("zero", "offset")
"""The terms that belong to each joint of this arm, and not to its servo."""


def _fitted_terms() -> dict[str, Term]:
    """The terms of the law and of the calibration, in the order in which they are tried."""
    terms = {}
    for name, term in servo_law.TERMS.items():
        terms[name] = term
        if name == "backlash":
            terms |= {"zero": _ZERO, "offset": _OFFSET}
    return terms


TERMS = _fitted_terms()
OPTIONAL = [name for name, term in TERMS.items() if term.off is not None]
ADDED_LAST = frozenset(name for name, term in TERMS.items() if not term.in_first_fit)


@dataclass(frozen=True)
class Unknowns:
    """Which parameters are fitted. A point is a vector of their coordinates, (K,).

    Attributes:
        p: the largest P register of each joint, or else its largest Kp; (n,).
        weight: each joint's mean gravity torque in the log, with its sign; (n,).
        per_joint: whether each joint has its own servo.
        compensated: whether the controller compensates gravity.
        left_out: the terms that are switched off.
        idle: the joints that hardly move, and so are not fitted.
        unreached: pairs of a limit and a joint at which the log does not show it.
        stronger: whether the joints give more torque than the model's own limits allow.
    """

    arm: Arm
    p: Array
    weight: Array
    has_register: bool
    per_joint: bool
    compensated: bool = False
    left_out: frozenset[str] = frozenset()
    idle: tuple[int, ...] = ()
    unreached: frozenset[tuple[str, int]] = frozenset()
    stronger: bool = False

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each fitted parameter lies in a point."""
        columns, start = {}, 0
        for name in TERMS:
            if name in self.left_out or (name == "stiffness" and not self.has_register):
                continue
            size = self.arm.n if name in CALIBRATION or self._is_per_joint(name) else 1
            columns[name] = slice(start, start + size)
            start += size
        return columns

    def _is_per_joint(self, name: str) -> bool:
        """Whether `name` is a parameter of the servo that is fitted at each joint."""
        return self.per_joint and name not in CALIBRATION and not TERMS[name].shared

    def each(self, field: str) -> Array:
        """One field of the terms for each coordinate, (K,)."""
        sizes = [at.stop - at.start for at in self.columns.values()]
        return np.repeat([getattr(TERMS[name], field) for name in self.columns], sizes)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest point."""
        ends = np.array([self.each("low"), self.each("high")])
        low, high = np.log(ends, out=ends.copy(), where=self.each("logarithm"))
        return low, high

    def point(self, coordinates: Mapping[str, Array]) -> Array:
        """Points (..., K) from each parameter's coordinates, (..., 1) or (..., n)."""
        parts = []
        for name, at in self.columns.items():
            values = coordinates[name]
            parts.append(np.broadcast_to(values, (*values.shape[:-1], at.stop - at.start)))
        return np.clip(np.concatenate(parts, axis=-1), *self.bounds)

    def coordinates(self, point: Array) -> dict[str, Array]:
        """The inverse of `point`."""
        return {name: point[..., at] for name, at in self.columns.items()}

    @property
    def _largest_p(self) -> Array:
        return self.p if self.per_joint else self.p.max()

    def parameters(self, points: Array) -> ParameterArrays:
        """The parameters (S, n) of the servos at `points` (S, K), as `OpenLoop` takes them."""
        shape = (len(points), self.arm.n)
        parameters = {"stiffness": np.ones(shape)}
        for name, values in self.coordinates(points).items():
            parameters[name] = np.full(shape, np.exp(values) if TERMS[name].logarithm else values)
        kp = parameters["stiffness"] * self._largest_p
        for name in self.columns:
            if TERMS[name].per_kp:
                parameters[name] *= kp
        for name, joint in self.unfitted:
            parameters[name][:, joint] = self._default(name, parameters[name])[..., joint]
        if "offset" in self.columns:
            parameters["offset"] += self.sag(parameters["stiffness"])
        for name in self.left_out:
            parameters[name] = np.full(shape, self._default(name))
        parameters["compensated"] = np.full(shape, float(self.compensated))
        return parameters

    def sag(self, stiffness: Array) -> Array:
        """The mean sag (S, n) of servos of this `stiffness`, in rad.

        An offset's coordinate is the offset less the sag. The log shows that difference directly,
        while the offset and the stiffness trade off along a curved valley, in which a fit stalls.
        """
        return self.weight * (not self.compensated) / (stiffness * self.p)

    @cached_property
    def unfitted(self) -> set[tuple[str, int]]:
        """Pairs of a fitted parameter and a joint at which it takes a default instead."""
        names = [name for name in self.columns if self._is_per_joint(name)]
        idle = {(name, joint) for name in names for joint in self.idle}
        return idle | {(name, joint) for name, joint in self.unreached if name in names}

    def _default(self, name: str, fitted: Array | None = None) -> Array:
        """The value (n,) or (S, n) of a parameter that the log does not show."""
        arm = self.arm
        if name == "torque_limit" and not self.stronger:
            return np.minimum(arm.torque_limit, NO_LIMIT_IN_FILE)
        if (off := TERMS[name].off) is not None:
            return np.full(arm.n, off)
        if self.has_register and fitted is not None:  # the model's values describe another servo
            return np.median(np.delete(fitted, self.idle, axis=1), axis=1)[:, None] * np.ones(arm.n)
        return model_parameters(arm)[name]

    def guesses(self, windows: Windows, count: int) -> Array:
        """Points (count, K) spread over the range that the log's lag and errors make plausible."""
        rng, q = np.random.default_rng(0), windows.positions
        # Scaled to the largest gains, to which the coordinates refer.
        errors = np.abs(windows.targets[:, windows.lead :] - q) * (windows.p / self.p)[:, None]
        errors, poses = errors[windows.valid], q[windows.valid]
        speeds = np.abs(np.diff(q, axis=1))[windows.valid[:, 1:]] / windows.dt
        axis = 0 if self.per_joint else None
        lag, mean_error = lag_of(windows), errors.mean(axis=axis) + 1e-6

        def between(low: Array | float, high: Array | float) -> Array:
            return np.log(low) + (np.log(high) - np.log(low)) * rng.uniform(size=(count, 1))

        # Kp holds the weight at some error, or else swings the inertia within some lag.
        weights = np.abs(self.arm.gravity(poses[:: len(poses) // 200 + 1]))
        weight = weights.mean(axis=0).max()
        inertia = np.diag(self.arm.inertia(self.arm.home)).max()
        kps = [inertia / lag**2]
        if weight > 1e-9:
            kps.append(weight / errors.mean(axis=0).max())
        share = rng.uniform(0.1, 1.0, (count, 1))
        damping = np.log(lag * share) if self.has_register else between(0.003 * lag, 0.5 * lag)
        stiffness = between(0.3 * min(kps), 10 * max(kps)) - np.log(self.p.max())
        kp = np.exp(stiffness) * self._largest_p if self.has_register else self._largest_p
        stall = np.exp(between(0.25, 1)) * (errors.max(axis=axis) + 1e-4)
        if self.compensated:
            stall = stall + weights.max(axis=axis) / kp
        sag = self.sag(np.exp(stiffness) if self.has_register else np.ones((count, 1)))
        return self.point(
            {
                "stiffness": stiffness,
                "offset": -sag,
                "damping": damping,
                "armature": between(0.02 * lag**2, 0.5 * lag**2),
                "friction": mean_error * rng.uniform(0, 0.4, (count, 1)),
                "delay": lag * (1 - share) * rng.uniform(0.3, 1, (count, 1)),
                "load_friction": rng.uniform(0, 0.4, (count, 1)),
                # A limit out of reach has no gradient, so both start where they only just act.
                "torque_limit": np.log(stall),
                "speed_limit": between(0.9, 1.5) + np.log(speeds.max(axis=axis) + 1e-3),
            }
        )


def lag_of(windows: Windows) -> float:
    """Seconds by which the positions trail the targets."""
    q, lead = windows.positions, windows.lead
    mismatches = []
    for back in range(lead + 1):
        errors = windows.targets[:, lead - back :][:, : q.shape[1]] - q
        mismatches.append(np.abs(errors - errors.mean(axis=1, keepdims=True))[windows.valid].mean())
    return max(float(np.argmin(mismatches)), 0.5) * windows.dt
