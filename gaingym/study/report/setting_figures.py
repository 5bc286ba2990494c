"""Figures of the learners in one setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch

from gaingym.checks import Array
from gaingym.measure.copy_error import error_curve, error_line
from gaingym.measure.distance import BINS, share
from gaingym.measure.outcomes import GROUPS
from gaingym.measure.pull_back import pull_back
from gaingym.report.figure import (
    COLOURS,
    GREY,
    MOST_PANELS,
    PALE,
    bars,
    colour,
    in_percent,
    legend,
    panel,
    picture,
    with_errors,
)
from gaingym.report.page import Picture
from gaingym.study.report import settings
from gaingym.study.report.tables import GROUP_NAMES
from gaingym.study.statistics.pooling import Pooled, is_one_setting, success_of

_NEAR = {
    "under 0.5 length scales from the data": COLOURS[2],
    "0.5 to 1.5": COLOURS[1],
    "beyond 1.5": COLOURS[3],
}
_DISTANCE = "distance from the training data (length scales)"


def success(pooled: Sequence[Pooled]) -> Picture:
    """Each entry's success rate, best first."""
    ranked = sorted(pooled, key=success_of, reverse=True)[:MOST_PANELS]
    several_grids = len({id(entry.grid) for entry in ranked}) > 1
    estimates, colours = {}, []
    expert = ranked[0]["expert_success"]
    has_expert_bar = any(entry.is_expert for entry in ranked)
    if is_one_setting(pooled) and not has_expert_bar and expert.value is not None:
        estimates["the expert"] = expert
        colours.append(PALE)
    for entry in ranked:
        prefix = f"{entry.grid.title}: " if several_grids else ""
        estimates[prefix + settings.title(entry)] = entry["success"]
        colours.append(PALE if entry.is_expert else COLOURS[0])
    axes = bars(estimates, "success rate", ".1%", colours)
    axes.set(xlim=(0, 1.17), xticks=np.linspace(0, 1, 5))
    in_percent(axes.xaxis)
    count = " or ".join(sorted({f"{entry['success'].count:,}" for entry in ranked}))
    caption = f"Success in {count} episodes, with 95% intervals."
    if len(pooled) > len(ranked):
        caption += f" These are the best {len(ranked)} of {len(pooled)}."
    return picture("success", [axes], caption)


def paths(pooled: Sequence[Pooled]) -> Picture:
    """Rollouts from above, coloured by distance from the data, with the forecast's spread."""
    panels = [_paths(entry) for entry in pooled[:MOST_PANELS]]
    caption = "The first twelve rollouts of the first seed, and where all of its failures ended."
    return picture("course", panels, caption, len(pooled))


def _paths(entry: Pooled) -> Axes:
    arrays, first = entry.seeds[0].arrays, entry.results[0].measures["success"]
    axes = panel(f"{settings.title(entry)}: {first.text('.0%')} of {first.count} succeed")
    handles: list[Any] = [Line2D([], [], color="black", marker="x", ls="", label="a rollout fails")]
    axes.plot(*arrays["path"].T, color=GREY, linewidth=0.8, linestyle="--")
    for x, y, radius in arrays["posts"]:
        axes.add_patch(Circle((x, y), radius, color=COLOURS[7]))
    if "forecast_edges" in arrays:
        reached = np.isfinite(arrays["forecast_spread"])
        left, right = arrays["forecast_edges"][:, reached]
        if "time" in arrays["axes"][0]:
            right = arrays["forecast_place"][reached]
        axes.fill(*np.vstack([left, right[::-1]]).T, color=COLOURS[0], alpha=0.2, linewidth=0)
        handles.append(Patch(facecolor=COLOURS[0], alpha=0.25, label="forecast, ± 2 RMS"))
    runs, distance = arrays["drawn_runs"], arrays["drawn_distance"][:, 1:]
    segments = np.stack([runs[:, :-1], runs[:, 1:]], axis=2)[np.isfinite(distance)]
    bins = np.digitize(distance[np.isfinite(distance)], [0.5, 1.5])
    for index, (label, shade) in enumerate(_NEAR.items()):
        # One line with gaps, as thousands of separate lines are slow to save.
        broken = np.pad(segments[bins == index], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        if not arrays["has_data"]:
            shade = "#3a4150"
        drawn = axes.plot(*broken.reshape(-1, 2).T, color=shade, linewidth=0.9, label=label)
        if arrays["has_data"]:
            handles += drawn
    axes.plot(*arrays["drawn_ends"][~arrays["success"]].T, "x", color="black", ms=3.5, mew=0.7)
    axes.set(xlabel=arrays["axes"][0], ylabel=arrays["axes"][1])
    if len(arrays["posts"]):
        (x0, y0), (x1, y1) = arrays["path"].min(axis=0), arrays["path"].max(axis=0)
        axes.set(xlim=(x0 - 0.04, x1 + 0.04), ylim=(y0 - 0.1, y1 + 0.1), aspect="equal")
    legend(axes, handles, columns=2)
    return axes


def distances(pooled: Sequence[Pooled]) -> Picture:
    """The distribution of each group of frames over distance, and the action error there."""
    caption = "Bars: the share of frames at each distance. Dots: the action error there."
    return picture(
        "distance", [_distances(entry) for entry in pooled[:MOST_PANELS]], caption, len(pooled)
    )


def _distances(entry: Pooled) -> Axes:
    axes = panel(entry.name, xlabel=_DISTANCE, ylabel="share of frames; action error")
    middles = np.arange(len(BINS)) * 0.5 + 0.25
    for shift, group, shade in zip((-1, 0, 1), GROUPS, (COLOURS[2], PALE, COLOURS[1]), strict=True):
        tallies = [seed.tally(group) for seed in entry.seeds]
        value, errors = with_errors([share(tallies, bin) for bin in range(len(BINS))])
        style: Any = {"color": shade, "label": f"{GROUP_NAMES[group]} frames"}
        axes.bar(middles + 0.14 * shift, value, 0.14, yerr=errors, error_kw={"lw": 0.7}, **style)
    if curve := error_curve(tallies):
        x = np.array([d for d, _ in curve])
        value, errors = with_errors([error for _, error in curve])
        axes.errorbar(
            x, value, errors, fmt="o", ms=4, color=COLOURS[3], label="action error, on-policy"
        )
        if line := error_line(curve):
            axes.plot(x, line.intercept + line.slope * x, color=COLOURS[3], linewidth=1)
    axes.set_ylim(bottom=0)
    in_percent(axes.yaxis)
    legend(axes)
    return axes


def over_an_episode(pooled: Sequence[Pooled]) -> list[Picture]:
    """The figures of pull-back, steps lost and loop gain for which there are data."""
    return list(filter(None, [_pull_back(pooled), _steps_lost(pooled), _loop_gains(pooled)]))


def _having(pooled: Sequence[Pooled], array: str) -> list[tuple[str, Pooled]]:
    """The entries that have this array, each with its colour, which all figures share."""
    coloured = [(colour(index), entry) for index, entry in enumerate(pooled)]
    return [(shade, entry) for shade, entry in coloured if array in entry.seeds[0].arrays]


def _pull_back(pooled: Sequence[Pooled]) -> Picture | None:
    located = [
        (colour(i), entry) for i, entry in enumerate(pooled) if entry.seeds[0].arrays["has_data"]
    ]
    if not located:
        return None
    axes = panel(xlabel=_DISTANCE, ylabel="pull-back per step", xlim=(-0.5, 2.5))
    for index, (shade, entry) in enumerate(located):
        on_policy = [seed.tally("own") for seed in entry.seeds]
        value, errors = with_errors([pull_back(on_policy, bin) for bin in (1, 2, 3)])
        x = np.arange(3) + 0.5 * (index + 0.5) / len(located) - 0.25
        axes.errorbar(x, value, errors, fmt="o", color=shade, label=entry.name)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set_xticks(range(3), BINS[1:4])
    in_percent(axes.yaxis)
    legend(axes)
    caption = "The share of its distance that a rollout recovers per step. Sparse bins are omitted."
    return picture("pull-back", [axes], caption)


def _steps_lost(pooled: Sequence[Pooled]) -> Picture | None:
    if not (with_curves := _having(pooled, "cost_curve")):
        return None
    axes = panel(xlabel="time (control steps)", ylabel="steps lost so far")
    for shade, entry in with_curves:
        curves: Array = np.array([seed.arrays["cost_curve"] for seed in entry.seeds])
        steps = np.arange(1, curves.shape[1] + 1)
        axes.plot(steps, curves.mean(axis=0), color=shade, label=entry.name)
        axes.fill_between(steps, curves.min(0), curves.max(0), color=shade, alpha=0.15, lw=0)
    legend(axes)
    caption = "Steps lost over time. Bands span the seeds. An upward bend means compounding error."
    return picture("steps-lost", [axes], caption)


def _loop_gains(pooled: Sequence[Pooled]) -> Picture | None:
    if not (forecast := _having(pooled, "forecast_loop_gain")):
        return None
    axes = panel(
        xlabel="time in an undisturbed rollout (steps)", ylabel="loop gain across the path"
    )
    for shade, entry in forecast:
        arrays = entry.seeds[0].arrays
        axes.plot(arrays["forecast_loop_gain"], color=shade, lw=1.1, label=entry.name)
    axes.plot(arrays["forecast_controller_gain"], "k--", linewidth=1, label="controller alone")
    legend(axes)
    caption = "For the first seed. The gap to the dashed line is the policy's contribution."
    return picture("loop-gain", [axes], caption)
