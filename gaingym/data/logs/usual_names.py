"""Recognise a log's columns by their usual names, where the user has not named them."""

import re

from gaingym.data import joint_names
from gaingym.data.joint_names import mentions, words
from gaingym.data.source_table import SourceTable, in_joint_order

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
_NUMBERED_JOINT = re.compile(r"(joint|j) [0-9]+")
_NOT_JOINTS = {"x", "y", "z", "w", "index", "id", "count", "time", "mode"}


def usual_joint_columns(table: SourceTable, role: str) -> tuple[str, ...]:
    """The columns that usually hold the "positions" or the "commands"; empty if there are none."""
    name_words = [(name, _words_without_unit(name)) for name in table.names]
    usual_names = [words(usual) for usual in USUAL_NAMES[role]]
    for usual in usual_names:
        if exact := [name for name, parts in name_words if parts == usual]:
            return (exact[0],)
        numbered = [
            name for name, parts in name_words if parts[:-1] == usual and parts[-1].isdecimal()
        ]
        if numbered:
            return tuple(in_joint_order(numbered))
    candidates = single_joint_columns(table, role)
    for usual in usual_names:
        affixed = [
            name
            for name, parts in candidates.items()
            if usual in (parts[: len(usual)], parts[-len(usual) :])
        ]
        if affixed:
            return tuple(in_joint_order(affixed))
    return _paired_columns(table, role)


def _paired_columns(table: SourceTable, role: str) -> tuple[str, ...]:
    """Columns that come in pairs, as elbow_angle and elbow_goal do."""
    positions = list(single_joint_columns(table, "positions"))
    commands = [
        name
        for name in single_joint_columns(table, "commands")
        if mentions(name, joint_names.COMMAND)
    ]
    names = [
        command if role == "commands" else position
        for position, command in joint_names.same_joint_pairs(positions, commands)
    ]
    return tuple(in_joint_order(list(dict.fromkeys(names))))


def numbered_joint_columns(table: SourceTable) -> tuple[str, ...]:
    """Columns such as joint_0 or J1, which name a joint and no quantity."""
    names = [
        name
        for name in table.names
        if _NUMBERED_JOINT.fullmatch(" ".join(_words_without_unit(name)))
    ]
    return tuple(in_joint_order(names))


def single_joint_columns(table: SourceTable, role: str) -> dict[str, list[str]]:
    """The columns that could play `role` for one joint, with the words of each name."""
    excluded = set(joint_names.OTHER_QUANTITIES)
    if role == "positions":
        excluded |= joint_names.COMMAND
    candidates = {}
    for name in table.names:
        parts = _words_without_unit(name)
        if not parts or parts[-1] in _NOT_JOINTS:
            continue
        if "/" in name and not name.startswith("/"):  # in an HDF5 group, unlike a ROS topic
            continue
        if not (mentions(name, excluded) or joint_names.is_end_effector_pose([name])):
            candidates[name] = parts
    return candidates


def usual_column(table: SourceTable, role: str) -> str | None:
    """The column that usually holds the "time" or the "episode", if there is one."""
    name_words = {
        name: [word for word in words(name) if word not in SECONDS] for name in table.names
    }
    for usual in map(words, USUAL_NAMES[role]):
        for name, parts in name_words.items():
            if parts == usual:
                return name
    return None


def _words_without_unit(name: str) -> list[str]:
    return [word for word in words(name) if word not in joint_names.UNITS]
