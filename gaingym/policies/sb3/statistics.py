"""The observation statistics that Stable-Baselines3's `VecNormalize` saves, as plain arrays."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.policies.sb3.safe_pickle import attributes, numbers, read_pickle

_MOST_BYTES = 2**24
"""Statistics take kilobytes. A larger pickle is something else, and is not read."""


@dataclass(frozen=True)
class Statistics:
    """The running mean and variance of the observations.

    Attributes:
        mean, variance: (d,).
        count: the observations that they have seen, over all simulations.
        epsilon: added to the variance.
        clip: the largest size of a normalised value.
        updating: whether each step still changed them when they were saved.
        latest: the last raw observations that passed through, (N, d); None if there were none.
    """

    mean: Array
    variance: Array
    count: float
    epsilon: float
    clip: float
    updating: bool
    latest: Array | None

    @property
    def spread(self) -> Array:
        """What each value is divided by, (d,)."""
        return np.sqrt(self.variance + self.epsilon)

    def normalise(self, obs: Array) -> Array:
        """Raw observations (N, d) as the policy saw them in training."""
        return np.clip((obs - self.mean) / self.spread, -self.clip, self.clip).astype(np.float32)

    def one_step_earlier(self) -> "Statistics":
        """The statistics before they took in `latest`."""
        if not self.updating or self.latest is None or self.count < len(self.latest) + 1:
            return self
        size = len(self.latest)
        count = self.count - size
        mean = (self.mean * self.count - self.latest.sum(axis=0)) / count
        # Sums of squares add: the whole's is the two parts', and that of their means' difference.
        between = (self.latest.mean(axis=0) - mean) ** 2 * count * size / self.count
        squares = self.variance * self.count - self.latest.var(axis=0) * size - between
        variance = np.maximum(squares, 0.0) / count
        return replace(self, mean=mean, variance=variance, count=count, latest=None)


def read_statistics(path: Path) -> Statistics | None:
    """What `VecNormalize.save` wrote, or None if that wrapper left observations alone.

    Nothing in the file is run.
    """
    if not path.is_file():
        raise InputError(f"There is no file of VecNormalize statistics at {path}.")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is far too large")
        with path.open("rb") as file:
            return _parse(read_pickle(file, roots=["VecNormalize"]))
    except Exception as error:  # a damaged pickle may raise anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} does not hold VecNormalize statistics: {cause}.") from None


def _parse(wrapper: object) -> Statistics | None:
    saved = attributes(wrapper)
    if not numbers(saved["norm_obs"]):
        return None
    if isinstance(saved["obs_rms"], dict):
        raise ValueError("they are of a Dict observation, not of one vector")
    moments = attributes(saved["obs_rms"])
    mean, variance = numbers(moments["mean"]), numbers(moments["var"])
    # A wrapper that was never reset has none, or an empty array.
    latest = numbers(saved["old_obs"]) if "old_obs" in saved else np.empty(0)
    statistics = Statistics(
        mean=mean,
        variance=variance,
        count=float(numbers(moments["count"])),
        epsilon=float(numbers(saved["epsilon"])),
        clip=float(numbers(saved["clip_obs"])),
        updating=bool(numbers(saved["training"])),
        latest=latest if latest.shape[1:] == mean.shape else None,
    )
    if variance.shape != mean.shape or not np.isfinite([*mean, *variance, statistics.count]).all():
        raise ValueError("they are not finite, or their shapes differ")
    return statistics
