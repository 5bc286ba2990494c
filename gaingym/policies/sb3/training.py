"""Whether a Stable-Baselines3 zip needs `VecNormalize` statistics, and which it gets.

A zip does not hold its statistics, but it holds the last observation that the model saw:

- `VecNormalize` keeps a step's raw observations as `old_obs`, and returns them as float32.
- The model keeps that result as `_last_obs`, but only after its callbacks have run. So the
  statistics that a callback saves are one step ahead of its zip, and cannot be checked exactly.
- Under `VecNormalize` the model also keeps raw observations, as `_last_original_obs`: the last ones
  if it is off-policy. They are a single frame if `VecFrameStack` lay outside.
"""

import math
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

_ROUNDING = 1e-4
"""In standard deviations: well above float32's error, and below what a later training moves."""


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
        """Those of the observation that `VecNormalize` got, if the file tells."""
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
        """Whether it was trained on normalised observations; None if the file does not tell."""
        last = self.model.get("_last_obs")
        if not self.steps:
            return None
        if last is not None and all(box.dtype != np.float32 for box in parts(self.space).values()):
            if self.stacked_last:  # which copies the values into an array of the space's type
                return any((part == part.astype(np.float32)).all() for part in parts(last).values())
            return any(part.dtype == np.float32 for part in parts(last).values())
        return False if self.inner_shapes is None else None

    def aligned(self, statistics: Statistics) -> Statistics | None:
        """Statistics of its stacks as (k, d), or of its frames as (1, d); None if of neither."""
        # Frames with an axis of their own were stacked by Gymnasium, so before any VecNormalize.
        flat = all(len(shape) == 1 for shape in self.layout.shapes.values())
        for layout in [self.layout, self.layout.one_frame] if flat else [self.layout]:
            if statistics.shapes == layout.shapes and self.inner_shapes in (None, layout.shapes):
                return statistics.take(layout.columns)
        return None

    def reproduced_by(self, statistics: Statistics | None) -> bool:
        """Whether these turn their last raw observation into the last that the policy saw."""
        aligned, seen = statistics and self.aligned(statistics), self.last_frames()
        if aligned is None or aligned.latest is None or seen is None:
            return False
        mine = aligned.normalise(aligned.latest)[:, -1]
        return mine.shape == seen.shape and bool(np.abs(mine - seen).max() <= _ROUNDING)

    def of_its_step(self, statistics: Statistics | None) -> bool:
        """Whether these have seen the policy's steps of training, and one reset."""
        seen = self.steps + self.model.get("n_envs", 1)
        return statistics is not None and round(statistics.count) == seen

    def objection(self, statistics: Statistics | None) -> str:
        """Why these cannot be the policy's own statistics, if that is certain."""
        if statistics is None:
            return "they leave observations raw" if self.normalised() else ""
        if self.normalised() is False:
            return "it was trained on raw observations"
        if self.aligned(statistics) is None:
            wanted = describe(self.inner_shapes or self.layout.shapes)
            return f"they are of observations of shape {describe(statistics.shapes)}, not {wanted}"
        if statistics.count < self.steps:
            return "they have seen fewer steps, so an earlier checkpoint or another run wrote them"
        # Progress is brought up to date after the callbacks, so it is 0 only once `learn` is over.
        finished = self.model.get("_current_progress_remaining", 1) <= 0
        comparable = statistics.updating and self.last_frames() is not None
        if finished and comparable and self.of_its_step(statistics):
            another = "they do not reproduce its last observation, so another run wrote them"
            return "" if self.reproduced_by(statistics) else another
        return ""


def trained_twice(model: Mapping[str, Any]) -> bool:
    """Whether a model had learned before its last `learn`, perhaps in another environment."""
    period = model["train_freq"].frequency if model.get("train_freq") else model.get("n_steps", 1)
    rounds = math.ceil(model.get("num_timesteps", 0) / model.get("n_envs", 1) / period)
    each = model.get("n_epochs") or model.get("gradient_steps", 1)
    most_updates = rounds * each if each > 0 else model["num_timesteps"]
    return model.get("_num_timesteps_at_start", 0) > 0 or model.get("_n_updates", 0) > most_updates


def choose_statistics(
    path: Path, training: Training, named: str | Path | None
) -> tuple[Statistics | None, list[str]]:
    """The statistics of the policy in `path`, aligned with its frames, and notes for the user.

    Args:
        named: the file that the user gave, `OFF`, or None to look beside the policy.
    """
    normalised = training.normalised()
    if str(named) == OFF and normalised:
        raise InputError(f"{path} was trained through VecNormalize and needs its statistics.")
    if str(named) == OFF or (named is None and normalised is False):
        return None, []
    if (file := _own_file(path, training) if named is None else Path(named)) is None:
        return None, [f"{path} gets raw observations, as no statistics lie beside it."]
    statistics = read_statistics(file)
    if objection := training.objection(statistics):
        raise InputError(f"The statistics in {file} do not belong to {path}: {objection}.")
    note = f"Used the statistics in {file}, which reproduce the zip's last observation."
    if statistics is None:
        return None, []
    if not training.reproduced_by(statistics):
        note = (
            f"Used the statistics in {file}, unconfirmed. They have seen {statistics.count:,.0f} "
            f"observations, and the policy {training.steps:,} steps."
        )
    return training.aligned(statistics), [note]


def _own_file(path: Path, training: Training) -> Path | None:
    """Its statistics, if their name or a check tells, or None if nothing speaks of any."""
    # CheckpointCallback pairs NAME_N_steps.zip with NAME_vecnormalize_N_steps.pkl.
    stem, paired = re.subn(r"(_\d+_steps)$", r"_vecnormalize\1", path.stem)
    if paired and path.with_name(f"{stem}.pkl").is_file():
        return path.with_name(f"{stem}.pkl")
    found = {}
    for file in sorted([*path.parent.glob("*.pkl"), *path.parent.glob("*/*[nN]orm*.pkl")]):
        with suppress(InputError):  # some other pickle
            found[file] = read_statistics(file)
    possible = [file for file, statistics in found.items() if not training.objection(statistics)]
    confirmed = [file for file in possible if training.reproduced_by(found[file])]
    timely = [file for file in possible if training.of_its_step(found[file])]
    if confirmed or len(timely) == 1:
        return (confirmed or timely)[0]
    if not (found or training.steps):
        return None
    candidates = f" Nothing confirms {', '.join(map(str, list(found)[:3]))}." if found else ""
    if training.normalised():
        raise InputError(
            f"{path} was trained through VecNormalize and needs its statistics.{candidates} Name "
            "its own with --vec-normalize FILE."
        )
    raise InputError(
        f"{path} does not tell whether it was trained on normalised observations.{candidates} Name "
        f"its statistics with --vec-normalize FILE, or give --vec-normalize {OFF} if it has none."
    )
