"""Carry start offsets and disturbances through the local loop, and judge them as the task would."""

from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.envs.settings import Execution
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.route import state_at, times
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Executor
from gaingym.sim.servo_law import rounded
from gaingym.tasks import State

SAMPLES = 1000
_KEPT, _TRACED = 60, 16
_RUNAWAY = 3.0  # rad from the nominal rollout


@dataclass(frozen=True)
class Sampled:
    """What became of S samples, and where they were at each of A anchors.

    Attributes:
        success, failed: each sample's ending, (S,). Both are false if it ran out of time.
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
    """The local policy as a `Policy`. Its observations are the samples' numbers.

    Attributes:
        anchors, frames: each sample's anchor (S,), and what it has seen, (S, lead + 1, 2n).
    """

    anchors: Array
    frames: Array

    def __init__(
        self, loop: LocalLoop, roughness: Array | None, picks: np.random.Generator
    ) -> None:
        self._loop, self._roughness, self._picks = loop, roughness, picks
        self._rng = np.random.default_rng(2)

    def see(self, joints: Array, first: bool) -> None:
        """Take in the next frame, (S, 2n)."""
        loop, now = self._loop, joints[:, None].copy()
        if loop.sensor_noise:
            now[:, 0, : loop.n] += self._rng.normal(0, loop.sensor_noise, (len(now), loop.n))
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
            chunks = chunks + loop.policy.drawn(anchors, self._rng)
        if self._roughness is not None:
            picked = self._picks.integers(len(self._roughness), size=len(samples))
            chunks = chunks + self._roughness[picked]
        return np.nan_to_num(chunks), None


class _Samples:
    """The local arm as a `Plant` of S samples. A sample's observation is its number.

    Only the samples that are still `_alive` have a row in `_rows`, `_tips` and `_task_state`.
    """

    def __init__(self, loop: LocalLoop, policy: _StandIn, picks: np.random.Generator) -> None:
        self._loop, self._policy, self._picks = loop, policy, picks
        self.mode, self.horizon, self.dt = loop.core.mode, loop.core.horizon, loop.core.dt
        self._gusts, self._steps, n = np.random.default_rng(0), 0, loop.n
        self.obs = self._alive = np.arange(SAMPLES)
        self._runs, self._joints = self.obs % loop.runs, loop.starts(SAMPLES)
        self._rows = loop.arm.start(self._joints)
        policy.anchors = loop.first_anchor(self._runs)
        self._tips = loop.tips(policy.anchors, self._rows[:, :n])
        self._episodes = loop.route.episode[loop.anchors[policy.anchors]]
        self._task_state = self._state_of_the_living()

        self._success, self._failed = np.zeros((2, SAMPLES), dtype=bool)
        self._visits, self._squares = np.zeros((2, len(loop.anchors)))
        self._beyond_limits = 0
        self._visited: list[tuple[int, Array, int, int]] = []
        self._traces: list[Array] = []
        self._observe()

    def present(self, obs: Array, state: State) -> Array:
        return obs

    def _state_of_the_living(self) -> State:
        joints, steps = self._rows[:, : 2 * self._loop.n], np.full(len(self._rows), self._steps)
        return state_at(self._loop.core, joints, steps, self._episodes[self._alive], self._tips)

    def _observe(self) -> None:
        """Find each sample's anchor, show it to the policy, and count it for the spread."""
        loop, policy, alive, n = self._loop, self._policy, self._alive, self._loop.n
        self._anchors = anchors = loop.nearest(self._tips, self._steps, self._runs[alive])
        at = loop.anchors[anchors]
        self._offset = self._rows[:, :n] - loop.route.before[at, :n]
        if loop.on_path:
            across = (loop.gauge[at] * self._offset).sum(axis=1)
        else:
            across = np.hypot.reduce(self._offset, axis=1)
        self._visits += np.bincount(anchors, minlength=len(self._visits))
        self._squares += np.bincount(anchors, across**2, len(self._visits))

        policy.anchors[alive], self._joints[alive] = anchors, self._rows[:, : 2 * n]
        policy.see(self._joints, first=self._steps == 0)
        self.state = State(self._joints.copy(), {"qd": slice(n, 2 * n)})
        ended = (self._success | self._failed)[:_TRACED, None]
        self._traces.append(np.where(ended, np.nan, policy.frames[:_TRACED, 0]))
        row = self._picks.integers(len(alive))
        frames = policy.frames[alive[row]].copy()
        self._visited.append((anchors[row], frames, self._steps, len(alive)))

    def step(self, commands: Array, active: Array) -> Array:
        """Advance the living samples, and return which of all (S,) have ended."""
        loop, alive, n = self._loop, self._alive, self._loop.n
        at, before = loop.anchors[self._anchors], self._rows[:, : 2 * n]
        white = self._gusts.standard_normal((SAMPLES, loop.arm.draws))[alive]
        steps = np.full(len(alive), self._steps)
        rows, outside = loop.arm.advance(self._rows, at, steps, commands[alive], white)
        rows[:, : 2 * n] += loop.arm.remainder[at]
        self._beyond_limits += _beyond_limits(loop, at, before, rows[:, : 2 * n], outside).sum()
        self._steps += 1
        for disturbance in loop.disturbances:
            if disturbance.kind == "shove" and disturbance.step == self._steps:
                rows[:, :n] += disturbance.std
        self._rows, self._tips = rows, loop.tips(self._anchors, rows[:, :n])

        going = self._judge()
        self._rows, self._alive, self._tips = rows[going], alive[going], self._tips[going]
        self._task_state = self._task_state[going]
        if going.any() and self._steps < loop.task.steps:
            self._observe()
        return self._success | self._failed

    def _judge(self) -> Array:
        """Apply the task's own rules to the last step. Returns which living samples go on."""
        task, before = self._loop.task, self._task_state
        self._task_state = self._state_of_the_living()
        _, won, lost = np.broadcast_arrays(*task.judge(before, self._task_state))
        if not task.succeeds_by_lasting:
            lost = lost | (np.abs(self._offset).max(axis=1) > _RUNAWAY)
        elif self._steps == task.steps:
            won = ~lost
        self._success[self._alive], self._failed[self._alive] = won & ~lost, lost
        return ~(won | lost)

    def result(self) -> Sampled:
        anchors, frames, steps, alive = map(np.array, zip(*self._visited, strict=True))
        kept = self._picks.choice(len(alive), min(_KEPT, len(alive)), False, alive / alive.sum())
        return Sampled(
            success=self._success,
            failed=self._failed,
            last_anchor=self._policy.anchors,
            visits=self._visits,
            squares=self._squares,
            beyond_limits=self._beyond_limits / self._visits.sum(),
            seen=(anchors[kept], frames[kept], steps[kept]),
            traces=np.array(self._traces),
        )


def sample(loop: LocalLoop, roughness: Array | None = None) -> Sampled:
    """Run the samples. `roughness` (M, H, n) holds errors to draw from and add to commands.

    The start offsets and disturbances are the same at every call.
    """
    picks = np.random.default_rng(1)
    policy = _StandIn(loop, roughness, picks)
    plant = _Samples(loop, policy, picks)
    if loop.actor is None:
        executor = Executor(Actor(policy, loop.n), plant, Execution(), None)
    else:
        executor = Executor(Actor(policy, loop.n, loop.actor.limits), plant, loop.execution, None)
    closed_loop = ClosedLoop(plant, executor, loop.task.steps)
    for step in closed_loop:
        closed_loop.end(step.outcome)
    return plant.result()


def _beyond_limits(
    loop: LocalLoop, at: Array, before: Array, after: Array, outside: Array
) -> Array:
    arm, route, n = loop.core.arm, loop.route, loop.n
    extra = (after - before - route.after[at] + route.before[at])[:, n:] / loop.core.dt
    torque = route.torque[at] + times(loop.arm.inertia, at, extra) - outside
    low, high = 0.999 * arm.torque_range.T
    stopped = (after[:, :n] < arm.limits[:, 0]) | (after[:, :n] > arm.limits[:, 1])
    return ((torque < low) | (torque > high) | stopped).any(axis=1)
