"""Carry start offsets and disturbances through the local loop, and judge them as the task would."""

from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.route import state_at
from gaingym.sim.kinematics import apply

SAMPLES = 1000
_KEPT = 60
_RUNAWAY = 3.0  # rad from the calm run


@dataclass(frozen=True)
class Sampled:
    """What became of S samples, and where they were at each of A anchors.

    Attributes:
        success, failed: each one's ending, (S,). Neither is true of one that ran out of time.
        last_anchor: where each ended, (S,).
        visits, squares: the count, and the sum of squared distances across the path; (A,).
        beyond_limits: the share of steps that needed more torque or travel than the arm has.
        seen: a few of the states passed through, as anchors (M,), states (M, 2n) and steps (M,).
    """

    success: Array
    failed: Array
    last_anchor: Array
    visits: Array
    squares: Array
    beyond_limits: float
    seen: tuple[Array, Array, Array]


def sample(loop: LocalLoop, roughness: Array | None = None) -> Sampled:
    """Run the samples. `roughness` (M, H, n) holds errors to draw from and add to commands.

    The start offsets and disturbances are the same at every call.
    """
    core, task, n, route = loop.core, loop.task, loop.n, loop.route
    weather, picks = np.random.default_rng(0), np.random.default_rng(1)
    rows, alive = loop.arm.start(loop.starts(SAMPLES)), np.arange(SAMPLES)
    success, failed = np.zeros((2, SAMPLES), dtype=bool)
    last_anchor = np.zeros(SAMPLES, dtype=int)
    visits, squares = np.zeros((2, len(loop.anchors)))
    tips = loop.tips(last_anchor, rows[:, :n])
    state = state_at(core, rows[:, : 2 * n], last_anchor, tips)
    seen, beyond = [], 0
    for step in range(task.steps):
        anchors, states = loop.nearest(tips, step), rows[:, : 2 * n]
        at, steps = loop.anchors[anchors], np.full(len(rows), step)
        offset = states[:, :n] - route.before[at, :n]
        across = (loop.gauge[at] * offset).sum(axis=1) if task.tube else np.hypot.reduce(offset, 1)
        visits += np.bincount(anchors, minlength=len(visits))
        squares += np.bincount(anchors, across**2, len(visits))
        one = picks.integers(len(rows))
        seen.append((anchors[one], states[one], step, len(rows)))

        chunks = loop.policy(anchors, states)
        if roughness is not None:
            chunks = chunks + roughness[picks.integers(len(roughness), size=len(rows))]
        white = weather.standard_normal((SAMPLES, loop.arm.draws))[alive]
        rows, outside = loop.arm.advance(rows, at, steps, chunks, white)
        rows[:, : 2 * n] += loop.arm.remainder[at]
        beyond += _beyond_limits(loop, at, states, rows[:, : 2 * n], outside).sum()
        for shove in loop.disturbances:
            if shove.kind == "shove" and shove.step == step + 1:
                rows[:, :n] += shove.std

        tips = loop.tips(anchors, rows[:, :n])
        before, state = state, state_at(core, rows[:, : 2 * n], steps + 1, tips)
        _, won, lost = np.broadcast_arrays(*task.judge(before, state))
        if task.tube:
            lost = lost | (np.abs(offset).max(axis=1) > _RUNAWAY)
        if task.succeeds_by_lasting and step + 1 == task.steps:
            won = ~lost
        success[alive], failed[alive], last_anchor[alive] = won & ~lost, lost, anchors
        going = ~(won | lost)
        rows, alive, tips, state = rows[going], alive[going], tips[going], state[going]
        if not len(alive):
            break
    *columns, weights = map(np.array, zip(*seen, strict=True))
    kept = picks.choice(len(weights), min(_KEPT, len(weights)), False, weights / weights.sum())
    some = (columns[0][kept], columns[1][kept], columns[2][kept])
    return Sampled(success, failed, last_anchor, visits, squares, beyond / visits.sum(), some)


def _beyond_limits(
    loop: LocalLoop, at: Array, before: Array, after: Array, outside: Array
) -> Array:
    arm, route, n = loop.core.arm, loop.route, loop.n
    extra = (after - before - route.after[at] + route.before[at])[:, n:] / loop.core.dt
    torque = route.torque[at] + apply(loop.arm.inertia[at], extra) - outside
    low, high = 0.999 * arm.torque_range.T
    stopped = (after[:, :n] < arm.limits[:, 0]) | (after[:, :n] > arm.limits[:, 1])
    return ((torque < low) | (torque > high) | stopped).any(axis=1)
