"""Robust least squares on free runs: where to start, which terms to keep, and how sure it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import binary_dilation, binary_opening
from scipy.optimize import least_squares

from gaingym.checks import Array
from gaingym.sysid.twin import limits
from gaingym.sysid.twin.open_loop import FreeRuns
from gaingym.sysid.twin.parameters import OPTIONAL, Unknowns
from gaingym.sysid.twin.windows import Stretches

STAGES = 4 + len(OPTIONAL)
_GUESSES, _GUESSED_STRETCHES = 96, 8
_NUDGE = 0.01  # of a term's spread; large enough to step over sticking and slipping
_FIRST_STEP = 0.5
_INDEPENDENT = 2  # errors that a joint gives in a stretch, as neighbouring frames share theirs
_LEAST_SCALE = 3e-4  # rad
_TOUCH, _TOUCH_SECONDS = 4.0, 0.3  # an error of this many scales, for this long, is no servo's
_CLEARLY = 0.7  # of the error, below which a register's servo is believed to hold its own weight
# The share of the held-out loss that a term must remove. At one gain,
# backlash and zeros can pass for friction and stiffness.
_WORTH = {
    "torque_limit": 0.05,
    "speed_limit": 0.02,
    "load_friction": 0.02,
    "backlash": 0.1,
    "zero": 0.05,
}
_IDLE = 0.005  # a term that removes less of its own stretches' loss needs no trial
_MASSES = 0.1  # how far a model's masses may be off, and with them a register's stiffness
_ADDED_LAST = ("zero", "backlash")


@dataclass(frozen=True)
class ServoFit:
    """A point, and the errors around it.

    Attributes:
        centre: the point towards which what the log leaves open is drawn, (K,).
        scale: in rad. An error's loss is its square up to here, and then its size.
        sceptical: whether errors far beyond the scale hardly count at all.
    """

    runs: FreeRuns
    stretches: Stretches
    unknowns: Unknowns
    point: Array
    centre: Array
    scale: float
    sceptical: bool = True

    def errors(self, points: Array) -> Array:
        """The free runs' errors (S, W, F, n) at points (S, K); 0 at frames that do not count."""
        positions = self.runs(self.unknowns.figures(points), self.stretches)
        return (positions - self.stretches.positions) * self.stretches.counted[..., None]

    def _softened(self, errors: Array) -> Array:
        """Numbers whose squares sum to the loss, Cauchy's or a soft L1, in standard deviations."""
        squares = (errors / self.scale) ** 2
        loss = np.log1p(squares) if self.sceptical else 2 * (np.sqrt(1 + squares) - 1)
        return 2 * np.sign(errors) * np.sqrt(loss * _INDEPENDENT / errors.shape[-2])

    def _residuals(self, points: Array) -> Array:
        fitted = self._softened(self.errors(points)).reshape(len(points), -1)
        return np.hstack([fitted, (points - self.centre) / self.unknowns.each("spread")])

    def _linearised(self, point: Array) -> tuple[Array, Array]:
        nudges = _NUDGE * self.unknowns.each("spread")
        nudges = np.where(point + nudges > self.unknowns.bounds[1], -nudges, nudges)
        here, *there = self._residuals(np.vstack([point, point + np.diag(nudges)]))
        return here, (np.array(there) - here).T / nudges

    def improved(self, rounds: int) -> "ServoFit":
        """After at most this many steps of a trust region."""
        low, high = self.unknowns.bounds
        # SciPy sizes its first step by the start's length, so the start is given a length of 1.
        unit = _FIRST_STEP * self.unknowns.each("spread")
        origin = self.point - unit / np.sqrt(len(unit))
        found = least_squares(
            lambda x: self._residuals((origin + x)[None])[0],
            np.clip(self.point - origin, low - origin, high - origin),
            lambda x: self._linearised(origin + x)[1],
            (low - origin, high - origin),
            x_scale=unit,
            ftol=1e-3,
            max_nfev=rounds + 1,
        )
        return replace(self, point=np.clip(origin + found.x, low, high))

    @cached_property
    def _sizes(self) -> Array:
        return np.abs(self.errors(self.point[None])[0][self.stretches.counted])

    def rescaled(self) -> "ServoFit":
        """With the scale of its own errors."""
        return replace(self, scale=max(_LEAST_SCALE, 2 * float(np.quantile(self._sizes, 0.7))))

    def untouched(self) -> "ServoFit":
        """Without the frames at which something seems to hold the arm."""
        stretches, frames = self.stretches, max(2, round(_TOUCH_SECONDS / self.stretches.dt))
        far = (np.abs(self.errors(self.point[None])[0]) > _TOUCH * self.scale).any(axis=-1)
        along = np.ones((1, frames), dtype=bool)
        touched = binary_dilation(binary_opening(far, along), along, iterations=2)
        if (counted := stretches.counted & ~touched).sum() < stretches.counted.sum() / 2:
            return self  # then it is the servo that is wrong
        return replace(self, stretches=replace(stretches, counted=counted), sceptical=False)

    @cached_property
    def loss(self) -> float:
        """On its own stretches."""
        return float((self._softened(self.errors(self.point[None])) ** 2).sum())

    @property
    def usual_error(self) -> float:
        """A mean of the errors in rad, on which a few large ones weigh little."""
        return float(np.sqrt(self._sizes).mean() ** 2)

    @cached_property
    def _linear(self) -> tuple[Array, Array, Array]:
        """By stretch, the residuals (W, M) and their Jacobians (W, M, K); and the Hessian."""
        residuals, jacobian = self._linearised(self.point)
        count, size = len(self.stretches), len(self.point)
        by_stretch = residuals[:-size].reshape(count, -1), jacobian[:-size].reshape(count, -1, size)
        return *by_stretch, jacobian.T @ jacobian

    @cached_property
    def held_out_loss(self) -> float:
        """The sum of each stretch's loss under a fit to the others, by one Gauss-Newton step."""
        residuals, jacobians, hessian = self._linear
        others = hessian - jacobians.swapaxes(1, 2) @ jacobians
        shifts = np.linalg.solve(others, jacobians.swapaxes(1, 2) @ residuals[..., None])[..., 0]
        figures = self.unknowns.figures(np.clip(self.point + shifts, *self.unknowns.bounds))
        errors = self.runs.paired(figures, self.stretches) - self.stretches.positions
        losses = (self._softened(errors * self.stretches.counted[..., None]) ** 2).sum(axis=(1, 2))
        # Where one stretch alone decides a figure, that step can go anywhere.
        own = (residuals**2).sum(axis=1)
        return float(np.minimum(losses, 2 * own + np.median(own)).sum())

    @property
    def covariance(self) -> Array:
        """(K, K): what the errors leave open, plus how much the stretches disagree."""
        residuals, jacobians, hessian = self._linear
        pulls, inverse = np.einsum("wmk,wm->wk", jacobians, residuals), np.linalg.inv(hessian)
        common = np.zeros(len(self.point))
        common[self.unknowns.columns.get("stiffness", slice(0))] = _MASSES
        covariance = inverse + inverse @ pulls.T @ pulls @ inverse + np.outer(common, common)
        # The integrator's own error passes for a delay of up to a step.
        delay = self.unknowns.columns["delay"]
        covariance[delay, delay] += (self.runs.dt / self.runs.substeps / 2) ** 2
        return covariance

    def under(self, unknowns: Unknowns) -> "ServoFit":
        """The same servo as a point of other unknowns: fewer, more, or one a joint."""
        absent = dict.fromkeys(_ADDED_LAST, np.zeros(1))
        point, centre = (
            unknowns.point(absent | self.unknowns.coordinates(one))
            for one in (self.point, self.centre)
        )
        return replace(self, unknowns=unknowns, point=point, centre=centre)


def first_fit(
    runs: FreeRuns,
    stretches: Stretches,
    unknowns: Unknowns,
    compensated: bool | None,
    advance: Callable[[], None],
) -> ServoFit:
    """The fit of the main terms, from the best of many guesses. `compensated` may be unknown."""
    few, starts = stretches.some(_GUESSED_STRETCHES), []
    for holds in (False, True) if compensated is None else (compensated,):
        kind = replace(unknowns, compensated=holds, left_out=frozenset(_ADDED_LAST))
        guesses = kind.guesses(stretches, _GUESSES)
        errors = np.abs(ServoFit(runs, few, kind, guesses[0], guesses[0], 1.0).errors(guesses))
        best = guesses[np.argsort(np.sqrt(errors).mean(axis=(1, 2, 3)))[: 1 if holds else 2]]
        starts += [ServoFit(runs, few, kind, one, one, 1.0).rescaled().improved(5) for one in best]
    advance()
    doubt = 1 / _CLEARLY if unknowns.has_register else 1.0
    fit = min(starts, key=lambda one: one.usual_error * (doubt if one.unknowns.compensated else 1))
    fit = _recentred(replace(fit, stretches=stretches)).rescaled().improved(6)
    advance()
    fit = _recentred(fit).rescaled().untouched().improved(8)
    advance()
    # One log seldom tells a firmware's top speed from the motor's, and a motor always has one.
    limited = _with_limits_in_play(fit).improved(8)
    fit = limited if limited.loss < (1 + _WORTH["torque_limit"]) * fit.loss else fit
    advance()
    return _recentred(fit)


def _recentred(fit: ServoFit) -> ServoFit:
    """A guess must not hold the fit back."""
    return replace(fit, centre=fit.point)


def _with_limits_in_play(fit: ServoFit) -> ServoFit:
    """With the top speed set by the torque limit. Once a limit is out of reach it has no slope."""
    unknowns, stretches = fit.unknowns, fit.stretches
    found = unknowns.coordinates(fit.point)
    speeds = np.abs(np.diff(stretches.positions, axis=1))[stretches.counted[:, 1:]] / stretches.dt
    fastest = np.log(np.quantile(speeds, 0.995, axis=0 if unknowns.per_joint else None) + 1e-3)
    found["speed_limit"] = np.atleast_1d(fastest + 0.15)
    if unknowns.has_register and not unknowns.compensated:
        found["torque_limit"] = found["damping"] + fastest + 0.05
    return _recentred(replace(fit, point=unknowns.point(found)))


def _limit_is_needed(fit: ServoFit) -> bool:
    """Whether the torque limit acts in the log, and the arm's model has none to fall back on."""
    at = fit.unknowns.columns["torque_limit"]
    return bool(np.isinf(fit.unknowns.arm.torque_limit).any() and fit._linear[1][..., at].any())


def pruned(fit: ServoFit, stretches: Stretches, advance: Callable[[], None]) -> ServoFit:
    """With only the terms that lower the loss on held-out stretches."""
    for name in sorted(OPTIONAL, key=lambda name: name in _ADDED_LAST):
        other = fit.under(replace(fit.unknowns, left_out=fit.unknowns.left_out ^ {name}))
        if name not in _ADDED_LAST:
            if name != "torque_limit" or not _limit_is_needed(fit):
                idle = other.loss <= (1 + _IDLE) * fit.loss
                other = other if idle else other.improved(5)
                fit = (
                    other
                    if idle or other.held_out_loss <= (1 + _WORTH[name]) * fit.held_out_loss
                    else fit
                )
        elif name != "zero" or not fit.unknowns.compensated:  # only the weight shows a zero
            other = other.improved(6)
            fit = other if (1 + _WORTH[name]) * other.held_out_loss < fit.held_out_loss else fit
        advance()
    # What seemed a touch may have been a term that was still missing.
    whole = replace(fit, stretches=stretches, sceptical=True)
    return _without_unreached_limits(whole.rescaled().untouched().improved(6))


def _without_unreached_limits(fit: ServoFit) -> ServoFit:
    """Fitted again without each limit at the joints where the log does not show it."""
    while True:
        unknowns = fit.unknowns
        left_out, unreached = set(unknowns.left_out), set(unknowns.unreached)
        figures = dict(unknowns.figures(fit.point[None]))
        shown = limits.shown(figures, fit.stretches)
        for name, joints in shown.items():
            if not joints.any():
                left_out.add(name)
            elif unknowns.per_joint:
                unreached |= {(name, int(joint)) for joint in np.flatnonzero(~joints)}
        if (left_out, unreached) == (unknowns.left_out, unknowns.unreached):
            return fit
        own = figures | {"torque_limit": unknowns.arm.torque_limit[None]}
        exceeded = limits.shown(own, fit.stretches)["torque_limit"] & ~shown["torque_limit"]
        fewer = replace(
            unknowns,
            left_out=frozenset(left_out),
            unreached=frozenset(unreached),
            stronger=unknowns.stronger or bool(exceeded.any()),
        )
        fit = fit.under(fewer).improved(6)
