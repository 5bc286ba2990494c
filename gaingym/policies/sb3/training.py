"""Whether a Stable-Baselines3 zip needs `VecNormalize` statistics, and which file holds them.

A zip does not hold its statistics, but it holds the last observation that the model saw:

- `VecNormalize` keeps a step's raw observations as `old_obs`, and returns them as float32.
- The model keeps that result as `_last_obs`, but only after its callbacks have run. So the
  statistics that a callback saves are one step ahead of its zip, and cannot be checked exactly.
- Under `VecNormalize` the model also keeps raw observations, as `_last_original_obs`: the last ones
  if it is off-policy. They are a single frame if `VecFrameStack` lay outside.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.policies.sb3.layout import Layout, Shapes, describe, parts, shapes_of
from gaingym.policies.sb3.statistics import OFF, Statistics, read_statistics

_TOLERANCE = 1e-4
"""In standard deviations: well above float32's error, and below the effect of further training."""


@dataclass(frozen=True)
class Training:
    """A policy's observation space, its layout, and the attributes of its model if it has one."""

    space: Any
    layout: Layout
    model: Mapping[str, Any]

    @property
    def steps(self) -> int:
        """The steps of training, over all simulations."""
        return self.model.get("num_timesteps", 0)

    @property
    def inner_shapes(self) -> Shapes | None:
        """The shapes of the observation that `VecNormalize` received, if the file records them."""
        obs = self.model.get("_last_original_obs")
        return None if obs is None else shapes_of(obs)

    @property
    def stacked_last(self) -> bool:
        """Whether frames were stacked after `VecNormalize`, and not before."""
        return self.layout.frames > 1 and self.inner_shapes not in (None, self.layout.shapes)

    def last_frames(self) -> Array | None:
        """The newest frames that the policy saw, (N, d)."""
        obs = self.model.get("_last_obs")
        return None if obs is None else self.layout.split(obs)[:, -1]

    def normalised(self) -> bool | None:
        """Whether training used normalised observations, or None if the file does not show."""
        if not self.steps:
            return None
        last_obs = self.model.get("_last_obs")
        space_has_float32 = any(box.dtype == np.float32 for box in parts(self.space).values())
        if last_obs is not None and not space_has_float32:
            arrays = parts(last_obs).values()
            if self.stacked_last:  # VecFrameStack copies the values into an array of float64
                return any((array == array.astype(np.float32)).all() for array in arrays)
            return any(array.dtype == np.float32 for array in arrays)
        if self.inner_shapes is None:
            return False
        return None

    def aligned(self, statistics: Statistics) -> Statistics | None:
        """Statistics of whole stacks as (k, d), or of single frames as (1, d); None if neither."""
        layouts = [self.layout]
        # Frames with an axis of their own were stacked by Gymnasium, so before any VecNormalize.
        if all(len(shape) == 1 for shape in self.layout.shapes.values()):
            layouts.append(self.layout.one_frame)
        for layout in layouts:
            if statistics.shapes == layout.shapes and self.inner_shapes in (None, layout.shapes):
                return statistics.take(layout.columns)
        return None

    def reproduced_by(self, statistics: Statistics | None) -> bool:
        """Whether the statistics map their last raw observation to the policy's last input."""
        if statistics is None:
            return False
        aligned, expected = self.aligned(statistics), self.last_frames()
        if aligned is None or aligned.latest is None or expected is None:
            return False
        actual = aligned.normalise(aligned.latest)[:, -1]
        if actual.shape != expected.shape:
            return False
        return bool(np.abs(actual - expected).max() <= _TOLERANCE)

    def same_step_count(self, statistics: Statistics | None) -> bool:
        """Whether the statistics have seen exactly the policy's training steps, and one reset."""
        observations = self.steps + self.model.get("n_envs", 1)
        return statistics is not None and round(statistics.count) == observations

    def mismatch(self, statistics: Statistics | None) -> str | None:
        """Why the statistics cannot belong to this policy, or None if they may."""
        if statistics is None:
            return "they leave observations raw" if self.normalised() else None
        if self.normalised() is False:
            return "the policy was trained on raw observations"
        if self.aligned(statistics) is None:
            actual = describe(statistics.shapes)
            expected = describe(self.inner_shapes or self.layout.shapes)
            return f"they are for observations of shape {actual}, not {expected}"
        if statistics.count < self.steps:
            return "they have seen fewer steps, so an earlier checkpoint or another run wrote them"
        # Progress is updated after the callbacks, so it is 0 only once `learn` has returned.
        finished = self.model.get("_current_progress_remaining", 1) <= 0
        comparable = statistics.updating and self.last_frames() is not None
        must_reproduce = finished and comparable and self.same_step_count(statistics)
        if must_reproduce and not self.reproduced_by(statistics):
            return "they do not reproduce the policy's last observation, so another run wrote them"
        return None


def choose_statistics(
    path: Path, training: Training, stated: str | Path | None
) -> tuple[Statistics | None, list[str]]:
    """The statistics of the policy in `path`, aligned with its frames, and notes for the user.

    Args:
        stated: the file that the user gave, `OFF`, or None to look beside the policy.
    """
    if str(stated) == OFF:
        if training.normalised():
            raise InputError(f"{path} was trained through VecNormalize and needs its statistics.")
        return None, []
    if stated is None and training.normalised() is False:
        return None, []
    file = _find_statistics(path, training) if stated is None else Path(stated)
    if file is None:
        return None, [f"{path} gets raw observations, as there are no statistics beside it."]
    statistics = read_statistics(file)
    if mismatch := training.mismatch(statistics):
        raise InputError(f"The statistics in {file} do not belong to {path}: {mismatch}.")
    if statistics is None:
        return None, []
    if training.reproduced_by(statistics):
        note = f"Used the statistics in {file}, which reproduce the zip's last observation."
    else:
        note = (
            f"Used the statistics in {file}, unconfirmed. They have seen {statistics.count:,.0f} "
            f"observations, and the policy {training.steps:,} steps."
        )
    return training.aligned(statistics), [note]


def _find_statistics(path: Path, training: Training) -> Path | None:
    """The file beside the policy that its name or a check identifies.

    Returns None if there are no statistics nearby and the policy's file records no training.
    """
    # CheckpointCallback pairs NAME_N_steps.zip with NAME_vecnormalize_N_steps.pkl.
    stem, is_checkpoint = re.subn(r"(_\d+_steps)$", r"_vecnormalize\1", path.stem)
    paired = path.with_name(f"{stem}.pkl")
    if is_checkpoint and paired.is_file():
        return paired

    nearby = {}
    for file in sorted([*path.parent.glob("*.pkl"), *path.parent.glob("*/*[nN]orm*.pkl")]):
        with suppress(InputError):  # some other pickle
            nearby[file] = read_statistics(file)
    possible = [file for file in nearby if training.mismatch(nearby[file]) is None]
    for file in possible:
        if training.reproduced_by(nearby[file]):
            return file
    same_steps = [file for file in possible if training.same_step_count(nearby[file])]
    if len(same_steps) == 1:
        return same_steps[0]
    if not nearby and not training.steps:
        return None

    rejected = ""
    if nearby:
        rejected = f" Nothing confirms {', '.join(map(str, list(nearby)[:3]))}."
    if training.normalised():
        raise InputError(
            f"{path} was trained through VecNormalize and needs its statistics.{rejected} Name "
            "the right file with --vec-normalize FILE."
        )
    raise InputError(
        f"{path} does not record whether it was trained on normalised observations.{rejected} Name "
        f"its statistics with --vec-normalize FILE, or give --vec-normalize {OFF} if it has none."
    )
