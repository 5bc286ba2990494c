"""Turn a policy's answers into one command a control step. See docs/policies.md."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.policies.actor import Actor
from gaingym.tasks import State


@dataclass
class _Chunk:
    """Commands (N, H, n) that were asked for at positions `q` (N, n), and run from step `first`."""

    commands: Array
    q: Array
    first: int

    def covers(self, step: int) -> bool:
        return self.first <= step < self.first + self.commands.shape[1]


class Plant(Protocol):
    """What an executor needs to know of the thing that it drives. A `Core` is one."""

    mode: ActionMode
    horizon: int
    dt: float

    def present(self, obs: Array, state: State) -> Any:
        """Observations (N, d) in the form that the policy reads."""


class Executor:
    """Drives N episodes that begin together. Make one with `executing`.

    Attributes:
        chunk: the length of the longest answer so far.
        handed_over: whether the last command was the first to come from a new answer.
        answer: the chunks (N, H, n) that the policy gave in the last step, if it was asked.
    """

    handed_over = True
    answer: Array | None = None

    def __init__(self, actor: Actor, core: Plant, execution: Execution, memory: Any) -> None:
        self._actor, self._execution, self._memory = actor, execution, memory
        self._mode, self._horizon = core.mode, core.horizon
        reads_state = getattr(actor.policy, "reads_state", False)
        self._present = (lambda obs, state: state) if reads_state else core.present
        self._wait = math.ceil(execution.latency / core.dt - 1e-9)
        self._chunks: deque[_Chunk] = deque()
        self._step = self._next_question = self.chunk = 0
        self._target: Array | None = None

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        """This step's commands (N, n). The policy sees `obs` (N, d); the controller, the state.

        Rows that are not `active` (N,) have ended, and their commands mean nothing.
        """
        q, step = state.values[:, : self._mode.joints], self._step
        self._step, self.answer = step + 1, None
        if step >= self._next_question:
            self._ask(obs, state, q, step, active)
        elif hasattr(self._actor.policy, "observe"):
            self._memory = self._actor.observe(self._present(obs, state), self._memory)
        while self._chunks and self._chunks[0].first <= step and not self._chunks[0].covers(step):
            self._chunks.popleft()
        running = [chunk for chunk in self._chunks if chunk.covers(step)]
        self.handed_over = any(chunk.first == step for chunk in running)
        if not running:
            held = self._mode.target_at_rest(q, state.qd) if self._target is None else self._target
            self._target = held
            return self._actor.clip(self._mode.to_command(held, q))
        if self._execution.ensemble is None:
            while self._chunks[0] is not running[-1]:
                self._chunks.popleft()
            command = self._command(running[-1], q, step)
        else:
            exponents = -self._execution.ensemble * np.arange(len(running))
            weights = np.exp(exponents - exponents.max())[:, None, None]
            command = (weights * [self._command(c, q, step) for c in running]).sum(
                0
            ) / weights.sum()
        command = self._actor.clip(command)
        self._target = self._mode.to_target(command, q)
        return command

    def _ask(self, obs: Array, state: State, q: Array, step: int, active: Array | None) -> None:
        # A memory keeps all its rows, so only a policy without one is spared the ended episodes.
        rows = slice(None) if active is None or self._memory is not None else active
        answer, self._memory = self._actor.ask(self._present(obs[rows], state[rows]), self._memory)
        answer = answer[:, : self._horizon]
        self.answer = commands = np.zeros((len(obs), *answer.shape[1:]))
        commands[rows] = answer
        self._chunks.append(_Chunk(commands, q, step + self._wait))
        self.chunk = max(self.chunk, length := commands.shape[1])
        if self._execution.ensemble is None:
            self._next_question = step + self._wait + min(self._execution.execute or length, length)

    def _command(self, chunk: _Chunk, q: Array, step: int) -> Array:
        command = chunk.commands[:, step - chunk.first]
        if self._execution.anchor == "step":
            return command
        return self._mode.to_command(self._mode.to_target(command, chunk.q), q)


class _Expert(Executor):
    """The expert reads the true state at every step, and takes no time."""

    def __init__(self, core: Core) -> None:
        self._core, self.chunk = core, 1

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        return self._core.expert(state)


@contextmanager
def executing(
    actor: Actor | None, core: Core, execution: Execution, keys: Array | None = None
) -> Iterator[Executor]:
    """The executor for the episodes that `core` has just begun, or for those with these `keys`.

    None is the expert.
    """
    if actor is None:
        yield _Expert(core)
        return
    with actor.episodes(core.keys if keys is None else keys) as memory:
        yield Executor(actor, core, execution, memory)
