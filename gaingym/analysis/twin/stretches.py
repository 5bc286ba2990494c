"""Logs as stretches of targets and positions, for a twin to be run along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation

from gaingym.analysis.thinning import evenly
from gaingym.checks import Array
from gaingym.data import grippers
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.units import on_arm
from gaingym.errors import InputError
from gaingym.sim.arm import Arm

LEAD = 0.6  # s of targets before a stretch, which cover the delay and a limited speed
_TICKS = (1024, 2048, 4096, 8192, 16384, 32768)  # to a turn


@dataclass(frozen=True)
class ServoLog:
    """One episode on the arm's n joints, in radians.

    Attributes:
        positions, targets: (T, n). Row t's target is sent as row t's position is read.
        p, kd: the P register or else Kp, and Kd; (n,).
        free: whether the gripper holds nothing, (T,).
    """

    name: str
    positions: Array
    targets: Array
    p: Array
    kd: Array
    free: Array

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class Stretches:
    """W stretches of F frames each.

    Attributes:
        positions: (W, F, n).
        targets: (W, lead + F, n), with those before each stretch.
        before, velocity: the position as the targets begin, and the first velocity; (W, n).
        p, kd: (W, n).
        counted: the frames (W, F) that are of the log, and free.
    """

    dt: float
    positions: Array
    targets: Array
    before: Array
    velocity: Array
    p: Array
    kd: Array
    counted: Array

    @property
    def lead(self) -> int:
        """The frames of targets before the first position."""
        return self.targets.shape[1] - self.positions.shape[1]

    def __len__(self) -> int:
        return len(self.positions)

    def some(self, most: int) -> "Stretches":
        """At most this many, evenly spread."""
        return self[evenly(len(self), most)]

    def __getitem__(self, rows: Array) -> "Stretches":
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if k != "dt"})


def cut(pieces: Sequence[tuple[ServoLog, int, int]], dt: float) -> Stretches:
    """A stretch for each recording, first frame and end. Short ones are padded."""
    lead, length, rows = round(LEAD / dt), max(end - first for _, first, end in pieces), []
    for one, first, end in pieces:
        frames, sent = np.arange(first, first + length), np.arange(first - lead, first + length)
        # Until its first target, an episode is taken to hold its first position.
        targets = np.where(sent[:, None] < 0, one.positions[0], one.targets[sent.clip(0, end - 1)])
        reach = min(first, max(1, round(0.015 / dt)), len(one) - 1 - first)
        moved = one.positions[first + max(reach, 1)] - one.positions[first - reach]
        inside = np.minimum(frames, end - 1)
        rows.append(
            (
                one.positions[inside],
                targets,
                one.positions[max(0, first - lead)],
                moved / (max(1, 2 * reach) * dt),
                one.p,
                one.kd,
                one.free[inside] & (frames < end),
            )
        )
    return Stretches(dt, *map(np.array, zip(*rows, strict=True)))


def servo_logs(log: Episodes, arm: Arm) -> tuple[list[ServoLog], tuple[str, ...]]:
    """A log's episodes on the arm, with gains of 1 and 0, and the notes on how it was read."""
    mode, commanded = log.metadata.action_mode, log.commanded or log
    if mode in ("velocity", "tip") or any(one.commands is None for one in commanded):
        raise InputError(
            "The log holds no target positions for the joints, which a twin needs. If it does, "
            "name their columns with --commands."
        )
    ours, made = on_arm(commanded, arm, "--"), []
    fingers = [
        i
        for i, joint in enumerate(commanded.metadata.joint_names)
        if grippers.is_gripper(joint) and joint not in ours.metadata.joint_names
    ]
    rate = log.metadata.control_hz or 1.0
    margin = max(2, round(grippers.STALL * rate))
    for index, (whole, one) in enumerate(zip(commanded, ours, strict=True)):
        positions, targets = _positions_and_targets(one, mode)
        held = np.zeros(len(positions), dtype=bool)
        for finger in fingers:
            opening, aim = (part[:, finger] for part in _positions_and_targets(whole, mode))
            held |= binary_dilation(grippers.holding(opening, aim, rate), iterations=margin)
        made.append(
            ServoLog(f"episode {index}", positions, targets, np.ones(arm.n), np.zeros(arm.n), ~held)
        )
    return made, tuple(dict.fromkeys((*log.notes, *ours.notes)))


def _positions_and_targets(episode: Episode, mode: str | None) -> tuple[Array, Array]:
    assert episode.commands is not None
    positions = episode.positions[: episode.steps]
    return positions, episode.commands + (mode == "delta") * positions


def encoder_step(episodes: Sequence[ServoLog]) -> float:
    """The spacing of the readings in rad, if they lie on a grid; or else 0."""
    steps = []
    for readings in np.concatenate([one.positions for one in episodes]).T:
        gaps = np.diff(np.unique(readings.round(7)))
        if len(gaps) >= 10:
            smallest = np.quantile(gaps, 0.1)
            step = gaps[gaps < 1.5 * smallest].mean()
            ticks = gaps[gaps < 6 * step] / step
            steps.append(step * (np.quantile(np.abs(ticks - ticks.round()), 0.95) < 0.05))
    step = float(np.median(steps)) if steps else 0.0
    if not 2e-5 < step < 0.05:  # finer than that, it is the file's rounding
        return 0.0
    # Normalised readings stretch an encoder's steps a little.
    nearest = min((2 * np.pi / ticks for ticks in _TICKS), key=lambda one: abs(np.log(one / step)))
    return nearest if abs(nearest / step - 1) < 0.1 else step
