"""The plots and page of `gaingym diagnose`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gaingym.analysis.diagnose.coverage import ENOUGH, FEW
from gaingym.analysis.diagnose.diagnosis import Diagnosis, Rollouts, with_joints
from gaingym.data.episodes import Episodes
from gaingym.data.table import printable
from gaingym.data.wraps import on_the_same_turn
from gaingym.measure.intervals import Estimate
from gaingym.report.diagnose import HEADER, findings, rows
from gaingym.report.page import COLOURS, Picture, picture, styled, write_page

_MOST_RUNS, _MOST_POINTS = 40, 2000  # drawn, and in each


def write(out: Path, result: Diagnosis, demos: Episodes, rollouts: Episodes | None) -> Path:
    """Write the page under `out`, and return its path."""
    pictures = []
    with styled():
        if result.rollouts is not None and rollouts is not None:
            rollouts = on_the_same_turn(with_joints(rollouts, demos.metadata.joint_names), demos)
            pictures.append(_departures(result.rollouts, result.distances, demos, rollouts))
        if result.demos.displaced_by_stretch:
            pictures.append(_stretches(result.demos.displaced_by_stretch))
    return write_page(
        out,
        "diagnose.html",
        pictures,
        title="Diagnosis from recordings",
        findings=findings(result),
        header=HEADER,
        rows=rows(result),
        notes=result.notes,
    )


def _departures(
    runs: Rollouts, distances: list[np.ndarray], demos: Episodes, rollouts: Episodes
) -> Picture:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    space, time = figure.subplots(1, 2)
    names = demos.metadata.joint_names
    pair = np.sort(np.argsort(-demos.stacked("positions").var(axis=0))[:2])

    def plane(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(2, points): the two joints that move most, or one joint against the step."""
        return np.vstack([steps, positions[:, pair].T])[-2:]

    for part, label, colour, width in (
        (rollouts, "runs", COLOURS[0], 0.5),
        (demos, "demonstrations", "#1f2430", 0.7),
    ):
        for index, episode in enumerate(part.episodes[:_MOST_RUNS]):
            steps = _thinned(len(episode.positions))
            line = plane(episode.positions[steps], steps)
            space.plot(*line, color=colour, lw=width, alpha=0.6, label=None if index else label)
    shown = [d for d in runs.departures if d.episode < _MOST_RUNS]
    if shown:
        points = plane(np.array([d.position for d in shown]), np.array([d.step for d in shown]))
        space.scatter(*points, s=16, color=COLOURS[3], zorder=3, label="a run leaves the data")
    labels = ["step", *(printable(names[joint])[:40] for joint in pair)][-2:]
    space.set(xlabel=labels[0], ylabel=labels[1])
    figure.legend(loc="outside upper left", ncols=3)
    for run in distances[:_MOST_RUNS]:
        time.plot(_thinned(len(run)), run[_thinned(len(run))], color=COLOURS[0], lw=0.6, alpha=0.6)
    time.axhline(1, color=COLOURS[3], lw=1, ls="--")
    time.set(xlabel="step", ylabel="distance from the data (bandwidths)", ylim=(0, 3.05))
    caption = (
        f"Up to {_MOST_RUNS} runs: among the joints that move most, and by their distance from "
        "the data, which is capped at 3."
    )
    return picture("departures", figure, caption)


def _thinned(length: int) -> np.ndarray:
    return np.arange(0, length, length // _MOST_POINTS + 1)


def _stretches(shares: list[Estimate]) -> Picture:
    figure = Figure(figsize=(6, 2.8), layout="constrained")
    axes = figure.subplots()
    for index, share in enumerate(shares, 1):
        if share.value is not None:
            axes.bar(index, share.value, width=0.6, color=COLOURS[0])
        if share.low is not None and share.high is not None:
            axes.vlines(index, share.low, share.high, color="#1f2430")
    for level, name in ((FEW, "partly"), (ENOUGH, "holds")):
        axes.axhline(level, color=COLOURS[7], lw=0.8, ls="--")
        axes.text(1.01, level, name, transform=axes.get_yaxis_transform(), va="center")
    axes.set(xlabel="fifth of a demonstration", ylabel="frames displaced")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    caption = (
        "Frames at least half a bandwidth to the side of the other demonstrations, with 95 % "
        "intervals. The verdict goes by the median bar."
    )
    return picture("displaced", figure, caption)
