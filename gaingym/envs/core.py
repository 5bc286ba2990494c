"""The batched environment behind every face. It speaks in physical commands."""

import copy
import inspect
import os
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array, finite, per_joint, whole
from gaingym.envs.gains import Gains
from gaingym.errors import InputError, unknown_name
from gaingym.sim import mjcf, streams
from gaingym.sim.arm import load_arm
from gaingym.sim.disturbances import Disturbance, combine
from gaingym.sim.servo import Servo, choose_substeps
from gaingym.sim.simulator import Simulator
from gaingym.tasks import TASKS
from gaingym.tasks.base import State

MOST_SIMULATIONS = 200_000


class Outcome(NamedTuple):
    """What one step did to each simulation; each (N,)."""

    reward: Array
    terminated: Array
    truncated: Array
    success: Array


class Start(NamedTuple):
    """How episodes begin: random keys (N,), qpos (N, nq), qvel (N, nv) and goals (N, any)."""

    keys: Array
    qpos: Array
    qvel: Array
    goal: Array


class _Rows(NamedTuple):
    qpos: Array
    qvel: Array
    tip: Array


class Core:
    """`num_envs` simulations of one task. It never resets by itself.

    The arguments are those of the environments; see docs/environments.md.

    Attributes:
        obs: the current observations, (N, d). Each step makes a new array.
        steps: control steps since each simulation's reset, (N,).
        executed: the commands of the last step with their action noise, (N, n).
        centre, half_range: command = centre + half_range × action, each (1, n) or (N, n).
        horizon: the control step at which time runs out.
        arguments: those that it was made with, by name.
    """

    obs: Array
    centre: Array
    half_range: Array

    def __init__(
        self,
        task: str = "slalom",
        num_envs: int = 1,
        *,
        arm: mjcf.Source = "planar2",
        tip: str | None = None,
        joints: Sequence[str] | None = None,
        kp: ArrayLike | None = None,
        kd: ArrayLike | None = None,
        damping_ratio: ArrayLike | None = None,
        kp_range: Sequence[ArrayLike] | None = None,
        kd_range: Sequence[ArrayLike] | None = None,
        observe_gains: bool = False,
        control_hz: float = 20.0,
        action_mode: str = "delta",
        action_range: Sequence[ArrayLike] | None = None,
        delay: float = 0.0,
        gust: ArrayLike = 0.0,
        disturbances: Sequence[Mapping[str, Any]] = (),
        fixed_horizon: bool = False,
        max_episode_steps: int | None = None,
        threads: int | None = None,
        **task_arguments: Any,
    ) -> None:
        given = dict(locals()) | task_arguments
        if task not in TASKS:
            raise unknown_name("task", task, TASKS)
        for name in task_arguments:
            if name not in task_argument_names(task):
                raise unknown_name(f"{task} argument", name, argument_names(task))
        self.arguments = {name: given.get(name) for name in argument_names(task)}
        self.num_envs = size = whole("num_envs", num_envs, 1, MOST_SIMULATIONS)
        for name, flag in (("fixed_horizon", fixed_horizon), ("observe_gains", observe_gains)):
            if flag not in (True, False):
                raise InputError(f"{name} must be True or False, got {flag!r}.")
        self.fixed_horizon, self.observe_gains = fixed_horizon, observe_gains
        self.arm = load_arm(arm, tip, joints)
        self.task = TASKS[task](self.arm, Simulator.period(control_hz), **task_arguments)
        self.control_hz = float(control_hz)
        self.horizon = self._check_horizon(max_episode_steps)
        # Handing a few simulations to another thread costs more than it saves.
        threads = min(cores(), 1 + size // 24) if threads is None else threads
        threads = whole("threads", threads, 1, 1024)
        self.sim = Simulator(
            self.arm, self.task.build(), size, control_hz, action_mode, delay, threads
        )
        self.inertia = self.arm.inertia(self.task.start_pose)
        self._pinned = None if action_range is None else self._check_range(action_range)
        self._all = np.arange(size, dtype=np.int32)
        self._gains = Gains(self.arm, self.inertia, size, action_mode)
        self.set_gains(kp, kd, damping_ratio, kp_range, kd_range)

        self.disturbances: list[Disturbance] = []
        gusts = [{"kind": "torque", "std": gust}] if finite("gust", gust).any() else []
        for settings in (*gusts, *disturbances):
            self.add_disturbance(settings)
        self.keys = np.zeros(size, dtype=np.uint64)
        self.steps = np.zeros(size, dtype=int)
        self.executed = np.zeros((size, self.arm.n))
        self._ended, self._won = np.zeros((2, size), dtype=bool)
        self._goal = np.zeros((size, self.task.start(self.keys[:1])[2].shape[1]))
        self._width = (4 if observe_gains else 2) * self.arm.n + len(self.task.feature_names)
        self.reset(np.zeros(size, dtype=int), np.zeros(size, dtype=int))

    def add_disturbance(self, settings: Mapping[str, Any]) -> None:
        """Put one more disturbance in force."""
        self.disturbances.append(self.make_disturbance(settings, self.disturbances))

    def make_disturbance(
        self, settings: Mapping[str, Any], beside: Sequence[Disturbance]
    ) -> Disturbance:
        """A disturbance from `kind`, `std` and optionally `correlation_time` or `step`."""
        try:
            return Disturbance(self.sim, beside, **settings)
        except TypeError:
            raise InputError(
                "A disturbance is a dict of kind, std and optionally correlation_time or step, "
                f"got {settings!r}."
            ) from None

    def _check_horizon(self, steps: int | None) -> int:
        if steps is None:
            return self.task.steps
        steps = whole("max_episode_steps", steps, 1, 10**9)
        if self.task.succeeds_by_lasting and steps > self.task.steps:
            raise InputError(
                f"This task is won after {self.task.steps} steps, so max_episode_steps={steps} "
                "cannot lengthen it. Give `steps`, or a longer `reference`."
            )
        return steps

    def _check_range(self, ends: Sequence[ArrayLike]) -> tuple[Array, Array]:
        if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
            raise InputError(f"action_range must be a pair (low, high), got {ends!r}.")
        low, high = (per_joint("action_range", end, self.arm.n)[None] for end in ends)
        if (low >= high).any():
            raise InputError(f"action_range must have low below high, got {ends!r}.")
        return (low + high) / 2, (high - low) / 2

    def set_gains(
        self,
        kp: ArrayLike | None = None,
        kd: ArrayLike | None = None,
        damping_ratio: ArrayLike | None = None,
        kp_range: Sequence[ArrayLike] | None = None,
        kd_range: Sequence[ArrayLike] | None = None,
    ) -> None:
        """Change the gains now; the physics step, the expert and the action range follow.

        Each is one number, one a joint, or one row (1 or n wide) a simulation. Gains in a range
        are drawn at each simulation's next reset.
        """
        gains = copy.copy(self._gains)
        gains.update(kp, kd, damping_ratio, kp_range, kd_range)
        # One physics step and one action range serve a whole range of gains. An action range that
        # followed the draw would undo it.
        shares = product((0, 1), (0, 1)) if gains.drawn else [(0, 0)]
        corners = [gains.at(*share) for share in shares]
        substeps = np.max([self._substeps(*corner) for corner in corners], axis=0)
        self._gains, self._draws_gains = gains, gains.drawn
        for forms in (
            {"kp": kp, "kp_range": kp_range},
            {"kd": kd, "damping_ratio": damping_ratio, "kd_range": kd_range},
        ):
            if any(value is not None for value in forms.values()):
                self.arguments.update(forms)
        middle = gains.at(0.5, 0.5)
        if gains.drawn:
            middle = middle[0] * np.ones_like(self.sim.kp), middle[1] * np.ones_like(self.sim.kd)
        self.servo = self._design(*middle)
        self.sim.set_gains(self._all, *middle, substeps)
        servos = [self._design(*corner) for corner in corners] if gains.drawn else [self.servo]
        self._set_range(np.max([self.task.command_limit(servo) for servo in servos], axis=0))

    def _substeps(self, kp: Array, kd: Array) -> Array:
        stiffness = kp * (self.sim.mode != "velocity")
        rows, index = np.unique(np.stack([stiffness, kd], axis=1), axis=0, return_inverse=True)
        dt, longest = self.sim.dt, self.task.longest_substep
        counts = [choose_substeps(self.arm, self.inertia, p, d, dt, longest) for p, d in rows]
        return np.array(counts)[index.ravel()]

    def _design(self, kp: Array, kd: Array) -> Servo:
        sim = self.sim
        return Servo.design(self.arm, self.inertia, kp, kd, sim.mode, sim.dt, sim.delay)

    def _set_range(self, half: Array) -> None:
        centre = np.zeros((1, self.arm.n))
        if self.sim.mode == "absolute":
            centre = self.arm.span.mean(axis=1)[None]
            half = half + np.ptp(self.arm.span, axis=1) / 2
        self.centre, self.half_range = self._pinned or (centre, half)

    def to_command(self, action: Array) -> Array:
        """Actions (N, n), clipped to [-1, 1], as physical commands."""
        return self.centre + self.half_range * np.minimum(np.maximum(action, -1.0), 1.0)

    def to_action(self, command: Array) -> Array:
        """Physical commands (N, n) as actions. One out of range gives an action beyond 1."""
        return (command - self.centre) / self.half_range

    def expert(self, obs: Array) -> Array:
        """The expert's commands (M, n) for any observations (M, d), within the action range."""
        if len(self.servo.kp) not in (1, len(obs)):
            raise InputError(
                f"Gains differ between the {self.num_envs} simulations, so the expert needs one "
                f"observation for each, got {len(obs)}."
            )
        command = self.task.expert(obs, self.servo)
        return np.clip(command, self.centre - self.half_range, self.centre + self.half_range)

    def reset(
        self,
        seeds: ArrayLike,
        episodes: ArrayLike,
        rows: Array | None = None,
        qpos: ArrayLike | None = None,
        qvel: ArrayLike | None = None,
    ) -> Array:
        """Start episode number `episodes` of `seeds` in the simulations `rows` (sorted; all).

        `qpos` and `qvel`, (n,) or one row each, replace the arm's drawn start. Returns `obs`.
        """
        size = self.num_envs if rows is None else len(rows)
        return self.begin(self.draw(seeds, episodes, size), rows, qpos, qvel)

    def draw(self, seeds: ArrayLike, episodes: ArrayLike, size: int) -> Start:
        """The starts of `size` episodes. It changes nothing, so it can be done ahead of time."""
        keys = np.full(size, streams.episode_keys(seeds, episodes))
        return Start(keys, *self.task.start(keys))

    def begin(
        self,
        start: Start,
        rows: Array | None = None,
        qpos: ArrayLike | None = None,
        qvel: ArrayLike | None = None,
    ) -> Array:
        """`reset`, with starts that are already drawn. `qpos` and `qvel` are written into them."""
        rows = self._all if rows is None else rows
        for name, given, drawn in (("qpos", qpos, start.qpos), ("qvel", qvel, start.qvel)):
            if given is not None:
                drawn[:, : self.arm.n] = per_joint(name, given, self.arm.n, len(rows))
        if self._draws_gains:
            kp, kd = self._gains.draw(start.keys, rows)
            self.servo.assign(rows, self._design(kp, kd))
            self.sim.set_gains(rows, kp, kd, self.sim.substeps[rows])
        self.keys[rows], self._goal[rows], self.steps[rows] = start.keys, start.goal, 0
        self._ended[rows] = self._won[rows] = False
        self.sim.reset(rows, start.qpos, start.qvel)
        if len(rows) == self.num_envs:
            return self.observe()
        self.obs = self.obs.copy()
        self.obs[rows] = self._read(_Rows(start.qpos, start.qvel, self.sim.tip[rows]), rows)
        return self.obs

    def observe(self) -> Array:
        """Read `obs` afresh from the simulations' state."""
        self.obs = self._read(self.sim, slice(None))
        return self.obs

    def _read(self, state: State, rows: Array | slice) -> Array:
        n, features = self.arm.n, self.task.features(state, self._goal[rows], self.steps[rows])
        blocks = [state.qpos[:, :n], state.qvel[:, :n], *features]
        if self.observe_gains:
            blocks += [np.log1p(self.sim.kp[rows]), np.log1p(self.sim.kd[rows])]
        # Without `out` the result would take its memory order from the blocks.
        obs = np.empty((len(state.qpos), self._width))
        return np.concatenate(blocks, axis=1, out=obs)

    def step(self, commands: Array, active: Array | None = None) -> Outcome:
        """Hold finite `commands` (N, n) for one period. Only `active` (N,) simulations move.

        An ending is final: later steps earn nothing, and report that same ending.
        """
        if self.fixed_horizon:
            active = ~self._ended if active is None else active & ~self._ended
        torque = force = None
        if self.disturbances:
            noise, torque, force = combine(self.disturbances, self.sim.kd, self.keys, self.steps)
            commands = commands if noise is None else commands + noise
        self.executed = commands
        self.sim.step(commands, torque, force, active)
        self.steps += 1
        for shove in self.disturbances:
            if shove.kind == "shove":
                due = (self.steps == shove.step) & (True if active is None else active)
                self.sim.displace(np.flatnonzero(due), shove.std)
        before = self.obs
        reward, success, failure = self.task.judge(before, self.observe())
        over = self._ended | (self.steps > self.horizon)
        reward[over] = 0.0
        self._ended |= (success | failure) & ~over
        if self.task.succeeds_by_lasting:
            success = (self.steps >= self.task.steps) & ~failure
        self._won |= success & ~over
        late = self.steps >= self.horizon
        if not self.fixed_horizon:
            return Outcome(reward, self._ended.copy(), late & ~self._ended, self._won.copy())
        self.sim.qvel[self._ended] = 0.0
        self.observe()
        return Outcome(reward, np.zeros_like(late), late, self._won.copy())


def argument_names(task: str) -> list[str]:
    """All the arguments of this task's environment."""
    return list(inspect.signature(Core).parameters)[2:-1] + task_argument_names(task)


def task_argument_names(task: str) -> list[str]:
    """The arguments that only this task takes."""
    return list(inspect.signature(TASKS[task]).parameters)[2:]


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
