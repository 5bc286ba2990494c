"""Run a policy for many episodes and keep what happened."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop, commands_at_frames
from gaingym.policies.executor import Executor, executing
from gaingym.policies.trained import actor_for
from gaingym.progress import SlowProgress
from gaingym.sim.simulator import Simulator
from gaingym.tasks import State
from gaingym.tasks.state import Layout

MOST_FRAMES = 20_000_000
_BATCH = 2048
ROUNDING = 1e-4  # of the action range; single precision differs this much between batch sizes


@dataclass(frozen=True, kw_only=True)
class Runs:
    """E episodes, padded to the longest, T steps. Past its end, an episode's rows mean nothing.

    Attributes:
        values, layout: the true states, (E, T + 1, D); `states` reads them by name.
        observations: what the policy saw, (E, T + 1, d).
        commands, executed: what the executor sent, and the same with action noise; (E, T, n).
        boundaries, holds: whether each began a new chunk, or only kept the target; (E, T).
        rewards: (E, T), and 0 past the end.
        keys, lengths, chunk: each episode's random key, steps taken and longest chunk; (E,).
        success, failed: how each episode ended, (E,). Both are false if it ran out of time.
        peak_torque, torque_jitter: the largest motor torque, and the RMS change in a motor's
            mean torque from one control step to the next; (E,) in N·m.
        at_torque_limit: the share of its steps in which a motor reached its limit, (E,).
        contact_force: the largest force between tip and object, (E,) in N.
    """

    layout: Layout
    values: Array
    observations: Array
    commands: Array
    executed: Array
    boundaries: Array
    holds: Array
    rewards: Array
    keys: Array
    lengths: Array
    chunk: Array
    success: Array
    failed: Array
    peak_torque: Array
    torque_jitter: Array
    at_torque_limit: Array
    contact_force: Array

    @property
    def states(self) -> State:
        """The true states, (E, T + 1)."""
        return State(self.values, self.layout)

    @property
    def live(self) -> Array:
        """Which steps (E, T) were taken."""
        return np.arange(self.commands.shape[1]) < self.lengths[:, None]

    @property
    def frames(self) -> Array:
        """The observations (M, d) from which a step was taken, episode after episode."""
        return self.observations[:, :-1][self.live]

    @property
    def frame_states(self) -> State:
        """The true state (M,) at each of `frames`."""
        return self.states[:, :-1][self.live]

    @property
    def episode(self) -> Array:
        """The episode (M,) of each of `frames`."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def __getitem__(self, rows: slice | Array) -> "Runs":
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})


_ARRAYS = [field.name for field in fields(Runs) if field.name != "layout"]


def stream(seed: int, purpose: str) -> int:
    """The environment seed for one use of a study's seed: `demos`, `held-out`, `runs` and so on.

    Episode i of it is the i-th episode after `env.reset(seed=stream(seed, purpose))`.
    """
    return (seed << 32) | zlib.crc32(purpose.encode())


def check_size(episodes: int, steps: int) -> None:
    """Refuse a job whose frames would not fit in memory."""
    if episodes * steps > MOST_FRAMES:
        raise InputError(
            f"{episodes:,} episodes of {steps:,} steps are more than the {MOST_FRAMES:,} frames "
            "that one measurement may hold. Use fewer episodes and more seeds."
        )


def rollout(
    setup: Setup, policy: Any, seed: int, episodes: int, first: int = 0, steps: float = np.inf
) -> Runs:
    """Run episodes `first` to `first + episodes - 1` of an environment seed. None is the expert.

    Episodes run side by side if the policy declares `batched`, and otherwise one by one. None of
    them takes more than `steps`.
    """
    core, execution = setup.core(), setup.execution
    check_size(episodes, core.horizon)
    actor, parts, progress = actor_for(policy, core), [], SlowProgress()
    for rows, batch in batches(setup, actor, episodes):
        batch.reset(np.uint64(seed), first + np.arange(episodes)[rows])
        with executing(actor, batch, execution) as executor:
            parts.append(play(batch, executor, limits=steps))
        progress("Episodes", rows.stop / episodes)
    return _joined(parts)


def batches(setup: Setup, actor: Actor | None, episodes: int) -> Iterator[tuple[slice, Core]]:
    """The episodes in groups that the actor can run at once, each with a core of its size."""
    size = _BATCH if actor is None or actor.batches else 1
    core = None
    for done in range(0, episodes, size):
        count = min(size, episodes - done)
        if core is None or core.num_envs != count:
            core = setup.core(count)
        yield slice(done, done + count), core


def _joined(parts: list[Runs]) -> Runs:
    def join(arrays: list[Array]) -> Array:
        if arrays[0].ndim > 1:
            longest = max(array.shape[1] for array in arrays)
            arrays = [a[:, np.minimum(np.arange(longest), a.shape[1] - 1)] for a in arrays]
        return np.concatenate(arrays)

    if len(parts) == 1:
        return parts[0]
    arrays = {name: join([getattr(part, name) for part in parts]) for name in _ARRAYS}
    joined = Runs(layout=parts[0].layout, **arrays)
    return replace(joined, rewards=joined.rewards * joined.live)


class _Effort:
    """What N episodes have asked of the motors and the object so far. See `Runs`."""

    def __init__(self, sim: Simulator, size: int) -> None:
        self._sim, sim.meter = sim, True
        self._peak, self._jitter = np.zeros((2, size, sim.arm.n))
        self._contact, self._limited = np.zeros((2, size))
        self._torque: Array | None = None

    def add_step(self, active: Array) -> None:
        sim = self._sim
        self._peak = np.maximum(self._peak, sim.peak_torque)
        self._limited += active * sim.at_limit()
        self._contact = np.maximum(self._contact, sim.peak_force)
        if self._torque is not None:
            self._jitter += active[:, None] * np.square(sim.mean_torque - self._torque)
        self._torque = sim.mean_torque.copy()

    def by_episode(self, lengths: Array) -> dict[str, Array]:
        return {
            "peak_torque": self._peak.max(axis=1),
            "torque_jitter": np.sqrt(self._jitter.mean(axis=1) / np.maximum(1, lengths - 1)),
            "at_torque_limit": self._limited / lengths,
            "contact_force": self._contact,
        }


def play(
    core: Core,
    executor: Executor,
    watch: Callable[[], object] | None = None,
    limits: float | Array = np.inf,
) -> Runs:
    """Run a freshly reset batch until every episode has ended, or taken its `limits` (N,) of steps.

    `watch` is called after each step.
    """
    size = core.num_envs
    effort = _Effort(core.sim, size)
    success, failed = np.zeros((2, size), dtype=bool)
    lengths = np.zeros(size, dtype=int)
    states, observations = [core.state.values], [core.obs]
    by_step: dict[str, list[Array]] = defaultdict(list)
    pacing, loop = [], ClosedLoop(core, executor, limits)
    for _, _, commands, active, outcome in loop:
        states.append(core.state.values)
        observations.append(core.obs)
        by_step["commands"].append(commands)
        by_step["executed"].append(core.executed)
        by_step["rewards"].append(outcome.reward * active)
        pacing.append((executor.at_boundary, executor.held))
        effort.add_step(active)
        lengths += active
        if np.count_nonzero(outcome.terminated | outcome.truncated | outcome.success):
            success |= active & outcome.success
            failed |= active & outcome.terminated & ~outcome.success
            loop.end(outcome.terminated | outcome.truncated)
        if watch is not None:
            watch()
    values = np.stack(states, axis=1)
    boundaries, holds = np.repeat(np.array(pacing).T[:, None], size, axis=1)
    # Exact observations are a part of the state, so they need no memory of their own.
    exact = core.observer.exact
    return Runs(
        layout=core.state.layout,
        values=values,
        observations=values[..., : core.observer.width] if exact else np.stack(observations, 1),
        keys=core.keys.copy(),
        lengths=lengths,
        chunk=np.full(size, executor.chunk),
        success=success,
        failed=failed,
        boundaries=boundaries,
        holds=holds,
        **{name: np.stack(steps, axis=1) for name, steps in by_step.items()},
        **effort.by_episode(lengths),
    )


def commands_along(actor: Actor | None, core: Core, execution: Execution, runs: Runs) -> Array:
    """The commands (M, n) that an actor sends when it is shown `runs.frames`, in their order."""
    if actor is None:
        return core.expert(runs.frame_states)
    if actor.batches:
        return _commands_along(actor, core, execution, runs)
    episodes = (runs[index : index + 1] for index in range(len(runs.lengths)))
    return np.concatenate([_commands_along(actor, core, execution, run) for run in episodes])


def _commands_along(actor: Actor, core: Core, execution: Execution, runs: Runs) -> Array:
    states = runs.states

    def frame(step: int) -> tuple[Array, State]:
        return runs.observations[:, step], states[:, step]

    with executing(actor, core, execution, runs.keys) as executor:
        commands = commands_at_frames(core, executor, frame, runs.lengths)
    return commands[runs.live[:, : commands.shape[1]]].astype(float, copy=False)
