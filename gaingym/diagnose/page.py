"""The plots and page of `gaingym diagnose`."""

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.diagnose.coverage import ENOUGH, FEW
from gaingym.diagnose.diagnosis import Diagnosis, Rollouts, aligned
from gaingym.diagnose.report import departures, other_findings, table
from gaingym.measure.intervals import Estimate
from gaingym.progress import printable
from gaingym.report.figure import (
    COLOURS,
    GREY,
    INK,
    in_percent,
    legend,
    panel,
    picture,
    styled,
    with_errors,
)
from gaingym.report.page import Answer, Page, Picture, Section, made_with

_MOST_RUNS, _MOST_POINTS = 40, 2000  # drawn, and in each


def page(
    result: Diagnosis, demos: Episodes, rollouts: Episodes | None, answer: Answer, command: str
) -> Page:
    demos = demos.demonstrations()
    if rollouts is not None:
        rollouts = aligned(rollouts, demos)
    with styled():
        lead, pictures = _paths(result.rollouts, demos, rollouts), []
        if rollouts is not None:
            pictures.append(_distances(result.distances))
        if result.demos.displaced_by_stretch:
            pictures.append(_segments(result.demos.displaced_by_stretch))
    numbers = Section("The numbers", departures(result), pictures, [("", table(result))])
    numbers.notes = list(result.notes)
    sections = [numbers]
    if others := other_findings(result):
        sections.insert(0, Section("Other findings", others))
    runs = "" if rollouts is None else f" and {len(rollouts)} rollouts of a policy"
    method = f"We measured {len(demos)} demonstrations{runs} with {made_with()}."
    return Page("Diagnosis from recordings", answer, lead, sections, method, command)


def _paths(runs: Rollouts | None, demos: Episodes, rollouts: Episodes | None) -> Picture:
    names = demos.metadata.joint_names
    pair = np.sort(np.argsort(-demos.stacked("positions").var(axis=0))[:2])
    labels = [f"{printable(names[joint])[:24]} (the log's unit)" for joint in pair]
    if len(pair) == 1:
        labels.insert(0, "time (frames)")
    axes = panel(xlabel=labels[0], ylabel=labels[1])

    def plane(positions: Array, steps: Array) -> Array:
        """(2, points): the two joints that move most, or one joint against the step."""
        joints = positions[:, pair].T
        return np.vstack([steps, joints]) if len(pair) == 1 else joints

    for episodes, label, shade in (
        (rollouts, "rollouts", COLOURS[0]),
        (demos, "demonstrations", INK),
    ):
        if episodes is None:
            continue
        axes.plot([], [], color=shade, lw=2, label=label)  # thick enough to show its colour
        for episode in episodes.episodes[:_MOST_RUNS]:
            steps = _thinned(len(episode.positions))
            line = plane(episode.positions[steps], steps)
            axes.plot(*line, color=shade, lw=0.6, alpha=0.6)
    exits = [] if runs is None else [at for at in runs.departures if at.episode < _MOST_RUNS]
    if exits:
        points = plane(np.array([at.position for at in exits]), np.array([at.step for at in exits]))
        label = "a rollout leaves the data"
        axes.scatter(points[0], points[1], s=16, color=COLOURS[3], zorder=3, label=label)
    legend(axes)
    caption = f"Up to {_MOST_RUNS} episodes of each kind, in the joints that move most."
    return picture("departures", [axes], caption)


def _distances(distances: list[Array]) -> Picture:
    axes = panel(xlabel="time (frames)", ylabel="distance from the data (length scales)")
    for run in distances[:_MOST_RUNS]:
        axes.plot(_thinned(len(run)), run[_thinned(len(run))], color=COLOURS[0], lw=0.6, alpha=0.6)
    axes.axhline(1, color=COLOURS[3], lw=1, ls="--")
    axes.set_ylim(0, 3.05)
    caption = "Above the dashed line a rollout has left the data. The distance is capped at 3."
    return picture("run-distances", [axes], caption)


def _thinned(length: int) -> Array:
    return np.arange(0, length, length // _MOST_POINTS + 1)


def _segments(shares: list[Estimate]) -> Picture:
    axes = panel(xlabel="fifth of a demonstration", ylabel="frames displaced")
    value, errors = with_errors(shares)
    axes.bar(np.arange(1, len(shares) + 1), value, 0.6, yerr=errors, color=COLOURS[0])
    for level, name in ((FEW, "partly"), (ENOUGH, "holds")):
        axes.axhline(level, color=GREY, lw=0.8, ls="--")
        axes.text(1.01, level, name, transform=axes.get_yaxis_transform(), va="center")
    in_percent(axes.yaxis)
    return picture("displaced", [axes], "With 95% intervals. The verdict uses the median bar.")
