"""Demonstrations of an outside environment, and the distance of rollouts from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data import Columns, Episode
from gaingym.data.reading import read_as_stored
from gaingym.errors import InputError, UnknownNameError, unknown_name
from gaingym.measure.distance import Tally, distance, tally
from gaingym.thinning import evenly

_LEFT_OUT, _WITHIN = 20, 0.9
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Demonstrations:
    """The frames (D, k) of the observation's parts `keys`, and their length scales (k,)."""

    keys: Sequence[str]
    frames: Array
    scales: Array
    note: str

    def tally(self, episodes: Sequence[Sequence[Mapping[str, Array]]]) -> Tally:
        """The sums of distances for episodes of frames, each a dict of vectors."""
        rows = [np.hstack([frame[key] for key in self.keys]) for run in episodes for frame in run]
        episode = np.repeat(np.arange(len(episodes)), [len(run) for run in episodes])
        return tally(distance(np.array(rows), self.frames, self.scales), episode)


def read_demonstrations(
    path: Path, observed: Mapping[str, Array], stated: Sequence[str], bandwidth: Sequence[float]
) -> Demonstrations:
    """Read the columns that hold the vectors `observed`.

    Args:
        stated: the user's words, each `COLUMN` or, for a dict observation, `KEY=COLUMN`.
        bandwidth: the user's length scales, if any.
    """
    if not observed:
        raise InputError("This environment observes only images, which have no distance.")
    keys, episodes = _read(path, _namings(observed, stated))
    frames, width = np.vstack(episodes), sum(len(observed[key]) for key in keys)
    if frames.shape[1] != width:
        raise InputError(
            f"{path} has {frames.shape[1]} observed values per frame, and the environment gives "
            f"{width}. Name the observation's columns with --demo-columns."
        )
    note = f"Distance is from {len(episodes)} demonstrations, in {', '.join(keys) or 'all values'}."
    if not bandwidth:
        note += (
            " Length scales are proportional to each value's standard deviation, such that "
            f"{_WITHIN:.0%} of a left-out demonstration is within one of the others."
        )
        return Demonstrations(keys, frames, _length_scales(episodes), note)
    if len(bandwidth) not in (1, width) or not all(0 < scale < np.inf for scale in bandwidth):
        raise InputError(f"--bandwidth takes one positive number, or {width}.")
    return Demonstrations(keys, frames, np.array(bandwidth), note)


def _namings(observed: Mapping[str, Array], stated: Sequence[str]) -> list[dict[str, list[str]]]:
    """The dataset's columns for each key: as stated, or else by each common convention."""
    if stated:
        columns: dict[str, list[str]] = {}
        for key, _, column in (word.rpartition("=") for word in stated):
            if key not in observed:
                raise unknown_name("key in --demo-columns KEY=COLUMN", key, observed)
            columns.setdefault(key, []).append(column)
        return [columns]
    namings = [
        {key: [f"{prefix}/{key}".strip("/")] for key in observed}
        for prefix in ("observations", "obs", "observation")
    ]
    lerobot = {key: "state" if key in ("", "agent_pos") else key for key in observed}
    return [*namings, {key: [f"observation.{name}"] for key, name in lerobot.items()}]


def _read(path: Path, namings: list[dict[str, list[str]]]) -> tuple[list[str], list[Array]]:
    """The keys of the first naming that the dataset has, and each episode's values (T, k)."""
    errors = []
    for naming in namings:
        names = tuple(name for group in naming.values() for name in group)
        columns = Columns(positions=names, commands=("none",), time="none", keep_jumps=True)
        try:
            episodes = read_as_stored(path, columns)
        except UnknownNameError as error:
            errors.append(error)
            continue
        tables: dict = {}
        return list(naming), [_raw(episode, names, tables) for episode in episodes.demonstrations()]
    raise InputError(f"{errors[0]} Name the observation's columns with --demo-columns.")


def _raw(episode: Episode, names: Sequence[str], tables: dict) -> Array:
    """An episode's values as the file has them. Its `positions` would have angles unwrapped."""
    if (origin := episode.origin) is None:
        return episode.positions if episode.observations is None else episode.observations
    if origin.table not in tables:
        tables[origin.table] = origin.table.numbers(names).values
    return tables[origin.table][origin.nearest_rows]


def _length_scales(episodes: Sequence[Array]) -> Array:
    """(k,). A value that the demonstrations never vary is far as soon as it differs at all."""
    if len(episodes) < 3:
        raise InputError(
            f"Length scales need 3 demonstrations, and the dataset marks {len(episodes)}. Mark its "
            "episodes in a column named episode, or give --bandwidth."
        )
    frames = np.vstack(episodes)
    spread = np.maximum(frames.std(axis=0), _ROUNDING * np.maximum(1, np.abs(frames[0])))
    owner = np.repeat(np.arange(len(episodes)), [len(episode) for episode in episodes])
    gaps = []
    for index in evenly(len(episodes), _LEFT_OUT):
        others = scipy.spatial.cKDTree(frames[owner != index] / spread, balanced_tree=False)
        gaps.append(others.query(episodes[index] / spread)[0])
    if not (typical := np.quantile(np.concatenate(gaps), _WITHIN)):
        raise InputError(
            "The demonstrations are all alike, which gives no scale. Give --bandwidth."
        )
    return spread * typical
