"""Join several logs of the same arm into one set of episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaingym.data import joint_names
from gaingym.data.episodes import Episodes
from gaingym.data.logs.angle_wrapping import on_the_same_turn
from gaingym.data.logs.timestamps import RATE_TOLERANCE
from gaingym.errors import InputError


def join(parts: Sequence[Episodes], sources: Sequence[str]) -> Episodes:
    """All episodes, with the joints in the first log's order. `sources` name the logs."""
    first = parts[0]
    aligned = []
    for part, source in zip(parts, sources, strict=True):
        try:
            aligned.append(on_the_same_turn(_conformed(part, first), first))
        except InputError as error:
            raise InputError(f"{source} does not go with {sources[0]}. {error}") from None
    shared_notes = [note for note in first.notes if all(note in part.notes for part in parts)]
    other_notes = [
        f"{source}: {note}"
        for part, source in zip(parts, sources, strict=True)
        for note in part.notes
        if note not in shared_notes
    ]
    rates = [part.metadata.control_hz for part in parts if part.metadata.control_hz]
    rate = float(f"{np.mean(rates):.6g}") if len(set(rates)) > 1 else first.metadata.control_hz
    seed = first.metadata.seed if len({part.metadata.seed for part in parts}) == 1 else None
    commanded = [part.commanded for part in aligned if part.commanded]
    return Episodes(
        [episode for part in aligned for episode in part],
        first.metadata.model_copy(update={"control_hz": rate, "seed": seed}),
        (*shared_notes, *other_notes),
        turns=max(part.turns for part in aligned),
        commanded=join(commanded, sources) if len(commanded) == len(parts) else None,
    )


def _conformed(log: Episodes, reference: Episodes) -> Episodes:
    """`log` with its joints in the order of `reference`. The other metadata must agree."""
    names, expected_names = log.metadata.joint_names, reference.metadata.joint_names
    if len(names) != len(expected_names):
        raise InputError(f"It has {len(names)} joints, not {len(expected_names)}.")
    may_differ = {"joint_names", "seed"}
    if reference.metadata.task is None:
        if order := joint_names.pair(expected_names, names):
            log = replace(log.joints(order), commanded=log.commanded)
        rate, expected_rate = log.metadata.control_hz or 0, reference.metadata.control_hz or 0
        if np.isclose(expected_rate, rate, rtol=RATE_TOLERANCE):
            may_differ.add("control_hz")
    actual = log.metadata.model_dump()
    for field, expected in reference.metadata.model_dump(exclude=may_differ).items():
        if actual[field] != expected:
            raise InputError(f"Its {field} is {actual[field]}, not {expected}.")
    return log
