"""Learn from a recorded dataset: its settings, and its frames under the study's controller."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.reading import read
from gaingym.envs.core import Core
from gaingym.envs.settings import EnvSettings, Shared, overlay_stored, plain, without_derived_gains
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.learning import Frames
from gaingym.retarget import replay
from gaingym.retarget.retargeting import retarget
from gaingym.sim.mjcf import BUILT_IN
from gaingym.sim.servo import IDEAL, load_servo
from gaingym.study.settings import DEMO_KEYS
from gaingym.text import describe

_MUST_MATCH = ("task", "action_mode", "control_hz")


def read_demonstrations(path: Path) -> Episodes:
    """A dataset of one of our tasks, without the frames that a fixed horizon froze."""
    episodes = read(path)
    if episodes.metadata.task is None or any(episode.observations is None for episode in episodes):
        raise InputError(
            f"{path} holds no observations of a gaingym task, so there is no task to measure its "
            "clone on. `gaingym record` makes such datasets; `gaingym diagnose` reads any log."
        )
    return without_frozen_frames(episodes)


def without_frozen_frames(episodes: Episodes) -> Episodes:
    """Each episode up to its ending, if a fixed horizon kept it going."""
    if episodes.metadata.env_kwargs.get("fixed_horizon"):
        return replace(episodes, episodes=[_until_its_ending(episode) for episode in episodes])
    return episodes


def _until_its_ending(episode: Episode) -> Episode:
    joints = episode.states[:, : 2 * episode.positions.shape[1]]
    live = (joints[: episode.steps] != joints[-1]).any(axis=1)
    if episode.rewards is not None:
        live |= episode.rewards != 0
    steps = int(np.flatnonzero(live).max(initial=0)) + 1
    lengths = dict.fromkeys(("commands", "labels", "rewards"), steps)
    lengths |= dict.fromkeys(("positions", "observations"), steps + 1)
    parts = {name: getattr(episode, name) for name in lengths}
    images = {name: video[: steps + 1] for name, video in episode.images.items()}
    cut = {name: part[: lengths[name]] for name, part in parts.items() if part is not None}
    return replace(episode, **cut, images=images, terminated=steps < episode.steps)


def settings_of(about: Metadata, given: Mapping[str, Any], dataset: str) -> dict[str, Any]:
    """The settings that `dataset` was recorded with. Any module or file must be `given`."""
    # It knows nothing of the gusts to measure under.
    skipped = EnvSettings.model_fields.keys() - Shared.model_fields.keys()
    skipped |= {"damping_ratio", "fixed_horizon"}
    recorded = {k: v for k, v in about.env_kwargs.items() if k not in skipped and v is not None}
    recorded = {"delay": 0.0, "gravity_compensation": True} | recorded  # unless they were given
    recorded |= about.model_dump(include={"task", "kp", "kd", "control_hz", "action_mode"})
    if "reference" in recorded:
        recorded["reference"] = dataset
    if "servo" in recorded:
        recorded["servo"] = dataset
    # Held-out demonstrations are then made as the dataset's were.
    recorded |= about.operator
    if len(about.disturbances) == 1:
        gust = about.disturbances[0]
        if gust["kind"] == given.get("gust_kind", "torque") and np.size(gust["std"]) == 1:
            recorded["demo_gust"] = float(np.ravel(gust["std"])[0])
    about.named_task(given.get("task"))
    if "arm" not in given and recorded.get("arm", BUILT_IN[0]) not in BUILT_IN:
        raise InputError(
            f"The dataset was recorded on {recorded['arm']!r}. Name that arm yourself."
        )
    return without_derived_gains(recorded)


def as_recorded(values: Mapping[str, Any], episodes: Episodes) -> dict[str, Any]:
    """The settings, with those that were not given taken from the dataset."""
    recorded = settings_of(episodes.metadata, values, values["dataset"])
    for key in _MUST_MATCH:
        if key in values and key in recorded and values[key] != recorded[key]:
            raise InputError(
                f"The dataset was recorded with {key} = {recorded[key]!r}, not {values[key]!r}. "
                "`gaingym retarget` rewrites a dataset for another mode or rate."
            )
    for key in DEMO_KEYS:
        if values.get(key) not in (None, 0, "scripted"):
            raise InputError(f"{key} cannot change a dataset that is already recorded.")
    given = {k: v for k, v in values.items() if v is not None and k not in DEMO_KEYS}
    return overlay_stored(recorded, given) | {"demos": len(episodes.recorded())}


def seen(episodes: Episodes) -> dict[int, int]:
    """For each environment seed, how many first episodes to skip to meet none of these."""
    streams = sorted(episode.stream for episode in episodes if episode.stream is not None)
    return {seed: index + 1 for seed, index in streams}


def differences(episodes: Episodes, setup: Setup) -> str:
    """In words, why the dataset's commands would make another motion in `setup`, if they would."""
    about, core = episodes.metadata, setup.core()
    recorded: dict[str, Any] = {
        "kp": about.kp,
        "kd": about.kd,
        "delay": about.env_kwargs.get("delay", 0.0),
    }
    if about.env_kwargs.get("gravity_compensation", True) != core.settings.gravity_compensation:
        return f"gravity_compensation {not core.settings.gravity_compensation}"
    servo = load_servo(core.settings.servo) if core.settings.servo else None
    if about.env_kwargs.get("servo") != plain(servo):
        return "another servo"
    used = core.gains() | {"delay": core.settings.delay}
    if not all(np.allclose(recorded[key], used[key]) for key in recorded):
        return describe(recorded)
    return "" if _replays(episodes, setup) else "another arm"


def _controller(core: Core) -> dict[str, Any]:
    rest = core.settings.plain(("delay", "gravity_compensation", "servo", "servo_draw"))
    return without_derived_gains(core.gains()) | rest | {"servo": rest["servo"] or IDEAL}


def _replays(episodes: Episodes, setup: Setup) -> bool:
    """Whether the first commands repeat their motion on the setup's arm, if that can be tried."""
    about, first = episodes.metadata, episodes[0]
    if first.stream is None or first.commands is None or about.env_kwargs.get("sensor_noise"):
        return True
    return replay.repeats(
        replay.as_recorded(episodes, setup.arguments["arm"], setup.task), episodes
    )


def frames_for(episodes: Episodes, setup: Setup) -> Frames:
    """The labelled frames, retargeted if `setup` has another controller or arm."""
    if differences(episodes, setup):
        where: Any = {"arm": setup.arguments["arm"], "task": setup.task}
        episodes = retarget(episodes, **where, **_controller(setup.core())).episodes
    index = np.repeat(np.arange(len(episodes)), [episode.steps for episode in episodes])
    cameras = setup.core().cameras
    cameras.check_size(episodes.steps)
    images = {}
    for name in cameras.names:
        if name not in episodes[0].images or episodes[0].images[name].shape[1:] != cameras.shape:
            raise InputError(f"The dataset has no images of {name!r} at this image_size.")
        images[name] = np.concatenate([np.asarray(e.images[name][: e.steps]) for e in episodes])
    frames = Frames(
        episodes.stacked("observations"), episodes.stacked("labels"), index, None, images
    )
    if len(episodes.recorded()) == len(episodes):
        return frames
    rejoins = np.array(_rejoins(episodes))[index]
    return replace(frames, rejoins=rejoins, demonstrations=frames[rejoins < 0])


def _rejoins(episodes: Episodes) -> list[int]:
    """For each recovery the nearest demonstrated step to its last one, and otherwise −1."""
    rejoins, first, demo = [], 0, episodes[0].positions[:0]
    for episode in episodes:
        if episode.recovery:
            distances = np.linalg.norm(demo - episode.positions[episode.steps - 1], axis=1)
            rejoins.append(first + int(distances.argmin()))
        else:
            first, demo = first + len(demo), episode.positions[: episode.steps]
            rejoins.append(-1)
    return rejoins
