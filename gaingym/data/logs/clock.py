"""From a log's timestamps to one rate, and to stretches that are even at that rate."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage

from gaingym.data.logs.rows import Rows
from gaingym.errors import InputError

JITTER = 0.35  # of a period; timestamps rounded to 0.01 s at 30 Hz are off by up to 0.2
DRIFT = 0.05  # of the rate, over a stretch
SLOWED = 0.1  # a stretch that is off by more than this is resampled
STRETCH = 25  # steps
LONGEST_STEP = 4.5  # periods; nothing is known of the motion across a longer one
SAME_RATE = 0.02
_FARTHEST = 10  # times the nominal rate
NOTES = {
    "repeated": "Dropped {} row(s) that repeat the row before, timestamp and all.",
    "coarse": "Took {} step(s) as even, since the clock ticks too coarsely to time them.",
    "gap": "Split at {} place(s) where the timestamps skip or start again.",
    "resampled": "Resampled {} step(s) in which the loop ran off its rate.",
}


def even_in_time(
    runs: list[Rows],
    stated_hz: float | None,
    nominal_hz: float | None,
    unit_known: bool,
    marked: bool,
    counts: Counter[str],
) -> tuple[list[Rows], float | None]:
    """The runs, split and resampled until each is even, and their rate in Hz.

    Args:
        stated_hz: the user's word, with which the timestamps must agree.
        nominal_hz: the rate in the file's metadata, which a real loop may not have kept.
        marked: whether the source marks its episodes. If not, a lone late row splits a run.
    """
    runs = [_without_repeats(_without_ticks(run, counts), counts) for run in runs]
    steps = [np.diff(run.times) for run in runs if run.times is not None]
    if len(steps) < len(runs) or not any(step.size for step in steps):
        return runs, stated_hz or nominal_hz
    every = np.concatenate(steps)
    if (every < 0).mean() >= 0.5:
        raise InputError("The timestamps run backwards. Sort the rows by time, oldest first.")
    period = _period(every[every > 0])
    if stated_hz is None and nominal_hz is not None:
        off = period * nominal_hz
        # Further off than any loop, they are more likely in another unit, or count frames.
        if abs(off - 1) <= SAME_RATE or not 1 / _FARTHEST < off < _FARTHEST or period == 1:
            stated_hz = nominal_hz
    if stated_hz is None and period >= 1 and not unit_known:
        raise InputError(
            f"The timestamps are {period:.6g} apart, which is unlikely to be seconds. Pass "
            "--time-unit, or --time none and --control-hz if they count frames."
        )
    if stated_hz is not None and abs(period * stated_hz - 1) > SAME_RATE:
        raise InputError(
            f"The timestamps give {1 / period:.6g} Hz, not the stated {stated_hz:g} Hz. Pass "
            "--time-unit if they are not seconds, or --time none to ignore them."
        )
    pieces = []
    for run, step in zip(runs, steps, strict=True):
        uneven = np.abs(step / period - 1) > JITTER
        breaks = (step < 0) | (step > LONGEST_STEP * period)
        if not marked and uneven.any():
            breaks |= uneven & ~ndimage.binary_opening(uneven, np.ones(3))
        pieces += [_resampled(piece, period, counts) for piece in run.split(breaks)]
    counts["gap"] += len(pieces) - len(runs)
    return pieces, stated_hz or float(f"{1 / period:.6g}")


def _period(steps: np.ndarray) -> float:
    """The loop's usual period, from the positive `steps` between timestamps, in their unit."""
    typical = float(np.quantile(steps, 0.5, method="lower"))
    period = float(steps[np.abs(steps / typical - 1) <= 0.5].mean())
    for _ in range(2):  # the second time, a slow stretch no longer pulls on the mean
        usual = ~_off(steps / period, DRIFT)
        period = float(steps[usual].mean()) if usual.any() else period
    if (~usual).sum() > max(3, len(steps) / 3):
        low, high = np.quantile(steps, [0.05, 0.95])
        raise InputError(
            f"The timestamps are uneven: nine steps in ten last from {low:.4g} to {high:.4g} s. "
            "Resample the log at one rate or, if only the clock is at fault, pass "
            "--time none and --control-hz."
        )
    return period


def _off(steps: np.ndarray, tolerance: float) -> np.ndarray:
    """Which `steps`, in periods, are off the rate: alone, or on average with those around them."""
    uneven = np.abs(steps - 1) > JITTER
    if len(steps) < STRETCH:
        return uneven
    # A triangular window, which jitter moves far less than a flat one.
    drift = np.where(uneven, 0, steps - 1)
    for _ in range(2):
        drift = ndimage.uniform_filter1d(drift, STRETCH, mode="constant")
    return uneven | (np.abs(drift) > tolerance)


def _resampled(run: Rows, period: float, counts: Counter[str]) -> Rows:
    """Stretches off the rate get evenly spaced rows, with positions interpolated between."""
    assert run.times is not None
    off = _off(np.diff(run.times) / period, SLOWED)
    if not off.any():
        return run
    counts["resampled"] += int(off.sum())
    parts, done = [], 0
    for start, stop in np.flatnonzero(np.diff(off, prepend=False, append=False)).reshape(-1, 2):
        steps = max(1, round((run.times[stop] - run.times[start]) / period))
        even = np.linspace(run.times[start], run.times[stop], steps, endpoint=False)
        parts += [run.times[done:start], even]
        done = stop
    times = np.concatenate([*parts, run.times[done:]])
    positions = np.column_stack([np.interp(times, run.times, one) for one in run.positions.T])
    commands = run.commands
    if commands is not None:
        # The command in force halfway through each new step.
        halfway = np.append((times[:-1] + times[1:]) / 2, times[-1])
        rows = np.searchsorted(run.times, halfway, side="right") - 1
        commands = commands[rows[rows < len(commands)]]
    frames = np.interp(times, run.times, np.arange(len(run.times)))
    return Rows(positions, commands, times, run.origin.at(frames))


def _without_ticks(run: Rows, counts: Counter[str]) -> Rows:
    """Even timestamps for an even loop under a coarse clock, such as Windows's of 64 Hz."""
    if run.times is None or len(run.times) < STRETCH:
        return run
    steps = np.diff(run.times)
    tick, long = np.ptp(steps), steps > steps.mean()
    # Rows that share a timestamp may be those of different joints, and stay an error.
    if not (0 < steps.min() * (1 + JITTER) < steps.max() and 0.05 < long.mean() < 0.95):
        return run
    even = np.linspace(run.times[0], run.times[-1], len(run.times))
    # Lost rows could give the same timestamps, but then the joints move farther in the long steps.
    moved = np.abs(np.diff(run.positions, axis=0)).sum(axis=1)
    if np.ptp(run.times - even) > 2 * tick or moved[long].mean() >= 1.15 * moved[~long].mean():
        return run
    if (np.minimum(steps - steps.min(), steps.max() - steps) > 0.1 * tick).any():
        return run
    counts["coarse"] += len(steps)
    return replace(run, times=even)


def _without_repeats(run: Rows, counts: Counter[str]) -> Rows:
    if run.times is None or not (repeated := np.diff(run.times) == 0).any():
        return run
    differs = repeated & np.diff(run.positions, axis=0).any(axis=1)
    if differs.any():
        raise InputError(
            f"The timestamp {run.times[differs.argmax()]:.10g} s is repeated with different "
            "positions. If the rows are evenly spaced, pass --time none and --control-hz."
        )
    counts["repeated"] += int(repeated.sum())
    # The later of two rows holds the command that stayed in force.
    return run[np.append(~repeated, True)]
