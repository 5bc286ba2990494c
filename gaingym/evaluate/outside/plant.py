"""A Gymnasium environment as the `Plant` of one episode at a time."""

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.envs.settings import Execution
from gaingym.errors import InputError, blamed
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Executor
from gaingym.policies.forms import indexed
from gaingym.sim import streams
from gaingym.tasks import State

SUCCESS_KEYS = ("is_success", "success")
_MOST_STEPS = 100_000  # of an episode without a time limit


@contextmanager
def opened(id: str, arguments: Mapping[str, Any]) -> Iterator[gymnasium.Env]:
    """The environment of `gymnasium.make`, if its spaces can be used."""
    if "" not in sys.path:  # as with a policy, a module may be in the current folder
        sys.path.append("")
    with _printing_to_stderr():
        try:
            env = gymnasium.make(id, **arguments)
        except gymnasium.error.UnregisteredEnv as error:
            raise InputError(f"{error} To import its package first, write module:{id}.") from None
        except Exception as error:  # someone else's code may raise anything
            raise InputError(f"Cannot make {id}: {type(error).__name__}: {error}") from None
        with closing(env):
            actions, observations = env.action_space, env.observation_space
            is_box = isinstance(actions, spaces.Box) and len(actions.shape) == 1
            if not is_box or not np.issubdtype(actions.dtype, np.floating):
                raise InputError(f"{id} acts in {actions}, and --env needs a continuous vector.")
            if not isinstance(observations, spaces.Box | spaces.Dict):
                raise InputError(f"{id} observes {observations}, and --env needs a Box or a Dict.")
            yield env


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What a simulator prints, even from C, must not end up in the JSON on stdout."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def vectors(obs: Any, key: str = "") -> dict[str, Array]:
    """Copies of an observation's vectors of numbers, by key. One that is no dict has the key ""."""
    if isinstance(obs, Mapping):
        inner = (vectors(part, f"{key}/{name}".lstrip("/")) for name, part in obs.items())
        return {name: vector for part in inner for name, vector in part.items()}
    array = np.asarray(obs)
    is_vector = array.ndim < 2 and array.dtype.kind in "biuf"
    return {key: array.astype(float).ravel()} if is_vector else {}


@dataclass
class Episode:
    """What happened after `reset(seed=seed)`.

    Attributes:
        frames: the `vectors` of each observation from which a step was taken.
        reports: the success that each step's `info` reported, or None.
    """

    seed: int
    frames: list[dict[str, Array]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    reports: list[bool | None] = field(default_factory=list)
    terminated: bool = False
    chunk: int = 1


class _OwnActions(ActionMode):
    """Commands are the environment's actions, and no joint positions are known."""

    def __init__(self, size: int) -> None:
        self.joints, self.size, self.arm_size = 0, size, size

    def target_at_rest(self, q: Array, qd: Array) -> Array:
        return np.zeros((1, self.size))


class _Waiting(Executor):
    """An episode begins when its first chunk has arrived, as no action is known to keep still."""

    repeats = True
    """Whether to wait by repeating the last action, or else by sending zeros."""

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        command = super().command(obs, state, active)
        while not self._sent:
            command = super().command(obs, state, active)
        return command * (self.repeats or not self.held)


class GymPlant:
    """Runs episodes of `env`. `dt` is in seconds, and `noise` in the unit of the actions."""

    horizon = _MOST_STEPS
    obs = np.empty((1, 0))
    state = State(obs, {"qd": slice(0)})

    def __init__(self, env: gymnasium.Env, dt: float, noise: float, repeats: bool) -> None:
        self._env, self.dt, self._noise, self._repeats = env, dt, noise, repeats
        actions: Any = env.action_space
        self._bounds = actions.low, actions.high
        self.mode: ActionMode = _OwnActions(len(actions.low))
        self._name = env.spec.id if env.spec else type(env).__name__

    def run(self, actor: Actor, execution: Execution, seed: int) -> Episode:
        """The episode of `reset(seed=seed)`. The actor's policy has a `dtype` for its actions."""
        self._episode, self._policy = Episode(seed), actor.policy
        self._keys = np.atleast_1d(streams.episode_keys(seed, 0))
        with actor.episodes(self._keys) as memory:
            with blamed(f"{self._name}.reset"):
                self._receive(self._env.reset(seed=seed)[0])
            executor = _Waiting(actor, self, execution, memory)
            executor.repeats = self._repeats
            loop = ClosedLoop(self, executor)
            for step in loop:
                loop.end(np.array([step.outcome]))
        self._episode.chunk = executor.chunk
        return self._episode

    def _receive(self, observation: Any) -> None:
        # The frame is a copy, made before a policy can change the observation in place.
        self._observation, self._frame = observation, vectors(observation)

    def _success(self, info: Mapping[str, Any]) -> bool | None:
        report = next((info[key] for key in SUCCESS_KEYS if info.get(key) is not None), None)
        if report is not None and (np.size(report) != 1 or np.asarray(report).item() not in (0, 1)):
            raise InputError(f"{self._name} reports a success of {report!r}, not true or false.")
        return None if report is None else bool(report)

    def present(self, obs: Array, state: State) -> Any:
        return indexed(self._observation, None)

    def step(self, commands: Array, active: Array) -> bool:
        """Returns whether the episode has ended."""
        episode, action = self._episode, commands[0]
        if self._noise:
            noise = streams.normal(self._keys, "action", len(action), len(episode.rewards))[0]
            action = np.clip(action + self._noise * noise, *self._bounds)
        episode.frames.append(self._frame)
        with blamed(f"{self._name}.step"):
            result = self._env.step(action.astype(self._policy.dtype))  # type: ignore[attr-defined]
            observation, reward, terminated, truncated, info = result
            self._receive(observation)
            episode.reports.append(self._success(info))
            episode.rewards.append(float(np.asarray(reward).item()))
        if not np.isfinite(episode.rewards[-1]):
            raise InputError(f"{self._name} gave a reward of {reward} with seed {episode.seed}.")
        if len(episode.rewards) > _MOST_STEPS:
            raise InputError(
                f"{self._name} has not ended after {_MOST_STEPS:,} steps. Give it a time limit, "
                "such as --set max_episode_steps=1000."
            )
        episode.terminated = bool(terminated)
        return bool(terminated or truncated)
