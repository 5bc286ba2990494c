"""Run one policy in one setting, and record what the measures are estimated from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.measure import cost
from gaingym.measure.copy_error import bias_and_autocorrelation
from gaingym.measure.distance import distance, tally
from gaingym.measure.forecast import forecast
from gaingym.measure.intervals import Estimate
from gaingym.measure.jumps import jumps
from gaingym.measure.linear import amplification
from gaingym.measure.measures import MEASURES, NO_EXPERT
from gaingym.measure.outcomes import Assessment
from gaingym.measure.rollout import Runs, commands_along, rollout, stream
from gaingym.policies.actor import Actor
from gaingym.policies.trained import TrainingData, actor_for
from gaingym.tasks import Task
from gaingym.tasks.queries import overheard

HELD_OUT_RUNS = 20
DRAWN_RUNS, DRAWN_POINTS = 12, 300
_LONGEST_REPLAY = 5000  # steps
QUERIES_THE_EXPERT = "the policy asks the expert as it runs"
_DRAWN_OF_FORECAST = ("place", "edges", "spread", "risk", "loop_gain", "controller_gain")


@dataclass(frozen=True)
class ExpertRuns:
    """The expert's rollouts in a setting: undisturbed, as demonstrations, and under the gusts."""

    undisturbed: Runs
    held_out: Runs
    gusted: Runs | None

    @classmethod
    def record(
        cls,
        setup: Setup,
        demo_setup: Setup,
        seed: int,
        episodes: int,
        seen: Mapping[int, int],
        operator: Any = None,
    ) -> "ExpertRuns":
        """Run the expert.

        Args:
            episodes: rollouts under the gusts. With 0, `gusted` is None.
            seen: for each environment seed, the episodes to skip because they are training data.
            operator: gives the demonstrations in place of the expert.
        """
        held_out_seed, test_seed = stream(seed, "held-out"), stream(seed, "runs")
        first = seen.get(held_out_seed, 0)
        undisturbed = held_out = rollout(setup.calm(), None, held_out_seed, HELD_OUT_RUNS, first)
        if demo_setup.core().disturbances or operator is not None:
            step_by_step = demo_setup.changed(**Execution().plain())
            held_out = rollout(step_by_step, operator, held_out_seed, HELD_OUT_RUNS, first)
        gusted = None
        if episodes:
            gusted = rollout(setup, None, test_seed, episodes, seen.get(test_seed, 0))
        return cls(undisturbed, held_out, gusted)


def assess(
    setup: Setup,
    policy: Any,
    data: TrainingData | None,
    expert: ExpertRuns | None,
    seed: int,
    episodes: int,
    first: int,
    labels: int | str,
) -> Assessment:
    """Measure `policy` on `episodes` episodes, starting at episode `first`.

    A `policy` of None is the expert itself. `expert` is None on a task that has no expert.
    """
    core, execution, assessment = setup.core(), setup.execution, Assessment()
    numbers, arrays = assessment.numbers, assessment.arrays
    numbers.update(steps_allowed=core.task.steps, labels=labels, lag=_lag(core))
    actor = actor_for(policy, core)
    runs = None if expert is None else expert.gusted
    if actor is not None:
        # A screened cell still runs two episodes, to find the policy's chunk length.
        with overheard(lambda *_: numbers.update(labels=QUERIES_THE_EXPERT)):
            runs = rollout(setup, actor, stream(seed, "runs"), episodes or 2, first)
    assessment.chunk = 1 if runs is None else int(runs.chunk.max())
    assessment.execute = execution.steps_between(assessment.chunk)
    numbers["amplification"] = _amplification(core, execution, assessment.execute)
    if expert is None:
        numbers["val_loss"] = numbers["amplified_loss"] = NO_EXPERT
    else:
        without_latency = execution.model_copy(update={"latency": 0.0})
        commands = commands_along(actor, core, without_latency, expert.held_out)
        _add_held_out(assessment, core, data, expert.held_out, commands)
        arrays["expert_calm_success"] = expert.undisturbed.success
    _add_forecast(assessment, setup, actor)
    outline = core.task.outline()
    arrays.update(path=outline.path, posts=outline.posts, axes=np.array(outline.axes))
    arrays["has_data"] = np.array(data is not None)
    if episodes and runs is not None:
        _add_rollouts(assessment, core, data, runs, expert)
        _add_endings(assessment, core.task, runs, first)
    return assessment


def _add_held_out(
    assessment: Assessment, core: Core, data: TrainingData | None, held_out: Runs, commands: Array
) -> None:
    """Compare the policy's `commands` (M, n) with the held-out demonstrations."""
    demonstrated = held_out.commands[held_out.live]
    sums, _, errors = _tally(core, data, held_out, commands, demonstrated)
    assessment.arrays.update(tally_held_out=sums, demo_success=held_out.success)
    losses = (errors**2).mean(axis=0)
    assessment.numbers["val_loss"] = float(losses.sum())
    # Γ covers the arm alone. The executed commands of a chunk count together as one error.
    arm_loss = float(losses[: core.mode.arm_size].sum()) * assessment.execute
    gain = assessment.numbers["amplification"]
    assessment.numbers["amplified_loss"] = gain if isinstance(gain, str) else gain * arm_loss


def _amplification(core: Core, execution: Execution, execute: int) -> float | str:
    if core.controller.sags or core.settings.servo is not None:
        return "the theory assumes ideal servos with gravity compensation"
    if core.mode.name == "tip":
        return "the theory assumes errors in joint targets, not in end-effector steps"
    if execution.latency or execution.ensemble is not None:
        return "the theory has neither latency nor ensembling"
    gain = amplification(core, chunk=execute)
    if gain is None:
        return "the horizon or the arm is too large for the theory"
    return gain


def _lag(core: Core) -> float:
    """Seconds by which the slowest joint trails a steadily moving command."""
    kp, damping = core.sim.kp[0], core.sim.kd[0] + core.arm.damping
    servo = damping / kp if core.mode.holds_position else np.diag(core.inertia) / damping
    return float(servo.max() + core.delay + core.dt / 2)


def _tally(
    core: Core, data: TrainingData | None, runs: Runs, commands: Array, wanted: Array | None = None
) -> tuple[Array, Array, Array]:
    """The rollouts' tally as one array, each frame's distance (M,), and the errors (M, n).

    The errors are those of `commands` against `wanted`. Default: the expert's commands.
    """
    states, distances = runs.frame_states, np.zeros(len(commands))
    if data is not None:
        distances = distance(runs.frames[:, data.columns], data.frames, data.bandwidth)
    if wanted is None:
        wanted = core.expert(states) if core.task.has_expert() else commands
    origin = core.mode.origin(states.values[:, : core.mode.joints])
    motion, wanted_motion = commands - origin, wanted - origin
    if core.task.uses_gripper:
        # The opening has another unit, so it is scaled to weigh as much as an average joint.
        joint_power = np.mean(wanted_motion[:, :-1] ** 2)
        gripper_power = np.mean(wanted[:, -1] ** 2)
        weight = np.sqrt(joint_power / gripper_power) if gripper_power else 0.0
        motion[:, -1], wanted_motion[:, -1] = weight * commands[:, -1], weight * wanted[:, -1]
    # A target that is held during inference comes from the executor, not the policy.
    from_policy = ~runs.holds[runs.live, None]
    sums = tally(distances, runs.episode, motion * from_policy, wanted_motion * from_policy)
    stacked = np.array([getattr(sums, field.name) for field in fields(sums)])
    return stacked, distances, motion - wanted_motion


def _add_forecast(assessment: Assessment, setup: Setup, actor: Actor | None) -> None:
    prediction = forecast(setup, actor)
    if prediction.success is None:
        assessment.numbers["forecast_success"] = prediction.reason
        return
    assessment.numbers["forecast_success"] = prediction.success
    assessment.failure = prediction.how
    for name in _DRAWN_OF_FORECAST:
        if (values := getattr(prediction, name)).size:
            assessment.arrays[f"forecast_{name}"] = values
    assessment.arrays["forecast_where"] = np.array(prediction.where or ())


def _add_rollouts(
    assessment: Assessment,
    core: Core,
    data: TrainingData | None,
    runs: Runs,
    expert: ExpertRuns | None,
) -> None:
    task, states, arrays = core.task, runs.states, assessment.arrays
    for measure in MEASURES.values():
        if measure.per_episode and (values := measure.per_episode(core, runs)) is not None:
            arrays[measure.key] = values
    on_policy, frame_distances, errors = _tally(core, data, runs, runs.commands[runs.live])
    distances: Array = np.full(runs.live.shape, np.nan)
    distances[runs.live] = frame_distances
    stride = max(1, distances.shape[1] // DRAWN_POINTS)
    arrays.update(
        failed=runs.failed,
        tally_own=on_policy,
        drawn_runs=task.project(states[:DRAWN_RUNS, :-1:stride]).astype(np.float32),
        drawn_distance=distances[:DRAWN_RUNS, ::stride].astype(np.float32),
        drawn_ends=task.project(states[np.arange(len(distances)), runs.lengths]),
        **jumps(core, runs),
    )
    if expert is None or (gusted := expert.gusted) is None:
        return
    off_path = task.off_path(states)[:, 1:]
    usual_length = float(np.median(expert.undisturbed.lengths))
    lost = cost.lost_steps(
        off_path, runs.lengths, runs.success, runs.failed, task.steps, usual_length
    )
    expert_tally = on_policy
    if runs is not gusted:
        expert_tally, _, _ = _tally(core, data, gusted, gusted.commands[gusted.live])
    arrays.update(
        steps_lost=lost.sum(axis=1),
        cost_curve=cost.cost_curve(lost),
        expert_success=gusted.success,
        tally_expert=expert_tally,
    )
    from_policy = ~runs.holds[runs.live]
    bias, autocorrelation = bias_and_autocorrelation(errors[from_policy], runs.episode[from_policy])
    for name, value in (("error_bias", bias), ("error_autocorrelation", autocorrelation)):
        assessment.numbers[name] = "the errors do not vary" if value is None else value


def _add_endings(assessment: Assessment, task: Task, runs: Runs, first: int) -> None:
    """Record each episode's failure mode, and the commands that replay a success and a failure."""
    arrays = assessment.arrays
    ways = np.where(runs.failed, task.fails_by, "run out of time").astype(object)
    for index, stage in enumerate(task.stages):
        reached = runs.states.stage[np.arange(len(ways)), runs.lengths] == index
        key = f"failed_at_{stage.partition(' of ')[0]}"  # the grasps of all cubes count together
        arrays[key] = arrays.get(key, False) | (reached & ~runs.success)
        ways[reached] += f" at the {stage}"
    arrays["way_of_failing"] = ways = np.where(runs.success, "", ways).astype(str)
    typical = ways == assessment.commonest_failure()
    for ending, candidates in (("success", runs.success), ("failure", typical)):
        row = candidates.argmax()
        if candidates[row] and runs.lengths[row] <= _LONGEST_REPLAY:
            arrays[f"replay_{ending}"] = runs.commands[row, : runs.lengths[row]]
            arrays[f"replay_{ending}_episode"] = np.array(first + row)


def estimate(key: str, seeds: Sequence[Assessment]) -> Estimate:
    """The measure `key`, pooled over seeds."""
    return MEASURES[key].estimate(seeds)
