"""What `gaingym rehearse` found: in words, as a table, and as a page."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gaingym.measure.intervals import Estimate
from gaingym.progress import printable
from gaingym.rehearse.runs import ENDINGS, FINISHES, OTHER_GRIP, UNDECIDED
from gaingym.rehearse.scores import PolicyResult, Rehearsal, Rehearsed
from gaingym.report.figure import (
    COLOURS,
    GREY,
    MOST_PANELS,
    bars,
    in_percent,
    legend,
    panel,
    picture,
    styled,
)
from gaingym.report.page import Answer, Page, Picture, Section, TextTable, made_with
from gaingym.text import describe, listed

MEANINGS = {
    "Validation loss": "The commands' squared error at the recorded frames, over their variance.",
    "Pull-back": "The share of a sideways shove that is undone a second later. Above 100%, the "
    "arm overshoots to the other side of the path.",
}
UNRANKED = (
    "A policy that reads images gets no score and no rank. The recorded images show the "
    "demonstrator's arm and not the policy's, so one that only follows that arm would score well."
)
_LOW = 0.25


def _failure(done: Rehearsed) -> str:
    """The commonest way in which its runs fail, and where."""
    counts = np.bincount(done.endings[done.endings != FINISHES], minlength=len(ENDINGS))
    if not counts.any():
        return ""
    if counts[:UNDECIDED].any():  # those say nothing of the policy
        counts[UNDECIDED] = 0
    place = np.median(done.reached[done.endings == counts.argmax()])
    return (
        f"{ENDINGS[counts.argmax()]} in {counts.max()} of {done.endings.size} runs, "
        f"typically {place:.0%} of the way along"
    )


def answer(found: Rehearsal) -> Answer:
    """Which is best, and how the worst fails."""
    ranked, names = found.ranked, _labels(entry for _, entry, _ in found.ranked)
    if not ranked:
        step = "try them on the robot. The validation loss below shows only how well each copies."
        return Answer("gaingym cannot rank policies that read images.", UNRANKED, step)
    best, worst = ranked[0][2], ranked[-1][2]
    score = f"{best.score.text('.2f')} out of 1, which ranks policies but is not a success rate"
    said, why = f"{names[0]} scores {score}.", f"It {_failure(best)}." * bool(_failure(best))
    step = "rehearse other checkpoints beside it, or try it on the robot with care."
    if len(ranked) > 1:
        said = f"The best is {names[0]}: it scores {score}."
        how = f": it {_failure(worst)}" * bool(_failure(worst))
        why = f"The worst, {names[-1]}, scores {worst.score.text('.2f')}{how}."
        step = f"try {names[0]} first on the robot."
        if (tied := sum(place == 1 for place, _, _ in ranked)) > 1:
            said = f"{listed(names[:tied])} tie: these episodes cannot tell them apart. "
            said += f"{names[0]} scores {score}."
            step = f"try each of these {tied} on the robot, or rehearse on more episodes."
        if tied == len(ranked):
            why = f"{names[0]} {_failure(best)}." if _failure(best) else ""
    if found.ceiling is not None and found.ceiling.marks.mean() <= _LOW:
        step = (
            "even the recording's own commands hardly get to the end, so trust no rank until "
            "`--arm`, `--servo`, its gains, `--gust` and `--tolerance` suit your robot."
        )
    elif best.marks.mean() <= _LOW:
        step = "hardly a run gets to the end, so train longer or on more episodes."
    if found.ceiling is not None:
        said += f" The recording's own commands score {found.ceiling.score.text('.2f')}."
    if unranked := _unranked(found):
        said += f" Not ranked, as they read images: {listed(_labels(unranked))}."
    return Answer(said, why, step)


def _unranked(found: Rehearsal) -> list[PolicyResult]:
    return [entry for entry in found.entries if entry.open_loop_loss is not None]


def unranked_table(found: Rehearsal) -> TextTable:
    """A row for each policy that reads images, in the order given."""
    entries = _unranked(found)
    rows = [
        [name, _cell(entry.open_loop_loss or Estimate(), ".3g")]
        for name, entry in zip(_labels(entries), entries, strict=True)
    ]
    return ["Policy, not ranked", "Validation loss"], rows


def _cell(estimate: Estimate, style: str) -> str:
    return (
        estimate.text(style).replace(" (", "\n(")
        if estimate.value is not None
        else f"missing: {estimate.reason}"
    )


def table(found: Rehearsal) -> TextTable:
    """A row for each policy that was scored, best first."""
    header = ["Rank", "Policy", "Score", "Commonest failure", "Validation loss", "Pull-back"]
    names = _labels(entry for _, entry, _ in found.ranked)
    rows = [
        [
            str(place),
            name,
            _cell(done.score, ".2f"),
            _failure(done) or "none",
            _cell(done.validation_loss, ".3g"),
            _cell(done.pull_back, "z.0%") + ("\nit overshoots" if done.overshoots else ""),
        ]
        for name, (place, _, done) in zip(names, found.ranked, strict=True)
    ]
    return header, rows


def footnotes(found: Rehearsal) -> list[str]:
    """The sample, and the settings that each policy ran with."""
    count = len(found.episodes)
    along = f"each of {count} episodes" if count > 1 else "one episode"
    sample = f"The validation loss is over {count} episode(s)."
    if found.ranked:
        tolerance = f"a tolerance of {found.tolerance * 1000:.0f} mm"
        sample = f"Each policy ran {found.runs} times along {along}, with {tolerance}."
    interval = (
        "Brackets are 95% intervals over episodes."
        if count > 1
        else "One episode gives no interval."
    )
    said = [f"{sample} {interval}"]
    if (ceiling := found.ceiling) is not None:
        said.append(
            f"The ceiling: replayed open loop, the recording's own commands get to the end in "
            f"{(ceiling.endings == FINISHES).sum()} of {ceiling.endings.size} runs. Where they "
            "fail too, a policy's failure is not put down to it."
        )
    if any((done.endings == OTHER_GRIP).any() for _, _, done in found.ranked):
        said.append("A grip unlike the recording's may hold on the robot. A rehearsal cannot tell.")
    if found.ranked and _unranked(found):
        said.append(UNRANKED)
    groups: dict[str, list[str]] = {}
    for entry in found.entries:
        if not entry.refusal:
            ran = [f"{describe(entry.settings)}."] if entry.rehearsed else []
            groups.setdefault(" ".join([*ran, *entry.notes]), []).append(printable(entry.name))
    for line, names in groups.items():
        whose = f" of {', '.join(names)}" if len(groups) > 1 else ""
        said.append(f"Settings{whose}: {line}")
    return said


def page(found: Rehearsal, command: str) -> Page:
    """The report."""
    sample, *settings = footnotes(found)
    lead, sections = None, []
    if found.ranked:
        lead, along = _pictures(found)
        how = (
            "Each policy drove the simulated arm, and saw everything else as it was recorded. A "
            "run that gets to the recording's end scores 1, and one that fails at most 0.25. "
            "Policies that these episodes cannot tell apart share a rank."
        )
        sections.append(Section("Ranking", [how], [], [("", table(found))]))
        sections.append(Section("Where the runs fail", pictures=[along]))
    if _unranked(found):
        sections.append(Section("Policies that read images", tables=[("", unranked_table(found))]))
    sections[0].notes = [*settings, *found.notes]
    if refused := [f"{printable(one.name)}: {one.refusal}" for one in found.entries if one.refusal]:
        sections.append(Section("Not scored", refused))
    method = f"We rehearsed the policies against recorded episodes with {made_with()}. {sample}"
    return Page(
        "Which policy to try", answer(found), lead, sections, method, command, meanings=MEANINGS
    )


def _pictures(found: Rehearsal) -> tuple[Picture, Picture]:
    """The scores, and where the runs fail."""
    names = _labels(entry for _, entry, _ in found.ranked)
    labelled = dict(zip(names, (done for _, _, done in found.ranked), strict=True))
    shown = dict(list(labelled.items())[:MOST_PANELS])
    scores = {name: done.score for name, done in shown.items()}
    if found.ceiling is not None:
        scores["the recorded commands"] = found.ceiling.score
    with styled():
        axes = bars(scores, "score, out of 1", ".2f")
        axes.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
        lead = picture("scores", [axes], "The best scores, with 95% intervals over episodes.")
        return lead, _along(shown, len(labelled))


def _labels(entries: Iterable[PolicyResult]) -> list[str]:
    """The names of some policies, less the folders that they all begin or end with."""
    parts = [Path(entry.name).parts for entry in entries]
    for end in (0, -1):
        while len(parts) > 1 and min(map(len, parts)) > 1 and len({one[end] for one in parts}) == 1:
            parts = [one[1:] if end == 0 else one[:-1] for one in parts]
    return [printable("/".join(one)) for one in parts]


def _along(policies: dict[str, Rehearsed], count: int) -> Picture:
    shares, panels = np.linspace(0, 1, 101), []
    colours = ("#dfe4ea", COLOURS[0], COLOURS[1], COLOURS[4], COLOURS[3], GREY)
    for name, done in policies.items():
        axes = panel(f"{name}: {done.marks.mean():.2f}", xlim=(0, 1), ylim=(0, 1))
        over = done.reached.ravel() <= shares[:, None] + 0.02  # so that the last failures show
        ended = [(over & (done.endings.ravel() == k)).mean(axis=1) for k in range(1, len(ENDINGS))]
        names = ("still going", *ENDINGS[1:])
        axes.stackplot(shares, 1 - sum(ended), *ended, colors=colours, labels=names, step="post")
        axes.set(xlabel="way along the recorded episode", ylabel="share of the runs")
        in_percent(axes.xaxis)
        in_percent(axes.yaxis)
        legend(axes, columns=2)
        panels.append(axes)
    caption = "The runs that have failed by each place, and how. The highest score is first."
    return picture("along", panels, caption, count)
