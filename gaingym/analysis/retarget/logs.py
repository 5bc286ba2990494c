"""Retarget a real robot's log. Its positions stay as they were, and only its commands change."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gaingym.analysis import log_checks
from gaingym.analysis.pooling import describe
from gaingym.analysis.retarget.matching import matched
from gaingym.analysis.retarget.result import Retargeted, by_length, rms
from gaingym.analysis.thinning import evenly
from gaingym.checks import Array
from gaingym.data.columns import Columns
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.motors import SHARES
from gaingym.data.units import OnArm, on_arm
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay_stored
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.intervals import Estimate, rate
from gaingym.measure.rollout import check_size, play
from gaingym.policies.executor import Direct
from gaingym.policies.spec import controller_of
from gaingym.sim.servo import IDEAL, MOST_HZ, load_servo
from gaingym.tasks.free_space import FreeSpace

_GAINS = {"servo", "servo_draw", "p_gain", "kp", "kd", "damping_ratio", "gravity_compensation"}
_SAME_LAG = 1.4  # times; beyond this, a log is nearer to twice or half the P than to the fitted one
_CHECKED_EPISODES = 16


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
    old, new = _setups(log, arm, recorded, changes)
    old_core, new_core = old.core(), new.core()
    placed = on_arm(log, new_core.arm, columns)
    paths = [episode.positions for episode in placed.episodes]
    targets = _targets(log, placed)
    known, note = _is_known(old, placed.episodes, targets, recorded, changes)
    if not (known or new_core.mode.holds_position == old_core.mode.holds_position):
        targets = None
    controllers = (old_core if known else None), new_core, log_checks.encoder_step(paths)
    found = [
        matched(paths[i], targets[i] if targets else None, log.rate(), *controllers)
        for i in progress(range(len(log)))
    ]
    stride = log.rate() * new_core.dt
    frames = [(np.arange(len(sent)) * stride).round(6) for sent in found]
    wanted = [_at(path, at) for path, at in zip(paths, frames, strict=True)]
    clipped = [
        _clip(sent, log, placed, number)
        for number, sent in enumerate(found)
        if new_core.mode.holds_position
    ]
    errors = _distances(new, wanted, found)
    unchanged = Estimate(reason="the log has no commands of this kind")
    if targets and new_core.mode.holds_position == old_core.mode.holds_position:
        sent = [_held(own, at) for own, at in zip(targets, frames, strict=True)]
        unchanged = rms(_distances(new, wanted, sent))
    about = _metadata(log, placed, new_core, changes.get("action_mode"))
    episodes = [
        _in_the_logs_form(log, placed, number, frames[number], sent, about)
        for number, sent in enumerate(found)
    ]
    notes = [*placed.episodes.notes, note]
    if changes.keys() & _GAINS or not known:
        notes.append(f"The new commands are for {_described(new_core)}.")
    if others := [name for i, name in enumerate(about.joint_names) if i not in placed.columns]:
        notes.append(f"The model does not move {others}, so their targets are as they were.")
    unjudged = Estimate(reason="a log does not say whether its episodes succeeded")
    return Retargeted(
        episodes=Episodes(episodes, about, tuple(filter(None, notes))),
        success=unjudged,
        original_success=unjudged,
        rms_error=rms(errors),
        max_error=float(max(error.max() for error in errors)),
        unchanged_rms_error=unchanged,
        clipped=rate([np.array(clipped or [False] * len(log))]),
    )


def _setups(
    log: Episodes, arm: str, recorded: Mapping[str, Any], changes: Mapping[str, Any]
) -> tuple[Setup, Setup]:
    """The arm in free space under the recording's controller, as far as known, and the new."""
    if ("kp" in recorded) != ("kd" in recorded):
        raise InputError("Give both --recorded-kp and --recorded-kd.")
    old, servo = dict(recorded), changes.get("servo", IDEAL)
    if servo != IDEAL and not ("kp" in recorded and load_servo(servo).has_register):
        old.setdefault("servo", servo)
    old["action_mode"] = log.metadata.action_mode or "absolute"
    old["control_hz"] = min(log.rate(), MOST_HZ)
    if changes.get("servo") == IDEAL and old.get("servo", IDEAL) != IDEAL:
        kept = ("action_mode", "delay")
        new = {key: value for key, value in old.items() if key in kept} | dict(changes)
    else:
        same_servo = servo == old.get("servo", IDEAL)
        new = overlay_stored(
            old, {k: v for k, v in changes.items() if k != "servo" or not same_servo}
        )

    def setup(controller: dict[str, Any]) -> Setup:
        # A delta counts from the recorded position, so here it is the target that it stands for.
        mode = "velocity" if controller["action_mode"] == "velocity" else "absolute"
        stated = {k: v for k, v in controller.items() if (k, v) != ("servo", IDEAL)}
        return Setup(FreeSpace, stated | {"arm": arm, "action_mode": mode})

    return setup(old), setup(new)


def _targets(log: Episodes, placed: OnArm) -> list[Array] | None:
    """Each episode's recorded targets on the model, (T, n), if the log has any to go by."""
    commanded, names = log.commanded or log, placed.episodes.metadata.joint_names
    if log[0].commands is None and not (
        log.commanded and {*names} <= {*commanded.metadata.joint_names}
    ):
        return None
    columns = [commanded.metadata.joint_names.index(name) for name in names]
    if log.metadata.action_mode == "velocity":
        return [np.asarray(episode.commands)[:, columns] * placed.scale for episode in commanded]
    runs = []
    for (u, q), episode in zip(log_checks.target_runs(log), placed.episodes, strict=True):
        positions = episode.positions[: len(u)]
        runs.append((positions + (u - q)[:, columns] * placed.scale, positions))
    faults = log_checks.joint_faults(runs, names, log.rate()).values()
    if messages := [fault.message for fault in faults if fault.kind != "copied"]:
        raise InputError(
            f"{' '.join(messages)} To go by the positions alone, pass --log.commands none."
        )
    return None if faults else [targets for targets, _ in runs]


def _is_known(
    old: Setup,
    log: Episodes,
    targets: list[Array] | None,
    recorded: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> tuple[bool, str]:
    """Whether the log was recorded under `old`, and a note that says so."""
    by_model = (
        "so the new commands come from the arm's model, and do not keep the forces of contact"
    )
    if targets is None:
        return False, f"The log has no targets but its own positions, {by_model}."
    in_velocities = log.metadata.action_mode == "velocity"
    same_kind = (
        changes.get("action_mode", log.metadata.action_mode) == "velocity"
    ) == in_velocities
    if same_kind and not (changes.keys() | recorded.keys()) & _GAINS:
        return True, ""
    core, stated = old.core(), bool(recorded.keys() & {"servo", "p_gain", "kp"})
    flags = (
        "--recorded-p-gain"
        if core.servo and core.servo.has_register
        else "--recorded-kp and --recorded-kd"
    )
    if not stated and core.servo is None:
        return False, f"The recording's gains are unknown, {by_model}. Give them with {flags}."
    said = f"Took the recording to be under {_described(core)}."
    if not core.mode.holds_position:
        return True, said
    lag = _relative_lag(old, log, targets)
    if 1 / _SAME_LAG < lag < _SAME_LAG:
        return (
            True,
            said
            if stated
            else f"{said} Its lag fits the log. Otherwise give --recorded-servo or {flags}.",
        )
    misfit = f"The joints trail their targets {lag:.2g} times as far as under {_described(core)}"
    if stated:
        return True, f"{misfit}, which you gave for the recording. Check those gains."
    return False, f"{misfit}, {by_model}. Give the recording's gains with {flags}."


def _relative_lag(setup: Setup, log: Episodes, targets: list[Array]) -> float:
    """How far the recorded joints trail their targets, over how far they do under `setup`."""
    sent, paths, stride = [], [], log.rate() / setup.arguments["control_hz"]
    for index in evenly(len(log), _CHECKED_EPISODES):
        frames = np.arange(0, len(targets[index]), stride)
        sent.append(_held(targets[index], frames))
        paths.append(_at(log[index].positions, frames))
    return _trailing(sent, paths) / _trailing(sent, _replayed(setup, paths, sent))


def _trailing(targets: Sequence[Array], paths: Sequence[Array]) -> float:
    """By how many frames all joints together trail their targets."""
    gaps = np.concatenate([(u - q)[:-1] for u, q in zip(targets, paths, strict=True)])
    moves = np.concatenate([np.diff(q, axis=0) for q in paths])
    return max(float(((gaps - gaps.mean(axis=0)) * moves).sum() / ((moves**2).sum() + 1e-300)), 0.1)


def _described(core: Core) -> str:
    gains = {name: np.round(values, 4).tolist() for name, values in core.gains().items()}
    servo = {} if core.servo is None else {"servo": core.servo.name}
    weight = {"gravity_compensation": core.settings.gravity_compensation}
    return describe(controller_of(servo | gains | {"delay": core.settings.delay or None} | weight))


def _replayed(setup: Setup, paths: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    """The positions (K, n) that each episode's targets (K, n) give, from the start of its path."""
    steps = np.array([len(sent) for sent in targets])
    check_size(len(steps), math.ceil(steps.mean()))
    replays: dict[int, Array] = {}
    for batch in by_length(steps):
        core, rows = setup.core(len(batch)), np.arange(steps[batch].max())
        start, following = (
            np.array([paths[i][min(at, steps[i] - 1)] for i in batch]) for at in (0, 1)
        )
        core.reset(0, 0, qpos=start, qvel=(following - start) / core.dt)
        sent = iter(np.stack([targets[i][rows.clip(max=steps[i] - 1)] for i in batch], axis=1))
        runs = play(core, Direct(lambda _, sent=sent: next(sent)), limits=steps[batch])  # type: ignore[misc]
        replays |= {i: runs.states.q[row, : steps[i]] for row, i in enumerate(batch)}
    return [replays[index] for index in range(len(steps))]


def _distances(setup: Setup, paths: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
    replays = _replayed(setup, paths, targets)
    return [np.linalg.norm(a - b, axis=1) for a, b in zip(replays, paths, strict=True)]


def _at(values: Array, frames: Array) -> Array:
    """Rows of `values` (F, k), interpolated at `frames` (K,)."""
    return np.column_stack([np.interp(frames, np.arange(len(values)), x) for x in values.T])


def _held(values: Array, frames: Array) -> Array:
    """The rows of `values` (T, k) that are in force at `frames` (K,)."""
    return values[np.minimum(frames.astype(int), len(values) - 1)]


def _clip(targets: Array, log: Episodes, placed: OnArm, number: int) -> bool:
    """Keep normalised targets (K, n) within their range, as LeRobot does. Whether it cut a unit."""
    units = log.metadata.position_units or [""] * len(log.metadata.joint_names)
    ends = np.array([SHARES.get(units[column], (-np.inf, np.inf)) for column in placed.columns]).T
    low, high = np.sort(ends * placed.scale + placed.offsets[number], axis=0)
    cut = np.abs(targets - targets.clip(low, high))
    np.clip(targets, low, high, out=targets)
    return bool((cut > np.abs(placed.scale)).any())


def _metadata(log: Episodes, placed: OnArm, core: Core, mode: str | None) -> Metadata:
    about = log.metadata
    mode = mode or about.action_mode or "absolute"
    units = about.position_units
    if units and mode == "velocity":
        units = tuple(unit and f"{unit}/s" for unit in units)
    update = {"control_hz": core.settings.control_hz, "action_mode": mode, "command_units": units}
    # The gains are those of the first joints, in the log's order.
    order, leading = np.argsort(placed.columns), placed.columns.max() < core.arm.n
    gains = {
        name: tuple(getattr(core.sim, name)[0, order].tolist()) if leading else None
        for name in ("kp", "kd")
    }
    return about.model_copy(update=update | gains)


def _in_the_logs_form(
    log: Episodes, placed: OnArm, number: int, frames: Array, targets: Array, about: Metadata
) -> Episode:
    """An episode at its `frames` (K,), with new `targets` (K, n) for the model's joints."""
    episode, in_velocities = log[number], about.action_mode == "velocity"
    positions = _at(episode.positions, frames)
    following = _at(episode.positions, frames + log.rate() / (about.control_hz or 1))
    commands = (following - positions) * (about.control_hz or 1) if in_velocities else following
    commanded = log.commanded or log
    if commanded[number].commands is not None and in_velocities == (
        log.metadata.action_mode == "velocity"
    ):
        # A gripper squeezes by aiming past its position, so its own targets must stay.
        columns = [about.joint_names.index(name) for name in commanded.metadata.joint_names]
        commands[:, columns] = _held(commanded.targets(commanded[number]), frames)
    new = (targets - (0.0 if in_velocities else placed.offsets[number])) / placed.scale
    kept = commands[:, placed.columns]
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
