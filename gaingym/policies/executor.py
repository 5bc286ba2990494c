"""Turn a policy's action chunks into one command per control step. See docs/policies.md."""

import math
from collections.abc import Callable, Iterator, Sequence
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
    """Commands (N, H, n) that were queried at positions `q` (N, n), and arrive at step `due`.

    `commands[:, 0]` is meant as the episode's command number `origin`, counted from 0.
    """

    commands: Array
    q: Array
    due: int
    origin: int


class Plant(Protocol):
    """N episodes of whatever a policy drives: a `Core`, a rehearsal or the forecast's model.

    Attributes:
        obs, state: the current observations (N, d), and the true state.
    """

    mode: ActionMode
    horizon: int
    dt: float
    obs: Array
    state: State

    def step(self, commands: Array, active: Array) -> Any:
        """Apply `commands` (N, n) for one period, in the episodes that are `active` (N,)."""

    def present(self, obs: Array, state: State) -> Any:
        """Observations (N, d) in the form that the policy reads."""


class Executor:
    """Drives N episodes that begin together. Make one with `executing`.

    Attributes:
        chunk: the length of the longest chunk so far.
        at_boundary: whether the last command was the first of a new chunk.
        held: whether the last command only kept the previous target, for want of a chunk.
        queried: the chunks (N, H, n) that the policy gave in the last step, if it was queried.
    """

    at_boundary, held = True, False
    queried: Array | None = None

    def __init__(self, actor: Actor, plant: Plant, execution: Execution, memory: Any) -> None:
        self._actor, self._execution, self._memory = actor, execution, memory
        self._mode, self._horizon = plant.mode, plant.horizon
        reads_state = getattr(actor.policy, "reads_state", False)
        self._present = (lambda obs, state: state) if reads_state else plant.present
        self._blocks = execution.inference == "sync"
        steps = round(execution.latency / plant.dt, 9)
        # A blocking loop starts a chunk in the step in which it arrives, and sleeps that much less.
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
        self.queried, self.at_boundary = None, False
        # A blocked loop takes in no observation.
        blocked = self._blocks and bool(self._awaited)
        self._receive()
        if not blocked and self._wants_a_chunk():
            self._query(obs, state, q, active)
            self._receive()
        elif not blocked and hasattr(self._actor.policy, "observe"):
            self._memory = self._actor.observe(self._present(obs, state), self._memory)
        self._step += 1

        self._running = [chunk for chunk in self._running if self._left(chunk) > 0]
        self.held = not self._running or (self._blocks and bool(self._awaited))
        if self.held:
            if self._target is None:
                self._target = self._mode.target_at_rest(q, state.qd)
            self.at_boundary = False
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
        if self._awaited:
            return False
        if not self._running:
            return True
        (chunk,) = self._running
        length = chunk.commands.shape[1]
        used = self._execution.steps_between(length)
        if self._execution.inference == "async" and self._wait:
            # As LeRobot does, query early enough for the next chunk to arrive before this one ends.
            used = max(1, min(used, length - self._wait - 1))
        return self._sent - chunk.origin >= used

    def _query(self, obs: Array, state: State, q: Array, active: Array | None) -> None:
        # A memory keeps all its rows, so only a policy without one is spared the ended episodes.
        rows = slice(None) if active is None or self._memory is not None else active
        chunks, self._memory = self._actor.ask(self._present(obs[rows], state[rows]), self._memory)
        chunks = chunks[:, : self._horizon]
        self.queried = commands = np.zeros((len(obs), *chunks.shape[1:]))
        commands[rows] = chunks
        self._awaited.append(_Chunk(commands, q, self._step + self._wait, self._sent))
        self.chunk = max(self.chunk, commands.shape[1])

    def _receive(self) -> None:
        """Start on the chunk that arrives in this step, if one does."""
        if not self._awaited or self._awaited[0].due > self._step:
            return
        chunk, self.at_boundary = self._awaited.pop(0), True
        if self._execution.inference == "async-stale":
            chunk.origin = self._sent
        if self._execution.ensemble is None:
            self._running = [chunk]
        else:
            self._running.append(chunk)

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


class RecordedCommands(Executor):
    """Sends recorded commands, (T, n) for each episode. An episode's last command repeats."""

    def __init__(self, commands: Sequence[Array] | Array) -> None:
        self.lengths = np.array([len(episode) for episode in commands])
        self._commands = np.concatenate(commands)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._step, self.chunk = 0, 1

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        rows = self._starts + np.minimum(self._step, self.lengths - 1)
        self._step += 1
        return self._commands[rows]


@contextmanager
def executing(
    actor: Actor | None, core: Core, execution: Execution, keys: Array | None = None
) -> Iterator[Executor]:
    """The executor for the episodes that `core` has just begun, or for those with these `keys`.

    An `actor` of None is the expert.
    """
    if actor is None:
        yield Direct(core.expert)
        return
    with actor.episodes(core.keys if keys is None else keys) as memory:
        yield Executor(actor, core, execution, memory)
