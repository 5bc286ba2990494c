"""Select a table's columns for each role: positions, commands, time and episode."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gaingym.data import joint_names
from gaingym.data.episodes import JointMode
from gaingym.data.joint_names import mentions, words
from gaingym.data.logs import usual_names
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.pairing import CannotPair, pair_commands
from gaingym.data.logs.raw_rows import RawRows
from gaingym.data.logs.units import SCALES, stated_units
from gaingym.data.logs.usual_names import SECONDS
from gaingym.data.origin import Origin
from gaingym.data.source_table import Block, Place, SourceTable, not_numbers
from gaingym.errors import InputError
from gaingym.text import counted, listed


@dataclass(frozen=True)
class Selection:
    """What the selected columns say about a log, apart from its positions, commands and times."""

    joint_names: tuple[str, ...]
    position_units: list[str]
    """According to the user or else the header; "" if neither says."""
    commanded_joints: list[int]
    action_mode: JointMode | None
    time_unit: str | None
    """None if neither the user nor the header states it."""
    marks_episodes: bool
    """Whether the source says where its episodes end."""
    episode_ends: np.ndarray
    """(rows - 1,): whether an episode ends between rows t and t + 1."""
    notes: list[str]


def select_columns(table: SourceTable, columns: Columns) -> tuple[RawRows, Selection]:
    """Load the columns that `columns` names, and those with the usual names for the other roles."""
    notes: list[str] = []
    positions = _positions(table, columns, notes)
    length = len(positions.values)
    file_names = _stored_joint_names(table, positions.names)
    names = columns.joints or tuple(file_names)
    if len(names) != len(file_names):
        raise InputError(f"--joints needs a name for each of {file_names}, got {len(names)}.")

    commands = None
    command_places: dict[int, Place] = {}
    candidates, action_mode = _commands(table, columns, notes)
    if candidates is not None:
        commands, command_places = _align_commands(table, positions, candidates, columns, notes)
    if commands is None:
        action_mode = columns.action_mode

    times, time_unit = None, None
    if time_column := _single_column(table, "time", columns.time):
        time_unit = columns.time_unit or _header_time_unit(table, time_column)
        stamps = _one_per_row(table, time_column, length)
        times = _seconds(time_column, stamps, SECONDS[time_unit or "s"])
        _refuse_empty(times[:, None], [time_column])

    episode_ids = np.zeros(length)
    if episode_column := _single_column(table, "episode", columns.episode):
        episode_ids = _episode_ids(_one_per_row(table, episode_column, length))

    origin = Origin(
        table=table,
        rows=np.arange(length),
        length=length,
        positions=dict(zip(names, positions.places, strict=True)),
        commands={names[joint]: place for joint, place in command_places.items()},
        command_shift=columns.command_shift,
        clocks=tuple(name for name in (time_column, episode_column) if name),
    )
    header_units = [_header_unit(table, name) for name in positions.names]
    selection = Selection(
        joint_names=names,
        position_units=stated_units(file_names, header_units, columns),
        commanded_joints=sorted(command_places),
        action_mode=action_mode,
        time_unit=time_unit,
        marks_episodes=table.one_episode or bool(episode_column),
        episode_ends=episode_ids[1:] != episode_ids[:-1],
        notes=notes,
    )
    return RawRows(positions.values, commands, times, origin), selection


def _positions(table: SourceTable, columns: Columns, notes: list[str]) -> Block:
    usual = usual_names.usual_joint_columns(table, "positions")
    usual = usual or usual_names.numbered_joint_columns(table)
    if not (columns.positions or usual):
        raise InputError(
            f"No column looks like joint positions. Name them with --positions, from "
            f"{list(table.names)}."
        )
    block = table.numbers(columns.positions or usual, within=usual[0] if usual else "")
    if not block.values.size:
        raise InputError("It holds no rows.")
    kept = _without_other_quantities(block.names)
    if 0 < len(kept) < len(block.names) and not _is_listed(columns.positions, block.names):
        notes.append(
            f"Left out {counted(len(block.names) - len(kept), 'column')} without positions."
        )
        block = block.take(kept)
    _refuse_empty(block.values, block.names)
    if not columns.positions and not any(mentions(name, {"gripper"}) for name in block.names):
        others = usual_names.single_joint_columns(table, "positions")
        if grippers := [name for name in others if mentions(name, {"gripper"})]:
            notes.append(f"Left out {grippers}. To read a gripper, list it in --positions too.")
    return block


def _stored_joint_names(table: SourceTable, names: list[str]) -> list[str]:
    """The file's `joint_names` array, if `names` only number a whole array's columns."""
    is_whole_array = all(name.endswith(f"[{index}]") for index, name in enumerate(names))
    if is_whole_array and "joint_names" in table.names:
        with suppress(InputError):  # the array is pickled
            stored = table.load("joint_names")
            if stored.shape == (len(names),) == np.unique(stored).shape:
                return [name.decode() if isinstance(name, bytes) else str(name) for name in stored]
    return names


def _commands(
    table: SourceTable, columns: Columns, notes: list[str]
) -> tuple[Block | None, JointMode | None]:
    """The command columns, if any, and the action mode that the user or their names state."""
    usual, mode = usual_names.usual_joint_columns(table, "commands"), columns.action_mode
    if columns.commands == ("none",) or not (columns.commands or usual):
        return None, mode
    block = table.numbers(columns.commands or usual, within=usual[0] if usual else "")
    names = block.names
    velocities = [index for index, name in enumerate(names) if mentions(name, joint_names.VELOCITY)]
    deltas = [index for index, name in enumerate(names) if mentions(name, {"delta"})]
    if _is_listed(columns.commands, names):
        if mode is None and len(names) in (len(velocities), len(deltas)):
            mode = "velocity" if velocities else "delta"
        return block, mode
    kept = _without_other_quantities(names)
    if velocities and (mode == "velocity" or not kept):
        kept, mode = velocities, mode or "velocity"
    if not kept:
        notes.append(f"Ignored the commands {listed(names)}, which are not joint targets.")
        return None, mode
    # Among deltas, a gripper's absolute target is left out.
    if kept_deltas := [index for index in kept if index in deltas]:
        kept, mode = kept_deltas, mode or "delta"
    return block.take(kept), mode


def _align_commands(
    table: SourceTable, positions: Block, commands: Block, columns: Columns, notes: list[str]
) -> tuple[np.ndarray | None, dict[int, Place]]:
    """The commands in the positions' order and units, and the place of each joint's command."""
    if len(positions.values) - len(commands.values) not in (0, 1):
        raise InputError(
            f"The commands have shape {commands.values.shape}, but the positions have "
            f"{positions.values.shape}."
        )
    listed = _is_listed(columns.commands, commands.names)
    try:
        pairs = pair_commands(positions.names, commands.names, listed)
    except CannotPair as cause:
        if columns.commands:
            raise InputError(f"Cannot pair commands with positions: {cause}.") from None
        notes.append(f"Read no commands: {cause}.")
        return None, {}
    if unpaired := [name for joint, name in enumerate(positions.names) if joint not in pairs]:
        notes.append(f"No command has the name of {unpaired}.")
    paired = commands.take(list(pairs.values()))
    _refuse_empty(paired.values, paired.names)
    aligned = np.zeros((len(commands.values), len(positions.names)))
    places = {}
    for joint, column in pairs.items():
        scale = _command_scale(table, positions.names[joint], commands.names[column])
        aligned[:, joint] = commands.values[:, column] * scale
        places[joint] = replace(commands.places[column], scale=scale)
    return aligned, places


def _command_scale(table: SourceTable, position: str, command: str) -> float:
    """The factor that converts a command column to the unit of its position column."""
    position_unit, command_unit = _header_unit(table, position), _header_unit(table, command)
    if not position_unit or not command_unit or position_unit == command_unit:
        return 1.0
    if position_unit in SCALES and command_unit in SCALES:
        position_base, position_scale = SCALES[position_unit]
        command_base, command_scale = SCALES[command_unit]
        if position_base == command_base:
            return command_scale / position_scale
    raise InputError(f"{position!r} is in {position_unit} and its command in {command_unit}.")


def _without_other_quantities(names: list[str]) -> list[int]:
    """The indices of the names that do not say velocity, torque or the like."""
    return [i for i, name in enumerate(names) if not mentions(name, joint_names.OTHER_QUANTITIES)]


def _is_listed(requests: Sequence[str], names: list[str]) -> bool:
    """Whether the user picked these columns one by one, or with slices."""
    if requests and all(re.search(r"\[\d*:\d*\]$", request) for request in requests):
        return True
    return [request.lower() for request in requests] == [name.lower() for name in names]


def _header_unit(table: SourceTable, name: str) -> str:
    header = words(f"{name} ({table.units.get(name, '')})")
    return next((joint_names.UNITS[word] for word in header if word in joint_names.UNITS), "")


def _header_time_unit(table: SourceTable, name: str) -> str | None:
    header = words(f"{name} {table.units.get(name, '')}")
    return next((word for word in header if word in SECONDS), None)


def _single_column(table: SourceTable, role: str, requested: str | None) -> str | None:
    if requested is None:
        return usual_names.usual_column(table, role)
    return None if requested == "none" else requested


def _one_per_row(table: SourceTable, name: str, rows: int) -> np.ndarray:
    values = table.column(name)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"Expected {name!r} to have shape ({rows},), got {values.shape}.")
    return values.ravel()


def _episode_ids(labels: np.ndarray) -> np.ndarray:
    """Episode labels as integers. A blank label continues the episode above it."""
    if labels.dtype.kind in "iu":
        return labels
    import pandas as pd

    return pd.factorize(pd.Series(labels).ffill())[0]


def _seconds(name: str, stamps: np.ndarray, seconds_per_unit: float) -> np.ndarray:
    """Timestamps in seconds, from numbers, NumPy dates or ISO 8601 text."""
    if stamps.dtype.kind in "Mm":
        return (stamps - stamps[0]) / np.timedelta64(1, "s")
    if stamps.dtype.kind in "iu":
        stamps = stamps.astype(np.int64)
        stamps = stamps - stamps[0]  # nanoseconds since 1970 do not fit a float
    if stamps.dtype.kind in "if":
        return stamps.astype(float) * seconds_per_unit
    import pandas as pd

    dates = pd.to_datetime(
        pd.Series(stamps, dtype="string"), format="ISO8601", utc=True, errors="coerce"
    )
    invalid = (dates.isna() & pd.notna(stamps)).to_numpy()
    if invalid.any():
        only_invalid = np.where(invalid, stamps.astype(object), 0)
        raise InputError(f"{not_numbers(name, only_invalid)} Dates must be ISO 8601.")
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def _refuse_empty(values: np.ndarray, names: list[str]) -> None:
    for name, has_values in zip(names, np.isfinite(values).any(axis=0), strict=True):
        if len(values) and not has_values:
            raise InputError(f"Column {name!r} is empty or NaN throughout.")
