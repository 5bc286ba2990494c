"""What `gaingym rehearse` found: in words, as a table, and as a page."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.measure.intervals import Estimate
from gaingym.progress import printable
from gaingym.rehearse.runs import ENDINGS, FINISHES, OTHER_GRIP, UNDECIDED
from gaingym.rehearse.scores import Attempts, PolicyResult, Rehearsal, Rehearsed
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
from gaingym.text import counted, describe, listed

MEANINGS = {
    "Validation loss": "The commands' squared error at the recorded frames, over their variance.",
    "Pull-back": "The share of a sideways displacement that is corrected a second later. Above "
    "100%, the arm overshoots to the other side of the path.",
}
UNRANKED = (
    "A policy that reads images gets no score and no rank. The recorded images show the "
    "demonstrator's arm and not the policy's, so one that only follows that arm would score well."
)
_LOW = 0.25


def _failure(rollouts: Rehearsed) -> str:
    """The commonest way in which a policy's rollouts fail, and where."""
    counts = np.bincount(rollouts.endings[rollouts.endings != FINISHES], minlength=len(ENDINGS))
    if not counts.any():
        return ""
    if counts[:UNDECIDED].any():  # those say nothing of the policy
        counts[UNDECIDED] = 0
    place = np.median(rollouts.reached[rollouts.endings == counts.argmax()])
    return (
        f"{ENDINGS[counts.argmax()]} in {counts.max()} of {rollouts.endings.size} rollouts, "
        f"typically {place:.0%} of the way along"
    )


def answer(rehearsal: Rehearsal) -> Answer:
    """Which policy is best, how the worst fails, and what to do next."""
    ranked = rehearsal.ranked
    if not ranked:
        step = "try them on the robot. The validation loss below shows only how well each copies."
        return Answer("gaingym cannot rank policies that read images.", UNRANKED, step)
    names = _labels(policy.entry for policy in ranked)
    best, worst = ranked[0].rehearsed, ranked[-1].rehearsed
    tied = sum(policy.rank == 1 for policy in ranked)

    score = f"{best.score.text('.2f')} out of 1, which ranks policies but is not a success rate"
    if len(ranked) == 1:
        result = f"{names[0]} scores {score}."
        step = "rehearse other checkpoints beside it, or try it on the robot with care."
    elif tied == 1:
        result = f"The best is {names[0]}: it scores {score}."
        step = f"try {names[0]} first on the robot."
    else:
        result = f"{listed(names[:tied])} tie: these episodes cannot tell them apart. "
        result += f"{names[0]} scores {score}."
        step = f"try each of these {tied} on the robot, or rehearse on more episodes."

    if tied < len(ranked):
        why = f"The worst, {names[-1]}, scores {worst.score.text('.2f')}"
        why += f": it {_failure(worst)}." if _failure(worst) else "."
    else:
        why = f"{names[0]} {_failure(best)}." if _failure(best) else ""

    if rehearsal.ceiling is not None and rehearsal.ceiling.scores.mean() <= _LOW:
        step = (
            "even the recording's own commands hardly get to the end, so trust no rank until "
            "`--arm`, `--servo`, its gains, `--gust` and `--tolerance` suit your robot."
        )
    elif best.scores.mean() <= _LOW:
        step = "hardly any rollout gets to the end, so train longer or on more episodes."
    if rehearsal.ceiling is not None:
        result += f" The recording's own commands score {rehearsal.ceiling.score.text('.2f')}."
    if unranked := _unranked(rehearsal):
        result += f" Not ranked, as they read images: {listed(_labels(unranked))}."
    return Answer(result, why, step)


def _unranked(rehearsal: Rehearsal) -> list[PolicyResult]:
    return [entry for entry in rehearsal.entries if entry.open_loop_loss is not None]


def unranked_table(rehearsal: Rehearsal) -> TextTable:
    """A row for each policy that reads images, in the order given."""
    entries = _unranked(rehearsal)
    rows = [
        [name, _cell(entry.open_loop_loss or Estimate(), ".3g")]
        for name, entry in zip(_labels(entries), entries, strict=True)
    ]
    return ["Policy, not ranked", "Validation loss"], rows


def _cell(estimate: Estimate, style: str) -> str:
    if estimate.value is None:
        return f"missing: {estimate.reason}"
    return estimate.text(style).replace(" (", "\n(")


def table(rehearsal: Rehearsal) -> TextTable:
    """A row for each policy that was scored, best first."""
    header = ["Rank", "Policy", "Score", "Commonest failure", "Validation loss", "Pull-back"]
    names = _labels(entry for _, entry, _ in rehearsal.ranked)
    rows = [
        [
            str(place),
            name,
            _cell(rollouts.score, ".2f"),
            _failure(rollouts) or "none",
            _cell(rollouts.validation_loss, ".3g"),
            _cell(rollouts.pull_back, "z.0%") + ("\nit overshoots" if rollouts.overshoots else ""),
        ]
        for name, (place, _, rollouts) in zip(names, rehearsal.ranked, strict=True)
    ]
    return header, rows


def footnotes(rehearsal: Rehearsal) -> list[str]:
    """The sample, and the settings that each policy ran with."""
    count = len(rehearsal.episodes)
    along = f"each of {count} episodes" if count > 1 else "one episode"
    sample = f"The validation loss is over {counted(count, 'episode')}."
    if rehearsal.ranked:
        tolerance = f"a tolerance of {rehearsal.tolerance * 1000:.0f} mm"
        sample = f"Each policy ran {rehearsal.runs} times along {along}, with {tolerance}."
    interval = (
        "Brackets are 95% intervals over episodes."
        if count > 1
        else "One episode gives no interval."
    )
    lines = [f"{sample} {interval}"]
    if (ceiling := rehearsal.ceiling) is not None:
        lines.append(
            f"The ceiling: replayed open loop, the recording's own commands get to the end in "
            f"{(ceiling.endings == FINISHES).sum()} of {ceiling.endings.size} rollouts. Where they "
            "fail too, no cause is given for a policy's failure."
        )
    if any((rollouts.endings == OTHER_GRIP).any() for _, _, rollouts in rehearsal.ranked):
        lines.append(
            "A grip unlike the recording's may hold on the robot. A rehearsal cannot tell."
        )
    if rehearsal.ranked and _unranked(rehearsal):
        lines.append(UNRANKED)
    groups: dict[str, list[str]] = {}
    for entry in rehearsal.entries:
        if not entry.refusal:
            ran = [f"{describe(entry.settings)}."] if entry.rehearsed else []
            groups.setdefault(" ".join([*ran, *entry.notes]), []).append(printable(entry.name))
    for line, names in groups.items():
        whose = f" of {', '.join(names)}" if len(groups) > 1 else ""
        lines.append(f"Settings{whose}: {line}")
    return lines


def as_json(rehearsal: Rehearsal) -> dict[str, Any]:
    """The figures for `--json`, with the policies in the order given."""
    return {
        "policies": [_policy_json(rehearsal, entry) for entry in rehearsal.entries],
        "ceiling": None if rehearsal.ceiling is None else _scored(rehearsal.ceiling),
        "episodes": rehearsal.episodes,
        "runs": rehearsal.runs,
        "tolerance": rehearsal.tolerance,
        "notes": rehearsal.notes,
    }


def _policy_json(rehearsal: Rehearsal, entry: PolicyResult) -> dict[str, Any]:
    if entry.refusal:
        return {"policy": entry.name, "score": None, "refused": entry.refusal}
    about = {"episodes_trained_on": entry.seen, "settings": entry.settings, "notes": entry.notes}
    if (rollouts := entry.rehearsed) is None:
        assert entry.open_loop_loss is not None
        missing = dict.fromkeys(("score", "low", "high", "rank", "pull_back", "endings"))
        loss = {"validation_loss": asdict(entry.open_loop_loss)}
        return {"policy": entry.name, **missing, "unranked": UNRANKED, **loss, **about}
    return {
        "policy": entry.name,
        **_scored(rollouts),
        "rank": next(ranked.rank for ranked in rehearsal.ranked if ranked.entry is entry),
        "validation_loss": asdict(rollouts.validation_loss),
        "pull_back": asdict(rollouts.pull_back) | {"overshoots": rollouts.overshoots},
        **about,
    }


def _scored(rollouts: Attempts) -> dict[str, Any]:
    endings = {name: int((rollouts.endings == k).sum()) for k, name in enumerate(ENDINGS)}
    score = rollouts.score
    return {"score": score.value, "low": score.low, "high": score.high, "endings": endings}


def page(rehearsal: Rehearsal, command: str) -> Page:
    """The report."""
    sample, *settings = footnotes(rehearsal)
    lead, sections = None, []
    if rehearsal.ranked:
        lead, along = _pictures(rehearsal)
        how = (
            "Each policy drove the simulated arm, and saw everything else as it was recorded. A "
            "rollout that reaches the recording's end scores 1, and one that fails at most 0.25. "
            "Policies share a rank unless a paired test separates them."
        )
        sections.append(Section("Ranking", [how], [], [("", table(rehearsal))]))
        sections.append(Section("Where the rollouts fail", pictures=[along]))
    if _unranked(rehearsal):
        sections.append(
            Section("Policies that read images", tables=[("", unranked_table(rehearsal))])
        )
    sections[0].notes = [*settings, *rehearsal.notes]
    if refused := [entry for entry in rehearsal.entries if entry.refusal]:
        reasons = [f"{printable(entry.name)}: {entry.refusal}" for entry in refused]
        sections.append(Section("Not scored", reasons))
    method = f"We rehearsed the policies against recorded episodes with {made_with()}. {sample}"
    return Page(
        "Which policy to try", answer(rehearsal), lead, sections, method, command, meanings=MEANINGS
    )


def _pictures(rehearsal: Rehearsal) -> tuple[Picture, Picture]:
    """The scores, and where the rollouts fail."""
    names = _labels(entry for _, entry, _ in rehearsal.ranked)
    labelled = dict(zip(names, (rollouts for _, _, rollouts in rehearsal.ranked), strict=True))
    shown = dict(list(labelled.items())[:MOST_PANELS])
    scores = {name: rollouts.score for name, rollouts in shown.items()}
    if rehearsal.ceiling is not None:
        scores["the recorded commands"] = rehearsal.ceiling.score
    with styled():
        axes = bars(scores, "score, out of 1", ".2f")
        axes.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
        lead = picture("scores", [axes], "The best scores, with 95% intervals over episodes.")
        return lead, _along(shown, len(labelled))


def _labels(entries: Iterable[PolicyResult]) -> list[str]:
    """The names of some policies, less the folders that they all begin or end with."""
    # LeRobot gives every checkpoint's folder this name.
    paths = [Path(entry.name.removesuffix("/pretrained_model")).parts for entry in entries]

    def all_share(index: int) -> bool:
        if len(paths) < 2 or min(map(len, paths)) < 2:
            return False
        return len({parts[index] for parts in paths}) == 1

    while all_share(0):
        paths = [parts[1:] for parts in paths]
    while all_share(-1):
        paths = [parts[:-1] for parts in paths]
    return [printable("/".join(parts)) for parts in paths]


def _along(policies: dict[str, Rehearsed], count: int) -> Picture:
    shares, panels = np.linspace(0, 1, 101), []
    colours = ("#dfe4ea", COLOURS[0], COLOURS[1], COLOURS[4], COLOURS[3], GREY)
    for name, rollouts in policies.items():
        axes = panel(f"{name}: {rollouts.scores.mean():.2f}", xlim=(0, 1), ylim=(0, 1))
        over = rollouts.reached.ravel() <= shares[:, None] + 0.02  # so that the last failures show
        ended = [
            (over & (rollouts.endings.ravel() == k)).mean(axis=1) for k in range(1, len(ENDINGS))
        ]
        names = ("still going", *ENDINGS[1:])
        axes.stackplot(shares, 1 - sum(ended), *ended, colors=colours, labels=names, step="post")
        axes.set(xlabel="progress along the recorded episode", ylabel="share of rollouts")
        in_percent(axes.xaxis)
        in_percent(axes.yaxis)
        legend(axes, columns=2)
        panels.append(axes)
    caption = "The rollouts that have failed by each point, and how. The best policy is first."
    return picture("along", panels, caption, count)
