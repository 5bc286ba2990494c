"""Where the forecast's picture fails. Each check gives the reason, or nothing."""

import numpy as np

from gaingym.envs.core import Core
from gaingym.envs.settings import EACH_EPISODE
from gaingym.measure.forecast.black_box import MOST_LAGS
from gaingym.measure.forecast.loop import LocalLoop
from gaingym.measure.forecast.sampling import Sampled, sample
from gaingym.measure.rollout import ROUNDING
from gaingym.sim.servo_drive import rounded
from gaingym.tasks import Task

MOST_STEPS = 30_000
# Past this change in success, or this factor on the spread, the linear picture is refused.
_TOLERATED, _TOLERATED_UNEXPLAINED = (0.2, 1.5), (0.05, 1.15)
_MOST_BEYOND_LIMITS = 0.05
_HIDES = "the policy is not deterministic for a seed, or has a memory that does not fade"
_MOST_SCATTER = 0.5  # of the motion that a chunk asks for


def beyond_the_method(core: Core) -> str:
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


def _motion(loop: LocalLoop) -> float:
    """The RMS of the calm run's commands, from those that ask for no motion."""
    route = loop.route
    return float(
        np.sqrt(((route.command - loop.core.mode.origin(route.before[:, : loop.n])) ** 2).mean())
    )


def long_memory(loop: LocalLoop) -> str:
    """Why the policy's answers do not follow from its last few frames, or nothing."""
    box, route, core = loop.box, loop.route[: loop.own], loop.core
    asked = np.flatnonzero(np.isfinite(route.answer[:, 0]) & (route.step >= box.lead))
    if box.lags > MOST_LAGS:
        return f"the policy has a memory of more than {MOST_LAGS} steps"
    if box.lags and not box.listens and np.isnan(route.answer).any():
        return "the policy has a memory that moves on only when it is asked"
    blocks = loop.execution.latency and loop.execution.inference == "sync"
    if blocks and box.lags and box.lags >= loop.execution.steps_between(box.chunk):
        return "the policy's history spans a wait for an answer, in which it sees no frame"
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


def unruly_draws(loop: LocalLoop) -> str:
    """A refusal if the policy's draws are no small noise about one answer."""
    spread = np.sqrt((loop.policy.scatter**2).mean(axis=(1, 2, 3)))
    if loop.box.samples and np.quantile(spread, 0.95) > _MOST_SCATTER * _motion(loop):
        return "the policy is not deterministic, and its draws lie too far apart to be of one way"
    if loop.box.samples and loop.box.keeps_its_draws(loop.anchors[:: len(loop.anchors) // 8 + 1]):
        return "the policy keeps a draw from one answer to the next"
    return ""


def doubt(loop: LocalLoop, runs: Sampled) -> str:
    """Why the samples should not be believed, or nothing."""
    if runs.beyond_limits > _MOST_BEYOND_LIMITS:
        return f"{runs.beyond_limits:.0%} of steps would meet a torque or joint limit"
    if loop.actor is not None and loop.actor.has_memory and _remembers(loop, runs):
        return "the policy has a memory that a disturbed run brings out"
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


def _remembers(loop: LocalLoop, runs: Sampled) -> bool:
    """Whether a sample's whole past gets another answer than its last few frames."""
    box, last = loop.box, np.isfinite(runs.traces[..., 0]).sum(axis=0) - 1
    samples, back = np.arange(len(last)), np.arange(max(last.max(), box.lead) + 1)
    frames = runs.traces[np.maximum(last[:, None] - back, 0), samples[:, None]]
    at, recent = loop.anchors[runs.last_anchor[samples]], frames[:, : box.lead + 1]
    usual = box.ask(at, recent, last)
    gap, noise = (
        np.sqrt(((other - usual) ** 2).mean(axis=(1, 2)))
        for other in (box.ask(at, frames, last), box.ask(at, recent, last, draw=1))
    )
    return bool((gap > 0.1 * _motion(loop) + 5 * np.maximum(noise, noise.mean())).any())
