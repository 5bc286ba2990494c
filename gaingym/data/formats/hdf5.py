"""HDF5 files, read without following anything that points at another file."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gaingym.data.columns import Columns, Table, natural_order
from gaingym.data.episodes import Episodes
from gaingym.data.logs import assemble
from gaingym.errors import InputError


def subgroups(group: h5py.Group) -> dict[str, h5py.Group]:
    """The groups stored in `group`, with demo_2 before demo_10."""
    members = sorted(_members(group), key=lambda member: natural_order(member[0]))
    return {name: member for name, member in members if isinstance(member, h5py.Group)}


def group_table(group: h5py.Group) -> Table:
    """Every array under `group`, named by its path, such as 'obs/joint_pos'."""
    names: list[str] = []
    # The visit goes along hard links only, and to each object once.
    group.visit(names.append)
    names = [name for name in names if isinstance(group[name], h5py.Dataset)]

    def load(name: str) -> np.ndarray:
        dataset = group[name]
        if dataset.is_virtual or dataset.external:
            raise InputError(f"The array {name!r} is stored in another file, which is not read.")
        return np.asarray(dataset[()])

    return Table(names, load)


def _members(group: h5py.Group) -> Iterator[tuple[str, Any]]:
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"{name!r} is a link, which could lead to another file.")
        yield name, group[name]


def read_hdf5(path: Path, columns: Columns) -> Episodes:
    """Robomimic's layout, a group an episode under 'data'; otherwise the file as one table."""
    with h5py.File(path, "r") as file:
        data = subgroups(file).get("data")
        if data is None or not subgroups(data):
            return assemble([group_table(file)], columns)
        settings = json.loads(data.attrs.get("env_args", "{}")).get("env_kwargs", {})
        tables = [group_table(demo) for demo in subgroups(data).values()]
        notes: tuple[str, ...] = ()
        if settings.get("controller_configs") and not columns.commands:
            # Seven numbers for a hand's pose and gripper would pass for seven joint targets.
            tables = [
                replace(table, names=[name for name in table.names if name != "actions"])
                for table in tables
            ]
            notes = ("Ignored 'actions': they are a robosuite controller's, not joint targets.",)
        episodes = assemble(tables, columns, control_hz=settings.get("control_freq"))
    return replace(episodes, notes=notes + episodes.notes)
