"""The closed loop by its slopes alone: its covariance, and what it leaves of a shove."""

import numpy as np

from gaingym.checks import Array
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.loop import LocalLoop


def has_slopes(loop: LocalLoop) -> bool:
    """Whether one linear map a step holds the loop, with the rest of a chunk as its only memory."""
    execution, core = loop.execution, loop.core
    plain = execution.ensemble is None and not execution.latency and execution.anchor == "step"
    plain = loop.actor is None or (plain and not loop.box.lags)
    return plain and loop.runs == 1 and core.servo is None and not core.controller.sags


class Slopes:
    """A row is the arm's, and then the rest of the current chunk. See `has_slopes`."""

    def __init__(self, loop: LocalLoop) -> None:
        self._loop, self.own, self.n = loop, loop.own, loop.n
        self.arm = loop.arm
        if type(self.arm) is not LocalArm:
            self.arm = LocalArm(loop.core, loop.disturbances, loop.route)
        self._width = self.arm.width + loop.policy.chunk * self.n
        between = np.interp(np.arange(self.own), loop.anchors, np.arange(len(loop.anchors)))
        slopes, share = loop.policy.slopes(), (between % 1)[:, None, None, None]
        before, after = slopes[between.astype(int)], slopes[np.ceil(between).astype(int)]
        self._slopes = before + share * (after - before)

    def _start(self, states: Array) -> Array:
        return np.pad(self.arm.start(states), ((0, 0), (0, self._width - self.arm.width)))

    def _step(self, rows: Array, at: Array, white: Array, feedback: bool = True) -> Array:
        rows, plan = np.hsplit(rows, [self.arm.width])
        chunks = (self._slopes[at] @ rows[:, None, : 2 * self.n, None])[..., 0] * feedback
        asked = (at % self._loop.policy.chunk == 0)[:, None]
        plan = np.where(asked, chunks.reshape(len(rows), -1), np.roll(plan, -self.n, axis=1))
        return np.hstack([self.arm.advance(rows, at, at, plan[:, : self.n], white)[0], plan])

    def covariance(self) -> Array:
        """Of the joint positions about the calm run after each of its steps, (own + 1, n, n)."""
        starts = self._loop.starts(1000)
        # The rows are a square root of the covariance, so they pass through the maps as states do.
        root = self._start((starts - starts.mean(axis=0)) / np.sqrt(len(starts)))
        series = [root[:, : self.n].T @ root[:, : self.n]]
        for step in range(self.own):
            root = np.asarray(np.linalg.qr(root, mode="r"))
            white = np.eye(len(root) + self.arm.draws, self.arm.draws, -len(root))
            root = np.pad(root, ((0, self.arm.draws), (0, 0)))
            root = self._step(root, np.full(len(root), step), white)
            series.append(root[:, : self.n].T @ root[:, : self.n])
        return np.array(series)

    def shove_response(self, steps: int, feedback: bool = True) -> Array:
        """The share (own, steps) left across the path, 1 to `steps` steps after a shove at each.

        Without `feedback` the policy repeats its calm commands, and the share is read in the
        direction of the shove. It is NaN where the calm run ends first.
        """
        first = np.arange(self.own)
        rows = np.zeros((self.own, self._width))
        rows[:, : self.n] = self._loop.push[: self.own]
        shares = np.empty((self.own, steps))
        for age in range(steps):
            at = np.minimum(first + age, self.own - 1)
            rows = self._step(rows, at, np.zeros((self.own, self.arm.draws)), feedback)
            gauge = self._loop.gauge[np.minimum(at + 1, self.own - 1) if feedback else first]
            left = (gauge * rows[:, : self.n]).sum(axis=1)
            shares[:, age] = np.where(first + age + 1 < self.own, left, np.nan)
        return shares
