"""Parse column names into a joint and a quantity, and match joints between lists of names."""

import re
from collections.abc import Sequence
from itertools import product

from gaingym.errors import InputError

POSITION = {"pos", "position", "positions", "q", "qpos", "angle", "angles"}
COMMAND = {
    *("cmd", "command", "commands", "commanded", "target", "targets", "goal", "setpoint", "ref"),
    *("des", "qdes", "desired", "action", "actions", "tgt", "leader"),
}
VELOCITY = {"vel", "velocity", "velocities", "qvel", "qd", "dq", "speed"}
OTHER_QUANTITIES = VELOCITY | {
    *("acc", "accel", "acceleration", "qdd", "torque", "tau", "effort", "eff", "force", "moment"),
    *("load", "current", "voltage", "temp", "temperature", "kp", "kd", "error", "err"),
    *("rpm", "pwm", "duty"),
}
UNITS = {
    **dict.fromkeys(("rad", "radian", "radians"), "rad"),
    **dict.fromkeys(("deg", "degree", "degrees", "°", "º"), "deg"),
    **dict.fromkeys(("tick", "ticks", "counts"), "ticks"),
    **dict.fromkeys(("metres", "meters"), "m"),
    "mm": "mm",
    "mrad": "mrad",
}
_FILLERS = {
    *("actual", "measured", "meas", "present", "state", "states", "obs", "observation"),
    *("observations", "joint", "joints", "j", "motor", "motors", "delta", "follower"),
}
_NOT_THE_JOINT = POSITION | COMMAND | OTHER_QUANTITIES | _FILLERS | UNITS.keys()
_SIDES = {"left", "right", "l", "r"}
_END_EFFECTOR = {"ee", "eef", "tcp", "effector", "cartesian", "pose"}
_ROTATION = {"rx", "wx", "qx", "quat", "quaternion", "euler", "rot", "rotation", "axis", "yaw"}
_DISPLACEMENT = {"drx", "dyaw", "delta", "dx"}

Key = tuple[str, ...]
"""The words of a name that identify its joint: ('left', 'elbow') for 'cmd_left_elbow'."""


def words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: 'leftElbow_02' has left, elbow and 2."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    text = re.sub(r"[(\[]m[)\]]", " metres ", text)
    text = re.sub(r"/s(ec)?\b", " vel", text)
    tokens = re.findall(r"[0-9]+|[^\W0-9_]+|°", text)
    return [token.lstrip("0") or "0" for token in tokens]


def mentions(name: str, vocabulary: set[str]) -> bool:
    """Whether a name contains one of these words."""
    name_words = set(words(name))
    if name_words & POSITION:
        # These are not quantities in names such as current_pos and load_arm.pos.
        name_words -= {"current", "load"}
    return bool(name_words & vocabulary)


def is_end_effector_pose(names: Sequence[str]) -> bool:
    """Whether some of these names are Cartesian coordinates rather than joints."""
    word_sets = [set(words(name)) for name in names]
    for name_words in word_sets:
        if name_words & _END_EFFECTOR and not name_words & {"gripper", "joint"}:
            return True
    all_words = set().union(*word_sets)
    has_three_axes = {"x", "y", "z"} <= all_words or {"dx", "dy", "dz"} <= all_words
    return has_three_axes and bool(all_words & (_ROTATION | _DISPLACEMENT))


def has_axes(names: Sequence[str]) -> bool:
    """Whether these names include a plain x and y, which are joints only on a gantry."""
    return {("x",), ("y",)} <= set(_without_shared_affixes(_keys(names)))


def same_joint_pairs(positions: Sequence[str], commands: Sequence[str]) -> list[tuple[str, str]]:
    """The (position, command) names that refer to one joint. A bare 'obs' refers to none."""
    command_of = dict(zip(_keys(commands), commands, strict=True))
    return [
        (name, command_of[key])
        for name, key in zip(positions, _keys(positions), strict=True)
        if key in command_of and (key or mentions(name, POSITION))
    ]


def numbered_differently(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists skip different numbers, as q1, q2, q4 and cmd1, cmd2, cmd3 do."""
    if any("[" in name for name in (*first, *second)):  # array indices are not joint numbers
        return False
    shifts = {a - b for a, b in zip(_joint_numbers(first), _joint_numbers(second), strict=False)}
    return len(shifts) > 1


def _joint_numbers(names: Sequence[str]) -> list[int]:
    keys = _without_shared_affixes(_keys(names))
    return sorted(int(key[0][-9:]) for key in keys if key and _is_number(key))


def only_numbered(names: Sequence[str]) -> bool:
    """Whether these names only number the joints, as q_0 and qpos[3] do."""
    keys = _keys(names)
    return all(map(_is_number, keys)) or all(map(_is_number, _without_shared_affixes(keys)))


def match(wanted: Sequence[str], available: Sequence[str]) -> dict[int, int]:
    """Map each index in `wanted` to the index of the same joint in `available`, if it is there.

    Words such as pos and cmd are ignored, and so is a word that a whole list shares, such as the
    robot's name. Numbered joints pair in numerical order, if both lists have equally many.
    """
    if list(wanted) == list(available):
        return {index: index for index in range(len(wanted))}
    exact = _match_keys([(name,) for name in wanted], [(name,) for name in available])
    wanted_keys, available_keys = _keys(wanted), _keys(available)
    wanted_side, available_side = _shared_side(wanted_keys), _shared_side(available_keys)
    if wanted_side and available_side and wanted_side != available_side:
        return exact
    attempts = [exact]
    for first, second in product(
        (wanted_keys, _without_shared_affixes(wanted_keys)),
        (available_keys, _without_shared_affixes(available_keys)),
    ):
        attempts.append(_match_keys(_ranked(first), _ranked(second)))
    return max(attempts, key=len)


def pair(wanted: Sequence[str], available: Sequence[str]) -> list[int] | None:
    """The index in `available` of each of `wanted`; None if either list only numbers its joints.

    Raises an `InputError` if both lists have names and one of `wanted` is missing.
    """
    matched = match(wanted, available)
    if len(matched) == len(wanted):
        return [matched[index] for index in range(len(wanted))]
    if only_numbered(wanted) or only_numbered(available):
        return None
    missing = [name for index, name in enumerate(wanted) if index not in matched]
    raise InputError(f"The joints {missing} are not among {list(available)}.")


def _keys(names: Sequence[str]) -> list[Key]:
    return [tuple(word for word in words(name) if word not in _NOT_THE_JOINT) for name in names]


def _shared_side(keys: list[Key]) -> set[str]:
    """The word for left or right that all keys contain, if any."""
    return _SIDES.intersection(*keys) if keys else set()


def _without_shared_affixes(keys: list[Key]) -> list[Key]:
    """Strip the words that all keys begin or end with. A single key is left whole."""
    if len(keys) < 2:
        return keys
    while all(len(key) > 1 and key[0] == keys[0][0] for key in keys):
        keys = [key[1:] for key in keys]
    while all(len(key) > 1 and key[-1] == keys[0][-1] for key in keys):
        keys = [key[:-1] for key in keys]
    return keys


def _is_number(key: Key) -> bool:
    """Whether a key is empty or a single number."""
    return len(key) <= 1 and all(word.isascii() and word.isdecimal() for word in key)


def _ranked(keys: list[Key]) -> list[Key]:
    """Replace numbers by their rank, since some logs count from 0 and others from 1."""
    numbers = sorted(filter(_is_number, keys), key=lambda key: (len("".join(key)), key))
    ranks = {key: ("#", str(rank), str(len(numbers))) for rank, key in enumerate(numbers)}
    return [ranks.get(key, key) for key in keys]


def _match_keys(wanted: list[Key], available: list[Key]) -> dict[int, int]:
    """Match equal keys. Nothing matches if either list has a duplicate."""
    if len(set(wanted)) < len(wanted) or len(set(available)) < len(available):
        return {}
    index_of = {key: index for index, key in enumerate(available)}
    return {index: index_of[key] for index, key in enumerate(wanted) if key in index_of}
