"""Open a recording and some policies, and rehearse each on episodes that none was trained on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import positive, whole
from gaingym.data.logs.columns import Columns
from gaingym.data.source_table import natural_order
from gaingym.deployment.deploy import Stated
from gaingym.errors import GaingymError, InputError
from gaingym.progress import progress
from gaingym.rehearse.candidates import Candidate, candidate, under_one_gust
from gaingym.rehearse.demonstrations import Demonstrations
from gaingym.rehearse.reference import ReferencePath
from gaingym.rehearse.scores import (
    Attempts,
    PolicyResult,
    Rehearsal,
    rehearse,
    replay,
    validation_loss,
)
from gaingym.thinning import evenly
from gaingym.threads import one_thread

MOST_EPISODES = 20
RUNS = 200
"""The default number of rollouts over all episodes. Each episode gets at least two."""


def rehearse_all(
    policies: Sequence[str],
    dataset: str | Path,
    given: Mapping[str, Any] | None = None,
    *,
    columns: Columns | None = None,
    episodes: Sequence[int] = (),
    runs: int | None = None,
    tolerance: float | None = None,
    stated: Stated | None = None,
    trained_unit: str | None = None,
) -> Rehearsal:
    """Score `policies`, which are anything that `gaingym evaluate` takes.

    Args:
        given: settings of the arm, the gust and the executor, on top of each policy's own.
        columns: how to read a robot's log.
        episodes: the numbers of those to use.
        runs: the number of rollouts per episode.
        tolerance: how exactly the end effector must be placed, in metres.
        stated: the user's flags that describe the policies.
        trained_unit: the unit of the positions on which LeRobot checkpoints were trained.
    """
    runs = None if runs is None else whole("runs", runs, 1, 1000)
    tolerance = None if tolerance is None else positive("tolerance", tolerance, 10)
    if not policies:
        raise InputError("Name at least one policy.")
    policies = [path for source in map(str, policies) for path in _checkpoints(source)]
    demos = Demonstrations(Path(dataset), columns or Columns(), given or {})
    opened, refusals = {}, {}
    for source in dict.fromkeys(policies):
        try:
            opened[source] = candidate(demos, source, stated or Stated(), trained_unit)
        except GaingymError as error:
            refusals[source] = str(error)
    compatible = under_one_gust(list(opened.values()), given or {})
    opened = {policy.source: policy for policy in compatible}
    chosen, overlap = _choose(demos, compatible, episodes)
    # The others only show how far the demonstrations agree.
    numbers = list(dict.fromkeys([*chosen, *_spread(demos.usable)]))
    runs, entries = runs or max(2, math.ceil(RUNS / len(chosen))), []
    reference, ceiling = demos.reference(numbers, tolerance), None
    with progress("Policies", len(policies)) as advance, one_thread("blas"):
        if scored := [policy for policy in compatible if not policy.cameras]:
            scenario = demos.replay_scenario(reference, scored[0].settings)
            ceiling = replay(scenario, np.arange(len(chosen)), runs)
        for source in policies:
            if source in opened:
                entries.append(_entry(opened[source], reference, chosen, runs, ceiling))
            else:
                entries.append(PolicyResult(source, refusal=refusals[source]))
            advance()
    notes = tuple(dict.fromkeys([*demos.notes, overlap]))
    return Rehearsal(entries, chosen, runs, reference.tolerance, notes, ceiling)


def _entry(
    candidate: Candidate,
    reference: ReferencePath,
    chosen: Sequence[int],
    runs: int,
    ceiling: Attempts | None,
) -> PolicyResult:
    entry = PolicyResult(
        candidate.source, candidate.described, candidate.seen_of(chosen), candidate.notes
    )
    episodes, incomparable = np.arange(len(chosen)), candidate.incomparable
    try:
        scenario, actor = candidate.scenario(reference), candidate.policy.actor
        if candidate.cameras:
            loss = validation_loss(scenario, actor, episodes, incomparable)
            return replace(entry, open_loop_loss=loss)
        done = rehearse(scenario, actor, episodes, runs, incomparable, ceiling)
    except GaingymError as error:
        return replace(entry, refusal=str(error))
    return replace(entry, rehearsed=done)


def _checkpoints(source: str) -> list[str]:
    """The checkpoints in a LeRobot training folder, or else `source` itself."""
    folders = [*Path(source).glob("checkpoints/[0-9]*/pretrained_model")]
    return sorted(map(str, folders), key=natural_order) or [source]


def _spread(numbers: Sequence[int]) -> list[int]:
    return [numbers[index] for index in evenly(len(numbers), MOST_EPISODES)]


def _choose(
    demos: Demonstrations, compatible: Sequence[Candidate], asked: Sequence[int]
) -> tuple[list[int], str]:
    """The episodes, and a sentence on whether the policies have seen them."""
    seen = set().union(*(policy.trained_on or () for policy in compatible))
    if asked:
        chosen = demos.log.recorded(asked)
        if unusable := set(chosen) - set(demos.usable):
            raise InputError(f"Episode {min(unusable)} failed, or is too short to rehearse.")
    else:
        chosen = _spread([i for i in demos.usable if i not in seen] or demos.usable)
    sentences = []
    if trained := len(seen & set(chosen)):
        sentences.append(
            f"A policy was trained on {trained} of the {len(chosen)} episodes, which inflates its "
            "score. Hold some episodes out of training."
        )
    if unknown := [policy.source for policy in compatible if policy.trained_on is None]:
        sentences.append(
            f"It is unknown whether these were trained on the episodes: {', '.join(unknown)}."
        )
    return chosen, " ".join(sentences) or "No policy was trained on these episodes."
