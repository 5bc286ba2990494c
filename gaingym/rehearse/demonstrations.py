"""A dataset or a log on the model of its arm, and what it can show a policy."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.control.gains import GAINS
from gaingym.data.episodes import Episode
from gaingym.data.folders import SIDECAR
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.units import on_arm
from gaingym.data.reading import read_as_stored, sources, units_for
from gaingym.data.recorded import recording as recordings
from gaingym.data.sidecar import controller_settings
from gaingym.envs.settings import Execution, Shared
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.fit import listed
from gaingym.policies.lerobot.keys import ACTION, IMAGES, REST, STATE
from gaingym.policies.spec import CONTROLLER
from gaingym.rehearse.plant import Scenario
from gaingym.rehearse.reference import ReferencePath
from gaingym.sim.arm import load_arm
from gaingym.study.from_dataset import settings_of, without_frozen_frames
from gaingym.study.settings import RunSettings, as_trained
from gaingym.tasks.free_space import FreeSpace, FreeSpaceWithGripper

_ARM = ("arm", "tip", "joints")
GUST = ("gust", "gust_kind", "correlation_time")
SETTINGS = {*Shared.model_fields, *Execution.model_fields, *GUST} - {"fixed_horizon"}
"""The settings that affect a rehearsal."""


class Demonstrations:
    """A dataset on an arm.

    Attributes:
        usable: the numbers of its demonstrations that did not fail, and are long enough.
        ours: whether gaingym recorded it, with a task's observations.
        recorded, given, model: the settings that it states, the user's, and those of the arm.
        sample: one episode, which shows the layout of all.
        lerobot: its `Folder`, if it is a LeRobot dataset.
    """

    def __init__(self, dataset: Path, columns: Columns, given: Mapping[str, Any]) -> None:
        if others := given.keys() - SETTINGS:
            raise InputError(f"A rehearsal has no task, so it takes no {min(others)}.")
        if "action_mode" in given:
            raise InputError("Each policy keeps its action mode. A log's is --log.action-mode.")
        self.given = dict(given)
        # These are used before the others are known, so they are checked first.
        early = {key: given[key] for key in ("cameras", *_ARM) if key in given}
        named = RunSettings.parse({"task": FreeSpace, **early})
        self.cameras = named.cameras or ()
        self.log = log = read_as_stored(dataset, columns)
        self._columns = units_for(log, columns)
        about, self.root = log.metadata, sources(dataset)[0]
        self.ours = about.task is not None and log[0].observations is not None
        self.recorded: dict[str, Any] = {"control_hz": about.control_hz}
        self.recorded["action_mode"] = about.action_mode or "absolute"
        if self.ours:
            self.log = log = without_frozen_frames(log)
            self.recorded = settings_of(about, {"task": about.task, **given}, str(self.root))
        elif "arm" not in given:
            raise InputError("Give the model of the logged arm with --arm.")
        else:
            self.recorded |= controller_settings(about.env_kwargs, self.root)
        self.model = {k: v for k, v in (self.recorded | self.given).items() if k in _ARM}
        self.model.setdefault("arm", "spatial7" if about.has_gripper else "planar2")
        model, gripper = self.model, self.ours and about.has_gripper
        self.arm = load_arm(model["arm"], model.get("tip"), model.get("joints"), gripper)
        self.usable = recordings.usable(log)
        if not self.usable:
            raise InputError(f"Every episode of {dataset} failed, or is too short to rehearse.")
        self.notes = list(log.notes)
        self.lerobot: Any = None
        if (self.root / "meta/info.json").is_file():
            from gaingym.data.formats.lerobot.folder import Folder

            self.lerobot = Folder(self.root)
        self.sample = self._recording(self.usable[:1])
        if not self.ours and not {*given, *self.recorded} & {"servo", "kp"}:
            self.notes.append(
                "The arm has its model's own ideal servo, which may be far from your robot's. "
                "`gaingym twin` fits one, for --servo."
            )
        self.settings_for(self.recorded).setup().core()  # a wrong flag is no fault of one policy

    def _recording(self, numbers: Sequence[int]) -> recordings.Recording:
        log = self.log
        if self.ours:
            return recordings.from_simulation(log, numbers, self.arm)
        if any(log.turns):
            raise InputError("A joint of the log wraps around, which a rehearsal cannot follow.")
        if log.metadata.action_mode == "velocity":
            raise InputError("A rehearsal needs a log whose commands are targets or deltas.")
        placed = on_arm(log.demonstrations(), self.arm, self._columns)
        self.notes += placed.episodes.notes
        return recordings.from_log(log, numbers, placed, [_features(log[i]) for i in numbers])

    def reference(self, numbers: Sequence[int], tolerance: float | None) -> ReferencePath:
        """The reference path of the episodes with these numbers."""
        return ReferencePath(self._recording(numbers), self.arm, tolerance)

    def replay_scenario(self, reference: ReferencePath, like: RunSettings) -> Scenario:
        """The scenario of the recorded commands: their own controller, and the gust of `like`."""
        ignored = {*Execution.model_fields, "control_hz"}
        if self.ours:  # it states its controller
            ignored |= {*CONTROLLER, *GAINS, "servo_draw"}
        gust = like.plain(GUST) | {"gust": like.gust_size()}
        settings = self.settings_for(self.recorded, ignored).model_copy(update=gust)
        return Scenario(reference, settings.setup().changed(observation="state", threads=1))

    def settings_for(
        self, remembered: Mapping[str, Any], ignored: Collection[str] = ()
    ) -> RunSettings:
        """The settings of the arm in free space: a policy's `remembered` ones, and the user's."""
        sample = self.sample
        given = {k: v for k, v in self.given.items() if k not in ("cameras", *ignored)}
        values = as_trained({**remembered, "cameras": None}, given)
        kept = {k: v for k, v in values.items() if k in SETTINGS and k not in _ARM}
        kept |= {"task": FreeSpace, "pose": sample.q[0].tolist(), **self.model}
        if self.ours and sample.gripper is not None:
            kept |= {"task": FreeSpaceWithGripper, "opening": float(sample.commands[0, -1])}
        return RunSettings.parse(kept)

    @property
    def offered(self) -> dict[str, tuple[int, ...]]:
        """Its features, under LeRobot's names."""
        sample = self.sample
        rest = sample.values.shape[1] - sample.joints
        offered = {STATE: (sample.joints,), **({REST: (rest,)} if rest else {})}
        images = {
            IMAGES + name: (3, *video.shape[1:3]) for name, video in sample.cameras[0].items()
        }
        return offered | images | {ACTION: sample.commands.shape[1:]}

    def lacks(self, source: str, reads: str) -> InputError:
        """The refusal of a policy that `reads` something else."""
        task = f" of the task {self.log.metadata.task}" if self.ours else ""
        videos = self.lerobot.video_keys if self.lerobot else []
        missing = ", ".join(
            key for key in videos if key.startswith(IMAGES) and key not in self.offered
        )
        gone = f"\n  Its videos of {missing} are missing." if missing else ""
        return InputError(
            f"The recording lacks what {source} needs.\n"
            f"  The policy has:    {reads}\n"
            f"  The recording has: {listed(self.offered)}{task}{gone}"
            + "".join(f"\n  {note}" for note in self.log.notes if SIDECAR in note)
        )

    def trained_on(self, checkpoint: Checkpoint) -> frozenset[int]:
        """The episodes that a checkpoint learned from, if this is the dataset of its training."""
        trained = set(checkpoint.trained_episodes(self.lerobot.task_of_each_episode()))
        # Reading may have split an episode of the dataset, or some may have been deleted.
        stored = list(self.lerobot.spans)
        if self.log[0].origin is not None:
            stored = [
                self.lerobot.episode_index[e.origin.nearest_rows[0]] for e in self.log if e.origin
            ]
        # A policy that learned from a recovery has seen the demonstration before it.
        recorded = np.array(self.log.recorded())
        indices = [index for index, number in enumerate(stored) if number in trained]
        return frozenset(recorded[np.searchsorted(recorded, indices, "right") - 1].tolist())


def _features(episode: Episode) -> Array:
    """What a LeRobot policy saw as numbers besides the positions, (F, k)."""
    origin = episode.origin
    if origin is None or origin.table.lerobot is None or REST not in origin.table.names:
        return episode.positions[:, :0]
    return origin.table.numbers([REST]).values[origin.nearest_rows]
