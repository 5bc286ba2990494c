"""Figures that follow a grid: heat maps over gains, curves, and growth with the horizon."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from gaingym.analysis.pooling import Pooled, group_by, shown
from gaingym.analysis.scoring import Score
from gaingym.measure.cost import exponent
from gaingym.measure.intervals import Estimate
from gaingym.report.page import COLOURS, Picture, picture
from gaingym.report.setting_figures import panels, with_errors

MOST_PANELS = 12
HORIZON_KEYS = ("posts", "steps")
_RATIOS = (0.1, 0.3, 1, 3, 10)
_GAIN_NAMES = {
    "kp": "Kp",
    "kd": "Kd",
    "p_gain": "P register",
    "natural_frequency": "natural frequency (rad/s)",
    "damping_ratio": "damping ratio",
}
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _cut(caption: str, count: int) -> str:
    return caption + (
        f" The first {MOST_PANELS} of {count} are shown." if count > MOST_PANELS else ""
    )


def _title(one: Pooled, without: Sequence[str]) -> str:
    return ", ".join(filter(None, [one.name, one.where(without)]))


def heat_maps(pooled: Sequence[Pooled], stiffness: str, damping: str, name: str) -> Picture:
    """Success over two axes of gains, for each learner and other setting."""
    maps = group_by(pooled, lambda one: _title(one, (stiffness, damping)))
    ruled = (stiffness, damping) == ("kp", "kd")
    figure, axes = panels(
        min(len(maps), MOST_PANELS), 4.6, 3.5, across=3 if len(maps) % 3 == 0 else 2
    )
    xs, ys = (sorted(pooled[0].grid.axes[key], key=np.mean) for key in (stiffness, damping))
    for ax, (title, points) in zip(axes, maps.items(), strict=False):
        table = np.full((len(ys), len(xs)), np.nan)
        for one in points:
            x, y = xs.index(one.point[stiffness]), ys.index(one.point[damping])
            success = one["success"]
            text = "screened out" if one.finished else "failed"
            if one.ranked and success.value is not None:
                table[y, x] = success.value
                text = f"{success.value:.0%}\n{success.low:.0%}–{success.high:.0%}"
            text = "expert\nfails" if one.expert_fails else text
            if max(table.shape) <= 7:
                colour = "white" if table[y, x] < 0.55 else "black"
                ax.text(x, y, text, ha="center", va="center", fontsize=8, color=colour)
        image = ax.imshow(table, origin="lower", vmin=0, vmax=1, cmap="viridis", aspect="auto")
        ax.set_xticks(range(len(xs)), map(shown, xs))
        ax.set_yticks(range(len(ys)), map(shown, ys))
        ax.set(title=title, xlabel=_GAIN_NAMES[stiffness], ylabel=_GAIN_NAMES[damping])
        if ruled and (done := next((one for one in points if one.finished), None)):
            _damping_lines(ax, xs, ys, done.results[0].inertia)
    figure.colorbar(image, ax=axes, format=PercentFormatter(1), label="success", shrink=0.8)
    lines = " Dashed lines join equal damping ratios ζ, for the mean joint." * ruled
    return picture(name, figure, _cut(f"Success with its interval.{lines}", len(maps)))


def _damping_lines(ax: Axes, kps: list[Any], kds: list[Any], inertia: float) -> None:
    def along(values: list[Any]) -> tuple[Any, Any]:
        """Places on an axis out to the map's edges, and the logarithm of the gain at each."""
        logs = np.log(np.maximum([np.mean(value) for value in values], 1e-3))
        wider = [1.5 * logs[0] - 0.5 * logs[1], *logs, 1.5 * logs[-1] - 0.5 * logs[-2]]
        return [-0.5, *range(len(values)), len(values) - 0.5], np.array(wider)

    (x, kp), (y, kd) = along(kps), along(kds)
    ratio = kd[:, None] - np.log(2) - (kp + np.log(inertia)) / 2
    levels = [level for level in np.log(_RATIOS) if ratio.min() < level < ratio.max()]
    if levels:
        lines = ax.contour(x, y, ratio, levels, colors="#f2f2f2", linestyles="--", linewidths=0.8)
        # Labels go near the left or right edge of a cell, clear of its figures.
        for level, segments in zip(levels, lines.allsegs, strict=True):
            ends = np.concatenate(segments)
            at = ends[ends[:, 0].argmax()]
            box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.9}
            ax.annotate(f"ζ {np.exp(level):.2g}", at, ha="right", va="top", fontsize=7.5, bbox=box)


def _lines(
    ax: Axes, lines: Mapping[str, list[Pooled]], axis: str, measure: str, label: str
) -> None:
    """Draw a measure over one axis, with intervals. An entry that is not ranked leaves a gap."""
    values = next(iter(lines.values()))[0].grid.axes[axis]
    numeric = all(isinstance(value, int | float) for value in values)
    values = sorted(values) if numeric else values
    for index, (title, line) in enumerate(lines.items()):
        line = sorted(line, key=lambda one: values.index(one.point[axis]))
        value, errors = with_errors([one[measure] if one.ranked else Estimate() for one in line])
        x = np.arange(len(values)) + 0.03 * (index - (len(lines) - 1) / 2)
        style: Any = {"fmt": "o-" if numeric else "o", "ms": 4, "elinewidth": 0.8}
        ax.errorbar(x, value, errors, color=COLOURS[index % 8], label=title, **style)
    ax.set_xticks(range(len(values)), map(shown, values))
    ax.set(xlabel=_GAIN_NAMES.get(axis, axis), ylabel=label, xlim=(-0.3, len(values) - 0.7))
    if measure == "success":
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def curves(pooled: Sequence[Pooled], axis: str, name: str) -> Picture:
    """Success over one axis: a line for each learner, a panel for each value of the other axes."""
    plots = group_by(pooled, lambda one: one.where([axis]))
    figure, axes = panels(
        min(len(plots), MOST_PANELS), 3.7, 2.9, across=2 if len(plots) == 4 else 3
    )
    for ax, (title, points) in zip(axes, plots.items(), strict=False):
        _lines(ax, group_by(points, lambda one: one.name), axis, "success", "success")
        ax.set_title(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
    caption = f"Success over {axis}, with intervals. A gap is a cell that is not ranked."
    return picture(name, figure, _cut(caption, len(plots)))


def jumps(pooled: Sequence[Pooled], axis: str, name: str) -> Picture:
    """Success, the jump at a hand-over and its torque, over one of the executor's settings."""
    lines = group_by(pooled, lambda one: _title(one, [axis]))
    figure, axes = panels(3, 3.5, 3.1, across=3)
    labels = {
        "success": "success",
        "target_jump": "jump in the target (rad)",
        "jump_torque": "step in the torque (N·m)",
    }
    for ax, (measure, label) in zip(axes, labels.items(), strict=True):
        _lines(ax, dict(list(lines.items())[:MOST_PANELS]), axis, measure, label)
    for ax in axes[1:]:
        ax.set_ylim(bottom=0)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = "The mean jump where one chunk gives way to the next, at the joint that jumps most."
    return picture(name, figure, _cut(caption, len(lines)))


def exponents(pooled: Sequence[Pooled], axis: str) -> dict[str, tuple[list[Pooled], Estimate]]:
    """For each line along `axis`, its points by horizon and the slope of ln C against ln T."""
    fitted = {}
    whole = [one for one in pooled if one.ranked and len(one.finished) == one.asked]
    whole = [one for one in whole if one.seeds[0].has_expert]
    for title, line in group_by(whole, lambda one: _title(one, [axis])).items():
        line.sort(key=lambda one: one["steps_allowed"].value or 0)
        horizons = [int(one["steps_allowed"].value or 0) for one in line]
        lost = [[seed.arrays["steps_lost"] for seed in one.seeds] for one in line]
        fitted[title] = line, exponent(horizons, lost)
    return fitted


def growth(fitted: Mapping[str, tuple[list[Pooled], Estimate]], name: str) -> Picture:
    """Lost steps against the horizon, on log axes."""
    figure, (ax,) = panels(1, 7, 3.4)
    for index, (title, (line, slope)) in enumerate(list(fitted.items())[:MOST_PANELS]):
        horizons = np.array([one["steps_allowed"].value for one in line])
        value, errors = with_errors([one["steps_lost"] for one in line])
        colour, label = COLOURS[index % 8], f"{title}: exponent {slope.text('.2f')}"
        ax.errorbar(horizons, value, errors, fmt="o", ms=4, color=colour, label=label)
        level = np.exp(np.mean(np.log(value) - (slope.value or 0) * np.log(horizons)))
        ax.plot(horizons, level * horizons ** (slope.value or 0), color=colour, linewidth=1)
    ax.set(xscale="log", yscale="log", xlabel="steps allowed, T", ylabel="steps lost, C(T)")
    ax.set_xticks(horizons)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for side in (ax.xaxis, ax.yaxis):
        side.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    ax.legend()
    caption = "A slope of 2 means that a slip costs all the steps after it; 1, a fixed number."
    return picture(name, figure, _cut(caption, len(fitted)))


def predictors(scores: Mapping[str, Score]) -> Picture:
    """Each predictor against measured success."""
    figure, axes = panels(len(scores), 3.6, 3.0, across=3)
    names = list(dict.fromkeys(name for score in scores.values() for name in score.learners))
    for ax, (key, score) in zip(axes, scores.items(), strict=True):
        for index, name in enumerate(names):
            points = score.points[score.learners == name]
            ax.plot(*points.T, "o", ms=3.5, alpha=0.7, mew=0, color=COLOURS[index % 8], label=name)
        ax.set(title=f"rank correlation {score.correlation.text('.2f')}", ylim=(-0.03, 1.03))
        ax.set_xlabel(score.title.removeprefix("Lower "))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        if key == "forecast_success":
            ax.plot([0, 1], [0, 1], color="#8a919c", linewidth=0.8, zorder=0)
            ax.xaxis.set_major_formatter(PercentFormatter(1))
        elif len(score.points) and score.points[:, 0].min() > 0:
            ax.set_xscale("log")
            ax.xaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    axes[0].set_ylabel("measured success")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    caption = (
        "One dot for each trained policy. Correlations are signed so that 1 is a perfect ranking."
    )
    return picture("predictors", figure, caption)
