"""Read a Minari dataset's files directly.

Minari's own loader may build the environment that the metadata names, which would run code of the
dataset's choosing.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import inside, read_json
from gaingym.data.formats.hdf5 import group_table, subgroups
from gaingym.data.formats.minari.collected import observations_of, read_collected
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.origin import EXTRA
from gaingym.data.sidecar import Ending, Sidecar
from gaingym.data.source_table import SourceTable
from gaingym.errors import InputError
from gaingym.registry import ENVIRONMENTS

VERSIONS = ("0.4", "0.5", "0.6")


def read_minari(root: Path, columns: Columns) -> Episodes:
    info = read_json(root, "data/metadata.json")
    sidecar = Sidecar.read(root)
    version = info.get("minari_version")
    # gaingym's datasets carry their own version, whichever Minari wrote them.
    if sidecar is None and str(version).rpartition(".")[0] not in VERSIONS:
        raise InputError(
            f"Its Minari version is {version!r}; gaingym reads {VERSIONS[0]} to {VERSIONS[-1]}."
        )
    tables = _tables(root, info.get("data_format", "hdf5"), int(info["total_episodes"]))
    if sidecar is None:
        spec = json.loads(info.get("env_spec") or "{}")
        if spec.get("id") in ENVIRONMENTS:
            if not columns.positions:
                return read_collected(tables, spec)
            # gaingym's actions lie in [-1, 1], and are not joint targets.
            columns = replace(columns, commands=columns.commands or ("none",))
        has_videos = '"uint8"' in info.get("observation_space", "")
        tables = (
            replace(table, minari=(root, number), has_videos=has_videos)
            for number, table in enumerate(tables)
        )
        return assemble(tables, columns)
    joints = len(sidecar.metadata.joint_names)
    episodes = [
        _gaingym_episode(table, ending, joints)
        for table, ending in zip(tables, sidecar.endings, strict=True)
    ]
    return Episodes(episodes, sidecar.metadata)


def _tables(root: Path, storage: str, count: int) -> Iterator[SourceTable]:
    if storage == "hdf5":
        import h5py

        with h5py.File(inside(root, root / "data/main_data.hdf5"), "r") as file:
            groups = subgroups(file)
            if len(groups) != count:
                raise InputError(f"Its metadata promises {count} episodes; it has {len(groups)}.")
            yield from map(group_table, groups.values())
    elif storage in ("arrow", "parquet"):
        from gaingym.data.arrow import files_table

        for index in range(count):
            paths = sorted(root.glob(f"data/{index}/*.{storage}"))
            if not paths:
                raise InputError(f"Its metadata promises {count} episodes; {index} is missing.")
            table = _unpadded(files_table([inside(root, path) for path in paths], storage))
            metadata = f"data/{index}/metadata.json"
            seed = read_json(root, metadata).get("seed") if (root / metadata).is_file() else None
            yield replace(table, seed=seed if isinstance(seed, int) else None)
    else:
        raise InputError(f"Its storage format is {storage!r}, not hdf5, arrow or parquet.")


def _unpadded(table: SourceTable) -> SourceTable:
    """Drop the step of zeros with which Minari pads the last frame of an Arrow table."""

    def load(name: str) -> np.ndarray:
        per_step = name.partition("/")[0] in ("actions", "rewards", "terminations")
        return table.load(name)[:-1] if per_step else table.load(name)

    return SourceTable(table.names, load, one_episode=True)


def _gaingym_episode(table: SourceTable, ending: Ending, joints: int) -> Episode:
    states = observations_of(table)
    extras = [name for name in table.names if name.startswith(f"infos/{EXTRA}")]
    return Episode(
        images=table.cameras(),
        extras={name.removeprefix("infos/"): table.load(name) for name in extras},
        positions=states[:, :joints],
        commands=table.load("infos/command")[:-1],
        labels=table.load("infos/label")[:-1],
        observations=states if states.shape[1] > joints else None,
        rewards=table.load("rewards"),
        recovery=bool(table.recoveries(1)[0]),
        **ending.fields(),
    )
