"""Store episodes as a dataset that other tools can open."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import gymnasium

from gaingym.checks import choice
from gaingym.data.episodes import Episodes, Metadata
from gaingym.data.folders import check_destination
from gaingym.data.reading import needs_data_extra
from gaingym.data.sidecar import Sidecar
from gaingym.errors import InputError
from gaingym.output import replacing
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
            from gaingym.data.formats.lerobot import write_lerobot

            write_lerobot(episodes, folder)
        else:
            from gaingym.data.formats.minari import write_minari

            write_minari(episodes, folder, path.resolve().name, env)
        Sidecar.of(episodes).write(folder)


def make_env(metadata: Metadata, arm: str | None = None, task: str | None = None) -> gymnasium.Env:
    """The environment in which episodes were recorded, with its disturbances.

    An `arm` from a file and a `task` from a module must be named again.
    """
    task, arguments = metadata.named_task(task), metadata.environment(arm)
    if metadata.disturbances:
        arguments["disturbances"] = list(metadata.disturbances)
    return gymnasium.make(id_of(task), task=task, **arguments)
