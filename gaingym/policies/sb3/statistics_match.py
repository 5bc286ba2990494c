"""Whether a Stable-Baselines3 zip needs `VecNormalize` statistics, and which ones are its own.

A zip does not hold its statistics, but it holds traces of them. The rules here follow from when
Stable-Baselines3 writes each:

- `VecNormalize` takes a step's observations into its statistics, keeps them as `old_obs`, and
  returns them normalised, always as float32.
- Callbacks run next, and only then does the model keep the result as `_last_obs`. So the statistics
  of a checkpoint are one step ahead of its zip.
- With `VecNormalize`, an off-policy model keeps the raw `_last_obs` as `_last_original_obs`; an
  on-policy model keeps the first observation of its training there. Without it, an off-policy
  model keeps the observation of the step before, and an on-policy model nothing.
- `load` with an environment drops `_last_obs`.
- `VecFrameStack` around `VecNormalize` copies those float32 values into an array of the space's
  type, and `_last_original_obs` is then a single frame.

Of a stack, only the newest frame is compared.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.policies.sb3.layout import Layout, Shapes, describe, flatten, parts, shapes_of
from gaingym.policies.sb3.statistics import Statistics, read_statistics

OFF = "off"
"""In place of a file's name: the policy reads raw observations."""

_ROUNDING = 1e-4
"""In standard deviations: well above float32's error, and below what a later training moves."""
_MOST_RESETS = 4
"""Statistics also count the observations of a reset, which a model's steps do not."""
_MOST_DRIFT = 0.02
"""The share that trying a policy on its training environment may have added to their count."""


class Match(IntEnum):
    """How far statistics agree with a zip."""

    NO = 0
    UNCONFIRMED = 1
    CHECKPOINT = 2
    EXACT = 3


class Verdict(NamedTuple):
    """A match and its reason, as a clause about the statistics."""

    match: Match
    reason: str


@dataclass(frozen=True)
class Traces:
    """What a policy's file tells of the observations that it was trained on.

    Attributes:
        space, layout: the observation space, and how it holds our observations.
        joints: n. An observation starts with n positions and n velocities.
        data: the attributes of the model that a zip saved; empty for a bare policy.
    """

    space: Any
    layout: Layout
    joints: int
    data: Mapping[str, Any]

    @property
    def off_policy(self) -> bool:
        """Whether the model has a replay buffer."""
        return "buffer_size" in self.data

    @property
    def seen(self) -> Array | None:
        """The last frames as the policy saw them, (N, d)."""
        return self._newest("_last_obs")

    @property
    def raw(self) -> Array | None:
        """The same before `VecNormalize`, if there was one. Only off-policy models keep them."""
        return self._newest("_last_original_obs") if self.off_policy else None

    def _newest(self, name: str) -> Array | None:
        obs = self.data.get(name)
        return None if obs is None else self.layout.split(obs)[:, -1]

    @property
    def inner_shapes(self) -> Shapes | None:
        """Those of the observation that `VecNormalize` got, if the file tells."""
        obs = self.data.get("_last_original_obs")
        return None if obs is None else shapes_of(obs)

    @property
    def stacked_last(self) -> bool:
        """Whether frames were surely stacked after `VecNormalize`, and not before."""
        return self.layout.frames > 1 and self.inner_shapes not in (None, self.layout.shapes)

    def aligned(self, statistics: Statistics) -> Statistics | None:
        """Statistics of its stacks as (k, d), or of its frames as (1, d); None if of neither."""
        layouts = [self.layout, *[self.layout.one_frame] * self.layout.side_by_side]
        for layout in layouts:
            if statistics.shapes == layout.shapes and self.inner_shapes in (None, layout.shapes):
                return statistics.take(layout.columns)
        return None

    @property
    def steps(self) -> int:
        """The steps of training, over all simulations."""
        return self.data.get("num_timesteps", 0)

    @property
    def mid_rollout(self) -> bool:
        """Whether a callback saved it. Progress is brought up to date after the callbacks."""
        done = self.steps / max(self.data.get("_total_timesteps", 0), 1)
        return abs(1 - done - self.data.get("_current_progress_remaining", 1.0)) > 1e-12

    def step_counts(self) -> set[int]:
        """The steps that its own statistics may have seen, as `learn` can be called again."""
        this_call = self.steps - self.data.get("_num_timesteps_at_start", 0)
        counts = {self.steps, this_call}
        if not self.off_policy and "n_steps" in self.data:
            # The count of updates is never reset, so it tells the steps of all calls.
            size = self.data["n_steps"] * self.data["n_envs"]
            rollouts = self.data.get("_n_updates", 0) // self.data.get("n_epochs", 1)
            unfinished = (this_call - 1) % size + 1 if self.mid_rollout else 0
            # Under `target_kl` it falls short.
            counts.add(max(rollouts * size + unfinished, self.steps))
        return counts

    def normalised(self) -> bool | None:
        """Whether it was trained on normalised observations; None if the file does not tell."""
        if not self.steps:
            return None
        boxes = parts(self.space).values()
        if self.seen is not None and all(box.dtype != np.float32 for box in boxes):
            last = parts(self.data["_last_obs"]).values()
            if self.stacked_last:
                return any(np.array_equal(part, part.astype(np.float32)) for part in last)
            return any(part.dtype == np.float32 for part in last)
        if self.data.get("_last_original_obs") is None:
            return False
        if self.seen is not None and self.raw is not None:
            # Two raw observations a step apart are alike in all but their velocities.
            change = np.delete(self.seen - self.raw, np.s_[self.joints : 2 * self.joints], axis=1)
            if np.median(np.abs(change).max(axis=1)) < 0.2:
                return False
        return None

    def wrapped(self) -> bool:
        """Whether it was surely trained through `VecNormalize`, if perhaps only for rewards."""
        return not self.off_policy and self.data.get("_last_original_obs") is not None


def choose_statistics(
    path: Path, traces: Traces, named: str | Path | None
) -> tuple[Statistics | None, tuple[str, ...]]:
    """The statistics of the policy in `path`, if it needs any, and what to tell the user.

    Args:
        named: the file that the user gave, `OFF`, or None to look beside the policy.
    """
    normalised = traces.normalised()
    if str(named) == OFF:
        if normalised:
            raise InputError(f"{path} was trained through VecNormalize and needs its statistics.")
        return None, ()
    if named is not None:
        return _check_named(path, traces, Path(named))
    if normalised is False:
        return None, ()
    found = _beside(path)
    verdicts = {file: judge(statistics, traces) for file, statistics in found.items()}
    # Of equal matches the first is taken, which is the one named after the zip.
    ranked = sorted(verdicts, key=lambda file: -verdicts[file].match)
    if ranked and verdicts[ranked[0]].match >= Match.CHECKPOINT:
        return found[ranked[0]], (_used(ranked[0], verdicts[ranked[0]]),)
    causes = "".join(f" {file} is not used: {verdicts[file].reason}." for file in ranked[:3])
    if normalised:
        raise InputError(
            f"{path} was trained through VecNormalize and needs its statistics."
            f"{causes or ' None lie beside it.'} Name its own with --vec-normalize."
        )
    doubt = f"{path} does not tell whether it was trained on normalised observations."
    if found or traces.wrapped() or traces.seen is not None:
        raise InputError(
            f"{doubt}{causes} Name its statistics with --vec-normalize, or give "
            f"--vec-normalize {OFF} if it has none."
        )
    return None, (f"{doubt} It gets raw ones, as no statistics lie beside it.",)


def _check_named(
    path: Path, traces: Traces, file: Path
) -> tuple[Statistics | None, tuple[str, ...]]:
    statistics = read_statistics(file)
    if traces.normalised() is False:
        if statistics is None:
            return None, ()
        raise InputError(
            f"{path} was trained on raw observations, so the statistics in {file} are not its "
            "own. Leave out --vec-normalize."
        )
    verdict = judge(statistics, traces)
    if verdict.match is Match.NO:
        raise InputError(
            f"The statistics in {file} do not belong to {path}: {verdict.reason}. Give those "
            "that were saved at the same moment as the zip."
        )
    return statistics, (_used(file, verdict),)


def _used(file: Path, verdict: Verdict) -> str:
    if verdict.match is Match.UNCONFIRMED:
        return f"Used the statistics in {file} on your word: {verdict.reason}."
    return f"Used the statistics in {file}: {verdict.reason}."


def _beside(path: Path) -> dict[Path, Statistics | None]:
    """The statistics in the zip's folder and in those just below, nearest first."""
    # CheckpointCallback pairs NAME_N_steps.zip with NAME_vecnormalize_N_steps.pkl.
    checkpoint = re.sub(r"(_\d+_steps)$", r"_vecnormalize\1", path.stem)
    files = [*path.parent.glob("*.pkl"), *path.parent.glob("*/*[nN]orm*.pkl")]
    if path.with_name(f"{checkpoint}.pkl") in files and checkpoint != path.stem:
        # Another run's checkpoint of the same step could pass the inexact check by chance.
        files = [path.with_name(f"{checkpoint}.pkl")]
    found = {}
    for file in sorted(files, key=lambda one: (one.stem != path.stem, len(one.parts), one)):
        try:
            found[file] = read_statistics(file)
        except InputError:
            continue  # some other pickle
    return found


def judge(statistics: Statistics | None, traces: Traces) -> Verdict:
    """Whether these are the statistics that the policy was saved with. None changes nothing."""
    if statistics is None:
        if traces.normalised():
            return Verdict(Match.NO, "they leave observations raw, and the zip's were normalised")
        return Verdict(Match.UNCONFIRMED, "they leave observations raw")
    if (aligned := traces.aligned(statistics)) is None:
        own, wanted = statistics.shapes, traces.inner_shapes or traces.layout.shapes
        shapes = f"{describe(own)}, not {describe(wanted)}"
        return Verdict(Match.NO, f"they are of observations of shape {shapes}")
    statistics = aligned.take(-1)
    # ARS resets at every trial, and keeps only the first observation of its training.
    if not traces.steps or "n_delta" in traces.data:
        return Verdict(Match.UNCONFIRMED, "the policy's file holds nothing to check them against")
    seen, raw, latest = traces.seen, traces.raw, statistics.latest
    pairs = [(statistics, latest), (statistics, raw), (statistics.one_step_earlier(), raw)]
    if any(obs is not None and _close(one.normalise(obs), seen) for one, obs in pairs):
        return Verdict(Match.EXACT, "they reproduce the zip's last observation")
    if seen is None and raw is not None and latest is not None and np.array_equal(raw, latest):
        return Verdict(Match.EXACT, "they end on the zip's last observation")
    return _judge_by_count(statistics, traces)


def _judge_by_count(statistics: Statistics, traces: Traces) -> Verdict:
    """For statistics that do not reproduce the zip's last observation."""
    kept = traces.data.get("_last_original_obs")
    simulations, count = len(flatten(kept)) if kept is not None else 1, round(statistics.count)
    extras = [count - steps for steps in traces.step_counts() if count > steps]
    counts = f"they have seen {count:,} observations and the zip {traces.steps:,} steps"
    if not extras:
        return Verdict(Match.NO, f"{counts}, so they are of an earlier checkpoint or another run")
    same_count = min(extras) <= _MOST_RESETS * simulations
    if not same_count and min(extras) > _MOST_DRIFT * count:
        return Verdict(Match.NO, f"{counts}, so a later checkpoint or training wrote them")
    another = Verdict(
        Match.NO, "they disagree with the zip's last state, so another run wrote them"
    )
    seen, raw, latest = traces.seen, traces.raw, statistics.latest
    if seen is not None and raw is not None and not _close(statistics.normalise(raw), seen, 0.1):
        return another
    if statistics.updating:
        if latest is None or len(latest) != simulations:
            return another
        if same_count and seen is not None:
            if raw is not None or not traces.mid_rollout:
                return another
            match = _follows(seen, latest, statistics.one_step_earlier(), traces.joints)
            if match is Match.NO:
                return another
            if match is Match.CHECKPOINT:
                return Verdict(match, "they have the zip's step count and follow its last state")
        elif same_count and raw is not None and not traces.mid_rollout:
            return another
    return Verdict(Match.UNCONFIRMED, f"{counts}, which fits, but nothing else confirms them")


def _follows(seen: Array, latest: Array, earlier: Statistics, joints: int) -> Match:
    """Whether the raw observations `latest` (N, d) came one step after the normalised `seen`.

    An on-policy checkpoint has nothing exact to compare. In one step the joints move about 0.1
    standard deviations, along their velocity; those of unrelated runs lie about 1 apart.
    """
    positions, velocities = np.s_[:, :joints], np.s_[:, joints : 2 * joints]
    if not earlier.applied[: 2 * joints].all():
        return Match.UNCONFIRMED  # the distances below need the joints' own spread
    # An arm at rest has just started a new episode.
    moving = latest[velocities].any(axis=1)
    if not moving.any():
        return Match.CHECKPOINT
    before, after = (seen * earlier.spread + earlier.mean)[moving], latest[moving]
    move, velocity = (after - before)[positions], (after + before)[velocities]
    distance = np.median(np.abs(move) / earlier.spread[:joints])
    cosine = np.sum(move * velocity) / max(np.linalg.norm(move) * np.linalg.norm(velocity), 1e-30)
    if (distance < 0.25 and cosine > 0) or (distance < 0.5 and cosine > 0.7):
        return Match.CHECKPOINT
    if distance < 0.25 or (distance < 0.7 and cosine > 0.7):
        return Match.UNCONFIRMED
    return Match.NO


def _close(one: Array, other: Array | None, tolerance: float = _ROUNDING) -> bool:
    if other is None or one.shape != other.shape:
        return False
    return bool(np.abs(one - other).max() <= tolerance)
