"""Retarget a dataset of a gaingym task. The new episodes are the replay's."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from gaingym.control.tracking import PathInterpolator, TorqueRule, Tracker
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.simulated import describe
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay_stored
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.intervals import Estimate, rate
from gaingym.measure.recording import episode_of
from gaingym.measure.rollout import check_size, play
from gaingym.policies.executor import Direct, RecordedCommands
from gaingym.retarget import replay
from gaingym.retarget.result import Retargeted, by_length, rms
from gaingym.sim.servo import IDEAL
from gaingym.tasks import State
from gaingym.threads import one_thread

Method = Literal["held-step", "torque"]
Planner = Callable[[int], np.ndarray]
"""From the number of a control step to the arm's commands, (N, size)."""
_GRACE = 2  # steps past the end, for a replay that is just short of the finish
_SETTLING = 0.2  # s more, for a gripper to let go


def retarget_simulated(
    source: Episodes,
    method: Method | None,
    arm: str | None,
    task: str | None,
    changes: dict[str, Any],
    progress: Callable[[range], Iterable[int]],
) -> Retargeted:
    """The arguments are those of `retarget`.

    The simulator is deterministic, so an open-loop replay of the new episodes repeats this run.
    """
    setup = _setup(source, arm, task, changes)
    core, old_rate = setup.core(1), source.rate()
    frames = np.array([len(episode.positions) - 1 for episode in source])
    limits = np.ceil(frames / old_rate / core.dt - 1e-9)
    grace = _GRACE
    if core.task.uses_gripper:
        grace += math.ceil(_SETTLING / core.dt)
    limits[[bool(episode.terminated) for episode in source]] += grace
    check_size(len(source), math.ceil(limits.mean()))
    batches = by_length(limits)
    recorded = replay.as_recorded(source, arm, task)
    old, repeats = recorded.core(), replay.repeats(recorded, source)
    same = repeats and not source.metadata.disturbances and _same(old, core)
    planner = partial(_planner, method, same)
    paths = [episode.positions[:, : core.arm.n] for episode in source]
    if repeats and old.encoder_step:
        # Inverting the encoder's steps would make the commands chatter.
        paths = replay.true_paths(recorded, source)
    steps = iter(progress(range(int(sum(limits[batch].max() for batch in batches)))))
    done: dict[int, tuple[Episode, np.ndarray, bool]] = {}
    for batch in batches:
        wanted = PathInterpolator([paths[index] for index in batch], old_rate)
        run = _run(setup, source.select(batch), wanted, limits[batch], planner, lambda: next(steps))
        done.update(zip(batch, run, strict=True))
    list(steps)  # those of episodes that ended early
    replays, errors, clipped = zip(*(done[index] for index in range(len(source))), strict=True)
    result = _package(source, list(replays), core)
    return Retargeted(
        episodes=result,
        success=_success(result),
        original_success=_success(source),
        rms_error=rms(errors),
        max_error=float(max(error.max() for error in errors)),
        unchanged_rms_error=Estimate(reason="it is measured only for a robot's logs"),
        clipped=rate([np.array(clipped)]),
    )


def _same(old: Core, new: Core) -> bool:
    """Whether a command does the same in both."""
    names = ("action_mode", "control_hz", "delay", "gravity_compensation")
    settings = [(core.settings.plain(names), core.servo, core.gains()) for core in (old, new)]
    return settings[0] == settings[1]


def _planner(
    method: Method | None, same: bool, core: Core, source: Episodes, paths: PathInterpolator
) -> Planner:
    """`same` is whether the recorded commands make the motion in `core` as they are."""
    tracker: Tracker | TorqueRule
    if method == "torque":
        qd = core.observer.layout["qd"]
        speeds = [e.observations[:, qd] for e in source if e.observations is not None]
        velocities = PathInterpolator(speeds, paths.rate) if speeds else None
        tracker = TorqueRule(core.controller, paths, velocities)
    elif same:
        recorded = RecordedCommands(
            [np.asarray(e.commands)[:, : core.mode.arm_size] for e in source]
        )
        return lambda step: recorded.command(core.obs, core.state)
    else:
        low, high = (end[: core.mode.arm_size] for end in core.action_range)
        tracker = Tracker(core.controller, paths, (low, high))
    return lambda step: tracker.command(step * core.dt, core.state.q, core.state.qd)


def _run(
    setup: Setup,
    source: Episodes,
    paths: PathInterpolator,
    limits: np.ndarray,
    make_planner: Callable[[Core, Episodes, PathInterpolator], Planner],
    advance: Callable[[], object],
) -> Iterator[tuple[Episode, np.ndarray, bool]]:
    """For each episode: its replay, its error per frame, and whether a command was clipped."""
    core, old_rate = replay.start(setup, source), source.rate()
    n, dt = core.arm.n, core.dt
    planner = make_planner(core, source, paths)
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

    with one_thread():  # threads only slow down matrices this small
        runs = play(core, Direct(command), advance, limits)
    replays = [
        episode_of(core, runs, row, runs.commands, stream=original.stream)
        for row, original in enumerate(source)
    ]
    wanted = np.stack([paths.at(step * dt) for step in range(len(actions) + 1)], axis=1)
    at_end = (np.abs(np.stack(actions, axis=1)[..., : core.mode.arm_size]) == 1).any(axis=2)
    for run, original, path, ends in zip(replays, source, wanted, at_end, strict=True):
        frames = int((len(original.positions) - 1) / old_rate / dt + 1e-9) + 1
        distance = np.linalg.norm(run.positions[:, :n] - path[: run.steps + 1], axis=1)
        yield run, distance[:frames], bool(ends[: run.steps].any())


def _setup(source: Episodes, arm: str | None, task: str | None, changes: dict[str, Any]) -> Setup:
    metadata = source.metadata
    arguments = metadata.environment(arm)
    arguments.pop("action_range", None)  # it belonged to the old controller
    if changes.get("servo") == IDEAL:
        del changes["servo"]
        if arguments.pop("servo", None):
            for key in ("p_gain", "servo_draw", "gravity_compensation"):
                arguments.pop(key, None)
    if arguments.get("sensor_noise"):
        raise InputError("The dataset's positions hold sensor noise, so its motion is not known.")
    if metadata.task == "track" and changes["control_hz"] < source.rate():
        arguments["reference_hz"] = arguments.get("reference_hz") or metadata.control_hz
    return Setup(metadata.named_task(task), overlay_stored(arguments, changes))


def _package(source: Episodes, replays: list[Episode], core: Core) -> Episodes:
    old, notes = source.metadata, source.notes
    metadata = describe(core, policy=old.policy, seed=old.seed)
    if old.policy and core.task.has_expert() and _has_errors(source):
        # These commands now reproduce the gusts or a policy's errors, which no clone should copy.
        replays = [replace(e, labels=core.expert(e.states[:-1])) for e in replays]
        notes += ("The commands repeat the motion, errors included. The labels are the expert's.",)
    return Episodes(replays, metadata, notes)


def _has_errors(source: Episodes) -> bool:
    """Whether the recorded motion departs from what the expert commanded."""
    if source.metadata.disturbances:
        return True
    return not np.allclose(source.stacked("labels"), source.stacked("commands"))


def _success(episodes: Episodes) -> Estimate:
    if any(episode.success is None for episode in episodes):
        return Estimate(reason="the episodes do not say whether they succeeded")
    return rate([np.array([episode.success for episode in episodes])])
