"""Run a policy along recorded episodes, and say how far each run gets and what ends it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from gaingym.checks import Array
from gaingym.measure.rollout import stream
from gaingym.policies.actor import Actor
from gaingym.policies.executor import Executor
from gaingym.progress import SlowProgress
from gaingym.rehearse.plant import RehearsalPlant, Staging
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
SEED = stream(0, "rehearsal")
_CORRIDOR = 2.0  # tolerances
_SLOWEST, _PATIENCE = 2.5, 3.0  # times the episode's length; and s without getting further
_WAIT = 0.5  # s
_MOST_ROWS = 1024


@dataclass(frozen=True)
class Ended:
    """N runs: the frame that each came to, its index in `ENDINGS`, and its last tip (N, 3)."""

    frames: Array
    endings: Array
    tips: Array


def groups(staging: Staging, actor: Actor, count: int) -> Iterator[slice]:
    """The runs that can go side by side. Images are read fastest one episode after another."""
    size = _MOST_ROWS if actor.batches and not staging.cameras else 1
    return (slice(at, at + size) for at in range(0, count, size))


def run(
    staging: Staging,
    actor: Actor,
    starts: Array,
    runs: Array,
    tolerances: Array,
    shoves: Array | None = None,
    seconds: float = np.inf,
) -> Ended:
    """Run from the frames `starts` (N,) to an ending or, if given, for `seconds` whatever happens.

    Args:
        runs: the number of each, which decides its gusts and the policy's draws; (N,).
        tolerances: in metres, (N,).
        shoves: displacements of the joints at the start, (N, n).
    """
    parts, progress = [], SlowProgress()
    for rows in groups(staging, actor, len(starts)):
        stage = RehearsalPlant(
            staging, starts[rows], SEED, runs[rows], 0 if shoves is None else shoves[rows]
        )
        judge = _Judge(staging.course, stage, tolerances[rows], ends=seconds == np.inf)
        with actor.episodes(stage.core.keys) as memory:
            executor = Executor(actor, stage, staging.setup.execution, memory)
            while (active := judge.going).any() and judge.time < seconds - 1e-9:
                obs, state = stage.observe()
                before = stage.opening
                stage.step(executor.command(obs, state, active), state, active)
                judge.step(before)
                progress(f"Rehearsing {actor.name}", (rows.start + judge.done()) / len(starts))
        parts.append(Ended(stage.frames, judge.endings, stage.tips))
    return Ended(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Ended)))


class _Judge:
    """Keeps each run at its frame of the recording, stops its gripper, and ends it."""

    def __init__(
        self, course: ReferencePath, stage: RehearsalPlant, tolerances: Array, ends: bool
    ) -> None:
        self._course, self._stage, self._tolerances, self._ends = course, stage, tolerances, ends
        recording, size = course.recording, len(tolerances)
        self._first = stage.frames.copy()
        self._last = recording.last[recording.episode[stage.frames]]
        self._limit = _PATIENCE + _SLOWEST * (self._last - self._first) / recording.rate
        (self._advanced, self._matched), self._missed = np.zeros((2, size)), np.zeros(size, bool)
        self._tips: deque[Array] = deque([stage.tips], maxlen=max(4, round(1 / stage.dt)))
        self._steps, self.endings = 0, np.full(size, -1)

    @property
    def going(self) -> Array:
        return self.endings < 0

    @property
    def time(self) -> float:
        return self._steps * self._stage.dt

    def done(self) -> float:
        """The sum over the runs of the share of each that is over."""
        shares = (self._stage.frames - self._first) / np.maximum(1, self._last - self._first)
        return float(np.where(self.going, shares, 1).sum())

    def _end(self, runs: Array, ending: Array | int) -> None:
        self.endings = np.where(runs & self.going & self._ends, ending, self.endings)

    def step(self, last_opening: Array) -> None:
        course, stage, rate = self._course, self._stage, self._course.recording.rate
        before, passed = stage.frames, int(self.time * rate + 1e-9)
        self._steps += 1
        self._tips.append(stage.tips)
        frames = self._next(before, int(self.time * rate + 1e-9) - passed)
        frames = frames if course.gripper is None else self._grip(frames, last_opening)
        stage.frames = frames = np.where(self.going, frames, before)
        self._advanced[frames > before] = self.time

        near = course.around(frames)
        corridor = _CORRIDOR * self._tolerances + course.leaning[frames]
        gaps = np.linalg.norm(course.tips[near] - stage.tips[:, None], axis=2)
        self._end((frames == self._last) & (gaps[:, 0] < corridor), FINISHES)
        left = (gaps > corridor[:, None] + course.disagreement[near]).all(axis=1)
        late = (self.time > self._limit) | (self.time > self._advanced + _PATIENCE)
        if (left | late).any():
            causes = [self._oscillates(), self._missed, left]
            self._end(left | late, np.select(causes, [OSCILLATES, OTHER_GRIP, LEAVES], STALLS))

    def _next(self, before: Array, due: int) -> Array:
        """The frames that the runs have come to, when `due` frames have passed."""
        course, stage = self._course, self._stage
        frames = course.match(stage.tips, stage.axes, before, due)
        self._matched[frames > before] = self.time
        # A recording may pass the run's place, and then settle close by.
        onward = np.minimum(before + due, course.gate[before])
        gaps = np.linalg.norm(course.tips[onward] - stage.tips, axis=1)
        waited = self.time > self._matched + _WAIT
        return np.where(waited & (gaps < self._tolerances + course.leaning[onward]), onward, frames)

    def _oscillates(self) -> Array:
        """Whether in its last second a tip moved as fast as the recording's, but to and fro."""
        tips = np.array(self._tips)
        path = np.linalg.norm(np.diff(tips, axis=0), axis=2).sum(axis=0)
        fast = path > self._course.speed * (len(tips) - 1) * self._stage.dt
        return fast & (path > 3 * np.linalg.norm(np.ptp(tips, axis=0), axis=1))

    def _grip(self, frames: Array, last_opening: Array) -> Array:
        """The frames, past a gate where a gripper takes hold or lets go as the recording did."""
        course, stage, gripper = self._course, self._stage, self._course.gripper
        assert gripper is not None
        holds, after = course.holds[frames], np.minimum(course.gate[frames] + 1, self._last)
        off = course.distance(stage.tips, stage.axes, after[:, None])[:, 0]
        meets = (gripper.past_stop(last_opening, frames) < 0) & ~holds
        meets &= gripper.past_stop(stage.opening, frames) >= 0
        takes = meets & (off < self._tolerances)
        self._missed = (self._missed | meets) & ~takes
        stopped = (holds | takes) & (gripper.past_stop(stage.opening, frames) > 0)
        stage.opening = np.where(stopped, gripper.stop[frames], stage.opening)
        opens = holds & gripper.lets_go(stage.opening, frames)
        at_rails_end = (course.rails is not None) & (frames == course.gate[frames])
        releases = opens & ~course.holds[after] & ((off < self._tolerances) | at_rails_end)
        self._end(opens & ~releases, OTHER_GRIP)

        # Where nothing stops the recorded gripper, a run's need only move much as that did.
        recorded = course.recording.values[course.around(frames), course.recording.gripper]
        apart = np.abs(recorded - stage.opening[:, None]).min(axis=1) > gripper.travel / 2
        self._end(apart & (gripper.closing[frames] == 0), OTHER_GRIP)
        return np.where(takes | releases, after, frames)
