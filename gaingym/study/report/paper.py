"""What a paper takes from a study: a sentence of method, and the pooled table as LaTeX."""

import textwrap
from collections.abc import Sequence

from gaingym.measure.intervals import Estimate
from gaingym.report.page import made_with
from gaingym.study.report import settings, summary
from gaingym.study.statistics.pooling import Pooled, by_grid
from gaingym.text import listed, shown

# Each column's title, and the factor and style of its numbers.
_COLUMNS = {
    "success": (r"Success (\%)", 100, ".1f"),
    "steps_lost": ("Steps lost", 1, ".1f"),
    "copy_error_held_out": (r"\shortstack[r]{Copy error,\\held-out (\%)}", 100, ".1f"),
    "copy_error_own": (r"\shortstack[r]{Copy error,\\own (\%)}", 100, ".1f"),
    "pull_back": (r"Pull-back (\%)", 100, "z.1f"),
}
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    | {"·": r"$\cdot$", "×": r"$\times$"}
)


def method(pooled: Sequence[Pooled]) -> str:
    """The software, the learners, the settings and the sample."""
    versions = {item for one in pooled for r in one.results for item in r.versions.items()}
    learners = list(dict.fromkeys(one.name for one in pooled))
    varied = {key: None for one in pooled for key in (*one.grid.axes, *one.grid.fixed)}
    varied = {k: None for k in varied if len({repr(one.settings.get(k)) for one in pooled}) > 1}
    varied |= {key: None for one in pooled for key in one.grid.axes}
    names = [settings.heading(key, pooled) for key in varied]
    held = settings.held(pooled, settings.in_words)
    over = f", over a grid of {listed(names, 99)}" if names else ""
    return (
        f"We measured {listed(learners, 99)}{over}, in simulation with {made_with(versions)}, "
        f"under these settings: {held}. {summary.sample_sizes(pooled)}"
    )


def latex(pooled: Sequence[Pooled]) -> str:
    """A table for each grid. It needs the package booktabs."""
    return "\n".join(["% It needs \\usepackage{booktabs}.", *map(_table, by_grid(pooled))])


def _text(words: str) -> str:
    # In braces, or a row that begins with a bracket would be an argument of the line break.
    return "{" + words.translate(_ESCAPES) + "}"


def _heading(words: str) -> str:
    lines = textwrap.wrap(words, 12, break_long_words=False)
    return r"\shortstack[l]{" + r"\\".join(map(_text, lines)) + "}"


def _number(estimate: Estimate, factor: float, style: str, stacked: bool) -> str:
    if estimate.value is None:
        return "--"
    value = f"${factor * estimate.value:{style}}$"
    if estimate.low is None or estimate.high is None:
        return value
    span = rf"{{\scriptsize $({factor * estimate.low:{style}}, {factor * estimate.high:{style}})$}}"
    if not stacked:
        return f"{value} {span}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\{span}\end{{tabular}}"


def _table(pooled: Sequence[Pooled]) -> str:
    axes = list(pooled[0].point)
    columns = dict(list(_COLUMNS.items())[: 2 if axes else None])
    header = [*(_heading(settings.heading(key, pooled)) for key in axes), "Learner", "Runs"]
    rows = [
        [
            *(_text(shown(value)) for value in one.point.values()),
            _text(one.name) + "$^*$" * one.expert_fails,
            f"{one['success'].count:,}",
            *(_number(one[name], *how[1:], not axes) for name, how in columns.items()),
        ]
        for one in pooled
    ]
    caption = [
        f"{pooled[0].grid.title}." * bool(pooled[0].grid.title),
        f"Settings: {settings.held(pooled, settings.in_words)}.",
        summary.sample_sizes(pooled),
    ]
    caption.append("* The expert itself fails here." * any(one.expert_fails for one in pooled))
    lines = [
        r"\begin{table}\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{_text(' '.join(filter(None, caption)))}",
        rf"\begin{{tabular}}{{{'l' * (len(axes) + 1)}{'r' * (len(columns) + 1)}}}",
        r"\toprule",
        " & ".join([*header, *(title for title, _, _ in columns.values())]) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
