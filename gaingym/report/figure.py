"""The size and style of all figures: the width of a paper's column, which also fits a phone."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from gaingym.checks import Array
from gaingym.measure.intervals import Estimate
from gaingym.report.page import Panel, Picture

SIZE = (4.8, 3.3)  # inches
MOST_PANELS = 12
COLOURS = ("#3b6fb6", "#e08a1e", "#1a9988", "#c8443c", "#8162b0", "#7a5c45", "#d072a8", "#6b7280")
INK, GREY, PALE = "#1f2430", "#8a919c", "#b4bac4"
_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
    "legend.labelspacing": 0.25,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a dollar sign in a user's name is not mathematics
}
_LINE = 66  # characters that fit in one line of a legend


def styled() -> Any:
    """A context in which to make and save figures."""
    return matplotlib.rc_context(_STYLE)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def panel(title: str = "", rows: int = 1, **labels: Any) -> Axes:
    """The axes of a new figure, or the top axes of its `rows`. `labels` go to `Axes.set`."""
    axes = Figure(SIZE, layout="constrained").subplots(rows, sharex=True, squeeze=False)[0, 0]
    axes.set(title=textwrap.fill(title, 52, max_lines=3), **labels)
    return axes


def clipped(text: str, most: int = 58) -> str:
    """The text, with its middle cut out if it is longer than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def legend(axes: Axes, handles: Sequence[Any] | None = None, columns: int = 0) -> None:
    """Put a legend under the axes, by default in as many columns as fit."""
    handles = axes.get_legend_handles_labels()[0] if handles is None else handles
    if labels := [clipped(str(handle.get_label())) for handle in handles]:
        columns = columns or max(1, _LINE // (max(map(len, labels)) + 5))
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def in_percent(axis: Axis) -> None:
    axis.set_major_formatter(PercentFormatter(1))


def plain_log(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, at 1, 2 and 5 where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def with_errors(estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    """Values (K,), NaN where missing, and the lengths (2, K) of their error bars."""
    value, low, high = np.array([[e.value, e.low, e.high] for e in estimates], float).T
    return value, np.nan_to_num([value - low, high - value]).clip(0)


def bars(
    estimates: Mapping[str, Estimate], xlabel: str, style: str, colours: Any = COLOURS[0]
) -> Axes:
    """A bar for each name, from the top down, with its interval and its value."""
    axes, (value, errors) = panel(xlabel=xlabel), with_errors(list(estimates.values()))
    rows = np.arange(len(value))
    axes.barh(rows, value, 0.62, xerr=errors, color=colours, error_kw={"lw": 1, "capsize": 2})
    for row, estimate, end in zip(rows, estimates.values(), value + errors[1], strict=True):
        text = "missing" if estimate.value is None else format(estimate.value, style)
        axes.annotate(text, (np.nan_to_num(end), row), (4, -3), textcoords="offset points")
    axes.set_yticks(rows, [clipped(name, 24) for name in estimates])
    spare = max(0, 3 - len(rows)) / 2
    axes.set_ylim(len(rows) - 0.5 + spare, -0.5 - spare)
    axes.set_xlim(0, 1.16 * np.nanmax([*(value + errors[1]), 1e-9]))
    return axes


def picture(name: str, panels: Sequence[Axes], caption: str, of: int = 0) -> Picture:
    """Render figures as `name`, `name-2` and so on. `of` counts those left out too."""
    names = [f"{name}-{index + 1}" if index else name for index in range(len(panels))]
    if of > len(panels):
        caption += f" The first {len(panels)} of {of} are shown."
    return Picture([_render(*pair) for pair in zip(names, panels, strict=True)], caption)


def _render(name: str, axes: Any) -> Panel:
    figure, png, pdf = axes.figure, io.BytesIO(), io.BytesIO()
    # Lay out once here. Otherwise each savefig would draw the whole figure twice.
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=170, metadata={"Software": None})
    figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    words = [axes.get_title("left"), axes.get_xlabel(), axes.get_ylabel()]
    words += [text.get_text() for legend_box in figure.legends for text in legend_box.get_texts()]
    return Panel(name, {"png": png.getvalue(), "pdf": pdf.getvalue()}, " ".join(words))
