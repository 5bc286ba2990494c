"""Recoveries as a learner's `Frames`."""

from itertools import pairwise

import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.recorded.recording import from_simulation
from gaingym.data.simulated import describe
from gaingym.envs.core import Core
from gaingym.learning.frames import Frames
from gaingym.learning.recovery.generation import generate


def of_frames(
    core: Core, demos: Frames, rng: np.random.Generator, size: float | None, copies: float | None
) -> Frames:
    """The recoveries around demonstrations that were recorded under `core`'s controller."""
    demos = demos[np.bincount(demos.episode)[demos.episode] > 1]
    episodes = as_episodes(core, demos)
    recording = from_simulation(episodes, range(len(episodes)), core.arm)
    cameras = bool(demos.images)
    made = generate(
        recording,
        core.arm,
        core.controller,
        rng,
        cameras=cameras,
        size=size,
        copies=copies,
    )
    core.cameras.check_size(len(demos) + len(made.frames))
    last = np.searchsorted(made.episode, made.episode, side="right") - 1
    return Frames(
        made.values,
        made.commands.clip(*core.action_range),
        made.episode,
        images={name: images[made.frames] for name, images in demos.images.items()},
        rejoins=made.frames[last],
        demonstrations=demos,
    )


def as_episodes(core: Core, frames: Frames) -> Episodes:
    """Frames of `core`'s task as episodes, without any history."""
    edges = [0, *np.flatnonzero(np.diff(frames.episode)) + 1, len(frames)]
    episodes = [
        Episode(
            positions=part.observations[:, : core.mode.joints],
            commands=part.commands,
            observations=part.observations[:, : core.observer.width],
            images=part.images,
        )
        for part in (frames[first:stop] for first, stop in pairwise(edges))
    ]
    return Episodes(episodes, describe(core))
