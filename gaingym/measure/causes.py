"""Find why a policy fails, by running the same episodes again with one thing changed.

See docs/reports.md. A change is a *cure* if a paired test shows that it removes most failures.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import GaingymError
from gaingym.measure.intervals import paired_difference
from gaingym.measure.outcomes import Assessment, Explanation, Rerun
from gaingym.measure.rollout import batches, commands_along, rollout
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Executor, executing
from gaingym.progress import SlowProgress
from gaingym.tasks import State

GOOD = 0.95
"""The success rate from which a policy's failures are not explained."""
_FAILURES = 40  # about so many failed episodes are run again, with the successful ones among them
_SCREENED, _LEAST_RESCUED = 10, 0.3  # failed episodes, and the share that keeps a change in play
_EXPERT_RUNS = 10
_MOST_SUSPECTS = 3
_LARGE_ERROR = 0.15  # of the expert's command
_STANDS_OUT, _STANDS_OUT_IF_SMALL = 3.0, 20.0  # times the other joints' error


@dataclass(frozen=True)
class Change:
    """One thing that a rerun changes.

    Attributes:
        cause, words: its value in the column `cause`, and a phrase such as "without the gust".
        settings: the settings that a user would give to make it; None leaves a setting out.
        setup: replaces the whole environment.
        column: the command that the expert gives in place of the policy.
        evidence: a sentence on what is wrong with that command.
    """

    cause: str
    words: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    setup: Setup | None = None
    column: int | None = None
    evidence: str = ""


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
    if not cures and expert_cures:
        parts = _suspect_commands(_changed(setup, changes), actor, seed)
        cures, changes = reruns.cures(parts), changes + parts
    explanation = reruns.explanation(cures, changes)
    in_doubt = reruns.some_doubt or any(change.cause == "joint" for change in changes)
    if explanation.cures or not expert_cures or in_doubt:
        return explanation
    replaced = Rerun(("fit",), "with the expert in its place", {}, before.tolist(), expert.tolist())
    return Explanation("fit", [replaced], explanation.tried)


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


def _suspect_commands(setup: Setup, actor: Actor, seed: int) -> list[Change]:
    """The gripper, and the joints whose error along the expert's path stands out.

    The expert on any other joint may also cure a policy, by making up for the faulty one.
    """
    core, runs = setup.core(), rollout(setup, None, seed, _EXPERT_RUNS)
    size = core.mode.arm_size
    changes = []
    if core.task.uses_gripper:
        changes.append(Change("gripper", "with the expert on the gripper", column=size))
    if size == 1:
        return changes
    origin = core.mode.origin(runs.frame_states.values[:, : core.mode.joints])
    wanted = (runs.commands[runs.live] - origin)[:, :size]
    given = (commands_along(actor, core, setup.execution, runs) - origin)[:, :size]
    fitted = np.column_stack([_line(given[:, j], wanted[:, j])[0] for j in range(size)])
    # Without the floor, a joint that the expert hardly moves would always stand out.
    motion = np.maximum(_rms(wanted), 0.5 * _rms(wanted).mean() + 1e-12)
    # The whole error, and the part that is a wrong scale or offset, which noise cannot hide.
    errors = np.array([_rms(given - wanted), _rms(fitted - wanted)]) / motion
    names, units = core.arm.joint_names, core.mode.units()
    if core.mode.name == "tip":
        names = [f"the end effector's {axis}" for axis in ("x", "y", "z", "rx", "ry", "rz")]
    for joint in np.argsort(-errors.sum(axis=0))[:_MOST_SUSPECTS].tolist():
        own, others = errors[:, joint], np.median(np.delete(errors, joint, axis=1), axis=1) + 1e-4
        is_large = (own > _LARGE_ERROR) & (own > _STANDS_OUT * others)
        if is_large.any() or own[0] > _STANDS_OUT_IF_SMALL * others[0]:
            evidence = _mismatch(names[joint], given[:, joint], wanted[:, joint], units[joint])
            words = f"with the expert on {names[joint]}"
            changes.append(Change("joint", words, column=joint, evidence=evidence))
    return changes


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))


def _line(given: Array, wanted: Array) -> tuple[Array, Array]:
    """The least-squares line from `wanted` to `given` (M,): its values, its slope and offset."""
    terms = np.column_stack([wanted, np.ones(len(wanted))])
    weights = np.linalg.lstsq(terms, given, rcond=None)[0]
    return terms @ weights, weights


def _mismatch(name: str, given: Array, wanted: Array, unit: str) -> str:
    (fitted, (scale, offset)), error = _line(given, wanted), _rms(given - wanted)
    start = f"Along the expert's path, its command for {name}"
    if _rms(given - fitted) > 0.5 * error:
        return f"{start} is off by {error:.2g} {unit} RMS."
    return f"{start} is about {scale:z.2f} times the expert's, plus {offset:z.3f} {unit}."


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
        return Explanation(cure.causes[0] if len({*cure.causes}) == 1 else "", [cure], tried)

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
