"""Every measure of one policy in one setting, kept by episode so that seeds can be pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.measure import cost
from gaingym.measure.copy_error import bias_and_autocorrelation, copy_error
from gaingym.measure.distance import Tally, TrainingData, beyond_one_bandwidth, tally
from gaingym.measure.forecast import forecast
from gaingym.measure.intervals import Estimate, rate, ratio
from gaingym.measure.linear import amplification
from gaingym.measure.pull_back import pull_back
from gaingym.measure.rollout import Policy, Runs, ask, commands_along, rollout, stream

HELD_OUT_RUNS = 20
EXPERT_PASS_MARK = 0.9
DRAWN_RUNS, DRAWN_POINTS = 12, 300
GROUPS = ("held_out", "expert", "own")
NO_DATA = "the policy has no known training frames"
_TOO_LARGE = "the horizon or the arm is beyond the theory's limits of size"
SCREENED_OUT = "screened out by the forecast, so no episodes were run"

MEASURES = (
    "success", "steps_allowed", "steps_lost", "hazard", "copy_error_held_out", "copy_error_own",
    "beyond_one_bandwidth", "pull_back", "loop_gain", "labels", "val_loss", "amplification",
    "amplified_loss", "forecast_success", "error_bias", "error_autocorrelation", "expert_success",
    "expert_calm_success", "expert_pull_back", "peak_torque", "torque_jitter", "lag",
    "contact_force",
)  # fmt: skip


@dataclass(frozen=True)
class ExpertRuns:
    """What the expert does in a setting: calm, as it demonstrates, and under the policy's gusts.

    Attributes:
        first: the index of the first gusted episode.
    """

    calm: Runs
    held_out: Runs
    gusted: Runs | None
    first: int = 0

    @classmethod
    def record(
        cls, setup: Setup, demo_setup: Setup, seed: int, episodes: int, seen: Mapping[int, int]
    ) -> "ExpertRuns":
        """With no `episodes`, the gusted runs are left out.

        `seen` gives, by environment seed, how many episodes to skip because a policy knows them.
        """
        fresh, runs = stream(seed, "held-out"), stream(seed, "runs")
        calm = held_out = rollout(setup.calm(), None, fresh, HELD_OUT_RUNS, seen.get(fresh, 0))
        if demo_setup.core().disturbances:
            held_out = rollout(demo_setup, None, fresh, HELD_OUT_RUNS, seen.get(fresh, 0))
        first = seen.get(runs, 0)
        gusted = rollout(setup, None, runs, episodes, first) if episodes else None
        return cls(calm, held_out, gusted, first)


@dataclass
class Assessment:
    """One seed's measurements.

    Attributes:
        numbers: measures that are one number a seed. Each is a float, or the reason it is missing.
        arrays: outcomes and sums by episode, and what the report draws.
        failure: how the forecast expects the policy to fail, if it does.
    """

    numbers: dict[str, float | str] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    failure: str = ""

    def tally(self, group: str) -> Tally:
        """The sums for the `held_out`, gusted `expert` or `own` frames."""
        return Tally(*self.arrays[f"tally_{group}"])


def assess(
    setup: Setup,
    policy: Policy | None,
    data: TrainingData | None,
    expert: ExpertRuns,
    seed: int,
    labels: int | str,
) -> Assessment:
    """Measure `policy` on the episodes of `expert.gusted`. None is the expert itself."""
    core, made = setup.core(), Assessment()
    acting, held_out = policy or core.expert, expert.held_out
    chunk = ask(acting, core.obs, core.arm.n).shape[1]
    guesses = commands_along(acting, held_out)
    loss = float(((guesses - held_out.commands[held_out.live]) ** 2).sum(axis=1).mean())
    gain = amplification(core, chunk=chunk)
    made.numbers = {
        "steps_allowed": core.task.steps,
        "labels": labels,
        "val_loss": loss,
        "amplification": _TOO_LARGE if gain is None else gain,
        # A chunk counts as one error, of all its commands together.
        "amplified_loss": _TOO_LARGE if gain is None else gain * loss * chunk,
        "lag": _lag(core),
    }
    made.arrays["expert_calm_success"] = expert.calm.success
    made.arrays["tally_held_out"] = _tally(core, data, held_out, guesses)[0]
    _add_forecast(made, setup, policy)
    outline = core.task.outline()
    made.arrays |= {"path": outline.path, "posts": outline.posts, "axes": np.array(outline.axes)}
    made.arrays["has_data"] = np.array(data is not None)
    if expert.gusted is not None:
        runs = expert.gusted
        if policy is not None:
            runs = rollout(setup, policy, stream(seed, "runs"), len(runs.lengths), expert.first)
        _add_runs(made, core, data, runs, expert.gusted, float(np.median(expert.calm.lengths)))
    return made


def _lag(core: Core) -> float:
    """Seconds by which the slowest joint trails a steadily moving command."""
    sim, damping = core.sim, core.sim.kd[0] + core.arm.damping
    servo = np.diag(core.inertia) / damping if sim.mode == "velocity" else damping / sim.kp[0]
    return float(servo.max() + sim.delay + sim.dt / 2)


def _tally(
    core: Core, data: TrainingData | None, runs: Runs, commands: Array
) -> tuple[Array, Array, Array]:
    """The runs' tally as one array, each frame's distance (M,), and the policy's errors (M, n)."""
    frames = runs.frames
    d = np.zeros(len(frames)) if data is None else data.distance(frames)
    wanted, origin = core.expert(frames), frames[:, : core.arm.n] * (core.sim.mode == "absolute")
    sums = tally(d, runs.episode, commands - origin, wanted - origin)
    return np.array([getattr(sums, f.name) for f in fields(sums)]), d, commands - wanted


def _add_forecast(made: Assessment, setup: Setup, policy: Policy | None) -> None:
    told = forecast(setup, policy)
    made.numbers["forecast_success"] = told.reason if told.success is None else told.success
    if told.success is not None:
        made.failure = told.how
        drawn = ("place", "edges", "spread", "risk", "loop_gain", "controller_gain")
        made.arrays |= {f"forecast_{name}": getattr(told, name) for name in drawn}
        made.arrays["forecast_where"] = np.array(told.where or ())


def _add_runs(
    made: Assessment, core: Core, data: TrainingData | None, runs: Runs, gusted: Runs, usual: float
) -> None:
    task = core.task
    astray = task.astray(runs.observations)[:, 1:]
    lost = cost.lost_steps(astray, runs.lengths, runs.success, runs.failed, task.steps, usual)
    own, d, errors = _tally(core, data, runs, runs.commands[runs.live])
    theirs = own if runs is gusted else _tally(core, data, gusted, gusted.commands[gusted.live])[0]
    distances: Array = np.full(runs.live.shape, np.nan)
    distances[runs.live] = d
    stride = max(1, distances.shape[1] // DRAWN_POINTS)
    made.arrays |= {
        "success": runs.success,
        "failed": runs.failed,
        "steps_lost": lost.sum(axis=1),
        "cost_curve": cost.cost_curve(lost),
        "expert_success": gusted.success,
        "tally_own": own,
        "tally_expert": theirs,
        "peak_torque": runs.peak_torque,
        "torque_jitter": runs.torque_jitter,
        "drawn_runs": task.plan(runs.observations[:DRAWN_RUNS, :-1:stride]).astype(np.float32),
        "drawn_distance": distances[:DRAWN_RUNS, ::stride].astype(np.float32),
        "drawn_ends": task.plan(runs.observations[np.arange(len(lost)), runs.lengths]),
    }
    if core.sim.model.nsensor:
        made.arrays["contact_force"] = runs.contact_force
    names = ("error_bias", "error_autocorrelation")
    for name, value in zip(names, bias_and_autocorrelation(errors, runs.episode), strict=True):
        made.numbers[name] = "the errors do not vary" if value is None else value


def estimate(name: str, seeds: Sequence[Assessment]) -> Estimate:
    """One of `MEASURES`, pooled over seeds."""
    first = seeds[0]
    if name in first.numbers:
        values = [one.numbers[name] for one in seeds]
        if reasons := [value for value in values if isinstance(value, str)]:
            return Estimate(reason=reasons[0])
        return Estimate(float(np.mean(values)), count=len(values))  # type: ignore[arg-type]
    if name == "copy_error_held_out":
        return copy_error([one.tally("held_out") for one in seeds])
    if name == "expert_calm_success":
        return rate([one.arrays[name] for one in seeds])
    if "success" not in first.arrays:
        return Estimate(reason=SCREENED_OUT)
    if name in ("success", "expert_success"):
        return rate([one.arrays[name] for one in seeds])
    if name == "hazard":
        allowed = int(first.numbers["steps_allowed"])
        return estimate("steps_lost", seeds).mapped(lambda lost: cost.hazard(lost, allowed))
    if name in first.arrays:
        return ratio([one.arrays[name] for one in seeds], limits=(0, np.inf))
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


def expert_fails(seeds: Sequence[Assessment]) -> bool:
    """Whether the expert itself succeeds in under 90 % of its runs, calm or under the gusts."""
    return any(
        np.concatenate([one.arrays[name] for one in seeds]).mean() < EXPERT_PASS_MARK
        for name in ("expert_calm_success", "expert_success")
        if name in seeds[0].arrays
    )
