"""Find a log's rate from its timestamps, and split or resample it into evenly timed segments."""

from collections import Counter
from dataclasses import replace

import numpy as np
import scipy

from gaingym.data.logs.raw_rows import RawRows
from gaingym.errors import InputError

JITTER = 0.35  # of a period; timestamps rounded to 0.01 s at 30 Hz are off by up to 0.2
DRIFT = 0.05  # of the rate; windows that are off by more do not count towards the period
RESAMPLE_DRIFT = 0.1  # of the rate; windows that are off by more are resampled
WINDOW = 25  # steps
LONGEST_STEP = 4.5  # periods; the motion across a longer step is unknown
RATE_TOLERANCE = 0.02  # two rates that differ by less are the same
_MAX_RATE_RATIO = 10  # no real loop is further than this from its nominal rate
NOTES = {  # each with the noun that it counts
    "repeated": ("Dropped {} repeating the previous row, including its timestamp.", "row"),
    "coarse": ("Took {} as even, since the clock ticks too coarsely to time steps.", "step"),
    "gap": ("Split at {} where the timestamps skip or start again.", "place"),
    "resampled": ("Resampled {} in which the loop ran off its rate.", "step"),
}


def evenly_sampled(
    segments: list[RawRows],
    *,
    stated_hz: float | None,
    nominal_hz: float | None,
    unit_known: bool,
    marks_episodes: bool,
    counts: Counter[str],
) -> tuple[list[RawRows], float | None]:
    """The segments, split and resampled until each is evenly timed, and their rate in Hz.

    Args:
        stated_hz: the rate that the user gave, with which the timestamps must agree.
        nominal_hz: the rate in the file's metadata, which a real loop may not have kept.
        unit_known: whether the user or the header states the unit of the timestamps.
        marks_episodes: whether the source marks episodes. If not, one late row splits a segment.
    """
    segments = [_without_clock_rounding(segment, counts) for segment in segments]
    segments = [_without_repeats(segment, counts) for segment in segments]
    segment_steps = [np.diff(segment.times) for segment in segments if segment.times is not None]
    if len(segment_steps) < len(segments) or not any(steps.size for steps in segment_steps):
        return segments, stated_hz or nominal_hz
    all_steps = np.concatenate(segment_steps)
    if (all_steps < 0).mean() >= 0.5:
        raise InputError("The timestamps run backwards. Sort the rows by time, oldest first.")
    period = _period(all_steps[all_steps > 0])
    rate = _rate(period, stated_hz, nominal_hz, unit_known)
    parts = []
    for segment, steps in zip(segments, segment_steps, strict=True):
        uneven = np.abs(steps / period - 1) > JITTER
        breaks = (steps < 0) | (steps > LONGEST_STEP * period)
        if not marks_episodes and uneven.any():
            # Three uneven steps in a row are a slow loop, which is resampled instead.
            breaks |= uneven & ~scipy.ndimage.binary_opening(uneven, np.ones(3))
        parts += [_resampled(part, period, counts) for part in segment.split(breaks)]
    counts["gap"] += len(parts) - len(segments)
    return parts, rate


def _rate(
    period: float, stated_hz: float | None, nominal_hz: float | None, unit_known: bool
) -> float:
    """Reconcile the measured period with the user's rate or the metadata's."""
    if stated_hz is None and nominal_hz is not None:
        ratio = period * nominal_hz
        agrees = abs(ratio - 1) <= RATE_TOLERANCE
        # Timestamps in another unit, or frame counts, are refused below.
        not_seconds = period == 1 or not 1 / _MAX_RATE_RATIO < ratio < _MAX_RATE_RATIO
        if agrees or not_seconds:
            stated_hz = nominal_hz
    if stated_hz is None:
        if period >= 1 and not unit_known:
            raise InputError(
                f"The timestamps are {period:.6g} apart, which is unlikely to be seconds. Pass "
                "--time-unit, or --time none and --control-hz if they count frames."
            )
        return float(f"{1 / period:.6g}")
    if abs(period * stated_hz - 1) > RATE_TOLERANCE:
        raise InputError(
            f"The timestamps give {1 / period:.6g} Hz, not the stated {stated_hz:g} Hz. Pass "
            "--time-unit if they are not seconds, or --time none to ignore them."
        )
    return stated_hz


def _period(steps: np.ndarray) -> float:
    """The loop's usual period, from the positive `steps` between timestamps, in their unit."""
    median = float(np.quantile(steps, 0.5, method="lower"))
    period = float(steps[np.abs(steps / median - 1) <= 0.5].mean())
    for _ in range(2):  # in the second pass, a slow window no longer biases the mean
        on_rate = ~_off_rate(steps / period, DRIFT)
        if on_rate.any():
            period = float(steps[on_rate].mean())
    if (~on_rate).sum() > max(3, len(steps) / 3):
        low, high = np.quantile(steps, [0.05, 0.95])
        raise InputError(
            f"The timestamps are uneven: 90 % of the steps last from {low:.4g} to {high:.4g} s. "
            "Resample the log at one rate or, if only the clock is at fault, pass "
            "--time none and --control-hz."
        )
    return period


def _off_rate(steps: np.ndarray, tolerance: float) -> np.ndarray:
    """Which `steps`, in periods, are off the rate: individually, or on average over a window."""
    uneven = np.abs(steps - 1) > JITTER
    if len(steps) < WINDOW:
        return uneven
    # Two passes make a triangular window, which jitter affects far less than a flat one.
    drift = np.where(uneven, 0, steps - 1)
    for _ in range(2):
        drift = scipy.ndimage.uniform_filter1d(drift, WINDOW, mode="constant")
    return uneven | (np.abs(drift) > tolerance)


def _resampled(segment: RawRows, period: float, counts: Counter[str]) -> RawRows:
    """Replace the steps that are off the rate by even ones, interpolating the positions."""
    old_times = segment.times
    assert old_times is not None
    off_rate = _off_rate(np.diff(old_times) / period, RESAMPLE_DRIFT)
    if not off_rate.any():
        return segment
    counts["resampled"] += int(off_rate.sum())
    windows = np.flatnonzero(np.diff(off_rate, prepend=False, append=False)).reshape(-1, 2)
    parts, done = [], 0
    for start, stop in windows:
        steps = max(1, round((old_times[stop] - old_times[start]) / period))
        even_times = np.linspace(old_times[start], old_times[stop], steps, endpoint=False)
        parts += [old_times[done:start], even_times]
        done = stop
    times = np.concatenate([*parts, old_times[done:]])
    positions = np.column_stack([np.interp(times, old_times, q) for q in segment.positions.T])
    commands = segment.commands
    if commands is not None:
        # The command in force halfway through each new step.
        halfway = np.append((times[:-1] + times[1:]) / 2, times[-1])
        rows = np.searchsorted(old_times, halfway, side="right") - 1
        commands = commands[rows[rows < len(commands)]]
    frames = np.interp(times, old_times, np.arange(len(old_times)))
    return RawRows(positions, commands, times, segment.origin.at(frames))


def _without_clock_rounding(segment: RawRows, counts: Counter[str]) -> RawRows:
    """Restore even timestamps to an even loop under a coarse clock, such as Windows's 64 Hz.

    Such a clock gives steps of just two lengths, which differ by one tick.
    """
    if segment.times is None or len(segment.times) < WINDOW:
        return segment
    steps = np.diff(segment.times)
    tick, is_long = np.ptp(steps), steps > steps.mean()
    # Rows that share a timestamp may belong to different joints, and remain an error.
    if not (0 < steps.min() * (1 + JITTER) < steps.max() and 0.05 < is_long.mean() < 0.95):
        return segment
    if (np.minimum(steps - steps.min(), steps.max() - steps) > 0.1 * tick).any():
        return segment
    even_times = np.linspace(segment.times[0], segment.times[-1], len(segment.times))
    if np.ptp(segment.times - even_times) > 2 * tick:
        return segment
    # Lost rows could give the same timestamps, but then the joints move farther in the long steps.
    motion = np.abs(np.diff(segment.positions, axis=0)).sum(axis=1)
    if motion[is_long].mean() >= 1.15 * motion[~is_long].mean():
        return segment
    counts["coarse"] += len(steps)
    return replace(segment, times=even_times)


def _without_repeats(segment: RawRows, counts: Counter[str]) -> RawRows:
    if segment.times is None:
        return segment
    repeated = np.diff(segment.times) == 0
    if not repeated.any():
        return segment
    conflicting = repeated & np.diff(segment.positions, axis=0).any(axis=1)
    if conflicting.any():
        raise InputError(
            f"The timestamp {segment.times[conflicting.argmax()]:.10g} s is repeated with "
            "different positions. If the rows are evenly spaced, pass --time none and --control-hz."
        )
    counts["repeated"] += int(repeated.sum())
    # The later of two rows holds the command that stayed in force.
    return segment[np.append(~repeated, True)]
