"""Tables of text, for the page and the terminal. Each function gives a header and rows."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from gaingym.control.gains import GAIN_KEYS
from gaingym.measure.copy_error import copy_error
from gaingym.measure.distance import BINS, share
from gaingym.measure.intervals import Estimate
from gaingym.measure.measures import MEASURES, Measure, Shown, shown_in
from gaingym.measure.outcomes import GROUPS
from gaingym.measure.pull_back import implied_spread, pull_back, step_noise
from gaingym.report.page import TextTable
from gaingym.study.report import settings
from gaingym.study.statistics.advice import Advice, advised_axes
from gaingym.study.statistics.ordering import GainOrdering
from gaingym.study.statistics.pooling import Pooled, group_by, success_of
from gaingym.study.statistics.predictors import PREDICTORS, Score
from gaingym.text import shown

_WIDE_GAP = 0.1  # in success
GROUP_NAMES = {"held_out": "held-out expert", "expert": "expert under gusts", "own": "on-policy"}


def cell(entry: Pooled, key: str, stacked: bool = False) -> str:
    """A measure with its interval, which goes on a second line if `stacked`."""
    estimate = entry[key]
    text = estimate.text(MEASURES[key].style)
    if key == "pull_back" and estimate.value is not None:
        separator = "\n" if stacked else ", "
        text += f"{separator}{estimate.count:,} steps"
    return text.replace(" (", "\n(") if stacked else text


def is_chunked(pooled: Sequence[Pooled]) -> bool:
    """Whether any entry predicts more than one command at a time."""
    return any((entry.settings["chunk"] or 1) > 1 for entry in pooled)


def _present(pooled: Sequence[Pooled], table: Shown) -> list[Measure]:
    """The measures of a table, without the optional ones that do not apply to these entries."""
    present = []
    for measure in shown_in(table):
        if Shown.CHUNKS in measure.shown and not is_chunked(pooled):
            continue
        if not measure.optional or _has_a_value(pooled, measure):
            present.append(measure)
    return present


def _has_a_value(pooled: Sequence[Pooled], measure: Measure) -> bool:
    return any(entry[measure.key].value is not None for entry in pooled)


def side_by_side(pooled: Sequence[Pooled], table: Shown) -> TextTable:
    """A row for each measure of `Shown.PAGE` or `Shown.TERMINAL`, and a column for each learner."""
    details = {
        "forecast_success": ("Failure that the forecast expects", _expected_failure),
        "loop_gain": ("Spread that this implies (length scales)", _spread),
    }
    rows = []
    for measure in _present(pooled, table):
        title = measure.title
        if table is Shown.TERMINAL and measure.hint:
            title += f"\n({measure.hint})"
        rows.append([title, *(cell(entry, measure.key, stacked=True) for entry in pooled)])
        if measure.key == "success":
            rows.append(["How it fails", *map(how_it_fails, pooled)])
            if any(entry.cause for entry in pooled):
                rows.append(["Cause", *(entry.cause for entry in pooled)])
        if table is Shown.PAGE and measure.key in details:
            title, describe = details[measure.key]
            texts = [describe(entry) if entry.outcomes else "" for entry in pooled]
            if any(texts):
                rows.append([title, *texts])
    return ["", *(entry.name for entry in pooled)], rows


def _expected_failure(entry: Pooled) -> str:
    if entry["forecast_success"].value is None:
        return ""
    worst = min(entry.seeds, key=lambda seed: float(seed.numbers["forecast_success"]))
    if float(worst.numbers["forecast_success"]) > 0.95 or not worst.arrays["forecast_where"].size:
        return ""
    place = f"near {worst.arrays['forecast_where'][0]:.2f} on the axis “{worst.arrays['axes'][0]}”"
    return f"{worst.failure}, {place}" if worst.failure else place


def _spread(entry: Pooled) -> str:
    if (gain := entry["loop_gain"].value) is None:
        return ""
    noise = step_noise([seed.tally("own") for seed in entry.seeds])
    spread = implied_spread(gain, noise, int(entry["steps_allowed"].value or 0))
    return f"{spread:.2g}" if spread < 10 else "more than 10"


def how_it_fails(entry: Pooled) -> str:
    """The entry's most frequent failure modes, or why it has no episodes."""
    parts = []
    if entry.errors:
        parts.append(
            f"{len(entry.errors)} of {entry.asked} seeds did not run: {entry.errors[0][:200]}"
        )
    elif not entry.outcomes:
        parts.append("screened out")
    if entry.expert_fails:
        parts.append("not ranked, as the expert fails here")
    if failures := entry.failures:
        ways = [f"{count:,} {way}" for way, count in failures.most_common(2)]
        if rest := sum(count for _, count in failures.most_common()[2:]):
            ways.append(f"{rest:,} fail in other ways")
        parts.append(f"of {entry['success'].count:,} runs, {', and '.join(ways)}")
    return "; ".join(parts)


def by_point(pooled: Sequence[Pooled], table: Shown = Shown.GRID) -> TextTable:
    """A row for each point and learner of one grid, with the measures of `table`."""
    header = [*_axes(pooled), "Learner"]
    rows = [[*(_as_it_ran(entry, key) for key in entry.point), entry.name] for entry in pooled]
    for measure in shown_in(table):
        is_success = measure.key == "success"
        if table is Shown.GRID and not is_success and not _has_a_value(pooled, measure):
            continue
        header.append(measure.title)
        if is_success:
            header += ["How it fails", "Cause"]
        for row, entry in zip(rows, pooled, strict=True):
            row.append(cell(entry, measure.key, stacked=True))
            if is_success:
                row += [how_it_fails(entry), entry.cause]
    return header, rows


def _axes(pooled: Sequence[Pooled]) -> list[str]:
    titles = [settings.heading(key, pooled) for key in pooled[0].point]
    return [title[:1].upper() + title[1:] for title in titles]


def _as_it_ran(entry: Pooled, key: str) -> str:
    """An axis's value, and for a chunk that was cut short, the length that ran."""
    text = shown(entry.point[key])
    if key in ("chunk", "execute") and entry.finished and entry.point[key] != entry.settings[key]:
        text += f" (ran {entry.settings[key]})"
    return text


def differences(pooled: Sequence[Pooled]) -> TextTable:
    """Paired differences between the learners at each point of one grid."""
    rows = []
    learners = [entry for entry in pooled if entry.ranked and not entry.is_expert]
    for rivals in group_by(learners, lambda entry: entry.where()).values():
        for first, second in combinations(rivals, 2):
            gap = second.minus(first)
            spent = f"{cell(second, 'labels')} and {cell(first, 'labels')}"
            pair = f"{second.name} − {first.name}"
            rows.append(
                [*map(shown, first.point.values()), pair, gap.text("+.1%"), f"{gap.count:,}", spent]
            )
    return [*_axes(pooled), "Learners", "Difference in success", "Paired episodes", "Labels"], rows


def by_distance(entry: Pooled) -> TextTable:
    """The share of frames, the action error and the pull-back in each bin of distance."""
    tallies = {group: [seed.tally(group) for seed in entry.seeds] for group in GROUPS}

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
    errors = ["Action error: on-policy", "Pull-back: expert", "Pull-back: on-policy"]
    return ["Distance (length scales)", *shares, *errors], rows


def choices(all_advice: Sequence[Advice]) -> TextTable:
    """A row for each piece of advice: the chosen setting and its success."""
    rows = []
    for advice in all_advice:
        choice, axes = advice.choice, advised_axes(advice.grid)
        learner = settings.title(choice, axes)
        if advice.grid.title:
            learner = f"{advice.grid.title}: {learner}"
        rows.append([learner, settings.chosen(choice, axes), *_both_rounds(advice, choice)])
    return ["For", "Use", "Success", "On fresh seeds"], rows


def advice(advice: Advice) -> TextTable:
    """The current gains and the settings that tie with the best, with their control effort."""
    entries = list(dict.fromkeys(filter(None, [advice.current, *advice.tied])))
    efforts, rows = _present(entries, Shown.EFFORT), []
    for entry in entries:
        title = settings.where(entry)
        if entry is advice.current:
            title = f"current: {settings.gains(entry)}"
        values = [Estimate(entry[measure.key].value).text(measure.style) for measure in efforts]
        rows.append([title, _verdict(advice, entry), *_both_rounds(advice, entry), *values])
    header = ["Setting", "Verdict", "Success", "On fresh seeds"]
    return [*header, *(measure.title for measure in efforts)], rows


def _both_rounds(advice: Advice, entry: Pooled) -> list[str]:
    """The entry's success on the study's seeds, and on fresh seeds."""
    fresh = advice.fresh.get(entry)
    on_fresh_seeds = "not run" if fresh is None else cell(fresh, "success", stacked=True)
    return [cell(entry, "success", stacked=True), on_fresh_seeds]


def _verdict(advice: Advice, entry: Pooled) -> str:
    if entry.expert_fails:
        return "the expert fails"
    if entry is advice.choice:
        return "chosen"
    if entry in advice.fresh and advice.fresh[entry].expert_fails:
        return "the expert fails on fresh seeds"
    if entry not in advice.still_tied:
        return "worse"
    # In a small sample, even a large gap can pass the test as a tie.
    gap = success_of(advice.choice) - success_of(entry)
    return "ties" if gap <= _WIDE_GAP else "unclear: too few seeds or episodes"


def orderings(groups: Sequence[GainOrdering]) -> TextTable:
    """Gains from the lowest Γ to the highest, with their success."""
    rows = []
    for ordering in groups:
        first = ordering.by_amplification[0]
        others = [key for key in first.point if key not in GAIN_KEYS]
        block = []
        for entry in ordering.by_amplification:
            measures = [cell(entry, "amplification"), cell(entry, "success")]
            block.append(["", settings.where(entry, others), *measures, ""])
        block[0][0] = settings.title(first, GAIN_KEYS)
        block[0][-1] = f"{ordering.agreeing} of {ordering.distinct}"
        rows += block
    return ["", "Gains", "Γ", "Success", "Pairs that Γ orders correctly"], rows


def predictors(scores: Mapping[str, Score]) -> TextTable:
    """How well each predictor ranks the measured success."""

    def value_or_reason(estimate: Estimate, style: str) -> str:
        return estimate.text(style) if estimate.value is not None else f"none: {estimate.reason}"

    rows = [
        [
            PREDICTORS[key].title,
            value_or_reason(score.correlation, ".2f"),
            value_or_reason(score.error, ".3f"),
            score.given.text(".0%"),
            f"{score.given.count:,}",
        ]
        for key, score in scores.items()
    ]
    header = ["Predictor", "Rank correlation", "Mean absolute error", "Available for", "Policies"]
    return header, rows
