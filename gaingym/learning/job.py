"""A learner's view of one experiment: its data, its expert, and the count of labels."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gaingym.checks import Array, whole
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.learning import recovery
from gaingym.learning.frames import Frames
from gaingym.measure.lookahead import expert_chunks
from gaingym.measure.rollout import Runs, rollout, stream
from gaingym.policies.history import WithHistory
from gaingym.policies.operator import Operator
from gaingym.policies.trained import TrainedPolicy, TrainingData
from gaingym.progress import say
from gaingym.tasks import State, Task
from gaingym.tasks.queries import overheard

MOST_HISTORY = 64


class Job:
    """What a learner's function receives. It counts every label, however obtained.

    Attributes:
        core: one undisturbed simulation, for its `expert`, `task`, `to_action` and `to_command`.
        columns, bandwidth: the observation's columns to read, and their length scales; (k,).
        frames: everything labelled so far.
        history: the number of observations stacked in each frame.
        budget: the total number of labels allowed, or None to collect fixed numbers of episodes.
        rng: a generator for the learner's own draws.
        used_setup: whether the learner has read `setup`, and so may depend on the executor
            and the gusts.
    """

    def __init__(
        self,
        setup: Setup,
        seed: int = 0,
        demos: int | Frames = 20,
        demo_setup: Setup | None = None,
        inputs: str = "positions",
        budget: int | None = None,
        operator: Operator | None = None,
    ) -> None:
        self._setup, self.seed, self.budget = setup, seed, budget
        self.used_setup, self._operator = False, operator
        self.demo_setup = (demo_setup or setup.calm()).changed(**Execution().plain())
        self.core = core = setup.calm().core()
        self._inputs = core.observer.policy_inputs(inputs)  # for a single frame
        self.columns, self.bandwidth = self._inputs
        self.history = 1
        self.rng = np.random.default_rng(stream(seed, "learner"))
        anchored = setup.execution.anchor == "chunk" and core.mode.relative
        from_first = core.mode if anchored else None
        self.frames = Frames(core.obs[:0], core.executed[:0], np.empty(0, dtype=int), from_first)
        self._demos = demos
        self._recorded = {"demos": 0, "collected": 0}  # episodes used from each random stream
        self._queried: dict[bytes, Array] = {}  # states that were labelled but are not in `frames`
        self._in_frames: set[bytes] = set()

    @property
    def setup(self) -> Setup:
        """The environment and executor, with the gusts that the policy will be measured under."""
        self.used_setup = True
        return self._setup

    def stack(self, history: int) -> None:
        """From now on `frames`, `columns` and `bandwidth` cover the last `history` observations.

        Pass a model of such frames through `with_history` to get its policy.
        """
        self.history = history = whole("history", history, 1, MOST_HISTORY)
        (columns, bandwidth), width = self._inputs, self.core.observer.width
        self.columns = (width * np.arange(history)[:, None] + columns).ravel()
        # So that a steady offset is as far from the data as it is in one frame.
        self.bandwidth = np.tile(bandwidth, history) * np.sqrt(history)
        self.frames = self._stacked(self.frames)

    def _stacked(self, frames: Frames) -> Frames:
        """The frames with their last `history` observations concatenated, as in `WithHistory`."""
        width = self.core.observer.width
        recent = frames.observations[frames.earlier(self.history), :width]
        return replace(frames, observations=recent.reshape(len(frames), self.history * width))

    def with_history(self, model: Any) -> Any:
        """The policy for a function of stacked observations."""
        return model if self.history == 1 else WithHistory(model, self.history)

    def demonstrations(self, share: float = 1.0) -> Frames:
        """The demonstrations. Under a budget there are enough to spend `share` of it."""
        if not len(self.frames):
            wanted = None if self.budget is None else max(1, int(share * self.budget))
            if isinstance(self._demos, Frames):
                # Each demonstration is followed by any recoveries, which cost no labels.
                spent = np.cumsum(~self._demos.recovery)
                self.add(self._demos[spent <= (wanted or np.inf)])
            else:
                self._gather(self.demo_setup, self._operator, "demos", self._demos, wanted)
        return self.frames

    def recoveries(self, size: float | None = None, copies: float | None = None) -> Frames:
        """The demonstrations, followed by recoveries that are computed from them.

        This is the method of `gaingym recover`. It never queries the expert, and costs no labels.

        Args:
            size: the largest displacement of the end effector, in metres.
            copies: the approximate number of added frames per demonstrated frame.
        """
        core, demos = self.core, self.demonstrations()
        demos = replace(demos[~demos.recovery], demonstrations=None)
        try:
            added = recovery.of_frames(core, demos, self.rng, size, copies)
        except recovery.NoRecoveries as cause:
            say(f"{cause} The learner gets the demonstrations alone.")
            return demos
        return demos + self._stacked(added)

    def allowance(self, rounds_left: int) -> int | None:
        """The labels for the next of `rounds_left` equal rounds, or None without a budget."""
        return None if self.budget is None else (self.budget - self.labels) // rounds_left

    def collect(
        self,
        driver: Any,
        runs: int,
        rounds_left: int = 1,
        setup: Setup | None = None,
        chunk: int = 1,
    ) -> Frames:
        """Roll out the policy `driver`, and return the expert's labels for the states it visits.

        This runs `runs` episodes or, under a budget, enough for this round's allowance. They run in
        `setup`, which defaults to the evaluation setup with its disturbance. A frame's `chunks`, of
        length up to `chunk`, are what the expert would do if it took over at that frame.
        """
        before, labels = len(self.frames), self.allowance(rounds_left)
        self._gather(setup or self.setup, driver, "collected", runs, labels, chunk)
        return self.frames[before:]

    def validate(self, policy: Any, episodes: int) -> Runs:
        """Roll out a policy on the same validation episodes at every call. It costs no labels."""
        setup, clipped = self.setup.changed(fixed_horizon=False), TrainedPolicy(policy, *self.span)
        return rollout(setup, clipped, stream(self.seed, "validation"), episodes)

    def add(self, frames: Frames) -> None:
        """Add frames that the learner labelled in another way to `frames`."""
        self.frames += self._stacked(frames)
        for key in self._keyed(frames.observations):
            self._in_frames.add(key)
            self._queried.pop(key, None)
        self._check_budget()

    def _gather(
        self, setup: Setup, driver: Any, purpose: str, runs: int, labels: int | None, chunk: int = 1
    ) -> None:
        if not self.core.task.has_expert():
            raise InputError(
                f"The task {type(self.core.task).__name__} has no expert to demonstrate or label. "
                "Learn from a --dataset, or from the reward."
            )
        goal = np.inf if labels is None else len(self.frames) + labels
        # Frames after an ending would be copies of one frozen state.
        setup = setup.changed(fixed_horizon=False)
        seed, first = stream(self.seed, purpose), self._recorded[purpose]
        horizon = setup.core().horizon
        while (remaining := goal - len(self.frames)) > 0:
            # No rollout may exceed the allowance, as its driver may query the expert at every step.
            count = int(np.clip(remaining / horizon, 1, runs))
            episodes = self._drive(setup, driver, seed, count, first, remaining)
            with overheard(None):  # these labels are counted when the frames are added
                if isinstance(driver, Operator):  # a human's only labels are the commands sent
                    commands = episodes.commands[episodes.live]
                else:
                    commands = self.core.expert(episodes.frame_states)
                ahead = expert_chunks(setup, episodes, seed, first, chunk) if chunk > 1 else None
            frames = Frames(episodes.frames, commands, episodes.episode, ahead=ahead)
            if self.core.cameras.names:
                frames = replace(frames, images=self.core.cameras.images(episodes.frame_states))
            self.add(frames)
            first += count
            if labels is None:
                break
        self._recorded[purpose] += runs * math.ceil((first - self._recorded[purpose]) / runs)

    def _drive(
        self, setup: Setup, driver: Any, seed: int, runs: int, first: int, steps: float
    ) -> Runs:
        """Roll out `driver`. Its expert queries at the states that it visits cost no labels."""
        if driver is None or isinstance(driver, Operator):
            with overheard(None):
                return rollout(setup, driver, seed, runs, first, steps)
        queries: list[tuple[Task, State]] = []
        with overheard(lambda task, states: queries.append((task, states))):
            episodes = rollout(setup, driver, seed, runs, first, steps)
        if not queries:
            return episodes
        visited: set[bytes] = set()
        for values in (episodes.values, episodes.observations):
            visited.update(self._keyed(values.reshape(-1, values.shape[2])))
        for task, states in queries:
            unvisited = [
                row for key, row in self._keyed(states.values).items() if key not in visited
            ]
            if unvisited:
                self.hear(task, State(np.array(unvisited), states.layout))
        return episodes

    def training_data(self) -> TrainingData | None:
        """The frames from which distance is measured, or None if there are none."""
        labelled = self.frames.observations[~self.frames.recovery, : self.core.observer.width]
        frames = np.vstack([labelled, *self._queried.values()])[:, self._inputs[0]]
        return TrainingData(frames, *self._inputs) if len(frames) else None

    @property
    def span(self) -> tuple[Array, Array]:
        """The commands (n,) for the actions −1 and 1."""
        return self.core.action_range

    @property
    def labels(self) -> int:
        """The labels spent so far: `frames`, and other states at which the expert was queried."""
        return int((~self.frames.recovery).sum()) + len(self._queried)

    def hear(self, task: Task, states: State) -> None:
        """Count a direct query of the expert by the learner. Each state counts once."""
        width = self.core.observer.width
        if type(task) is type(self.core.task) and states.values.shape[-1] >= width:
            rows = states.values.reshape(-1, states.values.shape[-1])[:, :width]
            for key, row in self._keyed(rows).items():
                if key not in self._in_frames:
                    self._queried[key] = row
            self._check_budget()

    def _keyed(self, rows: Array) -> dict[bytes, Array]:
        # Keys are in single precision, because many learners convert observations to float32.
        rows = np.array(rows[:, : self.core.observer.width])
        return dict(zip(map(bytes, rows.astype(np.float32, order="C")), rows, strict=True))

    def _check_budget(self) -> None:
        if self.budget is not None and self.labels > self.budget:
            raise InputError(
                f"The learner asked the expert for {self.labels:,} labels, and label_budget is "
                f"{self.budget:,}. job.demonstrations(share) leaves some of it, and job.allowance "
                "gives what is left."
            )


Learner = Callable[..., Any]
"""`train(job, **settings)`. Its keyword arguments are the settings that a study can give it."""


def reads_images(learner: Learner) -> Learner:
    """Mark a learner as able to run with cameras.

    Its frames then have `images`, and its policy receives the dict observation.
    """
    vars(learner)["reads_images"] = True
    return learner
