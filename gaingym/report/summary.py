"""What the numbers say, in plain sentences."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gaingym.analysis.advice import Advice, advised_axes
from gaingym.analysis.ordering import Ordering
from gaingym.analysis.pooling import Pooled, describe, group_by
from gaingym.analysis.scoring import Score
from gaingym.measure.assessment import EXPERT_PASS_MARK
from gaingym.measure.copy_error import error_curve, error_line
from gaingym.measure.pull_back import implied_spread, step_noise
from gaingym.report.tables import LABELS, PRICES, gains_in_words

_SWITCHED_OFF = {
    "fixed_horizon": False,
    "gravity_compensation": True,
    "observation": "state",
    "sensor_noise": 0,
    "latency": 0,
    "history": 1,
    "operator": "scripted",
    "either_side": False,
}
_KINDS = {
    "flow": "a flow-matching policy of chunks",
    "bc": "a regression network",
    "kernel": "a nearest-neighbour clone",
}
_GUST_UNITS = {"torque": " N·m", "velocity": " rad/s", "wind": " N", "action": ""}


def _label(measure: str) -> str:
    label = LABELS[measure][0]
    return label if label.startswith("Γ") else label[0].lower() + label[1:]


def setting(one: Pooled) -> str:
    """The environment of a finished entry."""
    s = one.settings
    gust = f"a {s['gust_kind']} gust of {s['gust']:g}{_GUST_UNITS[s['gust_kind']]}"
    posts = f" with {s['posts']} post{'s' * (s['posts'] > 1)}" if s["posts"] else ""
    delay = f" and {s['delay']:g} s of delay" if s["delay"] else ""
    return (
        f"The task is {s['task']}{posts} on {s['arm']}, at {gains_in_words(one)}, in "
        f"{s['action_mode']} mode at {s['control_hz']:g} Hz{delay}, under "
        f"{gust if s['gust'] else 'no gust'}. "
        f"A run may take {one['steps_allowed'].value:.0f} steps."
    )


def held(pooled: Sequence[Pooled]) -> str:
    """The settings that ran, as far as they are the same for all entries or all of a learner's."""

    def shared(entries: Sequence[Pooled]) -> dict[str, Any]:
        ran = [_in_use(one.settings) for one in entries]
        return {k: v for k, v in ran[0].items() if all(other.get(k) == v for other in ran)}

    everyone = shared(pooled)
    said = [f"Settings: {describe(everyone)}."]
    for name, entries in group_by(pooled, lambda one: one.name).items():
        if own := {k: v for k, v in shared(entries).items() if k not in everyone}:
            said.append(f"For {name}: {describe(own)}.")
    return " ".join(said)


def _in_use(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, less those that played no part or are switched off."""
    idle = {"episodes", *(["demos"] if settings["label_budget"] else [])}
    idle |= {"kp"} if settings["action_mode"] == "velocity" else set()
    idle |= {"kp", "kd"} if settings.get("p_gain") is not None else set()
    idle |= {"execute", "anchor"} if settings["chunk"] == 1 else set()
    idle |= set() if settings.get("cameras") else {"image_size"}
    idle |= {key for key, off in _SWITCHED_OFF.items() if settings.get(key) == off}
    return {k: v for k, v in settings.items() if k not in idle and v is not None}


def sample_sizes(pooled: Sequence[Pooled]) -> str:
    """What stands behind each rate."""
    runs = " or ".join(map(str, sorted({one.settings["episodes"] for one in pooled})))
    seeds = pooled[0].asked
    over = "seeds and runs" if seeds > 1 else "runs; one seed says nothing of training's luck"
    return (
        f"Each rate is of {seeds} seed{'s' * (seeds > 1)} × {runs} runs. Brackets are 95% "
        f"intervals over {over}."
    )


def learner(one: Pooled) -> str:
    """How one learner did, and why."""
    if not one.finished:
        return f"{one.name} failed to run."
    success = one["success"]
    if success.value is None:
        return f"{one.name} was {success.reason}."
    said = [f"{one.name} succeeds in {success.text()} of {success.count:,} runs."]
    held, own = one["copy_error_held_out"].value, one["copy_error_own"].value
    far = one["beyond_one_bandwidth"].value
    if not one.is_expert and held is not None and own is not None:
        away = "" if far is None else f", {far:.1%} of which lie a bandwidth or more from its data"
        said.append(
            f"It copies the expert to {held:.1%} on held-out frames and to {own:.1%} on the "
            f"frames it makes itself{away}."
        )
    said.append(_pull_back(one))
    if (forecast := one["forecast_success"].value) is not None and not one.is_expert:
        said.append(f"From a calm run the forecast was {forecast:.0%}{_failure(one)}.")
    return " ".join(filter(None, said))


def _pull_back(one: Pooled) -> str:
    pull = one["pull_back"]
    if pull.value is None or pull.low is None or pull.high is None:
        return ""
    verdict = (
        "Once displaced it comes back" if pull.low > 0 else "Nothing measurable brings it back"
    )
    verdict = "Once displaced it moves further out" if pull.high < 0 else verdict
    steps = int(one["steps_allowed"].value or 0)
    spread = implied_spread(1 - pull.value, step_noise([s.tally("own") for s in one.seeds]), steps)
    size = f"{spread:.2g}" if spread < 10 else "more than 10"
    return (
        f"{verdict}: its pull-back is {pull.text()} a step, which implies a spread of {size} "
        f"bandwidths after {steps} steps."
    )


def _failure(one: Pooled) -> str:
    worst = min(one.seeds, key=lambda seed: float(seed.numbers["forecast_success"]))
    if float(worst.numbers["forecast_success"]) > 0.95 or not worst.arrays["forecast_where"].size:
        return ""
    place = f"{worst.arrays['axes'][0]} = {worst.arrays['forecast_where'][0]:.2f}"
    return f", with failure likeliest{f' by {worst.failure}' * bool(worst.failure)} near {place}"


def error_growth(one: Pooled) -> str:
    """The line through the copy-error curve."""
    line = error_line(error_curve([seed.tally("own") for seed in one.seeds]))
    if line is None:
        return "No line is fitted to its copy error: it must vary over three bins that hold frames."
    return (
        f"Its copy error is about {line.intercept:.1%} at the data and changes by "
        f"{100 * line.slope:+.1f} points a bandwidth (r² = {line.r_squared:.3f})."
    )


def index_caveat(pooled: Iterable[Pooled]) -> str:
    """Why Γ × loss guarantees nothing for these policies."""
    seen = [
        f"{one.name} has bias {bias:.2f} and autocorrelation {memory:.2f}"
        for one in pooled
        if (bias := one["error_bias"].value) is not None
        and (memory := one["error_autocorrelation"].value) is not None
    ]
    return (
        "Γ × validation loss is an index, not a guarantee. The theory behind it takes errors to "
        "be unbiased and independent from step to step, with both figures at 0"
        + (f". Here {'; '.join(seen)}." if seen else ".")
    )


def missing(pooled: Sequence[Pooled], names: Iterable[str]) -> list[str]:
    """Why each missing figure is missing, and where the expert itself fails."""
    said = [
        f"{one.name}, {_label(name)}: {one[name].reason}."
        for one in pooled
        for name in names
        if one.finished and one[name].value is None
    ]
    if failing := next((one for one in pooled if one.expert_fails), None):
        said.append(
            f"The expert itself fails here: it succeeds in {failing['expert_calm_success'].text()} "
            f"of calm runs and {failing['expert_success'].text()} under the gust."
        )
    return said + poor_demonstrations(pooled)


def poor_demonstrations(pooled: Sequence[Pooled]) -> list[str]:
    """A sentence if the demonstrations often fail where the expert does not."""
    known = [one for one in pooled if one.ranked and one["demo_success"].value is not None]
    worst = min(known, key=lambda one: one["demo_success"].value or 0.0, default=None)
    if worst is None or (worst["demo_success"].high or 0.0) >= EXPERT_PASS_MARK:
        return []
    where = f" at {worst.where()}" if worst.point else ""
    return [f"Only {worst['demo_success'].text()} of the demonstrations succeed{where}."]


def extremes(pooled: Sequence[Pooled]) -> list[str]:
    """Each learner's highest and lowest success in one grid."""
    said = []
    for name, points in group_by((one for one in pooled if one.ranked), lambda p: p.name).items():
        low, *_, high = sorted(points * 2, key=lambda one: one["success"].value or 0.0)
        if low["success"].value == high["success"].value:
            where = " at every point" if len(points) > 1 else ""
            said.append(f"{name} succeeds in {high['success'].text()} of runs{where}.")
        else:
            said.append(
                f"{name} ranges from {low['success'].text()} at {low.where()} to "
                f"{high['success'].text()} at {high.where()}."
            )
    if unranked := sum(one.expert_fails for one in pooled):
        said.append(f"{unranked} of {len(pooled)} entries are not ranked: the expert fails there.")
    return said + poor_demonstrations(pooled)


def ordering(found: Sequence[Ordering]) -> str:
    """How often the gains with the lower amplification did better."""
    distinct, agreeing = sum(one.distinct for one in found), sum(one.agreeing for one in found)
    if not distinct:
        return "No two gains differ measurably in success."
    return (
        f"Of the {distinct} pair{'s' * (distinct > 1)} of gains that differ measurably in success, "
        f"the one that amplifies errors less (the lower Γ) is the better in {agreeing}."
    )


def prediction(scores: Mapping[str, Score]) -> str:
    """Which predictor ranks the policies best."""
    known = [one for one in scores.values() if one.correlation.value is not None]
    parts = "; ".join(f"{one.title}, {one.correlation.text('.2f')}" for one in known)
    return f"Rank correlation with measured success: {parts}." if known else ""


def advised(given: Advice) -> str:
    """The learner that the advice is for, and the settings that it holds."""
    choice = given.choice
    held = ", ".join(
        filter(None, [given.grid.title, choice.where(without=advised_axes(given.grid))])
    )
    name = ", ".join(filter(None, [choice.name, _KINDS.get(choice.name)]))
    return f"{name} ({held})" if held else name


def advice(given: Advice) -> str:
    """The setting to use, how sure that is, and its price."""
    choice, current, axes = given.choice, given.current, advised_axes(given.grid)
    said = [] if current is None else [_current(given, current)]
    if choice is current:
        said.append(f"For {advised(given)}, keep them: nothing that was tried is better.")
    elif axes == ["p_gain"]:
        said.append(f"For {advised(given)}, use {gains_in_words(choice)}.")
    else:
        # As they ran, so that `all` is a number.
        values = {
            key: choice.settings[key] if key == "execute" else choice.point[key] for key in axes
        }
        said.append(f"For {advised(given)}, use {describe(values)}.")
        if {"natural_frequency", "damping_ratio"} & set(axes):
            said.append(f"That is {gains_in_words(choice)}.")
    if choice is not current:
        said.append(f"It {_succeeds(given, choice)}.")
    prices = [name for name in PRICES if name != "at_torque_limit"]
    prices = [f"{_label(name)} {x:.3g}" for name in prices if (x := choice[name].value) is not None]
    said.append(f"The price: {', '.join(prices)}.")
    if limited := choice["at_torque_limit"].value:
        share = f"{limited:.1%}" if limited >= 0.001 else "under 0.1%"
        said.append(f"A motor is at its torque limit in {share} of the steps.")
    if others := len(given.tied) - 1:
        among = ", the current gains among them" * (current in given.tied and current is not choice)
        said.append(
            f"{others} other setting{'s' * (others > 1)} could not be told from the best{among}."
        )
    if _far_stiffer(choice, current):
        said.append(
            "A real servo may buzz at so high a P, which its twin cannot show: "
            "double P, record, and fit the twin again."
        )
    if given.edges:
        said.append(f"It lies on the edge of the grid ({'; '.join(given.edges)}).")
    if np.mean(np.concatenate(list(choice.outcomes.values()))) < 0.5:
        said.append("Even so most runs fail: no setting that was tried rescues this learner.")
    return " ".join(said)


def _far_stiffer(choice: Pooled, current: Pooled | None) -> bool:
    if current is None or current.settings.get("p_gain") is None:
        return False
    return bool(np.max(np.divide(choice.settings["p_gain"], current.settings["p_gain"])) > 4)


def _current(given: Advice, current: Pooled) -> str:
    start = f"At the current gains, {gains_in_words(current)},"
    if not current.ranked:
        return (
            f"{start} {'the expert itself fails' if current.expert_fails else 'no runs finished'}."
        )
    return f"{start} {current.name} {_succeeds(given, current)}."


def _succeeds(given: Advice, one: Pooled) -> str:
    if (again := given.fresh.get(one)) is None or not again.outcomes:
        return f"succeeds in {one['success'].text()} of runs, unconfirmed on fresh seeds"
    success, drawn = (
        again["success"],
        again.settings.get("servo_draw") != one.settings.get("servo_draw"),
    )
    servos = f", over {again.asked} servos that the twin leaves possible" * drawn
    return f"succeeds in {success.text()} of {success.count:,} runs on fresh seeds{servos}"
