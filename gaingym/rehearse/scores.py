"""A policy's score, validation loss and pull-back, and a ranking that admits ties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.measure.intervals import Estimate, ratio, wilson
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import commands_at_frames
from gaingym.policies.executor import Executor
from gaingym.progress import SlowProgress
from gaingym.rehearse.ceiling import Replay
from gaingym.rehearse.plant import RehearsalPlant, Scenario
from gaingym.rehearse.runs import FINISHES, UNDECIDED, groups, run
from gaingym.sim.kinematics import apply

PARTIAL = 0.25
"""The score of a rollout that fails at the very end. An earlier failure scores in proportion."""
_SAME_PLACE = 0.05  # of an episode
PERTURBED_AT = np.array([0.125, 0.375, 0.625, 0.875])  # shares of an episode, less its last second


@dataclass(frozen=True)
class Attempts:
    """R rollouts along each of E episodes.

    Attributes:
        reached: the share of its episode that each rollout got through, (E, R).
        endings: each rollout's index in `ENDINGS`, (E, R).
    """

    reached: Array
    endings: Array

    @property
    def scores(self) -> Array:
        """Each rollout's score, (E, R)."""
        return np.where(self.endings == FINISHES, 1.0, PARTIAL * self.reached)

    @property
    def score(self) -> Estimate:
        """The mean score. Its interval is never narrower than Wilson's for that many rollouts."""
        mean = _mean(self.scores.mean(axis=1))
        if mean.value is None or mean.low is None or mean.high is None:
            return mean
        low, high = wilson(mean.value * self.endings.size, self.endings.size)
        return replace(mean, low=max(0.0, min(low, mean.low)), high=min(1.0, max(high, mean.high)))


@dataclass(frozen=True)
class Rehearsed(Attempts):
    """One policy's rollouts.

    Attributes:
        validation_loss: the mean squared error of its commands at the recorded frames, each as a
            share of the variance of the motion that the demonstrator asked for.
        pull_back: the share of a sideways displacement that is corrected a second later.
    """

    validation_loss: Estimate
    pull_back: Estimate

    @property
    def overshoots(self) -> bool:
        """Whether a displaced arm is, on average, on the path's other side a second later."""
        return round(self.pull_back.value or 0.0, 2) > 1


@dataclass(frozen=True)
class PolicyResult:
    """One policy of several: `rehearsed`, or its `open_loop_loss`, or else its `refusal`.

    Attributes:
        settings: the gains, gust and executor that it ran with.
        seen: how many of the episodes it was trained on, or None if that is unknown.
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
    def ranked(self) -> list["Ranked"]:
        """Best first. Policies share a rank unless a paired test separates them from its best."""
        scored = [(entry, entry.rehearsed) for entry in self.entries if entry.rehearsed is not None]
        scored.sort(key=lambda pair: -pair[1].scores.mean())
        ranked: list[Ranked] = []
        rank = 1
        for entry, rehearsed in scored:
            if ranked and _beats(ranked[rank - 1].rehearsed, rehearsed):
                rank = len(ranked) + 1
            ranked.append(Ranked(rank, entry, rehearsed))
        return ranked


class Ranked(NamedTuple):
    """A scored policy, and its rank from 1."""

    rank: int
    entry: PolicyResult
    rehearsed: Rehearsed


def _mean(values: Array) -> Estimate:
    """Over episodes (E,), with Student's interval: they are often too few to resample."""
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean, count=count, reason="one episode gives no interval")
    half = float(scipy.special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - half, mean + half, count)


def rehearse(
    scenario: Scenario,
    actor: Actor,
    episodes: Array,
    runs: int,
    incomparable: str = "",
    ceiling: Attempts | None = None,
) -> Rehearsed:
    """Run each of the recording's `episodes` (E,) `runs` times.

    Args:
        incomparable: why its commands cannot be compared with the recorded ones, if so.
        ceiling: the same runs of the recorded commands. Where those fail too, no fault is named.
    """
    done = _attempts(scenario, actor, episodes, runs)
    endings = done.endings
    if ceiling is not None:
        both = (endings != FINISHES) & (ceiling.endings != FINISHES)
        same_place = np.abs(done.reached - ceiling.reached) <= _SAME_PLACE
        endings = np.where(both & same_place, UNDECIDED, endings)
    loss = validation_loss(scenario, actor, episodes, incomparable)
    return Rehearsed(done.reached, endings, loss, _pull_back(scenario, actor, episodes))


def replay(scenario: Scenario, episodes: Array, runs: int) -> Attempts | None:
    """The same runs of the recording's own commands, if it has any."""
    recording = scenario.reference.recording
    if np.isnan(recording.commands[recording.first]).any():
        return None
    mode = RehearsalPlant(scenario, recording.first[:1], recording.numbers[:1]).mode
    return _attempts(scenario, Actor(Replay(recording, mode), mode.size), episodes, runs)


def _attempts(scenario: Scenario, actor: Actor, episodes: Array, runs: int) -> Attempts:
    reference, recording = scenario.reference, scenario.reference.recording
    first, last = (np.repeat(ends[episodes], runs) for ends in (recording.first, recording.last))
    # The precision that the task needs is unknown, so each episode is tried at tolerances from
    # half the stated one to twice it.
    factors = np.tile(2 ** (2 * (np.arange(runs) + 0.5) / runs - 1), len(episodes))
    numbers = (recording.numbers[episodes, None] * runs + np.arange(runs)).ravel()
    ended = run(scenario, actor, first, numbers, factors * reference.tolerance)
    reached = (ended.frames - first) / (last - first)
    return Attempts(reached.reshape(-1, runs), ended.endings.reshape(-1, runs))


def _beats(better: Rehearsed, other: Rehearsed) -> bool:
    """Whether the paired difference is above 0, and more than a run or two could make it."""
    gaps = better.scores - other.scores
    gap = _mean(gaps.mean(axis=1) if len(gaps) > 1 else gaps[0])
    least = wilson(0, min(better.endings.size, other.endings.size))[1]
    return gap.low is not None and gap.low > 0 and (gap.value or 0.0) > least


def _commands(scenario: Scenario, actor: Actor, episodes: Array) -> Array:
    """The commands (E, T, size) that it sends when shown the recorded frames of these episodes."""
    recording = scenario.reference.recording
    first, last = recording.first[episodes], recording.last[episodes]
    plant = RehearsalPlant(scenario, first, recording.numbers[episodes])
    at_once = scenario.setup.execution.model_copy(update={"latency": 0.0, "ensemble": None})
    with actor.episodes(plant.core.keys) as memory:
        return commands_at_frames(
            plant,
            Executor(actor, plant, at_once, memory),
            lambda step: plant.recorded(np.minimum(first + step, last)),
            last - first + 1,
        )


def validation_loss(
    scenario: Scenario, actor: Actor, episodes: Array, incomparable: str
) -> Estimate:
    """The loss defined in `Rehearsed`, or missing with the reason `incomparable`."""
    if incomparable:
        return Estimate(reason=incomparable)
    recording = scenario.reference.recording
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
    for rows in groups(scenario, actor, len(episodes)):
        spans = [recording.spans[episode] for episode in episodes[rows]]
        sent = _commands(scenario, actor, episodes[rows])
        for commands, span in zip(sent, spans, strict=True):
            misses = (commands[: span.stop - span.start] - recording.commands[span])[known[span]]
            errors.append((misses**2 / variance).mean(axis=1).sum())
            counts.append(len(misses))
        progress("Validation loss", len(counts) / len(episodes))
    return ratio([np.array(errors)], [np.array(counts)], (0, np.inf))


def _pull_back(scenario: Scenario, actor: Actor, episodes: Array) -> Estimate:
    """From pairs of undisturbed rollouts, of which one begins a tolerance to the side."""
    reference, recording = scenario.reference, scenario.reference.recording
    first, last = recording.first[episodes, None], recording.last[episodes, None]
    frames = (
        (first + PERTURBED_AT * np.maximum(0, last - first - recording.rate)).astype(int).ravel()
    )
    jacobian = reference.arm.kinematics(recording.q[frames])[1]
    along = _unit(reference.tips[reference.around(frames)[:, -1]] - reference.tips[frames])
    side = apply(jacobian, np.random.default_rng(0).normal(size=recording.q[frames].shape))
    if reference.arm.n > 1:
        side -= along * (side * along).sum(axis=1, keepdims=True)
    perturbations = apply(np.linalg.pinv(jacobian, rcond=0.02), reference.tolerance * _unit(side))
    shifts = reference.arm.tips(recording.q[frames] + perturbations) - reference.tips[frames]
    ended = run(
        replace(scenario, setup=scenario.setup.calm()),
        actor,
        np.tile(frames, 2),
        np.tile(np.arange(len(frames)), 2),
        np.full(2 * len(frames), reference.tolerance),
        np.vstack([0 * perturbations, perturbations]),
        seconds=1.0,
    )
    left = (np.diff(ended.tips.reshape(2, -1, 3), axis=0)[0] * shifts).sum(axis=1)
    sizes = (shifts**2).sum(axis=1).reshape(len(episodes), -1).sum(axis=1)
    return ratio([sizes - left.reshape(len(episodes), -1).sum(axis=1)], [sizes])


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
