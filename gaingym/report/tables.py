"""Tables of text, for the page and the terminal. Each function gives a header and rows."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from gaingym.analysis.advice import Advice
from gaingym.analysis.ordering import Ordering
from gaingym.analysis.pooling import Pooled, group_by, shown
from gaingym.analysis.scoring import Score
from gaingym.control.gains import GAIN_KEYS
from gaingym.measure.assessment import FAILURES, GROUPS
from gaingym.measure.copy_error import copy_error
from gaingym.measure.distance import BINS, share
from gaingym.measure.intervals import Estimate
from gaingym.measure.jumps import JUMPS
from gaingym.measure.pull_back import pull_back

Table = tuple[list[str], list[list[str]]]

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
    "target_step": ("Its step within a chunk (rad)", ".3g"),
    "jump_torque": ("Torque step at a hand-over (N·m)", ".3g"),
    "lag": ("Lag (s)", ".3g"),
    "contact_force": ("Peak contact force (N)", ".3g"),
    **{name: (name.replace("_", " ").capitalize(), ".1%") for name in FAILURES},
}
OF_SOME_TASKS = (*FAILURES, "contact_force", *JUMPS)
"""Left out of a table where the task or the policy has no such thing."""
BRIEF = [name for name in list(LABELS)[:13] if name not in ("hazard", "loop_gain")]
PRICES = ("peak_torque", "at_torque_limit", "torque_jitter", "lag", "contact_force")
GROUP_NAMES = dict(zip(GROUPS, ("held-out expert", "expert under gust", "own"), strict=True))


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


def side_by_side(pooled: Sequence[Pooled], brief: bool = False) -> Table:
    """Measures down, learners across."""
    names = _present(pooled, [*BRIEF, *OF_SOME_TASKS] if brief else list(LABELS))
    rows = [[LABELS[name][0], *(cell(one, name, True) for one in pooled)] for name in names]
    return ["", *(one.name for one in pooled)], rows


def by_point(pooled: Sequence[Pooled], brief: bool = False) -> Table:
    """A row for each point and learner of one grid."""
    names = ["success", "forecast_success", "steps_lost", "labels"]
    if not brief:
        names += ["copy_error_held_out", "copy_error_own", "beyond_one_bandwidth", "pull_back"]
    names = [*names[:2], *_present(pooled, JUMPS), *names[2:]]
    if all(one["forecast_success"].value is None for one in pooled):
        names.remove("forecast_success")
    rows = [
        [
            *map(shown, one.point.values()),
            one.name,
            *(cell(one, n, not brief) for n in names),
            _note(one),
        ]
        for one in pooled
    ]
    return [*pooled[0].point, "Learner", *(LABELS[name][0] for name in names), "Note"], rows


def _note(one: Pooled) -> str:
    if len(one.finished) < one.asked:
        return f"{one.asked - len(one.finished)} of {one.asked} seeds failed"
    if one.expert_fails:
        return "the expert fails here; not ranked"
    if not one.outcomes:
        return "screened out"
    cut = [k for k in ("chunk", "execute") if one.point.get(k, one.settings[k]) != one.settings[k]]
    return ", ".join(f"ran with {key} {one.settings[key]}" for key in cut)


def differences(pooled: Sequence[Pooled]) -> Table:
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
    return [*pooled[0].point, "Learners", "Difference in success", "Pairs of runs", "Labels"], rows


def by_distance(one: Pooled) -> Table:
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


def advice(given: Advice) -> Table:
    """The current gains, the settings that tie with the best, and their price."""
    settings = list(dict.fromkeys(filter(None, [given.current, *given.tied])))
    prices, rows = _present(settings, PRICES), []
    for one in settings:
        again = given.fresh.get(one)
        verdict = "chosen" if one is given.choice else "worse"
        if (
            one is not given.choice
            and one in given.tied
            and (again is None or one in given.confirmed)
        ):
            verdict = "ties"
        verdict = "the expert fails" if one.expert_fails else verdict
        costs = [Estimate(one[name].value).text(LABELS[name][1]) for name in prices]
        title = f"current: {gains_in_words(one)}" if one is given.current else one.where()
        fresh = "not run" if again is None else cell(again, "success")
        rows.append([title, cell(one, "success"), fresh, verdict, *costs])
    header = ["Setting", "Success", "On fresh seeds", "Verdict"]
    return [*header, *(LABELS[name][0] for name in prices)], rows


def gains_in_words(one: Pooled) -> str:
    """The gains that it ran with, in its servo's own units."""
    settings = one.settings
    if settings.get("p_gain") is not None:
        return f"P = {shown([float(p) for p in settings['p_gain']])}"
    if settings["kp"] is None or settings["kd"] is None:
        return "the arm's own"
    kp, kd = ([float(f"{gain:.4g}") for gain in settings[key]] for key in ("kp", "kd"))
    return f"Kp {shown(kp)} and Kd {shown(kd)}"


def orderings(found: Sequence[Ordering]) -> Table:
    """Gains from the lowest Γ to the highest, with their success."""
    rows = []
    for ordering in found:
        first = ordering.by_amplification[0]
        held = ", ".join(filter(None, [first.name, first.where(without=GAIN_KEYS)]))
        others = [key for key in first.point if key not in GAIN_KEYS]
        lines = [
            (one.where(others), cell(one, "amplification"), cell(one, "success"))
            for one in ordering.by_amplification
        ]
        columns = ("\n".join(column) for column in zip(*lines, strict=True))
        rows.append([held, *columns, f"{ordering.agreeing} of {ordering.distinct}"])
    return ["", "Gains", "Γ", "Success", "Pairs that Γ orders rightly"], rows


def predictors(scores: Mapping[str, Score]) -> Table:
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
