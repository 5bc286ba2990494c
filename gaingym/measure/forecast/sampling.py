"""Carry start offsets and disturbances through the local loop, and judge them as the task would."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.settings import Execution
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.route import state_at, times
from gaingym.policies.actor import Actor
from gaingym.policies.executor import Executor
from gaingym.sim.servo_drive import rounded
from gaingym.tasks import State

SAMPLES = 1000
_KEPT, _TRACED = 60, 16
_RUNAWAY = 3.0  # rad from the calm run


@dataclass(frozen=True)
class Sampled:
    """What became of S samples, and where they were at each of A anchors.

    Attributes:
        success, failed: each one's ending, (S,). Neither is true of one that ran out of time.
        last_anchor: where each ended, (S,).
        visits, squares: the count, and the sum of squared distances across the path; (A,).
        beyond_limits: the share of steps that needed more torque or travel than the arm has.
        seen: a few of the states passed through, as anchors (M,), the frames that led
            there (M, lead + 1, 2n), and steps (M,).
        traces: all that the first few samples saw, (T, samples, 2n); NaN after their end.
    """

    success: Array
    failed: Array
    last_anchor: Array
    visits: Array
    squares: Array
    beyond_limits: float
    seen: tuple[Array, Array, Array]
    traces: Array


class _StandIn:
    """The local policy as a `Policy`. It is asked about samples by their numbers.

    Attributes:
        anchors, frames: each sample's anchor (S,), and what it has seen, (S, lead + 1, 2n).
    """

    anchors: Array
    frames: Array

    def __init__(
        self, loop: LocalLoop, roughness: Array | None, picks: np.random.Generator
    ) -> None:
        self._loop, self._roughness, self._picks = loop, roughness, picks
        self._own = np.random.default_rng(2)

    def see(self, joints: Array, first: bool) -> None:
        """Take in the next frame, (S, 2n)."""
        loop, now = self._loop, joints[:, None].copy()
        if loop.sensor_noise:
            now[:, 0, : loop.n] += self._own.normal(0, loop.sensor_noise, (len(now), loop.n))
        if loop.actor is not None:
            now[..., : loop.n] = rounded(now[..., : loop.n], loop.core.encoder_step)
        earlier = now.repeat(loop.box.lead, axis=1) if first else self.frames[:, :-1]
        self.frames = np.concatenate([now, earlier], axis=1)

    def start(self, n: int, rng: np.random.Generator) -> None:
        return None

    def act(self, samples: Array, memory: None) -> tuple[Array, None]:
        loop, anchors = self._loop, self.anchors[samples]
        chunks = loop.policy(anchors, self.frames[samples, : loop.box.lags + 1])
        if loop.box.samples:
            chunks = chunks + loop.policy.drawn(anchors, self._own)
        if (rough := self._roughness) is not None:
            chunks = chunks + rough[self._picks.integers(len(rough), size=len(samples))]
        return np.nan_to_num(chunks), None


def _executor(loop: LocalLoop, stand_in: _StandIn) -> Executor:
    core, actor = loop.core, loop.actor
    plant: Any = SimpleNamespace(
        mode=core.mode, horizon=core.horizon, dt=core.dt, present=lambda samples, _: samples
    )
    if actor is None:
        return Executor(Actor(stand_in, loop.n), plant, Execution(), None)
    return Executor(Actor(stand_in, loop.n, actor.limits), plant, loop.execution, None)


def sample(loop: LocalLoop, roughness: Array | None = None) -> Sampled:
    """Run the samples. `roughness` (M, H, n) holds errors to draw from and add to commands.

    The start offsets and disturbances are the same at every call.
    """
    core, task, n, route = loop.core, loop.task, loop.n, loop.route
    weather, picks = np.random.default_rng(0), np.random.default_rng(1)
    executor = _executor(loop, stand_in := _StandIn(loop, roughness, picks))
    every, joints = np.arange(SAMPLES), loop.starts(SAMPLES)
    rows, alive, runs = loop.arm.start(joints), every, every % loop.runs
    success, failed = np.zeros((2, SAMPLES), dtype=bool)
    stand_in.anchors = last_anchor = loop.first_anchor(runs)
    visits, squares = np.zeros((2, len(loop.anchors)))
    tips, episodes = loop.tips(last_anchor, rows[:, :n]), route.episode[loop.anchors[last_anchor]]
    state = state_at(core, rows[:, : 2 * n], 0 * every, episodes, tips)
    seen, traces, beyond, active = [], [], 0, np.ones(SAMPLES, dtype=bool)
    for step in range(task.steps):
        anchors, states = loop.nearest(tips, step, runs[alive]), rows[:, : 2 * n]
        at, steps = loop.anchors[anchors], np.full(len(rows), step)
        offset = states[:, :n] - route.before[at, :n]
        across = (loop.gauge[at] * offset).sum(1) if loop.on_course else np.hypot.reduce(offset, 1)
        visits += np.bincount(anchors, minlength=len(visits))
        squares += np.bincount(anchors, across**2, len(visits))
        last_anchor[alive], joints[alive] = anchors, states
        stand_in.see(joints, first=not step)
        traces.append(np.where(active[:_TRACED, None], stand_in.frames[:_TRACED, 0], np.nan))
        one = picks.integers(len(rows))
        seen.append((anchors[one], stand_in.frames[alive[one]].copy(), step, len(rows)))

        commands = executor.command(every, State(joints.copy(), {"qd": slice(n, 2 * n)}), active)
        white = weather.standard_normal((SAMPLES, loop.arm.draws))[alive]
        rows, outside = loop.arm.advance(rows, at, steps, commands[alive], white)
        rows[:, : 2 * n] += loop.arm.remainder[at]
        beyond += _beyond_limits(loop, at, states, rows[:, : 2 * n], outside).sum()
        for shove in loop.disturbances:
            if shove.kind == "shove" and shove.step == step + 1:
                rows[:, :n] += shove.std

        tips = loop.tips(anchors, rows[:, :n])
        before, state = state, state_at(core, rows[:, : 2 * n], steps + 1, episodes[alive], tips)
        _, won, lost = np.broadcast_arrays(*task.judge(before, state))
        if not task.succeeds_by_lasting:
            lost = lost | (np.abs(offset).max(axis=1) > _RUNAWAY)
        elif step + 1 == task.steps:
            won = ~lost
        going = active[alive] = ~(won | lost)
        success[alive], failed[alive] = won & ~lost, lost
        rows, alive, tips, state = rows[going], alive[going], tips[going], state[going]
        if not len(alive):
            break
    *columns, weights = map(np.array, zip(*seen, strict=True))
    kept = picks.choice(len(weights), min(_KEPT, len(weights)), False, weights / weights.sum())
    some = (columns[0][kept], columns[1][kept], columns[2][kept])
    return Sampled(
        success, failed, last_anchor, visits, squares, beyond / visits.sum(), some, np.array(traces)
    )


def _beyond_limits(
    loop: LocalLoop, at: Array, before: Array, after: Array, outside: Array
) -> Array:
    arm, route, n = loop.core.arm, loop.route, loop.n
    extra = (after - before - route.after[at] + route.before[at])[:, n:] / loop.core.dt
    torque = route.torque[at] + times(loop.arm.inertia, at, extra) - outside
    low, high = 0.999 * arm.torque_range.T
    stopped = (after[:, :n] < arm.limits[:, 0]) | (after[:, :n] > arm.limits[:, 1])
    return ((torque < low) | (torque > high) | stopped).any(axis=1)
