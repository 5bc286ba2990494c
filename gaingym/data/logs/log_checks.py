"""The checks that a log of targets and positions must pass before a servo is fitted to it.

They need no model, and work in any unit. `identify`, `twin` and `retarget` share them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.data.logs.grippers import is_gripper
from gaingym.errors import InputError
from gaingym.text import counted

Run = tuple[Array, Array]
"""One episode's targets and positions, of the same shape: (T, joints), or (T,) for one joint."""

IDLE = "idle"
"""The only kind of fault that leaves the rest of a log usable."""
DRIVER_CLIP = (
    "That limit may be the servo's, or a clip in the driver, such as LeRobot's "
    "max_relative_target: the log has the target before the clip, so it cannot tell."
)
_LONGEST_LAG = 0.6  # s
_MOST_FRAMES = 20_000
_MOVES = 0.1  # of the usual spread of a target
_OTHER_UNIT = 6.0  # ratio of amplitudes; a resonance or a load changes it less
_DEAD = 0.03  # of the target's spread
_FEWEST_MOVES = 20  # frames, for one episode to show that it is a copy
_SLOWER = 1.3  # ratio of lags
_TICKS = (1024, 2048, 4096, 8192, 16384, 32768)  # per turn, of common encoders


@dataclass(frozen=True)
class Fault:
    """Why a joint's log cannot identify its servo. `kind` is one of `identify`'s findings."""

    kind: str
    message: str


def target_runs(log: Episodes) -> list[Run]:
    """Each episode's targets and positions, for the joints that have commands."""
    log = log.commanded or log
    if log.metadata.action_mode in ("velocity", "tip"):
        kind = "velocities" if log.metadata.action_mode == "velocity" else "end-effector steps"
        raise InputError(f"These commands are {kind}, and a servo is fitted to position targets.")
    if any(episode.commands is None for episode in log):
        cause = "The log has no joint targets. Name a column for each joint with --commands."
        raise InputError(" ".join([cause, *log.notes]))
    return [(log.targets(e), e.positions[: e.steps].astype(float)) for e in log]


def joint_faults(
    numbered: Mapping[int, Run], names: Sequence[str], rate: float
) -> dict[int, Fault]:
    """The fault of each joint, by column, whose position clearly does not follow its target.

    `numbered` maps episode numbers to episodes.
    """
    max_lag = min(round(_LONGEST_LAG * rate), max(len(q) for _, q in numbered.values()) // 4)
    numbers = np.array([number for number, (_, q) in numbered.items() if len(q) > max_lag + 3])
    runs = [numbered[number] for number in numbers]
    if not runs:
        return {}
    # Standard deviations within each episode, (episodes, joints).
    target_spreads = np.array([u.std(axis=0) for u, _ in runs])
    position_spreads = np.array([q.std(axis=0) for _, q in runs])
    lags = np.unique(np.linspace(0, max_lag, 13).round().astype(int))
    correlations = np.array([_correlations(runs, lag) for lag in lags])
    highest, lowest = correlations.max(axis=0), correlations.min(axis=0)
    # A gripper often has a unit of its own.
    working = [j for j, name in enumerate(names) if highest[j, j] > 0.7 and not is_gripper(name)]
    usual_spread = 0.0
    if working:
        usual_spread = np.quantile(target_spreads.mean(axis=0)[working], 0.5, method="lower")
    long_enough = np.array([len(q) >= _FEWEST_MOVES for _, q in runs])
    faults = {}
    for joint, name in enumerate(names):
        target_spread, position_spread = target_spreads[:, joint], position_spreads[:, joint]
        correlation, best_match = highest[joint, joint], int(highest[joint].argmax())
        ratio = position_spread.sum() / max(target_spread.sum(), 1e-300)
        least_spread = max(_MOVES * usual_spread, 0.3 * target_spread.max())
        target_moves = long_enough & (target_spread > least_spread)
        frozen = target_moves & (position_spread < _DEAD * target_spread)
        other_scale = ratio > _OTHER_UNIT or (ratio < 1 / _OTHER_UNIT and target_moves.any())
        opposed = lowest[joint, joint] < min(-0.9, -correlation - 0.3)
        lead = f"{name} does not follow its target: it moves"
        joint_runs = [(u[:, joint], q[:, joint]) for u, q in runs]
        if copied := _copied_commands(joint_runs, numbers, max_lag):
            faults[joint] = copied
        elif correlation > 0.9 and other_scale:
            cause = "so the two are in different units, or --action-mode is wrong"
            faults[joint] = Fault("other unit", f"{lead} {ratio:.3g} times as far, {cause}.")
        elif frozen.any():
            where = ""
            if not frozen[target_moves].all():
                where = f" in {_describe_episodes(numbers[frozen].tolist())}"
            faults[joint] = Fault(
                "dead",
                f"{name} does not move{where}, so it does not follow its target. Its motor may be "
                "off or unplugged, or its sensor frozen.",
            )
        elif correlation < 0.7 and position_spread.max() < _DEAD * usual_spread:
            faults[joint] = Fault(IDLE, "The joint hardly moves in this log.")
        elif correlation < 0.5 and highest[joint, best_match] > 0.9:
            cause = "so positions and targets have their joints in another order"
            message = f"{name} follows the targets of {names[best_match]}, {cause}."
            faults[joint] = Fault("swapped", message)
        elif opposed and target_spread.max() > _MOVES * usual_spread:
            cause = "so one of the two has the wrong sign"
            faults[joint] = Fault("reversed", f"{lead} {-ratio:.1g} times as far, {cause}.")
    return faults


def _correlations(runs: Sequence[Run], lag: int) -> Array:
    """Correlate each position (rows) with each target `lag` frames earlier (columns)."""
    stride = 1 + sum(len(q) for _, q in runs) // _MOST_FRAMES
    targets = np.concatenate([u[: len(u) - lag : stride] for u, _ in runs])
    positions = np.concatenate([q[lag::stride] for _, q in runs])
    return _standardised(positions).T @ _standardised(targets) / len(targets)


def _standardised(values: Array) -> Array:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)


def _copied_commands(runs: Sequence[Run], numbers: Array, max_lag: int) -> Fault | None:
    """A fault if target[t] equals position[t + k] in 90 % of the moving frames of any episode."""
    targets = np.concatenate([u for u, _ in runs])
    positions = np.concatenate([q for _, q in runs])
    episode_of_row = np.repeat(np.arange(len(runs)), [len(q) for _, q in runs])
    rounding = 2e-7 * np.abs(positions).max()  # one of the two may have passed through float32
    target_decimal, position_decimal = _last_decimal(targets), _last_decimal(positions)
    if target_decimal != position_decimal:
        rounding += 0.5 * max(target_decimal, position_decimal)
    rows = np.arange(3, len(positions) - max_lag, 1 + len(positions) // (10 * _MOST_FRAMES))
    rows = rows[episode_of_row[rows - 3] == episode_of_row[rows + max_lag]]
    for shift in sorted(range(-2, max_lag + 1), key=abs):
        move = np.abs(positions[rows + shift] - positions[rows + shift - 1])
        equal = np.abs(targets[rows] - positions[rows + shift]) <= 1e-3 * move + rounding
        moving = move > 30 * rounding
        moves = np.bincount(episode_of_row[rows], moving, len(runs))
        copies = np.bincount(episode_of_row[rows], moving & equal, len(runs))
        everywhere = moves.any() and copies.sum() >= 0.9 * moves.sum()
        episodes = numbers[(moves >= _FEWEST_MOVES) & (copies >= 0.9 * moves)].tolist()
        if everywhere or episodes:
            subject = "The commands"
            if not everywhere:
                subject = f"In {_describe_episodes(episodes)} the commands"
            return Fault(
                "copied",
                f"{subject} are a copy of {_describe_shift(shift)}, so they say nothing about the "
                "servo. Log the targets that were sent to it, and name them with --commands.",
            )
    return None


def _describe_shift(shift: int) -> str:
    if shift == 0:
        return "the positions"
    if shift == 1:
        return "the next frame's positions"
    return f"the positions {counted(abs(shift), 'frame')} {'later' if shift > 0 else 'earlier'}"


def _last_decimal(values: Array) -> float:
    """The decimal place, such as 0.001, to which the values were rounded; or 0."""
    places = 10.0 ** -np.arange(1, 8)[:, None]
    steps = values[:: 1 + len(values) // 500] / places
    return float(places[(np.abs(steps - steps.round()) < 1e-4).all(axis=1)].max(initial=0))


def offsets(runs: Sequence[Run], least: float | None = None) -> Array:
    """Position minus target (joints,), where that is steady and above `least`; otherwise 0.

    By default `least` is a quarter of the usual spread of a target.
    """
    parts = [gaps_and_terms(run) for run in runs if len(run[1]) > 10]
    joint_offsets = np.zeros(runs[0][1].shape[1])
    if not parts:
        return joint_offsets
    gaps, terms = (np.concatenate(side) for side in zip(*parts, strict=True))
    targets = np.concatenate([u[2:-3] for u, _ in runs if len(u) > 10])
    motion = np.median(targets.std(axis=0))
    for joint, (gap, target) in enumerate(zip(gaps.T, targets.T, strict=True)):
        moves = target.std() > _MOVES * motion
        centred = target - target.mean() if moves else np.zeros(len(target))
        regressors = np.column_stack([centred, terms[:, joint]])
        shortfall, *weights = np.linalg.lstsq(regressors, gap, rcond=None)[0]
        spread = np.std(gap - terms[:, joint] @ weights)
        # A joint that makes only part of each move is far from a target that is far from 0.
        explained = abs(shortfall * target.mean())
        # If the joint moves only one way, friction and the constant can cancel at any size.
        seen = gap.min() - spread <= weights[-1] <= gap.max() + spread
        if seen and abs(weights[-1]) > max(least or 0.25 * motion, 2 * spread, 2 * explained):
            joint_offsets[joint] = -weights[-1]
    return joint_offsets


def describe_offset(name: str, size: str) -> str:
    """The message for a joint whose position is offset from its target by `size`."""
    return (
        f"{name} stands {size} from its target throughout. The likely cause is the calibration, "
        "such as a leader calibrated differently from its follower."
    )


def gaps_and_terms(run: Run) -> tuple[Array, Array]:
    """Target minus position (T, n), and its regressors (T, n, 4).

    These are the velocity, its sign, the acceleration and a constant.
    """
    targets, positions = run
    speed = np.diff(positions, axis=0)
    speed = scipy.ndimage.uniform_filter1d(speed, 5, axis=0)[2:-2]
    gap = scipy.ndimage.uniform_filter1d((targets - positions)[:-1], 5, axis=0)[2:-2]
    direction = np.tanh(10 * speed / (speed.std(axis=0) + 1e-300))
    return gap, np.stack([speed, direction, np.gradient(speed, axis=0), np.ones_like(gap)], axis=-1)


def slow_loop(runs: Mapping[int, Run], rate: float) -> Fault | None:
    """A fault if, in some episodes, every joint trails its target by far fewer frames."""
    lags = {number: _trailing_frames(run) for number, run in runs.items() if len(run[1]) > 30}
    lags = {number: row for number, row in lags.items() if np.isfinite(row).sum() >= 2}
    if len(lags) < 2:
        return None
    log_lags = np.ma.log(np.ma.masked_invalid(list(lags.values())))  # (episodes, joints)
    levels = np.ma.median(log_lags - np.ma.median(log_lags, axis=0), axis=1)
    # Split the episodes into two groups at the largest gap between their levels.
    order = np.argsort(levels)
    split = int(np.diff(levels[order]).argmax()) + 1
    short, long = order[:split], order[split:]
    ratios = np.exp((log_lags[short].mean(axis=0) - log_lags[long].mean(axis=0)).compressed())
    separated = levels[long[0]] - levels[short[-1]] > np.log(_SLOWER)
    if not separated or len(ratios) < 2 or ratios.max() > _SLOWER * ratios.min():
        return None
    slow = sorted(np.array(list(lags))[short].tolist())
    ratio = np.median(ratios)
    others = " ".join(str(number) for number in runs if number not in slow)
    return Fault(
        "slow loop",
        f"In {_describe_episodes(slow)}, every joint trails its target by {ratio:.2f} times as "
        f"many frames as in the others. So the loop probably ran slow there, at about "
        f"{rate * ratio:.0f} Hz, unless the gains were higher. Timestamps that count "
        f"frames do not show that. The other episodes are {others}.",
    )


def _trailing_frames(run: Run) -> Array:
    """By how many frames (joints,) each joint trails; NaN unless that explains its motion."""
    gaps, terms = gaps_and_terms(run)
    frames = np.full(gaps.shape[1], np.nan)
    for joint, gap in enumerate(gaps.T):
        weights = np.linalg.lstsq(terms[:, joint], gap, rcond=None)[0]
        residual = gap - weights[0] * terms[:, joint, 0]
        if residual.var() < 0.2 * gap.var() and weights[0] > 1:
            frames[joint] = weights[0] - 0.5  # the hold's half frame
    return frames


def _describe_episodes(numbers: Sequence[int]) -> str:
    """A phrase such as "episodes 0, 3 to 5"."""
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
    if not 2e-5 < step < 0.05:  # a finer grid is the file's rounding
        return 0.0
    # LeRobot's degrees, and a model's ranges, stretch an encoder's steps a little.
    nearest = min(
        (2 * np.pi / ticks for ticks in _TICKS), key=lambda size: abs(np.log(size / step))
    )
    return nearest if abs(nearest / step - 1) < 0.1 else step
