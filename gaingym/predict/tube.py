"""Hold a pose in MuJoCo under the theory's errors, and measure what the theory predicts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym import theory
from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Direct
from gaingym.theory.noise import sources, total_bias

_BATCH = 1024
_STORED = 5_000_000  # distances kept for plots


@dataclass(frozen=True)
class Held:
    """N episodes of holding a pose. Leaving the tube does not end one, so none is censored.

    Attributes:
        peaks: each episode's largest ‖e‖, (N,), in rad.
        final: joint errors at the last step, (N, n), in rad.
        final_tip: end-effector errors at the last step, (N, 3), in m.
        distances: ‖e‖ at every step of the first K episodes, (K, steps + 1).
    """

    peaks: Array
    final: Array
    final_tip: Array
    distances: Array


def hold_pose(
    errors: theory.Errors,
    steps: int,
    episodes: int,
    *,
    pose: ArrayLike | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
    **env: Any,
) -> Held:
    """Run Track's expert in absolute mode under `errors`. `env` names the arm, gains and rate.

    `progress` is told the share of the work done.
    """
    batches = math.ceil(episodes / _BATCH)
    size = math.ceil(episodes / batches)
    core = Core(
        "track",
        size,
        action_mode="absolute",
        radius=np.inf,
        steps=steps,
        reference=None if pose is None else np.tile(pose, (steps + 1, 1)),
        disturbances=[_disturbance(source) for source in sources(errors)],
        **env,
    )
    n, start = core.arm.n, core.task.start_pose
    # The pose does not move, so neither does the expert's target.
    commands = core.expert(core.state) + total_bias(errors, n)
    peaks, finals, distances = [], [], []
    for first in range(0, episodes, size):
        core.reset(np.full(size, seed), first + np.arange(size))
        distance = np.zeros((size, steps + 1))
        for step in ClosedLoop(core, Direct(lambda _: commands), steps):
            done = step.number + 1
            distance[:, done] = np.linalg.norm(core.obs[:, :n] - start, axis=1)
            if progress:
                progress(min(1.0, (first + size * done / steps) / episodes))
        peaks.append(distance.max(axis=1))
        finals.append(core.obs[:, :n])
        if first * steps < _STORED:
            distances.append(distance)
    final = np.concatenate(finals)[:episodes]
    return Held(
        np.concatenate(peaks)[:episodes],
        final - start,
        core.arm.tips(final) - core.arm.tips(start[None]),
        np.concatenate(distances)[:episodes],
    )


def _disturbance(source: theory.ActionError | theory.Gust) -> dict[str, Any]:
    return {
        "kind": "action" if isinstance(source, theory.ActionError) else "torque",
        "std": source.std,
        "correlation_time": source.correlation_time or None,
    }


def mean_square(samples: Array, centre: bool) -> tuple[float, float, float]:
    """E‖x‖² of independent rows (N, m), about their mean if `centre`, and its 95 % interval.

    The interval is a χ² one. Its degrees of freedom are those of Gaussian rows, or fewer if the
    squares scatter more than Gaussian ones would.
    """
    rows, count = samples, len(samples)
    if centre:
        rows, count = samples - samples.mean(axis=0), count - 1
    squares = np.sum(rows**2, axis=1)
    value = float(squares.sum() / count)
    if value == 0:
        return 0.0, 0.0, 0.0
    gaussian = 2 * np.sum((rows.T @ rows / count / value) ** 2)
    freedom = 2 * count / max(gaussian, np.var(squares / value))
    low, high = value * freedom / scipy.special.chdtri(freedom, [0.025, 0.975])
    return value, float(low), float(high)
