"""What `gaingym diagnose` found, in words and a table. Printing them needs no Matplotlib."""

from collections import Counter

import numpy as np

from gaingym.diagnose.diagnosis import Diagnosis
from gaingym.progress import printable
from gaingym.report.page import Answer, TextTable

_RECOVERIES = "push the arm off its path as you record and bring it back, or label a policy's runs."
_VERDICTS = {
    "holds": ("hold what", "train on them, and rank the checkpoints with the command rehearse."),
    "partly": ("hold part of what", "record more of them under a stronger disturbance."),
    "lacks": ("lack what", _RECOVERIES),
}
_SOURCES = {"given": "as given", "recorded": "the task's own", "estimated": "from the data"}


def answer(result: Diagnosis) -> Answer:
    """The verdict on the demonstrations, and how often a policy's runs leave them."""
    demos, runs = result.demos, result.rollouts
    found, why = demos.explanation, ""
    step = "record ten or more demonstrations of one route, and run this again."
    if demos.verdict is not None:
        amount, step = _VERDICTS[demos.verdict]
        found = f"The demonstrations {amount} a clone needs to recover from a slip."
        why = demos.explanation.partition(". ")[0].removesuffix(".") + "."
    if runs is not None:
        why += f" Of the policy's {runs.left.count:,} runs, {runs.left.text()} leave the data."
    elif demos.verdict is None:
        step = f"{step.removesuffix('.')}, or measure a policy's runs with `--rollouts`."
    return Answer(found, why.strip(), step)


def table(result: Diagnosis) -> TextTable:
    """The figures."""
    figures = [
        ("demonstrations: frames displaced", result.demos.displaced, "frames"),
        ("demonstrations: correction a step", result.demos.correction, "steps"),
    ]
    if runs := result.rollouts:
        figures += [
            *((f"runs: frames at {name} bandwidths", x, "frames") for name, x in runs.bins.items()),
            ("runs: frames beyond one bandwidth", runs.beyond_one_bandwidth, "frames"),
            ("runs: pull-back a step", runs.pull_back, "steps"),
            ("runs that leave the data", runs.left, "runs"),
        ]
    widths = result.bandwidth if len(set(result.bandwidth)) > 1 else result.bandwidth[:1]
    return ["", "value (95 % interval)", "from"], [
        ["bandwidth", ", ".join(f"{w:.3g}" for w in widths), _SOURCES[result.bandwidth_source]],
        *([title, x.text(), x.reason or f"{x.count:,} {unit}"] for title, x, unit in figures),
    ]


def departures(result: Diagnosis) -> list[str]:
    """A paragraph on where runs leave the data, if any do."""
    if not ((runs := result.rollouts) and runs.departures):
        return []
    early, middle, late = np.percentile([d.step for d in runs.departures], (25, 50, 75))
    joint, times = Counter(d.joint for d in runs.departures).most_common(1)[0]
    return [
        f"{len(runs.departures)} of {runs.left.count} runs leave the data, at a median step of "
        f"{middle:.0f} (quartiles {early:.0f} and {late:.0f}). In {times} of them the joint "
        f"farthest out is {printable(joint)}, and "
        f"{sum(d.came_back for d in runs.departures)} are back when they end."
    ]
