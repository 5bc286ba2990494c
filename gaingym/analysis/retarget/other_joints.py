"""Joints of a log that the arm's model does not move, such as a gripper, go along unchanged."""

from dataclasses import replace

import numpy as np

from gaingym.data.episodes import Episode, Episodes


def with_other_joints(result: Episodes, log: Episodes) -> Episodes:
    """`result` with the joints that only `log` has after its own, at its rate and in its mode."""
    old, new = log.metadata, result.metadata
    others = [i for i, name in enumerate(old.joint_names) if name not in new.joint_names]
    if not others:
        return result
    old_rate, rate = old.control_hz or np.nan, new.control_hz or np.nan
    rest, episodes = log.joints(others), []
    for replay, one in zip(result, rest, strict=True):
        frames = np.arange(len(replay.positions)) * old_rate / rate
        known = np.arange(len(one.positions))
        positions = np.column_stack([np.interp(frames, known, joint) for joint in one.positions.T])
        commands = positions[1:]
        if one.commands is not None and "velocity" not in (old.action_mode, new.action_mode):
            # A gripper squeezes by aiming past its position, so its own targets must stay.
            targets = one.commands + (old.action_mode == "delta") * one.positions[: one.steps]
            commands = targets[np.minimum((frames[:-1] + 1e-9).astype(int), one.steps - 1)]
        if new.action_mode != "absolute":
            commands = commands - positions[:-1]
        if new.action_mode == "velocity":
            commands = commands * rate
        assert replay.commands is not None
        episodes.append(
            Episode(
                positions=np.hstack([replay.positions, positions]),
                commands=np.hstack([replay.commands, commands]),
            )
        )
    names, units = rest.metadata.joint_names, rest.metadata.position_units or ("",) * len(others)
    per_second = "/s" * (new.action_mode == "velocity")
    wider = {
        "joint_names": (*new.joint_names, *names),
        "position_units": (*(new.position_units or ()), *units),
        "command_units": (*(new.command_units or ()), *(u and u + per_second for u in units)),
    }
    note = f"The model does not move {list(names)}, so their motion and units are as they were."
    return replace(
        result,
        episodes=episodes,
        metadata=new.model_copy(update=wider),
        notes=(*result.notes, note),
    )
