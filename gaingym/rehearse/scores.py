"""A policy's score, validation loss and pull-back, and a ranking that admits ties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gaingym.checks import Array
from gaingym.measure.intervals import Estimate, ratio, wilson
from gaingym.policies.actor import Actor
from gaingym.policies.executor import Executor
from gaingym.progress import SlowProgress
from gaingym.rehearse.ceiling import Replay
from gaingym.rehearse.plant import RehearsalPlant, Staging
from gaingym.rehearse.runs import FINISHES, SEED, UNDECIDED, groups, run
from gaingym.sim.kinematics import apply

PARTIAL = 0.25
"""The mark of a run that fails at the very end. One that fails sooner gets its share of that."""
_SAME_PLACE = 0.05  # of an episode
SHOVED_AT = np.array([0.125, 0.375, 0.625, 0.875])  # shares of an episode, less its last second


@dataclass(frozen=True)
class Attempts:
    """R runs along each of E episodes.

    Attributes:
        reached: the share of its episode that each run got through, (E, R).
        endings: each run's index in `ENDINGS`, (E, R).
    """

    reached: Array
    endings: Array

    @property
    def marks(self) -> Array:
        """Each run's, (E, R)."""
        return np.where(self.endings == FINISHES, 1.0, PARTIAL * self.reached)

    @property
    def score(self) -> Estimate:
        """The mean mark. Its interval is never narrower than Wilson's for that many runs."""
        found = _mean(self.marks.mean(axis=1))
        if found.value is None or found.low is None or found.high is None:
            return found
        low, high = wilson(found.value * self.endings.size, self.endings.size)
        return replace(
            found, low=max(0.0, min(low, found.low)), high=min(1.0, max(high, found.high))
        )


@dataclass(frozen=True)
class Rehearsed(Attempts):
    """One policy's runs.

    Attributes:
        validation_loss: the mean squared error of its commands at the recorded frames, each as a
            share of the variance of the motion that the demonstrator asked for.
        pull_back: the share of a sideways shove that is undone a second later.
    """

    validation_loss: Estimate
    pull_back: Estimate

    @property
    def overshoots(self) -> bool:
        """Whether a second after a shove the arm is, on average, on the path's other side."""
        return round(self.pull_back.value or 0.0, 2) > 1


@dataclass(frozen=True)
class PolicyResult:
    """One policy of several: `rehearsed`, or its `open_loop_loss`, or else its `refusal`.

    Attributes:
        settings: the gains, gust and executor that it ran with.
        seen: how many of the episodes it was trained on, or None if nothing tells.
        open_loop_loss: the validation loss of a policy that reads images. It cannot be run in
            closed loop, as the recorded images do not show what its own arm does.
    """

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    seen: int | None = None
    notes: Sequence[str] = ()
    rehearsed: Rehearsed | None = None
    open_loop_loss: Estimate | None = None
    refusal: str = ""


@dataclass(frozen=True)
class Rehearsal:
    """Policies in the order given, on the same `episodes`, with `runs` runs of each.

    `ceiling` is what the recording's own commands get, if it has any and a policy was scored.
    """

    entries: Sequence[PolicyResult]
    episodes: Sequence[int]
    runs: int
    tolerance: float
    notes: Sequence[str]
    ceiling: Attempts | None

    @property
    def ranked(self) -> list[tuple[int, PolicyResult, Rehearsed]]:
        """Best first, with places from 1. The best of those left ties with all it does not beat."""
        left = [(one, one.rehearsed) for one in self.entries if one.rehearsed is not None]
        left.sort(key=lambda pair: -pair[1].marks.mean())
        placed: list[tuple[int, PolicyResult, Rehearsed]] = []
        while left:
            best, place = left[0][1], len(placed) + 1
            while left and not _beats(best, left[0][1]):
                placed.append((place, *left.pop(0)))
        return placed


def _mean(values: Array) -> Estimate:
    """Over episodes (E,), with Student's interval: they are often too few to resample."""
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean, count=count, reason="one episode gives no interval")
    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - half, mean + half, count)


def rehearse(
    staging: Staging,
    actor: Actor,
    episodes: Array,
    runs: int,
    incomparable: str = "",
    ceiling: Attempts | None = None,
) -> Rehearsed:
    """Run each of the recording's `episodes` (E,) `runs` times.

    Args:
        incomparable: why its commands cannot be held against the recorded ones, if they cannot.
        ceiling: the same runs of the recorded commands. Where those fail too, no fault is named.
    """
    done = _attempts(staging, actor, episodes, runs)
    endings = done.endings
    if ceiling is not None:
        both = (endings != FINISHES) & (ceiling.endings != FINISHES)
        same_place = np.abs(done.reached - ceiling.reached) <= _SAME_PLACE
        endings = np.where(both & same_place, UNDECIDED, endings)
    loss = validation_loss(staging, actor, episodes, incomparable)
    return Rehearsed(done.reached, endings, loss, _pull_back(staging, actor, episodes))


def replay(staging: Staging, episodes: Array, runs: int) -> Attempts | None:
    """The same runs of the recording's own commands, if it has any."""
    recording = staging.course.recording
    if np.isnan(recording.commands[recording.first]).any():
        return None
    mode = RehearsalPlant(staging, recording.first[:1], SEED, recording.numbers[:1]).mode
    return _attempts(staging, Actor(Replay(recording, mode), mode.size), episodes, runs)


def _attempts(staging: Staging, actor: Actor, episodes: Array, runs: int) -> Attempts:
    course, recording = staging.course, staging.course.recording
    first, last = (np.repeat(ends[episodes], runs) for ends in (recording.first, recording.last))
    # How exact the task needs the hand to be is unknown, so each episode is tried from half the
    # tolerance to twice.
    factors = np.tile(2 ** (2 * (np.arange(runs) + 0.5) / runs - 1), len(episodes))
    numbers = (recording.numbers[episodes, None] * runs + np.arange(runs)).ravel()
    ended = run(staging, actor, first, numbers, factors * course.tolerance)
    reached = (ended.frames - first) / (last - first)
    return Attempts(reached.reshape(-1, runs), ended.endings.reshape(-1, runs))


def _beats(one: Rehearsed, other: Rehearsed) -> bool:
    """Whether the paired difference is above 0, and more than a run or two could make it."""
    gaps = one.marks - other.marks
    gap = _mean(gaps.mean(axis=1) if len(gaps) > 1 else gaps[0])
    least = wilson(0, min(one.endings.size, other.endings.size))[1]
    return gap.low is not None and gap.low > 0 and (gap.value or 0.0) > least


def _commands(staging: Staging, actor: Actor, episodes: Array, steps: int) -> Array:
    """What it would send (E, steps, size), were it shown the recorded frames of these episodes."""
    recording = staging.course.recording
    first, last = recording.first[episodes], recording.last[episodes]
    stage = RehearsalPlant(staging, first, SEED, recording.numbers[episodes])
    at_once = staging.setup.execution.model_copy(update={"latency": 0.0, "ensemble": None})
    with actor.episodes(stage.core.keys) as memory:
        executor = Executor(actor, stage, at_once, memory)
        sent = [
            executor.command(*stage.recorded(np.minimum(first + step, last)), first + step <= last)
            for step in range(steps)
        ]
    return np.stack(sent, axis=1)


def validation_loss(staging: Staging, actor: Actor, episodes: Array, incomparable: str) -> Estimate:
    """That of `Rehearsed`, unless its commands are `incomparable` with the recorded ones."""
    if incomparable:
        return Estimate(reason=incomparable)
    recording = staging.course.recording
    known = np.isfinite(recording.commands[:, 0])
    if not known.any():
        return Estimate(reason="the recording holds no commands")
    motion = recording.commands.copy()
    if recording.action_mode == "absolute":
        motion[:, recording.columns] -= recording.values[:, recording.columns]
    variance = motion[known].var(axis=0)
    # A joint that hardly moves must not decide it.
    variance = np.maximum(variance, 0.01 * np.median(variance))
    if not variance.all():
        return Estimate(reason="the recorded commands never change")
    errors, counts, progress = [], [], SlowProgress()
    for rows in groups(staging, actor, len(episodes)):
        spans = [recording.spans[episode] for episode in episodes[rows]]
        sent = _commands(staging, actor, episodes[rows], max(s.stop - s.start for s in spans))
        for own, span in zip(sent, spans, strict=True):
            misses = (own[: span.stop - span.start] - recording.commands[span])[known[span]]
            errors.append((misses**2 / variance).mean(axis=1).sum())
            counts.append(len(misses))
        progress("Validation loss", len(counts) / len(episodes))
    return ratio([np.array(errors)], [np.array(counts)], (0, np.inf))


def _pull_back(staging: Staging, actor: Actor, episodes: Array) -> Estimate:
    """Pairs of calm runs from recorded frames, one of which begins a tolerance to the side."""
    course, recording = staging.course, staging.course.recording
    first, last = recording.first[episodes, None], recording.last[episodes, None]
    frames = (first + SHOVED_AT * np.maximum(0, last - first - recording.rate)).astype(int).ravel()
    jacobian = course.arm.kinematics(recording.q[frames])[1]
    along = _unit(course.tips[course.around(frames)[:, -1]] - course.tips[frames])
    side = apply(jacobian, np.random.default_rng(0).normal(size=recording.q[frames].shape))
    if course.arm.n > 1:
        side -= along * (side * along).sum(axis=1, keepdims=True)
    shoves = apply(np.linalg.pinv(jacobian, rcond=0.02), course.tolerance * _unit(side))
    shifts = course.arm.tips(recording.q[frames] + shoves) - course.tips[frames]
    ended = run(
        replace(staging, setup=staging.setup.calm()),
        actor,
        np.tile(frames, 2),
        np.tile(np.arange(len(frames)), 2),
        np.full(2 * len(frames), course.tolerance),
        np.vstack([0 * shoves, shoves]),
        seconds=1.0,
    )
    left = (np.diff(ended.tips.reshape(2, -1, 3), axis=0)[0] * shifts).sum(axis=1)
    sizes = (shifts**2).sum(axis=1).reshape(len(episodes), -1).sum(axis=1)
    return ratio([sizes - left.reshape(len(episodes), -1).sum(axis=1)], [sizes])


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
