"""What a paper takes from a study: a sentence of method, and the pooled table as LaTeX."""

import textwrap
from collections.abc import Sequence

from gaingym.measure.intervals import Estimate
from gaingym.measure.measures import Measure, Shown, shown_in
from gaingym.report.page import made_with
from gaingym.study.report import settings, summary
from gaingym.study.statistics.pooling import Pooled, by_grid
from gaingym.text import listed, shown

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"·": r"$\cdot$", "×": r"$\times$", "Γ": r"$\Gamma$"}
)


def method(pooled: Sequence[Pooled]) -> str:
    """A paragraph on the software, the learners, the settings and the sample."""
    results = [result for entry in pooled for result in entry.results]
    versions = {item for result in results for item in result.versions.items()}
    learners = list(dict.fromkeys(entry.name for entry in pooled))
    keys = dict.fromkeys(key for entry in pooled for key in (*entry.grid.axes, *entry.grid.fixed))
    varied = [key for key in keys if len({repr(entry.settings.get(key)) for entry in pooled}) > 1]
    axes = [key for entry in pooled for key in entry.grid.axes]
    names = [settings.heading(key, pooled) for key in dict.fromkeys([*varied, *axes])]
    held = settings.held(pooled, settings.in_words)
    over = f", over a grid of {listed(names, 99)}" if names else ""
    return (
        f"We measured {listed(learners, 99)}{over}, in simulation with {made_with(versions)}, "
        f"under these settings: {held}. {summary.sample_sizes(pooled)}"
    )


def latex(pooled: Sequence[Pooled]) -> str:
    """A table for each grid. It needs the package booktabs."""
    return "\n".join(["% It needs \\usepackage{booktabs}.", *map(_table, by_grid(pooled))])


def escaped(words: str) -> str:
    """Any text as LaTeX."""
    # In braces, or a row that begins with a bracket would be an argument of the line break.
    return "{" + words.translate(_ESCAPES) + "}"


def heading(words: str, align: str, width: int = 13) -> str:
    """A column's title, in lines of about `width` characters."""
    lines = textwrap.wrap(words, width, break_long_words=False, break_on_hyphens=False)
    return rf"\shortstack[{align}]{{" + r"\\".join(map(escaped, lines)) + "}"


def _column_title(measure: Measure) -> str:
    title = f"{measure.label} (%)" if measure.style.endswith("%") else measure.title
    return heading(title, "r")


def number(estimate: Estimate, style: str, stacked: bool) -> str:
    """A value with its interval beside it, or under it if `stacked`."""

    def digits(value: float) -> str:
        # "z" prints -0.0 as 0.0, and a percent sign belongs in the column's title.
        return format(value, f"z{style}").removesuffix("%")

    if estimate.value is None:
        return "--"
    value = f"${digits(estimate.value)}$"
    if estimate.low is None or estimate.high is None:
        return value
    span = rf"{{\scriptsize $({digits(estimate.low)}, {digits(estimate.high)})$}}"
    if not stacked:
        return f"{value} {span}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\{span}\end{{tabular}}"


def _table(pooled: Sequence[Pooled]) -> str:
    axes = list(pooled[0].point)
    measures = shown_in(Shown.PAPER | Shown.GRID if axes else Shown.PAPER)
    header = [heading(settings.heading(key, pooled), "l") for key in axes]
    header += ["Learner", "Episodes", *map(_column_title, measures)]
    rows = []
    for entry in pooled:
        row = [escaped(shown(value)) for value in entry.point.values()]
        footnote = "$^*$" if entry.expert_fails else ""
        row += [escaped(entry.name) + footnote, f"{entry['success'].count:,}"]
        row += [number(entry[measure.key], measure.style, not axes) for measure in measures]
        rows.append(row)
    lines = [
        r"\begin{table}\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{escaped(_caption(pooled))}",
        *tabular("l" * (len(axes) + 1) + "r" * (len(measures) + 1), header, rows),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def tabular(alignments: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a booktabs table, whose cells are LaTeX already."""
    head, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    rules = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    return [rf"\begin{{tabular}}{{{alignments}}}", *rules, r"\end{tabular}"]


def _caption(pooled: Sequence[Pooled]) -> str:
    caption = f"Settings: {settings.held(pooled, settings.in_words)}. "
    caption += summary.sample_sizes(pooled)
    if pooled[0].grid.title:
        caption = f"{pooled[0].grid.title}. {caption}"
    if any(entry.expert_fails for entry in pooled):
        caption += " * The expert itself fails here."
    return caption
