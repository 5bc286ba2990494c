"""From the named columns of someone else's log to unbroken, evenly sampled episodes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gaingym.data import joints
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.logs import clock, rows, units
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.jumps import find_jumps
from gaingym.data.logs.roles import Log, choose
from gaingym.data.logs.rows import Rows
from gaingym.data.logs.wraps import on_the_same_turn, unwrap
from gaingym.data.origin import Origin
from gaingym.data.table import Table
from gaingym.errors import InputError

NOTES = {
    **rows.NOTES,
    **clock.NOTES,
    "jump": "Split at {} jump(s) in position, which are not motion.",
}


def assemble(
    tables: Iterable[Table], columns: Columns, *, control_hz: float | None = None
) -> Episodes:
    """Episodes in the log's own units, from one table or a table an episode.

    `control_hz` is what the source states.
    """
    counts: Counter[str] = Counter()
    runs: list[Rows] = []
    for table in tables:
        log = choose(table, columns)
        marks = np.zeros(len(log.positions)) if log.marks is None else log.marks
        names = columns.joints or tuple(log.names)
        if len(names) != len(log.names):
            raise InputError(f"--joints needs a name for each of {log.names}, got {len(names)}.")
        origin = _origin(table, log, names, columns.command_shift)
        commands = log.commands
        if commands is not None:
            commands *= [
                origin.commands[name].scale if name in origin.commands else 1 for name in names
            ]
        whole = Rows(log.positions, commands, log.times, origin)
        runs += rows.complete(whole, marks[1:] != marks[:-1], counts)
    if not runs:
        raise InputError("It holds no row with all of its values.")
    marked = log.marks is not None
    said = units.said(log.names, log.units, columns)
    turns = unwrap(runs, [units.turns(unit, columns) for unit in said], log.action_mode)
    rates = columns.control_hz, control_hz
    runs, rate = clock.even_in_time(runs, *rates, bool(log.time_unit), marked, counts)
    if not (marked or columns.keep_jumps):
        pieces = [
            part for run in runs for part in run.split(find_jumps(run.positions, run.commands))
        ]
        counts["jump"], runs = len(pieces) - len(runs), pieces
    notes = log.notes + [text.format(counts[kind]) for kind, text in NOTES.items() if counts[kind]]
    if control_hz and rate and abs(rate / control_hz - 1) > clock.SAME_RATE:
        by = "--control-hz" if columns.control_hz else "its timestamps"
        notes.append(f"Read at {rate:.4g} Hz, by {by}. Its metadata says {control_hz:g} Hz.")
    if any(turns):
        notes.append(f"Unwrapped {[name for name, t in zip(names, turns, strict=True) if t]}.")
    metadata = Metadata(
        joint_names=names,
        control_hz=rate,
        action_mode=log.action_mode,
        position_units=tuple(said) if any(said) else None,
    )
    return Episodes(
        list(_episodes(runs, columns.command_shift)),
        metadata,
        tuple(notes),
        turns=tuple(turns) if any(turns) else (),
    ).with_commands_for(sorted(log.command_places))


def _origin(table: Table, log: Log, names: Sequence[str], shift: int) -> Origin:
    """That of all the table's rows, with the scale that puts a command in its position's unit."""
    commands = {}
    for joint, place in log.command_places.items():
        ours, theirs = log.units[joint], log.command_units[joint]
        if ours and theirs and ours != theirs:
            if "ticks" in (ours, theirs) or units.SCALES[ours][0] != units.SCALES[theirs][0]:
                raise InputError(f"{log.names[joint]!r} is in {ours} and its command in {theirs}.")
            place = replace(place, scale=units.SCALES[theirs][1] / units.SCALES[ours][1])
        commands[names[joint]] = place
    length, positions = len(log.positions), dict(zip(names, log.position_places, strict=True))
    return Origin(table, np.arange(length), length, positions, commands, shift, log.clocks)


def _episodes(runs: list[Rows], shift: int) -> Iterator[Episode]:
    for run in runs:
        commands = None if run.commands is None else run.commands[shift:]
        frames = None if commands is None else len(commands) + 1
        origin = replace(run.origin, rows=run.origin.rows[:frames])
        yield Episode(positions=run.positions[:frames], commands=commands, origin=origin)


def join(parts: Sequence[Episodes], sources: Sequence[str]) -> Episodes:
    """The episodes of several logs of one arm, with the joints in the order of the first."""
    first = parts[0]
    aligned = []
    for part, source in zip(parts, sources, strict=True):
        try:
            aligned.append(on_the_same_turn(_like(first, part), first))
        except InputError as error:
            raise InputError(f"{source} does not go with {sources[0]}. {error}") from None
    shared = [note for note in first.notes if all(note in part.notes for part in parts)]
    notes = [
        f"{source}: {note}"
        for part, source in zip(parts, sources, strict=True)
        for note in part.notes
        if note not in shared
    ]
    rates = [part.metadata.control_hz for part in parts if part.metadata.control_hz]
    rate = float(f"{np.mean(rates):.6g}") if len(set(rates)) > 1 else first.metadata.control_hz
    seed = first.metadata.seed if len({part.metadata.seed for part in parts}) == 1 else None
    commanded = [part.commanded for part in aligned if part.commanded]
    return Episodes(
        [episode for part in aligned for episode in part],
        first.metadata.model_copy(update={"control_hz": rate, "seed": seed}),
        (*shared, *notes),
        turns=max(part.turns for part in aligned),
        commanded=join(commanded, sources) if len(commanded) == len(parts) else None,
    )


def _like(first: Episodes, part: Episodes) -> Episodes:
    ours, theirs = first.metadata, part.metadata
    if len(ours.joint_names) != len(theirs.joint_names):
        raise InputError(f"It has {len(theirs.joint_names)} joints, not {len(ours.joint_names)}.")
    if ours.task is None and (order := joints.pair(ours.joint_names, theirs.joint_names)):
        part = replace(part.joints(order), commanded=part.commanded)
    a, b = ours.model_dump(exclude={"joint_names", "seed"}), part.metadata.model_dump()
    if ours.task is None and np.isclose(a["control_hz"] or 0, b["control_hz"] or 0, rtol=0.02):
        del a["control_hz"]
    for name, value in a.items():
        if value != b[name]:
            raise InputError(f"Its {name} is {b[name]}, not {value}.")
    return part
