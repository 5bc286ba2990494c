"""What `gaingym predict` found, in words and a table. Printing them needs no Matplotlib."""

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
    "tip_rms_error": "last step: RMS at the tip (m)",
    "variance": "last step: variance ({u}²)",
    "regime": "regime",
    "damping_ratio": "damping ratio, least mode",
    "spectral_radius": "spectral radius",
    "amplification": "amplification Γ",
    "chunk_amplification": "amplification Γ, chunks",
    "ordering_index": "ordering index Ψ ({u}²)",
    "stationary_variance": "stationary variance ({u}²)",
    "continuous_variance": "  continuous, of noise ({u}²/s)",
    "failure_bound": "failure bound",
    "stepwise_bound": "failure bound, stepwise",
}


def as_json(prediction: Prediction) -> str:
    """The prediction's figures as strict JSON."""
    return json.dumps(prediction.as_dict(), indent=2, allow_nan=False)


def invocation(question: Question, without: Collection[str] = ()) -> Invocation:
    """The command that asks this question, less some of its settings."""
    names = [entry.name for entry in fields(Question)]
    usual, values = vars(Question()), vars(question)
    kept = {name: values[name] for name in names if values[name] != usual[name]}
    return Invocation("predict", "", {k: v for k, v in kept.items() if k not in without}, names)


def _fails(figures: dict[str, Any], key: str) -> str:
    shares = [f"{100 * share:.3g}%" for share in (figures[key], *figures[f"{key}_interval"])]
    return "{} ({} to {})".format(*shares)


def _outcome(setting: Setting, measured: bool) -> tuple[float, str]:
    """Its RMS error, and its failures in words: in MuJoCo, or else in the linear model."""
    if measured:
        figures = setting.figures["simulation"]
        return figures["rms_error"], f"{_fails(figures, 'failure_rate')} of {figures['episodes']:,}"
    fails = _fails(setting.figures, "failure_estimate")
    return setting.figures["rms_error"], f"{fails} of {setting.estimate.runs:,}"


def _ties(setting: Setting, best: Setting, measured: bool) -> bool:
    """Whether its RMS error is the best's, to the digits shown or within the runs' scatter."""
    episodes = setting.figures["simulation"]["episodes"] if measured else math.inf
    # An RMS of N Gaussian errors has a relative standard error of 1/√(2N).
    margin = max(0.005, 2 / math.sqrt(episodes))
    return _outcome(setting, measured)[0] <= (1 + margin) * _outcome(best, measured)[0]


def answer(prediction: Prediction) -> Answer:
    """The best gains, the worst or else what would help, and how to check it."""
    question, unit, settings = prediction.question, prediction.unit, prediction.settings
    causes = {d["cause"].replace("_", " ") for s in settings for d in s.figures["outside_model"]}
    left_out = f"leaves out this arm's {listed(sorted(causes))}" if causes else ""
    measured = bool(causes) and all(setting.figures.get("simulation") for setting in settings)
    best, *_, worst = sorted(settings * 2, key=lambda setting: _outcome(setting, measured)[0])
    start = f"at Kp/Kd {best.label}" if len(best.label) <= 20 else "at these gains"
    if prediction.p_gain is not None:
        start = f"at P = {as_text(prediction.p_gain)}"
    tied = [setting.label for setting in settings if _ties(setting, best, measured)]
    if len(tied) > 1:
        start = f"the Kp/Kd {listed(tied)} tie. At {best.label},"
    else:
        start = f"the best Kp/Kd is {best.label}:" if len(settings) > 1 else f"{start},"
    if causes:
        start = f"{'in MuJoCo' if measured else f'by a linear model that {left_out}'}, {start}"
    error, fails = _outcome(best, measured)
    found = (
        f"{start[0].upper()}{start[1:]} the error is {error:.3g} {unit} RMS after "
        f"{question.steps / question.control_hz:.3g} s, and {fails} runs leave a tube of "
        f"{question.radius:g} {unit}."
    )
    why = ""
    if len(settings) > len(tied):
        error, fails = _outcome(worst, measured)
        why = f"At the worst, {worst.label}, it is {error:.3g} {unit}, and {fails} leave."
    elif measured:
        why = f"The linear model behind the other figures {left_out}, so trust them less."
    elif change := prediction.best_change():
        why = f"{change[0]} would lower the RMS error by {1 - change[1]:.0%}."
    step = (
        "this is for independent errors, so also measure a trained policy, as the study tune does."
    )
    if not question.simulate:
        check = "the real figures may be far from these, so measure them" if causes else "check it"
        step = f"{check} in MuJoCo, with {invocation(question).text(simulate=1000)}."
    return Answer(found, why, step)


def conditions(prediction: Prediction) -> str:
    """The arm, the rate and the errors."""
    question, unit = prediction.question, prediction.unit
    noise, bias, gust = (
        " ".join(f"{value:g}" for value in values) or "0"
        for values in (question.noise_std, question.bias, question.gust)
    )
    return (
        f"{question.arm} holds a pose at {question.control_hz:g} Hz for {question.steps:,} steps, "
        f"with noise of {noise} {unit} and a bias of {bias} {unit} in its targets, and a gust of "
        f"{gust} {'N' if unit == 'm' else 'N·m'}"
    )


def notes(prediction: Prediction) -> list[str]:
    """Where the linear model fails, and why figures are missing."""
    said, several = [], len(prediction.settings) > 1
    for figures in (setting.figures for setting in prediction.settings):
        at = f" at {figures['label']}" * several
        said += [f"Outside the linear model{at}: {d['message']}" for d in figures["outside_model"]]
        said += [f"Missing: {reason}" for reason in figures["missing"].values()]
    said.append("Brackets are 95 % intervals.")
    if several:
        said.append("Least RMS error first: " + "  ".join(s.label for s in prediction.ranked()))
    return list(dict.fromkeys(said))


def table(settings: Sequence[Setting], unit: str) -> TextTable:
    """Figures down, settings across."""
    columns, rows = [setting.figures for setting in settings], []
    simulations = [figures.get("simulation") for figures in columns]
    for key, title in _ROWS.items():
        if key not in columns[0]:
            continue
        rows.append([title.format(u=unit), *(_cell(figures, key) for figures in columns)])
        if is_estimate := key == "failure_estimate":
            rows.append(["  linear runs", *(f"{f['failure_estimate_runs']:,}" for f in columns)])
        measured = "failure_rate" if is_estimate else key
        if any(simulation and measured in simulation for simulation in simulations):
            rows.append(["  measured in MuJoCo", *(_cell(s, measured) for s in simulations)])
            if is_estimate:
                rows.append(
                    ["  episodes", *(f"{s['episodes'] if s else 0:,}" for s in simulations)]
                )
    return ["Kp/Kd", *(setting.label for setting in settings)], rows


def _cell(figures: dict[str, Any] | None, key: str) -> str:
    if figures is None or (value := figures[key]) is None:
        return "missing"
    if isinstance(value, str):
        return value
    if interval := figures.get(f"{key}_interval"):
        return f"{value:.4g}\n[{interval[0]:.3g}, {interval[1]:.3g}]"
    if value == 0 and key.endswith("bound"):
        return "< 1e-300"
    return f"{value:.5g}"
