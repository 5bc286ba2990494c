"""Add recoveries to a dataset's episodes, in that dataset's own units and layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gaingym.checks import Array, positive, whole
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.images import Images
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.units import on_arm
from gaingym.data.origin import like
from gaingym.data.recorded.recording import FEWEST_FRAMES, from_log, from_simulation, usable
from gaingym.errors import InputError
from gaingym.learning.recovery import Recoveries, generate
from gaingym.recover.arrays import LogArrays
from gaingym.recover.controller import check_commands, model_of
from gaingym.study.from_dataset import without_frozen_frames
from gaingym.text import counted

FRAMES = 64
"""Twice the commands that LeRobot's Diffusion Policy executes. It learns from the padding at the
end of an episode, and so from much shorter recoveries it learns to stop."""
_MOST_COPIES = 100


@dataclass(frozen=True)
class Recovered:
    """The result of `recover`.

    Attributes:
        episodes: each demonstration, followed by its recoveries.
        controller: the stated controller in words, or "" if the lag was read from the log.
        cameras: whether the dataset has images.
        moving, fixed: the names of a log's other features that were displaced, and were not.
    """

    episodes: Episodes
    recoveries: Recoveries
    controller: str
    cameras: bool
    moving: list[str]
    fixed: list[str]


def recover(
    episodes: Episodes,
    *,
    columns: Columns | None = None,
    size: float | None = None,
    copies: float | None = None,
    frames: int = FRAMES,
    seed: int = 0,
    **settings: Any,
) -> Recovered:
    """Compute recoveries around the demonstrations among `episodes`.

    Args:
        columns: a log's units, if it is still in those of its file.
        size: the largest displacement of the end effector, in metres.
        copies: the approximate number of added frames per recorded frame.
        frames: the length of a recovery, unless its demonstration ends or it needs more to return.
        settings: `arm`, `tip` and `joints`; and for a robot's log, any of `servo`, `p_gain`, `kp`,
            `kd` and `delay`.
    """
    demos = episodes.demonstrations()
    if not (numbers := usable(demos)):
        raise InputError(f"Every episode failed, or has fewer than {FEWEST_FRAMES} frames.")
    core, controller = model_of(demos, settings)
    notes = list(demos.notes)
    if unused := len(demos) - len(numbers):
        notes.append(f"Added no recoveries to {counted(unused, 'failed or too short episode')}.")
    arrays = None
    if demos.metadata.task is None:
        placed = on_arm(demos, core.arm, columns or Columns())
        check_commands(demos, placed)
        arrays = LogArrays(demos, numbers)
        recording = from_log(demos, numbers, placed, arrays.features)
        notes += placed.episodes.notes
    else:
        recording = from_simulation(without_frozen_frames(demos), numbers, core.arm)
    cameras = _has_cameras(demos[0])
    made = generate(
        recording,
        core.arm,
        core.controller if controller else None,
        np.random.default_rng(whole("seed", seed, 0, 2**31 - 1)),
        cameras=cameras,
        frames=whole("frames", frames, 1, 10_000),
        size=None if size is None else positive("size", size, 0.5 * core.arm.reach),
        copies=None if copies is None else positive("copies", copies, _MOST_COPIES),
    )
    extended = _interleaved(demos, numbers, made, arrays)
    names = np.array(arrays.names if arrays else [], dtype=str)
    moves = made.moving[recording.joints :][: len(names)]
    extended = replace(extended, notes=tuple(dict.fromkeys(notes)))
    return Recovered(
        extended, made, controller, cameras, names[moves].tolist(), names[~moves].tolist()
    )


def _has_cameras(episode: Episode) -> bool:
    table = episode.origin and episode.origin.table
    return bool(episode.images or (table and (table.has_videos or table.image_arrays)))


def _interleaved(
    demos: Episodes, numbers: Sequence[int], made: Recoveries, arrays: LogArrays | None
) -> Episodes:
    recording, spans = made.motion.recording, made.spans
    sources = recording.episode[made.frames[[span.start for span in spans]]]
    edges = np.searchsorted(sources, np.arange(len(numbers) + 1))
    index_of, episodes = {number: index for index, number in enumerate(numbers)}, []

    # Recoveries overlap, and seeking is slow, so the images that were read last are kept.
    @lru_cache(FRAMES * len(demos[0].images))
    def image(number: int, camera: str, frame: int) -> Array:
        return demos[number].images[camera][frame]

    for number, demo in enumerate(demos):
        episodes.append(demo)
        if (index := index_of.get(number)) is not None:
            images = {
                name: Images(partial(image, number, name), np.arange(len(video)), video.shape[1:3])
                for name, video in demo.images.items()
            }
            for span in spans[edges[index] : edges[index + 1]]:
                episodes.append(_episode(made, span, index, demo, images, arrays))
    return replace(demos, episodes=episodes, commanded=None)


def _episode(
    made: Recoveries,
    span: slice,
    index: int,
    demo: Episode,
    images: Mapping[str, Images],
    arrays: LogArrays | None,
) -> Episode:
    """The recovery with the frames `span`, in the form of `demo`, the recording's `index`-th."""
    recording, values, commands = made.motion.recording, made.values[span], made.commands[span]
    frames, joints = made.frames[span] - recording.first[index], recording.joints
    extras = {name: rows[frames.clip(max=len(rows) - 1)] for name, rows in demo.extras.items()}
    if arrays is not None:
        moves = values[:, :joints] - demo.positions[frames]
        changes = commands - made.motion.commands[made.frames[span]]
        displaced = arrays.displaced(index, demo, frames, values[:, joints:], moves, changes)
        for name, rows in displaced.items():
            extras[name] = like(rows, extras[name]) if name in extras else rows
    steps = len(frames) - (len(demo.positions) - demo.steps)
    return Episode(
        positions=values[:, :joints],
        commands=None if demo.commands is None else commands[:steps],
        observations=None if demo.observations is None else values,
        images={name: video[frames.clip(max=len(video) - 1)] for name, video in images.items()},
        extras=extras,
        origin=demo.origin and demo.origin.at(frames),
        rewards=None if demo.rewards is None else demo.rewards[frames[:steps]],
        recovery=True,
    )
