"""The three plots of a prediction: envelopes, the gain landscape, and failure against radius."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from gaingym import theory
from gaingym.analysis.predict.prediction import Prediction, Setting
from gaingym.checks import Array

_LEVELS = (0.5, 0.95, 0.99)


def envelopes(prediction: Prediction) -> Figure:
    """Percentiles of ‖e‖ over time, one panel a setting, on one vertical scale."""
    question, settings = prediction.question, prediction.settings
    columns = len(settings) if len(settings) < 4 else math.ceil(math.sqrt(len(settings)))
    rows = math.ceil(len(settings) / columns)
    figure = Figure(figsize=(max(7.0, 3.8 * columns), 1.4 + 2.6 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    seconds = np.arange(question.steps + 1) / question.control_hz
    runs = int(np.clip(2_000_000 // question.steps, 1_000, 20_000))
    for i, (axes, setting) in enumerate(zip(panels, settings, strict=False)):
        loop, errors, colour = setting.loop, question.errors, _colour(i)
        distances = theory.sample_distances(loop, errors, question.steps, runs, seed=question.seed)
        median, most, nearly_all = np.quantile(distances, _LEVELS, axis=0)
        axes.fill_between(seconds, nearly_all, color=colour, alpha=0.18, lw=0, label="99 %")
        axes.fill_between(seconds, most, color=colour, alpha=0.3, lw=0, label="95 %")
        axes.plot(seconds, median, color=colour, label="median")
        if setting.held is not None:
            measured = np.quantile(setting.held.distances, _LEVELS, axis=0)
            label = f"MuJoCo, {len(setting.held.distances):,} episodes"
            axes.plot(seconds, measured.T, color="black", lw=0.7)[0].set_label(label)
        if loop.stable:
            shift = float(np.linalg.norm(theory.stationary_mean(loop, errors)))
            ceiling = shift + theory.tail_radius(theory.stationary_proxy(loop, errors), 0.05)
            axes.axhline(ceiling, color="0.35", ls="--", label="bound on 95 %, stationary")
        # A tube far wider than the errors would flatten them against the axis.
        if question.radius < 3 * nearly_all.max():
            axes.axhline(question.radius, color="black", ls=":", label="tube")
        axes.set_title(_name(i, setting), fontsize=10)
        axes.set_xlim(0, seconds[-1])
    panels[0].set_ylim(0, 1.08 * max(axes.dataLim.y1 for axes in panels) or 1.0)
    for axes in panels[len(settings) :]:
        axes.remove()
    figure.supylabel(f"error ‖e‖ ({prediction.unit})", fontsize=10)
    for axes in panels[max(0, len(settings) - columns) : len(settings)]:
        axes.set_xlabel("time (s)")
    keys: dict = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            keys.setdefault(label, handle)
    figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"Percentiles of the error in {runs:,} runs of the linear model")
    return figure


def landscape(prediction: Prediction) -> Figure:
    """The stationary variance over Kp and Kd. Unequal joints keep the first setting's ratios."""
    loops = [setting.loop for setting in prediction.settings]
    first, points = loops[0], 100 if loops[0].n <= 2 else 40
    critical = 2 * np.sqrt(first.kp * np.diag(first.mass))
    shapes = [gain / gain.mean() for gain in (first.kp, first.kd if first.kd.any() else critical)]
    kp = _span([loop.kp.mean() for loop in loops], points)
    kd = _span([loop.kd.mean() for loop in loops if loop.kd.any()] or [critical.mean()], points)
    variance = theory.landscape(
        first, prediction.question.errors, np.outer(kp, shapes[0]), np.outer(kd, shapes[1])
    ).T
    figure = Figure(figsize=(7, 5.2), layout="constrained")
    axes = figure.subplots()
    shown = np.ma.masked_where(~np.isfinite(variance) | (variance <= 0), variance)
    if shown.count():
        mesh = axes.pcolormesh(kp, kd, shown, norm=LogNorm(), shading="gouraud")
        figure.colorbar(mesh, label=f"stationary variance ({_squared(prediction.unit)})")
        levels = np.geomspace(shown.min(), 1.001 * shown.max(), 10)[1:-1]
        axes.contour(kp, kd, shown, levels, colors="white", linewidths=0.5, alpha=0.6)
    else:
        note = "Nothing random disturbs the arm: the variance is zero."
        axes.text(0.5, 0.9, note, ha="center", transform=axes.transAxes)
    for i, loop in enumerate(loops):
        # A setting with other ratios between its joints does not lie in this plane.
        gains = zip((loop.kp, loop.kd), shapes, strict=True)
        if loop.kd.any() and all(np.allclose(gain, gain.mean() * shape) for gain, shape in gains):
            point = loop.kp.mean(), loop.kd.mean()
            axes.plot(*point, "o", color="white", markeredgecolor="black", markersize=15)
            axes.annotate(str(i + 1), point, ha="center", va="center_baseline", fontsize=9)
    if len(axes.lines) < len(loops):
        note = (
            "Not marked: settings with no Kd, or with other ratios between joints than the first."
        )
        figure.supxlabel(note, fontsize=8)
    mean = ", mean over joints" if any(np.ptp(shape) for shape in shapes) else ""
    axes.set(xscale="log", yscale="log", xlabel=f"Kp{mean}", ylabel=f"Kd{mean}")
    axes.set(xlim=kp[[0, -1]], ylim=kd[[0, -1]])
    _plain_ticks(axes.xaxis, kp)
    _plain_ticks(axes.yaxis, kd)
    axes.set_title(f"The linear model's variance at {prediction.question.control_hz:g} Hz")
    return figure


def failure(prediction: Prediction) -> Figure:
    """The chance of leaving the tube against its radius: estimate, bound and measurement."""
    question, settings = prediction.question, prediction.settings
    figure = Figure(figsize=(7.5, 5.2 + 0.1 * len(settings)), layout="constrained")
    axes = figure.subplots()
    peaks = np.concatenate([np.quantile(s.estimate.peaks, [0.01, 1.0]) for s in settings])
    peaks = np.append(peaks[peaks > 0], question.radius if not peaks.any() else [])
    radii = np.geomspace(0.7 * peaks.min(), (1 + settings[0].loop.n) * peaks.max(), 300)
    keys = []
    for i, setting in enumerate(settings):
        colour, name = _colour(i), _name(i, setting)
        keys += axes.plot(radii, setting.estimate.rates(radii), color=colour, label=name)
        bound = theory.failure_bound(setting.loop, question.errors, radii, question.steps)
        axes.plot(radii, bound, color=colour, ls="--")
        if setting.held is not None:
            rates = np.mean(setting.held.peaks[:, None] >= radii[::6], axis=0)
            axes.plot(radii[::6], rates, "o", color=colour, markersize=4, fillstyle="none")
    runs = min(setting.estimate.runs for setting in settings)
    keys.append(Line2D([], [], color="0.3", label=f"estimate, {runs:,} linear runs"))
    keys.append(Line2D([], [], color="0.3", ls="--", label="failure bound"))
    if any(setting.held is not None for setting in settings):
        label = f"MuJoCo, {question.simulate:,} episodes"
        keys.append(Line2D([], [], color="0.3", ls="", marker="o", fillstyle="none", label=label))
    if radii[0] < question.radius < radii[-1]:
        keys.append(axes.axvline(question.radius, color="black", ls=":", label="tube"))
    axes.set(xscale="log", xlim=radii[[0, -1]], ylim=(-0.02, 1.02))
    _plain_ticks(axes.xaxis, radii)
    axes.set(xlabel=f"tube radius ({prediction.unit})", ylabel="chance of failure")
    axes.set_title(f"Leaving the tube within {question.steps:,} steps")
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _span(values: list[float], points: int) -> Array:
    return np.geomspace(min(values) / 5, max(values) * 5, points)


def _plain_ticks(axis: Axis, values: Array) -> None:
    """Label a logarithmic axis at 1, 2 and 5, where there is room."""
    if values[-1] / values[0] < 2000:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _name(index: int, setting: Setting) -> str:
    gains = f"Kp/Kd {setting.label}" if len(setting.label) <= 20 else "gains per joint"
    return f"{index + 1}: {gains}, {setting.figures['regime']}"


def _colour(index: int) -> tuple[float, ...]:
    return colormaps["tab20"](2 * index % 20 + index // 10)


def _squared(unit: str) -> str:
    return " or ".join(f"{part}²" for part in unit.split(" or "))
