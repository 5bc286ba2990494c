"""Pair a log's command columns with its position columns.

Columns pair by joint name. If one side only numbers its joints, they pair in order.
"""

from gaingym.data import joint_names


class CannotPair(Exception):
    """The commands are not targets of these joints. The message is a clause that says why."""


def pair_commands(positions: list[str], commands: list[str], listed: bool) -> dict[int, int]:
    """Map the index of each position that has a command to the index of that command.

    Args:
        listed: whether the user listed the commands one by one, and so stated their order.
    """
    by_name = joint_names.match(positions, commands)
    in_order = {index: index for index in range(len(positions))}
    numbered = joint_names.only_numbered(positions) or joint_names.only_numbered(commands)
    same_count = len(positions) == len(commands)
    if listed and same_count and (numbered or not by_name):
        return in_order
    _check_joint_targets(positions, commands, by_name, numbered)
    if len(by_name) == len(positions):
        return by_name
    if numbered:
        if not same_count:
            raise CannotPair(f"there are {len(commands)} commands, not one for each position")
        return in_order
    if not by_name:
        raise CannotPair(f"the commands {commands} do not name the joints {positions}")
    return by_name


def _check_joint_targets(
    positions: list[str], commands: list[str], by_name: dict[int, int], numbered: bool
) -> None:
    """Refuse commands whose names show that they belong to something other than these joints."""
    if joint_names.is_end_effector_pose(commands):
        # A log may have a target for every joint as well as the pose.
        matched = [commands[index] for index in by_name.values()]
        if len(matched) < len(positions) or joint_names.is_end_effector_pose(matched):
            raise CannotPair(f"the commands {commands} are a hand's pose, not joint targets")
    if numbered and (joint_names.has_axes(positions) or joint_names.has_axes(commands)):
        raise CannotPair(
            f"the positions {positions} and the commands {commands} are not both of joints"
        )
    if len(positions) == len(commands) and joint_names.numbered_differently(positions, commands):
        raise CannotPair(f"the commands {commands} are not numbered as the joints {positions} are")
