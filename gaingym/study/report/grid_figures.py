"""Figures that follow a grid: heat maps over gains, curves, and growth with the horizon."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gaingym.measure.intervals import Estimate
from gaingym.report.figure import (
    GREY,
    MOST_PANELS,
    colour,
    in_percent,
    legend,
    panel,
    picture,
    plain_log,
    with_errors,
)
from gaingym.report.page import Picture
from gaingym.study.report import settings
from gaingym.study.statistics.pooling import Pooled, group_by
from gaingym.study.statistics.predictors import PREDICTORS, Score
from gaingym.text import shown

_RATIOS = (0.1, 0.3, 1, 3, 10)
_MOST_LINES = 6


def _groups(
    pooled: Sequence[Pooled], name: Callable[[Pooled], str], first: Pooled | None
) -> list[tuple[str, list[Pooled]]]:
    """The entries grouped by `name`, starting with the group that `first` belongs to."""
    wanted = None if first is None else name(first)
    return sorted(group_by(pooled, name).items(), key=lambda group: group[0] != wanted)


def heat_maps(
    pooled: Sequence[Pooled], gains: tuple[str, str], first: Pooled | None, name: str
) -> Picture:
    """Success over a stiffness and a damping, for each learner and other setting."""
    maps = _groups(pooled, lambda entry: settings.title(entry, gains), first)
    panels = [_heat_map(title, points, gains) for title, points in maps[:MOST_PANELS]]
    caption = "Success, with its 95% interval."
    if gains == ("kp", "kd"):
        caption += " Dashed lines join equal damping ratios ζ."
    return picture(name, panels, caption, len(maps))


def _heat_map(title: str, points: Sequence[Pooled], gains: tuple[str, str]) -> Axes:
    xlabel, ylabel = (settings.heading(key, points) for key in gains)
    axes = panel(title, xlabel=xlabel, ylabel=ylabel)
    xs, ys = (sorted(points[0].grid.axes[key], key=np.mean) for key in gains)
    table = np.full((len(ys), len(xs)), np.nan)
    for entry in points:
        x, y = xs.index(entry.point[gains[0]]), ys.index(entry.point[gains[1]])
        success = entry["success"]
        if entry.expert_fails:
            text = "expert\nfails"
        elif entry.ranked and success.value is not None:
            table[y, x] = success.value
            text = f"{success.value:.0%}\n{100 * (success.low or 0):.0f}–{success.high:.0%}"
        elif entry.finished:
            text = "screened\nout"
        else:
            text = "did not\nrun"
        if max(table.shape) <= 6:
            ink = "white" if table[y, x] < 0.55 else "black"
            # A backing in the cell's colour keeps the lines of damping ratio off the numbers.
            backing = {"fc": colormaps["viridis"](table[y, x]), "ec": "none", "pad": 1}
            axes.text(x, y, text, ha="center", va="center", fontsize=8, color=ink, bbox=backing)
    image = axes.imshow(table, origin="lower", vmin=0, vmax=1, cmap="viridis", aspect="auto")
    axes.set_xticks(range(len(xs)), map(shown, xs))
    axes.set_yticks(range(len(ys)), map(shown, ys))
    if gains == ("kp", "kd") and (
        done := next((entry for entry in points if entry.finished), None)
    ):
        _damping_lines(axes, xs, ys, done.results[0].inertia)
    axes.figure.colorbar(image, format=PercentFormatter(1), label="success rate")
    return axes


def _damping_lines(axes: Axes, kps: list[Any], kds: list[Any], inertia: float) -> None:
    def along(values: list[Any]) -> tuple[Any, Any]:
        """Positions on an axis out to the map's edges, and the log of the gain at each."""
        logs = np.log(np.maximum([np.mean(value) for value in values], 1e-3))
        wider = [1.5 * logs[0] - 0.5 * logs[1], *logs, 1.5 * logs[-1] - 0.5 * logs[-2]]
        return [-0.5, *range(len(values)), len(values) - 0.5], np.array(wider)

    (x, kp), (y, kd) = along(kps), along(kds)
    ratio = kd[:, None] - np.log(2) - (kp + np.log(inertia)) / 2
    levels = [level for level in np.log(_RATIOS) if ratio.min() < level < ratio.max()]
    if levels:
        lines = axes.contour(x, y, ratio, levels, colors="#f2f2f2", linestyles="--", linewidths=0.8)
        # Labels go near the left or right edge of a cell, clear of its numbers.
        for level, segments in zip(levels, lines.allsegs, strict=True):
            ends = np.concatenate(segments)
            at = ends[ends[:, 0].argmax()]
            box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.9}
            axes.annotate(
                f"ζ {np.exp(level):.2g}", at, ha="right", va="top", fontsize=7.5, bbox=box
            )


def _lines(title: str, lines: Mapping[str, list[Pooled]], axis: str, measure: str) -> Axes:
    """A measure over one axis, with intervals. An entry that is not ranked leaves a gap."""
    first_line = next(iter(lines.values()))
    values = first_line[0].grid.axes[axis]
    axes = panel(title, xlabel=settings.heading(axis, first_line), xlim=(-0.3, len(values) - 0.7))
    numeric = all(isinstance(value, int | float) for value in values)
    if numeric:
        values = sorted(values)
    for index, (label, line) in enumerate(lines.items()):
        line = sorted(line, key=lambda entry: values.index(entry.point[axis]))
        value, errors = with_errors(
            [entry[measure] if entry.ranked else Estimate() for entry in line]
        )
        x = np.arange(len(values)) + 0.03 * (index - (len(lines) - 1) / 2)
        style: Any = {"fmt": "o-" if numeric else "o", "ms": 4, "elinewidth": 0.8}
        axes.errorbar(x, value, errors, color=colour(index), label=label, **style)
    axes.set_xticks(range(len(values)), map(shown, values))
    legend(axes)
    return axes


def _panels(
    pooled: Sequence[Pooled], axis: str, first: Pooled | None
) -> list[tuple[str, dict[str, list[Pooled]]]]:
    """Each panel's title and lines: a line per learner, or for one learner, per axis value."""
    others = [key for key in pooled[0].grid.axes if key != axis]
    few = [key for key in others if len(pooled[0].grid.axes[key]) <= _MOST_LINES]
    if len(pooled[0].grid.learners) > 1 or not few:
        groups = _groups(pooled, lambda entry: settings.where(entry, [axis]), first)
        return [(title, group_by(points, lambda entry: entry.name)) for title, points in groups]
    rest = [axis, *(key for key in others if key != few[-1])]
    groups = _groups(pooled, lambda entry: settings.title(entry, [axis, few[-1]]), first)
    return [
        (title, group_by(points, lambda entry: settings.where(entry, rest)))
        for title, points in groups
    ]


def curves(pooled: Sequence[Pooled], axis: str, first: Pooled | None, name: str) -> Picture:
    """Success over one axis."""
    groups = _panels(pooled, axis, first)
    panels = [_lines(title, lines, axis, "success") for title, lines in groups[:MOST_PANELS]]
    for axes in panels:
        axes.set(ylabel="success rate", ylim=(-0.03, 1.03))
        in_percent(axes.yaxis)
    caption = "Success, with 95% intervals."
    if not all(entry.ranked for entry in pooled):
        caption += " A gap is a setting that is not ranked."
    return picture(name, panels, caption, len(groups))


def jumps(pooled: Sequence[Pooled], axis: str, suffix: str) -> list[Picture]:
    """The target jump and torque step at a chunk boundary, over one executor setting."""
    groups, pictures = _panels(pooled, axis, None), []
    for name, measure, quantity, unit in (
        ("jumps", "target_jump", "jump in the target", "rad"),
        ("jump-torques", "jump_torque", "step in the torque", "N·m"),
    ):
        panels = [
            _lines(title, lines, axis, measure) for title, lines in groups[: MOST_PANELS // 2]
        ]
        top = max(axes.get_ylim()[1] for axes in panels)
        for axes in panels:
            axes.set(ylabel=f"{quantity} ({unit})", ylim=(0, top))
        caption = f"The mean {quantity} at a chunk boundary, at the joint where it is largest."
        pictures.append(picture(name + suffix, panels, caption, len(groups)))
    return pictures


def growth(fitted: Mapping[str, tuple[list[Pooled], Estimate]], axis: str, name: str) -> Picture:
    """Lost steps against the horizon that the setting `axis` gives, on log axes."""
    lines, panels = list(fitted.items()), []
    for first in range(0, len(lines), _MOST_LINES)[:MOST_PANELS]:
        axes = panel(
            xscale="log", yscale="log", xlabel=f"steps allowed ({axis})", ylabel="steps lost"
        )
        for index, (title, (line, slope)) in enumerate(lines[first : first + _MOST_LINES]):
            horizons = np.array([entry["steps_allowed"].value for entry in line])
            value, errors = with_errors([entry["steps_lost"] for entry in line])
            label, style = f"{title}: exponent {slope.text('.2f')}", "o"
            if slope.value is None:
                label, style = f"{title}: no exponent", "o:"
            else:
                level = np.exp(np.mean(np.log(value) - slope.value * np.log(horizons)))
                axes.plot(horizons, level * horizons**slope.value, color=colour(index), lw=1)
            axes.errorbar(
                horizons, value, errors, fmt=style, ms=4, color=colour(index), label=label
            )
            if not value.all():  # linear below 1, so that 0 has a place
                axes.set_yscale("symlog", linthresh=1, linscale=0.5)
        plain_log(axes.xaxis)
        if axes.get_yscale() == "log":
            plain_log(axes.yaxis)
        axes.yaxis.set_major_formatter("{x:g}")
        settings_there = [
            f"{h:g} ({entry.point[axis]})" for h, entry in zip(horizons, line, strict=True)
        ]
        axes.set_xticks(horizons, settings_there)
        legend(axes)
        panels.append(axes)
    caption = "Lost steps against the length of the episode, on logarithmic axes."
    return picture(name, panels, caption, math.ceil(len(lines) / _MOST_LINES))


def predictors(scores: Mapping[str, Score]) -> Picture:
    """Each predictor against measured success."""
    names = list(dict.fromkeys(name for score in scores.values() for name in score.learners))
    panels = []
    for key, score in scores.items():
        if not len(score.points):
            continue
        axes = panel(f"rank correlation {score.correlation.text('.2f')}", ylim=(-0.03, 1.03))
        for index, name in enumerate(names):
            points = score.points[score.learners == name]
            axes.plot(*points.T, "o", ms=3.5, alpha=0.7, mew=0, color=colour(index), label=name)
        axes.set(xlabel=PREDICTORS[key].axis_label, ylabel="measured success")
        in_percent(axes.yaxis)
        if key == "forecast_success":
            axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=0)
            in_percent(axes.xaxis)
        elif score.points[:, 0].min() > 0:
            axes.set_xscale("log")
            plain_log(axes.xaxis)
        legend(axes)
        panels.append(axes)
    caption = (
        "One dot for each trained policy. Correlations are signed so that 1 is a perfect ranking."
    )
    return picture("predictors", panels, caption)
