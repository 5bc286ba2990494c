"""The plots of `gaingym recover`."""

import numpy as np

from gaingym.checks import Array
from gaingym.learning.recovery import Recoveries
from gaingym.report.figure import COLOURS, INK, PALE, legend, panel, picture, styled
from gaingym.report.page import Picture
from gaingym.thinning import evenly

_MOST_DRAWN = 120


def pictures(made: Recoveries, distances: Array) -> list[Picture]:
    """The first demonstration that has recoveries, with some of them. `distances` is (K,)."""
    recording = made.motion.recording
    episode = recording.episode[made.frames[0]]
    spans = [span for span in made.spans if recording.episode[made.frames[span.start]] == episode]
    spans = [spans[index] for index in evenly(len(spans), _MOST_DRAWN)]
    with styled():
        frames = recording.spans[episode]
        return [_paths(made, frames, spans), _distances(made, distances, frames, spans)]


def _paths(made: Recoveries, frames: slice, spans: list[slice]) -> Picture:
    path = 100 * made.motion.path.tips[frames]
    plane = np.sort(np.argsort(-np.ptp(path, axis=0))[:2])
    xlabel, ylabel = (f"end effector, {'xyz'[axis]} (cm)" for axis in plane)
    axes = panel(xlabel=xlabel, ylabel=ylabel)
    axes.set_aspect("equal", "datalim")
    for index, span in enumerate(spans):
        tips, label = 100 * made.tips[span][:, plane], None if index else "recovery, from its dot"
        axes.plot(*tips.T, "-o", markevery=[0], ms=2, lw=0.6, color=COLOURS[0], label=label)
    axes.plot(*path[:, plane].T, color=INK, lw=1.6, label="demonstration")
    legend(axes)
    caption = f"One demonstration and {len(spans)} of its recoveries, along the two longest axes."
    return picture("recoveries", [axes], caption)


def _distances(made: Recoveries, distances: Array, frames: slice, spans: list[slice]) -> Picture:
    axes = panel(xlabel="time in the demonstration (s)", ylabel="distance from it (cm)")
    dt, near = made.motion.dt, made.precision.near[frames]
    if near.any():
        seconds, label = np.arange(len(near)) * dt, "near a grasp or contact"
        axes.fill_between(
            seconds, 100 * made.size, where=near, color=PALE, alpha=0.4, lw=0, label=label
        )
    for span in spans:
        seconds = (made.frames[span] - frames.start) * dt
        axes.plot(
            seconds, 100 * distances[span], "-o", markevery=[0], ms=2, lw=0.6, color=COLOURS[0]
        )
    legend(axes)
    caption = "The same recoveries. A vertical line is one that waits until the arm is aligned."
    return picture("distances", [axes], caption)
