"""The checks that a log of targets and positions must pass before a servo is fitted to it.

They need no model, and work in any unit. `identify`, `twin` and `retarget` share them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.ndimage import uniform_filter1d

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.data.logs.grippers import is_gripper
from gaingym.errors import InputError

Run = tuple[Array, Array]
"""One episode's targets and positions, of the same shape: (T, joints), or (T,) for one joint."""

IDLE = "idle"
"""The one kind of fault that spoils nothing else in a log."""
DRIVER_CLIP = (
    "That limit may be the servo's, or a clip in the driver, such as LeRobot's "
    "max_relative_target: the log has the target before the clip, so it cannot tell."
)
_LONGEST_LAG = 0.6  # s
_MOST_FRAMES = 20_000
_MOVES = 0.1  # of the usual spread of a target
_OTHER_UNIT = 6.0  # times as far; a resonance or a load changes a motion less
_DEAD = 0.03  # of the target's spread
_FEWEST_MOVES = 20  # frames, for one episode to show that it is a copy
_SLOWER = 1.3  # times
_TICKS = (1024, 2048, 4096, 8192, 16384, 32768)  # to a turn


@dataclass(frozen=True)
class Fault:
    """Why a joint says nothing of its servo. `kind` is one of `identify`'s findings."""

    kind: str
    message: str


def target_runs(log: Episodes) -> list[Run]:
    """Each episode's targets and positions, for the joints that have commands."""
    log = log.commanded or log
    if log.metadata.action_mode in ("velocity", "tip"):
        kind = "velocities" if log.metadata.action_mode == "velocity" else "steps of the tip"
        raise InputError(f"These commands are {kind}, and a servo is fitted to position targets.")
    if any(episode.commands is None for episode in log):
        cause = "The log has no joint targets. Name a column for each joint with --commands."
        raise InputError(" ".join([cause, *log.notes]))
    return [(log.targets(e), e.positions[: e.steps].astype(float)) for e in log]


def joint_faults(
    numbered: Mapping[int, Run], names: Sequence[str], rate: float
) -> dict[int, Fault]:
    """The joints, by their column, whose positions plainly do not answer to their targets.

    `numbered` has each episode by its number.
    """
    farthest = min(round(_LONGEST_LAG * rate), max(len(q) for _, q in numbered.values()) // 4)
    numbers = np.array([number for number, (_, q) in numbered.items() if len(q) > farthest + 3])
    runs = [numbered[number] for number in numbers]
    if not runs:
        return {}
    # The spreads within each episode, (episodes, joints).
    asked, moved = (np.array([x.std(axis=0) for x in side]) for side in zip(*runs, strict=True))
    lags = np.unique(np.linspace(0, farthest, 13).round().astype(int))
    alike = np.array([_correlations(runs, lag) for lag in lags])
    best, worst = alike.max(axis=0), alike.min(axis=0).diagonal()
    # A gripper often has a unit of its own.
    working = [j for j, name in enumerate(names) if best[j, j] > 0.7 and not is_gripper(name)]
    usual = np.quantile(asked.mean(axis=0)[working], 0.5, method="lower") if working else 0.0
    long, faults = np.array([len(q) >= _FEWEST_MOVES for _, q in runs]), {}
    for joint, name in enumerate(names):
        own, other = best[joint, joint], int(best[joint].argmax())
        ratio = moved[:, joint].sum() / max(asked[:, joint].sum(), 1e-300)
        urged = long & (asked[:, joint] > max(_MOVES * usual, 0.3 * asked[:, joint].max()))
        frozen = urged & (moved[:, joint] < _DEAD * asked[:, joint])
        off = f"{name} does not follow its target: it moves"
        if copy := _copy([(u[:, joint], q[:, joint]) for u, q in runs], numbers, farthest):
            faults[joint] = copy
        elif own > 0.9 and (ratio > _OTHER_UNIT or (ratio < 1 / _OTHER_UNIT and urged.any())):
            cause = "so the two are in different units, or --action-mode is wrong"
            faults[joint] = Fault("other unit", f"{off} {ratio:.3g} times as far, {cause}.")
        elif frozen.any():
            when = "" if frozen[urged].all() else f" in {_numbered(numbers[frozen].tolist())}"
            faults[joint] = Fault(
                "dead",
                f"{name} does not move{when}, so it does not follow its target. Its motor may be "
                "off or unplugged, or its sensor frozen.",
            )
        elif own < 0.7 and moved[:, joint].max() < _DEAD * usual:
            faults[joint] = Fault(IDLE, "The joint hardly moves in this log.")
        elif own < 0.5 and best[joint, other] > 0.9:
            cause = "so positions and targets have their joints in another order"
            message = f"{name} follows the targets of {names[other]}, {cause}."
            faults[joint] = Fault("swapped", message)
        elif worst[joint] < -0.9 and own < -worst[joint] - 0.3:
            cause = "so one of the two has the wrong sign"
            faults[joint] = Fault("reversed", f"{off} {-ratio:.1g} times as far, {cause}.")
    return faults


def _correlations(runs: Sequence[Run], lag: int) -> Array:
    """Of each joint's position (rows) with each joint's target `lag` frames before (columns)."""
    stride = 1 + sum(len(q) for _, q in runs) // _MOST_FRAMES
    targets = np.concatenate([u[: len(u) - lag : stride] for u, _ in runs])
    positions = np.concatenate([q[lag::stride] for _, q in runs])
    q, u = ((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300) for x in (positions, targets))
    return q.T @ u / len(u)


def _copy(runs: Sequence[Run], numbers: Array, farthest: int) -> Fault | None:
    """Whether target[t] is position[t + k] on nine moving frames in ten, in any episode."""
    targets, positions = (np.concatenate(side) for side in zip(*runs, strict=True))
    episode = np.repeat(np.arange(len(runs)), [len(q) for _, q in runs])
    rounding = 2e-7 * np.abs(positions).max()  # one of the two may have passed through float32
    places = _last_decimal(targets), _last_decimal(positions)
    rounding += 0.5 * max(places) if places[0] != places[1] else 0.0
    rows = np.arange(3, len(positions) - farthest, 1 + len(positions) // (10 * _MOST_FRAMES))
    rows = rows[episode[rows - 3] == episode[rows + farthest]]
    for shift in sorted(range(-2, farthest + 1), key=abs):
        move = np.abs(positions[rows + shift] - positions[rows + shift - 1])
        same = np.abs(targets[rows] - positions[rows + shift]) <= 1e-3 * move + rounding
        moving = move > 30 * rounding
        moves, copies = (np.bincount(episode[rows], x, len(runs)) for x in (moving, moving & same))
        everywhere = moves.any() and copies.sum() >= 0.9 * moves.sum()
        episodes = numbers[(moves >= _FEWEST_MOVES) & (copies >= 0.9 * moves)].tolist()
        if everywhere or episodes:
            when = f"the positions {abs(shift)} frame(s) {'later' if shift > 0 else 'earlier'}"
            when = {0: "the positions", 1: "the next frame's positions"}.get(shift, when)
            whose = "The commands" if everywhere else f"In {_numbered(episodes)} the commands"
            return Fault(
                "copied",
                f"{whose} are a copy of {when}, so they say nothing about the servo. Log the "
                "targets that were sent to it, and name them with --commands.",
            )
    return None


def _last_decimal(values: Array) -> float:
    """The place, such as 0.001, to which these were rounded; or 0."""
    places = 10.0 ** -np.arange(1, 8)[:, None]
    steps = values[:: 1 + len(values) // 500] / places
    return float(places[(np.abs(steps - steps.round()) < 1e-4).all(axis=1)].max(initial=0))


def offsets(runs: Sequence[Run], least: float | None = None) -> Array:
    """Position less target (joints,), where that is steady and above `least`; and otherwise 0.

    By default `least` is a quarter of the usual spread of a target.
    """
    parts = [_gaps_and_terms(run) for run in runs if len(run[1]) > 10]
    found = np.zeros(runs[0][1].shape[1])
    if not parts:
        return found
    gaps, terms = (np.concatenate(side) for side in zip(*parts, strict=True))
    targets = np.concatenate([u[2:-3] for u, _ in runs if len(u) > 10])
    motion = np.median(targets.std(axis=0))
    for joint, (gap, target) in enumerate(zip(gaps.T, targets.T, strict=True)):
        moves = target.std() > _MOVES * motion
        columns = np.column_stack([(target - target.mean()) * moves, terms[:, joint]])
        share, *weights = np.linalg.lstsq(columns, gap, rcond=None)[0]
        spread = np.std(gap - terms[:, joint] @ weights)
        # A joint that makes only a share of each move is far from a target that is far from 0.
        if abs(weights[-1]) > max(
            least or 0.25 * motion, 2 * spread, 2 * abs(share * target.mean())
        ):
            found[joint] = -weights[-1]
    return found


def describe_offset(name: str, size: str) -> str:
    """What it means that a joint stands `size` from its target."""
    return (
        f"{name} stands {size} from its target throughout. The likely cause is the calibration, "
        "as of a leader that differs from its follower."
    )


def _gaps_and_terms(run: Run) -> tuple[Array, Array]:
    """Target less position (T, n); and speed, direction, acceleration and 1, (T, n, 4)."""
    targets, positions = run
    speed = np.diff(positions, axis=0)
    gap, speed = (uniform_filter1d(x, 5, axis=0)[2:-2] for x in ((targets - positions)[:-1], speed))
    direction = np.tanh(10 * speed / (speed.std(axis=0) + 1e-300))
    return gap, np.stack([speed, direction, np.gradient(speed, axis=0), np.ones_like(gap)], axis=-1)


def slow_loop(runs: Mapping[int, Run], rate: float) -> Fault | None:
    """Whether in some episodes, by their number, every joint trails by far fewer frames."""
    frames = {number: _trailing_frames(run) for number, run in runs.items() if len(run[1]) > 30}
    frames = {number: row for number, row in frames.items() if np.isfinite(row).sum() >= 2}
    if len(frames) < 2:
        return None
    logs = np.ma.log(np.ma.masked_invalid(list(frames.values())))
    levels = np.ma.median(logs - np.ma.median(logs, axis=0), axis=1)
    order = np.argsort(levels)
    split = int(np.diff(levels[order]).argmax()) + 1
    ratios = np.exp(
        (logs[order[:split]].mean(axis=0) - logs[order[split:]].mean(axis=0)).compressed()
    )
    apart = levels[order[split]] - levels[order[split - 1]] > np.log(_SLOWER)
    if not apart or len(ratios) < 2 or ratios.max() > _SLOWER * ratios.min():
        return None
    slow = sorted(np.array(list(frames))[order[:split]].tolist())
    others = " ".join(str(number) for number in runs if number not in slow)
    return Fault(
        "slow loop",
        f"In {_numbered(slow)}, every joint trails its target by {np.median(ratios):.2f} times as "
        f"many frames as in the others. So the loop probably ran slow there, at about "
        f"{rate * np.median(ratios):.0f} Hz, unless the gains were higher. Timestamps that count "
        f"frames do not show that. The other episodes are {others}.",
    )


def _trailing_frames(run: Run) -> Array:
    """By how many frames (joints,) each joint trails; NaN unless that explains its motion."""
    gaps, terms = _gaps_and_terms(run)
    frames = np.full(gaps.shape[1], np.nan)
    for joint, gap in enumerate(gaps.T):
        weights = np.linalg.lstsq(terms[:, joint], gap, rcond=None)[0]
        left = gap - weights[0] * terms[:, joint, 0]
        if left.var() < 0.2 * gap.var() and weights[0] > 1:
            frames[joint] = weights[0] - 0.5  # the hold's half frame
    return frames


def _numbered(numbers: Sequence[int]) -> str:
    """Such as "episodes 0, 3 to 5"."""
    spans = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        spans.append(f"{first} to {rest[-1]}" if rest else str(first))
    return f"{'episodes' if len(numbers) > 1 else 'episode'} {', '.join(spans)}"


def encoder_step(paths: Sequence[Array]) -> float:
    """The spacing of positions (T, joints) in rad, if they lie on a grid; or else 0."""
    steps = []
    for readings in np.concatenate(paths).T:
        gaps = np.diff(np.unique(readings.round(7)))
        if len(gaps) >= 10:
            smallest = np.quantile(gaps, 0.1)
            step = gaps[gaps < 1.5 * smallest].mean()
            ticks = gaps[gaps < 6 * step] / step
            on_grid = np.quantile(np.abs(ticks - ticks.round()), 0.95) < 0.05
            steps.append(step if on_grid else 0.0)
    step = float(np.median(steps)) if steps else 0.0
    if not 2e-5 < step < 0.05:  # finer than that, it is the file's rounding
        return 0.0
    # LeRobot's degrees, and a model's ranges, stretch an encoder's steps a little.
    nearest = min((2 * np.pi / ticks for ticks in _TICKS), key=lambda one: abs(np.log(one / step)))
    return nearest if abs(nearest / step - 1) < 0.1 else step
