"""Forecast a policy's success from one calm run. The method is in docs/forecast.md."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import EACH_EPISODE
from gaingym.envs.setup import Setup
from gaingym.measure.forecast.black_box import MOST_LAGS
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.route import state_at
from gaingym.measure.forecast.sampling import Sampled, sample
from gaingym.measure.forecast.slopes import Slopes, has_slopes
from gaingym.measure.rollout import ROUNDING
from gaingym.policies.trained import actor_for
from gaingym.sim.servo_drive import rounded
from gaingym.tasks import Task

__all__ = ["Forecast", "LocalLoop", "forecast", "per_step"]

GAIN_STEPS = 5
MOST_STEPS = 30_000
# Past this change in success, or this factor on the spread, the linear picture is refused.
_TOLERATED, _TOLERATED_UNEXPLAINED = (0.2, 1.5), (0.05, 1.15)
_MOST_BEYOND_LIMITS = 0.05
_OVERSHOOT = -0.3
_HIDES = "the policy is not deterministic for a seed, or has a memory that does not fade"
_MOST_SCATTER = 0.5  # of the motion that a chunk asks for


def _nothing() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class Forecast:
    """What is expected of a policy. With no `success`, `reason` says why and the arrays are empty.

    So are those of the course if each episode has another, and those of the slopes unless
    `has_slopes`.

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


def _beyond_the_method(core: Core) -> str:
    """Why no forecast is tried, or nothing."""
    settings, task = core.settings, core.task
    reasons = {
        task.no_forecast: task.no_forecast,
        f"the episode has more than {MOST_STEPS:,} steps": task.steps > MOST_STEPS,
        "the gains differ from episode to episode": settings.kp_range is not None
        or settings.kd_range is not None
        or settings.servo_draw == EACH_EPISODE,
        "the linear model is of joint targets, not steps of the tip": core.mode.name == "tip",
        "it models neither grippers nor cameras": task.uses_gripper or settings.cameras,
        "more of the task moves than the arm": core.sim.model.nq > core.arm.n
        or type(task).update is not Task.update,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def forecast(setup: Setup, policy: Any) -> Forecast:
    """Forecast a `policy` in any form, under the disturbances of `setup`. None is the expert."""
    core = setup.core()
    if reason := _beyond_the_method(core):
        return Forecast(reason=reason)
    try:
        loop = LocalLoop(setup, actor_for(policy, core))
        if not (reason := _forgets(loop)):
            loop.linearise()
            reason = _scatters(loop) or _doubt(loop, runs := sample(loop))
    except np.linalg.LinAlgError:
        return Forecast(reason="the calm run meets a singular pose")
    told = Forecast(reason=reason, policy_calls=loop.policy_calls, physics_steps=loop.physics_steps)
    if reason:
        return told
    stalls = runs.failed.sum() < (~runs.success).sum() / 2
    told = replace(told, success=float(runs.success.mean()), how="stalling" * bool(stalls))
    if loop.runs > 1:
        return told

    spread = np.sqrt(runs.squares / np.where(runs.visits >= 10, runs.visits, np.nan))
    place = _picture(loop, np.zeros(len(spread)))
    risk = np.bincount(runs.last_anchor[~runs.success], minlength=len(place)) / len(runs.success)
    worst = int(np.convolve(risk, [1, 2, 3, 2, 1])[2:-2].argmax())
    edges = np.array([_picture(loop, side * np.nan_to_num(spread)) for side in (-2, 2)])
    where = (float(place[worst, 0]), float(place[worst, 1])) if risk.any() else None
    told = replace(told, place=place, spread=spread, risk=risk, edges=edges, where=where)
    if not has_slopes(loop):
        return told

    slopes = Slopes(loop)
    loop_gain, controller_gain = (
        per_step(slopes.shove_response(GAIN_STEPS, feedback)[:, -1], GAIN_STEPS)
        for feedback in (True, False)
    )
    return replace(
        told,
        loop_gain=loop_gain,
        controller_gain=controller_gain,
        covariance=slopes.covariance(),
        how=told.how or (_how(loop, slopes, worst) if risk.any() else ""),
    )


def _motion(loop: LocalLoop) -> float:
    """The RMS of the calm run's commands, from those that ask for no motion."""
    route = loop.route
    return float(
        np.sqrt(((route.command - loop.core.mode.origin(route.before[:, : loop.n])) ** 2).mean())
    )


def _forgets(loop: LocalLoop) -> str:
    """Why the policy's answers do not follow from its last few frames, or nothing."""
    box, route, core = loop.box, loop.route[: loop.own], loop.core
    asked = np.flatnonzero(np.isfinite(route.answer[:, 0]) & (route.step >= box.lead))
    if box.lags > MOST_LAGS:
        return f"the policy has a memory of more than {MOST_LAGS} steps"
    if box.lags and not box.listens and np.isnan(route.answer).any():
        return "the policy has a memory that moves on only when it is asked"
    if not (box.steady and len(asked)):
        return "" if box.steady else _HIDES
    some = asked[:: len(asked) // 16 + 1]
    frames = route.leading_to(some, box.lead)
    frames[..., : loop.n] = rounded(frames[..., : loop.n], core.encoder_step)
    again = [box.ask(some, frames, draw=draw)[:, 0] for draw in range(1 + box.samples)]
    allowed = ROUNDING * core.half_range[0] + 0.02 * _motion(loop) * bool(box.lags)
    allowed = allowed + 3 * np.sqrt(((again[0] - again[-1]) ** 2).mean(axis=0))
    return (
        ""
        if (np.sqrt(((again[0] - route.answer[some]) ** 2).mean(axis=0)) <= allowed).all()
        else _HIDES
    )


def _scatters(loop: LocalLoop) -> str:
    """A refusal if the policy's draws are no small noise about one answer."""
    spread = np.sqrt((loop.policy.scatter**2).mean(axis=(1, 2, 3)))
    if loop.box.samples and np.quantile(spread, 0.95) > _MOST_SCATTER * _motion(loop):
        return "the policy is not deterministic, and its draws lie too far apart to be of one way"
    return ""


def _picture(loop: LocalLoop, across: Array) -> Array:
    at = loop.route[loop.anchors]
    at.before[:, : loop.n] += across[:, None] * loop.push[loop.anchors]
    return loop.task.project(state_at(loop.core, at.before, at.step, at.episode))


def _doubt(loop: LocalLoop, runs: Sampled) -> str:
    """Why the samples should not be believed, or nothing."""
    if runs.beyond_limits > _MOST_BEYOND_LIMITS:
        return f"{runs.beyond_limits:.0%} of steps would meet a torque or joint limit"
    # Ask the real policy at a few of the samples' states, and see whether what we missed matters.
    anchors, frames, steps = runs.seen
    true = loop.box.ask(loop.anchors[anchors], frames, steps) - loop.policy.first_draw(anchors)
    missed = true - loop.policy(anchors, frames[:, : loop.box.lags + 1])
    rough = sample(loop, missed)
    shift = abs(rough.success.mean() - runs.success.mean())
    smooth, widened = (np.sqrt(r.squares.sum() / r.visits.sum()) for r in (runs, rough))
    # Slopes that explain little of the policy are trusted only where that makes no odds.
    explained = (missed**2).sum() <= ((true - loop.policy.centre[anchors]) ** 2).sum() / 2
    most_shift, most_widening = _TOLERATED if explained else _TOLERATED_UNEXPLAINED
    if shift > most_shift or widened > most_widening * smooth + 1e-6:
        return "the policy is not smooth at the scale of the spread"
    return ""


def _how(loop: LocalLoop, slopes: Slopes, worst: int) -> str:
    window = max(GAIN_STEPS, round(1 / loop.core.dt))
    leading_up = slopes.shove_response(window)[: loop.anchors[worst] + 1]
    overshoot = np.nan_to_num(leading_up).min(axis=1)
    return "oscillating" if np.median(overshoot) < _OVERSHOOT else "drifting"
