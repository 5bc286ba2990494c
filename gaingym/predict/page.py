"""The page of `gaingym predict`: sliders, envelopes, the gain landscape, and the failure rate."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D

from gaingym import theory
from gaingym.checks import Array
from gaingym.predict import report as words
from gaingym.predict.nearby import nearby
from gaingym.predict.prediction import Prediction, Progress, Setting
from gaingym.report.figure import colour, in_percent, legend, panel, picture, plain_log, styled
from gaingym.report.page import Page, Picture, Section, Widget, made_with, render
from gaingym.threads import one_thread

_ON_SLIDERS = (
    "kp", "kd", "damping_ratio", "p_gain", "gains", "control_hz", "steps", "radius", "simulate",
)  # fmt: skip
_LEVELS = (0.5, 0.95, 0.99)
_MOST_CURVES = 8


def files(prediction: Prediction, command: str, progress: Progress) -> dict[str, bytes]:
    """The page, the results as JSON and the plots, by file name."""
    with one_thread(), styled():
        pictures = [draw(prediction) for draw in (_failure, _landscape, _envelopes)]
        sliders = nearby(prediction, progress)
    sliders["command"] = words.invocation(prediction.question, _ON_SLIDERS).line()
    table = words.table(prediction.settings, prediction.unit)
    sections = [
        Section("The numbers", tables=[("", table)], notes=words.notes(prediction)),
        Section("The error and the failure rate", pictures=pictures),
    ]
    method = f"We used the linear model of {made_with()}, in which {words.conditions(prediction)}."
    title, answer = f"Gains for {Path(prediction.question.arm).name}", words.answer(prediction)
    markup = render("gaingym.predict", "sliders.html", values=sliders)
    script = Path(__file__).with_name("sliders.js").read_text("utf-8")
    widget = Widget(markup, script, "tube poles damping ratio Γ")
    page = Page(title, answer, None, sections, method, command, widget=widget)
    html, results = words.FILES
    return page.files(html, "") | {results: f"{words.as_json(prediction)}\n".encode()}


def _envelopes(prediction: Prediction) -> Picture:
    """Percentiles of ‖e‖ over time, one panel per setting, on one vertical scale."""
    question, panels = prediction.question, []
    seconds = np.arange(question.steps + 1) / question.control_hz
    runs = int(np.clip(2_000_000 // question.steps, 1_000, 20_000))
    for index, setting in enumerate(prediction.settings):
        loop, errors, shade = setting.loop, question.errors, colour(index)
        axes = panel(_name(index, setting), xlabel="time (s)", xlim=(0, seconds[-1]))
        distances = theory.sample_distances(loop, errors, question.steps, runs, seed=question.seed)
        median, most, nearly_all = np.quantile(distances, _LEVELS, axis=0)
        axes.fill_between(seconds, nearly_all, color=shade, alpha=0.18, lw=0, label="99%")
        axes.fill_between(seconds, most, color=shade, alpha=0.3, lw=0, label="95%")
        axes.plot(seconds, median, color=shade, label="median")
        if setting.held is not None:
            measured = np.quantile(setting.held.distances, _LEVELS, axis=0)
            label = f"MuJoCo, {len(setting.held.distances):,} rollouts"
            axes.plot(seconds, measured.T, color="black", lw=0.7)[0].set_label(label)
        if loop.stable:
            shift = float(np.linalg.norm(theory.stationary_mean(loop, errors)))
            ceiling = shift + theory.tail_radius(theory.stationary_proxy(loop, errors), 0.05)
            axes.axhline(ceiling, color="0.35", ls="--", label="bound on 95%")
        # A tube far wider than the errors would flatten them against the axis.
        if question.radius < 3 * nearly_all.max():
            axes.axhline(question.radius, color="black", ls=":", label="tube")
        legend(axes, columns=3)
        panels.append(axes)
    top = 1.08 * max(axes.dataLim.y1 for axes in panels)
    for axes in panels:
        axes.set(ylim=(0, top if top else 1.0), ylabel=f"size of the error ({prediction.unit})")
    caption = f"Percentiles of the error in {runs:,} rollouts of the linear model."
    return picture("envelopes", panels, caption)


def _landscape(prediction: Prediction) -> Picture:
    """The stationary variance over Kp and Kd. Unequal joints keep the first setting's ratios."""
    loops = [setting.loop for setting in prediction.settings]
    first = loops[0]
    points = 100 if first.n <= 2 else 40
    base_kd = first.kd if first.kd.any() else first.critical_kd
    shapes = [gain / gain.mean() for gain in (first.kp, base_kd)]
    mean_kds = [loop.kd.mean() for loop in loops if loop.kd.any()]
    kp = _span([loop.kp.mean() for loop in loops], points)
    kd = _span(mean_kds if mean_kds else [base_kd.mean()], points)
    variance = theory.landscape(
        first, prediction.question.errors, np.outer(kp, shapes[0]), np.outer(kd, shapes[1])
    ).T
    axes = panel(xscale="log", yscale="log")
    shown = np.ma.masked_where(~np.isfinite(variance) | (variance <= 0), variance)
    if shown.count():
        mesh = axes.pcolormesh(kp, kd, shown, norm=LogNorm(), rasterized=True)
        unit = " or ".join(f"{part}²" for part in prediction.unit.split(" or "))
        bar = axes.figure.colorbar(mesh, label=f"stationary variance ({unit})")
        plain_log(bar.ax.yaxis)
        levels = np.geomspace(shown.min(), 1.001 * shown.max(), 10)[1:-1]
        axes.contour(kp, kd, shown, levels, colors="white", linewidths=0.5, alpha=0.6)
    else:
        note = "Nothing random disturbs the arm:\nthe variance is zero."
        axes.text(0.5, 0.8, note, ha="center", transform=axes.transAxes)
    for i, loop in enumerate(loops):
        # A setting with other ratios between its joints does not lie in this plane.
        gains = zip((loop.kp, loop.kd), shapes, strict=True)
        if loop.kd.any() and all(np.allclose(gain, gain.mean() * shape) for gain, shape in gains):
            point = loop.kp.mean(), loop.kd.mean()
            axes.plot(*point, "o", color="white", markeredgecolor="black", markersize=15)
            axes.annotate(str(i + 1), point, ha="center", va="center_baseline", fontsize=9)
    mean = ", mean over joints" if any(np.ptp(shape) for shape in shapes) else ""
    torque, length = ("N", "m") if prediction.unit == "m" else ("N·m", "rad")
    axes.set(xlabel=f"Kp{mean} ({torque}/{length})", ylabel=f"Kd{mean} ({torque}·s/{length})")
    axes.set(xlim=kp[[0, -1]], ylim=kd[[0, -1]])
    plain_log(axes.xaxis)
    plain_log(axes.yaxis)
    caption = f"The variance that the error settles to, at {prediction.question.control_hz:g} Hz."
    if len(axes.lines) < len(loops):
        caption += " Not marked: settings with no Kd, or with other ratios between their joints."
    return picture("landscape", [axes], caption)


def _failure(prediction: Prediction) -> Picture:
    """The probability of leaving the tube against its radius: estimate, bound and measurement."""
    question, settings, panels = prediction.question, prediction.settings, []
    peaks = np.concatenate([np.quantile(s.estimate.peaks, [0.01, 1.0]) for s in settings])
    peaks = peaks[peaks > 0] if peaks.any() else np.array([question.radius])
    radii = np.geomspace(0.7 * peaks.min(), (1 + settings[0].loop.n) * peaks.max(), 300)
    for first in range(0, len(settings), _MOST_CURVES):
        axes = panel(xscale="log", xlim=radii[[0, -1]], ylim=(-0.02, 1.02))
        keys: list[Any] = []
        for index, setting in list(enumerate(settings))[first : first + _MOST_CURVES]:
            shade, name = colour(index), _name(index, setting).partition(", ")[0]
            keys += axes.plot(radii, setting.estimate.rates(radii), color=shade, label=name)
            bound = theory.failure_bound(setting.loop, question.errors, radii, question.steps)
            axes.plot(radii, bound, color=shade, ls="--")
            if setting.held is not None:
                rates = np.mean(setting.held.peaks[:, None] >= radii[::6], axis=0)
                axes.plot(radii[::6], rates, "o", color=shade, markersize=4, fillstyle="none")
        keys.append(Line2D([], [], color="0.3", ls="--", label="failure bound"))
        if any(setting.held is not None for setting in settings):
            keys.append(Line2D([], [], color="0.3", ls="", marker="o", mfc="none", label="MuJoCo"))
        if radii[0] < question.radius < radii[-1]:
            keys.append(axes.axvline(question.radius, color="black", ls=":", label="tube"))
        axes.set(xlabel=f"tube radius ({prediction.unit})", ylabel="rollouts that leave the tube")
        plain_log(axes.xaxis)
        in_percent(axes.yaxis)
        legend(axes, keys)
        panels.append(axes)
    runs = min(setting.estimate.runs for setting in settings)
    caption = (
        f"The failure rate within {question.steps:,} steps. "
        f"Each solid line is estimated from {runs:,} rollouts."
    )
    return picture("failure", panels, caption)


def _span(values: list[float], points: int) -> Array:
    return np.geomspace(min(values) / 5, max(values) * 5, points)


def _name(index: int, setting: Setting) -> str:
    gains = f"Kp/Kd {setting.label}" if len(setting.label) <= 20 else "gains per joint"
    return f"{index + 1}: {gains}, {setting.results['regime']}"
