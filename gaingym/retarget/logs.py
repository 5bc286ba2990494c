"""Retarget a real robot's log. Its positions stay as they were, and only its commands change."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.logs import log_checks
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.lerobot_units import SHARES
from gaingym.data.logs.units import OnArm, on_arm
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.measure.intervals import Estimate, rate
from gaingym.policies.spec import controller_of
from gaingym.retarget.controllers import BY_MODEL, Controllers, described, holds_weight, stored
from gaingym.retarget.log_replay import distances, held, interpolated
from gaingym.retarget.matching import matched
from gaingym.retarget.result import Retargeted, rms


def retarget_log(
    log: Episodes,
    arm: str,
    recorded: Mapping[str, Any],
    changes: Mapping[str, Any],
    columns: Columns,
    progress: Callable[[range], Iterable[int]],
) -> Retargeted:
    """The arguments are those of `retarget`. The result is in the log's units, order and names."""
    if changes.get("action_mode") == "tip":
        raise InputError("Only a dataset of a gaingym task can be retargeted to tip mode.")
    recorded = recorded or controller_of(log.metadata.env_kwargs)
    controllers = Controllers.of(log, arm, recorded, changes)
    placed = on_arm(log, controllers.old.core().arm, columns)
    paths = [episode.positions for episode in placed.episodes]
    targets = _targets(log, placed, keep_copies=controllers.unchanged)
    ideal = "kp" in recorded and "servo" not in controllers.old.arguments
    if targets and ideal and "gravity_compensation" not in recorded:
        compensated = holds_weight(controllers.old, placed.episodes, targets)
        recorded = {**recorded, "gravity_compensation": compensated}
        controllers = Controllers.of(log, arm, recorded, changes)
    old, new = controllers.old.core(), controllers.new.core()
    known, note = False, f"The log has no targets apart from its positions, {BY_MODEL}."
    if targets is not None:
        known, note = controllers.explain(placed.episodes, targets)
    usable = targets if known or controllers.same_kind else None
    step, about = log_checks.encoder_step(paths), _metadata(log, placed, new, changes)
    if not (known and controllers.unchanged):
        about = about.model_copy(update={"env_kwargs": stored(new)})
    later = (new.settings.delay - old.settings.delay) * log.rate()
    frames, new_targets, clipped, episodes = [], [], [], []
    for number in progress(range(len(log))):
        sent = usable[number] if usable else None
        sent = matched(paths[number], sent, log.rate(), old if known else None, new, step)
        frames.append((np.arange(len(sent)) * log.rate() * new.dt).round(6))
        new_targets.append(
            _in_range(sent, log, placed, number) if new.mode.holds_position else sent
        )
        clipped.append((np.abs(new_targets[-1] - sent) > np.abs(placed.scale)).any())
        episodes.append(
            _episode(log, placed, number, frames[-1], later, new_targets[-1], about, step)
        )

    wanted = [interpolated(path, at) for path, at in zip(paths, frames, strict=True)]
    errors = distances(controllers.new, wanted, new_targets)
    unchanged = Estimate(reason="the log has no commands of this kind")
    if targets and controllers.same_kind:
        as_recorded = [held(sent, at) for sent, at in zip(targets, frames, strict=True)]
        unchanged = rms(distances(controllers.new, wanted, as_recorded))
    gains = f"The new commands are for {described(new)}."
    if known and controllers.unchanged:
        gains = f"The gains are unchanged. The replay has the model's own: {described(new)}."
    notes = [*placed.episodes.notes, note, gains]
    if others := [name for i, name in enumerate(about.joint_names) if i not in placed.columns]:
        fate = "their targets are as they were"
        if (log.commanded or log)[0].commands is None:
            fate = "their targets are their next positions. A gripper then does not squeeze"
        notes.append(f"The model does not move {others}, so {fate}.")
    unjudged = Estimate(reason="a log does not say whether its episodes succeeded")
    return Retargeted(
        episodes=Episodes(episodes, about, tuple(filter(None, notes))),
        success=unjudged,
        original_success=unjudged,
        rms_error=rms(errors),
        max_error=float(max(error.max() for error in errors)),
        unchanged_rms_error=unchanged,
        clipped=rate([np.array(clipped)]),
    )


def _targets(log: Episodes, placed: OnArm, keep_copies: bool) -> list[Array] | None:
    """Each episode's recorded targets on the model, (T, n), if the log has any to go by."""
    commanded, names = log.commanded or log, placed.episodes.metadata.joint_names
    if commanded[0].commands is None or not {*names} <= {*commanded.metadata.joint_names}:
        return None
    columns = [commanded.metadata.joint_names.index(name) for name in names]
    if log.metadata.action_mode == "velocity":
        return [np.asarray(episode.commands)[:, columns] * placed.scale for episode in commanded]
    runs = [
        (u[:, columns] * placed.scale + offset, q[:, columns] * placed.scale + offset)
        for (u, q), offset in zip(log_checks.target_runs(log), placed.offsets, strict=True)
    ]
    faults = log_checks.joint_faults(dict(enumerate(runs)), names, log.rate()).values()
    if messages := [f.message for f in faults if f.kind not in ("copied", log_checks.IDLE)]:
        raise InputError(" ".join(messages))
    copied = any(fault.kind == "copied" for fault in faults)
    return None if copied and not keep_copies else [targets for targets, _ in runs]


def _in_range(targets: Array, log: Episodes, placed: OnArm, number: int) -> Array:
    """An episode's targets (K, n), with normalised ones clipped as LeRobot clips them."""
    units = log.metadata.position_units or [""] * len(log.metadata.joint_names)
    ends = np.array([SHARES.get(units[column], (-np.inf, np.inf)) for column in placed.columns]).T
    return targets.clip(*np.sort(ends * placed.scale + placed.offsets[number], axis=0))


def _metadata(log: Episodes, placed: OnArm, core: Core, changes: Mapping[str, Any]) -> Metadata:
    mode = changes.get("action_mode", log.metadata.action_mode or "absolute")
    units = log.metadata.position_units
    if units and mode == "velocity":
        units = tuple(unit and f"{unit}/s" for unit in units)
    update = {"control_hz": core.settings.control_hz, "action_mode": mode, "command_units": units}
    update |= {"kp": None, "kd": None}
    if placed.columns.max() < core.arm.n:  # stored gains are those of the first joints
        order = np.argsort(placed.columns)
        update |= {"kp": tuple(core.sim.kp[0, order]), "kd": tuple(core.sim.kd[0, order])}
    return log.metadata.model_copy(update=update)


def _episode(
    log: Episodes,
    placed: OnArm,
    number: int,
    frames: Array,
    later: float,
    targets: Array,
    about: Metadata,
    encoder_step: float,
) -> Episode:
    """One episode in the log's form.

    Args:
        frames: the old frame at each new one, (K,).
        later: the frames by which the delay grows.
        targets: the new ones of the model's joints, (K, n).
    """
    episode, commanded, rate = log[number], log.commanded or log, about.control_hz or 1.0
    in_velocities = about.action_mode == "velocity"
    positions = interpolated(episode.positions, frames)
    if encoder_step:  # a reader finds the unit and the range by the encoder's steps
        before = held(episode.positions, frames)[:, placed.columns]
        step = encoder_step / placed.scale
        moved = positions[:, placed.columns] - before
        positions[:, placed.columns] = before + step * np.round(moved / step)
    commands = interpolated(episode.positions, frames + log.rate() / rate)
    if in_velocities:
        commands = (commands - positions) * rate
    same_kind = in_velocities == (log.metadata.action_mode == "velocity")
    if commanded[number].commands is not None and same_kind:
        # A gripper squeezes by aiming past its position, so its own targets must stay.
        columns = [about.joint_names.index(name) for name in commanded.metadata.joint_names]
        commands[:, columns] = held(commanded.targets(commanded[number]), frames + later)
    kept = commands[:, placed.columns]
    new = (targets - (0.0 if in_velocities else placed.offsets[number])) / placed.scale
    commands[:, placed.columns] = np.where(np.abs(new - kept) < 1e-9, kept, new)  # but for rounding
    if about.action_mode == "delta":
        commands -= positions
    rows = frames.round().astype(int)
    return Episode(
        positions=positions,
        commands=commands,
        images={name: v[rows.clip(max=len(v) - 1)] for name, v in episode.images.items()},
        extras={name: v[rows.clip(max=len(v) - 1)] for name, v in episode.extras.items()},
        origin=episode.origin and episode.origin.at(frames),
    )
