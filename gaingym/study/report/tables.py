"""Tables of text, for the page and the terminal. Each function gives a header and rows."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from gaingym.control.gains import GAIN_KEYS
from gaingym.measure.assessment import FAILURES, GROUPS
from gaingym.measure.copy_error import copy_error
from gaingym.measure.distance import BINS, share
from gaingym.measure.intervals import Estimate
from gaingym.measure.jumps import JUMPS
from gaingym.measure.pull_back import implied_spread, pull_back, step_noise
from gaingym.report.page import TextTable
from gaingym.study.report import settings
from gaingym.study.statistics.advice import Advice, advised_axes
from gaingym.study.statistics.ordering import GainOrdering
from gaingym.study.statistics.pooling import Pooled, group_by, success_of
from gaingym.study.statistics.predictors import Score
from gaingym.text import shown

_WIDE_GAP = 0.1  # in success
LABELS = {
    "success": ("Success", ".1%"),
    "forecast_success": ("Forecast of success", ".1%"),
    "steps_lost": ("Steps lost", ".1f"),
    "hazard": ("Hazard a step", ".2e"),
    "copy_error_held_out": ("Copy error, held-out frames", ".1%"),
    "copy_error_own": ("Copy error, own frames", ".1%"),
    "beyond_one_bandwidth": ("Own frames beyond one bandwidth", ".1%"),
    "pull_back": ("Pull-back a step", ".1%"),
    "loop_gain": ("Loop gain", ".3f"),
    "labels": ("Expert labels", ",.0f"),
    "val_loss": ("Validation loss", ".2e"),
    "amplification": ("Amplification Γ", ".3g"),
    "amplified_loss": ("Γ × loss (an index)", ".2e"),
    "error_bias": ("Bias of own errors, over their RMS", ".2f"),
    "error_autocorrelation": ("Their autocorrelation at one step", ".2f"),
    "peak_torque": ("Peak torque (N·m)", ".3g"),
    "torque_jitter": ("Torque jitter (N·m)", ".3g"),
    "at_torque_limit": ("Steps at the torque limit", ".1%"),
    "target_jump": ("Jump in the target at a hand-over (rad)", ".3g"),
    "target_step": ("Step in the target within a chunk (rad)", ".3g"),
    "jump_torque": ("Torque step at a hand-over (N·m)", ".3g"),
    "lag": ("Lag (s)", ".3g"),
    "contact_force": ("Peak contact force (N)", ".3g"),
    **{name: (name.replace("_", " ").capitalize(), ".1%") for name in FAILURES},
}
OF_SOME_TASKS = (*FAILURES, "contact_force", *JUMPS)
"""Left out of a table where the task or the policy has no such thing."""
STRAYING = ("copy_error_held_out", "copy_error_own", "beyond_one_bandwidth", "pull_back")
BRIEF = ("success", "forecast_success", "steps_lost", *STRAYING, "labels")
PRICES = ("peak_torque", "at_torque_limit", "torque_jitter", "lag", "contact_force")
GROUP_NAMES = dict(zip(GROUPS, ("held-out expert", "gusted expert", "own"), strict=True))


def cell(one: Pooled, name: str, stacked: bool = False) -> str:
    """A measure with its interval, and for pull-back its count of steps."""
    estimate = one[name]
    text = estimate.text(LABELS[name][1])
    if name == "pull_back" and estimate.value is not None:
        text += f"\n{estimate.count:,} steps" if stacked else f", {estimate.count:,} steps"
    return text.replace(" (", "\n(") if stacked else text


def is_chunked(pooled: Sequence[Pooled]) -> bool:
    """Whether any of them gives more than one command at a time."""
    return any((one.settings["chunk"] or 1) > 1 for one in pooled)


def _present(pooled: Sequence[Pooled], names: Sequence[str]) -> list[str]:
    had = {name for name in OF_SOME_TASKS if any(one[name].value is not None for one in pooled)}
    had -= set() if is_chunked(pooled) else set(JUMPS)
    return [name for name in names if name in had or name not in OF_SOME_TASKS]


def side_by_side(pooled: Sequence[Pooled], brief: bool = False) -> TextTable:
    """Measures down, learners across."""
    names = _present(pooled, [*BRIEF, *OF_SOME_TASKS] if brief else list(LABELS))
    rows = [[LABELS[name][0], *(cell(one, name, True) for one in pooled)] for name in names]
    rows.insert(1, ["How it fails", *map(how_it_fails, pooled)])
    if not brief:
        for after, title, describe in (
            ("Forecast of success", "Failure that it expects", _expected_failure),
            ("Loop gain", "Spread that this leads to (bandwidths)", _spread),
        ):
            if any(texts := [describe(one) if one.outcomes else "" for one in pooled]):
                rows.insert([row[0] for row in rows].index(after) + 1, [title, *texts])
    return ["", *(one.name for one in pooled)], rows


def _expected_failure(one: Pooled) -> str:
    if one["forecast_success"].value is None:
        return ""
    worst = min(one.seeds, key=lambda seed: float(seed.numbers["forecast_success"]))
    if float(worst.numbers["forecast_success"]) > 0.95 or not worst.arrays["forecast_where"].size:
        return ""
    place = f"{worst.arrays['forecast_where'][0]:.2f} on the axis “{worst.arrays['axes'][0]}”"
    return f"{worst.failure}, near {place}".removeprefix(", ")


def _spread(one: Pooled) -> str:
    if (gain := one["loop_gain"].value) is None:
        return ""
    noise = step_noise([seed.tally("own") for seed in one.seeds])
    spread = implied_spread(gain, noise, int(one["steps_allowed"].value or 0))
    return f"{spread:.2g}" if spread < 10 else "more than 10"


def how_it_fails(one: Pooled) -> str:
    """The commonest ways in which its runs fail, or why it has none."""
    said = []
    if one.errors:
        said.append(f"{len(one.errors)} of {one.asked} seeds did not run: {one.errors[0][:200]}")
    elif not one.outcomes:
        said.append("screened out")
    if one.expert_fails:
        said.append("not ranked, as the expert fails here")
    if failures := one.failures:
        ways = [f"{count:,} {how}" for how, count in failures.most_common(2)]
        if rest := sum(count for _, count in failures.most_common()[2:]):
            ways.append(f"{rest:,} fail in other ways")
        said.append(f"of {one['success'].count:,} runs, {', and '.join(ways)}")
    return "; ".join(said)


def by_point(pooled: Sequence[Pooled], names: Sequence[str] = ()) -> TextTable:
    """A row for each point and learner of one grid: these measures, or else how it does."""
    rest = names or [
        name
        for name in ("forecast_success", "steps_lost", "labels")
        if any(one[name].value is not None for one in pooled)
    ]
    rows = [
        [
            *(_as_it_ran(one, key) for key in one.point),
            one.name,
            *([] if names else [cell(one, "success", True), how_it_fails(one)]),
            *(cell(one, name, True) for name in rest),
        ]
        for one in pooled
    ]
    outcome = [] if names else ["Success", "How it fails"]
    return [*_axes(pooled), "Learner", *outcome, *(LABELS[name][0] for name in rest)], rows


def _axes(pooled: Sequence[Pooled]) -> list[str]:
    titles = [settings.heading(key, pooled) for key in pooled[0].point]
    return [title[:1].upper() + title[1:] for title in titles]


def _as_it_ran(one: Pooled, key: str) -> str:
    cut = key in ("chunk", "execute") and one.finished and one.point[key] != one.settings[key]
    return shown(one.point[key]) + (f" (ran {one.settings[key]})" if cut else "")


def differences(pooled: Sequence[Pooled]) -> TextTable:
    """Paired differences between the learners at each point of one grid."""
    rows = []
    learners = [one for one in pooled if one.ranked and not one.is_expert]
    for rivals in group_by(learners, lambda one: one.where()).values():
        for first, second in combinations(rivals, 2):
            gap = second.minus(first)
            spent = f"{cell(second, 'labels')} and {cell(first, 'labels')}"
            pair = f"{second.name} − {first.name}"
            rows.append(
                [*map(shown, first.point.values()), pair, gap.text("+.1%"), f"{gap.count:,}", spent]
            )
    return [*_axes(pooled), "Learners", "Difference in success", "Pairs of runs", "Labels"], rows


def by_distance(one: Pooled) -> TextTable:
    """Shares of frames, copy error and pull-back in each bin of distance."""
    tallies = {group: [seed.tally(group) for seed in one.seeds] for group in GROUPS}

    def counted(estimate: Estimate) -> str:
        return f"{estimate.text()}\nn = {estimate.count:,}".replace(" (", "\n(")

    rows = [
        [
            name,
            *(counted(share(tallies[group], bin)) for group in GROUPS),
            counted(copy_error(tallies["own"], bin)),
            *(counted(pull_back(tallies[group], bin)) for group in ("expert", "own")),
        ]
        for bin, name in enumerate(BINS)
    ]
    shares = [f"Frames: {name}" for name in GROUP_NAMES.values()]
    return ["Bandwidths", *shares, "Copy error: own", "Pull-back: expert", "Pull-back: own"], rows


def choices(advice: Sequence[Advice]) -> TextTable:
    """One row for each piece of advice."""
    rows = []
    for given in advice:
        choice, axes = given.choice, advised_axes(given.grid)
        held = ": ".join(filter(None, [given.grid.title, settings.title(choice, axes)]))
        rows.append([held, settings.chosen(choice, axes), *_both_rounds(given, choice)])
    return ["For", "Use", "Success", "On fresh seeds"], rows


def advice(given: Advice) -> TextTable:
    """The current gains, the settings that tie with the best, and their price."""
    entries = list(dict.fromkeys(filter(None, [given.current, *given.tied])))
    prices, rows = _present(entries, PRICES), []
    for one in entries:
        costs = [Estimate(one[name].value).text(LABELS[name][1]) for name in prices]
        title = f"current: {settings.gains(one)}" if one is given.current else settings.where(one)
        rows.append([title, _verdict(given, one), *_both_rounds(given, one), *costs])
    header = ["Setting", "Verdict", "Success", "On fresh seeds"]
    return [*header, *(LABELS[name][0] for name in prices)], rows


def _both_rounds(given: Advice, one: Pooled) -> list[str]:
    """Its success, and that on fresh seeds."""
    again = given.fresh.get(one)
    return [
        cell(one, "success", True),
        "not run" if again is None else cell(again, "success", True),
    ]


def _verdict(given: Advice, one: Pooled) -> str:
    if one.expert_fails:
        return "the expert fails"
    if one is given.choice:
        return "chosen"
    if one not in given.still_tied:
        return "worse"
    # Seeds that disagree widely leave even a large gap untested.
    gap = success_of(given.choice) - success_of(one)
    return "ties" if gap <= _WIDE_GAP else "unclear: its seeds disagree"


def orderings(found: Sequence[GainOrdering]) -> TextTable:
    """Gains from the lowest Γ to the highest, with their success."""
    rows = []
    for ordering in found:
        first = ordering.by_amplification[0]
        others = [key for key in first.point if key not in GAIN_KEYS]
        block = [
            ["", settings.where(one, others), cell(one, "amplification"), cell(one, "success"), ""]
            for one in ordering.by_amplification
        ]
        block[0][0] = settings.title(first, GAIN_KEYS)
        block[0][-1] = f"{ordering.agreeing} of {ordering.distinct}"
        rows += block
    return ["", "Gains", "Γ", "Success", "Pairs that Γ orders rightly"], rows


def predictors(scores: Mapping[str, Score]) -> TextTable:
    """How well each predictor ranks the measured success."""

    def said(estimate: Estimate, style: str) -> str:
        return estimate.text(style) if estimate.value is not None else f"none: {estimate.reason}"

    rows = [
        [
            one.title,
            said(one.correlation, ".2f"),
            said(one.error, ".3f"),
            one.given.text(".0%"),
            f"{one.given.count:,}",
        ]
        for one in scores.values()
    ]
    header = ["Predictor", "Rank correlation", "Mean absolute error", "Gave a number", "Policies"]
    return header, rows
