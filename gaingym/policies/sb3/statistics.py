"""The observation statistics that Stable-Baselines3's `VecNormalize` saves, as plain arrays."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.policies.sb3.layout import WHOLE, Shapes, flatten, parts, shapes_of
from gaingym.policies.sb3.safe_pickle import InertUnpickler, attributes, numbers

OFF = "off"
"""In place of a file's name: the policy reads raw observations."""
_MOST_BYTES = 2**24
"""Statistics take kilobytes. A larger pickle is something else, and is not read."""


@dataclass(frozen=True)
class Statistics:
    """The running mean and variance of the observations.

    Attributes:
        shapes: of the observation that they were taken of. Its W values are flattened here.
        mean, variance: (W,).
        applied: which values are normalised, (W,). Those of a dict's other keys stay raw.
        count: the observations that they have seen, over all simulations.
        epsilon: added to the variance.
        clip: the largest size of a normalised value.
        updating: whether each step still changed them when they were saved.
        latest: the last raw observations that passed through, (N, W); None if there were none.
    """

    shapes: Shapes
    mean: Array
    variance: Array
    applied: Array
    count: float
    epsilon: float
    clip: float
    updating: bool
    latest: Array | None

    def normalise(self, obs: Array) -> Array:
        """Raw observations (N, W) as the policy saw them in training."""
        spread = np.sqrt(self.variance + self.epsilon)
        scaled = np.clip((obs - self.mean) / spread, -self.clip, self.clip)
        return np.where(self.applied, scaled, obs).astype(np.float32)

    def take(self, index: Any) -> "Statistics":
        """Those of some values. The shape that `index` gives takes the place of (W,)."""
        arrays = {name: getattr(self, name)[index] for name in ("mean", "variance", "applied")}
        return replace(
            self, **arrays, latest=None if self.latest is None else self.latest[:, index]
        )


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
            return _parse(InertUnpickler(file).load())
    except Exception as error:  # a damaged pickle may raise anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} does not hold VecNormalize statistics: {cause}.") from None


def _parse(wrapper: object) -> Statistics | None:
    if (kind := getattr(wrapper, "name", type(wrapper).__name__)) != "VecNormalize":
        raise ValueError(f"it holds a {kind}")
    saved = attributes(wrapper)
    if not numbers(saved["norm_obs"]):
        return None
    space = attributes(saved["observation_space"])
    is_dict = "spaces" in space
    boxes = attributes(space["spaces"]) if is_dict else {WHOLE: space}
    shapes = {key: attributes(box)["_shape"] for key, box in parts(boxes).items()}
    running = attributes(saved["obs_rms"]) if is_dict else {WHOLE: saved["obs_rms"]}
    moments = {key: attributes(one) for key, one in running.items()}

    def joined(name: str, otherwise: float) -> Array:
        arrays = {key: numbers(one[name]) for key, one in moments.items()}
        if any(array.shape != shapes[key] for key, array in arrays.items()):
            raise ValueError("their shapes differ")
        return np.hstack([arrays.get(k, np.full(s, otherwise)).ravel() for k, s in shapes.items()])

    # A wrapper that was never reset has none, or an empty array.
    old = saved.get("old_obs", 0.0)
    latest = {key: numbers(one) for key, one in (attributes(old) or {WHOLE: old}).items()}
    statistics = Statistics(
        shapes=shapes,
        mean=joined("mean", 0.0),
        variance=joined("var", 1.0),
        applied=np.hstack(
            [np.full(shape, key in moments).ravel() for key, shape in shapes.items()]
        ),
        count=float(numbers(next(iter(moments.values()))["count"])),
        epsilon=float(numbers(saved["epsilon"])),
        clip=float(numbers(saved["clip_obs"])),
        updating=bool(numbers(saved["training"])),
        latest=flatten(latest) if shapes_of(latest) == shapes else None,
    )
    if not np.isfinite([*statistics.mean, *statistics.variance, statistics.count]).all():
        raise ValueError("they are not finite")
    return statistics
