"""Write episodes as a dataset that other tools can open."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from gaingym.checks import choice
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import check_destination, has_fixed_layout
from gaingym.data.formats import WriteOptions, all_formats
from gaingym.data.origin import EXTRA, like, other_arrays
from gaingym.data.sidecar import write_sidecar
from gaingym.data.source_table import RECOVERY
from gaingym.errors import InputError
from gaingym.output import record_files, replacing

_WRITERS = {name: format.write for name, format in all_formats().items() if format.write}

# The choices of `--format`, which a type checker cannot know.
if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[tuple(_WRITERS)]


def format_like(source: Path) -> Format:
    """The format for a dataset that is made from `source`: its own, if that can be written."""
    own = [name for name in _WRITERS if all_formats()[name].is_dataset_folder(source)]
    return own[0] if own else "minari"


def write(
    episodes: Episodes,
    path: str | os.PathLike[str],
    format: Format = "minari",
    *,
    arm: str | None = None,
    task: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the folder `path`, either completely or not at all.

    Args:
        format: a format that has a writer, such as "minari" or "lerobot" (v3.0).
        arm, task: for Minari, the arm's MJCF file and the task's `module:Class`, if they are not
            built in.
        overwrite: replace a dataset that gaingym wrote there. Nothing else is ever replaced.
    """
    options = WriteOptions(Path(path).resolve().name, arm, task)
    with _dataset_folder(Path(path), format, overwrite) as folder:
        _fill(folder, episodes, format, options)
        if not has_fixed_layout(folder):
            record_files(folder)


def rewrite(
    old: Episodes, new: Episodes, path: Path, format: Format, *, overwrite: bool = False
) -> list[str]:
    """Write `new`, which is the log `old` with other commands, keeping the log's other contents.

    Returns notes on anything that could not be kept.
    """
    output_format = all_formats()[choice("format", format, _WRITERS)]
    if output_format.copy is not None and output_format.is_source_of(new):
        with _dataset_folder(path, format, overwrite) as folder:
            notes = output_format.copy(old, new, folder)
            record_files(folder)
        return notes
    new, notes = _with_source_arrays(new)
    write(new, path, format, overwrite=overwrite)
    return notes


def write_extended(
    episodes: Episodes,
    path: Path,
    format: Format,
    options: WriteOptions,
    beside: Mapping[str, bytes],
    *,
    overwrite: bool = False,
) -> list[str]:
    """Write demonstrations with their recoveries, keeping their source's other contents.

    `beside` has other files for the folder. Returns notes on anything that could not be kept.
    """
    output_format = all_formats()[choice("format", format, _WRITERS)]
    with _dataset_folder(path, format, overwrite) as folder:
        if output_format.extend is not None and output_format.is_source_of(episodes):
            notes = output_format.extend(episodes, folder, options)
        else:
            episodes, notes = _with_source_arrays(episodes)
            _fill(folder, episodes, format, options)
        for name, content in beside.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        record_files(folder)
    return notes


@contextmanager
def _dataset_folder(path: Path, format: Format, overwrite: bool) -> Iterator[Path]:
    """An empty folder that becomes `path` if the block finishes."""
    with (
        all_formats()[choice("format", format, _WRITERS)].requiring_libraries(f"Writing {format}"),
        replacing(path, partial(check_destination, path, overwrite=overwrite)) as folder,
    ):
        yield folder


def _fill(folder: Path, episodes: Episodes, format: Format, options: WriteOptions) -> None:
    if any(episode.commands is None or not episode.steps for episode in episodes):
        raise InputError("Every episode of a dataset needs a command for every joint.")
    if any(episode.recovery for episode in episodes):
        episodes = replace(episodes, episodes=[_marked(episode) for episode in episodes])
    _WRITERS[format](episodes, folder, options)
    write_sidecar(folder, episodes)


def _marked(episode: Episode) -> Episode:
    marks = np.full(len(episode.positions), episode.recovery)
    return replace(episode, extras={**episode.extras, RECOVERY: marks})


def _with_source_arrays(log: Episodes) -> tuple[Episodes, list[str]]:
    """The log with the images and other arrays of its source, and notes on what was left out."""
    origins = {e.origin.table: e.origin for e in log if e.origin is not None}
    from_lerobot = any(table.lerobot is not None for table in origins)
    arrays, left_out = {}, set()
    for table, origin in origins.items():
        arrays[table], unusable = other_arrays(origin)
        left_out.update(unusable)
    episodes = []
    for episode in log:
        if episode.origin is not None:
            rows = episode.origin.nearest_rows
            extras = {}
            for name, values in arrays[episode.origin.table].items():
                values = values[rows.clip(max=len(values) - 1)]
                if episode.recovery and name in episode.extras:
                    values = like(episode.extras[name], values)
                extras[EXTRA + name.replace("/", ".")] = values
            images = {} if from_lerobot else episode.origin.images()
            episode = replace(episode, extras=extras, images=images)
        episodes.append(episode)
    inconsistent = _inconsistent_arrays(episodes)
    episodes = [_without_arrays(episode, inconsistent) for episode in episodes]
    left_out |= inconsistent
    notes = []
    if left_out:
        notes.append(
            f"Left out {sorted(left_out)}, which do not have one plain value in every frame."
        )
    if from_lerobot:
        notes.append("Cameras and task texts are kept only from LeRobot datasets to a LeRobot one.")
    return replace(log, episodes=episodes), notes


def _inconsistent_arrays(episodes: list[Episode]) -> set[str]:
    """The images and extras that some episode lacks, or has with another shape or type."""
    signatures = []
    for episode in episodes:
        signature = {(name, images.shape[1:], "image") for name, images in episode.images.items()}
        for name, values in episode.extras.items():
            kind = "text" if values.dtype.kind in "UO" else "numbers"
            signature.add((name, values.shape[1:], kind))
        signatures.append(signature)
    return {name for name, _, _ in set.union(*signatures) - set.intersection(*signatures)}


def _without_arrays(episode: Episode, names: set[str]) -> Episode:
    return replace(
        episode,
        images={name: images for name, images in episode.images.items() if name not in names},
        extras={name: values for name, values in episode.extras.items() if name not in names},
    )
