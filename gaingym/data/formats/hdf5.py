"""HDF5 files, read without following anything that points at another file."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.folders import unchanging
from gaingym.data.images import Images
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.table import Table, natural_order
from gaingym.errors import InputError

_EPISODE = re.compile(r"(episode|demo|traj)[_-]?[0-9]+", re.IGNORECASE)
_ALOHA = "observations/qpos"
# Isaac Lab's obs/joint_pos is measured from the default pose.
_ISAAC = "states/articulation/robot/joint_position"


def subgroups(group: h5py.Group) -> dict[str, h5py.Group]:
    """The groups stored in `group`, with demo_2 before demo_10."""
    members = sorted(_members(group), key=lambda member: natural_order(member[0]))
    return {name: member for name, member in members if isinstance(member, h5py.Group)}


def group_table(group: h5py.Group, one_episode: bool = True) -> Table:
    """Every array under `group`, named by its path, such as 'obs/joint_pos'.

    It can be read after the file is closed.
    """
    shapes, pictures = {}, []

    def visit(name: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset):
            shapes[name] = member.shape
            if member.ndim == 4 and member.shape[3] == 3 and member.dtype == np.uint8:
                pictures.append(name)

    group.visititems(visit)  # along hard links only, and to each object once
    path, inner = unchanging(Path(group.file.filename)), group.name

    def load(name: str, index: Any = ()) -> np.ndarray:
        with h5py.File(path(), "r") as file:
            dataset = file[inner][name]
            if dataset.is_virtual or dataset.external:
                raise InputError(
                    f"The array {name!r} is stored in another file, which is not read."
                )
            if h5py.check_string_dtype(dataset.dtype):
                return np.asarray(dataset.asstr(errors="replace")[index])
            return np.asarray(dataset[index])

    def cameras() -> dict[str, Images]:
        short = [name.rpartition("/")[2] for name in pictures]
        labels = short if len(set(short)) == len(short) else [n.replace("/", ".") for n in pictures]
        return {
            label: Images(partial(load, name), np.arange(shapes[name][0]), shapes[name][1:3])
            for label, name in zip(labels, pictures, strict=True)
        }

    seed = group.attrs.get("seed")
    seed = int(seed) if isinstance(seed, np.integer) else None
    return Table(
        list(shapes),
        load,
        one_episode=one_episode,
        seed=seed,
        cameras=cameras,
        image_arrays=pictures,
    )


def _members(group: h5py.Group) -> Iterator[tuple[str, Any]]:
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"{name!r} is a link, which could lead to another file.")
        yield name, group[name]


def read_hdf5(path: Path, columns: Columns, one_episode: bool) -> Episodes:
    """Robomimic's layout, a group an episode under 'data' or at the top; otherwise one table."""
    with h5py.File(path, "r") as file:
        data = subgroups(file).get("data")
        if data is None or not subgroups(data):
            groups = [one for name, one in subgroups(file).items() if _EPISODE.fullmatch(name)]
            if groups and not any(
                "/" in name and _EPISODE.match(name) for name in columns.positions
            ):
                return assemble(map(group_table, groups), columns)
            table = group_table(file, one_episode)
            aloha = _ALOHA in table.names and "sim" in file.attrs
            return assemble([replace(table, one_episode=one_episode or aloha)], columns)
        env = json.loads(data.attrs.get("env_args", "{}"))
        settings, stepping = env.get("env_kwargs") or {}, env.get("sim_args") or {}
        rate = settings.get("control_freq")
        if stepping.get("dt") and stepping.get("decimation"):
            rate = float(f"{1 / stepping['dt'] / stepping['decimation']:.6g}")
        tables = [group_table(demo) for demo in subgroups(data).values()]
        isaac = "Isaac" in str(env.get("env_name")) or any(
            name.startswith(("states/articulation/", "initial_state/")) for name in tables[0].names
        )
        notes: tuple[str, ...] = ()
        if (isaac or settings.get("controller_configs")) and not columns.commands:
            # Seven numbers for a hand's pose and gripper would pass for seven joint targets.
            absolute = (_ISAAC,) if _ISAAC in tables[0].names else ()
            columns = replace(columns, positions=columns.positions or absolute, commands=("none",))
            whose = "an Isaac Lab" if isaac else "a robosuite"
            notes = (
                f"Ignored 'actions': they are {whose} controller's, such as a hand's pose, "
                "not joint targets.",
            )
        episodes = assemble(tables, columns, control_hz=rate)
        if isaac and episodes.metadata.joint_names[0].startswith("obs/joint_pos"):
            notes += ("Isaac Lab's obs/joint_pos is measured from the default pose. See --zeros.",)
    return replace(episodes, notes=notes + episodes.notes)
