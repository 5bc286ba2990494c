"""Roll out a policy along recorded episodes, and find how far each rollout gets and why."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from gaingym.checks import Array
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Executor
from gaingym.progress import SlowProgress
from gaingym.rehearse.plant import RehearsalPlant, Scenario
from gaingym.rehearse.reference import ReferencePath

ENDINGS = (
    "gets to the end",
    "leaves the data",
    "stalls",
    "oscillates",
    "grips or lets go unlike the recording",
    "stops where the recorded commands do",
)
FINISHES, LEAVES, STALLS, OSCILLATES, OTHER_GRIP, UNDECIDED = range(len(ENDINGS))
_CORRIDOR = 2.0  # tolerances
_SLOWEST, _PATIENCE = 2.5, 3.0  # times the episode's length; and s without getting further
_WAIT = 0.5  # s
_MOST_ROWS = 1024


@dataclass(frozen=True)
class Ended:
    """N rollouts: the frame reached, the index in `ENDINGS`, and the end effector (N, 3)."""

    frames: Array
    endings: Array
    tips: Array


def groups(scenario: Scenario, actor: Actor, count: int) -> Iterator[slice]:
    """The rollouts that can share a batch. Images are read fastest one episode at a time."""
    size = _MOST_ROWS if actor.batches and not scenario.cameras else 1
    return (slice(at, at + size) for at in range(0, count, size))


def run(
    scenario: Scenario,
    actor: Actor,
    starts: Array,
    runs: Array,
    tolerances: Array,
    perturbations: Array | None = None,
    seconds: float = np.inf,
) -> Ended:
    """Run from the frames `starts` (N,) to an ending or, if given, for `seconds` whatever happens.

    Args:
        runs: each rollout's number, which seeds its gusts and the policy; (N,).
        tolerances: in metres, (N,).
        perturbations: displacements of the joints at the start, (N, n).
    """
    parts, progress, core_of_size = [], SlowProgress(), cache(scenario.setup.core)
    for rows in groups(scenario, actor, len(starts)):
        offsets = 0.0 if perturbations is None else perturbations[rows]
        core = core_of_size(len(starts[rows]))
        plant = RehearsalPlant(scenario, starts[rows], runs[rows], offsets, core)
        matcher = _Matcher(scenario.reference, plant, tolerances[rows], ends=seconds == np.inf)
        with actor.episodes(plant.core.keys) as memory:
            executor = Executor(actor, plant, scenario.setup.execution, memory)
            loop = ClosedLoop(plant, executor, (seconds - 1e-9) / plant.dt)
            for _ in loop:
                matcher.step()
                plant.observe()
                loop.end(~matcher.going)
                progress(f"Rehearsing {actor.name}", (rows.start + matcher.done()) / len(starts))
        parts.append((plant.frames, matcher.endings, plant.tips))
    frames, endings, tips = map(np.concatenate, zip(*parts, strict=True))
    return Ended(frames, endings, tips)


class _Matcher:
    """Matches each rollout to a recorded frame, stops its gripper on objects, and ends it."""

    def __init__(
        self, reference: ReferencePath, plant: RehearsalPlant, tolerances: Array, ends: bool
    ) -> None:
        self._reference, self._plant, self._tolerances, self._ends = (
            reference,
            plant,
            tolerances,
            ends,
        )
        recording, size = reference.recording, len(tolerances)
        self._first = plant.frames.copy()
        self._last = recording.last[recording.episode[plant.frames]]
        self._limit = _PATIENCE + _SLOWEST * (self._last - self._first) / recording.rate
        self._advanced, self._matched = np.zeros((2, size))  # when each last happened
        self._missed, self._opening = np.zeros(size, bool), plant.opening
        self._tips: deque[Array] = deque([plant.tips], maxlen=max(4, round(1 / plant.dt)))
        self._steps, self.endings = 0, np.full(size, -1)

    @property
    def going(self) -> Array:
        return self.endings < 0

    @property
    def time(self) -> float:
        return self._steps * self._plant.dt

    def done(self) -> float:
        """Each rollout's share of its episode so far, summed."""
        shares = (self._plant.frames - self._first) / np.maximum(1, self._last - self._first)
        return float(np.where(self.going, shares, 1).sum())

    def _end(self, runs: Array, ending: Array | int) -> None:
        self.endings = np.where(runs & self.going & self._ends, ending, self.endings)

    def step(self) -> None:
        """Take in the step that the plant has just made."""
        reference, plant, rate = self._reference, self._plant, self._reference.recording.rate
        before, passed = plant.frames, int(self.time * rate + 1e-9)
        self._steps += 1
        self._tips.append(plant.tips)
        frames = self._next(before, int(self.time * rate + 1e-9) - passed)
        if reference.gripper is not None:
            frames = self._grip(frames, self._opening)
            self._opening = plant.opening
        plant.frames = frames = np.where(self.going, frames, before)
        self._advanced[frames > before] = self.time

        near = reference.around(frames)
        corridor = _CORRIDOR * self._tolerances + reference.steady_state_error[frames]
        gaps = np.linalg.norm(reference.tips[near] - plant.tips[:, None], axis=2)
        self._end((frames == self._last) & (gaps[:, 0] < corridor), FINISHES)
        left = (gaps > corridor[:, None] + reference.disagreement[near]).all(axis=1)
        late = (self.time > self._limit) | (self.time > self._advanced + _PATIENCE)
        if (left | late).any():
            causes = [self._oscillates(), self._missed, left]
            self._end(left | late, np.select(causes, [OSCILLATES, OTHER_GRIP, LEAVES], STALLS))

    def _next(self, before: Array, due: int) -> Array:
        """The frames that the rollouts have reached, when `due` frames have passed."""
        reference, plant = self._reference, self._plant
        frames = reference.match(plant.tips, plant.axes, before, due)
        self._matched[frames > before] = self.time
        # A recording may pass the rollout's place, and then settle close by.
        onward = np.minimum(before + due, reference.phase_end[before])
        gaps = np.linalg.norm(reference.tips[onward] - plant.tips, axis=1)
        waited = self.time > self._matched + _WAIT
        return np.where(
            waited & (gaps < self._tolerances + reference.steady_state_error[onward]),
            onward,
            frames,
        )

    def _oscillates(self) -> Array:
        """Whether an end effector has moved back and forth for a second, at the recorded speed."""
        tips = np.array(self._tips)
        path = np.linalg.norm(np.diff(tips, axis=0), axis=2).sum(axis=0)
        fast = path > self._reference.speed * (len(tips) - 1) * self._plant.dt
        return fast & (path > 3 * np.linalg.norm(np.ptp(tips, axis=0), axis=1))

    def _grip(self, frames: Array, last_opening: Array) -> Array:
        """The frames, advanced past a grasp or release that happens where the recorded one did."""
        reference, plant, gripper = self._reference, self._plant, self._reference.gripper
        assert gripper is not None
        holds, after = (
            reference.holds[frames],
            np.minimum(reference.phase_end[frames] + 1, self._last),
        )
        off = reference.distance(plant.tips, plant.axes, after[:, None])[:, 0]
        meets = (gripper.past_stop(last_opening, frames) < 0) & ~holds
        meets &= gripper.past_stop(plant.opening, frames) >= 0
        takes = meets & (off < self._tolerances)
        self._missed = (self._missed | meets) & ~takes
        stopped = (holds | takes) & (gripper.past_stop(plant.opening, frames) > 0)
        plant.opening = np.where(stopped, gripper.stop[frames], plant.opening)
        opens = holds & gripper.lets_go(plant.opening, frames)
        at_rails_end = (reference.rails is not None) & (frames == reference.phase_end[frames])
        releases = opens & ~reference.holds[after] & ((off < self._tolerances) | at_rails_end)
        self._end(opens & ~releases, OTHER_GRIP)

        # Where nothing stops the recorded gripper, a rollout's need only move about as that did.
        recorded = reference.recording.values[reference.around(frames), reference.recording.gripper]
        apart = np.abs(recorded - plant.opening[:, None]).min(axis=1) > gripper.travel / 2
        self._end(apart & (gripper.closing[frames] == 0), OTHER_GRIP)
        return np.where(takes | releases, after, frames)
