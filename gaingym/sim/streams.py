"""Random numbers addressed by episode, purpose and step.

A draw is a pure function of its address, so it does not depend on batch size, threads, the order
of resets or what else is drawn. NumPy's generators cannot be advanced for a whole batch in one
call, so addresses are hashed with the SplitMix64 mixer.
"""

import zlib
from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaingym.checks import Array

_GOLDEN, _FIRST, _SECOND = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64
)
_30, _27, _31, _12 = np.array([30, 27, 31, 12], dtype=np.uint64)
_AHEAD = 64  # steps


def _mix(state: Array, counter: ArrayLike) -> Array:
    z = state + (np.array(counter, ndmin=1).astype(np.uint64) * _GOLDEN + _GOLDEN)
    z = (z ^ (z >> _30)) * _FIRST
    z = (z ^ (z >> _27)) * _SECOND
    return z ^ (z >> _31)


def episode_keys(seeds: ArrayLike, episodes: ArrayLike) -> Array:
    """One key (N,) for each pair of a seed and an episode's index under that seed."""
    return _mix(_mix(np.zeros(1, np.uint64), seeds), episodes)


def policy_seeds(keys: Array) -> list[int]:
    """For each episode's key, the 32-bit seed of whatever a policy draws in it."""
    return (_mix(keys, zlib.crc32(b"policy")) >> np.uint64(32)).tolist()


def policy_seed(seed: int, episode: int) -> int:
    """The policy's seed in episode number `episode` after `env.reset(seed=seed)`."""
    return policy_seeds(episode_keys(seed, episode))[0]


def uniform(keys: Array, purpose: str, size: int, step: ArrayLike = 0) -> Array:
    """Draws (N, size) from the open interval (0, 1). `step` is one number or one per key."""
    stream = _mix(keys, zlib.crc32(purpose.encode()))
    counters = np.reshape(step, (-1, 1)) * size + np.arange(size)
    return ((_mix(stream[:, None], counters) >> _12) + 0.5) * 2.0**-52


def normal(keys: Array, purpose: str, size: int, step: ArrayLike = 0) -> Array:
    """Standard normal draws (N, size), addressed as `uniform`'s are."""
    return scipy.special.ndtri(uniform(keys, purpose, size, step))


def noise(keys: Array, purpose: str, size: int, steps: Array) -> Array:
    """`normal`, for a caller that asks at one step (N,) after another. The result is read-only."""
    if len(keys) > 1:
        return normal(keys, purpose, size, steps)
    # One row takes almost as long as many, so a single simulation's draws are made ahead.
    block, row = divmod(steps.item(), _AHEAD)
    return _block(keys.item(), purpose, size, block)[row : row + 1]


@lru_cache(maxsize=256)
def _block(key: int, purpose: str, size: int, block: int) -> Array:
    steps = block * _AHEAD + np.arange(_AHEAD)
    draws = normal(np.full(_AHEAD, key, np.uint64), purpose, size, steps)
    draws.flags.writeable = False
    return draws
