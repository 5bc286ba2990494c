"""Which columns of a table are positions, commands, time and episode, and how they pair up."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gaingym.data import joints
from gaingym.data.episodes import JointMode
from gaingym.data.joints import holds, words
from gaingym.data.logs.columns import Columns
from gaingym.data.table import Block, Place, Table, in_order, not_numbers
from gaingym.errors import InputError

# Tried in order: as one array, as numbered columns such as q0 or qpos_1, and then beside the name
# of a joint, as in pos_elbow or elbow.pos.
USUAL_NAMES = {
    "positions": (
        *("observation.state", "qpos", "q", "positions", "position", "pos", "joint_pos"),
        *("obs/robot0_joint_pos", "obs/joint_pos", "obs/joint_states", "obs/qpos"),
        *("observations/qpos", "actual_q", "joint_position", "joint_positions"),
    ),
    "commands": (
        *("qdes", "q_des", "targets", "target", "commands", "command", "cmd", "action", "actions"),
        *("target_q", "q_cmd", "q_target", "target_pos", "cmd_pos", "goal_pos", "goal_position"),
    ),
    "time": ("timestamp", "timestamps", "time", "t", "time_stamp", "stamp", "elapsed_time"),
    "episode": (
        *("episode_index", "episode", "episode_id", "run", "episode_idx", "episode_num"),
        *("episode_number", "trial", "demo", "demo_id", "traj_id", "trajectory_id"),
    ),
}
SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    # The micro sign, and the Greek letter.
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
}
_JOINT = re.compile(r"(joint|j) [0-9]+")
_NOT_JOINTS = {"x", "y", "z", "w", "index", "id", "count", "time", "mode"}


@dataclass(frozen=True)
class Log:
    """One table's rows, with a command under each position."""

    names: list[str]
    positions: np.ndarray
    """(rows, joints)."""
    commands: np.ndarray | None
    """(rows or rows - 1, joints), and 0 for a joint that has no command."""
    position_places: list[Place]
    command_places: dict[int, Place]
    """For each joint that has a command."""
    clocks: tuple[str, ...]
    """The arrays that the times and the marks come from."""
    action_mode: JointMode | None
    units: list[str]
    """What the header says of each position, or ""."""
    command_units: list[str]
    times: np.ndarray | None
    """(rows,), in seconds."""
    time_unit: str | None
    marks: np.ndarray | None
    """(rows,): a number that changes between episodes, if the source marks them."""
    notes: list[str]


def choose(table: Table, columns: Columns) -> Log:
    """The columns that `columns` names, and the usual ones for the rest."""
    notes: list[str] = []
    measured = _positions(table, columns, notes)
    positions, names = measured.values, measured.names
    rows = len(positions)
    commands, places, mode, command_units = None, {}, columns.action_mode, [""] * len(names)
    if found := _commands(table, columns, notes):
        sent, mode = found
        values, labels = sent.values, sent.names
        if len(values) not in (rows, rows - 1):
            raise InputError(
                f"The commands have shape {values.shape}, but the positions have {positions.shape}."
            )
        if pairs := _pairs(names, labels, columns, notes):
            _refuse_empty(values[:, list(pairs.values())], [labels[i] for i in pairs.values()])
            commands = np.zeros((len(values), len(names)))
            commands[:, list(pairs)] = values[:, list(pairs.values())]
            for joint, index in pairs.items():
                command_units[joint] = _unit(table, labels[index])
                places[joint] = sent.places[index]
    times, time_unit, marks = None, None, np.zeros(rows) if table.one_episode else None
    clock, marker = _single(table, "time", columns.time), _single(table, "episode", columns.episode)
    if clock:
        said = [word for word in words(f"{clock} {table.units.get(clock, '')}") if word in SECONDS]
        time_unit = columns.time_unit or (said[0] if said else None)
        times = _seconds(clock, _one_a_row(table, clock, rows), SECONDS[time_unit or "s"])
        _refuse_empty(times[:, None], [clock])
    if marker:
        marks = _filled(_one_a_row(table, marker, rows))
    return Log(
        names=_stored_names(table, names),
        positions=positions,
        commands=commands,
        position_places=measured.places,
        command_places=places,
        clocks=tuple(filter(None, (clock, marker))),
        action_mode=mode if places else columns.action_mode,
        units=[_unit(table, name) for name in names],
        command_units=command_units,
        times=times,
        time_unit=time_unit,
        marks=marks,
        notes=notes,
    )


def _positions(table: Table, columns: Columns, notes: list[str]) -> Block:
    usual = _usual(table, "positions") or _numbered_joints(table)
    if not (columns.positions or usual):
        raise InputError(
            f"No column looks like joint positions. Name them with --positions, from "
            f"{list(table.names)}."
        )
    block = table.numbers(columns.positions or usual, next(iter(usual), ""))
    names = block.names
    if not block.values.size:
        raise InputError("It holds no rows.")
    kept = [i for i, name in enumerate(names) if not holds(name, joints.OTHER_QUANTITIES)]
    if not _listed(columns.positions, names) and 0 < len(kept) < len(names):
        notes.append(f"Left out {len(names) - len(kept)} column(s) that are not positions.")
        block = block.take(kept)
    _refuse_empty(block.values, block.names)
    if not columns.positions and not any(holds(name, {"gripper"}) for name in block.names):
        grippers = [name for name in _candidates(table, "positions") if holds(name, {"gripper"})]
        if grippers:
            notes.append(f"Left out {grippers}. To read a gripper, list it in --positions too.")
    return block


def _numbered_joints(table: Table) -> tuple[str, ...]:
    """Columns such as joint_0 or J1, which name a joint and no quantity."""
    names = [name for name in table.names if _JOINT.fullmatch(" ".join(_bare(name)))]
    return tuple(in_order(names))


def _stored_names(table: Table, names: list[str]) -> list[str]:
    """The file's own `joint_names` in place of the numbers of a whole array's columns."""
    whole = all(name.endswith(f"[{index}]") for index, name in enumerate(names))
    if whole and "joint_names" in table.names:
        with suppress(InputError):  # pickled
            stored = table.load("joint_names")
            if stored.shape == (len(names),) == np.unique(stored).shape:
                return [one.decode() if isinstance(one, bytes) else str(one) for one in stored]
    return names


def _commands(
    table: Table, columns: Columns, notes: list[str]
) -> tuple[Block, JointMode | None] | None:
    usual, mode = _usual(table, "commands"), columns.action_mode
    if columns.commands == ("none",) or not (columns.commands or usual):
        return None
    block = table.numbers(columns.commands or usual, next(iter(usual), ""))
    names = block.names
    speeds = [i for i, name in enumerate(names) if holds(name, joints.VELOCITY)]
    deltas = [i for i, name in enumerate(names) if holds(name, {"delta"})]
    if _listed(columns.commands, names):
        if mode is None and len(names) in (len(speeds), len(deltas)):
            mode = "velocity" if speeds else "delta"
        return block, mode
    kept = [i for i, name in enumerate(names) if not holds(name, joints.OTHER_QUANTITIES)]
    if speeds and (mode == "velocity" or not kept):
        kept, mode = speeds, mode or "velocity"
    if not kept:
        notes.append(f"Ignored the commands {names}, which are not joint targets.")
        return None
    # A gripper's target among deltas is not one of them.
    if deltas := [index for index in kept if index in deltas]:
        kept, mode = deltas, mode or "delta"
    return block.take(kept), mode


def _pairs(
    names: list[str], labels: list[str], columns: Columns, notes: list[str]
) -> dict[int, int]:
    """For each joint that has a command, the command's column."""
    matched, in_turn = joints.match(names, labels), dict(enumerate(range(len(names))))
    numbered = joints.unnamed(names) or joints.unnamed(labels)
    whole, as_many = len(matched) == len(names), len(names) == len(labels)
    paired_labels = [labels[index] for index in matched.values()]
    if as_many and _listed(columns.commands, labels) and (numbered or not matched):
        return in_turn
    if joints.is_hand_pose(labels) and (not whole or joints.is_hand_pose(paired_labels)):
        cause = f"the commands {labels} are a hand's pose, not joint targets"
    elif numbered and (joints.has_axes(names) or joints.has_axes(labels)):
        cause = f"the positions {names} and the commands {labels} are not both of joints"
    elif as_many and joints.numbered_apart(names, labels):
        cause = f"the commands {labels} are not numbered as the joints {names} are"
    elif whole:
        return matched
    elif numbered and as_many:
        return in_turn
    elif matched and not numbered:
        rest = [name for index, name in enumerate(names) if index not in matched]
        notes.append(f"No command has the name of {rest}.")
        return matched
    elif numbered:
        cause = f"there are {len(labels)} commands, not one for each position"
    else:
        cause = f"the commands {labels} do not name the joints {names}"
    if columns.commands:
        raise InputError(f"Cannot pair commands with positions: {cause}.")
    notes.append(f"Read no commands: {cause}.")
    return {}


def _listed(requests: Sequence[str], names: list[str]) -> bool:
    """Whether the user picked these columns one by one, or by their numbers."""
    sliced = bool(requests) and all(re.search(r"\[\d*:\d*\]$", one) for one in requests)
    return sliced or [one.lower() for one in requests] == [name.lower() for name in names]


def _bare(name: str) -> list[str]:
    """A name's words without its unit."""
    return [word for word in words(name) if word not in joints.UNITS]


def _usual(table: Table, role: str) -> tuple[str, ...]:
    """The columns that usually play `role`; none if there are no such columns."""
    bare = [(name, _bare(name)) for name in table.names]
    usuals = [words(usual) for usual in USUAL_NAMES[role]]
    for usual in usuals:
        if whole := [name for name, said in bare if said == usual]:
            return (whole[0],)
        numbered = [name for name, said in bare if said[:-1] == usual and said[-1].isdecimal()]
        if numbered:
            return tuple(in_order(numbered))
    candidates = _candidates(table, role)
    for usual in usuals:
        found = [
            name
            for name, said in candidates.items()
            if usual in (said[: len(usual)], said[-len(usual) :])
        ]
        if found:
            return tuple(in_order(found))
    # Last, any columns that come in pairs, as elbow_angle and elbow_goal do.
    plain = list(_candidates(table, "positions"))
    commands = [name for name in _candidates(table, "commands") if holds(name, joints.COMMAND)]
    found = [pair[role == "commands"] for pair in joints.couples(plain, commands)]
    return tuple(in_order(list(dict.fromkeys(found))))


def _candidates(table: Table, role: str) -> dict[str, list[str]]:
    """The columns that could play `role` for one joint, and their words."""
    barred = joints.OTHER_QUANTITIES | (joints.COMMAND if role == "positions" else set())
    return {
        name: said
        for name in table.names
        if (said := _bare(name))
        and not (holds(name, barred) or said[-1] in _NOT_JOINTS or joints.is_hand_pose([name]))
        and (name.startswith("/") or "/" not in name)  # a ROS topic, but not an HDF5 group
    }


def _unit(table: Table, name: str) -> str:
    said = words(f"{name} ({table.units.get(name, '')})")
    return next((joints.UNITS[word] for word in said if word in joints.UNITS), "")


def _single(table: Table, role: str, name: str | None) -> str | None:
    if name is not None:
        return None if name == "none" else name
    bare = {one: [word for word in words(one) if word not in SECONDS] for one in table.names}
    found = (one for usual in USUAL_NAMES[role] for one in bare if bare[one] == words(usual))
    return next(found, None)


def _one_a_row(table: Table, name: str, rows: int) -> np.ndarray:
    values = table.column(name)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"Expected {name!r} to have shape ({rows},), got {values.shape}.")
    return values.ravel()


def _filled(marks: np.ndarray) -> np.ndarray:
    """Episode marks as integers. A blank one belongs with the mark above it."""
    if marks.dtype.kind in "iu":
        return marks
    import pandas as pd

    return pd.factorize(pd.Series(marks).ffill())[0]


def _seconds(name: str, values: np.ndarray, unit: float) -> np.ndarray:
    if values.dtype.kind in "Mm":
        return (values - values[0]) / np.timedelta64(1, "s")
    if values.dtype.kind in "iu":
        values = values.astype(np.int64)
        values = values - values[0]  # nanoseconds since 1970 do not fit a float
    if values.dtype.kind in "if":
        return values.astype(float) * unit
    import pandas as pd

    moments = pd.to_datetime(
        pd.Series(values, dtype="string"), format="ISO8601", utc=True, errors="coerce"
    )
    if (bad := (moments.isna() & pd.notna(values)).to_numpy()).any():
        culprits = np.where(bad, values.astype(object), 0)
        raise InputError(f"{not_numbers(name, culprits)} Dates must be ISO 8601.")
    return (moments - moments.min()).dt.total_seconds().to_numpy()


def _refuse_empty(values: np.ndarray, names: list[str]) -> None:
    for name, has_values in zip(names, np.isfinite(values).any(axis=0), strict=True):
        if len(values) and not has_values:
            raise InputError(f"Column {name!r} is empty or NaN throughout.")
