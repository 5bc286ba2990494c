"""What a study's report opens with: what won, why the others failed, and what to try next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.measure.intervals import paired_difference
from gaingym.report.invocation import Invocation
from gaingym.report.page import Answer
from gaingym.study.report import settings, summary
from gaingym.study.report.next_commands import timing, tune, wider
from gaingym.study.statistics.advice import Advice, advised_axes, gain_axes, tied_with_best
from gaingym.study.statistics.pooling import Pooled, by_grid, group_by, is_one_setting, success_of
from gaingym.text import listed

GOOD = 0.95
"""The success from which a learner's failures need no explaining."""
_POOR_COPY = 0.15


@dataclass(frozen=True)
class Conclusion:
    """The answer, and the entries that stand for a success and for a failure."""

    answer: Answer
    best: Pooled | None = None
    worst: Pooled | None = None


def _learners(pooled: Sequence[Pooled]) -> list[Pooled]:
    """Those without the expert, unless it is alone, best first."""
    others = [one for one in pooled if not one.is_expert] or pooled
    return sorted(others, key=success_of, reverse=True)


def answer(
    pooled: Sequence[Pooled],
    advice: Sequence[Advice],
    command: Invocation | None,
    trained: Mapping[str, Any],
    out: Path,
) -> Conclusion:
    """For the results in `out` of `compare`, `sweep`, or `evaluate` of a policy `trained` so."""
    done = [one for one in pooled if one.outcomes]
    if not done:
        errors = [error for one in pooled for error in one.errors]
        why = f"The first error is: {errors[0]}" if errors else ""
        return Conclusion(Answer("No run finished.", why, "mend that, and run the same command."))
    if not (ranked := [one for one in done if one.ranked]):
        return _beyond_the_expert(done, command)
    if is_one_setting(pooled):
        return _one_setting(pooled, command, trained)
    # Grids differ in how hard they are, so the first speaks for the study.
    grid = next((one for one in by_grid(ranked) if not one[0].grid.is_current), ranked)
    several = sum(not one[0].grid.is_current for one in by_grid(pooled)) > 1
    start = f"In the grid “{grid[0].grid.title or 1}”: " * several
    if given := [one for one in advice if one.grid is grid[0].grid]:
        chosen = max(given, key=lambda one: success_of(one.choice))
        return _advice(chosen, done, start, _after(chosen, command, out))
    return _grid(grid, start, command)


def _again(command: Invocation | None, one: Pooled, **changes: Any) -> str:
    """The user's command with some settings changed, or from Python, `compare` of one entry."""
    flags = ("learners", *GAIN_KEYS)
    return (command or Invocation("compare", "", one.case, flags)).text(**changes)


def _beyond_the_expert(done: Sequence[Pooled], command: Invocation | None) -> Conclusion:
    best = _learners(done)[0]
    found = "The expert itself fails here, so these runs say nothing of learning."
    why = f"It {summary.expert_fails(best)}."
    step = "try other gains, a higher control rate or less delay."
    if (best["expert_calm_success"].value or 0.0) >= GOOD:
        step = (
            f"raise Kd, or lower the gust: {_again(command, best, gust=best.settings['gust'] / 2)}."
        )
    return Conclusion(Answer(found, why, step), best, best)


def _one_setting(
    pooled: Sequence[Pooled], command: Invocation | None, trained: Mapping[str, Any]
) -> Conclusion:
    learners = _learners([one for one in pooled if one.ranked])
    best, worst = learners[0], learners[-1]
    tied = [one.name for one in tied_with_best(learners) if one is not best]
    if len(learners) == 1:
        found = f"{best.name} succeeds in {summary.rate(best)}"
        if not best.is_expert and (expert := best["expert_success"].value) is not None:
            found += f", and the expert in {expert:.1%}"
    elif tied:
        found = f"{best.name} succeeds in {summary.rate(best)}"
        found += f", and {listed(tied)} cannot be told from it"
    else:
        found = f"{best.name} does best: it succeeds in {summary.rate(best)}"
    if broken := [one.name for one in pooled if one.errors]:
        found += f"; {listed(broken)} did not run to the end"
    failing = [one for one in learners[::-1] if success_of(one) < GOOD]
    kinds = list(group_by(failing, lambda one: (one.commonest_failure, _cause(one))).values())
    why = " ".join(_why(same[::-1], len(learners) > 1 or bool(broken)) for same in kinds[:2])
    if not failing:
        why = "Hardly a run fails, so this setting is too easy to show a weakness."
    step = "read the errors at the end, mend them, and run the same command." if broken else ""
    if failing and (keys := settings.changed(best, trained)):
        now, then = (settings.briefly(of, keys) for of in (best.settings, trained))
        why += f" It ran with {now}, and was trained with {then}."
        as_trained = _again(command, best, **{key: trained[key] for key in keys})
        step = (
            f"measure it as it was trained, with {as_trained}. If it then succeeds, train it here."
        )
    return Conclusion(Answer(f"{found}.", why, step or _remedy(worst, command)), best, worst)


def _cause(one: Pooled) -> str:
    """`drift` if a clone errs far more where it goes than where it was taught; `fit` if in both."""
    held, own = one["copy_error_held_out"].value, one["copy_error_own"].value
    if held is None or own is None or not one["labels"].value:
        return ""
    return "drift" if own >= 2 * held else "fit" if held >= _POOR_COPY else ""


def _why(same: Sequence[Pooled], named: bool) -> str:
    """Why these learners fail, which all do so in one way."""
    whose = listed([f"{one.name} ({success_of(one):.1%} success)" for one in same], 3)
    said = f"Failed runs of {whose}" if named else "Its failed runs"
    said += f" most often {same[0].commonest_failure}"
    if not (cause := _cause(same[0])):
        return f"{said}."

    def span(measure: str) -> str:
        values = sorted(one[measure].value or 0.0 for one in same)
        style = ".0%" if values[0] >= 0.1 else ".1%"
        return " to ".join(dict.fromkeys(format(value, style) for value in (values[0], values[-1])))

    said += f": the commands differ from the expert's by {span('copy_error_held_out')}"
    if cause == "fit":
        return f"{said} even along the expert's own path."
    said += f" along its path, but by {span('copy_error_own')} in the policy's own runs"
    pulls = [(one["pull_back"].high, one["expert_pull_back"].low) for one in same]
    weak = all(ours is not None and theirs and ours < theirs / 2 for ours, theirs in pulls)
    return said + ", which hardly steer back once they stray" * weak + "."


def _remedy(one: Pooled, command: Invocation | None) -> str:
    gust, cause = one.settings["gust"], _cause(one)
    if success_of(one) >= GOOD:
        harder = {"gust": 2 * gust} if gust else {"latency": one.settings["latency"] + 0.1}
        return f"find where it breaks, with {_again(command, one, **harder)}."
    if command is not None and command.command == "evaluate":
        if cause == "drift" and gust:
            size = max(gust, 2 * (one.settings["demo_gust"] or 0.0))
            return f"train it on demonstrations that recover from a gust of {size:g}."
        if cause == "fit":
            return "train it longer, or on more data."
        if gust:
            return f"see what the gust costs, with {_again(command, one, gust=0)}."
        return "it fails with no gust at all, so train it longer or on more data."
    other_gains = f"try other gains with {tune(one)}"
    if not one["labels"].value:
        return f"train it longer, or {other_gains}."
    if cause == "drift" and gust > one.settings["demo_gust"] and not one.settings["dataset"]:
        return f"{_better_data(one, command)}, or {other_gains}."
    if cause == "fit" and not one.settings["dataset"]:
        return f"make {one.name} fit its labels more closely, or try {_more_data(one, command)}."
    return f"let the expert label the learner's own runs, as DAgger does, or {other_gains}."


def _worst(one: Pooled, name: str) -> str:
    if success_of(one) >= GOOD:
        return f"Even the worst, {name}, succeeds in {one['success'].text()}."
    how = f"its failed runs most often {one.commonest_failure}"
    return f"The worst, {name}, succeeds in {one['success'].text()}: {how}."


def _advice(given: Advice, done: Sequence[Pooled], start: str, step: str) -> Conclusion:
    choice, axes = given.choice, advised_axes(given.grid)
    place = choice.name, choice.where(axes)
    grid = [one for one in done if one.grid is given.grid]
    tried = [one for one in grid if (one.name, one.where(axes)) == place]
    rivals = [one for one in tried if one.ranked] or [choice]
    worst = min(rivals, key=success_of)
    all_tie = {one.key for one in rivals} <= {one.key for one in given.still_tied}
    why = _worst(worst, settings.where(worst, worst.point.keys() - axes))
    if all_tie:
        why = f"The choice matters little: these runs cannot tell the {len(rivals)} settings apart."
    if beyond := [one for one in tried if one.expert_fails]:
        first = settings.where(beyond[0], beyond[0].point.keys() - axes)
        why += f" The expert itself fails at {first}{' and elsewhere' * (len(beyond) > 1)}."
    why += _against(rivals, grid)
    return Conclusion(Answer(start + summary.recommendation(given), why, step), choice, worst)


def _against(own: Sequence[Pooled], grid: Sequence[Pooled]) -> str:
    """How one learner's entries do against the strongest other learner in the same settings."""
    at = {one.where(): one for one in own}
    others = [one for one in grid if one.ranked and not one.is_expert and one.where() in at]
    learners = group_by((one for one in others if one.name != own[0].name), lambda one: one.name)
    if not learners:
        return ""
    theirs = max(learners.values(), key=lambda entries: np.mean([*map(success_of, entries)]))
    gaps = [at[one.where()].minus(one) for one in theirs]
    wins, losses = sum((g.low or 0) > 0 for g in gaps), sum((g.high or 0) < 0 for g in gaps)
    return (
        f" {own[0].name} measurably beats {theirs[0].name} in {wins} of {len(gaps)} settings, and "
        f"loses in {losses or 'none'}."
    )


def _after(given: Advice, command: Invocation | None, out: Path) -> str:
    choice = given.choice
    if success_of(choice) < 0.5:
        return f"most runs fail even so, and no gains mend that: {_better_data(choice, command)}."
    if not set(gain_axes(given.grid)) & set(advised_axes(given.grid)):
        return "record and run at this rate, and train with these settings."
    next_choice = f"choose the rate and the chunks with {timing(choice)}"
    if choice is given.current:
        return f"{next_choice}."
    if summary.far_stiffer(given):
        return summary.MAY_BUZZ
    if command and (more := wider(given, command, out)):
        return f"the choice lies on the edge of the grid, so widen it with {more}."
    return f"record your demonstrations at these gains, then {next_choice}."


def _better_data(one: Pooled, command: Invocation | None) -> str:
    if one.settings["dataset"] or not one["labels"].value:
        return "train it longer, or on more demonstrations"
    if (gust := one.settings["gust"]) > one.settings["demo_gust"]:
        recover = _again(command, one, demo_gust=gust)
        return f"record demonstrations that recover from gusts, with {recover}"
    return f"try {_more_data(one, command)}"


def _more_data(one: Pooled, command: Invocation | None) -> str:
    key = "label_budget" if one.settings["label_budget"] else "demos"
    return f"more data, with {_again(command, one, **{key: 3 * one.settings[key]})}"


def _ahead(own: Sequence[Pooled], other: Sequence[Pooled]) -> bool:
    """Whether one learner's mean success over the same points is measurably above another's."""
    seeds = set.intersection(*(set(entry.outcomes) for entry in (*own, *other)))
    runs = min(len(won) for entry in (*own, *other) for won in entry.outcomes.values())
    first, second = (
        [np.mean([entry.outcomes[seed][:runs] for entry in side], axis=0) for seed in sorted(seeds)]
        for side in (own, other)
    )
    return bool(seeds) and (paired_difference(first, second).low or 0) > 0


def _grid(grid: Sequence[Pooled], start: str, command: Invocation | None) -> Conclusion:
    entries = _learners(grid)
    learners = group_by(entries, lambda one: one.name)
    # Means are over the points that all of them have.
    shared = set.intersection(*({one.where() for one in own} for own in learners.values()))
    at_shared = {k: [one for one in own if one.where() in shared] for k, own in learners.items()}
    leader = max(learners, key=lambda name: sum(map(success_of, at_shared[name])))
    best, worst = learners[leader][0], entries[-1]
    at = f" at {settings.where(best)}" if best.point else ""
    found = f"{leader} succeeds most often{at}, in {summary.rate(best)}"
    if also := len(tied_with_best(learners[leader])) - 1:
        found = (
            f"{leader} succeeds in {summary.rate(best)}{at}, tied with {also} of its other points"
        )
    if len(learners) > 1 and shared:
        tied = [k for k, own in at_shared.items() if not _ahead(at_shared[leader], own)]
        lead = f"{leader} has the highest mean success"
        if len(tied) > 1:
            lead = f"{listed(tied)} tie: these runs cannot tell their mean success apart"
        found = f"{lead}. {found}"
    elif len(axes := list(best.point)) == 1 and axes[0] in summary.HORIZON_KEYS:
        slope = next((s for _, s in summary.exponents(entries, axes[0]).values()), None)
        if slope is not None and slope.value is not None:
            found += f". Its lost steps grow with the horizon by an exponent of {slope.text('.2f')}"
    step = f"see whether other gains change this, with {tune(best)}."
    if success_of(best) < GOOD and best["labels"].value:
        step = f"{_better_data(best, command)}."
    why = _worst(worst, settings.title(worst)) if (best.minus(worst).low or 0) > 0 else ""
    return Conclusion(Answer(f"{start}{found}.", why, step), best, worst)
