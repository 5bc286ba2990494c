"""Logs as stretches of targets and positions, for a twin to be run along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.data.logs import grippers
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.log_checks import target_runs
from gaingym.data.logs.units import on_arm
from gaingym.sim.arm import Arm
from gaingym.thinning import evenly

LEAD = 0.6  # s of targets before a stretch, which cover the delay and a limited speed


@dataclass(frozen=True)
class ServoLog:
    """One episode on the arm's n joints, in radians.

    Attributes:
        log, number: the name of its log, and its number there.
        positions, targets: (T, n). Row t's target is sent as row t's position is read.
        p, kd: the P register or else Kp, and Kd; (n,).
        free: whether the gripper holds nothing, (T,).
    """

    log: str
    number: int
    positions: Array
    targets: Array
    p: Array
    kd: Array
    free: Array

    def __len__(self) -> int:
        return len(self.positions)

    def thinned(self, stride: int) -> "ServoLog":
        """With every `stride`-th frame."""
        kept = {name: getattr(self, name)[::stride] for name in ("positions", "targets", "free")}
        return replace(self, **kept)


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


def servo_logs(log: Episodes, arm: Arm, columns: Columns) -> tuple[list[ServoLog], tuple[str, ...]]:
    """A log's episodes on the arm, with gains of 1 and 0, and the notes on how it was read."""
    commanded, rate = log.commanded or log, log.rate()
    whole_runs = target_runs(log)
    placed, made = on_arm(commanded, arm, columns, "--"), []
    fingers = [
        column
        for column, joint in enumerate(commanded.metadata.joint_names)
        if grippers.is_gripper(joint) and column not in placed.columns
    ]
    margin, ones, zeros = max(2, round(grippers.STALL * rate)), np.ones(arm.n), np.zeros(arm.n)
    runs = zip(whole_runs, target_runs(placed.episodes), strict=True)
    for number, ((aims, openings), (targets, positions)) in enumerate(runs):
        held = np.zeros(len(positions), dtype=bool)
        for finger in fingers:
            holds = grippers.holding(openings[:, finger], aims[:, finger], rate)
            held |= binary_dilation(holds, iterations=margin)
        made.append(ServoLog("", number, positions, targets, ones, zeros, ~held))
    return made, tuple(dict.fromkeys((*log.notes, *placed.episodes.notes)))
