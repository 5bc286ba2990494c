"""Demonstrations like a person's: late, shaky, halting, and not always by the same way."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from gaingym import checks
from gaingym.checks import Array
from gaingym.control.controller import Controller
from gaingym.envs.settings import Model, checked
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.sim import streams
from gaingym.tasks import State

_HUMAN = {"operator_delay": 0.15, "operator_tremor": 0.002, "operator_pauses": 0.1}
_PAUSE = (0.2, 0.6)  # s
_TREMOR_HZ, _TONES = (4.0, 9.0), 3


class OperatorSettings(Model):
    """Who demonstrates."""

    operator: Annotated[str, checked(checks.choice, ("scripted", "human"))] = "scripted"
    """scripted, or human: one who reacts late, trembles, pauses and chooses between two ways."""
    operator_delay: Annotated[float | None, checked(checks.number, 0, 0.5, off="")] = None
    """Seconds that the operator takes to react; 0.15 for a human."""
    operator_tremor: Annotated[float | None, checked(checks.number, 0, 1, off="")] = None
    """The RMS tremor of each joint's target, in rad; 0.002 for a human."""
    operator_pauses: Annotated[float | None, checked(checks.number, 0, 0.5, off="")] = None
    """The share of the time that the operator stands still; 0.1 for a human."""
    operator_ways: Annotated[int | None, checked(checks.whole, 1, 2, off="")] = None
    """1, or 2 to toss a coin each episode; for a human, as many as the task has."""

    def demonstrator(self, setup: Setup) -> "Operator | None":
        """The policy that demonstrates in `setup`, or None for the task's own expert."""
        traits = self.model_dump(include=set(OperatorSettings.model_fields), exclude_defaults=True)
        plain = all(
            value in (0, None) or (name, value) == ("operator_ways", 1)
            for name, value in traits.items()
        )
        return None if plain else Operator(setup, traits)


class _Hands(Controller):
    """The controller of one who saw the scene `late` seconds ago, but feels the arm `now`."""

    def __init__(self, controller: Controller, now: State, late: float) -> None:
        vars(self).update(vars(controller))
        self._now, self._late = now, late

    def pose_ahead(self, q: Array, qd: Array) -> Array:
        return super().pose_ahead(q + self._late * qd, qd)

    def command(self, q: Array, qd: Array, wanted: Array, load: Array | float = 0.0) -> Array:
        return super().command(self._now.q, self._now.qd, wanted, load)


class _Memory(NamedTuple):
    """Random keys (N,), the states still to be noticed, the last targets, and the steps of
    each one's pause that are left."""

    keys: Array
    unseen: tuple[State, ...]
    last: Array
    pausing: Array


class Operator:
    """The task's expert, played by a person. It is a `Policy` that is shown the true state."""

    reads_state = batched = True

    def __init__(self, setup: Setup, traits: dict[str, Any]) -> None:
        """`traits` are the `OperatorSettings` that were given."""
        self.traits, human = traits, traits.get("operator") == "human"
        delay, tremor, pauses = (traits.get(name, usual * human) for name, usual in _HUMAN.items())
        ways = traits.get("operator_ways", None if human else 1)
        self._core = core = setup.core()
        if not core.task.has_expert():
            raise InputError("An operator plays the task's expert, and this task has none.")
        if ways == 2 and not core.task.two_ways:
            raise InputError(
                "This task has one way. Pick has two, and so has Slalom with either_side=true."
            )
        self._chooses, self._tremor = core.task.two_ways and ways != 1, tremor
        self._late = round(delay / core.dt)
        self._pauses = pauses

    def start(self, n: int, rng: np.random.Generator) -> Array:
        return rng.integers(2**63, size=n).astype(np.uint64)

    def act(self, state: State, memory: Array | _Memory) -> tuple[Array, _Memory]:
        core, mode = self._core, self._core.mode
        q, step = state.values[:, : mode.joints], state.step.astype(int)
        if not isinstance(memory, _Memory):
            rest = mode.target_at_rest(q, state.qd)
            memory = _Memory(memory, (state,) * self._late, rest, np.zeros(len(q)))
        keys, (seen, *unseen) = memory.keys, (*memory.unseen, state)
        pausing = self._pause(keys, step, memory.pausing)
        standing = core.controller.command(state.q, state.qd, np.zeros_like(state.qd))
        still = np.hstack([standing, memory.last[:, core.arm.n :]])
        waits = (pausing > 0) | (step < self._late)
        target = mode.to_target(np.where(waits[:, None], still, self._meant(seen, state, keys)), q)
        shake = self._shake(keys, step)
        if not mode.holds_position:
            shake = (self._shake(keys, step + 1) - shake) / core.dt
        shaken = mode.to_command(target + np.pad(shake, ((0, 0), (0, mode.joints - core.arm.n))), q)
        return core.to_command(core.to_action(shaken)), _Memory(
            keys, tuple(unseen), target, pausing
        )

    def _pause(self, keys: Array, step: Array, before: Array) -> Array:
        """The steps (N,) that each is now to stand still for."""
        halts, length, rounding = streams.uniform(keys, "pause", 3, step).T
        steps = np.floor(np.interp(length, [0, 1], _PAUSE) / self._core.dt + rounding)
        chance = self._pauses / (1 - self._pauses) * self._core.dt / np.mean(_PAUSE)
        return np.where(before > 0, before - 1, steps * (halts < chance))

    def _meant(self, seen: State, now: State, keys: Array) -> Array:
        task = self._core.task
        hands = _Hands(self._core.controller, now, self._late * self._core.dt)
        if task.uses_gripper:  # the fingers are felt too
            seen = State(seen.values.copy(), seen.layout)
            seen.gripper = now.gripper
        if not self._chooses:
            return task.expert(seen, hands)
        return task.expert_by(seen, hands, np.sign(streams.uniform(keys, "way", 1)[:, 0] - 0.5))

    def _shake(self, keys: Array, step: Array) -> Array:
        """The tremor (N, n) at these steps: a few tones for each joint and episode."""
        n = self._core.arm.n
        draws = streams.uniform(keys, "tremor", 2 * n * _TONES).reshape(-1, 2, n, _TONES)
        hertz, seconds = np.interp(draws[:, 0], [0, 1], _TREMOR_HZ), step * self._core.dt
        tones = np.sin(2 * np.pi * (hertz * seconds[:, None, None] + draws[:, 1]))
        return self._tremor * math.sqrt(2 / _TONES) * tones.sum(axis=2)
