"""The text and table of `gaingym predict`. Printing them needs no Matplotlib."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any

from gaingym.predict.prediction import Prediction, Setting
from gaingym.predict.question import Question, as_text
from gaingym.report.invocation import Invocation
from gaingym.report.page import Answer, TextTable
from gaingym.text import listed

FILES = ("prediction.html", "prediction.json")
# Each row's key and title; {u} is the unit of a joint's position.
_ROWS = {
    "failure_estimate": "failure estimate",
    "rms_error": "last step: RMS error ({u})",
    "tip_rms_error": "last step: end-effector RMS (m)",
    "variance": "last step: variance ({u}²)",
    "regime": "regime",
    "damping_ratio": "damping ratio, least mode",
    "spectral_radius": "spectral radius",
    "amplification": "amplification Γ",
    "chunk_amplification": "amplification Γ, chunks",
    "ordering_index": "ordering index Ψ ({u}²)",
    "stationary_variance": "stationary variance ({u}²)",
    "continuous_variance": "  continuous time, from action noise ({u}²/s)",
    "failure_bound": "failure bound",
    "stepwise_bound": "failure bound, stepwise",
}


def as_json(prediction: Prediction) -> str:
    return json.dumps(prediction.as_dict(), indent=2, allow_nan=False)


def invocation(question: Question, without: Collection[str] = ()) -> Invocation:
    """The command line for `question`, leaving out the settings in `without`."""
    names = [entry.name for entry in fields(Question)]
    defaults, values = vars(Question()), vars(question)
    changed = {
        name: values[name]
        for name in names
        if values[name] != defaults[name] and name not in without
    }
    return Invocation("predict", "", changed, names)


def _percentage(results: dict[str, Any], key: str) -> str:
    rate, (low, high) = results[key], results[f"{key}_interval"]
    return f"{100 * rate:.3g}% ({100 * low:.3g}% to {100 * high:.3g}%)"


def _rms_error(setting: Setting, measured: bool) -> float:
    """The RMS error in MuJoCo if `measured`, and otherwise in the linear model."""
    results = setting.results["simulation"] if measured else setting.results
    return results["rms_error"]


def _failures(setting: Setting, measured: bool) -> str:
    """The failure rate with its interval and sample size, from the same source as `_rms_error`."""
    if measured:
        results = setting.results["simulation"]
        return f"{_percentage(results, 'failure_rate')} of {results['episodes']:,}"
    return f"{_percentage(setting.results, 'failure_estimate')} of {setting.estimate.runs:,}"


def _ties(setting: Setting, best: Setting, measured: bool) -> bool:
    """Whether the two RMS errors are equal to the digits shown, or within sampling error."""
    episodes = setting.results["simulation"]["episodes"] if measured else math.inf
    # An RMS of N Gaussian errors has a relative standard error of 1/√(2N).
    margin = max(0.005, 2 / math.sqrt(episodes))
    return _rms_error(setting, measured) <= (1 + margin) * _rms_error(best, measured)


def _unmodelled(prediction: Prediction) -> list[str]:
    """The arm's effects that the linear model leaves out, such as friction."""
    causes = {
        departure["cause"].replace("_", " ")
        for setting in prediction.settings
        for departure in setting.results["outside_model"]
    }
    return sorted(causes)


def _name_best(prediction: Prediction, best: Setting, tied: Sequence[str]) -> str:
    """The opening of the headline, which names the best gains."""
    if len(tied) > 1:
        return f"the Kp/Kd {listed(tied)} tie. At {best.label},"
    if len(prediction.settings) > 1:
        return f"the best Kp/Kd is {best.label}:"
    if prediction.p_gain is not None:
        return f"at P = {as_text(prediction.p_gain)},"
    return f"at Kp/Kd {best.label}," if len(best.label) <= 20 else "at these gains,"


def _next_step(question: Question, has_unmodelled: bool) -> str:
    if question.simulate:
        return (
            "this assumes independent errors, so also measure a trained policy, as the study tune "
            "does."
        )
    command = invocation(question).text(simulate=1000)
    if has_unmodelled:
        return f"the real values may be far from these, so measure them in MuJoCo, with {command}."
    return f"check it in MuJoCo, with {command}."


def answer(prediction: Prediction) -> Answer:
    """The best gains; the worst, or else a change that would help; and how to check them."""
    question, unit, settings = prediction.question, prediction.unit, prediction.settings
    unmodelled = _unmodelled(prediction)
    # Where the linear model is incomplete, MuJoCo's results lead if every setting has them.
    measured = bool(unmodelled) and all(setting.results.get("simulation") for setting in settings)
    ranked = sorted(settings, key=lambda setting: _rms_error(setting, measured))
    best, worst = ranked[0], ranked[-1]
    tied = [setting.label for setting in settings if _ties(setting, best, measured)]

    opening = _name_best(prediction, best, tied)
    if measured:
        opening = f"in MuJoCo, {opening}"
    elif unmodelled:
        opening = f"by a linear model that leaves out this arm's {listed(unmodelled)}, {opening}"
    headline = (
        f"{opening[0].upper()}{opening[1:]} the error is {_rms_error(best, measured):.3g} {unit} "
        f"RMS after {question.steps / question.control_hz:.3g} s, and {_failures(best, measured)} "
        f"rollouts leave a tube of {question.radius:g} {unit}."
    )

    detail = ""
    if len(settings) > len(tied):
        detail = (
            f"At the worst, {worst.label}, the error is {_rms_error(worst, measured):.3g} {unit}, "
            f"and {_failures(worst, measured)} leave."
        )
    elif measured:
        detail = (
            f"The other results are from a linear model that leaves out this arm's "
            f"{listed(unmodelled)}, so trust them less."
        )
    elif change := prediction.best_change():
        name, ratio = change
        detail = f"{name} would lower the RMS error by {1 - ratio:.0%}."
    return Answer(headline, detail, _next_step(question, bool(unmodelled)))


def conditions(prediction: Prediction) -> str:
    """The arm, the rate and the errors."""
    question, unit = prediction.question, prediction.unit
    noise, bias, gust = (
        " ".join(f"{value:g}" for value in values) if values else "0"
        for values in (question.noise_std, question.bias, question.gust)
    )
    return (
        f"{question.arm} holds a pose at {question.control_hz:g} Hz for {question.steps:,} steps, "
        f"with noise of {noise} {unit} and a bias of {bias} {unit} in its targets, and a gust of "
        f"{gust} {'N' if unit == 'm' else 'N·m'}"
    )


def notes(prediction: Prediction) -> list[str]:
    """Where the linear model fails, and why results are missing."""
    lines, several = [], len(prediction.settings) > 1
    for setting in prediction.settings:
        where = f" at {setting.label}" if several else ""
        for departure in setting.results["outside_model"]:
            lines.append(f"Outside the linear model{where}: {departure['message']}")
        lines += [f"Missing: {reason}" for reason in setting.results["missing"].values()]
    if delay := prediction.question.delay:
        lines.append(
            f"Errors in the commands begin to act after the delay of {delay:g} s, so the delay "
            "only shortens their effect here. Use `gaingym compare` for its effect on a policy."
        )
    lines.append("Brackets are 95 % intervals.")
    if several:
        labels = [setting.label for setting in prediction.ranked()]
        lines.append("Least RMS error first: " + "  ".join(labels))
    return list(dict.fromkeys(lines))


def table(settings: Sequence[Setting], unit: str) -> TextTable:
    """The results, with a row per quantity and a column per setting."""
    columns, rows = [setting.results for setting in settings], []
    simulations = [results.get("simulation") for results in columns]
    for key, title in _ROWS.items():
        if key not in columns[0]:
            continue
        rows.append([title.format(u=unit), *(_cell(results, key) for results in columns)])
        is_estimate = key == "failure_estimate"
        if is_estimate:
            counts = [results["failure_estimate_runs"] for results in columns]
            rows.append(["  linear rollouts", *(f"{count:,}" for count in counts)])
        measured = "failure_rate" if is_estimate else key
        if any(simulation and measured in simulation for simulation in simulations):
            cells = [_cell(simulation, measured) for simulation in simulations]
            rows.append(["  measured in MuJoCo", *cells])
            if is_estimate:
                counts = [simulation["episodes"] if simulation else 0 for simulation in simulations]
                rows.append(["  episodes", *(f"{count:,}" for count in counts)])
    return ["Kp/Kd", *(setting.label for setting in settings)], rows


def _cell(results: dict[str, Any] | None, key: str) -> str:
    if results is None or (value := results[key]) is None:
        return "missing"
    if isinstance(value, str):
        return value
    if interval := results.get(f"{key}_interval"):
        return f"{value:.4g}\n[{interval[0]:.3g}, {interval[1]:.3g}]"
    if value == 0 and key.endswith("bound"):
        return "< 1e-300"
    return f"{value:.5g}"
