"""Rewrite demonstrations for another controller, and run them to see how well that went."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from threadpoolctl import threadpool_limits

from gaingym.analysis.retarget.other_joints import with_other_joints
from gaingym.analysis.retarget.replay import start
from gaingym.analysis.retarget.tracking import HeldStep, Paths, TorqueRule
from gaingym.checks import choice
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.simulated import describe
from gaingym.data.units import on_arm
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay_stored
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.intervals import Estimate, rate, ratio
from gaingym.measure.recording import episode_of
from gaingym.measure.rollout import check_size, play
from gaingym.policies.executor import Direct
from gaingym.policies.spec import CONTROLLER
from gaingym.sim.servo import IDEAL
from gaingym.tasks import State

Method = Literal["held-step", "torque"]
CHANGEABLE = (*CONTROLLER, "damping_ratio", "action_mode", "servo_draw")
_GRACE = 2  # steps past the end, for a replay that is a hair short of the finish
_SETTLING = 0.2  # s more, for a gripper to let go
_UNLIMITED = 1e3  # a log from elsewhere has no task to bound its commands


@dataclass(frozen=True)
class Retargeted:
    """The new episodes, which are the replay's, and how it compares with the original."""

    episodes: Episodes
    success: Estimate
    original_success: Estimate
    rms_error: Estimate
    """Joint-space distance from the original at the same moment, in rad. Counted in frames."""
    max_error: float
    clipped: Estimate
    """The share of episodes with a command at the end of the action range."""


def retarget(
    episodes: Episodes,
    *,
    method: Method = "held-step",
    arm: str | None = None,
    task: str | None = None,
    progress: Callable[[range], Iterable[int]] = iter,
    **changes: Any,
) -> Retargeted:
    """Find the commands that make the same motion under `changes`, and run them.

    The simulator is deterministic, so an open-loop replay of the new episodes repeats that run.

    Args:
        arm: needed for a log from elsewhere, and where the dataset's arm is a file.
        task: needed where the dataset's task is a `module:Class`.
        progress: wraps the loop over steps.
        changes: any of `CHANGEABLE`.
    """
    choice("method", method, get_args(Method))
    usable = [episode for episode in episodes if len(episode.positions) > 1]
    if not usable:
        raise InputError("No episode has more than one frame, so there is no motion to keep.")
    source = log = replace(episodes, episodes=usable)
    setup = _setup(source, arm, task, changes)
    core, old_rate = setup.core(1), source.metadata.control_hz or math.nan
    if source.metadata.task is None:
        source = on_arm(source, core.arm)
    frames = np.array([len(episode.positions) - 1 for episode in source])
    limits = np.ceil(frames / old_rate / core.dt - 1e-9)
    grace = _GRACE + core.task.uses_gripper * math.ceil(_SETTLING / core.dt)
    limits += grace * np.array([episode.terminated for episode in source])
    check_size(len(source), math.ceil(limits.mean()))
    # A batch takes as many steps as its longest episode, so those of like length go together.
    sizes = np.log2(limits.max() / limits).astype(int)
    batches = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    steps = iter(progress(range(int(sum(limits[batch].max() for batch in batches)))))
    done: dict[int, tuple[Episode, np.ndarray, bool]] = {}
    for batch in batches:
        run = _run(setup, source.select(batch), limits[batch], method, lambda: next(steps))
        done.update(zip(batch, run, strict=True))
    list(steps)  # those of episodes that ended early
    replays, errors, clipped = zip(*(done[index] for index in range(len(source))), strict=True)
    squares, counts = np.array([(error @ error, len(error)) for error in errors]).T
    result = _package(source, list(replays), core)
    if source.metadata.task is None:
        result = with_other_joints(result, log)
    if dropped := len(episodes) - len(source):
        result = replace(result, notes=(*result.notes, f"Left out {dropped} one-frame episode(s)."))
    return Retargeted(
        episodes=result,
        success=_success(result),
        original_success=_success(source),
        rms_error=ratio([squares], [counts], (0, np.inf), int(counts.sum())).mapped(math.sqrt),
        max_error=float(max(error.max() for error in errors)),
        clipped=rate([np.array(clipped)]),
    )


def _run(
    setup: Setup,
    source: Episodes,
    limits: np.ndarray,
    method: Method,
    advance: Callable[[], object],
) -> Iterator[tuple[Episode, np.ndarray, bool]]:
    """For each episode: its replay, the distance between them a frame, and whether it clipped."""
    core, old_rate = start(setup, source), source.metadata.control_hz or math.nan
    n, dt = core.arm.n, core.dt
    paths = Paths([episode.positions[:, :n] for episode in source], old_rate)
    planner: Callable[[int], np.ndarray] = HeldStep(core, paths)
    if method == "torque":
        qd = core.observer.layout["qd"]
        speeds = [e.observations[:, qd] for e in source if e.observations is not None]
        planner = TorqueRule(core, paths, Paths(speeds, old_rate) if speeds else None)
    # Rounded as a stored action is, so that anyone's replay of the dataset is this one.
    actions: list[np.ndarray] = []
    old = source.metadata.env_kwargs
    old_delay = old.get("delay", 0.0) + (old.get("servo") or {}).get("delay", 0.0)

    def command(_: State) -> np.ndarray:
        commands = planner(step := len(actions))
        if core.task.uses_gripper:
            # The gripper gets the command that reached it at that moment in the original.
            earlier = core.delay - old_delay
            row = max(0, int((step * dt + earlier) * old_rate + 1e-9))
            grips = [
                e.commands[min(row, e.steps - 1), -1] for e in source if e.commands is not None
            ]
            commands = np.column_stack([commands, grips])
        actions.append(core.to_action(commands).clip(-1, 1).astype(np.float32))
        return core.to_command(actions[-1])

    with threadpool_limits(1):  # threads only slow down matrices this small
        runs = play(core, Direct(command), advance, limits)
    replays = [
        episode_of(core, runs, row, runs.commands, stream=original.stream)
        for row, original in enumerate(source)
    ]
    wanted = np.stack([paths.at(step * dt) for step in range(len(actions) + 1)], axis=1)
    at_end = (np.abs(np.stack(actions, axis=1)[..., : core.mode.arm_size]) == 1).any(axis=2)
    for replay, original, path, ends in zip(replays, source, wanted, at_end, strict=True):
        frames = int((len(original.positions) - 1) / old_rate / dt + 1e-9) + 1
        distance = np.linalg.norm(replay.positions[:, :n] - path[: replay.steps + 1], axis=1)
        yield replay, distance[:frames], bool(ends[: replay.steps].any())


def _setup(source: Episodes, arm: str | None, task: str | None, changes: dict[str, Any]) -> Setup:
    metadata = source.metadata
    changes = {name: value for name, value in changes.items() if value is not None}
    for name in changes:
        choice("change", name, CHANGEABLE)
    if metadata.control_hz is None:
        raise InputError("The log has no timestamps and states no rate. Pass --log.control-hz.")
    slowing = changes.setdefault("control_hz", metadata.control_hz) / metadata.control_hz
    if slowing > 1 + 1e-9:
        raise InputError(
            f"The recording is at {metadata.control_hz:g} Hz and does not hold the motion between "
            "its frames, so the new rate cannot be higher."
        )
    ideal = changes.get("servo") == IDEAL and changes.pop("servo")
    if metadata.task is None:
        if changes.get("action_mode") == "tip":
            raise InputError("Only a dataset of a gaingym task can be retargeted to tip mode.")
        if arm is None:
            raise InputError("A log from elsewhere needs its arm's model. Pass --arm.")
        free = {"radius": np.inf, "action_range": (-_UNLIMITED, _UNLIMITED)}
        steps = max(len(episode.positions) for episode in source) + _GRACE
        return Setup(
            "track", {"arm": arm, "action_mode": "absolute", "steps": steps, **free, **changes}
        )
    arguments = metadata.environment(arm)
    arguments.pop("action_range", None)  # it belonged to the old controller
    if ideal and arguments.pop("servo", None):
        arguments = {
            k: v
            for k, v in arguments.items()
            if k not in ("p_gain", "servo_draw", "gravity_compensation")
        }
    if arguments.get("sensor_noise"):
        raise InputError("The dataset's positions hold sensor noise, so its motion is not known.")
    if metadata.task == "track" and slowing < 1:
        arguments["reference_hz"] = arguments.get("reference_hz") or metadata.control_hz
    return Setup(metadata.named_task(task), overlay_stored(arguments, changes))


def _package(source: Episodes, replays: list[Episode], core: Core) -> Episodes:
    old, notes = source.metadata, source.notes
    metadata = describe(core, policy=old.policy, seed=old.seed)
    if old.task is None:
        plain = [Episode(positions=e.positions, commands=e.commands) for e in replays]
        kept = old.model_dump(include={"task", "env_kwargs", "bandwidths", "joint_names"})
        return Episodes(plain, metadata.model_copy(update=kept), notes)
    if (
        old.policy
        and core.task.has_expert()
        and (
            old.disturbances
            or not np.allclose(source.stacked("labels"), source.stacked("commands"))
        )
    ):
        # These commands now act out the gusts or a policy's slips, which no clone should copy.
        replays = [replace(e, labels=core.expert(e.states[:-1])) for e in replays]
        notes += ("The commands repeat the motion, slips included. The labels are the expert's.",)
    return Episodes(replays, metadata, notes)


def _success(episodes: Episodes) -> Estimate:
    if any(episode.success is None for episode in episodes):
        return Estimate(reason="the episodes do not say whether they succeeded")
    return rate([np.array([episode.success for episode in episodes])])
