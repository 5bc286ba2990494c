"""Demonstrations and rollouts side by side, in the log's own units, and words for their figures."""

import copy
import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.logs.grippers import is_gripper
from gaingym.data.logs.units import OnArm
from gaingym.diagnose.findings.finding import Unchecked
from gaingym.progress import printable
from gaingym.sim.arm import Arm
from gaingym.thinning import evenly

SHARE_OF_SPREAD = 0.04  # about the slalom's own length scale, on its demonstrations
_MOST_DEMOS = 100
_OFTEN = 0.2  # of the rollouts

Model = tuple[Arm, OnArm]
"""An arm, and the conversion of the logs to it."""


@dataclass(frozen=True)
class Track:
    """An episode's T frames. A target that the log lacks is NaN.

    Attributes:
        q, u: the arm's positions and targets, (T, n).
        grippers, gripper_targets: (T, g).
        hz: None if the log does not state it.
    """

    q: Array
    u: Array
    grippers: Array
    gripper_targets: Array
    hz: float | None

    @property
    def rate(self) -> float:
        if self.hz is None:
            raise Unchecked("a log states no rate; pass --control-hz")
        return self.hz

    def until(self, end: int | None) -> "Track":
        arrays = self.q, self.u, self.grippers, self.gripper_targets
        q, u, grippers, targets = (values[: end and max(2, end)] for values in arrays)
        return Track(q, u, grippers, targets, self.hz)

    def frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.rate))

    def smoothed(self, seconds: float) -> Array:
        """The arm's positions (T, n), as a moving average."""
        return scipy.ndimage.uniform_filter1d(self.q, self.frames(seconds), axis=0, mode="nearest")

    @cached_property
    def speeds(self) -> Array:
        """The norm (T,) of the joints' velocities, per second."""
        q = self.smoothed(0.2)
        return norm(np.diff(q, axis=0, append=q[-1:])) * self.rate


class Logs:
    """Both sets of episodes, whose joints are the same.

    Attributes:
        names, gripper_names: of the arm's n joints, and of the g grippers.
        scale: the length scale, in the unit of the arm's joints. Without `scales` (joints,), it is
            a share of the demonstrations' spread.
    """

    def __init__(
        self, demos: Episodes, runs: Episodes, scales: Array | None, model: Model | None
    ) -> None:
        about = demos.metadata
        self._arm = np.array([not is_gripper(name) for name in about.joint_names])
        if not self._arm.any():
            self._arm[:] = True
        names = np.array([printable(name) for name in about.joint_names])
        self.names, self.gripper_names = names[self._arm].tolist(), names[~self._arm].tolist()
        self.demos = [self._track(demos, index) for index in evenly(len(demos), _MOST_DEMOS)]
        self.runs = [self._track(runs, index) for index in range(len(runs))]
        spread = np.sqrt(np.concatenate([demo.q for demo in self.demos]).var(axis=0).sum())
        self.scale = float(SHARE_OF_SPREAD * spread if scales is None else scales[self._arm].mean())
        self._model = model
        units = {*np.array(about.position_units or [""] * len(names))[self._arm].tolist()}
        self._unit = units.pop() if len(units) == 1 else ""

    def _track(self, log: Episodes, index: int) -> Track:
        episode = log[index]
        q = episode.positions[: max(1, episode.steps)].astype(float)
        u, arm = _targets(log, index, episode, q.shape), self._arm
        return Track(q[:, arm], u[:, arm], q[:, ~arm], u[:, ~arm], log.metadata.control_hz)

    def until(self, ends: Mapping[int, int]) -> "Logs":
        """A copy in which some rollouts, by number, end before a frame."""
        logs = copy.copy(self)
        logs.runs = [run.until(ends.get(number)) for number, run in enumerate(self.runs)]
        return logs

    def need_targets(self) -> None:
        for tracks, name in ((self.runs, "rollouts"), (self.demos, "demonstrations")):
            if all(np.isnan(track.u).any() for track in tracks):
                raise Unchecked(f"the {name} have no target position for some joint")

    def need_demos(self, count: int) -> None:
        if len(self.demos) < count:
            raise Unchecked(f"this needs {count} demonstrations")

    @cached_property
    def speed(self) -> float:
        """The speed at which the demonstrations usually move, per second."""
        moving = [demo.speeds[demo.speeds >= 0.1 * demo.speeds.max()] for demo in self.demos]
        if not (speed := float(np.median([np.median(speeds) for speeds in moving]))):
            raise Unchecked("the demonstrations hardly move")
        return speed

    def often(self, runs: Sized, demos: Sized = ()) -> bool:
        """Whether so many rollouts stand out, when so many demonstrations show the same."""
        share = _OFTEN + len(demos) / len(self.demos)
        return len(runs) >= max(math.ceil(share * len(self.runs) - 1e-9), min(2, len(self.runs)))

    def count(self, runs: Sized) -> str:
        return f"{len(runs):,} of {len(self.runs):,} rollouts"

    def size(self, value: float) -> str:
        """A length in the log's unit."""
        return f"{value:.3g} {self._unit}".strip()

    def at_tip(self, poses: Array, moves: Array) -> str:
        """With a model, the median effect of joint `moves` from `poses`, each (N, n) or (n,)."""
        if self._model is None:
            return ""
        poses = np.atleast_2d(poses)
        before, after = np.zeros((2, len(poses), len(self._arm)))
        before[:, self._arm], after[:, self._arm] = poses, poses + moves
        arm, placed = self._model
        start, end = (
            arm.tips(q[:, placed.columns] * placed.scale + placed.offsets[0])
            for q in (before, after)
        )
        distance = np.median(norm(end - start))
        return f" ({100 * distance:.1f} cm at the end effector)"

    def pose(self, q: Array) -> str:
        """Joint positions (n,) in words."""
        values = ", ".join(f"{name} {x:z.3g}" for name, x in zip(self.names, q, strict=True))
        return f"{values} {self._unit}".strip()

    def when(self, runs: Sequence[int], frames: Sequence[int]) -> str:
        """The median time of these frames, one for each rollout."""
        seconds = [frame / self.runs[run].rate for run, frame in zip(runs, frames, strict=True)]
        return f"after a median of {np.median(seconds):.1f} s"

    def poses(self, runs: Sequence[int], frames: Sequence[int]) -> Array:
        """The positions (N, n) at these frames, one for each rollout."""
        return np.array([self.runs[run].q[frame] for run, frame in zip(runs, frames, strict=True)])


def _targets(log: Episodes, index: int, episode: Episode, shape: tuple[int, ...]) -> Array:
    targets, part = np.full(shape, np.nan), log.commanded or log
    if part[index].commands is None or not episode.steps:
        return targets
    if part.metadata.action_mode not in ("velocity", "tip"):
        columns = [log.metadata.joint_names.index(name) for name in part.metadata.joint_names]
        targets[:, columns] = part.targets(part[index])[: len(targets)]
    elif log.metadata.has_gripper:
        targets[:, -1] = np.asarray(episode.commands)[:, -1]
    return targets


def norm(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1)


def typical(poses: Array) -> Array:
    """The pose (n,) among these (N, n) that is nearest their median."""
    return poses[norm(poses - np.median(poses, axis=0)).argmin()]


def spacing(poses: Array) -> float:
    """A distance within which nine in ten of these poses (N, n) have a neighbour."""
    if len(poses) < 2:
        return 0.0
    return float(np.quantile(np.sort(norm(poses[:, None] - poses), axis=1)[:, 1], 0.9))
