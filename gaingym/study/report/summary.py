"""The details of a study, in plain sentences."""

from collections.abc import Sequence

import numpy as np

from gaingym.measure.copy_error import error_curve, error_line
from gaingym.measure.cost import exponent
from gaingym.measure.intervals import Estimate
from gaingym.measure.measures import Measure, Shown, shown_in
from gaingym.measure.outcomes import EXPERT_PASS_MARK
from gaingym.study.report import settings
from gaingym.study.statistics.advice import Advice, advised_axes
from gaingym.study.statistics.ordering import GainOrdering
from gaingym.study.statistics.pooling import Pooled, group_by, success_of
from gaingym.text import counted, listed

HORIZON_KEYS = ("posts", "steps", "cubes")
MAY_BUZZ = "a real servo may buzz at such a high P, so double P, record, and fit the twin again."
MOSTLY_FAILS = "most episodes fail even at the chosen setting"
INDEX_CAVEAT = (
    "Γ × validation loss is an index, not a guarantee. Its theory assumes errors with no bias "
    "and no autocorrelation, and the errors of a trained policy have both."
)


def rate(entry: Pooled) -> str:
    """The entry's success rate, with its interval and the number of episodes."""
    return f"{entry['success'].text()} of {entry['success'].count:,} episodes"


def _in_a_sentence(measure: Measure) -> str:
    """The measure's label, without its capital."""
    if measure.label.startswith("Γ"):
        return measure.label
    return measure.label[0].lower() + measure.label[1:]


def sample_sizes(pooled: Sequence[Pooled]) -> str:
    """The seeds and episodes behind each rate."""
    counts = sorted({entry.settings["episodes"] for entry in pooled})
    episodes, seeds = " or ".join(map(str, counts)), pooled[0].asked
    over = "seeds and episodes"
    if seeds == 1:
        over = "episodes; one seed does not show the variance of training"
    return (
        f"Each rate is over {counted(seeds, 'seed')} × {episodes} episodes. Parentheses give 95% "
        f"intervals over {over}."
    )


def error_growth(entry: Pooled) -> str:
    """The line fitted to the action error against the distance from the data."""
    line = error_line(error_curve([seed.tally("own") for seed in entry.seeds]))
    if line is None:
        return f"{entry.name} has too few bins with frames to fit a line to its action error."
    return (
        f"A line fitted to {entry.name}'s action error starts at {line.intercept:.1%}, and changes "
        f"by {100 * line.slope:+.1f} percentage points per length scale "
        f"(r² = {line.r_squared:.3f})."
    )


def missing(pooled: Sequence[Pooled], table: Shown) -> list[str]:
    """Why each missing value of a table is missing, and whether the expert itself fails."""
    measures = [measure for measure in shown_in(table) if not measure.optional]
    sentences = []
    for entry in pooled:
        if not entry.finished:
            continue
        by_reason: dict[str, list[str]] = {}
        for measure in measures:
            estimate = entry[measure.key]
            if estimate.value is None:
                by_reason.setdefault(estimate.reason, []).append(_in_a_sentence(measure))
        for reason, labels in by_reason.items():
            sentences.append(f"Missing for {entry.name}, {'; '.join(labels)}: {reason}.")
    if failing := next((entry for entry in pooled if entry.expert_fails), None):
        sentences.append(f"The expert itself fails here: it {expert_success(failing)}.")
    return sentences + poor_demonstrations(pooled)


def expert_success(entry: Pooled) -> str:
    """The expert's success in the entry's setting, as the rest of a sentence about the expert."""
    undisturbed, gusted = entry["expert_calm_success"].text(), entry["expert_success"].text()
    return f"succeeds in {undisturbed} of undisturbed episodes, and {gusted} under the gust"


def poor_demonstrations(pooled: Sequence[Pooled]) -> list[str]:
    """A sentence if the demonstrations often fail where the expert does not."""
    known = [entry for entry in pooled if entry.ranked and entry["demo_success"].value is not None]
    worst = min(known, key=lambda entry: entry["demo_success"].value or 0.0, default=None)
    if worst is None or (worst["demo_success"].high or 0.0) >= EXPERT_PASS_MARK:
        return []
    where = f" at {settings.where(worst)}" if worst.point else ""
    return [f"Only {worst['demo_success'].text()} of the demonstrations succeed{where}."]


def extremes(pooled: Sequence[Pooled]) -> list[str]:
    """Each learner's highest and lowest success in one grid."""
    sentences = []
    ranked = [entry for entry in pooled if entry.ranked]
    for name, points in group_by(ranked, lambda entry: entry.name).items():
        points.sort(key=success_of)
        low, high = points[0], points[-1]
        if low["success"].value == high["success"].value:
            where = " at every point" if len(points) > 1 else ""
            sentences.append(f"{name} succeeds in {high['success'].text()} of episodes{where}.")
        else:
            sentences.append(
                f"{name} ranges from {low['success'].text()} at {settings.where(low)} to "
                f"{high['success'].text()} at {settings.where(high)}."
            )
    if unranked := sum(entry.expert_fails for entry in pooled):
        sentences.append(
            f"The expert fails in {unranked} of {len(pooled)} entries, which are not ranked."
        )
    return sentences + poor_demonstrations(pooled)


def exponents(pooled: Sequence[Pooled], axis: str) -> dict[str, tuple[list[Pooled], Estimate]]:
    """For each line along `axis`, its points by horizon and the slope of ln C against ln T."""
    fitted = {}
    complete = [entry for entry in pooled if entry.ranked and len(entry.finished) == entry.asked]
    complete = [entry for entry in complete if entry.seeds[0].has_expert]
    for title, line in group_by(complete, lambda entry: settings.title(entry, [axis])).items():
        line.sort(key=lambda entry: entry["steps_allowed"].value or 0)
        horizons = [int(entry["steps_allowed"].value or 0) for entry in line]
        lost = [[seed.arrays["steps_lost"] for seed in entry.seeds] for entry in line]
        fitted[title] = line, exponent(horizons, lost)
    return fitted


def ordering(orderings: Sequence[GainOrdering]) -> str:
    """How often the gains with the lower amplification did better."""
    distinct = sum(group.distinct for group in orderings)
    agreeing = sum(group.agreeing for group in orderings)
    if not distinct:
        return "No two gains differ significantly in success."
    return (
        f"Of the {counted(distinct, 'pair')} of gains that differ significantly in success, the "
        f"gains that amplify errors less (the lower Γ) do better in {agreeing}."
    )


def growth(slope: Estimate) -> str:
    """How the steps lost grow with the horizon, as the rest of a sentence."""
    return f"lost steps grow with the horizon by an exponent of {slope.text('.2f')}"


def advised(advice: Advice) -> str:
    """The learner that the advice is for, and the settings that are held fixed."""
    choice = advice.choice
    others = settings.where(choice, advised_axes(advice.grid))
    held = ", ".join(part for part in (advice.grid.title, others) if part)
    return f"{choice.name} ({held})" if held else choice.name


def recommendation(advice: Advice, in_full: bool = False) -> str:
    """The setting to use and its success. `in_full` adds the grid and the per-joint gains."""
    choice, current, axes = advice.choice, advice.current, advised_axes(advice.grid)
    who = advised(advice) if in_full else settings.title(choice, axes)
    chosen = settings.chosen(choice, axes, in_full)
    if advice.always_fails:
        return f"For {who}, no setting succeeds in any episode, so none is recommended."
    if choice is current:
        sentence = f"For {who}, keep your gains, {settings.gains(choice)}"
    elif len(tied := advice.still_tied) > 1:
        sentence = f"For {who}, {len(tied)} settings tie for the best success. Among them, "
        reason = "low torque" if advice.has_lowest_torque else "measured success"
        sentence += f"{chosen} is chosen for its {reason}"
    else:
        sentence = f"For {who}, use {chosen}"
    sentence += f": it {_succeeds(advice, choice, in_full)}"
    if current is not None and current is not choice and current.ranked:
        now = advice.fresh.get(current, current)["success"].text()
        sentence += f", against {now} at your current {settings.gains(current)}"
    return f"{sentence}."


def advice(advice: Advice) -> str:
    """The setting to use, its control effort, and any caveats."""
    choice = advice.choice
    sentences = [recommendation(advice, in_full=True)]
    if advice.always_fails:
        return sentences[0]
    efforts = [
        f"{_in_a_sentence(measure)} {value:{measure.style}} {measure.unit}".strip()
        for measure in shown_in(Shown.EFFORT)
        if measure.key != "at_torque_limit" and (value := choice[measure.key].value) is not None
    ]
    sentences.append(f"Control effort: {', '.join(efforts)}.")
    if choice["at_torque_limit"].value:
        sentences.append(saturation(choice))
    if far_stiffer(advice):
        sentences.append(f"Caution: {MAY_BUZZ}")
    if advice.edges:
        ends = [
            f"{settings.in_words({key: choice.point[key]})} is the {end} tried"
            for key, end in advice.edges.items()
        ]
        sentences.append(f"The choice lies on the edge of the grid: {listed(ends)}.")
    if advice.mostly_fails:
        sentences.append(f"However, {MOSTLY_FAILS}.")
    return " ".join(sentences)


def saturation(entry: Pooled) -> str:
    """How often a motor is at its torque limit."""
    limited = entry["at_torque_limit"].value or 0.0
    share = f"{limited:.1%}" if limited >= 0.001 else "under 0.1%"
    return f"At {settings.gains(entry)}, a motor is at its torque limit in {share} of the steps."


def far_stiffer(advice: Advice) -> bool:
    """Whether the choice has over four times the current P."""
    if advice.current is None or (now := advice.current.settings.get("p_gain")) is None:
        return False
    return bool(np.max(np.divide(advice.choice.settings["p_gain"], now)) > 4)


def _succeeds(advice: Advice, entry: Pooled, in_full: bool) -> str:
    """The success of one of the advice's settings, on fresh seeds if it was run on any."""
    fresh = advice.fresh.get(entry)
    if fresh is None or not fresh.outcomes:
        return f"succeeds in {rate(entry)}, unconfirmed on fresh seeds"
    text = f"succeeds in {rate(fresh)} on fresh seeds"
    if in_full and fresh.settings.get("servo_draw") != entry.settings.get("servo_draw"):
        text += f", over {counted(fresh.asked, 'posterior sample')} of the twin's parameters"
    return text
