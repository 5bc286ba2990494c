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
_MAX_BYTES = 2**24
"""Statistics take kilobytes. A larger pickle is something else, and is not read."""


@dataclass(frozen=True)
class Statistics:
    """The running mean and variance of the observations.

    Attributes:
        shapes: of the observation's parts. The arrays below hold its W values flattened.
        mean, variance: (W,).
        applied: which values are normalised, (W,). A dict's other keys stay raw.
        count: the number of observations seen, over all simulations.
        epsilon: added to the variance.
        clip: the largest magnitude of a normalised value.
        updating: whether the wrapper was in training mode when it was saved.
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
        """The statistics of the values at `index`, whose shape takes the place of (W,)."""
        return replace(
            self,
            mean=self.mean[index],
            variance=self.variance[index],
            applied=self.applied[index],
            latest=None if self.latest is None else self.latest[:, index],
        )


def read_statistics(path: Path) -> Statistics | None:
    """What `VecNormalize.save` wrote, or None if that wrapper left observations alone.

    Nothing in the file is run.
    """
    if not path.is_file():
        raise InputError(f"There is no file of VecNormalize statistics at {path}.")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is far too large")
        with path.open("rb") as file:
            return _parse(InertUnpickler(file).load())
    except Exception as error:  # a damaged pickle may raise anything
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} does not hold VecNormalize statistics: {cause}.") from None


def _parse(wrapper: object) -> Statistics | None:
    class_name = getattr(wrapper, "name", type(wrapper).__name__)
    if class_name != "VecNormalize":
        raise ValueError(f"it holds a {class_name}")
    saved = attributes(wrapper)
    if not numbers(saved["norm_obs"]):
        return None
    space = attributes(saved["observation_space"])
    if "spaces" in space:
        boxes, running = attributes(space["spaces"]), attributes(saved["obs_rms"])
    else:
        boxes, running = {WHOLE: space}, {WHOLE: saved["obs_rms"]}
    shapes = {key: attributes(box)["_shape"] for key, box in parts(boxes).items()}
    moments = {key: attributes(running_mean) for key, running_mean in running.items()}

    def joined(moment: str, where_raw: float) -> Array:
        arrays = {key: np.full(shape, where_raw) for key, shape in shapes.items()}
        for key in moments:
            arrays[key] = numbers(moments[key][moment])
            if arrays[key].shape != shapes[key]:
                raise ValueError("their shapes differ")
        return np.hstack([array.ravel() for array in arrays.values()])

    # A wrapper that was never reset has no `old_obs`, or an empty array.
    old_obs = saved.get("old_obs", 0.0)
    old_parts = attributes(old_obs) or {WHOLE: old_obs}
    latest = {key: numbers(part) for key, part in old_parts.items()}
    applied = [np.full(shape, key in moments).ravel() for key, shape in shapes.items()]
    statistics = Statistics(
        shapes=shapes,
        mean=joined("mean", 0.0),
        variance=joined("var", 1.0),
        applied=np.hstack(applied),
        count=float(numbers(next(iter(moments.values()))["count"])),
        epsilon=float(numbers(saved["epsilon"])),
        clip=float(numbers(saved["clip_obs"])),
        updating=bool(numbers(saved["training"])),
        latest=flatten(latest) if shapes_of(latest) == shapes else None,
    )
    if not np.isfinite([*statistics.mean, *statistics.variance, statistics.count]).all():
        raise ValueError("they are not finite")
    return statistics
