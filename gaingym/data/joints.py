"""What the name of a column says: which joint it belongs to, and which quantity it holds."""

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
_HAND = {"ee", "eef", "tcp", "effector", "cartesian", "pose"}
_ROTATION = {"rx", "wx", "qx", "quat", "quaternion", "euler", "rot", "rotation", "axis", "yaw"}

Key = tuple[str, ...]


def words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: 'leftElbow_02' has left, elbow and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"/s(ec)?\b", " vel", re.sub(r"[(\[]m[)\]]", " metres ", spaced))
    found = re.findall(r"[0-9]+|[^\W0-9_]+|°", spaced)
    return [word.lstrip("0") or "0" for word in found]


def holds(name: str, quantities: set[str]) -> bool:
    """Whether a name has one of these words."""
    # In current_pos the first word is a time, and in load_arm.pos a place.
    said = set(words(name))
    return bool(said & quantities - ({"current", "load"} if said & POSITION else set()))


def is_hand_pose(names: Sequence[str]) -> bool:
    """Whether some of these are coordinates of the hand, as opposed to joints."""
    each = [set(words(name)) for name in names]
    said = set().union(*each)
    axes = {"x", "y", "z"} <= said or {"dx", "dy", "dz"} <= said
    return any(name & _HAND and not name & {"gripper", "joint"} for name in each) or (
        axes and bool(said & (_ROTATION | {"drx", "dyaw", "delta", "dx"}))
    )


def has_axes(names: Sequence[str]) -> bool:
    """Whether these include a plain x and y, which are joints only of a gantry."""
    return {("x",), ("y",)} <= set(_without_shared(_keys(names)))


def couples(names: Sequence[str], commands: Sequence[str]) -> list[tuple[str, str]]:
    """Each of `names` with the one of `commands` for its joint. A bare 'obs' names no joint."""
    commanded = dict(zip(_keys(commands), commands, strict=True))
    return [
        (name, commanded[key])
        for name, key in zip(names, _keys(names), strict=True)
        if key in commanded and (key or holds(name, POSITION))
    ]


def numbered_apart(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists, such as q1, q2, q4 and cmd1, cmd2, cmd3, skip other numbers."""
    if any("[" in name for name in (*first, *second)):  # an array's columns count themselves
        return False
    ours, theirs = (
        sorted(int(key[0][-9:]) for key in _without_shared(_keys(names)) if key and _numbered(key))
        for names in (first, second)
    )
    return len({a - b for a, b in zip(ours, theirs, strict=False)}) > 1


def unnamed(names: Sequence[str]) -> bool:
    """Whether these only number the joints, as q_0 and qpos[3] do."""
    keys = _keys(names)
    return all(map(_numbered, keys)) or all(map(_numbered, _without_shared(keys)))


def match(wanted: Sequence[str], found: Sequence[str]) -> dict[int, int]:
    """For each of `wanted` whose joint is among `found`, its index there.

    Words such as pos and cmd do not count, nor does a word that all of one list have, such as the
    robot's name. Numbered joints pair in the order of their numbers, if there are as many of each.
    """
    if list(wanted) == list(found):
        return {index: index for index in range(len(wanted))}
    ours, theirs = _keys(wanted), _keys(found)
    tries = [_same([(name,) for name in wanted], [(name,) for name in found])]
    sides = [_shared(keys) & _SIDES for keys in (ours, theirs)]
    if not all(sides) or sides[0] == sides[1]:
        for a, b in product((ours, _without_shared(ours)), (theirs, _without_shared(theirs))):
            tries.append(_same(_ranked(a), _ranked(b)))
    return max(tries, key=len)


def pair(wanted: Sequence[str], found: Sequence[str]) -> list[int] | None:
    """The index in `found` of each of `wanted`, or None if either list only numbers its joints.

    Raises an `InputError` if both have names and one of `wanted` is not found.
    """
    matched = match(wanted, found)
    if len(matched) == len(wanted):
        return [matched[index] for index in range(len(wanted))]
    if unnamed(wanted) or unnamed(found):
        return None
    missing = [name for index, name in enumerate(wanted) if index not in matched]
    raise InputError(f"The joints {missing} are not among {list(found)}.")


def _keys(names: Sequence[str]) -> list[Key]:
    return [tuple(word for word in words(name) if word not in _NOT_THE_JOINT) for name in names]


def _shared(keys: list[Key]) -> set[str]:
    return set.intersection(*map(set, keys)) if keys else set()


def _without_shared(keys: list[Key]) -> list[Key]:
    """Without the words that all begin or end with. A name alone keeps its own."""
    for end in (0, -1):
        while len(keys) > 1 and all(len(key) > 1 and key[end] == keys[0][end] for key in keys):
            keys = [key[1:] if end == 0 else key[:-1] for key in keys]
    return keys


def _numbered(key: Key) -> bool:
    return len(key) <= 1 and all(word.isascii() and word.isdecimal() for word in key)


def _ranked(keys: list[Key]) -> list[Key]:
    """Numbers replaced by their rank, since some count from 0 and some from 1."""
    numbers = sorted(filter(_numbered, keys), key=lambda key: (len("".join(key)), key))
    ranks = {key: ("#", str(rank), str(len(numbers))) for rank, key in enumerate(numbers)}
    return [ranks.get(key, key) for key in keys]


def _same(wanted: list[Key], found: list[Key]) -> dict[int, int]:
    if len(set(wanted)) < len(wanted) or len(set(found)) < len(found):
        return {}
    places = {key: index for index, key in enumerate(found)}
    return {index: places[key] for index, key in enumerate(wanted) if key in places}
