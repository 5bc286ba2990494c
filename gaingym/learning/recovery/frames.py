"""Recoveries as a learner's `Frames`."""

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
    edges = np.flatnonzero(np.diff(demos.episode)) + 1
    observations = np.split(demos.observations[:, : core.observer.width], edges)
    episodes = [
        Episode(positions=frames[:, : core.mode.joints], commands=commands, observations=frames)
        for frames, commands in zip(observations, np.split(demos.commands, edges), strict=True)
    ]
    recording = from_simulation(Episodes(episodes, describe(core)), range(len(episodes)), core.arm)
    cameras = bool(demos.images)
    made = generate(
        recording, core.arm, core.controller, rng, cameras=cameras, size=size, copies=copies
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
