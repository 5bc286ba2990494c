"""Minari datasets.

Minari writes them. They are read directly, because Minari's loader may build the environment that
the metadata names, which runs code of the dataset's choosing.
"""

import json
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import inside, read_json
from gaingym.data.formats.collected import observations_of, read_collected
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.origin import EXTRA
from gaingym.data.sidecar import Ending, Sidecar
from gaingym.data.table import Table
from gaingym.errors import InputError
from gaingym.progress import SlowProgress
from gaingym.registry import ENVIRONMENTS

VERSIONS = ("0.4", "0.5", "0.6")

# The program of `_store`. h5py meets most failed writes in destructors, which cannot raise, and
# HDF5 crashes if it goes on or tidies up. So the first error of any kind ends the process at once.
_STORE = """
import os, pickle, sys

def stop(kind, error, traceback):
    print(f"{kind.__name__}: {error}", error.__context__ or "", flush=True)
    os._exit(1)

sys.excepthook = stop
sys.unraisablehook = lambda event: stop(event.exc_type, event.exc_value, None)
sys.path[:] = pickle.load(sys.stdin.buffer)

import h5py
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

def messages():
    return iter(lambda: pickle.load(sys.stdin.buffer), None)

storage = MinariStorage.read(sys.argv[1])
storage.update_episodes(EpisodeBuffer(**buffer) for buffer in messages())
# Minari takes an episode's images only all at once.
with h5py.File(os.path.join(sys.argv[1], "main_data.hdf5"), "a") as file:
    for name, shape in messages():
        frames = file.create_dataset(
            name, shape, "uint8", chunks=(1, *shape[1:]), maxshape=(None, *shape[1:])
        )
        for index in range(shape[0]):
            frames[index] = pickle.load(sys.stdin.buffer)
storage.update_metadata({"dataset_size": storage.get_size()})
"""


def read_minari(root: Path, columns: Columns) -> Episodes:
    """The dataset in folder `root`, stored as HDF5, Arrow or Parquet."""
    info = read_json(root, "data/metadata.json")
    sidecar = Sidecar.read(root)
    version = info.get("minari_version")
    # Our own datasets carry their own version, whichever Minari wrote them.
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
            # Our actions lie in [-1, 1], and are no joint's targets.
            columns = replace(columns, commands=columns.commands or ("none",))
        return assemble(tables, columns)
    joints = len(sidecar.metadata.joint_names)
    pairs = zip(tables, sidecar.endings, strict=True)
    return Episodes([_own_episode(*pair, joints) for pair in pairs], sidecar.metadata)


def _tables(root: Path, storage: str, count: int) -> Iterator[Table]:
    if storage == "hdf5":
        import h5py

        from gaingym.data.formats.hdf5 import group_table, subgroups

        with h5py.File(inside(root, root / "data/main_data.hdf5"), "r") as file:
            groups = subgroups(file)
            if len(groups) != count:
                raise InputError(f"Its metadata promises {count} episodes; it has {len(groups)}.")
            yield from map(group_table, groups.values())
    elif storage in ("arrow", "parquet"):
        from gaingym.data.formats.arrow import files_table

        for index in range(count):
            paths = sorted(root.glob(f"data/{index}/*.{storage}"))
            if not paths:
                raise InputError(f"Its metadata promises {count} episodes; {index} is missing.")
            table = _unpadded(files_table([inside(root, path) for path in paths], storage))
            about = f"data/{index}/metadata.json"
            seed = read_json(root, about).get("seed") if (root / about).is_file() else None
            yield replace(table, seed=seed if isinstance(seed, int) else None)
    else:
        raise InputError(f"Its storage format is {storage!r}, not hdf5, arrow or parquet.")


def _unpadded(table: Table) -> Table:
    """In a table, Minari gives the last frame a step of zeros."""

    def load(name: str) -> np.ndarray:
        per_step = name.partition("/")[0] in ("actions", "rewards", "terminations")
        return table.load(name)[:-1] if per_step else table.load(name)

    return Table(table.names, load, one_episode=True)


def _own_episode(table: Table, ending: Ending, joints: int) -> Episode:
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
        **ending.fields(),
    )


def write_minari(episodes: Episodes, root: Path, name: str, env: gymnasium.Env | None) -> None:
    """Fill the empty folder `root`. With `env`, actions are its own and Minari can recover it."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    first = episodes[0]
    spaces = [
        gymnasium.spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)
        for values in (first.states, first.positions)
    ]
    storage = MinariStorage.new(
        root / "data",
        observation_space=env.observation_space if env else spaces[0],
        action_space=env.action_space if env else spaces[1],
        env_spec=env.spec if env else None,
        # Minari's JPEG would give a clone other images than the cameras do.
        **({"jpeg_encoding": False} if first.images else {}),  # type: ignore[arg-type]
    )
    name = re.sub(r"[^-\w]", "-", name)
    storage.update_metadata(
        {
            "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "algorithm_name": episodes.metadata.policy or "unknown",
            "gaingym": episodes.metadata.model_dump(mode="json"),
        }
    )
    buffers = (_buffer(episode, env) for episode in episodes)
    _store(root / "data", chain(buffers, [None], _frames(episodes, env is not None), [None]))


def _frames(episodes: Episodes, observed: bool) -> Iterator[Any]:
    """For each episode and camera, its array's name and shape, and then each image."""
    progress = SlowProgress()
    for number, episode in enumerate(episodes):
        for name, images in episode.images.items():
            images = images[_every_frame(episode, images)]
            yield (
                f"episode_{number}/{'observations' if observed else 'infos'}/pixels/{name}",
                images.shape,
            )
            yield from images
        progress("Writing images", (number + 1) / len(episodes))


def _every_frame(episode: Episode, values: Sized) -> np.ndarray:
    """The row of `values` for each frame. If the last frame has none, the one before repeats."""
    return np.arange(len(episode.positions)).clip(max=len(values) - 1)


def _store(folder: Path, messages: Iterable[Any]) -> None:
    """Have Minari add episodes in another process, since a failed write takes HDF5's with it."""
    # Not multiprocessing, which would run a caller's script again or fork its threads.
    command = [sys.executable, "-BP", "-Wignore", "-c", _STORE, str(folder)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):  # it has stopped, and says why below
                for message in chain([sys.path], messages):
                    pickle.dump(message, child.stdin)
        finally:
            said = " ".join(child.communicate()[0].decode(errors="replace").split())
    if child.returncode:
        if number := re.search(r"errno\W+(\d+)", said, re.IGNORECASE):
            raise OSError(int(number[1]), os.strerror(int(number[1])))
        raise OSError(f"Minari stopped with status {child.returncode}: {said or 'no message'}")


def _buffer(episode: Episode, env: Any) -> dict[str, Any]:
    steps = len(episode.positions) - 1
    if not steps or episode.commands is None or episode.labels is None:
        raise InputError("Minari needs two frames and a command in every episode.")
    commands, labels = episode.commands[:steps], episode.labels[:steps]
    last = np.arange(steps) == steps - 1
    buffer = {
        "observations": episode.states,
        "actions": commands,
        "rewards": np.zeros(steps) if episode.rewards is None else episode.rewards[:steps],
        "terminations": last & episode.terminated,
        "truncations": last & (not episode.terminated),
    }
    infos = {"command": commands, "label": labels}
    if env is not None:
        buffer["actions"], infos["label_action"] = (
            env.unwrapped.to_action(values).clip(-1, 1).astype(np.float32)
            for values in (commands, labels)
        )
        start = episode.states[0]
        core = env.unwrapped.core
        layout = core.observer.layout
        buffer["options"] = {"qpos": start[layout["q"]], "qvel": start[layout["qd"]]}
        if core.cameras.names:
            buffer["observations"] = core.observer.present(episode.states)
        if episode.stream is not None and episode.stream[1] == 0:
            buffer["seed"] = episode.stream[0]
    # Minari has an info for each frame. Nothing is commanded from the last, so it repeats.
    infos = {key: np.vstack([values, values[-1:]]) for key, values in infos.items()}
    for name, values in episode.extras.items():
        values = values[_every_frame(episode, values)]
        infos[name] = values.tolist() if values.dtype.kind in "UO" else values
    if episode.success is not None:
        infos["is_success"] = np.append(False, last & episode.success)
    return {**buffer, "infos": infos}
