"""Read a robot's logs as trajectories on an arm's joints, with the gains that they were run at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy

from gaingym.checks import Array, per_joint, positive
from gaingym.data.episodes import Episodes
from gaingym.data.logs import grippers
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.log_checks import target_runs
from gaingym.data.logs.units import on_arm
from gaingym.data.reading import read_as_stored, units_for
from gaingym.errors import InputError
from gaingym.progress import printable
from gaingym.sim.arm import Arm
from gaingym.sysid.windows import Trajectory
from gaingym.text import shown

_FEETECH_P_MAX, _DYNAMIXEL_P_MAX = 254.0, 16383.0


@dataclass(frozen=True)
class Logs:
    """The episodes of one or more logs in radians, their rate in Hz, and notes for the user."""

    name: str
    episodes: list[Trajectory]
    rate: float
    notes: list[str]

    def register_limit(self, p_max: float | None) -> float:
        """The P register's largest value: `p_max`, or the usual one for the logs' gains."""
        highest = max(episode.p.max() for episode in self.episodes)
        if p_max is None:
            return _FEETECH_P_MAX if highest <= _FEETECH_P_MAX else max(_DYNAMIXEL_P_MAX, highest)
        p_max = positive("p_max", p_max, 1e6)
        if highest > p_max:
            raise InputError(f"--p-gain {highest:g} is above --p-max.")
        return p_max


def read_logs(
    paths: Sequence[Path],
    arm: Arm,
    columns: Columns,
    numbers: Sequence[int],
    *,
    p_gain: Sequence[str],
    kp: Sequence[str],
    kd: Sequence[str],
) -> Logs:
    """Read the episodes `numbers` of each log, or all of them if `numbers` is empty.

    Args:
        p_gain, kp, kd: as typed after their flags. Either `p_gain` or the other two are empty.
    """
    names = [printable(path.resolve().name) for path in paths]
    titles = names if len(set(names)) == len(names) else [printable(str(path)) for path in paths]
    episodes, sizes, notes, rates, declared = [], [], [], [], []
    for path, title in zip(paths, titles, strict=True):
        log = read_as_stored(path, columns)
        chosen = log.recorded(numbers)
        trajectories, log_notes = on_joints(log.select(chosen), arm, units_for(log, columns))
        for trajectory, number in zip(trajectories, chosen, strict=True):
            episodes.append(replace(trajectory, log=title, number=number))
        sizes.append(len(trajectories))
        declared += [log.metadata.env_kwargs.get("p_gain")] * len(trajectories)
        notes += [note for note in log_notes if note not in notes]
        rates.append(log.rate())
    if max(rates) > 1.02 * min(rates):
        raise InputError(
            f"The logs must share a rate, and have {min(rates):.4g} to {max(rates):.4g} Hz."
        )
    if p_gain:
        p_rows = _gains("--p-gain", p_gain, sizes, arm.n)
        kd_rows = np.zeros_like(p_rows)
        for episode, given, recorded in zip(episodes, p_rows, declared, strict=True):
            # Sets, as the log's joints may be in another order than the model's.
            if recorded is not None and not {*given.round(6)} <= {*np.ravel(recorded).round(6)}:
                raise InputError(
                    f"{episode.log} states that it was recorded at P = {shown(recorded)}, "
                    f"and --p-gain gives {shown(given.tolist())}."
                )
    else:
        p_rows, kd_rows = _gains("--kp", kp, sizes, arm.n), _gains("--kd", kd, sizes, arm.n)
    if (p_rows <= 0).any():
        raise InputError("--p-gain and --kp must be above 0.")
    episodes = [
        replace(episode, p=p_row, kd=kd_row)
        for episode, p_row, kd_row in zip(episodes, p_rows, kd_rows, strict=True)
    ]
    return Logs(", ".join(names), episodes, float(np.mean(rates)), notes)


def on_joints(log: Episodes, arm: Arm, columns: Columns) -> tuple[list[Trajectory], list[str]]:
    """A log's episodes on the arm's joints, with P = 1 and Kd = 0, and notes on how it was read.

    Frames in which the gripper holds something are not valid, since its mass is unknown.
    """
    commanded, rate = log.commanded or log, log.rate()
    all_joints = target_runs(log)
    placed = on_arm(commanded, arm, columns, "--")
    fingers = [
        column
        for column, joint in enumerate(commanded.metadata.joint_names)
        if grippers.is_gripper(joint) and column not in placed.columns
    ]
    margin = max(2, round(grippers.STALL * rate))
    p, kd, trajectories = np.ones(arm.n), np.zeros(arm.n), []
    for number, (targets, positions) in enumerate(target_runs(placed.episodes)):
        logged_targets, logged_positions = all_joints[number]
        held = np.zeros(len(positions), dtype=bool)
        for finger in fingers:
            holds = grippers.holding(logged_positions[:, finger], logged_targets[:, finger], rate)
            held |= scipy.ndimage.binary_dilation(holds, iterations=margin)
        trajectories.append(Trajectory(positions, targets, ~held, p, kd, number=number))
    return trajectories, list(dict.fromkeys((*log.notes, *placed.episodes.notes)))


def _gains(flag: str, words: Sequence[str], sizes: list[int], n: int) -> Array:
    """The gains (episodes, n) that `words` give to logs with `sizes` episodes."""
    try:
        values = [[float(part) for part in word.split(",")] for word in words]
    except ValueError:
        raise InputError(f"{flag} takes numbers, got {' '.join(words)}.") from None
    rows = np.array([per_joint(flag, value, n) for value in values])
    if rows.min() < 0 or rows.max() > 1e6:
        raise InputError(f"{flag} must be from 0 to a million, got {' '.join(words)}.")
    counts = (1, len(sizes), sum(sizes))
    # Other commands read n space-separated numbers as per-joint gains, so that form is ambiguous.
    looks_per_joint = n > 1 and len(words) == n and max(map(len, values)) == 1
    if looks_per_joint and (np.ptp(rows) > 0 or n not in counts):
        advice = f"Separate per-joint gains by commas: {flag} {','.join(words)}"
        if n in counts:
            repeated = " ".join(",".join([word] * n) for word in words)
            advice += f". For one gain per log or episode, write {flag} {repeated}"
        raise InputError(f"{advice}.")
    if len(words) not in counts:
        raise InputError(
            f"{flag} takes one value, or one per log ({len(sizes)}) or per episode "
            f"({sum(sizes)}); got {len(words)}. Separate per-joint gains by commas."
        )
    if len(words) == 1:
        return np.tile(rows, (sum(sizes), 1))
    return np.repeat(rows, sizes, axis=0) if len(words) == len(sizes) else rows
