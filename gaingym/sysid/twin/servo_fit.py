"""Robust least squares on open-loop rollouts: initialisation, choice of terms, uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.sim.servo_law import ParameterArrays
from gaingym.sysid.twin import limits
from gaingym.sysid.twin.open_loop import OpenLoop
from gaingym.sysid.twin.parameters import ADDED_LAST, OPTIONAL, TERMS, Unknowns
from gaingym.sysid.windows import Windows
from gaingym.thinning import evenly

STAGES = 4 + len(OPTIONAL)
_GUESSES, _GUESSED_WINDOWS = 96, 8
_NUDGE = 0.01  # of a term's spread; large enough to step over sticking and slipping
_FIRST_STEP = 0.5
_INDEPENDENT = 2  # independent errors per joint and window; neighbouring frames are correlated
_LEAST_SCALE = 3e-4  # rad
_CONTACT, _CONTACT_SECONDS = 4.0, 0.3  # an error of this many scales, for this long, is a contact
_CLEARLY = 0.7  # a P register is taken to compensate gravity if that leaves this share of error
_NEGLIGIBLE = 0.005  # a term that removes less of the training loss is dropped without a refit
_DECISIVE = 5.0  # a limit that acts only briefly is kept if the loss is this much higher without it
_MASSES = 0.1  # the relative error of a model's masses, and so of a register's stiffness


@dataclass(frozen=True)
class ServoFit:
    """A point in the space of `unknowns`, and its errors on `windows`.

    Attributes:
        centre: the mean of the prior, (K,).
        scale: in rad. The loss is quadratic in errors below this scale.
        cauchy: use Cauchy's loss, which all but ignores large errors, rather than a soft L1.
    """

    open_loop: OpenLoop
    windows: Windows
    unknowns: Unknowns
    point: Array
    centre: Array
    scale: float
    cauchy: bool = True

    def errors(self, points: Array) -> Array:
        """The open-loop rollouts' errors (S, W, F, n) at points (S, K); 0 at invalid frames."""
        positions = self.open_loop(self.unknowns.parameters(points), self.windows)
        return (positions - self.windows.positions) * self.windows.valid[..., None]

    def _softened(self, errors: Array) -> Array:
        """Residuals, in standard deviations, whose squares sum to the robust loss."""
        squares = (errors / self.scale) ** 2
        loss = np.log1p(squares) if self.cauchy else 2 * (np.sqrt(1 + squares) - 1)
        return 2 * np.sign(errors) * np.sqrt(loss * _INDEPENDENT / errors.shape[-2])

    def _residuals(self, points: Array) -> Array:
        fitted = self._softened(self.errors(points)).reshape(len(points), -1)
        surprise = points - self.centre
        if (at := self.unknowns.columns.get("offset")) is not None:
            surprise[:, at] = self.unknowns.parameters(points)["offset"]
        return np.hstack([fitted, surprise / self.unknowns.each("spread")])

    def _linearised(self, point: Array) -> tuple[Array, Array]:
        nudges = _NUDGE * self.unknowns.each("spread")
        nudges = np.where(point + nudges > self.unknowns.bounds[1], -nudges, nudges)
        residuals, steps = self._residuals(point[None])[0], np.diag(nudges)
        if (at := self.unknowns.columns.get("offset")) is None:
            return residuals, (self._residuals(point + steps) - residuals).T / nudges
        # An offset moves hardly any joint but its own, so one rollout tries them all.
        steps = np.vstack([np.delete(steps, at, axis=0), steps[at].sum(axis=0)])
        changes, n = self._residuals(point + steps) - residuals, self.unknowns.arm.n
        joint = np.r_[np.arange(len(residuals) - len(point)) % n, np.arange(len(point)) - at.start]
        by_joint = changes[-1] * (joint == np.arange(n)[:, None])
        return residuals, np.insert(changes[:-1], at.start, by_joint, axis=0).T / nudges

    def improved(self, rounds: int) -> "ServoFit":
        """The fit after at most `rounds` trust-region steps."""
        low, high = self.unknowns.bounds
        # SciPy sizes its first step by the start's length, so the start is given a length of 1.
        unit = _FIRST_STEP * self.unknowns.each("spread")
        origin = self.point - unit / np.sqrt(len(unit))
        solution = scipy.optimize.least_squares(
            lambda x: self._residuals((origin + x)[None])[0],
            np.clip(self.point - origin, low - origin, high - origin),
            lambda x: self._linearised(origin + x)[1],
            (low - origin, high - origin),
            x_scale=unit,
            ftol=1e-3,
            max_nfev=rounds + 1,
        )
        return replace(self, point=np.clip(origin + solution.x, low, high))

    @cached_property
    def _sizes(self) -> Array:
        return np.abs(self.errors(self.point[None])[0][self.windows.valid])

    def rescaled(self) -> "ServoFit":
        """The fit with the loss's scale set from its current errors."""
        return replace(self, scale=max(_LEAST_SCALE, 2 * float(np.quantile(self._sizes, 0.7))))

    def without_contacts(self) -> "ServoFit":
        """The fit without the frames at which the arm seems to be in contact."""
        windows, frames = self.windows, max(2, round(_CONTACT_SECONDS / self.windows.dt))
        far = (np.abs(self.errors(self.point[None])[0]) > _CONTACT * self.scale).any(axis=-1)
        along = np.ones((1, frames), dtype=bool)
        in_contact = scipy.ndimage.binary_dilation(
            scipy.ndimage.binary_opening(far, along), along, iterations=2
        )
        if (valid := windows.valid & ~in_contact).sum() < windows.valid.sum() / 2:
            return self  # so many large errors are due to the servo, not to contact
        return replace(self, windows=replace(windows, valid=valid), cauchy=False)

    @cached_property
    def loss(self) -> float:
        return float((self._softened(self.errors(self.point[None])) ** 2).sum())

    @property
    def typical_error(self) -> float:
        """A robust mean of the absolute errors, in rad."""
        return float(np.sqrt(self._sizes).mean() ** 2)

    @cached_property
    def _linear(self) -> tuple[Array, Array, Array]:
        """By window, the residuals (W, M) and their Jacobians (W, M, K); and the Hessian."""
        residuals, jacobian = self._linearised(self.point)
        count, size = len(self.windows), len(self.point)
        by_window = residuals[:-size].reshape(count, -1), jacobian[:-size].reshape(count, -1, size)
        return *by_window, jacobian.T @ jacobian

    @cached_property
    def held_out_loss(self) -> float:
        """The sum of each window's loss under a fit to the others, by one Gauss-Newton step."""
        residuals, jacobians, hessian = self._linear
        others = hessian - jacobians.swapaxes(1, 2) @ jacobians
        shifts = np.linalg.solve(others, jacobians.swapaxes(1, 2) @ residuals[..., None])[..., 0]
        parameters = self.unknowns.parameters(np.clip(self.point + shifts, *self.unknowns.bounds))
        errors = self.open_loop.paired(parameters, self.windows) - self.windows.positions
        losses = (self._softened(errors * self.windows.valid[..., None]) ** 2).sum(axis=(1, 2))
        # Where one window alone decides a parameter, that step is unreliable, so cap the loss.
        training = (residuals**2).sum(axis=1)
        return float(np.minimum(losses, 2 * training + np.median(training)).sum())

    @property
    def covariance(self) -> Array:
        """(K, K): the inverse Hessian, plus a sandwich term for disagreement between windows."""
        residuals, jacobians, hessian = self._linear
        gradients, inverse = np.einsum("wmk,wm->wk", jacobians, residuals), np.linalg.inv(hessian)
        common = np.zeros(len(self.point))
        common[self.unknowns.columns.get("stiffness", slice(0))] = _MASSES
        sandwich = inverse @ gradients.T @ gradients @ inverse
        covariance = inverse + sandwich + np.outer(common, common)
        # The integrator's error looks like a delay, and the fit has local minima a step apart.
        delay = self.unknowns.columns["delay"]
        covariance[delay, delay] += self.open_loop.step**2
        return covariance

    def interval(self, name: str) -> Array:
        """The ends (2, n) of a parameter's 95 % interval."""
        return np.quantile(self._sampled[name], (0.025, 0.975), axis=0)

    @cached_property
    def _sampled(self) -> ParameterArrays:
        points = np.random.default_rng(0).multivariate_normal(self.point, self.covariance, 2000)
        return self.unknowns.parameters(np.clip(points, *self.unknowns.bounds))

    def under(self, unknowns: Unknowns) -> "ServoFit":
        """The same servo as a point of other unknowns: fewer, more, or per joint."""
        stiffness = self.unknowns.parameters(self.point[None])["stiffness"][0]
        absent = dict.fromkeys(ADDED_LAST, np.zeros(1)) | {"offset": -unknowns.sag(stiffness)}
        point, centre = (
            unknowns.point(absent | self.unknowns.coordinates(vector))
            for vector in (self.point, self.centre)
        )
        return replace(self, unknowns=unknowns, point=point, centre=centre)


def first_fit(
    open_loop: OpenLoop,
    windows: Windows,
    unknowns: Unknowns,
    compensated: bool | None,
    advance: Callable[[], None],
) -> ServoFit:
    """The fit of the main terms, from the best of many guesses. `compensated` may be unknown."""
    few, starts = windows[evenly(len(windows), _GUESSED_WINDOWS)], []
    # On joints that move one way, friction and offsets look alike, so start from no offsets.
    later = ADDED_LAST if _reverses(windows) else ADDED_LAST | {"offset"}
    for compensates in (False, True) if compensated is None else (compensated,):
        main_terms = replace(unknowns, compensated=compensates, left_out=later)
        guesses = main_terms.guesses(windows, _GUESSES)
        blank = ServoFit(open_loop, few, main_terms, guesses[0], guesses[0], 1.0)
        ranking = np.argsort(np.sqrt(np.abs(blank.errors(guesses))).mean(axis=(1, 2, 3)))
        tries = 1 if compensates else 2
        for guess in guesses[ranking[:tries]]:
            starts.append(replace(blank, point=guess, centre=guess).rescaled().improved(5))
    advance()
    fit = _refined(min(starts, key=_penalised_error), windows, advance)
    # Offsets that cancel the sag look like gravity compensation until they are fitted.
    if compensated is None and unknowns.has_register and fit.unknowns.compensated:
        plain = min((s for s in starts if not s.unknowns.compensated), key=_penalised_error)
        fit = min(fit, _refined(plain, windows, lambda: None), key=_penalised_error)
    return fit


def _refined(start: ServoFit, windows: Windows, advance: Callable[[], None]) -> ServoFit:
    """The fit of the main terms to all `windows`, from a rough `start`."""
    fit = _recentred(replace(start, windows=windows)).rescaled().improved(6)
    advance()
    fit = _recentred(fit).rescaled().without_contacts().improved(8)
    if "offset" in fit.unknowns.left_out:
        fit = fit.under(replace(fit.unknowns, left_out=ADDED_LAST)).improved(8).rescaled()
    advance()
    # A log seldom separates the firmware's top speed from the motor's. Prefer the motor's.
    limited = _with_limits_in_play(fit).improved(8)
    if limited.loss < (1 + TERMS["torque_limit"].min_improvement) * fit.loss:
        fit = limited
    advance()
    return _recentred(fit)


def _reverses(windows: Windows) -> bool:
    """Whether most joints move both ways in the valid frames."""
    moves = np.diff(windows.positions, axis=1)[windows.valid[:, 1:]]
    return bool(np.median(np.abs(moves.sum(axis=0)) / (np.abs(moves).sum(axis=0) + 1e-12)) < 0.6)


def _penalised_error(fit: ServoFit) -> float:
    """The fit's error, raised if it claims gravity compensation, which a P register seldom has."""
    if fit.unknowns.has_register and fit.unknowns.compensated:
        return fit.typical_error / _CLEARLY
    return fit.typical_error


def _recentred(fit: ServoFit) -> ServoFit:
    """Centre the prior on the current point, so that the initial guess does not bias the fit."""
    return replace(fit, centre=fit.point)


def _with_limits_in_play(fit: ServoFit) -> ServoFit:
    """Restart with limits near the log's top speed, since a limit out of reach has no gradient."""
    unknowns, windows = fit.unknowns, fit.windows
    coordinates = unknowns.coordinates(fit.point)
    speeds = np.abs(np.diff(windows.positions, axis=1))[windows.valid[:, 1:]] / windows.dt
    fastest = np.log(np.quantile(speeds, 0.995, axis=0 if unknowns.per_joint else None) + 1e-3)
    coordinates["speed_limit"] = np.atleast_1d(fastest + 0.15)
    if unknowns.has_register and not unknowns.compensated:
        coordinates["torque_limit"] = coordinates["damping"] + fastest + 0.05
    return _recentred(replace(fit, point=unknowns.point(coordinates)))


def _limit_is_needed(fit: ServoFit) -> bool:
    """Whether the torque limit acts in the log, and the arm's model has none to fall back on."""
    at = fit.unknowns.columns["torque_limit"]
    return bool(np.isinf(fit.unknowns.arm.torque_limit).any() and fit._linear[1][..., at].any())


def pruned(fit: ServoFit, windows: Windows, advance: Callable[[], None]) -> ServoFit:
    """The fit with only the terms that lower the loss on held-out windows."""
    for name in sorted(OPTIONAL, key=lambda name: name in ADDED_LAST):
        fit = _try_adding(fit, name) if name in ADDED_LAST else _try_removing(fit, name)
        advance()
    # What looked like a contact may have been a term that was still missing.
    whole = replace(fit, windows=windows, cauchy=True)
    return _without_unreached_limits(whole.rescaled().without_contacts().improved(6))


def _try_removing(fit: ServoFit, name: str) -> ServoFit:
    """The fit without the term `name`, unless the log needs that term."""
    if name == "torque_limit" and _limit_is_needed(fit):
        return fit
    # Only sag shows a register's stiffness, and a steady sag looks like an offset. Without the
    # offsets, the stiffness would seem better known than it is.
    if name == "offset" and fit.unknowns.has_register and not fit.unknowns.compensated:
        return fit
    simpler = fit.under(replace(fit.unknowns, left_out=fit.unknowns.left_out | {name}))
    if simpler.loss <= (1 + _NEGLIGIBLE) * fit.loss:
        return simpler
    simpler = simpler.improved(5)
    allowed = (1 + TERMS[name].min_improvement) * fit.held_out_loss
    return simpler if simpler.held_out_loss <= allowed else fit


def _try_adding(fit: ServoFit, name: str) -> ServoFit:
    """The fit with the term `name`, if that term lowers the held-out loss enough."""
    if name == "zero" and fit.unknowns.compensated:  # only the sag under gravity shows a zero
        return fit
    richer = fit.under(replace(fit.unknowns, left_out=fit.unknowns.left_out - {name})).improved(6)
    needed = (1 + TERMS[name].min_improvement) * richer.held_out_loss < fit.held_out_loss
    return richer if needed else fit


def _without_unreached_limits(fit: ServoFit) -> ServoFit:
    """Refit without each limit that the log does not show, unless the fit needs it decisively."""
    while True:
        unknowns = fit.unknowns
        left_out, unreached = set(unknowns.left_out), set(unknowns.unreached)
        parameters = dict(unknowns.parameters(fit.point[None]))
        shown = limits.shown(parameters, fit.windows)
        for name, joints in shown.items():
            if not joints.any():
                left_out.add(name)
            elif unknowns.per_joint:
                unreached |= {(name, int(joint)) for joint in np.flatnonzero(~joints)}
        if (left_out, unreached) == (unknowns.left_out, unknowns.unreached):
            return fit
        with_model_limit = parameters | {"torque_limit": unknowns.arm.torque_limit[None]}
        exceeded = limits.shown(with_model_limit, fit.windows)["torque_limit"]
        exceeded &= ~shown["torque_limit"]
        fewer = replace(
            unknowns,
            left_out=frozenset(left_out),
            unreached=frozenset(unreached),
            stronger=unknowns.stronger or bool(exceeded.any()),
        )
        simpler = fit.under(fewer).improved(6)
        if simpler.loss > _DECISIVE * fit.loss:
            return fit
        fit = simpler
