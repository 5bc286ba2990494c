"""A simulated human demonstrator, with reaction delay, tremor, pauses and a choice of route."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from gaingym import checks
from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.envs.settings import Model, checked
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.sim import streams
from gaingym.tasks import State

_HUMAN = {
    "operator_delay": 0.15,
    "operator_tremor": 0.002,
    "operator_pauses": 0.1,
    "operator_ways": None,  # as many as the task has
}
_SCRIPTED = {"operator_delay": 0, "operator_tremor": 0, "operator_pauses": 0, "operator_ways": 1}
_PAUSE_SECONDS = (0.2, 0.6)
_TREMOR_HZ = (4.0, 9.0)
_TREMOR_SINES = 3


class OperatorSettings(Model):
    """The settings of the demonstrator."""

    operator: Annotated[str, checked(checks.choice, ("scripted", "human"))] = "scripted"
    """scripted, or human: with reaction delay, tremor, pauses and a choice of two routes."""
    operator_delay: Annotated[float | None, checked(checks.number, 0, 0.5, off="")] = None
    """The operator's reaction time, in s. Default for a human: 0.15."""
    operator_tremor: Annotated[float | None, checked(checks.number, 0, 1, off="")] = None
    """The RMS tremor of each joint's target, in rad. Default for a human: 0.002."""
    operator_pauses: Annotated[float | None, checked(checks.number, 0, 0.5, off="")] = None
    """The fraction of the time that the operator pauses. Default for a human: 0.1."""
    operator_ways: Annotated[int | None, checked(checks.whole, 1, 2, off="")] = None
    """Routes: 1, or 2 to pick one at random per episode. Default for a human: all of the task's."""

    def demonstrator(self, setup: Setup) -> "Operator | None":
        """The policy that demonstrates in `setup`, or None for the task's own expert."""
        traits = self.model_dump(include=set(OperatorSettings.model_fields), exclude_defaults=True)
        for name, value in traits.items():
            if value is not None and value != _SCRIPTED.get(name):
                return Operator(setup, traits)
        return None


class _DelayedController(InverseModel):
    """For an operator who saw the scene `delay` seconds ago, but feels the arm's current state."""

    def __init__(self, controller: InverseModel, now: State, delay: float) -> None:
        vars(self).update(vars(controller))
        self._now, self._reaction_time = now, delay

    def pose_ahead(self, q: Array, qd: Array) -> Array:
        return super().pose_ahead(q + self._reaction_time * qd, qd)

    def command(self, q: Array, qd: Array, wanted: Array, load: Array | float = 0.0) -> Array:
        return super().command(self._now.q, self._now.qd, wanted, load)


class _Memory(NamedTuple):
    """The state of N operators.

    Attributes:
        keys: the episodes' random keys, (N,).
        unseen: the states that the operator has not yet reacted to, oldest first.
        last_target: without tremor, (N, n).
        pause_steps: the steps that remain of the current pause, (N,).
    """

    keys: Array
    unseen: tuple[State, ...]
    last_target: Array
    pause_steps: Array


class Operator:
    """The task's expert with a human's imperfections, as a `Policy` that reads the true state."""

    reads_state = batched = True

    def __init__(self, setup: Setup, traits: dict[str, Any]) -> None:
        """`traits` are the `OperatorSettings` that were given."""
        self.traits = traits
        defaults = _HUMAN if traits.get("operator") == "human" else _SCRIPTED
        values: dict[str, Any] = {**defaults, **traits}
        self._core = core = setup.core()
        if not core.task.has_expert():
            raise InputError("An operator follows the task's expert, and this task has none.")
        if values["operator_ways"] == 2 and not core.task.two_ways:
            raise InputError(
                "--operator-ways 2 needs a task with two routes, and this task has only one way to "
                "its goal. Pick has two, and so has Slalom with either_side=true."
            )
        self._chooses_route = core.task.two_ways and values["operator_ways"] != 1
        self._tremor_rms = values["operator_tremor"]
        self._delay_steps = round(values["operator_delay"] / core.dt)
        self._pause_fraction = values["operator_pauses"]

    def start(self, n: int, rng: np.random.Generator) -> Array:
        """Only the random keys (N,). The rest of the memory needs the first state."""
        return rng.integers(2**63, size=n).astype(np.uint64)

    def act(self, state: State, memory: Array | _Memory) -> tuple[Array, _Memory]:
        core, mode = self._core, self._core.mode
        q, step = state.values[:, : mode.joints], state.step.astype(int)
        if not isinstance(memory, _Memory):
            at_rest = mode.target_at_rest(q, state.qd)
            memory = _Memory(memory, (state,) * self._delay_steps, at_rest, np.zeros(len(q)))
        keys = memory.keys
        seen, *unseen = *memory.unseen, state

        pause_steps = self._pause_steps(keys, step, memory.pause_steps)
        waiting = (pause_steps > 0) | (step < self._delay_steps)
        stop_arm = core.controller.command(state.q, state.qd, np.zeros_like(state.qd))
        keep_gripper = memory.last_target[:, core.arm.n :]
        hold = np.hstack([stop_arm, keep_gripper])
        intended = self._intended_command(seen, state, keys)
        target = mode.to_target(np.where(waiting[:, None], hold, intended), q)

        tremor = self._tremor(keys, step)
        if not mode.holds_position:  # the target is a velocity
            tremor = (self._tremor(keys, step + 1) - tremor) / core.dt
        tremor = np.pad(tremor, ((0, 0), (0, mode.joints - core.arm.n)))  # none for the gripper
        command = mode.to_command(target + tremor, q)
        clipped = core.to_command(core.to_action(command))
        return clipped, _Memory(keys, tuple(unseen), target, pause_steps)

    def _pause_steps(self, keys: Array, step: Array, previous: Array) -> Array:
        """The steps (N,) for which each operator is still to pause."""
        dt, fraction = self._core.dt, self._pause_fraction
        start_draw, length_draw, rounding_draw = streams.uniform(keys, "pause", 3, step).T
        length = np.floor(np.interp(length_draw, [0, 1], _PAUSE_SECONDS) / dt + rounding_draw)
        start_probability = fraction / (1 - fraction) * dt / np.mean(_PAUSE_SECONDS)
        new_pause = np.where(start_draw < start_probability, length, 0.0)
        return np.where(previous > 0, previous - 1, new_pause)

    def _intended_command(self, seen: State, now: State, keys: Array) -> Array:
        """The expert's command (N, n) for the delayed state `seen`."""
        core, task = self._core, self._core.task
        controller = _DelayedController(core.controller, now, self._delay_steps * core.dt)
        if task.uses_gripper:  # the operator also feels the gripper without delay
            seen = State(seen.values.copy(), seen.layout)
            seen.gripper = now.gripper
        if not self._chooses_route:
            return task.expert(seen, controller)
        side = np.sign(streams.uniform(keys, "way", 1)[:, 0] - 0.5)
        return task.expert_by(seen, controller, side)

    def _tremor(self, keys: Array, step: Array) -> Array:
        """The tremor (N, n) at these steps: a sum of sines, drawn per joint and episode."""
        n = self._core.arm.n
        draws = streams.uniform(keys, "tremor", 2 * n * _TREMOR_SINES)
        draws = draws.reshape(-1, 2, n, _TREMOR_SINES)
        hertz, phase = np.interp(draws[:, 0], [0, 1], _TREMOR_HZ), draws[:, 1]
        seconds = step * self._core.dt
        sines = np.sin(2 * np.pi * (hertz * seconds[:, None, None] + phase))
        return self._tremor_rms * math.sqrt(2 / _TREMOR_SINES) * sines.sum(axis=2)
