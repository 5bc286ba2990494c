"""The memory of a large batch, and a long run at the extremes of the accepted gains."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from typing import Any, TypeVar

import gymnasium
import numpy as np

from benchmarks.timing import Row
from gaingym.control.gains import LEAST_GAIN, MOST_KD, MOST_KP

_CORNERS = {
    "delta": list(product((LEAST_GAIN, MOST_KP), (0.0, MOST_KD))),
    "absolute": list(product((LEAST_GAIN, MOST_KP), (0.0, MOST_KD))),
    "velocity": list(product((0.0,), (LEAST_GAIN, MOST_KD))),
}
# Stiff gains need the same physics step at any rate, so the highest rate is the cheapest.
_SOAK_HZ = 1000
_SOAK_ROWS = 20  # simulations at each corner, so that each runs through many episodes
_MOST_GROWTH = 2.0  # MB
_Result = TypeVar("_Result")


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    if sys.platform == "linux":
        # `ru_maxrss` would start from the parent's peak, which could hide growth.
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(work: Callable[..., _Result], *args: Any) -> _Result:
    """Run `work` where no earlier work has raised the peak."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def _large_batch() -> Row:
    before, rng = peak_megabytes(), np.random.default_rng(0)
    env = gymnasium.make_vec("gaingym/Slalom-v0", 10_000)
    env.reset(seed=0)
    for _ in range(50):
        env.step(rng.uniform(-1, 1, (10_000, 2)))
    peak = peak_megabytes()
    detail = f"the whole process at its peak; {before:.0f} MB before the batch"
    return Row("Memory of 10,000 slaloms", "under 500 MB", f"{peak:.0f} MB", peak < 500, detail)


def _soak(steps: int) -> Row:
    envs, rng, began = [], np.random.default_rng(0), time.perf_counter()
    for mode, corners in _CORNERS.items():
        kp, kd = np.repeat(corners, _SOAK_ROWS, axis=0).T[..., None]
        settings: dict[str, Any] = {"action_mode": mode, "control_hz": _SOAK_HZ, "gust": 1.0}
        envs.append(gymnasium.make_vec("gaingym/Slalom-v0", len(kp), kp=kp, kd=kd, **settings))
        envs[-1].reset(seed=0)
    size = sum(env.num_envs for env in envs)
    calls, bad, episodes, settled = -(-steps // size), 0, 0, 0.0
    for call in range(calls):
        if call == calls // 10:
            settled = peak_megabytes()
        for env in envs:
            obs, reward, terminated, truncated, _ = env.step(rng.uniform(-1, 1, (env.num_envs, 2)))
            bad += int((~np.isfinite(obs)).sum() + (~np.isfinite(reward)).sum())
            episodes += int((terminated | truncated).sum())
    growth = peak_megabytes() - settled
    return Row(
        f"{calls * size:,} random steps at the extremes of the gains",
        "no NaN, no growth",
        f"{bad} values not finite, {growth:.1f} MB of growth",
        not bad and growth < _MOST_GROWTH,
        f"{episodes:,} episodes ended in {time.perf_counter() - began:.0f} s; "
        f"{settled:.0f} MB after the first tenth",
    )


def large_batch() -> Row:
    """The peak memory of a process that steps 10,000 slaloms."""
    return in_new_process(_large_batch)


def soak(steps: int) -> Row:
    """Random actions on the slalom, at every corner of the accepted gains in every action mode."""
    return in_new_process(_soak, steps)
