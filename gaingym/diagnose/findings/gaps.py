"""A model of the gap between a moving joint and its target, fitted to the demonstrations.

A joint at rest says little, as friction holds it anywhere within a band.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs.log_checks import gaps_and_terms
from gaingym.diagnose.findings.finding import Unchecked
from gaingym.diagnose.findings.logs import Logs, Track
from gaingym.thinning import evenly

_MOVES = 0.1  # of the demonstrations' speed
_FEWEST, _FEWEST_IN_ONE = 60, 8  # frames in which a joint moves: in all episodes, and in one
_MOST_ROWS = 200_000
_RIDGE = 0.02


@dataclass(frozen=True)
class Gaps:
    """M frames in each of which a joint moves, of E episodes with n joints. Arrays are (M,).

    Attributes:
        shape: (E, n).
        gap: target minus position.
        lag, load: the parts of the gap that the demonstrations' model expects from speed and
            acceleration, and from friction and sag.
    """

    shape: tuple[int, int]
    episode: Array
    joint: Array
    gap: Array
    lag: Array
    load: Array

    def ratios(self) -> tuple[Array, float]:
        """Each episode's lag (E, 1 + n) over the model's, on all joints and then on each; or NaN.

        Also the same ratio for the gap under a load.
        """
        joints = np.eye(self.shape[1])[self.joint]
        others = np.column_stack([self.load, joints])

        def products(lags: Array) -> tuple[Array, float]:
            """Sums of lag × gap, without the load and offsets that fit beside these `lags`."""
            weights = np.linalg.lstsq(np.hstack([others, lags]), self.gap, rcond=None)[0]
            trailing = self.gap - others @ weights[: others.shape[1]]
            return self._sums(self.lag * trailing), float(weights[0])

        shared, load_ratio = products(self.lag[:, None])
        own, _ = products(joints * self.lag[:, None])
        squares = self._sums(self.lag**2) + 1e-300
        total = squares.sum(axis=1)
        # A joint that does a small part of the motion shows its lag poorly.
        is_shown = (self._sums() >= _FEWEST_IN_ONE) & (squares > 0.05 * total[:, None])
        ratios = np.column_stack([shared.sum(axis=1) / total, own / squares])
        return np.where(np.c_[is_shown.any(axis=1), is_shown], ratios, np.nan), load_ratio

    def offsets(self) -> Array:
        """How far (E, n) the joints stand from where the model expects them; or NaN."""
        counts, sums = self._sums(), self._sums(self.lag + self.load - self.gap)
        return np.where(counts >= _FEWEST_IN_ONE, sums / np.maximum(counts, 1), np.nan)

    def _sums(self, values: Array | None = None) -> Array:
        """Sums (E, n) by episode and joint; counts, without `values`."""
        episodes, n = self.shape
        return np.bincount(self.episode * n + self.joint, values, episodes * n).reshape(self.shape)


class _Rows(NamedTuple):
    """As in `Gaps`, with the regressors (M, k). The first two are those of the lag."""

    episode: Array
    joint: Array
    gap: Array
    terms: Array


def gaps_of(logs: Logs) -> tuple[Gaps, Gaps]:
    """Those of the demonstrations, and those of the rollouts."""
    n, centre = len(logs.names), np.mean([demo.q.mean(axis=0) for demo in logs.demos], axis=0)
    shown, runs = _rows(logs, logs.demos, centre), _rows(logs, logs.runs, centre)
    counts = np.minimum(*(np.bincount(rows.joint, minlength=n) for rows in (shown, runs)))
    weights = np.zeros((n, shown.terms.shape[1]))
    usable = np.flatnonzero(counts >= _FEWEST)
    for joint in usable:
        weights[joint] = _fitted(shown.terms[shown.joint == joint], shown.gap[shown.joint == joint])

    def gaps(rows: _Rows, episodes: int) -> Gaps:
        kept = np.zeros(len(rows.gap), bool)
        for joint in usable:
            places, usual = (part.terms[part.joint == joint, 2:] for part in (rows, shown))
            kept[rows.joint == joint] = _is_familiar(places, usual)
        if kept.sum() < _FEWEST:
            raise Unchecked("the joints move too little in the poses that both logs share")
        parts = rows.terms[kept] * weights[rows.joint[kept]]
        lag, load = parts[:, :2].sum(axis=1), parts[:, 2:].sum(axis=1)
        return Gaps((episodes, n), rows.episode[kept], rows.joint[kept], rows.gap[kept], lag, load)

    return gaps(shown, len(logs.demos)), gaps(runs, len(logs.runs))


def _rows(logs: Logs, tracks: Sequence[Track], centre: Array) -> _Rows:
    parts = []
    for number, track in enumerate(tracks):
        if len(track.q) < 10 or np.isnan(track.u).any():
            continue
        gaps, terms = gaps_and_terms((track.u, track.q))
        velocities, least = terms[..., 0] * track.rate, _MOVES * logs.speed
        moves = scipy.ndimage.minimum_filter1d(velocities, 3, axis=0) > least
        moves |= scipy.ndimage.maximum_filter1d(velocities, 3, axis=0) < -least
        frame, joint = np.argwhere(moves)[evenly(moves.sum(), _MOST_ROWS // len(tracks) + 1)].T
        velocity, acceleration = velocities[frame, joint], terms[frame, joint, 2] * track.rate**2
        side, pose = np.sign(velocity), track.q[frame + 2] - centre
        # Sag depends on the pose, and so does friction, which grows with the load.
        regressors = [velocity, acceleration, side, np.ones_like(side), pose, pose * side[:, None]]
        gap = gaps[frame, joint] - velocity / track.rate / 2  # without the hold's half frame
        parts.append(_Rows(np.full(len(joint), number), joint, gap, np.column_stack(regressors)))
    if not parts:
        raise Unchecked("too few frames show the arm in motion")
    return _Rows(*map(np.concatenate, zip(*parts, strict=True)))


def _is_familiar(terms: Array, shown: Array) -> Array:
    """Which directions and poses (M, k) the model need not extrapolate to, by their leverage."""
    scale = np.r_[1, 1, np.full(shown.shape[1] - 2, shown[:, 2:].std(axis=0).max() + 1e-12)]
    terms, shown = terms / scale, shown / scale
    inverse = np.linalg.inv(shown.T @ shown / len(shown) + _RIDGE * np.eye(len(scale)))
    leverage, usual = (((x @ inverse) * x).sum(axis=1) for x in (terms, shown))
    return leverage <= np.quantile(usual, 0.95)


def _fitted(terms: Array, gap: Array) -> Array:
    """Ridge regression, as poses along a path are collinear. Contacts are left out as outliers."""
    scale = np.sqrt((terms**2).mean(axis=0)) + 1e-12
    scale[4:] = scale[4:].max()
    penalty = np.diag(np.r_[1e-6, 1e-6, np.full(len(scale) - 2, _RIDGE)])
    x, kept = terms / scale, np.ones(len(gap), bool)
    for _ in range(3):
        moments = x[kept].T @ x[kept] + kept.sum() * penalty
        weights = np.linalg.solve(moments, x[kept].T @ gap[kept])
        errors = np.abs(gap - x @ weights)
        kept = errors <= 5 * np.median(errors)
    return weights / scale
