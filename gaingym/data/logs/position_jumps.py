"""Find jumps in position, which separate the episodes of a log that does not mark them."""

import numpy as np
import scipy

COMMAND_MEMORY = 12  # frames over which a command may still explain a sudden move
LONGEST_HOLD = 50  # frames between the readings of a slow sensor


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
        resolution = size[size > 0].min()
        noise = np.median(np.abs(np.diff(change)))
        floor = max(0.03 * np.ptp(position), 5 * resolution, 6 * noise)
        sudden = (size > floor) & _stands_out(size)
        if sudden.any() and commands is not None:
            sudden &= _unexplained(position, commands[: len(change), joint]) > 0.5 * size
        jumps |= sudden
    return jumps


def _stands_out(size: np.ndarray) -> np.ndarray:
    """Which changes dwarf those around them. For a slow sensor, only its updates count."""
    moved = np.flatnonzero(size)
    holds = np.diff(moved, prepend=-1)
    sudden = _dwarfs(size)
    if len(moved) >= 9 and 1 < np.median(holds) <= LONGEST_HOLD:
        # A long rest before a jump does not make it a slow move.
        sudden[moved] &= _dwarfs(size[moved] / np.minimum(holds, 3 * np.median(holds)))
    return sudden


def _dwarfs(size: np.ndarray) -> np.ndarray:
    # The third largest, so that the two edges of a spike do not hide each other.
    return size > 3 * scipy.ndimage.rank_filter(size, -3, size=9, mode="mirror")


def _unexplained(position: np.ndarray, command: np.ndarray) -> np.ndarray:
    """The residual of each change, regressed on recent commands. A servo's steps leave none."""
    change = np.diff(position)
    memory = min(COMMAND_MEMORY, len(change) // 8)
    padded = np.pad(command, (memory, 0), mode="edge")
    recent = np.lib.stride_tricks.sliding_window_view(padded, memory + 1)
    terms = np.column_stack([recent - recent.mean(), position[:-1] - position.mean()])
    weights = np.linalg.lstsq(terms, change, rcond=None)[0]
    return np.abs(change - terms @ weights)
