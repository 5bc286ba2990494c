"""The tables, plots and page of `gaingym identify`."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gaingym.analysis.identify.figures import SCALINGS, Joint
from gaingym.analysis.identify.identification import Identification
from gaingym.data.table import printable
from gaingym.report.page import COLOURS, Picture, picture, styled, write_page

TITLES = {
    "lag": "lag (s)",
    "natural_frequency": "frequency (rad/s)",
    "damping_ratio": "damping ratio",
    "delay": "delay (s)",
    "trailing_time": "lag + delay (s)",
    "amplification": "amplification",
    "error_ratio": "error ratio",
}
_MOST_FRAMES, _MOST_JOINTS = 2000, 32  # in the plot
Table = tuple[list[str], list[list[str]]]


def summary(result: Identification) -> str:
    """One sentence on what the figures rest on."""
    return (
        f"Fitted on {result.fitted_frames:,} frames at {result.control_hz:g} Hz and checked on "
        f"{result.held_out_frames:,} others. Under each figure is its 95 % interval."
    )


def figure_table(result: Identification) -> Table:
    """A header, and a row a joint."""
    rows = [[printable(j.name), *(_cell(j, name) for name in TITLES)] for j in result.joints]
    return ["joint", *TITLES.values()], rows


def _cell(joint: Joint, name: str) -> str:
    if (value := getattr(joint, name)) is None:
        return "missing"
    if name not in joint.intervals:
        return f"{value:.2f}"
    return "{:.3g}\n{:.3g} to {:.3g}".format(value, *joint.intervals[name])


def scaling_table(result: Identification) -> Table:
    """The amplification now and with each gain halved or doubled, for joints that have one."""
    header = ["joint", "now", *(f"P × {p:g}" if d == 1 else f"D × {d:g}" for p, d in SCALINGS)]
    rows = []
    for joint in result.joints:
        if joint.amplification is not None:
            values = [joint.amplification, *(row["amplification"] for row in joint.scaled_gains)]
            rows.append([printable(joint.name), *(f"{value:.3g}" for value in values)])
    return header, rows


def missing(result: Identification) -> list[str]:
    """A line for each reason that figures are missing, naming them and their joints."""
    joints = defaultdict(list)
    for joint in result.joints:
        for reason in dict.fromkeys(joint.reasons.values()):
            names = [name for name, why in joint.reasons.items() if why == reason]
            figures = ", ".join(TITLES[name].partition(" (")[0] for name in names)
            joints[figures, reason].append(printable(joint.name))
    return [
        f"No {figures} for {', '.join(names)}. {reason}"
        for (figures, reason), names in joints.items()
    ]


def write(out: Path, result: Identification, log_name: str) -> Path:
    """Write the page under `out`, and return its path."""
    shown = [joint for joint in result.joints if joint.held_out is not None][:_MOST_JOINTS]
    return write_page(
        out,
        "identify.html",
        [_free_runs(shown, result.control_hz)] if shown else [],
        title=f"The servos in {log_name}",
        summary=summary(result),
        figures=figure_table(result),
        scalings=scaling_table(result),
        missing=missing(result),
        notes=result.notes,
    )


def _free_runs(joints: list[Joint], rate: float) -> Picture:
    columns = min(2, len(joints))
    rows = -(-len(joints) // columns)
    with styled():
        figure = Figure(figsize=(10, 0.6 + 1.9 * rows), layout="constrained")
        for index, joint in enumerate(joints):
            axes = figure.add_subplot(rows, columns, index + 1)
            targets, positions, free = np.asarray(joint.held_out)[:, :_MOST_FRAMES]
            time = np.arange(len(targets)) / rate
            axes.step(time, targets, where="post", color="#b4bac4", lw=1, label="target")
            axes.plot(time, positions, color=COLOURS[0], lw=1.8, label="measured")
            axes.plot(time, free, color=COLOURS[1], lw=1.2, ls="--", label="fitted servo")
            title = f"{printable(joint.name)[:40]}: error ratio {_cell(joint, 'error_ratio')}"
            axes.set_title(title, loc="left")
            if index >= len(joints) - columns:
                axes.set_xlabel("held-out time (s)")
        figure.supylabel("position, in the log's unit", fontsize=9.5)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3)
        return picture(
            "free-runs",
            figure,
            f"Held-out frames, up to {_MOST_FRAMES:,}. After an episode's first few positions the "
            "fitted servo is given only the targets.",
        )
