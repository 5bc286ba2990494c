"""What `gaingym rehearse` found: in words, as a table, and as a page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gaingym.analysis.pooling import describe
from gaingym.analysis.rehearsal.runs import ENDINGS, FINISHES
from gaingym.analysis.rehearsal.scores import Entry, Rehearsal, Rehearsed
from gaingym.data.table import printable
from gaingym.measure.intervals import Estimate
from gaingym.report.page import COLOURS, Picture, picture, styled, write_page

Table = tuple[list[str], list[list[str]]]
_MOST_DRAWN, _LONGEST_LABEL, _LOW = 24, 36, 0.25


def _failure(done: Rehearsed) -> str:
    """The commonest way in which its runs fail, and where."""
    counts = np.bincount(done.endings[done.endings != FINISHES], minlength=len(ENDINGS))
    if not counts.any():
        return ""
    place = np.median(done.reached[done.endings == counts.argmax()])
    return (
        f"{ENDINGS[counts.argmax()]} in {counts.max()} of {done.endings.size} runs, "
        f"typically {place:.0%} of the way along"
    )


def summary(found: Rehearsal) -> str:
    """Which is best, and how that fails."""
    ranked = found.ranked
    _, best, done = ranked[0]
    said = [f"{printable(best.name)} scores {done.score.text('.2f')}."]
    if len(ranked) > 1:
        said = [f"The best is {printable(best.name)}. It scores {done.score.text('.2f')}."]
        if tied := sum(place == 1 for place, _, _ in ranked) - 1:
            said.append(f"{tied} of the others cannot be told from it on these episodes.")
    if done.marks.mean() <= _LOW:
        said.append("That is low: hardly a run gets to the end.")
    if failure := _failure(done):
        said.append(f"It {failure}.")
    said.append("A score ranks policies. It is not a chance of success.")
    return " ".join(said)


def _cell(estimate: Estimate, style: str) -> str:
    return estimate.text(style) if estimate.value is not None else f"missing: {estimate.reason}"


def table(found: Rehearsal) -> Table:
    """A row for each policy that was scored, best first."""
    header = ["Rank", "Policy", "Score", "Validation loss", "Pull-back", "Commonest failure"]
    rows = [
        [
            str(place),
            printable(entry.name),
            _cell(done.score, ".2f"),
            _cell(done.validation_loss, ".3g"),
            _cell(done.pull_back, "z.0%"),
            _failure(done) or "none",
        ]
        for place, entry, done in found.ranked
    ]
    return header, rows


def footnotes(found: Rehearsal) -> list[str]:
    """The sample, and the settings that each policy ran with."""
    count = len(found.episodes)
    along = f"each of {count} episodes" if count > 1 else "one episode"
    interval = "Brackets are 95% intervals over episodes."
    said = [
        f"Each policy ran {found.runs} times along {along}, "
        f"with a tolerance of {found.tolerance * 1000:.0f} mm. "
        + (interval if count > 1 else "One episode gives no interval.")
    ]
    groups: dict[str, list[str]] = {}
    for _, entry, _ in found.ranked:
        line = " ".join([f"{describe(entry.settings)}.", *entry.notes])
        groups.setdefault(line, []).append(printable(entry.name))
    for line, names in groups.items():
        whose = f" of {', '.join(names)}" * (len(groups) > 1)
        said.append(f"Settings{whose}: {line}")
    return said


def write(out: Path, found: Rehearsal) -> Path:
    """Write the page under `out`, and return its path."""
    with styled():
        pictures = [_along(found.ranked[:_MOST_DRAWN])]
    return write_page(
        out,
        "rehearse.html",
        pictures,
        title="Rehearsal",
        summary=summary(found),
        ranking=table(found),
        refusals=[(printable(one.name), one.refusal) for one in found.entries if one.refusal],
        notes=[*footnotes(found), *found.notes],
    )


def _labels(entries: Sequence[Entry]) -> list[str]:
    """Their names, less the folders that they all begin or end with."""
    parts = [Path(entry.name).parts for entry in entries]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({one[end] for one in parts}) == 1:
            parts = [one[1:] if end == 0 else one[:-1] for one in parts]
    return [printable("/".join(one))[-_LONGEST_LABEL:] for one in parts]


def _along(ranked: Sequence[tuple[int, Entry, Rehearsed]]) -> Picture:
    columns = min(3, len(ranked))
    rows = -(-len(ranked) // columns)
    figure = Figure(figsize=(max(6, 3 * columns), 0.9 + 1.7 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    shares = np.linspace(0, 1, 101)
    labels = _labels([entry for _, entry, _ in ranked])
    colours = ("#dfe4ea", COLOURS[0], COLOURS[1], COLOURS[4], COLOURS[3])
    for axes, label, (_, _, done) in zip(grid.flat, labels, ranked, strict=False):
        over = done.reached.ravel() <= shares[:, None] + 0.02  # so that the last failures show
        ended = [(over & (done.endings.ravel() == k)).mean(axis=1) for k in range(1, len(ENDINGS))]
        names = ("still going", *ENDINGS[1:])
        axes.stackplot(shares, 1 - sum(ended), *ended, colors=colours, labels=names, step="post")
        axes.set(title=f"{label}: {done.marks.mean():.2f}", xlim=(0, 1), ylim=(0, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    for axes in grid.flat[len(ranked) :]:
        axes.remove()
    figure.supxlabel("way along the recorded episode", fontsize="medium")
    figure.supylabel("runs", fontsize="medium")
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=3 if columns < 3 else 5)
    caption = (
        "The share of each policy's runs that has failed by each place, and how. The best is first."
    )
    return picture("along", figure, caption)
