"""Store episodes as a dataset that other tools can open."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import gymnasium

from gaingym.checks import choice
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.folders import check_destination
from gaingym.data.origin import other_arrays
from gaingym.data.reading import needs_data_extra
from gaingym.data.sidecar import Sidecar
from gaingym.errors import InputError
from gaingym.output import record_files, replacing
from gaingym.registry import id_of

Format = Literal["minari", "lerobot"]


def write(
    episodes: Episodes,
    path: str | os.PathLike[str],
    format: Format = "minari",
    *,
    arm: str | None = None,
    task: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the folder `path`, whole or not at all, as Minari or as LeRobot v3.0.

    Args:
        arm, task: for Minari, the arm's MJCF file and the task's `module:Class` again, if any.
        overwrite: replace a dataset that gaingym wrote there. Nothing else is ever replaced.
    """
    choice("format", format, get_args(Format))
    if any(episode.commands is None or not episode.steps for episode in episodes):
        raise InputError("Every episode of a dataset needs at least one command.")
    path = Path(path)
    needs_env = format == "minari" and episodes.metadata.task is not None
    with (
        needs_data_extra(f"Writing {format}"),
        make_env(episodes.metadata, arm, task) if needs_env else nullcontext() as env,
        replacing(path, partial(check_destination, path, overwrite=overwrite)) as folder,
    ):
        if format == "lerobot":
            from gaingym.data.formats.lerobot.writing import write_lerobot

            write_lerobot(episodes, folder)
        else:
            from gaingym.data.formats.minari import write_minari

            write_minari(episodes, folder, path.resolve().name, env)
        Sidecar.of(episodes).write(folder)


def rewrite(
    old: Episodes, new: Episodes, path: Path, format: Format, *, overwrite: bool = False
) -> list[str]:
    """Write `new`, which is the log `old` with other commands, with all else that the log holds.

    Returns notes on anything that could not be kept.
    """
    origins = [episode.origin for episode in new if episode.origin is not None]
    from_lerobot = [origin.table.lerobot is not None for origin in origins]
    if format == "lerobot" and len(origins) == len(new) and all(from_lerobot):
        from gaingym.data.formats.lerobot.copying import copy_lerobot

        with replacing(path, partial(check_destination, path, overwrite=overwrite)) as folder:
            notes = copy_lerobot(old, new, folder)
            record_files(folder)
        return notes
    tables = {origin.table: origin for origin in origins}
    others = {table: other_arrays(origin) for table, origin in tables.items()}
    episodes = []
    for episode in new:
        if (origin := episode.origin) is not None:
            arrays, rows = others[origin.table][0], origin.nearest_rows
            extras = {name: a[rows.clip(max=len(a) - 1)] for name, a in arrays.items()}
            images = {} if any(from_lerobot) else origin.images()
            episode = replace(episode, extras=extras, images=images)
        episodes.append(episode)
    episodes, uneven = _with_shared_arrays(episodes)
    write(replace(new, episodes=episodes), path, format, overwrite=overwrite)
    left_out = sorted({name for _, names in others.values() for name in names} | uneven)
    notes = []
    if left_out:
        notes.append(f"Left out {left_out}, which do not have one plain value in every frame.")
    if any(from_lerobot):
        notes.append("Cameras and task texts are kept only from LeRobot datasets to a LeRobot one.")
    return notes


def _with_shared_arrays(episodes: list[Episode]) -> tuple[list[Episode], set[str]]:
    """With only the images and extras that all have in one form, and the names of the others."""
    forms = [
        {(name, images.shape[1:], "image") for name, images in episode.images.items()}
        | {(name, a.shape[1:], a.dtype.kind in "UO") for name, a in episode.extras.items()}
        for episode in episodes
    ]
    uneven = {name for name, *_ in set.union(*forms) - set.intersection(*forms)}
    even = [
        replace(
            episode,
            images={name: v for name, v in episode.images.items() if name not in uneven},
            extras={name: v for name, v in episode.extras.items() if name not in uneven},
        )
        for episode in episodes
    ]
    return even, uneven


def make_env(metadata: Metadata, arm: str | None = None, task: str | None = None) -> gymnasium.Env:
    """The environment in which episodes were recorded, with its disturbances.

    An `arm` from a file and a `task` from a module must be named again.
    """
    task, arguments = metadata.named_task(task), metadata.environment(arm)
    if metadata.disturbances:
        arguments["disturbances"] = list(metadata.disturbances)
    return gymnasium.make(id_of(task), task=task, **arguments)
