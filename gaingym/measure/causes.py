"""Find why a policy fails, by running the same episodes again with one thing changed.

See docs/reports.md. A change is a *cure* if a paired test shows that it removes most failures.
"""

import math
from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import GaingymError
from gaingym.measure.changes import Change, on_the_gripper, suspects
from gaingym.measure.intervals import paired_difference
from gaingym.measure.outcomes import Assessment, Explanation, Rerun
from gaingym.measure.rollout import batches
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Executor, executing
from gaingym.progress import SlowProgress
from gaingym.tasks import State

GOOD = 0.95
"""The success rate from which a policy's failures are not explained."""
_FAILURES = 40  # about so many failed episodes are run again, with the successful ones among them
_SCREENED, _LEAST_RESCUED = 10, 0.3  # failed episodes, and the share that keeps a change in play
# A command's error, in the others'. The expert on a sound joint may also cure a policy, by making
# up for errors on all of them, so the smaller the excess, the more evidence it needs.
_SUSPECT, _FAULTY, _BEYOND_DOUBT = 1.5, 3.0, 8.0


def explain(
    setup: Setup,
    actor: Actor | None,
    assessment: Assessment,
    seed: int,
    first: int,
    controller: Change | None = None,
) -> Explanation:
    """Why the episodes of an `assessment` failed. They are those of `seed`, from number `first`.

    An `actor` of None is the expert. `controller` restores the controller of the policy's training.
    """
    success = assessment.arrays["success"]
    if success.mean() >= GOOD:
        return Explanation()
    if actor is None:
        return Explanation("expert" if assessment.expert_fails else "")
    before = success[: math.ceil(_FAILURES / (1 - success.mean()))]
    if not _removes_most(before, np.ones_like(before)):
        return Explanation("expert" if assessment.expert_fails else "")
    reruns = _Reruns(setup, actor, seed, first, before)
    changes = [*filter(None, [controller]), *_changes_of_settings(setup)]
    cures = reruns.cures(changes)
    if not assessment.has_expert:
        return reruns.explanation(cures, changes)

    expert = assessment.arrays["expert_success"][: len(before)]
    expert_cures = _removes_most(before, expert)
    blames_the_gust = bool(cures) and cures[0].causes[0] == "disturbance"
    if assessment.expert_fails and (blames_the_gust or not (cures or expert_cures)):
        return Explanation("expert", tried=[] if cures else [change.words for change in changes])
    if blames_the_gust:
        # A command may be wrong only off the path, as when the task is to stand still.
        cures = reruns.cures(_above(_BEYOND_DOUBT, suspects(setup, actor, seed))) + cures
    if cures or not expert_cures:
        return reruns.explanation(cures, changes)

    suspected, core = suspects(_changed(setup, changes), actor, seed), setup.core()
    commands = faulty = _above(_FAULTY, suspected)
    if core.task.uses_gripper and "gripper" not in (change.cause for change in faulty):
        commands = [*faulty, on_the_gripper(core)]
    cures = reruns.cures(commands)
    explanation = reruns.explanation(cures, changes + (faulty or commands))
    if explanation.cures or (reruns.some_doubt and not faulty):
        return explanation
    if not faulty:
        for change in _above(_SUSPECT, suspected):
            if (cures := reruns.cures([change])) and reruns.isolated(change, expert):
                return Explanation(change.cause, cures)
        cure = Rerun(("fit",), "with the expert in its place", {}, before.tolist(), expert.tolist())
        return Explanation("fit", [cure], explanation.tried)
    is_alone = len(faulty) == 1 and faulty[0].excess > _BEYOND_DOUBT
    if is_alone and (isolated := reruns.isolated(faulty[0], expert)):
        return Explanation(faulty[0].cause, [isolated], explanation.tried)
    return explanation


def _above(excess: float, changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.excess > excess]


def _removes_most(before: Array, after: Array) -> bool:
    """Whether significantly fewer than half as many episodes fail after a change; each (E,)."""
    return (paired_difference([~before / 2], [~after]).low or 0.0) > 0


def _helps(rerun: Rerun) -> bool:
    return (paired_difference([np.array(rerun.after)], [np.array(rerun.before)]).low or 0.0) > 0


def _changes_of_settings(setup: Setup) -> list[Change]:
    changes, core = [], setup.core()
    if latency := setup.execution.latency:
        changes.append(Change("latency", f"without the {latency:g} s of latency", {"latency": 0.0}))
    if core.disturbances:
        changes.append(Change("disturbance", "without the gust", {"gust": 0.0}))
    if core.settings.sensor_noise:
        changes.append(Change("disturbance", "without the sensor noise", {"sensor_noise": 0.0}))
    return changes


def _changed(setup: Setup, changes: Sequence[Change]) -> Setup:
    for change in changes:
        setup = change.setup or setup.changed(**change.settings)
        if "gust" in change.settings:
            setup = setup.calm()
    return setup


class _Reruns:
    """A policy's first episodes, whose outcomes were `before` (E,), under changes.

    Attributes:
        some_doubt: whether a change halved the failures but not significantly, or could not run.
    """

    def __init__(self, setup: Setup, actor: Actor, seed: int, first: int, before: Array) -> None:
        self._setup, self._actor, self._before = setup, actor, before
        self._seed, self._first = seed, first
        self._known: dict[str, Rerun | None] = {}
        self.some_doubt = False

    def cures(self, changes: Sequence[Change]) -> list[Rerun]:
        """The reruns of those changes that are a cure on their own."""
        return [cure for change in changes if (cure := self._cure([change]))]

    def explanation(self, cures: list[Rerun], changes: list[Change]) -> Explanation:
        """The first of the single `cures`, or else the fewest `changes` that cure together."""
        if cures:
            return Explanation(cures[0].causes[0], cures)
        tried = [change.words for change in changes]
        if not changes or not (cure := self._cure(changes)):
            helpful = [rerun for rerun in self._known.values() if rerun and _helps(rerun)]
            best = max(helpful, key=lambda rerun: sum(rerun.after), default=None)
            return Explanation(tried=tried, best=best)
        for change in list(changes):
            others = [other for other in changes if other is not change]
            if others and (fewer := self._cure(others)):
                cure, changes = fewer, others
        return Explanation(
            "disturbance" if {*cure.causes} == {"disturbance"} else "", [cure], tried
        )

    def isolated(self, change: Change, expert: Array) -> Rerun | None:
        """A cure by the change's command, once the expert has all the others. `expert` is (E,).

        A clone's other commands may not go with the expert's, and so hide a direct cure.
        """
        others = [column for column in range(self._actor.n) if column != change.column]
        try:
            before = self._run(self._setup, others, np.arange(len(expert)))
        except GaingymError:
            return None
        if not _removes_most(before, expert):
            return None
        words = f"once the expert has all the other commands, {change.words} too"
        return Rerun((change.cause,), words, {}, before.tolist(), expert.tolist(), change.evidence)

    def _cure(self, changes: Sequence[Change]) -> Rerun | None:
        words = " and ".join(change.words for change in changes)
        if words not in self._known:
            self._known[words] = self._rerun(changes, words)
        if (rerun := self._known[words]) is None:
            return None
        after = np.array(rerun.after)
        if _removes_most(self._before, after):
            return rerun
        self.some_doubt |= bool(2 * (~after).sum() < (~self._before).sum())
        return None

    def _rerun(self, changes: Sequence[Change], words: str) -> Rerun | None:
        """None if the changes rescue few of the first failed episodes."""
        before, setup = self._before, _changed(self._setup, changes)
        columns = [change.column for change in changes if change.column is not None]
        screened, after = np.flatnonzero(~before)[:_SCREENED], np.zeros_like(before)
        try:
            after[screened] = self._run(setup, columns, screened)
            if after[screened].mean() < _LEAST_RESCUED:
                return None
            rest = np.setdiff1d(np.arange(len(before)), screened)
            after[rest] = self._run(setup, columns, rest)
        except GaingymError:  # such as a policy that gives NaN there; the measurement still stands
            self.some_doubt = True
            return None
        return Rerun(
            causes=tuple(change.cause for change in changes),
            words=words,
            settings={key: value for change in changes for key, value in change.settings.items()},
            before=before.tolist(),
            after=after.tolist(),
            evidence=" ".join(filter(None, (change.evidence for change in changes))),
        )

    def _run(self, setup: Setup, columns: list[int], episodes: Array) -> Array:
        success, progress = np.zeros(len(episodes), bool), SlowProgress()
        for rows, core in batches(setup, self._actor, len(episodes)):
            core.reset(np.uint64(self._seed), self._first + episodes[rows])
            with executing(self._actor, core, setup.execution) as executor:
                loop = ClosedLoop(core, _Assisted(executor, core, columns))
                for step in loop:
                    success[rows] |= step.active & step.outcome.success
                    loop.end(step.outcome.terminated | step.outcome.truncated)
            progress("Looking for the cause", rows.stop / len(episodes))
        return success


class _Assisted(Executor):
    """A policy's executor, with the expert's commands in some columns."""

    def __init__(self, executor: Executor, core: Core, columns: list[int]) -> None:
        self._executor, self._core, self._columns = executor, core, columns

    def command(self, obs: Array, state: State, active: Array | None = None) -> Array:
        commands = self._executor.command(obs, state, active).copy()
        if self._columns:
            commands[:, self._columns] = self._core.expert(state)[:, self._columns]
        return commands
