"""The one loop that steps a batch of episodes: observe, command, step."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gaingym.checks import Array
from gaingym.policies.executor import Executor, Plant
from gaingym.tasks import State


class Step(NamedTuple):
    """A control step that N episodes have just taken.

    Attributes:
        number: counted from 0.
        before: the state from which it was taken.
        commands: (N, n).
        active: the episodes that took it, (N,). The other rows mean nothing.
        outcome: what the plant's `step` returned.
    """

    number: int
    before: State
    commands: Array
    active: Array
    outcome: Any


class ClosedLoop:
    """Runs an executor on a plant whose N episodes have just begun. Iterate over it for the steps.

    An episode goes on until it has taken `limits` steps, one number or (N,), or until the caller
    ends it. So each caller has its own rule of termination, and keeps only what it needs.
    """

    def __init__(self, plant: Plant, executor: Executor, limits: float | Array = np.inf) -> None:
        self._plant, self._executor, self._limits = plant, executor, limits
        self.active = np.ones(len(plant.obs), dtype=bool)

    def end(self, episodes: Array) -> None:
        """Take no more steps in the episodes where this mask (N,) is true."""
        self.active = self.active & ~episodes

    def __iter__(self) -> Iterator[Step]:
        plant, number = self._plant, 0
        while np.count_nonzero(self.active):
            before, active = plant.state, self.active
            commands = self._executor.command(plant.obs, before, active)
            outcome = plant.step(commands, active)
            yield Step(number, before, commands, active, outcome)
            number += 1
            self.active = self.active & (number < self._limits)


class _Playback:
    """A plant that shows recorded frames, whatever it is commanded."""

    def __init__(self, like: Plant, frame: Callable[[int], tuple[Array, State]]) -> None:
        self.mode, self.horizon, self.dt = like.mode, like.horizon, like.dt
        self._like, self._frame, self._steps = like, frame, 0
        self.obs, self.state = frame(0)

    def present(self, obs: Array, state: State) -> Any:
        return self._like.present(obs, state)

    def step(self, commands: Array, active: Array) -> None:
        self._steps += 1
        self.obs, self.state = self._frame(self._steps)


def commands_at_frames(
    plant: Plant, executor: Executor, frame: Callable[[int], tuple[Array, State]], lengths: Array
) -> Array:
    """The commands (N, T, n) that an executor sends when it is shown recorded episodes.

    Args:
        frame: from a step, 0 to T, to that step's observations (N, d) and state.
        lengths: each episode's number of steps, (N,). T is the largest.
    """
    steps = ClosedLoop(_Playback(plant, frame), executor, lengths)
    return np.stack([step.commands for step in steps], axis=1)
