"""Every measure of one policy in one setting, kept by episode so that seeds can be pooled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.measure import cost
from gaingym.measure.copy_error import bias_and_autocorrelation, copy_error
from gaingym.measure.distance import Tally, beyond_one_bandwidth, distance, tally
from gaingym.measure.forecast import forecast
from gaingym.measure.intervals import Estimate, rate, ratio
from gaingym.measure.jumps import JUMPS, jumps
from gaingym.measure.linear import amplification
from gaingym.measure.pull_back import pull_back
from gaingym.measure.rollout import Runs, commands_along, rollout, stream
from gaingym.policies.actor import Actor
from gaingym.policies.trained import TrainingData, actor_for
from gaingym.tasks import Task
from gaingym.tasks.queries import overheard

HELD_OUT_RUNS = 20
EXPERT_PASS_MARK = 0.9
DRAWN_RUNS, DRAWN_POINTS = 12, 300
_LONGEST_REPLAY = 5000  # steps
GROUPS = ("held_out", "expert", "own")
NO_EXPERT = "the task has no expert"
NO_DATA = "the policy has no known training frames"
_ASKS_THE_EXPERT = "the policy asks the expert as it runs"
_TOO_LARGE = "the horizon or the arm is beyond the theory's limits of size"
SCREENED_OUT = "screened out by the forecast, so no episodes were run"

FAILURES = tuple(f"failed_at_{stage}" for stage in ("approach", "grasp", "carry", "release"))
_ADDED = (*JUMPS, "demo_success", "at_torque_limit")  # since the first release
MEASURES = (
    "success", "steps_allowed", "steps_lost", "hazard", "copy_error_held_out", "copy_error_own",
    "beyond_one_bandwidth", "pull_back", "loop_gain", "labels", "val_loss", "amplification",
    "amplified_loss", "forecast_success", "error_bias", "error_autocorrelation", "expert_success",
    "expert_calm_success", "expert_pull_back", "peak_torque", "torque_jitter", "lag",
    "contact_force", *FAILURES, *_ADDED,
)  # fmt: skip
_FROM_THE_EXPERT = ("steps_lost", "hazard", "copy_error", "error_", "expert_", "demo_")


@dataclass(frozen=True)
class ExpertRuns:
    """What the expert does in a setting: calm, as it demonstrates, and under the policy's gusts."""

    calm: Runs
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
        """With no `episodes`, the gusted runs are left out.

        `seen` gives, by environment seed, how many episodes to skip because a policy knows them.
        An `operator` demonstrates in the expert's place.
        """
        fresh, runs = stream(seed, "held-out"), stream(seed, "runs")
        calm = held_out = rollout(setup.calm(), None, fresh, HELD_OUT_RUNS, seen.get(fresh, 0))
        if demo_setup.core().disturbances or operator is not None:
            prompt = demo_setup.changed(**Execution().plain())
            held_out = rollout(prompt, operator, fresh, HELD_OUT_RUNS, seen.get(fresh, 0))
        gusted = rollout(setup, None, runs, episodes, seen.get(runs, 0)) if episodes else None
        return cls(calm, held_out, gusted)


@dataclass
class Assessment:
    """One seed's measurements.

    Attributes:
        numbers: measures that are one number a seed. Each is a float, or the reason it is missing.
        arrays: outcomes and sums by episode, and what the report draws.
        failure: how the forecast expects the policy to fail, if it does.
        chunk, execute: the commands in the policy's answers, and how many ran before the next.
    """

    numbers: dict[str, float | str] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    failure: str = ""
    chunk: int = 1
    execute: int = 1

    @property
    def has_expert(self) -> bool:
        """Whether the task has one, without which some measures are missing."""
        return "expert_calm_success" in self.arrays

    def tally(self, group: str) -> Tally:
        """The sums for the `held_out`, gusted `expert` or `own` frames."""
        return Tally(*self.arrays[f"tally_{group}"])

    def ways_of_failing(self) -> list[str]:
        """How each run that failed did so, in words."""
        return [str(way) for way in self.arrays.get("way_of_failing", ()) if way]

    def commonest_failure(self) -> str | None:
        """The commonest of those, if any run failed."""
        return next((way for way, _ in Counter(self.ways_of_failing()).most_common(1)), None)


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
    """Measure `policy` on `episodes` episodes from `first` on. None is the expert itself.

    `expert` is None on a task that has none.
    """
    core, execution, made = setup.core(), setup.execution, Assessment()
    made.numbers = {"steps_allowed": core.task.steps, "labels": labels, "lag": _lag(core)}
    actor, runs = actor_for(policy, core), None if expert is None else expert.gusted
    if actor is not None:
        # With none to measure, two still show how the policy answers.
        with overheard(lambda *_: made.numbers.update(labels=_ASKS_THE_EXPERT)):
            runs = rollout(setup, actor, stream(seed, "runs"), episodes or 2, first)
    made.chunk = 1 if runs is None else int(runs.chunk.max())
    made.execute = execution.steps_between(made.chunk)
    made.numbers["amplification"] = gain = _amplification(core, execution, made.execute)
    made.numbers["val_loss"] = made.numbers["amplified_loss"] = NO_EXPERT
    if expert is not None:
        held_out = expert.held_out
        prompt = execution.model_copy(update={"latency": 0.0})
        guesses = commands_along(actor, core, prompt, held_out)
        shown = held_out.commands[held_out.live]
        made.arrays["tally_held_out"], _, errors = _tally(core, data, held_out, guesses, shown)
        losses = (errors**2).mean(axis=0)
        made.numbers["val_loss"] = float(losses.sum())
        # Γ is of the arm alone. A chunk counts as one error, of all its commands together.
        arm_loss = float(losses[: core.mode.arm_size].sum()) * made.execute
        made.numbers["amplified_loss"] = gain if isinstance(gain, str) else gain * arm_loss
        made.arrays["expert_calm_success"] = expert.calm.success
        made.arrays["demo_success"] = held_out.success
    _add_forecast(made, setup, actor)
    outline = core.task.outline()
    made.arrays |= {"path": outline.path, "posts": outline.posts, "axes": np.array(outline.axes)}
    made.arrays["has_data"] = np.array(data is not None)
    if episodes and runs is not None:
        _add_runs(made, core, data, runs, expert)
        _add_endings(made, core.task, runs, first)
    return made


def _amplification(core: Core, execution: Execution, execute: int) -> float | str:
    if core.controller.sags or core.settings.servo is not None:
        return "the theory is of ideal servos that hold the arm's weight"
    if core.mode.name == "tip":
        return "the theory is of errors in joint targets, not in steps of the tip"
    if execution.latency or execution.ensemble is not None:
        return "the theory has neither latency nor ensembling"
    gain = amplification(core, chunk=execute)
    return _TOO_LARGE if gain is None else gain


def _lag(core: Core) -> float:
    """Seconds by which the slowest joint trails a steadily moving command."""
    kp, damping = core.sim.kp[0], core.sim.kd[0] + core.arm.damping
    servo = damping / kp if core.mode.holds_position else np.diag(core.inertia) / damping
    return float(servo.max() + core.delay + core.dt / 2)


def _tally(
    core: Core, data: TrainingData | None, runs: Runs, commands: Array, wanted: Array | None = None
) -> tuple[Array, Array, Array]:
    """The runs' tally as one array, each frame's distance (M,), and the policy's errors (M, n).

    The errors are from the commands `wanted`, by default the expert's.
    """
    states, d = runs.frame_states, np.zeros(len(commands))
    if data is not None:
        d = distance(runs.frames[:, data.columns], data.frames, data.bandwidth)
    if wanted is None:
        wanted = core.expert(states) if core.task.has_expert() else commands
    origin = core.mode.origin(states.values[:, : core.mode.joints])
    motion, wanted_motion = commands - origin, wanted - origin
    if core.task.uses_gripper:
        # Its opening has another unit, so it is scaled to weigh as much as an average joint.
        joint, gripper = (np.mean(part**2) for part in (wanted_motion[:, :-1], wanted[:, -1]))
        weight = np.sqrt(joint / gripper) if gripper else 0.0
        motion[:, -1], wanted_motion[:, -1] = weight * commands[:, -1], weight * wanted[:, -1]
    # A target that holds while an answer is awaited is the executor's, not the policy's.
    own = ~runs.holds[runs.live, None]
    sums = tally(d, runs.episode, motion * own, wanted_motion * own)
    return np.array([getattr(sums, f.name) for f in fields(sums)]), d, motion - wanted_motion


def _add_forecast(made: Assessment, setup: Setup, actor: Actor | None) -> None:
    told = forecast(setup, actor)
    made.numbers["forecast_success"] = told.reason if told.success is None else told.success
    if told.success is not None:
        made.failure = told.how
        drawn = ("place", "edges", "spread", "risk", "loop_gain", "controller_gain")
        made.arrays |= {f"forecast_{k}": getattr(told, k) for k in drawn if getattr(told, k).size}
        made.arrays["forecast_where"] = np.array(told.where or ())


def _add_runs(
    made: Assessment, core: Core, data: TrainingData | None, runs: Runs, expert: ExpertRuns | None
) -> None:
    task, states = core.task, runs.states
    own, d, errors = _tally(core, data, runs, runs.commands[runs.live])
    distances: Array = np.full(runs.live.shape, np.nan)
    distances[runs.live] = d
    stride = max(1, distances.shape[1] // DRAWN_POINTS)
    made.arrays |= {
        "success": runs.success,
        "failed": runs.failed,
        "tally_own": own,
        "peak_torque": runs.peak_torque,
        "torque_jitter": runs.torque_jitter,
        "at_torque_limit": runs.at_torque_limit,
        "drawn_runs": task.project(states[:DRAWN_RUNS, :-1:stride]).astype(np.float32),
        "drawn_distance": distances[:DRAWN_RUNS, ::stride].astype(np.float32),
        "drawn_ends": task.project(states[np.arange(len(distances)), runs.lengths]),
        **jumps(core, runs),
    }
    if core.sim.model.nsensor:
        made.arrays["contact_force"] = runs.contact_force
    if expert is None or (gusted := expert.gusted) is None:
        return
    off_path, usual = task.off_path(states)[:, 1:], float(np.median(expert.calm.lengths))
    lost = cost.lost_steps(off_path, runs.lengths, runs.success, runs.failed, task.steps, usual)
    theirs = own if runs is gusted else _tally(core, data, gusted, gusted.commands[gusted.live])[0]
    made.arrays |= {
        "steps_lost": lost.sum(axis=1),
        "cost_curve": cost.cost_curve(lost),
        "expert_success": gusted.success,
        "tally_expert": theirs,
    }
    names = ("error_bias", "error_autocorrelation")
    found = bias_and_autocorrelation(errors[sent := ~runs.holds[runs.live]], runs.episode[sent])
    for name, value in zip(names, found, strict=True):
        made.numbers[name] = "the errors do not vary" if value is None else value


def _add_endings(made: Assessment, task: Task, runs: Runs, first: int) -> None:
    """How each run failed, and the commands with which a success and a failure can be replayed."""
    ways = np.where(runs.failed, task.fails_by, "run out of time").astype(object)
    for index, stage in enumerate(task.stages):
        reached = runs.states.stage[np.arange(len(ways)), runs.lengths] == index
        made.arrays[f"failed_at_{stage}"] = reached & ~runs.success
        ways[reached] += f" at the {stage}"
    made.arrays["way_of_failing"] = ways = np.where(runs.success, "", ways).astype(str)
    typical = ways == made.commonest_failure()
    for name, which in (("success", runs.success), ("failure", typical)):
        if which.any() and runs.lengths[row := which.argmax()] <= _LONGEST_REPLAY:
            made.arrays[f"replay_{name}"] = runs.commands[row, : runs.lengths[row]]
            made.arrays[f"replay_{name}_episode"] = np.array(first + row)


def estimate(name: str, seeds: Sequence[Assessment]) -> Estimate:
    """One of `MEASURES`, pooled over seeds."""
    first = seeds[0]
    if name in first.numbers:
        values = [one.numbers[name] for one in seeds]
        if reasons := [value for value in values if isinstance(value, str)]:
            return Estimate(reason=reasons[0])
        return Estimate(float(np.mean(values)), count=len(values))  # type: ignore[arg-type]
    if name.startswith(_FROM_THE_EXPERT) and not first.has_expert:
        return Estimate(reason=NO_EXPERT)
    if name == "copy_error_held_out":
        return copy_error([one.tally("held_out") for one in seeds])
    if name in _ADDED and "success" in first.arrays and name not in first.arrays:
        return Estimate(reason="the version that made this result did not measure it")
    if name in ("expert_calm_success", "demo_success"):
        return rate([one.arrays[name] for one in seeds])
    if "success" not in first.arrays:
        return Estimate(reason=SCREENED_OUT)
    if name in FAILURES and name not in first.arrays:
        return Estimate(reason="the task has no such stage")
    if name in ("success", "expert_success", *FAILURES):
        return rate([one.arrays[name] for one in seeds])
    if name == "hazard":
        allowed = int(first.numbers["steps_allowed"])
        return estimate("steps_lost", seeds).mapped(lambda lost: cost.hazard(lost, allowed))
    if name in JUMPS:
        return _jump(name, seeds)
    if name in first.arrays:
        return ratio(
            [one.arrays[name] for one in seeds],
            limits=(0, 1 if name == "at_torque_limit" else np.inf),
        )
    if name == "contact_force":
        return Estimate(reason="the task has no contact")
    own = [one.tally("expert" if name == "expert_pull_back" else "own") for one in seeds]
    if name == "copy_error_own":
        return copy_error(own)
    if not first.arrays["has_data"]:
        return Estimate(reason=NO_DATA)
    if name == "beyond_one_bandwidth":
        return beyond_one_bandwidth(own)
    pull = pull_back(own)
    if name != "loop_gain":
        return pull
    gain = pull.mapped(lambda p: 1 - p)
    return Estimate(gain.value, gain.high, gain.low, gain.count, gain.reason)


def _jump(name: str, seeds: Sequence[Assessment]) -> Estimate:
    sums, counts = zip(*(one.arrays[name].T for one in seeds), strict=True)
    if not (count := int(sum(map(np.sum, counts)))):
        within = name == "target_step"
        return Estimate(
            reason="every step is a hand-over" if within else "one chunk ran to the end"
        )
    return ratio(sums, counts, (0, np.inf), count)


def expert_fails(seeds: Sequence[Assessment]) -> bool:
    """Whether the expert itself succeeds in under 90 % of its runs, calm or under the gusts."""
    return any(
        np.concatenate([one.arrays[name] for one in seeds]).mean() < EXPERT_PASS_MARK
        for name in ("expert_calm_success", "expert_success")
        if name in seeds[0].arrays
    )
