"""Handle a log's empty cells: hold columns that are logged less often, and drop other gaps."""

from collections import Counter
from dataclasses import replace

import numpy as np

from gaingym.data.logs.raw_rows import RawRows

NOTES = {
    "held": ("Held the last value in {} of columns that are logged less often.", "empty cell"),
    "missing": ("Dropped {} with a missing value, and split the episode there.", "row"),
}


def complete_segments(
    rows: RawRows, episode_ends: np.ndarray, counts: Counter[str]
) -> list[RawRows]:
    """Split `rows` into segments with no missing value, and at `episode_ends` (rows - 1,)."""
    if _is_complete(rows).all():
        return rows.split(episode_ends)
    has_position = np.isfinite(rows.positions).any(axis=1)
    # A merged log gives each target a row of its own. The timestamps then show the real gaps.
    is_merged = rows.times is not None and _is_sparse(has_position[:, None]).item()
    slow_sensors = _is_sparse(np.isfinite(rows.positions[has_position]))
    slow_commands = None if rows.commands is None else _is_sparse(np.isfinite(rows.commands))
    segments = []
    for episode in rows.split(episode_ends):
        if episode.commands is not None and slow_commands is not None:
            episode = replace(episode, commands=_held(episode.commands, slow_commands, counts))
        if is_merged:
            episode = episode[np.isfinite(episode.positions).any(axis=1)]
        episode = replace(episode, positions=_held(episode.positions, slow_sensors, counts))
        complete = _is_complete(episode)
        counts["missing"] += int((~complete).sum())
        if complete.any():
            # Complete and incomplete parts alternate.
            parts = episode.split(complete[1:] != complete[:-1])
            segments += parts[::2] if complete[0] else parts[1::2]
    return segments


def _is_complete(rows: RawRows) -> np.ndarray:
    """(rows,): whether each row has all of its values."""
    complete = np.isfinite(rows.positions).all(axis=1)
    if rows.commands is not None:
        complete[: len(rows.commands)] &= np.isfinite(rows.commands).all(axis=1)
    if rows.times is not None:
        complete &= np.isfinite(rows.times)
    return complete


def _is_sparse(present: np.ndarray) -> np.ndarray:
    """(columns,): whether a column has regular gaps, as opposed to an occasional lost value."""
    gaps = (present[:-1] & ~present[1:]).sum(axis=0)
    return (gaps >= 2) & (gaps >= 0.1 * present.sum(axis=0))


def _held(values: np.ndarray, sparse: np.ndarray, counts: Counter[str]) -> np.ndarray:
    """Forward-fill the `sparse` columns."""
    if not sparse.any():
        return values
    import pandas as pd

    filled = np.where(sparse, pd.DataFrame(values).ffill(), values)
    counts["held"] += int(np.isnan(values).sum() - np.isnan(filled).sum())
    return filled
