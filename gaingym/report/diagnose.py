"""The table and findings of `gaingym diagnose`. Printing them needs no Matplotlib."""

from collections import Counter

import numpy as np

from gaingym.analysis.diagnose.diagnosis import Diagnosis
from gaingym.data.table import printable

HEADER = ("", "value (95 % interval)", "from")
_VERDICTS = {
    "holds": "The demonstrations hold what a clone needs to recover.",
    "partly": "The demonstrations hold part of what a clone needs to recover.",
    "lacks": "The demonstrations lack what a clone needs to recover.",
}
_SOURCES = {"given": "as given", "recorded": "the task's own", "estimated": "from the data"}


def rows(result: Diagnosis) -> list[tuple[str, str, str]]:
    """The figures, under `HEADER`."""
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
    return [
        ("bandwidth", ", ".join(f"{w:.3g}" for w in widths), _SOURCES[result.bandwidth_source]),
        *((title, x.text(), x.reason or f"{x.count:,} {unit}") for title, x, unit in figures),
    ]


def findings(result: Diagnosis) -> list[str]:
    """What the figures say, a paragraph each."""
    verdict = _VERDICTS.get(result.demos.verdict or "", "")
    lines = [f"{verdict} {result.demos.explanation}".strip()]
    if (runs := result.rollouts) and runs.departures:
        early, middle, late = np.percentile([d.step for d in runs.departures], (25, 50, 75))
        joint, times = Counter(d.joint for d in runs.departures).most_common(1)[0]
        lines.append(
            f"{len(runs.departures)} of {runs.left.count} runs leave the data, at a median step of "
            f"{middle:.0f} (quartiles {early:.0f} and {late:.0f}). In {times} of them the joint "
            f"farthest out is {printable(joint)}, and "
            f"{sum(d.came_back for d in runs.departures)} are back when they end."
        )
    return lines
