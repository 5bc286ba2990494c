"""HDF5 files, including robomimic's, Isaac Lab's and ALOHA's. Links to other files are refused."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.folders import is_episode_file, unchanging
from gaingym.data.formats import DatasetFormat
from gaingym.data.images import Images
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.source_table import SourceTable, natural_order
from gaingym.errors import InputError

if TYPE_CHECKING:
    import h5py

_EPISODE_GROUP = re.compile(r"(episode|demo|traj)[_-]?[0-9]+", re.IGNORECASE)
_ALOHA_POSITIONS = "observations/qpos"
# Not obs/joint_pos, which Isaac Lab measures from the default pose.
_ISAAC_POSITIONS = "states/articulation/robot/joint_position"


def read_hdf5(path: Path, columns: Columns) -> Episodes:
    """Read a file with one group per episode, under 'data' or at the top, or else as one table."""
    import h5py

    with h5py.File(path, "r") as file:
        groups = subgroups(file)
        if "data" in groups and subgroups(groups["data"]):
            return _read_robomimic_layout(groups["data"], columns)
        episodes = [group for name, group in groups.items() if _EPISODE_GROUP.fullmatch(name)]
        names_an_episode = any(
            "/" in request and _EPISODE_GROUP.match(request) for request in columns.positions
        )
        if episodes and not names_an_episode:
            return assemble(map(group_table, episodes), columns)
        table = group_table(file)
        is_aloha = _ALOHA_POSITIONS in table.names and "sim" in file.attrs
        return assemble([replace(table, one_episode=is_episode_file(path) or is_aloha)], columns)


FORMAT = DatasetFormat(title="HDF5", suffixes=(".hdf5", ".h5"), libraries=("h5py",), read=read_hdf5)


def _read_robomimic_layout(data: "h5py.Group", columns: Columns) -> Episodes:
    """The groups data/demo_N, as robomimic and Isaac Lab write them."""
    env_args = json.loads(data.attrs.get("env_args", "{}"))
    env_kwargs = env_args.get("env_kwargs") or {}
    sim_args = env_args.get("sim_args") or {}
    rate = env_kwargs.get("control_freq")
    if sim_args.get("dt") and sim_args.get("decimation"):
        rate = float(f"{1 / sim_args['dt'] / sim_args['decimation']:.6g}")
    tables = [group_table(demo) for demo in subgroups(data).values()]
    is_isaac = "Isaac" in str(env_args.get("env_name")) or any(
        name.startswith(("states/articulation/", "initial_state/")) for name in tables[0].names
    )
    notes = []
    if (is_isaac or env_kwargs.get("controller_configs")) and not columns.commands:
        # Seven numbers for an end-effector pose and a gripper would pass for seven joint targets.
        columns = replace(columns, commands=("none",))
        if not columns.positions and _ISAAC_POSITIONS in tables[0].names:
            columns = replace(columns, positions=(_ISAAC_POSITIONS,))
        simulator = "an Isaac Lab" if is_isaac else "a robosuite"
        notes.append(
            f"Ignored 'actions': they are {simulator} controller's inputs, such as an end-effector "
            "pose, not joint targets."
        )
    episodes = assemble(tables, columns, control_hz=rate)
    if is_isaac and episodes.metadata.joint_names[0].startswith("obs/joint_pos"):
        notes.append("Isaac Lab's obs/joint_pos is measured from the default pose. See --zeros.")
    return replace(episodes, notes=(*notes, *episodes.notes))


def subgroups(group: "h5py.Group") -> dict[str, "h5py.Group"]:
    """The groups stored in `group`, with demo_2 before demo_10."""
    import h5py

    groups = {}
    for name in sorted(group, key=natural_order):
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"{name!r} is a link, which could lead to another file.")
        if isinstance(member := group[name], h5py.Group):
            groups[name] = member
    return groups


def group_table(group: "h5py.Group") -> SourceTable:
    """One episode: every array under `group`, named by its path, such as 'obs/joint_pos'.

    The table can still be read after the file is closed.
    """
    import h5py

    shapes, image_arrays = {}, []

    def visit(name: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset):
            shapes[name] = member.shape
            if member.ndim == 4 and member.shape[3] == 3 and member.dtype == np.uint8:
                image_arrays.append(name)

    group.visititems(visit)  # follows hard links only, and visits each object once
    checked_path, group_name = unchanging(Path(group.file.filename)), group.name

    def load(name: str, index: Any = ()) -> np.ndarray:
        with h5py.File(checked_path(), "r") as file:
            dataset = file[group_name][name]
            if dataset.is_virtual or dataset.external:
                raise InputError(
                    f"The array {name!r} is stored in another file, which is not read."
                )
            if h5py.check_string_dtype(dataset.dtype):
                return np.asarray(dataset.asstr(errors="replace")[index])
            return np.asarray(dataset[index])

    def cameras() -> dict[str, Images]:
        labels = [name.rpartition("/")[2] for name in image_arrays]
        if len(set(labels)) < len(labels):
            labels = [name.replace("/", ".") for name in image_arrays]
        return {
            label: Images(partial(load, name), np.arange(shapes[name][0]), shapes[name][1:3])
            for label, name in zip(labels, image_arrays, strict=True)
        }

    seed = group.attrs.get("seed")
    return SourceTable(
        list(shapes),
        load,
        one_episode=True,
        seed=int(seed) if isinstance(seed, np.integer) else None,
        cameras=cameras,
        image_arrays=image_arrays,
    )
