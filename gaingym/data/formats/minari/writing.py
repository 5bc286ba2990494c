"""Write a Minari dataset, using Minari's own storage class."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.formats import WriteOptions
from gaingym.data.formats.minari import storage_process
from gaingym.data.simulated import make_env
from gaingym.errors import InputError
from gaingym.progress import SlowProgress


def write_minari(episodes: Episodes, root: Path, options: WriteOptions) -> None:
    """Fill the empty folder `root`.

    Episodes of a gaingym task are stored with that environment's spec and actions, so that Minari
    can recover the environment and replay them.
    """
    if episodes.metadata.task is None:
        _write(episodes, root, options.name, None)
    else:
        with make_env(episodes.metadata, options.arm, options.task) as env:
            _write(episodes, root, options.name, env)


def _write(episodes: Episodes, root: Path, name: str, env: gymnasium.Env | None) -> None:
    import minari
    from minari.dataset.minari_storage import MinariStorage

    first = episodes[0]
    arguments: dict[str, Any] = {
        "observation_space": env.observation_space if env else _unbounded_space(first.states),
        "action_space": env.action_space if env else _unbounded_space(first.positions),
        "env_spec": env.spec if env else None,
    }
    if first.images:
        # With JPEG, a policy would train on other images than the cameras render.
        arguments["jpeg_encoding"] = False
    storage = MinariStorage.new(root / "data", **arguments)
    storage.update_metadata(
        {
            "dataset_id": dataset_id(name),
            "minari_version": minari.__version__,
            "algorithm_name": episodes.metadata.policy or "unknown",
            "gaingym": episodes.metadata.model_dump(mode="json"),
        }
    )
    buffers = (_buffer(episode, env) for episode in episodes)
    images = _image_messages(episodes, group="observations" if env else "infos")
    store(root / "data", buffers, len(episodes), images)


def dataset_id(name: str) -> str:
    """A folder's name in the form that Minari requires."""
    name = re.sub(r"[^-\w]", "-", name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


def _unbounded_space(values: np.ndarray) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)


def _image_messages(episodes: Episodes, group: str) -> Iterator[Any]:
    """For each episode and camera, the array's name and shape, and then each image."""
    progress = SlowProgress()
    for number, episode in enumerate(episodes):
        for camera, images in episode.images.items():
            images = images[_row_of_each_frame(episode, images)]
            yield f"episode_{number}/{group}/pixels/{camera}", images.shape
            yield from images
        progress("Writing images", (number + 1) / len(episodes))


def _row_of_each_frame(episode: Episode, values: Sized) -> np.ndarray:
    """Indices into `values`. If the last frame has no row, the previous row repeats."""
    return np.arange(len(episode.positions)).clip(max=len(values) - 1)


def store(
    folder: Path, buffers: Iterable[dict[str, Any]], count: int, images: Iterable[Any] = ()
) -> None:
    """Run `storage_process` on `count` episodes, and raise an `OSError` if it fails."""
    messages = chain([sys.path], _with_progress(buffers, count), [None], images, [None])
    # Not multiprocessing, which would run a caller's script again or fork its threads.
    command = [sys.executable, "-BP", "-Wignore", storage_process.__file__, str(folder)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):  # the child has stopped, and its output says why
                for message in messages:
                    pickle.dump(message, child.stdin)
        finally:
            output = " ".join(child.communicate()[0].decode(errors="replace").split())
    if child.returncode:
        if errno := re.search(r"errno\W+(\d+)", output, re.IGNORECASE):
            raise OSError(int(errno[1]), os.strerror(int(errno[1])))
        raise OSError(f"Minari stopped with status {child.returncode}: {output or 'no message'}")


def _with_progress(buffers: Iterable[dict[str, Any]], count: int) -> Iterator[dict[str, Any]]:
    progress = SlowProgress()
    for number, buffer in enumerate(buffers):
        yield buffer
        progress("Writing episodes", (number + 1) / count)


def _buffer(episode: Episode, env: Any) -> dict[str, Any]:
    """The fields of Minari's `EpisodeBuffer`, without the images."""
    steps = len(episode.positions) - 1
    if not steps or episode.commands is None or episode.labels is None:
        raise InputError("Minari needs two frames and a command in every episode.")
    commands, labels = episode.commands[:steps], episode.labels[:steps]
    is_last = np.arange(steps) == steps - 1
    buffer = {
        "observations": episode.states,
        "actions": commands,
        "rewards": np.zeros(steps) if episode.rewards is None else episode.rewards[:steps],
        "terminations": is_last & episode.terminated,
        "truncations": is_last & (not episode.terminated),
    }
    infos = {"command": commands, "label": labels}
    if env is not None:
        buffer["actions"] = env.unwrapped.to_action(commands).clip(-1, 1).astype(np.float32)
        infos["label_action"] = env.unwrapped.to_action(labels).clip(-1, 1).astype(np.float32)
        start = episode.states[0]
        core = env.unwrapped.core
        layout = core.observer.layout
        buffer["options"] = {"qpos": start[layout["q"]], "qvel": start[layout["qd"]]}
        if core.cameras.names:
            buffer["observations"] = core.observer.present(episode.states)
        if episode.stream is not None and episode.stream[1] == 0:
            buffer["seed"] = episode.stream[0]
    # Minari has an info per frame. The last frame has no command, so the previous one repeats.
    infos = {key: np.vstack([values, values[-1:]]) for key, values in infos.items()}
    for name, values in episode.extras.items():
        values = values[_row_of_each_frame(episode, values)]
        infos[name] = values.tolist() if values.dtype.kind in "UO" else values
    if episode.success is not None:
        infos["is_success"] = np.append(False, is_last & episode.success)
    return {**buffer, "infos": infos}
