"""Figures of the learners in one setting."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import PercentFormatter

from gaingym.analysis.pooling import Pooled
from gaingym.checks import Array
from gaingym.measure.assessment import GROUPS
from gaingym.measure.copy_error import error_curve, error_line
from gaingym.measure.distance import BINS, share
from gaingym.measure.intervals import Estimate
from gaingym.measure.pull_back import pull_back
from gaingym.report.page import COLOURS, Picture, picture
from gaingym.report.tables import GROUP_NAMES

_NEAR = {
    "under 0.5 bandwidths from the data": "#1a9988",
    "0.5 to 1.5": "#e8a020",
    "beyond 1.5": "#c8443c",
}
_TUBE = "#3b6fb6"


def panels(count: int, width: float, height: float, across: int = 2) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each of this size in inches, `across` to a row."""
    columns = min(count, across)
    rows = -(-count // columns)
    figure = Figure((max(6.5, width * columns), height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def with_errors(estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    """Values (K,), NaN where missing, and the lengths (2, K) of their error bars."""
    value, low, high = np.array([[e.value, e.low, e.high] for e in estimates], float).T
    return value, np.nan_to_num([value - low, high - value]).clip(0)


def course(pooled: Sequence[Pooled], name: str = "course") -> Picture:
    """Runs from above, coloured by distance from the data, under the forecast's tube."""
    flat = len(pooled[0].seeds[0].arrays["posts"]) > 0
    figure, axes = panels(len(pooled), 5.2, 2.3 if flat else 3.2)
    for ax, one in zip(axes, pooled, strict=True):
        _draw_course(ax, one.seeds[0].arrays)
        success = one.results[0].measures["success"]
        title = ", ".join(filter(None, [one.name, one.where()]))
        ax.set_title(f"{title}\nsuccess {success.text('.0%')} of {success.count} runs", loc="left")
    keys: list = [Line2D([], [], color=colour, label=label) for label, colour in _NEAR.items()]
    keys = keys if any(one.seeds[0].arrays["has_data"] for one in pooled) else []
    keys.append(Line2D([], [], color="black", marker="x", linestyle="", label="a run's failure"))
    if any("forecast_edges" in one.seeds[0].arrays for one in pooled):
        keys.append(Patch(facecolor=_TUBE, alpha=0.25, label="forecast, ± 2 spreads"))
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 3 * len(axes)))
    caption = (
        "The first twelve runs of the first seed, and where all of that seed's failures ended."
    )
    return picture(name, figure, caption)


def _draw_course(ax: Axes, arrays: dict[str, Array]) -> None:
    ax.plot(*arrays["path"].T, color="#8a919c", linewidth=0.8, linestyle="--")
    for x, y, radius in arrays["posts"]:
        ax.add_patch(Circle((x, y), radius, color="#6b7280"))
    if "forecast_edges" in arrays:
        reached = np.isfinite(arrays["forecast_spread"])
        left, right = arrays["forecast_edges"][:, reached]
        if "time" in arrays["axes"][0]:
            right = arrays["forecast_place"][reached]
        ax.fill(*np.vstack([left, right[::-1]]).T, color=_TUBE, alpha=0.2, linewidth=0)
    runs, d = arrays["drawn_runs"], arrays["drawn_distance"][:, 1:]
    segments = np.stack([runs[:, :-1], runs[:, 1:]], axis=2)[np.isfinite(d)]
    lines = LineCollection(list(segments), linewidths=0.9, colors="#3a4150")
    if arrays["has_data"]:
        colours = ListedColormap(list(_NEAR.values()))
        lines.set_color(colours(BoundaryNorm([0, 0.5, 1.5, 9], 3)(d[np.isfinite(d)])))
    ax.add_collection(lines)
    ax.plot(*arrays["drawn_ends"][~arrays["success"]].T, "x", color="black", ms=3.5, mew=0.7)
    ax.set(xlabel=arrays["axes"][0], ylabel=arrays["axes"][1])
    if len(arrays["posts"]):
        (x0, y0), (x1, y1) = arrays["path"].min(axis=0), arrays["path"].max(axis=0)
        ax.set(xlim=(x0 - 0.04, x1 + 0.04), ylim=(y0 - 0.07, y1 + 0.07), aspect="equal")
    else:
        ax.autoscale()


def distances(pooled: Sequence[Pooled]) -> Picture:
    """Where the three kinds of frame lie, and the copy error there."""
    figure, axes = panels(len(pooled), 3.6, 2.8, across=3)
    middles = np.arange(len(BINS)) * 0.5 + 0.25
    for ax, one in zip(axes, pooled, strict=True):
        for shift, group, colour in zip(
            (-1, 0, 1), GROUPS, ("#1a9988", "#9aa3b0", "#e8a020"), strict=True
        ):
            tallies = [seed.tally(group) for seed in one.seeds]
            value, errors = with_errors([share(tallies, bin) for bin in range(len(BINS))])
            label = f"{GROUP_NAMES[group]} frames"
            ax.bar(
                middles + 0.14 * shift,
                value,
                0.14,
                yerr=errors,
                color=colour,
                label=label,
                error_kw={"lw": 0.7},
            )
        if curve := error_curve(tallies):
            x = np.array([d for d, _ in curve])
            value, errors = with_errors([error for _, error in curve])
            ax.errorbar(
                x, value, errors, fmt="o", ms=4, color="#c8443c", label="copy error on own frames"
            )
            if line := error_line(curve):
                ax.plot(x, line.intercept + line.slope * x, color="#c8443c", linewidth=1)
        ax.set(title=one.name, xlabel="distance from the data (bandwidths)", ylim=(0, None))
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=min(4, 2 * len(axes)),
    )
    caption = "Bars: the share of frames in each bin. Dots: the copy error there, with its line."
    return picture("distance", figure, caption)


def pull_and_cost(pooled: Sequence[Pooled]) -> list[Picture]:
    """Pull-back by bin, and lost steps over time."""
    figure, (ax,) = panels(1, 7, 2.8)
    for index, one in enumerate(pooled):
        if one.seeds[0].arrays["has_data"]:
            own = [seed.tally("own") for seed in one.seeds]
            value, errors = with_errors([pull_back(own, bin) for bin in (1, 2, 3)])
            x = np.arange(3) + 0.5 * (index + 0.5) / len(pooled) - 0.25
            ax.errorbar(x, value, errors, fmt="o", color=COLOURS[index % 8], label=one.name)
    ax.axhline(0, color="#8a919c", linewidth=0.8)
    ax.set_xticks(range(3), BINS[1:4])
    ax.set(
        xlabel="distance from the data (bandwidths)", ylabel="pull-back a step", xlim=(-0.5, 2.5)
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    pictures = []
    if ax.containers:
        figure.legend(loc="outside right upper")
        caption = "The share of its distance that a run recovers in a step. Sparse bins are empty."
        pictures.append(picture("pull-back", figure, caption))
    if not pooled[0].seeds[0].has_expert:
        return pictures

    figure, (ax,) = panels(1, 7, 2.8)
    for index, one in enumerate(pooled):
        curves = np.array([seed.arrays["cost_curve"] for seed in one.seeds])
        steps, colour = np.arange(1, curves.shape[1] + 1), COLOURS[index % 8]
        ax.plot(steps, curves.mean(axis=0), color=colour, label=one.name)
        ax.fill_between(
            steps, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.15, lw=0
        )
    ax.set(xlabel="step t", ylabel="steps lost so far, C(t)")
    figure.legend(loc="outside right upper")
    caption = "Lost steps over time. Bands span the seeds. A curve that bends upward compounds."
    return [*pictures, picture("steps-lost", figure, caption)]


def loop_gains(pooled: Sequence[Pooled]) -> Picture:
    """The forecast's loop gain at each step, and the controller's part of it."""
    figure, (ax,) = panels(1, 7, 2.8)
    for index, one in enumerate(pooled):
        arrays = one.seeds[0].arrays
        ax.plot(arrays["forecast_loop_gain"], color=COLOURS[index % 8], lw=1.1, label=one.name)
    ax.plot(arrays["forecast_controller_gain"], "k--", linewidth=1, label="controller alone")
    ax.set(xlabel="step of the calm run", ylabel="loop gain across the path")
    figure.legend(loc="outside right upper")
    caption = (
        "The share of a small displacement that is left a step later, for the first seed. The gap "
        "to the dashed line is what the policy does; above 1, displacements grow."
    )
    return picture("loop-gain", figure, caption)
