"""Assemble a third-party log's tables into unbroken, evenly sampled episodes.

The steps are: select the columns, handle missing values, unwrap angles, even out the timestamps,
and split at jumps in position.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.logs import missing_values, timestamps, units
from gaingym.data.logs.angle_wrapping import unwrap
from gaingym.data.logs.column_roles import select_columns
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.position_jumps import find_jumps
from gaingym.data.logs.raw_rows import RawRows
from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError
from gaingym.text import counted

NOTES = {
    **missing_values.NOTES,
    **timestamps.NOTES,
    "jump": ("Split at {} in position, too large to be motion.", "jump"),
}


def assemble(
    tables: Iterable[SourceTable], columns: Columns, *, control_hz: float | None = None
) -> Episodes:
    """Episodes in the log's own units, from a single table or from one table per episode.

    `control_hz` is the rate in the source's metadata, if it has one.
    """
    counts: Counter[str] = Counter()
    segments: list[RawRows] = []
    recoveries = {}
    for table in tables:
        rows, selection = select_columns(table, columns)
        recoveries[table] = table.recoveries(len(rows.positions))
        segments += missing_values.complete_segments(rows, selection.episode_ends, counts)
    if not segments:
        raise InputError("It holds no row with all of its values.")
    position_units = selection.position_units
    possible_turns = [units.possible_turns(unit, columns) for unit in position_units]
    turns = unwrap(segments, possible_turns, selection.action_mode)
    segments, rate = timestamps.evenly_sampled(
        segments,
        stated_hz=columns.control_hz,
        nominal_hz=control_hz,
        unit_known=selection.time_unit is not None,
        marks_episodes=selection.marks_episodes,
        counts=counts,
    )
    if not (selection.marks_episodes or columns.keep_jumps):
        segments = _split_at_jumps(segments, counts)

    notes = list(selection.notes)
    notes += [
        text.format(counted(counts[kind], noun))
        for kind, (text, noun) in NOTES.items()
        if counts[kind]
    ]
    if control_hz and rate and abs(rate / control_hz - 1) > timestamps.RATE_TOLERANCE:
        source = "--control-hz" if columns.control_hz else "its timestamps"
        notes.append(f"Read at {rate:.4g} Hz, by {source}. Its metadata says {control_hz:g} Hz.")
    if any(turns):
        wrapped = [name for name, turn in zip(selection.joint_names, turns, strict=True) if turn]
        notes.append(f"Unwrapped {wrapped}.")
    metadata = Metadata(
        joint_names=selection.joint_names,
        control_hz=rate,
        action_mode=selection.action_mode,
        position_units=tuple(position_units) if any(position_units) else None,
    )
    episodes = Episodes(
        [_to_episode(segment, columns.command_shift, recoveries) for segment in segments],
        metadata,
        tuple(notes),
        turns=tuple(turns) if any(turns) else (),
    )
    return episodes.with_commands_for(selection.commanded_joints)


def _split_at_jumps(segments: list[RawRows], counts: Counter[str]) -> list[RawRows]:
    parts = []
    for segment in segments:
        parts += segment.split(find_jumps(segment.positions, segment.commands))
    counts["jump"] = len(parts) - len(segments)
    return parts


def _to_episode(
    segment: RawRows, command_shift: int, recoveries: Mapping[SourceTable, np.ndarray]
) -> Episode:
    recovery = bool(recoveries[segment.origin.table][segment.origin.nearest_rows[0]])
    if segment.commands is None:
        return Episode(positions=segment.positions, origin=segment.origin, recovery=recovery)
    commands = segment.commands[command_shift:]
    frames = len(commands) + 1
    origin = replace(segment.origin, rows=segment.origin.rows[:frames])
    return Episode(
        positions=segment.positions[:frames], commands=commands, origin=origin, recovery=recovery
    )
