"""Run a policy for many episodes and keep what happened."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from gaingym.checks import Array, finite
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError

Policy = Callable[[Array], Array]
"""Observations (N, d) to physical commands (N, n), or to chunks (N, H, n) that run open loop."""

MOST_FRAMES = 20_000_000
_BATCH = 2048


@dataclass(frozen=True)
class Runs:
    """E episodes, padded to the longest, T steps. Past its end, an episode's rows mean nothing.

    Attributes:
        observations: (E, T + 1, d).
        commands, executed: what the policy sent, and the same with action noise; (E, T, n).
        rewards: (E, T).
        lengths: steps taken, (E,).
        success, failed: how each ended, (E,). Neither is true of one that ran out of time.
        peak_torque, torque_jitter: the largest motor torque, and the RMS change in a motor's
            mean torque from one control step to the next; (E,) in N·m.
        contact_force: the largest force between tip and object, (E,) in N.
    """

    observations: Array
    commands: Array
    executed: Array
    rewards: Array
    lengths: Array
    success: Array
    failed: Array
    peak_torque: Array
    torque_jitter: Array
    contact_force: Array

    @property
    def live(self) -> Array:
        """Which steps (E, T) were taken."""
        return np.arange(self.commands.shape[1]) < self.lengths[:, None]

    @property
    def frames(self) -> Array:
        """The observations (M, d) from which a step was taken, episode after episode."""
        return self.observations[:, :-1][self.live]

    @property
    def episode(self) -> Array:
        """The episode (M,) of each of `frames`."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


def stream(seed: int, purpose: str) -> int:
    """The environment seed for one use of a study's seed: `demos`, `held-out`, `runs` and so on.

    Episode i of it is the i-th episode after `env.reset(seed=stream(seed, purpose))`.
    """
    return (seed << 32) | zlib.crc32(purpose.encode())


def ask(policy: Policy, obs: Array, n: int) -> Array:
    """The policy's answer to `obs` (N, d), checked, as chunks (N, H, n)."""
    answer = finite("The policy's command", policy(obs.copy()))
    chunks = answer[:, None] if answer.ndim == 2 else answer
    if chunks.ndim != 3 or chunks.shape[::2] != (len(obs), n) or not chunks.shape[1]:
        raise InputError(
            f"For {len(obs)} observations a policy must return shape ({len(obs)}, {n}) or "
            f"({len(obs)}, chunk, {n}), got {answer.shape}."
        )
    return chunks


def rollout(setup: Setup, policy: Policy | None, seed: int, episodes: int, first: int = 0) -> Runs:
    """Run episodes `first` to `first + episodes - 1` of an environment seed. None is the expert."""
    core = setup.core(min(episodes, _BATCH))
    check_size(episodes, core.task.steps)
    parts = []
    for done in range(0, episodes, _BATCH):
        if episodes - done < core.num_envs:
            core = setup.core(episodes - done)
        core.reset(np.full(core.num_envs, seed, np.uint64), first + done + np.arange(core.num_envs))
        parts.append(play(core, policy))
    if len(parts) == 1:
        return parts[0]
    return Runs(*(_join([getattr(part, f.name) for part in parts]) for f in fields(Runs)))


def check_size(episodes: int, steps: int) -> None:
    """Refuse a job whose frames would not fit in memory."""
    if episodes * steps > MOST_FRAMES:
        raise InputError(
            f"{episodes:,} episodes of {steps:,} steps are more than the {MOST_FRAMES:,} frames "
            "that one measurement may hold. Use fewer episodes and more seeds."
        )


def _join(arrays: list[Array]) -> Array:
    if arrays[0].ndim > 1:
        longest = max(array.shape[1] for array in arrays)
        arrays = [a[:, np.minimum(np.arange(longest), a.shape[1] - 1)] for a in arrays]
    return np.concatenate(arrays)


def play(core: Core, policy: Policy | None, watch: Callable[[], object] | None = None) -> Runs:
    """Run a freshly reset batch until every episode has ended, calling `watch` after each step."""
    size, n, sim = core.num_envs, core.arm.n, core.sim
    policy = core.expert if policy is None else policy
    sim.meter = True
    active = np.ones(size, dtype=bool)
    success, failed = np.zeros((2, size), dtype=bool)
    lengths = np.zeros(size, dtype=int)
    peak, jitter, contact = np.zeros((3, size))
    observations, log = [core.obs], []
    plan, torque = np.empty((size, 0, n)), None
    while active.any():
        if not plan.shape[1]:
            chunks = ask(policy, core.obs[active], n)
            plan = np.zeros((size, *chunks.shape[1:]))
            plan[active] = chunks
        command, plan = plan[:, 0], plan[:, 1:]
        outcome = core.step(command, active)
        observations.append(core.obs)
        log.append((command, core.executed, outcome.reward * active))
        lengths += active
        peak = np.maximum(peak, sim.peak_torque.max(axis=1))
        contact = np.maximum(contact, sim.peak_force)
        if torque is not None:
            jitter += active * ((sim.mean_torque - torque) ** 2).mean(axis=1)
        torque = sim.mean_torque.copy()
        success |= active & outcome.success
        failed |= active & outcome.terminated & ~outcome.success
        active &= ~(outcome.terminated | outcome.truncated)
        if watch is not None:
            watch()
    commands, executed, rewards = (np.stack(column, axis=1) for column in zip(*log, strict=True))
    jitter = np.sqrt(jitter / np.maximum(1, lengths - 1))
    return Runs(
        np.stack(observations, axis=1), commands, executed, rewards,
        lengths, success, failed, peak, jitter, contact,
    )  # fmt: skip


def commands_along(policy: Policy, runs: Runs) -> Array:
    """What `policy` would have sent at each of `runs.frames`, (M, n), chunks included."""
    live, n = runs.live, runs.commands.shape[2]
    length = ask(policy, runs.observations[:1, 0], n).shape[1]
    asked = live[:, ::length]
    chunks = np.zeros((*asked.shape, length, n))
    chunks[asked] = ask(policy, runs.observations[:, :-1:length][asked], n)
    return chunks.reshape(len(live), -1, n)[:, : live.shape[1]][live]
