"""What a study's report opens with: the best entry, why others failed, and what to try next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.measure.causes import GOOD
from gaingym.measure.intervals import paired_difference
from gaingym.report.invocation import Invocation
from gaingym.report.page import Answer
from gaingym.study.report import causes, settings, summary
from gaingym.study.report.causes import NextStep
from gaingym.study.report.next_commands import timing, tune, wider
from gaingym.study.statistics.advice import Advice, advised_axes, gain_axes, tied_with_best
from gaingym.study.statistics.pooling import Pooled, by_grid, group_by, is_one_setting, success_of
from gaingym.text import listed

_OFTEN_SATURATED = 0.1  # of the steps
_LITTLE = 0.15  # a loss of success that an interval must rule out for it not to matter


@dataclass(frozen=True)
class Conclusion:
    """The answer, and the entries that illustrate a success and a failure."""

    answer: Answer
    best: Pooled | None = None
    worst: Pooled | None = None


def _learners(pooled: Sequence[Pooled]) -> list[Pooled]:
    """The entries without the expert, unless it is alone, best first."""
    others = [entry for entry in pooled if not entry.is_expert] or pooled
    return sorted(others, key=success_of, reverse=True)


def answer(
    pooled: Sequence[Pooled],
    advice: Sequence[Advice],
    command: Invocation | None,
    trained: Mapping[str, Any],
    out: Path,
) -> Conclusion:
    """The answer of `compare`, `sweep` or `evaluate`, whose results are in `out`.

    `trained` has the controller and latency under which an external policy was trained.
    """
    done = [entry for entry in pooled if entry.outcomes]
    if not done:
        errors = [error for entry in pooled for error in entry.errors]
        why = f"The first error is: {errors[0]}" if errors else ""
        return Conclusion(Answer("No cell finished.", why, "fix that, and run the same command."))
    ranked = [entry for entry in done if entry.ranked]
    if not ranked:
        return _beyond_the_expert(done, command, trained)
    if is_one_setting(pooled):
        return _one_setting(pooled, command, trained)
    # Grids differ in difficulty, so the answer is about the first alone.
    entries = next((group for group in by_grid(ranked) if not group[0].grid.is_current), ranked)
    grid, start = entries[0].grid, ""
    if sum(not group[0].grid.is_current for group in by_grid(pooled)) > 1:
        start = f"In the grid “{grid.title or 1}”: "
    if candidates := [candidate for candidate in advice if candidate.grid is grid]:
        chosen = max(candidates, key=lambda candidate: success_of(candidate.choice))
        return _advice(chosen, done, start, _after(chosen, command, out))
    return _grid(entries, start, command)


def _beyond_the_expert(
    done: Sequence[Pooled], command: Invocation | None, trained: Mapping[str, Any]
) -> Conclusion:
    best = _learners(done)[0]
    finding = "The expert itself fails here, so these results say nothing about learning."
    why = f"The expert {summary.expert_success(best)}."
    if not best.is_expert:
        why += f" {best.name} succeeds in {summary.rate(best)}."
    if best.cause == "expert" and (tried := best.explanations[0].tried):
        why += f" It does not do far better {', or '.join(tried)}, so it has another fault too."
    elif best.cause not in ("", "expert"):
        why += f" {causes.why(best)}"
    next_step = NextStep(best, command, trained=trained).text()
    return Conclusion(Answer(finding, why, next_step), best, best)


def _one_setting(
    pooled: Sequence[Pooled], command: Invocation | None, trained: Mapping[str, Any]
) -> Conclusion:
    learners = _learners([entry for entry in pooled if entry.ranked])
    best, worst = learners[0], learners[-1]
    tied = [entry.name for entry in tied_with_best(learners) if entry is not best]
    finding = f"{best.name} succeeds in {summary.rate(best)}"
    if len(learners) == 1:
        if not best.is_expert and (expert := best["expert_success"].value) is not None:
            finding += f", and the expert in {expert:.1%}"
    elif tied:
        finding += f", and a paired test does not separate it from {listed(tied)}"
    else:
        finding = f"{best.name} does best: it succeeds in {summary.rate(best)}"
    broken = [entry.name for entry in pooled if entry.errors]
    if broken:
        finding += f"; {listed(broken)} stopped with an error"

    why = "Almost no episode fails, so this setting is too easy to show a weakness."
    if (worst["success"].low or 0.0) < 1 - _LITTLE:
        why = "Almost no episode fails, but there are too few to rule out a weakness."
    if success_of(worst) < GOOD:
        subject = "Its failed episodes"
        if len(learners) > 1 or broken:
            subject = f"{worst.name} succeeds in {success_of(worst):.1%}, and its failed episodes"
        why = f"{subject} most often {worst.commonest_failure}."
        if keys := settings.changed(worst, trained):
            now, before = settings.briefly(worst.settings, keys), settings.briefly(trained, keys)
            why += f" It ran with {now}, and was trained with {before}."
        why += f" {causes.why(worst)}"
        if alike := [other.name for other in learners[:-1] if other.cause == worst.cause != ""]:
            why += f" The cause is the same for {listed(alike)}."
    next_step = NextStep(worst, command, learners, trained).text()
    if broken:
        next_step = "read the errors at the end, fix them, and run the same command."
    return Conclusion(Answer(f"{finding}.", why, next_step), best, worst)


def _worst(entry: Pooled, name: str) -> str:
    success = f"{name}, succeeds in {entry['success'].text()}"
    if success_of(entry) >= GOOD:
        return f"Even the worst, {success}."
    mode = entry.commonest_failure
    return f"The worst, {success}: its failed episodes most often {mode}. {causes.why(entry)}"


def _even_the_best(entry: Pooled) -> str:
    return f"The best's failed episodes most often {entry.commonest_failure}. {causes.why(entry)}"


def _advice(advice: Advice, done: Sequence[Pooled], start: str, next_step: str) -> Conclusion:
    choice, axes = advice.choice, advised_axes(advice.grid)
    held_fixed = choice.name, choice.where(axes)
    grid = [entry for entry in done if entry.grid is advice.grid]
    tried = [entry for entry in grid if (entry.name, entry.where(axes)) == held_fixed]
    rivals = [entry for entry in tried if entry.ranked] or [choice]
    worst = min(rivals, key=success_of)
    if {entry.key for entry in rivals} <= {entry.key for entry in advice.still_tied}:
        why = f"The choice matters little: the {len(rivals)} settings tie in a paired test."
        if any((choice.minus(entry).high or 0.0) > _LITTLE for entry in rivals):
            why = (
                f"A paired test does not separate the {len(rivals)} settings, but with so few "
                "seeds and episodes they may still differ widely."
            )
    else:
        why = _worst(worst, settings.where(worst, worst.point.keys() - axes))
    if too_hard := [entry for entry in tried if entry.expert_fails]:
        where = settings.where(too_hard[0], too_hard[0].point.keys() - axes)
        if len(too_hard) > 1:
            where += " and elsewhere"
        why += f" The expert itself fails at {where}."
    why += _against(rivals, grid)
    if (choice["at_torque_limit"].value or 0.0) >= _OFTEN_SATURATED:
        why += f" {summary.saturation(choice)}"
    if advice.mostly_fails:
        why += f" {_even_the_best(choice)}"
    return Conclusion(Answer(start + summary.recommendation(advice), why, next_step), choice, worst)


def _against(entries: Sequence[Pooled], grid: Sequence[Pooled]) -> str:
    """How one learner's entries compare with the strongest other learner at the same points."""
    name, at_point = entries[0].name, {entry.where(): entry for entry in entries}
    others = [
        entry
        for entry in grid
        if entry.ranked and not entry.is_expert and entry.name != name and entry.where() in at_point
    ]
    if not others:
        return ""
    learners = group_by(others, lambda entry: entry.name).values()
    strongest = max(learners, key=lambda points: np.mean([*map(success_of, points)]))
    gaps = [at_point[entry.where()].minus(entry) for entry in strongest]
    wins = sum((gap.low or 0) > 0 for gap in gaps)
    losses = sum((gap.high or 0) < 0 for gap in gaps)
    if not (wins or losses):
        return f" {name} and {strongest[0].name} tie in all {len(gaps)} settings."
    return (
        f" {name} significantly beats {strongest[0].name} in {wins} of {len(gaps)} settings, and "
        f"loses in {losses or 'none'}."
    )


def _after(advice: Advice, command: Invocation | None, out: Path) -> str:
    choice = advice.choice
    if advice.mostly_fails:
        return f"{summary.MOSTLY_FAILS}, so {NextStep(choice, command).text()}"
    if not set(gain_axes(advice.grid)) & set(advised_axes(advice.grid)):
        return "record and run at this rate, and train with these settings."
    next_choice = f"choose the rate and the chunks with {timing(choice)}"
    if choice is advice.current:
        return f"{next_choice}."
    if summary.far_stiffer(advice):
        return summary.MAY_BUZZ
    if command and (more := wider(advice, command, out)):
        return f"the choice lies on the edge of the grid, so widen it with {more}."
    return f"record your demonstrations at these gains, then {next_choice}."


def _ahead(learner: Sequence[Pooled], other: Sequence[Pooled]) -> bool:
    """Whether a learner's mean success over the same points is significantly above another's."""
    both = [*learner, *other]
    seeds = sorted(set.intersection(*(set(entry.outcomes) for entry in both)))
    if not seeds:
        return False
    episodes = min(len(outcomes) for entry in both for outcomes in entry.outcomes.values())

    def mean_outcomes(entries: Sequence[Pooled]) -> list[Array]:
        return [
            np.mean([entry.outcomes[seed][:episodes] for entry in entries], axis=0)
            for seed in seeds
        ]

    return (paired_difference(mean_outcomes(learner), mean_outcomes(other)).low or 0) > 0


def _grid(grid: Sequence[Pooled], start: str, command: Invocation | None) -> Conclusion:
    entries = _learners(grid)
    learners = group_by(entries, lambda entry: entry.name)
    # Means are over the points that every learner has.
    shared = set.intersection(*({entry.where() for entry in group} for group in learners.values()))
    at_shared = {
        name: [entry for entry in group if entry.where() in shared]
        for name, group in learners.items()
    }
    leader = max(learners, key=lambda name: sum(map(success_of, at_shared[name])))
    best, worst = learners[leader][0], entries[-1]
    at = f" at {settings.where(best)}" if best.point else ""
    finding = f"{leader} succeeds most often{at}, in {summary.rate(best)}"
    if ties := len(tied_with_best(learners[leader])) - 1:
        finding = f"{leader} succeeds in {summary.rate(best)}{at}"
        finding += f", tied with {ties} of its other points"
    axes = list(best.point)
    if len(learners) > 1 and shared:
        tied = [name for name in at_shared if not _ahead(at_shared[leader], at_shared[name])]
        if len(tied) > 1:
            finding = f"{listed(tied)} tie in mean success, by a paired test. {finding}"
        else:
            finding = f"{leader} has the highest mean success. {finding}"
    elif len(axes) == 1 and axes[0] in summary.HORIZON_KEYS:
        slopes = [slope for _, slope in summary.exponents(entries, axes[0]).values()]
        if slopes and slopes[0].value is not None:
            finding += f". Its {summary.growth(slopes[0])}"
    next_step = f"see whether other gains change this, with {tune(best)}."
    why = _worst(worst, settings.title(worst)) if best.beats(worst) else ""
    if success_of(best) < GOOD:
        why = f"{why} {_even_the_best(best)}".strip()
        next_step = f"for the best, {NextStep(best, command).text()}"
    return Conclusion(Answer(f"{start}{finding}.", why, next_step), best, worst)
