"""One joint's servo as a log shows it:  inertia q̈ + lag q̇ + q = target(t − delay) + offset.

Time is in frames throughout. `lag` is Kd/Kp and `inertia` is M/Kp, so only ratios appear. The
target is held between frames, and the discretisation is exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from gaingym.data.logs.log_checks import Run


@dataclass(frozen=True)
class ServoModel:
    """`lag` in frames, `inertia` in frames², `delay` in frames and not always whole."""

    lag: float
    inertia: float
    delay: float

    @property
    def frequency(self) -> float:
        """The natural frequency, in radians a frame."""
        return self.inertia**-0.5

    @property
    def damping_ratio(self) -> float:
        return self.lag * self.frequency / 2

    @property
    def trailing(self) -> float:
        """Frames by which the joint trails a slow target, excluding the hold's half frame."""
        return self.lag + self.delay

    @property
    def fastest_pole(self) -> float:
        """In radians a frame."""
        return float(np.abs(np.roots([self.inertia, self.lag, 1])).max())

    def scaled(self, p: float, d: float) -> "ServoModel":
        """The same joint with Kp multiplied by `p` and Kd by `d`."""
        return ServoModel(self.lag * d / p, self.inertia / p, self.delay)

    def amplification(self) -> float:
        """Γ∞: the position's variance for white noise of unit variance on the held target."""
        step = self._transition(1.0)
        push = np.array([[1.0], [0.0]]) - step[:, :1]
        return float(scipy.linalg.solve_discrete_lyapunov(step, push @ push.T)[0, 0])

    def filter(self) -> tuple[np.ndarray, np.ndarray]:
        """Numerator and denominator from target to position, less the delay's whole frames."""
        step, first = self._transition(1.0), self._transition(1 - self.delay % 1)
        rising = 1 - np.array([1, first[0, 0], (step @ first)[0, 0], (step @ step @ first)[0, 0]])
        denominator = np.array([1, -np.trace(step), math.exp(-self.lag / self.inertia)])
        return np.convolve(denominator, np.diff(rising, prepend=0))[:4], denominator

    def _transition(self, frames: float) -> np.ndarray:
        return scipy.linalg.expm(
            frames * np.array([[0, 1], [-1 / self.inertia, -self.lag / self.inertia]])
        )


class JointFrames:
    """One joint's runs as flat (frames,) arrays, so that one linear filter simulates them all.

    Args:
        runs: (targets, positions) of equal length, for each run.
        lead: frames at the start of each run that only supply targets, at least one more than the
            delay. Their positions respond to targets from before the log, so they are left out.
        known: how many frames after those may serve to fit the run's initial state.
            Default: all of them.
        slow_sensor: leave out the frames that only repeat the last reading.
    """

    def __init__(
        self, runs: Sequence[Run], lead: int, known: int | None = None, slow_sensor: bool = False
    ) -> None:
        self.runs, self.lead, self.slow_sensor = runs, lead, slow_sensor
        self._sent = np.concatenate([targets for targets, _ in runs])
        kept = [np.arange(len(q)) >= lead for _, q in runs]
        if slow_sensor:
            fresh = [np.diff(q, prepend=np.nan) != 0 for _, q in runs]
            kept = [
                rows & new if (rows & new).any() else rows
                for rows, new in zip(kept, fresh, strict=True)
            ]
        self._rows = np.flatnonzero(np.concatenate(kept))
        self.targets = self._sent[self._rows]
        self.positions = np.concatenate([positions for _, positions in runs])[self._rows]
        lengths = [int(rows.sum()) for rows in kept]
        self.starts = np.cumsum([0, *lengths[:-1]])
        self.run = np.repeat(np.arange(len(runs)), lengths)
        self.age = self._rows - self._rows[self.starts][self.run]
        self._impulse = np.eye(1, self.age.max() + 1)[0]
        self.known = self.age < (known or len(self._impulse))

    def open_loop(self, model: ServoModel, offset: float | None = None) -> tuple[np.ndarray, float]:
        """The positions that the targets alone give, and the offset, fitted unless given."""
        numerator, denominator = model.filter()
        forced = scipy.signal.lfilter(numerator, denominator, self._sent)[
            self._rows - int(model.delay)
        ]
        # The filter carries state from run to run. That is free motion, so these two terms remove
        # it along with each run's own starting position and velocity.
        free = scipy.signal.lfilter([1], denominator, self._impulse)
        terms = np.column_stack([free / np.abs(free).max(), np.diff(free, prepend=0)])[self.age]
        wanted = np.column_stack([self.positions - forced, np.ones(len(forced))])
        error, per_offset = (wanted - self._explained(terms, wanted)).T
        if offset is None:
            offset = float(error @ per_offset / (per_offset @ per_offset + 1e-9))
        return self.positions - error + offset * per_offset, offset

    def _explained(self, terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The least-squares fit of `wanted` (frames, 2) by `terms` (frames, 2), run by run."""
        seen = (terms * self.known[:, None])[:, :, None]
        gram = np.add.reduceat(seen * terms[:, None], self.starts) + 1e-12 * np.eye(2)
        weights = np.linalg.solve(gram, np.add.reduceat(seen * wanted[:, None], self.starts))
        return np.einsum("fi,fij->fj", terms, weights[self.run])
