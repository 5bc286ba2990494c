"""A servo's figures as one vector for an optimiser, in units that suit a servo of any size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.servo import UNLIMITED
from gaingym.sysid.twin.open_loop import Figures
from gaingym.sysid.twin.windows import LEAD, Stretches


@dataclass(frozen=True)
class Term:
    """How one figure is searched.

    Attributes:
        logarithm: whether its coordinate is its logarithm.
        per_kp: whether it is first divided by Kp, which makes it a time or an angle.
        spread: the standard deviation of the coordinate before any log is seen.
        off: its value where the term is left out; None if it never is.
    """

    logarithm: bool
    per_kp: bool
    spread: float
    low: float
    high: float
    off: float | None = None


TERMS = {
    "stiffness": Term(True, False, 1.5, 1e-6, 1e6),
    "damping": Term(True, True, 1.5, 1e-5, 5.0),
    "armature": Term(True, True, 1.0, 1e-7, 1.0),
    "friction": Term(False, True, 0.05, 0.0, 1.0),
    "delay": Term(False, False, 0.05, 0.0, LEAD / 2),
    "backlash": Term(False, False, 0.02, 0.0, 0.2, off=0.0),
    "zero": Term(False, False, 0.2, -0.6, 0.6, off=0.0),
    "load_friction": Term(False, False, 0.3, 0.0, 1.0, off=0.0),
    "speed_limit": Term(True, False, 1.0, 1e-3, 1e3, off=UNLIMITED),
    "torque_limit": Term(True, True, 1.0, 1e-4, 100.0, off=UNLIMITED),
}
OPTIONAL = [name for name, term in TERMS.items() if term.off is not None]
_SHARED = ("delay", "backlash", "load_friction")


@dataclass(frozen=True)
class Unknowns:
    """Which figures are fitted. A point is a vector of their coordinates, (K,).

    Attributes:
        p: the largest P register of each joint, or else its largest Kp; (n,).
        per_joint: whether each joint has a servo of its own.
        compensated: whether the controller holds the arm's weight.
        idle: the joints that hardly move, and so get no figures of their own.
        unreached: pairs of a limit and a joint at which the log does not show it.
        stronger: whether the joints give more torque than the model's own limits allow.
    """

    arm: Arm
    p: Array
    has_register: bool
    per_joint: bool
    compensated: bool = False
    left_out: frozenset[str] = frozenset()
    idle: tuple[int, ...] = ()
    unreached: frozenset[tuple[str, int]] = frozenset()
    stronger: bool = False

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each fitted figure lies in a point."""
        columns, at = {}, 0
        for name in TERMS:
            if name not in self.left_out and (name != "stiffness" or self.has_register):
                own = name == "zero" or (self.per_joint and name not in _SHARED)
                columns[name] = slice(at, at := at + (self.arm.n if own else 1))
        return columns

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
        """Points (..., K) from each figure's coordinates, (..., 1) or (..., n)."""
        parts = [
            np.broadcast_to(one := coordinates[name], (*one.shape[:-1], at.stop - at.start))
            for name, at in self.columns.items()
        ]
        return np.clip(np.concatenate(parts, axis=-1), *self.bounds)

    def coordinates(self, point: Array) -> dict[str, Array]:
        """The inverse of `point`."""
        return {name: point[..., at] for name, at in self.columns.items()}

    def figures(self, points: Array) -> Figures:
        """The servos of points (S, K)."""
        shape, found = (len(points), self.arm.n), {}
        for name, values in self.coordinates(points).items():
            found[name] = np.broadcast_to(
                np.exp(values) if TERMS[name].logarithm else values, shape
            )
        kp = found.setdefault("stiffness", np.ones(shape)) * (
            self.p if self.per_joint else self.p.max()
        )
        found = {name: one * kp if TERMS[name].per_kp else one for name, one in found.items()}
        found = {name: np.array(values) for name, values in found.items()}
        for name, joint in self.unfitted:
            found[name][:, joint] = self._stand_in(name, found[name])[..., joint]
        off = {name: np.full(shape, self._stand_in(name)) for name in self.left_out}
        return found | off | {"compensated": np.full(shape, float(self.compensated))}

    @cached_property
    def unfitted(self) -> set[tuple[str, int]]:
        """Pairs of a figure and a joint at which it has a stand-in, though fitted at others."""
        own = [name for name in self.columns if name not in (*_SHARED, "zero") and self.per_joint]
        idle = {(name, joint) for name in own for joint in self.idle}
        return idle | {(name, joint) for name, joint in self.unreached if name in own}

    def _stand_in(self, name: str, fitted: Array | None = None) -> Array:
        """A figure (n,) or (S, n) where the log does not show it: none, or the model's own."""
        arm = self.arm
        if name == "torque_limit" and not self.stronger:
            return np.minimum(arm.torque_limit, UNLIMITED)
        if (off := TERMS[name].off) is not None:
            return np.full(arm.n, off)
        if self.has_register and fitted is not None:  # the model's own are those of another servo
            return np.median(np.delete(fitted, self.idle, axis=1), axis=1)[:, None] * np.ones(arm.n)
        return {
            "damping": arm.damping,
            "armature": arm.model.dof_armature,
            "friction": arm.friction,
        }[name]

    def guesses(self, stretches: Stretches, count: int) -> Array:
        """Points (count, K) spread over all that the log's lag and errors make plausible."""
        rng, q = np.random.default_rng(0), stretches.positions
        # As they would be at the largest gains, to which the coordinates refer.
        errors = (
            np.abs(stretches.targets[:, stretches.lead :] - q) * (stretches.p / self.p)[:, None]
        )
        errors, poses = errors[stretches.counted], q[stretches.counted]
        speeds = np.abs(np.diff(q, axis=1))[stretches.counted[:, 1:]] / stretches.dt
        over = 0 if self.per_joint else None
        lag, usual = lag_of(stretches), errors.mean(axis=over) + 1e-6

        def between(low: Array | float, high: Array | float) -> Array:
            return np.log(low) + (np.log(high) - np.log(low)) * rng.uniform(size=(count, 1))

        # Kp holds the weight at some error, or else swings the inertia within some lag.
        weights = np.abs(self.arm.gravity(poses[:: len(poses) // 200 + 1]))
        weight = weights.mean(axis=0).max()
        inertia = np.diag(self.arm.inertia(self.arm.home)).max()
        kps = [inertia / lag**2, *[weight / errors.mean(axis=0).max()] * int(weight > 1e-9)]
        share = rng.uniform(0.1, 1.0, (count, 1))
        damping = np.log(lag * share) if self.has_register else between(0.003 * lag, 0.5 * lag)
        stiffness = between(0.3 * min(kps), 10 * max(kps)) - np.log(self.p.max())
        kp = np.exp(stiffness * self.has_register) * (self.p if self.per_joint else self.p.max())
        stall = np.exp(between(0.25, 1)) * (errors.max(axis=over) + 1e-4)
        return self.point(
            {
                "stiffness": stiffness,
                "damping": damping,
                "armature": between(0.02 * lag**2, 0.5 * lag**2),
                "friction": usual * rng.uniform(0, 0.4, (count, 1)),
                "delay": lag * (1 - share) * rng.uniform(0.3, 1, (count, 1)),
                "load_friction": rng.uniform(0, 0.4, (count, 1)),
                # Both limits start where they only just act, or nothing would move them.
                "torque_limit": np.log(stall + self.compensated * weights.max(axis=over) / kp),
                "speed_limit": between(0.9, 1.5) + np.log(speeds.max(axis=over) + 1e-3),
            }
        )


def lag_of(stretches: Stretches) -> float:
    """Seconds by which the positions trail the targets."""
    q, lead = stretches.positions, stretches.lead
    misses = []
    for back in range(lead + 1):
        errors = stretches.targets[:, lead - back :][:, : q.shape[1]] - q
        misses.append(np.abs(errors - errors.mean(axis=1, keepdims=True))[stretches.counted].mean())
    return max(float(np.argmin(misses)), 0.5) * stretches.dt
