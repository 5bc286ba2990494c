"""Forecast a policy's success from one calm run. The method is in docs/forecast.md."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.route import state_at
from gaingym.measure.forecast.sampling import Sampled, sample
from gaingym.policies.actor import Actor
from gaingym.policies.trained import actor_for

__all__ = ["Forecast", "LocalLoop", "forecast", "per_step"]

GAIN_STEPS = 5
MOST_STEPS = 30_000
# Past this change in success, or this factor on the spread, the linear picture is refused.
_TOLERATED, _TOLERATED_UNEXPLAINED = (0.2, 1.5), (0.05, 1.15)
_MOST_BEYOND_LIMITS = 0.05
_OVERSHOOT = -0.3
_NOT_A_FUNCTION = "the policy is not deterministic, or has memory"


def _nothing() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class Forecast:
    """What is expected of a policy. With no `success`, `reason` says why and the arrays are empty.

    Attributes:
        place, spread: points (A, 2) of the calm run in the task's flat picture, and the RMS
            distance (A,) across the path of runs that get there: metres of the tip, or rad on
            Track. It is NaN where hardly any run arrives.
        risk: the chance of failing or ending up stalled near each of those points, (A,).
        edges: the points (2, A, 2) that lie two spreads to either side.
        loop_gain: for each step of the calm run, the share a step that is left of a displacement
            across the path, over the next five steps; (T,), NaN in the last five.
        controller_gain: the same if the policy did not react. `policy_gain` is the difference.
        covariance: of the joint positions after each step, by the slopes alone; (T + 1, n, n).
        how, where: the likeliest failure (`drifting`, `oscillating` or `stalling`) and its place.
        policy_calls, physics_steps: observations shown to the policy, and control steps simulated.
    """

    success: float | None = None
    reason: str = ""
    place: Array = field(default_factory=_nothing)
    spread: Array = field(default_factory=_nothing)
    risk: Array = field(default_factory=_nothing)
    edges: Array = field(default_factory=_nothing)
    loop_gain: Array = field(default_factory=_nothing)
    controller_gain: Array = field(default_factory=_nothing)
    covariance: Array = field(default_factory=_nothing)
    how: str = ""
    where: tuple[float, float] | None = None
    policy_calls: int = 0
    physics_steps: int = 0

    @property
    def policy_gain(self) -> Array:
        """What the policy adds to the controller's gain; negative where it pulls back."""
        return self.loop_gain - self.controller_gain


def per_step(share: Array, steps: int) -> Array:
    """The gain a step that leaves `share` after `steps` steps; negative after an overshoot."""
    return np.sign(share) * np.abs(share) ** (1 / steps)


def _beyond_the_method(core: Core, actor: Actor | None, execution: Execution) -> str:
    """Why no forecast is tried, or nothing."""
    settings = core.settings
    reasons = {
        core.task.no_forecast: core.task.no_forecast,
        f"the episode has more than {MOST_STEPS:,} steps": core.task.steps > MOST_STEPS,
        "the gains differ from episode to episode": settings.kp_range is not None
        or settings.kd_range is not None,
        "the linear model has no weight that sags": core.controller.sags,
        "the linear model is of the ideal servo": settings.servo is not None,
        "the linear model is of joint targets, not steps of the tip": core.mode.name == "tip",
        "it models neither grippers nor cameras": core.task.uses_gripper or settings.cameras,
    }
    if actor is not None:
        reasons |= {
            "the policy has memory": actor.has_memory,
            _NOT_A_FUNCTION: actor.batches is False,
            "it does not model sensor noise": settings.sensor_noise,
            "it does not model latency": execution.latency,
            "it does not model ensembling": execution.ensemble is not None,
            "it does not model deltas from a chunk's first position": execution.anchor == "chunk",
        }
    return next((reason for reason, holds in reasons.items() if holds), "")


def forecast(setup: Setup, policy: Any) -> Forecast:
    """Forecast a deterministic `policy` under the disturbances of `setup`. None is the expert."""
    core = setup.core()
    actor = actor_for(policy, core)
    if reason := _beyond_the_method(core, actor, setup.execution):
        return Forecast(reason=reason)
    try:
        loop = LocalLoop(setup, actor)
    except np.linalg.LinAlgError:
        return Forecast(reason="the calm run meets a singular pose")
    if not loop.repeats():
        return Forecast(reason=_NOT_A_FUNCTION, policy_calls=loop.policy_calls)
    runs = sample(loop)
    if reason := _doubt(loop, runs):
        return Forecast(
            reason=reason, policy_calls=loop.policy_calls, physics_steps=loop.physics_steps
        )

    spread = np.sqrt(runs.squares / np.where(runs.visits >= 10, runs.visits, np.nan))
    place = _picture(loop, np.zeros(len(spread)))
    risk = np.bincount(runs.last_anchor[~runs.success], minlength=len(place)) / len(runs.success)
    worst = int(np.convolve(risk, [1, 2, 3, 2, 1])[2:-2].argmax())
    loop_gain, controller_gain = (
        per_step(loop.shove_response(GAIN_STEPS, feedback)[:, -1], GAIN_STEPS)
        for feedback in (True, False)
    )
    return Forecast(
        success=float(runs.success.mean()),
        place=place,
        spread=spread,
        risk=risk,
        edges=np.array([_picture(loop, side * np.nan_to_num(spread)) for side in (-2, 2)]),
        loop_gain=loop_gain,
        controller_gain=controller_gain,
        covariance=loop.covariance(),
        how=_how(loop, runs, worst),
        where=(float(place[worst, 0]), float(place[worst, 1])) if risk.any() else None,
        policy_calls=loop.policy_calls,
        physics_steps=loop.physics_steps,
    )


def _picture(loop: LocalLoop, across: Array) -> Array:
    states = loop.route.before[loop.anchors].copy()
    states[:, : loop.n] += across[:, None] * loop.push[loop.anchors]
    return loop.task.project(state_at(loop.core, states, loop.route.step[loop.anchors]))


def _doubt(loop: LocalLoop, runs: Sampled) -> str:
    """Why the samples should not be believed, or nothing."""
    if runs.beyond_limits > _MOST_BEYOND_LIMITS:
        return f"{runs.beyond_limits:.0%} of steps would meet a torque or joint limit"
    # Ask the real policy at a few of the samples' states, and see whether what we missed matters.
    anchors, states, steps = runs.seen
    true = loop.policy.true_commands(states, steps)
    missed = true - loop.policy(anchors, states)
    rough = sample(loop, missed)
    shift = abs(rough.success.mean() - runs.success.mean())
    smooth, widened = (np.sqrt(r.squares.sum() / r.visits.sum()) for r in (runs, rough))
    # Slopes that explain little of the policy are trusted only where that makes no odds.
    explained = (missed**2).sum() <= ((true - loop.policy.centre[anchors]) ** 2).sum() / 2
    most_shift, most_widening = _TOLERATED if explained else _TOLERATED_UNEXPLAINED
    if shift > most_shift or widened > most_widening * smooth + 1e-6:
        return "the policy is not smooth at the scale of the spread"
    return ""


def _how(loop: LocalLoop, runs: Sampled, worst: int) -> str:
    if runs.success.all():
        return ""
    if runs.failed.sum() < (~runs.success).sum() / 2:
        return "stalling"
    window = max(GAIN_STEPS, round(1 / loop.core.dt))
    leading_up = loop.shove_response(window)[: loop.anchors[worst] + 1]
    overshoot = np.nan_to_num(leading_up).min(axis=1)
    return "oscillating" if np.median(overshoot) < _OVERSHOOT else "drifting"
