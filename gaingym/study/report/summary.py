"""The details of a study, in plain sentences."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from gaingym.measure.assessment import EXPERT_PASS_MARK
from gaingym.measure.copy_error import error_curve, error_line
from gaingym.measure.cost import exponent
from gaingym.measure.intervals import Estimate
from gaingym.study.report import settings
from gaingym.study.report.tables import LABELS, PRICES
from gaingym.study.statistics.advice import Advice, advised_axes
from gaingym.study.statistics.ordering import GainOrdering
from gaingym.study.statistics.pooling import Pooled, group_by, success_of
from gaingym.text import listed

HORIZON_KEYS = ("posts", "steps")
MAY_BUZZ = "a real servo may buzz at so high a P, so double P, record, and fit the twin again."
INDEX_CAVEAT = (
    "Γ × validation loss is an index, not a guarantee. The theory behind it takes errors to have "
    "no bias and no autocorrelation, and those of a trained policy have both."
)


def _label(measure: str) -> str:
    label = LABELS[measure][0]
    return label if label.startswith("Γ") else label[0].lower() + label[1:]


def rate(one: Pooled) -> str:
    """Its success, with the interval and the number of runs."""
    return f"{one['success'].text()} of {one['success'].count:,} runs"


def sample_sizes(pooled: Sequence[Pooled]) -> str:
    """What stands behind each rate."""
    runs = " or ".join(map(str, sorted({one.settings["episodes"] for one in pooled})))
    seeds = pooled[0].asked
    over = "seeds and runs" if seeds > 1 else "runs; one seed says nothing of training's luck"
    return (
        f"Each rate is of {seeds} seed{'s' * (seeds > 1)} × {runs} runs. Brackets are 95% "
        f"intervals over {over}."
    )


def error_growth(one: Pooled) -> str:
    """The line through the copy-error curve."""
    line = error_line(error_curve([seed.tally("own") for seed in one.seeds]))
    if line is None:
        return f"{one.name} has too few bins with frames to fit a line to its copy error."
    return (
        f"A line fitted to {one.name}'s copy error starts at {line.intercept:.1%}, and changes by "
        f"{100 * line.slope:+.1f} points a bandwidth (r² = {line.r_squared:.3f})."
    )


def missing(pooled: Sequence[Pooled], names: Iterable[str]) -> list[str]:
    """Why each missing figure is missing, and where the expert itself fails."""
    said = []
    for one in filter(lambda one: one.finished, pooled):
        absent = [name for name in names if one[name].value is None]
        for reason in dict.fromkeys(one[name].reason for name in absent):
            labels = "; ".join(_label(name) for name in absent if one[name].reason == reason)
            said.append(f"{one.name}, {labels}: {reason}.")
    if failing := next((one for one in pooled if one.expert_fails), None):
        said.append(f"The expert itself fails here: it {expert_fails(failing)}.")
    return said + poor_demonstrations(pooled)


def expert_fails(one: Pooled) -> str:
    """How the expert does where it fails."""
    calm, gusted = (one[name].text() for name in ("expert_calm_success", "expert_success"))
    return f"succeeds in {calm} of runs with no gust, and {gusted} under the gust"


def poor_demonstrations(pooled: Sequence[Pooled]) -> list[str]:
    """A sentence if the demonstrations often fail where the expert does not."""
    known = [one for one in pooled if one.ranked and one["demo_success"].value is not None]
    worst = min(known, key=lambda one: one["demo_success"].value or 0.0, default=None)
    if worst is None or (worst["demo_success"].high or 0.0) >= EXPERT_PASS_MARK:
        return []
    where = f" at {settings.where(worst)}" if worst.point else ""
    return [f"Only {worst['demo_success'].text()} of the demonstrations succeed{where}."]


def extremes(pooled: Sequence[Pooled]) -> list[str]:
    """Each learner's highest and lowest success in one grid."""
    said = []
    for name, points in group_by((one for one in pooled if one.ranked), lambda p: p.name).items():
        low, *_, high = sorted(points * 2, key=success_of)
        if low["success"].value == high["success"].value:
            where = " at every point" if len(points) > 1 else ""
            said.append(f"{name} succeeds in {high['success'].text()} of runs{where}.")
        else:
            said.append(
                f"{name} ranges from {low['success'].text()} at {settings.where(low)} to "
                f"{high['success'].text()} at {settings.where(high)}."
            )
    if unranked := sum(one.expert_fails for one in pooled):
        said.append(f"The expert fails in {unranked} of {len(pooled)} entries, left unranked.")
    return said + poor_demonstrations(pooled)


def exponents(pooled: Sequence[Pooled], axis: str) -> dict[str, tuple[list[Pooled], Estimate]]:
    """For each line along `axis`, its points by horizon and the slope of ln C against ln T."""
    fitted = {}
    whole = [one for one in pooled if one.ranked and len(one.finished) == one.asked]
    whole = [one for one in whole if one.seeds[0].has_expert]
    for title, line in group_by(whole, lambda one: settings.title(one, [axis])).items():
        line.sort(key=lambda one: one["steps_allowed"].value or 0)
        horizons = [int(one["steps_allowed"].value or 0) for one in line]
        lost = [[seed.arrays["steps_lost"] for seed in one.seeds] for one in line]
        fitted[title] = line, exponent(horizons, lost)
    return fitted


def ordering(found: Sequence[GainOrdering]) -> str:
    """How often the gains with the lower amplification did better."""
    distinct, agreeing = sum(one.distinct for one in found), sum(one.agreeing for one in found)
    if not distinct:
        return "No two gains differ measurably in success."
    return (
        f"Of the {distinct} pair{'s' * (distinct > 1)} of gains that differ measurably in success, "
        f"the one that amplifies errors less (the lower Γ) is the better in {agreeing}."
    )


def advised(given: Advice) -> str:
    """The learner that the advice is for, and the settings that it holds."""
    choice = given.choice
    others = settings.where(choice, advised_axes(given.grid))
    held = ", ".join(filter(None, [given.grid.title, others]))
    return f"{choice.name} ({held})" if held else choice.name


def recommendation(given: Advice, in_full: bool = False) -> str:
    """The setting to use and its success. `in_full`, it names the grid and each joint's gains."""
    choice, current, axes = given.choice, given.current, advised_axes(given.grid)
    who = advised(given) if in_full else settings.title(choice, axes)
    chosen = settings.chosen(choice, axes, in_full)
    if choice is current:
        said = f"For {who}, keep your gains, {settings.gains(choice)}"
    elif len(tied := given.still_tied) > 1:
        said = f"For {who}, {len(tied)} settings tie for the best success. Among them, "
        said += f"{chosen} is chosen for its low torque"
    else:
        said = f"For {who}, use {chosen}"
    said += f": it {_succeeds(given, choice, in_full)}"
    if current is not None and current is not choice and current.ranked:
        now = given.fresh.get(current, current)["success"].text()
        said += f", against {now} at your current {settings.gains(current)}"
    return f"{said}."


def advice(given: Advice) -> str:
    """The setting to use, how sure that is, and its price."""
    choice, said = given.choice, [recommendation(given, in_full=True)]
    prices = [
        re.sub(r"(.*) \((.*)\)", rf"\1 {value:.3g} \2", _label(name))
        for name in PRICES
        if name != "at_torque_limit" and (value := choice[name].value) is not None
    ]
    said.append(f"The price: {', '.join(prices)}.")
    if limited := choice["at_torque_limit"].value:
        share = f"{limited:.1%}" if limited >= 0.001 else "under 0.1%"
        said.append(f"A motor is at its torque limit in {share} of the steps.")
    if far_stiffer(given):
        said.append(f"Take care: {MAY_BUZZ}")
    if given.edges:
        ends = [
            f"{settings.in_words({key: choice.point[key]})} is the {end} tried"
            for key, end in given.edges.items()
        ]
        said.append(f"It lies on the edge of the grid: {listed(ends)}.")
    if np.mean(np.concatenate(list(choice.outcomes.values()))) < 0.5:
        said.append("Even so most runs fail: no setting that was tried rescues this learner.")
    return " ".join(said)


def far_stiffer(given: Advice) -> bool:
    """Whether the choice has over four times the current P."""
    if given.current is None or (now := given.current.settings.get("p_gain")) is None:
        return False
    return bool(np.max(np.divide(given.choice.settings["p_gain"], now)) > 4)


def _succeeds(given: Advice, one: Pooled, in_full: bool) -> str:
    """How one of the advice's settings does, on seeds that had no part in the choice if it can."""
    if (again := given.fresh.get(one)) is None or not again.outcomes:
        return f"succeeds in {rate(one)}, unconfirmed on fresh seeds"
    drawn = in_full and again.settings.get("servo_draw") != one.settings.get("servo_draw")
    servos = f", over {again.asked} servos that the twin leaves possible" * drawn
    return f"succeeds in {rate(again)} on fresh seeds{servos}"
