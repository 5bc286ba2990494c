"""Where a log stops being one evenly sampled motion: gaps in time and jumps in position."""

import numpy as np
from scipy import ndimage

from gaingym.errors import InputError

JITTER = 0.35  # of a period; timestamps rounded to 0.01 s at 30 Hz are off by up to 0.2
DRIFT = 0.05  # of the rate, over a stretch of 50 frames
COMMAND_MEMORY = 12  # frames over which a command may still explain a sudden move


def sampling_period(steps: np.ndarray) -> float:
    """The period of a log from the positive `steps` between its timestamps, in their unit."""
    typical = float(np.quantile(steps, 0.5, method="lower"))
    period = float(steps[np.abs(steps / typical - 1) <= 0.5].mean())
    even = np.abs(steps / period - 1) <= JITTER
    stretches = steps[even][: even.sum() // 50 * 50].reshape(-1, 50).mean(axis=1)
    if (~even).sum() > max(3, 0.1 * len(steps)) or (np.abs(stretches / period - 1) > DRIFT).any():
        low, high = np.quantile(steps, [0.05, 0.95])
        raise InputError(
            f"The timestamps are uneven: nine steps in ten last from {low:.4g} to {high:.4g} s. "
            "Resample the log at one rate or, if only the clock is at fault, pass "
            "--time none and --control-hz."
        )
    return period


def find_jumps(positions: np.ndarray, commands: np.ndarray | None) -> np.ndarray:
    """(F - 1,) bool: whether the change from frame t to t + 1 is a jump and not motion.

    A jump dwarfs the changes around it and the joint's noise, and the commands before it do not
    account for it. Every test is a ratio, so the unit does not matter.
    """
    jumps = np.zeros(len(positions) - 1, dtype=bool)
    if len(jumps) < 7:
        return jumps
    for joint, position in enumerate(positions.T):
        change = np.diff(position)
        size = np.abs(change)
        if not size.any():
            continue
        # The third largest, so that a glitch's way out and way back do not hide each other.
        around = ndimage.rank_filter(size, -3, size=9, mode="mirror")
        resolution = size[size > 0].min()
        noise = np.median(np.abs(np.diff(change)))
        floor = max(0.03 * np.ptp(position), 5 * resolution, 6 * noise)
        sudden = size > np.maximum(3 * around, floor)
        if sudden.any() and commands is not None:
            sudden &= _unexplained(position, commands[: len(change), joint]) > 0.5 * size
        jumps |= sudden
    return jumps


def _unexplained(position: np.ndarray, command: np.ndarray) -> np.ndarray:
    """What a regression on recent commands leaves of each change: a fast servo's steps vanish."""
    change = np.diff(position)
    memory = min(COMMAND_MEMORY, len(change) // 8)
    padded = np.pad(command, (memory, 0), mode="edge")
    recent = np.lib.stride_tricks.sliding_window_view(padded, memory + 1)
    terms = np.column_stack([recent - recent.mean(), position[:-1] - position.mean()])
    weights = np.linalg.lstsq(terms, change, rcond=None)[0]
    return np.abs(change - terms @ weights)
