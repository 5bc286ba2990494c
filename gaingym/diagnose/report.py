"""The text and table of `gaingym diagnose`. Printing them needs no Matplotlib."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from gaingym.data import Columns, Episodes
from gaingym.diagnose.diagnosis import Diagnosis
from gaingym.progress import printable
from gaingym.report.page import Answer, TextTable
from gaingym.sim.mjcf import BUILT_IN
from gaingym.text import counted, shown

# Each verdict's phrase for the headline, and the next step.
_VERDICTS = {
    "holds": ("hold what", "train on them, and rank the checkpoints with the command rehearse."),
    "partly": ("hold part of what", "record more of them under a stronger disturbance."),
    "lacks": (
        "lack what",
        "push the arm off its path as you record and bring it back, or label a policy's rollouts.",
    ),
}
_SOURCES = {"given": "as given", "recorded": "the task's own", "estimated": "from the data"}


def recovery_step(demos: Episodes, paths: Sequence[Path], columns: Columns, arm: str | None) -> str:
    """The advice to add recoveries to these demonstrations; empty if they have no commands."""
    if (demos.commanded or demos)[0].commands is None:
        return ""
    if any(episode.recovery for episode in demos):
        return "the dataset also has computed recoveries, which supply that. Train on it."
    words = ["gaingym", "recover", *map(str, paths), "--out", "recovered"]
    if (
        demos.metadata.task is None
        or demos.metadata.env_kwargs.get("arm", BUILT_IN[0]) not in BUILT_IN
    ):
        words += ["--arm", arm or "MODEL.xml"]
    for option in fields(Columns):
        if (value := getattr(columns, option.name)) != option.default:
            words.append(f"--log.{option.name.replace('_', '-')}")
            if not isinstance(value, bool):
                words += map(shown, value if isinstance(value, tuple) else [value])
    return f"add recoveries, which need no new recording, with `{printable(shlex.join(words))}`."


def answer(result: Diagnosis, recovery: str = "") -> Answer:
    """The first finding, or else the verdict on the demonstrations.

    `recovery` is from `recovery_step`.
    """
    verdict, rollouts = _verdict(result, recovery), result.rollouts
    if rollouts is None:
        return verdict
    if not rollouts.findings:
        runs = counted(rollouts.left.count, "rollout")
        found = f"No check finds a fault in {runs}."
        if rollouts.unchecked:
            found = f"No check that could be made finds a fault in {runs}."
        why = " ".join(filter(None, [*rollouts.unchecked, verdict.found, verdict.why]))
        step = (
            "if they still fail, compare the camera images and the scene, which this does not read."
        )
        if 2 * len(rollouts.unfinished) > rollouts.left.count:
            found = (
                f"{len(rollouts.unfinished):,} of {runs} never reach the pose and gripper position "
                "in which a demonstration ends, and no check says why."
            )
            step = "let the rollouts run for longer, and watch where they stop making progress."
        return Answer(found, why, step)
    first = rollouts.findings[0]
    step = first.advice
    if first.kind == "drift" and recovery:
        step = f"{recovery} Or {step}"
    return Answer(first.seen, first.reasons, step)


def _verdict(result: Diagnosis, recovery: str) -> Answer:
    demos = result.demos
    if demos.verdict is None:
        step = (
            "record ten or more demonstrations of one route, and run this again, or measure a "
            "policy's rollouts with `--rollouts`."
        )
        return Answer(demos.explanation, "", step)
    amount, step = _VERDICTS[demos.verdict]
    headline = f"The demonstrations {amount} a clone needs to recover from a slip."
    first_sentence = demos.explanation.partition(". ")[0].removesuffix(".")
    if recovery and demos.verdict != "holds":
        step = recovery
    return Answer(headline, f"{first_sentence}.", step)


def other_findings(result: Diagnosis) -> list[str]:
    """A paragraph for each finding after the first, and then what `answer` has left out."""
    if result.rollouts is None or not result.rollouts.findings:
        return []
    others = [
        f"Also: {finding.seen} {finding.reasons} What to do: {finding.advice}"
        for finding in result.rollouts.findings[1:]
    ]
    return [*others, *result.rollouts.unchecked]


def table(result: Diagnosis) -> TextTable:
    """Each estimate, with its interval and its sample size."""
    estimates = [
        ("demonstrations: frames displaced", result.demos.displaced, "frames"),
        ("demonstrations: correction per step", result.demos.correction, "steps"),
    ]
    if (rollouts := result.rollouts) is not None:
        for name, share in rollouts.bins.items():
            estimates.append((f"rollouts: frames at {name} length scales", share, "frames"))
        estimates += [
            ("rollouts: frames beyond one length scale", rollouts.beyond_one_bandwidth, "frames"),
            ("rollouts: pull-back per step", rollouts.pull_back, "steps"),
            ("rollouts that leave the data", rollouts.left, "rollouts"),
        ]
    scales = result.bandwidth if len(set(result.bandwidth)) > 1 else result.bandwidth[:1]
    scale_text = ", ".join(f"{scale:.3g}" for scale in scales)
    rows = [["length scale (--bandwidth)", scale_text, _SOURCES[result.bandwidth_source]]]
    rows.append(["demonstrations: recoveries", result.demos.verdict or "no verdict", ""])
    for title, estimate, unit in estimates:
        source = estimate.reason if estimate.reason else f"{estimate.count:,} {unit}"
        rows.append([title, estimate.text(), source])
    return ["", "value (95 % interval)", "from"], rows


def departures(result: Diagnosis) -> list[str]:
    """A paragraph on where rollouts leave the data, if any do."""
    if result.rollouts is None or not result.rollouts.departures:
        return []
    exits, total = result.rollouts.departures, result.rollouts.left.count
    early, middle, late = np.percentile([departure.step for departure in exits], (25, 50, 75))
    joint, times = Counter(departure.joint for departure in exits).most_common(1)[0]
    returned = sum(departure.came_back for departure in exits)
    return [
        f"{len(exits)} of {total} rollouts leave the data, at a median step of {middle:.0f} "
        f"(quartiles {early:.0f} and {late:.0f}). In {times} of them the farthest joint is "
        f"{printable(joint)}, and {returned} have returned by the end."
    ]
