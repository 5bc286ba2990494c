"""Forecast a policy's success from one undisturbed rollout. See docs/forecast.md."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.refusals import (
    beyond_the_method,
    long_memory,
    poor_approximation,
    too_stochastic,
)
from gaingym.measure.forecast.route import state_at
from gaingym.measure.forecast.sampling import sample
from gaingym.measure.forecast.slopes import Slopes, has_slopes
from gaingym.policies.trained import actor_for

__all__ = ["Forecast", "LocalLoop", "forecast", "per_step"]

GAIN_STEPS = 5
_OVERSHOOT = -0.3


def _nothing() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class Forecast:
    """A policy's predicted success. If `success` is None, `reason` says why.

    The arrays along the path are empty unless all episodes share one path. The gains and the
    covariance are empty unless `has_slopes`.

    Attributes:
        place, spread: points (A, 2) of the nominal rollout in the task's plane, and the RMS
            distance (A,) across the path of the rollouts that get there: metres of the end
            effector, or rad on Track. It is NaN where hardly any rollout arrives.
        risk: the chance of failing or ending up stalled near each of those points, (A,).
        edges: the points (2, A, 2) that lie two spreads to either side.
        loop_gain: at each nominal step, the factor per step by which a displacement across the
            path is multiplied over the next five steps; (T,), NaN in the last five.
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
    """The gain per step that leaves `share` after `steps` steps; negative after an overshoot."""
    return np.sign(share) * np.abs(share) ** (1 / steps)


def forecast(setup: Setup, policy: Any) -> Forecast:
    """Forecast a `policy` in any form, under the disturbances of `setup`. None is the expert."""
    core = setup.core()
    if reason := beyond_the_method(core):
        return Forecast(reason=reason)
    try:
        loop = LocalLoop(setup, actor_for(policy, core))
        reason = long_memory(loop)
        if not reason:
            loop.linearise()
            reason = too_stochastic(loop)
        if not reason:
            runs = sample(loop)
            reason = poor_approximation(loop, runs)
    except np.linalg.LinAlgError:
        return Forecast(reason="the undisturbed rollout meets a singular pose")
    result = Forecast(
        reason=reason, policy_calls=loop.policy_calls, physics_steps=loop.physics_steps
    )
    if reason:
        return result
    stalls = runs.failed.sum() < (~runs.success).sum() / 2
    result = replace(result, success=float(runs.success.mean()), how="stalling" if stalls else "")
    if loop.runs > 1:
        return result

    spread = np.sqrt(runs.squares / np.where(runs.visits >= 10, runs.visits, np.nan))
    place = _picture(loop, np.zeros(len(spread)))
    risk = np.bincount(runs.last_anchor[~runs.success], minlength=len(place)) / len(runs.success)
    worst = int(np.convolve(risk, [1, 2, 3, 2, 1])[2:-2].argmax())
    edges = np.array([_picture(loop, side * np.nan_to_num(spread)) for side in (-2, 2)])
    where = (float(place[worst, 0]), float(place[worst, 1])) if risk.any() else None
    result = replace(result, place=place, spread=spread, risk=risk, edges=edges, where=where)
    if not has_slopes(loop):
        return result

    slopes = Slopes(loop)
    loop_gain, controller_gain = (
        per_step(slopes.perturbation_response(GAIN_STEPS, feedback)[:, -1], GAIN_STEPS)
        for feedback in (True, False)
    )
    if risk.any() and not stalls:
        result = replace(result, how=_how(loop, slopes, worst))
    covariance = slopes.covariance()
    return replace(
        result, loop_gain=loop_gain, controller_gain=controller_gain, covariance=covariance
    )


def _picture(loop: LocalLoop, across: Array) -> Array:
    at = loop.route[loop.anchors]
    at.before[:, : loop.n] += across[:, None] * loop.push[loop.anchors]
    return loop.task.project(state_at(loop.core, at.before, at.step, at.episode))


def _how(loop: LocalLoop, slopes: Slopes, worst: int) -> str:
    window = max(GAIN_STEPS, round(1 / loop.core.dt))
    leading_up = slopes.perturbation_response(window)[: loop.anchors[worst] + 1]
    overshoot = np.nan_to_num(leading_up).min(axis=1)
    return "oscillating" if np.median(overshoot) < _OVERSHOOT else "drifting"
