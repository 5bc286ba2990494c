"""When the forecast does not apply. Each check returns the reason, or "" if it passes."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import EACH_EPISODE
from gaingym.measure.forecast.black_box import MOST_LAGS
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.sampling import Sampled, sample
from gaingym.measure.rollout import ROUNDING
from gaingym.sim.servo_law import rounded
from gaingym.tasks import Task

MOST_STEPS = 30_000
# Past this change in success, or this factor on the spread, the local model is refused.
_TOLERATED, _TOLERATED_UNEXPLAINED = (0.2, 1.5), (0.05, 1.15)
_MOST_BEYOND_LIMITS = 0.05
_HIDDEN_STATE = "the policy is not deterministic for a seed, or has a memory that does not fade"
_MOST_SCATTER = 0.5  # of the motion that a chunk asks for


def beyond_the_method(core: Core) -> str:
    """Check that the task and the settings are of a kind that the forecast models."""
    settings, task = core.settings, core.task
    reasons = {
        task.no_forecast: task.no_forecast,
        f"the episode has more than {MOST_STEPS:,} steps": task.steps > MOST_STEPS,
        "the gains differ from episode to episode": settings.kp_range is not None
        or settings.kd_range is not None
        or settings.servo_draw == EACH_EPISODE,
        "the linear model is of joint targets, not end-effector steps": core.mode.name == "tip",
        "it models neither grippers nor cameras": task.uses_gripper or settings.cameras,
        "more of the task moves than the arm": core.sim.model.nq > core.arm.n
        or type(task).update is not Task.update,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _motion(loop: LocalLoop) -> float:
    """The RMS of the nominal commands, measured from those that ask for no motion."""
    at_rest = loop.core.mode.origin(loop.route.before[:, : loop.n])
    return float(_rms(loop.route.command - at_rest))


def _rms(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    return np.sqrt((values**2).mean(axis=axis))


def long_memory(loop: LocalLoop) -> str:
    """Check that the policy's chunks depend only on its last few frames."""
    box, route, core = loop.box, loop.route[: loop.policy_steps], loop.core
    queried = np.flatnonzero(np.isfinite(route.queried[:, 0]) & (route.step >= box.lead))
    if box.lags > MOST_LAGS:
        return f"the policy has a memory of more than {MOST_LAGS} steps"
    if box.lags and not box.listens and np.isnan(route.queried).any():
        return "the policy has a memory that moves on only when it is queried"
    blocks = loop.execution.latency and loop.execution.inference == "sync"
    if blocks and box.lags and box.lags >= loop.execution.steps_between(box.chunk):
        return "the policy's history spans a wait for a chunk, in which it sees no frame"
    if not box.steady:
        return _HIDDEN_STATE
    if not len(queried):
        return ""
    steps = queried[:: len(queried) // 16 + 1]
    frames = route.leading_to(steps, box.lead)
    frames[..., : loop.n] = rounded(frames[..., : loop.n], core.encoder_step)
    again = box.query(steps, frames)[:, 0]
    allowed = ROUNDING * core.half_range[0]
    if box.lags:
        allowed = allowed + 0.02 * _motion(loop)
    if box.samples:
        allowed = allowed + 3 * _rms(again - box.query(steps, frames, draw=1)[:, 0], 0)
    return "" if (_rms(again - route.queried[steps], 0) <= allowed).all() else _HIDDEN_STATE


def too_stochastic(loop: LocalLoop) -> str:
    """Check that the policy's samples are small, independent noise about one chunk."""
    spread = _rms(loop.policy.scatter, (1, 2, 3))
    if loop.box.samples and np.quantile(spread, 0.95) > _MOST_SCATTER * _motion(loop):
        return (
            "the policy is not deterministic, and its samples lie too far apart to be of one mode"
        )
    if loop.box.samples and loop.box.keeps_its_draws(loop.anchors[:: len(loop.anchors) // 8 + 1]):
        return "the policy keeps a draw from one chunk to the next"
    return ""


def poor_approximation(loop: LocalLoop, runs: Sampled) -> str:
    """Check that the local model holds over the states that the samples visited."""
    if runs.beyond_limits > _MOST_BEYOND_LIMITS:
        return f"{runs.beyond_limits:.0%} of steps would meet a torque or joint limit"
    if loop.actor is not None and loop.actor.has_memory and _remembers(loop, runs):
        return "the policy has a memory that only a disturbed rollout reveals"
    # Query the real policy at a few of those states, and see whether the residuals matter.
    anchors, frames, steps = runs.seen
    true = loop.box.query(loop.anchors[anchors], frames, steps) - loop.policy.first_draw(anchors)
    missed = true - loop.policy(anchors, frames[:, : loop.box.lags + 1])
    rough = sample(loop, missed)
    shift = abs(rough.success.mean() - runs.success.mean())
    smooth, widened = (np.sqrt(r.squares.sum() / r.visits.sum()) for r in (runs, rough))
    # Slopes that explain little of the policy are trusted only where that changes little.
    explained = (missed**2).sum() <= ((true - loop.policy.centre[anchors]) ** 2).sum() / 2
    most_shift, most_widening = _TOLERATED if explained else _TOLERATED_UNEXPLAINED
    if shift > most_shift or widened > most_widening * smooth + 1e-6:
        return "the policy is not smooth enough near its path"
    return ""


def _remembers(loop: LocalLoop, runs: Sampled) -> bool:
    """Whether a sample's whole past gives another chunk than its last few frames."""
    box, last = loop.box, np.isfinite(runs.traces[..., 0]).sum(axis=0) - 1
    samples, back = np.arange(len(last)), np.arange(max(last.max(), box.lead) + 1)
    frames = runs.traces[np.maximum(last[:, None] - back, 0), samples[:, None]]
    at, recent = loop.anchors[runs.last_anchor[samples]], frames[:, : box.lead + 1]
    usual = box.query(at, recent, last)
    gap = _rms(box.query(at, frames, last) - usual, (1, 2))
    noise = _rms(box.query(at, recent, last, draw=1) - usual, (1, 2))
    return bool((gap > 0.1 * _motion(loop) + 5 * np.maximum(noise, noise.mean())).any())
