"""The table of methods by entries: as text, CSV, LaTeX and figures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gaingym.learning.registry import EXPERT
from gaingym.measure.intervals import Estimate
from gaingym.report.page import Picture, TextTable
from gaingym.study.report import paper
from gaingym.sweep.suite.scores import VERSION, Method

_MARKS = {"this run": "", "shipped": " (shipped)", "stale": " (stale)"}
_COSTS = ("labels", "seconds")
_FAILED = Estimate(reason="a seed has no result")


def _successes(method: Method) -> list[Estimate]:
    """On each entry, and then the mean."""
    return [*(score.success if score else _FAILED for score in method.scores.values()), method.mean]


def _names(methods: Sequence[Method]) -> list[str]:
    """For a paper. A name has its mark only if its scores are stale, or another has that name."""
    names = [method.name for method in methods]
    for index, method in enumerate(methods):
        if method.source == "stale" or sum(other.name == method.name for other in methods) > 1:
            names[index] += _MARKS[method.source]
    return names


def _header(methods: Sequence[Method]) -> list[str]:
    return [*methods[0].scores, "Mean", "Labels", "Seconds"]


def _costs(method: Method) -> list[str]:
    costs = map(method.cost, _COSTS)
    return ["" if cost is None or method.name == EXPERT else f"{cost:,.0f}" for cost in costs]


def as_text(methods: Sequence[Method]) -> TextTable:
    """Success is in percent."""

    def cell(estimate: Estimate) -> str:
        return estimate.text(".0%").replace("%", "").replace(" to ", "–").replace(" ", "\n")

    rows = [
        [method.name + _MARKS[method.source], *map(cell, _successes(method)), *_costs(method)]
        for method in methods
    ]
    return ["Method", *_header(methods)], rows


def csv_rows(methods: Sequence[Method], suite: str) -> Iterator[dict[str, Any]]:
    """A row for each method. The column `mean` and each entry's are followed by their details."""
    for method in methods:
        row: dict[str, Any] = {"method": method.name}
        parts = {"mean": method, **method.scores}
        *on_entries, mean = _successes(method)
        for (title, part), success in zip(parts.items(), [mean, *on_entries], strict=True):
            row[title] = success.value
            row |= {f"{title}_{end}": getattr(success, end) for end in ("low", "high", "count")}
            row |= {f"{title}_{kind}": part and part.cost(kind) for kind in _COSTS}
        yield row | {
            "settings": method.settings,
            "source": method.source,
            "suite": suite,
            "made_with": method.made_with,
            "format_version": VERSION,
        }


def as_latex(methods: Sequence[Method], caption: str) -> str:
    header = ["Method", *(paper.heading(title, "r", 8) for title in _header(methods))]
    rows = [
        [
            paper.escaped(name),
            *(paper.number(success, ".0%", stacked=True) for success in _successes(method)),
            *_costs(method),
        ]
        for name, method in zip(_names(methods), methods, strict=True)
    ]
    tabular = paper.tabular("l" + "r" * (len(header) - 1), header, rows)
    lines = [
        r"% It needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{paper.escaped(caption)}",
        r"\resizebox{\textwidth}{!}{%",
        *tabular,
        r"}\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def figures(methods: Sequence[Method], title: str) -> tuple[Picture, Picture]:
    """The methods' means with their intervals, and their success on each entry."""
    from gaingym.report.figure import COLOURS, PALE, bars, clipped, in_percent, panel, picture

    names = _names(methods)
    colours = [COLOURS[0] if method.source == "this run" else PALE for method in methods]
    means = dict(zip(names, (method.mean for method in methods), strict=True))
    axes = bars(means, "mean success", ".0%", colours)
    axes.set(title=title, xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
    in_percent(axes.xaxis)
    caption = (
        "Mean success, with 95% intervals over entries and seeds. Grey bars are shipped scores."
    )
    lead = picture("suite-mean", [axes], caption)

    values = np.array([[success.value for success in _successes(m)] for m in methods], float)
    axes = panel(title)
    axes.imshow(values, vmin=0, vmax=1, cmap="viridis", aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text, ink = "–" if np.isnan(value) else f"{100 * value:.0f}", "w" if value < 0.55 else "k"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=ink)
    titles = _header(methods)[:-2]
    axes.set_xticks(range(len(titles)), titles, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), [clipped(name, 20) for name in names])
    return lead, picture("suite", [axes], "Success in percent. The table has the intervals.")
