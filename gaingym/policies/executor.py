"""Turn a policy's answers into one command a control step. See docs/policies.md."""

import math
from collections.abc import Callable, Iterator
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
    """Commands (N, H, n) that were asked for at positions `q` (N, n), and arrive at step `due`.

    Its first command stands for the one that follows the first `origin` commands of the episode.
    """

    commands: Array
    q: Array
    due: int
    origin: int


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
        held: whether it only kept the last target, as no answer was there to run.
        answer: the chunks (N, H, n) that the policy gave in the last step, if it was asked.
    """

    handed_over, held = True, False
    answer: Array | None = None

    def __init__(self, actor: Actor, core: Plant, execution: Execution, memory: Any) -> None:
        self._actor, self._execution, self._memory = actor, execution, memory
        self._mode, self._horizon = core.mode, core.horizon
        reads_state = getattr(actor.policy, "reads_state", False)
        self._present = (lambda obs, state: state) if reads_state else core.present
        self._blocks = execution.inference == "sync"
        steps = round(execution.latency / core.dt, 9)
        # A blocking loop sends an answer in the step in which it comes, and sleeps that much less.
        self._wait = math.floor(steps) if self._blocks else math.ceil(steps)
        self._awaited: list[_Chunk] = []
        self._running: list[_Chunk] = []
        self._step = self._sent = self.chunk = 0  # steps in which the target holds send nothing
        self._target: Array | None = None

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        """This step's commands (N, n). The policy sees `obs` (N, d); the controller, the state.

        Rows that are not `active` (N,) have ended, and their commands mean nothing.
        """
        q = state.values[:, : self._mode.joints]
        self.answer, self.handed_over = None, False
        # A blocked loop takes in no observation.
        blocked = self._blocks and bool(self._awaited)
        self._receive()
        if not blocked and self._wants_a_chunk():
            self._ask(obs, state, q, active)
            self._receive()
        elif not blocked and hasattr(self._actor.policy, "observe"):
            self._memory = self._actor.observe(self._present(obs, state), self._memory)
        self._step += 1

        self._running = [chunk for chunk in self._running if self._left(chunk) > 0]
        self.held = not self._running or (self._blocks and bool(self._awaited))
        if self.held:
            if self._target is None:
                self._target = self._mode.target_at_rest(q, state.qd)
            self.handed_over = False
            return self._actor.clip(self._mode.to_command(self._target, q))
        command = self._command(self._running[0], q)
        if self._execution.ensemble is not None:
            exponents = -self._execution.ensemble * np.arange(len(self._running))
            weights = np.exp(exponents - exponents.max())
            command = np.average([self._command(c, q) for c in self._running], 0, weights)
        command = self._actor.clip(command)
        self._target = self._mode.to_target(command, q)
        self._sent += 1
        return command

    def _left(self, chunk: _Chunk) -> int:
        return chunk.commands.shape[1] - (self._sent - chunk.origin)

    def _wants_a_chunk(self) -> bool:
        if self._execution.ensemble is not None:
            return True
        if self._awaited or not self._running:
            return not self._awaited
        (chunk,) = self._running
        length = chunk.commands.shape[1]
        used = self._execution.steps_between(length)
        if self._execution.inference == "async" and self._wait:
            # As LeRobot does, it asks in time for the answer to come before the chunk is spent.
            used = max(1, min(used, length - self._wait - 1))
        return self._sent - chunk.origin >= used

    def _ask(self, obs: Array, state: State, q: Array, active: Array | None) -> None:
        # A memory keeps all its rows, so only a policy without one is spared the ended episodes.
        rows = slice(None) if active is None or self._memory is not None else active
        answer, self._memory = self._actor.ask(self._present(obs[rows], state[rows]), self._memory)
        answer = answer[:, : self._horizon]
        self.answer = commands = np.zeros((len(obs), *answer.shape[1:]))
        commands[rows] = answer
        self._awaited.append(_Chunk(commands, q, self._step + self._wait, self._sent))
        self.chunk = max(self.chunk, commands.shape[1])

    def _receive(self) -> None:
        """Start on the chunk that arrives in this step, if one does."""
        if not self._awaited or self._awaited[0].due > self._step:
            return
        chunk, self.handed_over = self._awaited.pop(0), True
        if self._execution.inference == "async-stale":
            chunk.origin = self._sent
        self._running = [chunk] if self._execution.ensemble is None else [*self._running, chunk]

    def _command(self, chunk: _Chunk, q: Array) -> Array:
        command = chunk.commands[:, self._sent - chunk.origin]
        if self._execution.anchor == "step":
            return command
        return self._mode.to_command(self._mode.to_target(command, chunk.q), q)


class Direct(Executor):
    """Sends at once what a function of the true state gives, such as the expert."""

    def __init__(self, function: Callable[[State], Array]) -> None:
        self._function, self.chunk = function, 1

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        return self._function(state)


@contextmanager
def executing(
    actor: Actor | None, core: Core, execution: Execution, keys: Array | None = None
) -> Iterator[Executor]:
    """The executor for the episodes that `core` has just begun, or for those with these `keys`.

    None is the expert.
    """
    if actor is None:
        yield Direct(core.expert)
        return
    with actor.episodes(core.keys if keys is None else keys) as memory:
        yield Executor(actor, core, execution, memory)
