"""The linearised closed loop: its covariance, and its response to a state perturbation."""

import numpy as np

from gaingym.checks import Array
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.loop import LocalLoop


def has_slopes(loop: LocalLoop) -> bool:
    """Whether the loop is one linear map per step, whose only memory is the rest of a chunk."""
    execution, core = loop.execution, loop.core
    if loop.runs > 1 or core.servo is not None or core.controller.sags:
        return False
    if loop.actor is None:
        return True
    plain = execution.ensemble is None and not execution.latency and execution.anchor == "step"
    return plain and not loop.box.lags


class Slopes:
    """A row is the arm's, and then the rest of the current chunk. See `has_slopes`."""

    def __init__(self, loop: LocalLoop) -> None:
        self._loop, self._steps, self.n = loop, loop.policy_steps, loop.n
        self.arm = loop.arm
        if type(self.arm) is not LocalArm:
            self.arm = LocalArm(loop.core, loop.disturbances, loop.route)
        self._width = self.arm.width + loop.policy.chunk * self.n
        between = np.interp(np.arange(self._steps), loop.anchors, np.arange(len(loop.anchors)))
        slopes, share = loop.policy.slopes(), (between % 1)[:, None, None, None]
        before, after = slopes[between.astype(int)], slopes[np.ceil(between).astype(int)]
        self._slopes = before + share * (after - before)

    def _start(self, states: Array) -> Array:
        return np.pad(self.arm.start(states), ((0, 0), (0, self._width - self.arm.width)))

    def _step(self, rows: Array, at: Array, white: Array, feedback: bool = True) -> Array:
        rows, plan = np.hsplit(rows, [self.arm.width])
        chunks = (self._slopes[at] @ rows[:, None, : 2 * self.n, None])[..., 0] * feedback
        queried = (at % self._loop.policy.chunk == 0)[:, None]
        plan = np.where(queried, chunks.reshape(len(rows), -1), np.roll(plan, -self.n, axis=1))
        return np.hstack([self.arm.advance(rows, at, at, plan[:, : self.n], white)[0], plan])

    def covariance(self) -> Array:
        """Of the joint positions after each of the K nominal steps, (K + 1, n, n)."""
        starts = self._loop.starts(1000)
        # The rows are a square root of the covariance, so they pass through the maps as states do.
        root = self._start((starts - starts.mean(axis=0)) / np.sqrt(len(starts)))
        series = [root[:, : self.n].T @ root[:, : self.n]]
        for step in range(self._steps):
            root = np.asarray(np.linalg.qr(root, mode="r"))
            white = np.eye(len(root) + self.arm.draws, self.arm.draws, -len(root))
            root = np.pad(root, ((0, self.arm.draws), (0, 0)))
            root = self._step(root, np.full(len(root), step), white)
            series.append(root[:, : self.n].T @ root[:, : self.n])
        return np.array(series)

    def perturbation_response(self, steps: int, feedback: bool = True) -> Array:
        """The share (K, steps) of a displacement at each step that is left 1 to `steps` later.

        Without `feedback` the policy repeats its nominal commands, and the share is read in the
        direction of the displacement. It is NaN where the nominal rollout ends first.
        """
        first = np.arange(self._steps)
        rows = np.zeros((self._steps, self._width))
        rows[:, : self.n] = self._loop.push[: self._steps]
        shares = np.empty((self._steps, steps))
        for age in range(steps):
            at = np.minimum(first + age, self._steps - 1)
            rows = self._step(rows, at, np.zeros((self._steps, self.arm.draws)), feedback)
            gauge = self._loop.gauge[np.minimum(at + 1, self._steps - 1) if feedback else first]
            left = (gauge * rows[:, : self.n]).sum(axis=1)
            shares[:, age] = np.where(first + age + 1 < self._steps, left, np.nan)
        return shares
