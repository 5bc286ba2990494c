"""`gaingym predict`: what the theory says of an arm and its gains."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from gaingym.analysis.predict.prediction import Prediction, predict
from gaingym.analysis.predict.question import Question
from gaingym.cli.options import parse
from gaingym.progress import SlowProgress
from gaingym.report import predict as report

# Each row's key and title; {u} is the unit of a joint's position.
_ROWS = {
    "regime": "regime",
    "damping_ratio": "damping ratio, least mode",
    "spectral_radius": "spectral radius",
    "amplification": "amplification Γ",
    "chunk_amplification": "amplification Γ, chunks",
    "ordering_index": "ordering index Ψ ({u}²)",
    "stationary_variance": "stationary variance ({u}²)",
    "continuous_variance": "  continuous, of noise ({u}²/s)",
    "variance": "last step: variance ({u}²)",
    "rms_error": "last step: RMS error ({u})",
    "tip_rms_error": "last step: RMS at the tip (m)",
    "failure_bound": "failure bound",
    "stepwise_bound": "failure bound, stepwise",
    "failure_estimate": "failure estimate",
}


@dataclass(frozen=True, kw_only=True)
class Arguments(Question):
    """How much a controller amplifies errors, and how likely a run is to leave its tube."""

    out: Path | None = None
    """A folder for prediction.json and the three plots."""
    overwrite: bool = False
    """Replace an earlier prediction in that folder."""
    json: bool = False
    """Print the figures as JSON."""


def main(argv: list[str]) -> int:
    """Exit status 1 if a simulation was asked for and could not be run."""
    arguments = parse(Arguments, "predict", argv)
    if arguments.out:
        report.check_folder(arguments.out, arguments.overwrite)
    prediction = predict(arguments, SlowProgress())
    if arguments.json:
        print(report.as_json(prediction))
    else:
        _print(prediction)
    if arguments.out:
        print(f"Drawing the plots in {arguments.out}", file=sys.stderr)
        report.save(prediction, arguments.out, arguments.overwrite)
    return int(any("simulation" in s.figures["missing"] for s in prediction.settings))


def _print(prediction: Prediction) -> None:
    question, unit = prediction.question, prediction.unit
    console = Console(markup=False, highlight=False, emoji=False)
    noise, bias, gust = (
        " ".join(f"{value:g}" for value in values) or "0"
        for values in (question.noise_std, question.bias, question.gust)
    )
    console.print(
        f"{question.arm} at {question.control_hz:g} Hz for {question.steps:,} steps, in a tube of "
        f"{question.radius:g} {unit}. Noise {noise}, bias {bias}, gust {gust}."
    )
    columns = [setting.figures for setting in prediction.settings]
    # A few settings a table, so that no number is cut to fit the terminal.
    width = max(1, (console.width - 33) // 23)
    for first in range(0, len(columns), width):
        console.print()
        console.print(_table(columns[first : first + width], unit))
    notes = []
    for figures in columns:
        at = f" at {figures['label']}" if len(columns) > 1 else ""
        notes += [f"Outside the linear model{at}: {d['message']}" for d in figures["outside_model"]]
        notes += [f"Missing: {reason}" for reason in figures["missing"].values()]
    notes.append("Brackets are 95 % intervals.")
    if len(columns) > 1:
        notes.append("Least RMS error first: " + "  ".join(s.label for s in prediction.ranked()))
    console.print("\n" + "\n".join(dict.fromkeys(notes)))


def _table(columns: list[dict[str, Any]], unit: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Kp/Kd")
    for figures in columns:
        table.add_column(figures["label"], justify="right", overflow="fold", max_width=40)
    simulations = [figures.get("simulation") for figures in columns]
    for key, title in _ROWS.items():
        if key not in columns[0]:
            continue
        table.add_row(title.format(u=unit), *(_cell(figures, key) for figures in columns))
        estimate = key == "failure_estimate"
        if estimate:
            table.add_row("  linear runs", *(f"{f['failure_estimate_runs']:,}" for f in columns))
        measured = "failure_rate" if estimate else key
        if any(simulation and measured in simulation for simulation in simulations):
            table.add_row("  measured in MuJoCo", *(_cell(s, measured) for s in simulations))
    if any(simulations):
        table.add_row("  episodes", *(f"{s['episodes']:,}" if s else "0" for s in simulations))
    return table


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
