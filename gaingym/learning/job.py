"""A learner's view of one experiment: its data, the expert to ask, and the count of labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import unknown_name
from gaingym.measure.rollout import Policy, rollout, stream

INPUTS = ("positions", "positions+velocities", "all")
_VELOCITY_BANDWIDTH = 10.0  # times that of positions: the speed that crosses one in 0.1 s


@dataclass(frozen=True)
class Frames:
    """Labelled frames, each episode's adjacent and in order.

    Attributes:
        observations: (M, d).
        commands: the expert's, in physical units, (M, n).
        episode: (M,).
    """

    observations: Array
    commands: Array
    episode: Array

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: slice | Array) -> "Frames":
        return Frames(self.observations[rows], self.commands[rows], self.episode[rows])

    def __add__(self, other: "Frames") -> "Frames":
        later = other.episode - other.episode[:1].sum() + (self.episode[-1] + 1 if len(self) else 0)
        return Frames(
            np.concatenate([self.observations, other.observations]),
            np.concatenate([self.commands, other.commands]),
            np.concatenate([self.episode, later]),
        )

    def chunks(self, length: int) -> Array:
        """Each frame's next `length` commands, (M, length, n). An episode's last one repeats."""
        last = np.searchsorted(self.episode, self.episode, side="right") - 1
        ahead = np.arange(len(self))[:, None] + np.arange(length)
        return self.commands[np.minimum(ahead, last[:, None])]


def input_columns(core: Core, inputs: str) -> tuple[Array, Array]:
    """The observation's columns that a clone reads, and the bandwidth of each; both (k,)."""
    if inputs not in INPUTS:
        raise unknown_name("choice of inputs", inputs, INPUTS)
    task, n = core.task, core.arm.n
    widths = dict.fromkeys(range(n), task.bandwidth)
    if inputs != "positions":
        widths |= dict.fromkeys(range(n, 2 * n), task.bandwidth * _VELOCITY_BANDWIDTH)
    if inputs == "all":
        widths |= dict.fromkeys(range(2 * n, core.obs.shape[1]), task.bandwidth)
    widths |= {2 * n + feature: width for feature, width in task.told.items()}
    return np.array(list(widths)), np.array(list(widths.values()))


class Job:
    """What a learner's function receives. Labels got through it are counted and measured from.

    Attributes:
        setup: the environment, with the disturbance that the policy will be measured under.
        core: one simulation of it, for its `expert`, `task`, `to_action` and `to_command`.
        columns, bandwidth: the observation's columns to read, and their units of distance; (k,).
        frames: everything labelled so far.
        budget: the labels to spend in all, or None to go by numbers of runs.
        rng: a generator for the learner's own draws.
    """

    def __init__(
        self,
        setup: Setup,
        seed: int = 0,
        demos: int | Frames = 20,
        demo_setup: Setup | None = None,
        inputs: str = "positions",
        budget: int | None = None,
    ) -> None:
        self.setup, self.seed, self.budget = setup, seed, budget
        self.demo_setup = demo_setup or setup.calm()
        self.core = core = setup.core()
        self.columns, self.bandwidth = input_columns(core, inputs)
        self.rng = np.random.default_rng(stream(seed, "learner"))
        self.frames = Frames(core.obs[:0], np.empty((0, core.arm.n)), np.empty(0, dtype=int))
        self._demos, self._recorded = demos, {"demos": 0, "collected": 0}

    def demonstrations(self, share: float = 1.0) -> Frames:
        """The demonstrations. Under a budget there are enough to spend `share` of it."""
        if not len(self.frames):
            wanted = None if self.budget is None else max(1, int(share * self.budget))
            if isinstance(self._demos, Frames):
                self.add(self._demos[:wanted])
            else:
                self._gather(self.demo_setup, None, "demos", self._demos, wanted)
        return self.frames

    def allowance(self, rounds_left: int) -> int | None:
        """The labels for the next of `rounds_left` equal rounds, or None without a budget."""
        return None if self.budget is None else (self.budget - len(self.frames)) // rounds_left

    def collect(
        self, driver: Policy, runs: int, rounds_left: int = 1, setup: Setup | None = None
    ) -> Frames:
        """Let `driver` act, have the expert label where it goes, and return those new frames.

        It makes `runs` runs, or under a budget enough for this round's allowance. They are in
        `setup`, by default under the disturbance that the policy will be measured under.
        """
        before = len(self.frames)
        self._gather(setup or self.setup, driver, "collected", runs, self.allowance(rounds_left))
        return self.frames[before:]

    def add(self, frames: Frames) -> None:
        """Count labels that the learner got in another way."""
        self.frames += frames

    def _gather(
        self, setup: Setup, driver: Policy | None, purpose: str, runs: int, labels: int | None
    ) -> None:
        goal = np.inf if labels is None else len(self.frames) + labels
        # Frames after an ending would be copies of one frozen state.
        setup = setup.changed(fixed_horizon=False)
        while len(self.frames) < goal:
            made = rollout(setup, driver, stream(self.seed, purpose), runs, self._recorded[purpose])
            self._recorded[purpose] += runs
            frames = Frames(made.frames, self.core.expert(made.frames), made.episode)
            if labels is None:
                return self.add(frames)
            self.add(frames[: int(goal) - len(self.frames)])


Learner = Callable[..., Policy]
"""`train(job, **settings)`. Its keyword arguments are the settings that a study can give it."""
