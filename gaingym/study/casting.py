"""Fit a policy of any kind to a recording: its inputs, its setting, and what it has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from gaingym.analysis.pooling import describe
from gaingym.analysis.rehearsal import recording as recordings
from gaingym.analysis.rehearsal.course import Course
from gaingym.analysis.rehearsal.stage import Staging
from gaingym.checks import Array
from gaingym.data.columns import Columns
from gaingym.data.folders import SIDECAR
from gaingym.data.formats.films import IMAGES, open_films
from gaingym.data.reading import read, sources
from gaingym.envs.settings import Execution, Shared
from gaingym.errors import InputError
from gaingym.policies import TrainedPolicy, load_policy
from gaingym.policies.lerobot.checkpoint import ACTION, REST, STATE, Checkpoint
from gaingym.policies.lerobot.fit import listed
from gaingym.policies.loading import remembered_settings
from gaingym.sim.arm import load_arm
from gaingym.study.checkpoints import controller_of, origin_of, was_trained_on
from gaingym.study.evaluation import check_executor, deploy
from gaingym.study.recorded import read_demonstrations, settings_of
from gaingym.study.settings import RunSettings, as_trained
from gaingym.tasks.free_space import FreeSpace, FreeSpaceWithGripper

_ARM = ("arm", "tip", "joints")
_GUST = ("gust", "gust_kind", "correlation_time")
SETTINGS = {*Shared.model_fields, *Execution.model_fields, *_GUST} - {"fixed_horizon"}
"""Those that bear on a rehearsal. A task's own do not."""
_FEWEST_FRAMES = 5
_COMPARED = np.linspace(0, 1, 5)  # shares of an episode


@dataclass(frozen=True)
class Cast:
    """A policy that the recording can be shown to.

    Attributes:
        settings: of the arm in free space.
        trained_on: the numbers of the episodes that it learned from, or None if nothing tells.
        incomparable: why its commands cannot be held against the recorded ones, if they cannot.
        width: that of its observation, if it is one of ours that reads only the arm of a log.
    """

    source: str
    policy: TrainedPolicy
    settings: RunSettings
    cameras: tuple[str, ...]
    trained_on: frozenset[int] | None
    incomparable: str
    notes: tuple[str, ...]
    width: int | None = None

    @property
    def described(self) -> dict[str, Any]:
        """The gains, gust and executor that it runs with."""
        settings = self.settings
        ran = controller_of(settings.plain() | settings.setup().core().gains())
        ran |= {"gust_kind": settings.gust_kind, "gust": settings.gust_size()}
        ran |= {k: v for k, v in settings.plain(("correlation_time", "sensor_noise")).items() if v}
        return ran | settings.setup().execution.model_dump(exclude_defaults=True)

    def seen_of(self, episodes: Sequence[int]) -> int | None:
        """How many of these it was trained on."""
        return None if self.trained_on is None else len(self.trained_on & set(episodes))

    def staging(self, course: Course) -> Staging:
        """It and the recording together."""
        if self.width is not None:
            ours = recordings.in_our_form(course.recording, self.width)
            course = Course(ours, course.arm, course.tolerance)
        as_dict = self.settings.observation == "dict"
        setup = self.settings.setup().changed(observation="state", threads=1)
        return Staging(course, setup, self.cameras, as_dict)


class Library:
    """A dataset on an arm.

    Attributes:
        usable: the numbers of its episodes that did not fail, and are long enough.
    """

    def __init__(
        self, dataset: Path, columns: Columns, given: Mapping[str, Any], opening: Mapping[str, Any]
    ) -> None:
        if others := given.keys() - SETTINGS:
            raise InputError(f"A rehearsal has no task, so it takes no {min(others)}.")
        if "action_mode" in given:
            raise InputError("Each policy keeps its action mode. A log's is --log.action-mode.")
        self._given, self._opening, self._columns = dict(given), dict(opening), columns
        self.log = log = read(dataset, replace(columns, unit=(), signs=(), zeros=()), images=False)
        about, self._root = log.metadata, sources(dataset)[0]
        self._ours = about.task is not None and log[0].observations is not None
        self._recorded: dict[str, Any] = {"control_hz": about.control_hz}
        self._recorded["action_mode"] = about.action_mode or "absolute"
        if self._ours:
            self.log = log = read_demonstrations(dataset, images=False)
            self._recorded = settings_of(about, {"task": about.task, **given}, str(self._root))
        elif "arm" not in given:
            raise InputError("Give the model of the arm that the log is of, with --arm.")
        self._model = {k: v for k, v in (self._recorded | self._given).items() if k in _ARM}
        self._model.setdefault("arm", "spatial7" if about.has_gripper else "planar2")
        where = (self._model.get(key) for key in _ARM)
        self._arm = load_arm(*where, gripper=self._ours and about.has_gripper)  # type: ignore[arg-type,misc]
        self.usable = [
            number
            for number, one in enumerate(log)
            if one.success is not False and len(one.positions) >= _FEWEST_FRAMES
        ]
        if not self.usable:
            raise InputError(f"Every episode of {dataset} failed, or is too short to rehearse.")
        self.notes = list(log.notes)
        self._films, self._gone = open_films(self._root)
        self._rest: list[Array] | None = None
        if not self._ours and (self._root / "meta/info.json").is_file():
            from gaingym.data.formats.lerobot import environment_states

            if (rest := environment_states(self._root, log)) is None:
                self._films, self._gone = {}, [*self._gone, *self._films]
            self._rest = rest
        self._sample = self._recording(self.usable[:1])
        if not self._ours and not given.keys() & {"servo", "kp"}:
            self.notes.append(
                "The arm has its model's own ideal servo, which may be far from your robot's. "
                "`gaingym twin` fits one, for --servo."
            )
        self._settings(self._recorded).setup().core()  # a wrong flag is no fault of one policy

    def _recording(self, numbers: Sequence[int]) -> recordings.Recording:
        if self._ours:
            made = recordings.of_our_own(self.log, numbers, self._arm)
        else:
            made, notes = recordings.from_elsewhere(
                self.log, numbers, self._arm, self._columns, self._rest
            )
            self.notes += notes
        return replace(made, films=self._films)

    def course(self, numbers: Sequence[int], tolerance: float | None) -> Course:
        """Of the episodes with these numbers."""
        return Course(self._recording(numbers), self._arm, tolerance)

    def _settings(self, remembered: Mapping[str, Any]) -> RunSettings:
        sample = self._sample
        given = {k: v for k, v in self._given.items() if k != "cameras"}
        values = as_trained({**remembered, "cameras": None}, given)
        kept = {k: v for k, v in values.items() if k in SETTINGS and k not in _ARM}
        kept |= {"task": FreeSpace, "pose": sample.q[0].tolist(), **self._model}
        if self._ours and sample.gripper is not None:
            kept |= {"task": FreeSpaceWithGripper, "opening": float(sample.commands[0, -1])}
        return RunSettings.parse(kept)

    @property
    def _offered(self) -> dict[str, tuple[int, ...]]:
        sample = self._sample
        rest = sample.values.shape[1] - sample.joints
        offered = {STATE: (sample.joints,), **({REST: (rest,)} if rest else {})}
        images = {IMAGES + name: (3, *film.size) for name, film in self._films.items()}
        return offered | images | {ACTION: sample.commands.shape[1:]}

    def _lacks(self, source: str, reads: str) -> InputError:
        task = f" of the task {self.log.metadata.task}" * self._ours
        gone = f"\n  Its images of {', '.join(self._gone)} are missing, or do not match its frames."
        return InputError(
            f"The recording lacks what {source} needs.\n"
            f"  The policy has:    {reads}\n"
            f"  The recording has: {listed(self._offered)}{task}{gone * bool(self._gone)}"
            + "".join(f"\n  {note}" for note in self.log.notes if SIDECAR in note)
        )

    def cast(self, source: str) -> Cast:
        """Open a policy. It is refused if the recording lacks its inputs."""
        if (checkpoint := Checkpoint.find(source)) is not None:
            return self._cast_checkpoint(source, checkpoint)
        if remembered := remembered_settings(source):
            return self._cast_ours(source, remembered)
        cameras = tuple(self._given.get("cameras") or ())
        if not self._films.keys() >= set(cameras):
            raise self._lacks(source, ", ".join(IMAGES + name for name in cameras))
        opening = {k: v for k, v in self._opening.items() if k != "trained_on"}
        if self._ours:  # its actions mean what they do in the dataset's environment
            self.log.metadata.named_task(self._given.get("task"))
            recorded = {k: v for k, v in self._recorded.items() if k in RunSettings.model_fields}
            trained = controller_of(recorded) | (opening.pop("trained", None) or {})
            deployed = deploy(source, as_trained(recorded, self._given), trained, **opening)
            return self._cast(source, deployed.policy, self._recorded, cameras, deployed.note)
        if any(one.commands is None for one in self.log):
            raise InputError(
                f"The log holds no commands, to say what the actions of {source} mean."
            )
        opening.pop("trained", None)
        commands = self.log.stacked("commands")
        policy = load_policy(source, span=(commands.min(axis=0), commands.max(axis=0)), **opening)
        note = "Its actions from −1 to 1 stand for the range of the recorded commands."
        return self._cast(source, policy, self._recorded, cameras, note)

    def _cast_checkpoint(self, source: str, checkpoint: Checkpoint) -> Cast:
        offered = self._offered
        if any(offered.get(name) != shape for name, shape in checkpoint.features.items()):
            raise self._lacks(source, listed(checkpoint.features))
        origin = origin_of(checkpoint, self._given, self._opening.get("trained_on"))
        known = {k: v for k, v in origin.settings.items() if v is not None}
        if known.get("task", self.log.metadata.task) != self.log.metadata.task and self._ours:
            raise self._lacks(source, f"{listed(checkpoint.features)} of the task {known['task']}")
        self._check_units(source, checkpoint)
        policy = replace(load_policy(checkpoint.folder), data=origin.data)
        check_executor(policy, checkpoint, self._given)
        remembered = known if "task" in known else self._recorded | known
        cast = self._cast(source, policy, remembered, tuple(checkpoint.cameras))
        cast = replace(cast, settings=cast.settings.model_copy(update={"observation": "dict"}))
        if was_trained_on(checkpoint, self._root):
            return replace(cast, trained_on=frozenset(checkpoint.trained_episodes(len(self.log))))
        return cast

    def _check_units(self, source: str, checkpoint: Checkpoint) -> None:
        """Refuse a checkpoint whose positions are on another scale than the recording's."""
        ends = [checkpoint.statistics.get(f"{STATE}.{end}") for end in ("min", "max")]
        if ends[0] is None or ends[1] is None:
            return
        theirs, ours = (
            np.abs(np.r_[ends[0], ends[1]]).max(),
            np.abs(self.log.stacked("positions")).max(),
        )
        if not 0.1 * ours < theirs < 10 * ours:
            raise InputError(
                f"{source} was trained on positions of up to {theirs:.3g}, and the recording's "
                f"go up to {ours:.3g}, so their units differ."
            )

    def _cast_ours(self, source: str, remembered: Mapping[str, Any]) -> Cast:
        policy, n = load_policy(source), self._arm.n
        cameras, task = tuple(remembered.get("cameras") or ()), remembered.get("task")
        wanted = {IMAGES + name: (3, *remembered["image_size"]) for name in cameras}
        reads = ", ".join(["the joints", *remembered.get("features", ())])
        reads += f" of the task {task}, {listed(wanted | {ACTION: policy.low.shape})}"
        if not self._offered.items() >= wanted.items():
            raise self._lacks(source, reads)
        if self._ours:
            size = 6 if remembered.get("action_mode") == "tip" else n
            if task != self.log.metadata.task or len(policy.low) != size + (
                self._sample.gripper is not None
            ):
                raise self._lacks(source, reads)
            return self._cast(source, policy, remembered, cameras)
        if policy.data is None or policy.data.columns.max() >= 2 * n or len(policy.low) != n:
            raise self._lacks(source, reads)
        width = deploy(source, self._model).cell.setup().core().observer.width
        return replace(
            self._cast(source, policy, remembered, cameras), width=width, trained_on=None
        )

    def _cast(
        self,
        source: str,
        policy: TrainedPolicy,
        remembered: Mapping[str, Any],
        cameras: tuple[str, ...],
        *notes: str,
    ) -> Cast:
        if self._given.get("cameras") and set(self._given["cameras"]) != set(cameras):
            raise InputError(f"{source} knows which cameras it reads. Leave out --cameras.")
        # A policy that is run as it was written gives commands, which nothing scales.
        notes = notes if type(policy.model).__module__.startswith("gaingym.") else ()
        settings, recorded = self._settings(remembered), self._recorded
        own = controller_of(remembered) | {"action_mode": settings.action_mode}
        other = [k for k in own if k != "servo" and _differs(own[k], recorded.get(k, own[k]))]
        why = f"it learned commands for {describe({k: own[k] for k in other})}" * bool(other)
        if _differs(settings.control_hz, recorded["control_hz"]):
            why = why or "it runs at another rate than the recording"
        return Cast(source, policy, settings, cameras, self._trained_on(policy), why, notes)

    def _trained_on(self, policy: TrainedPolicy) -> frozenset[int] | None:
        """The episodes that begin at a frame that the policy keeps, and go on close to those."""
        if (data := policy.data) is None or not self._ours:
            return None
        frames = [one.states[(_COMPARED * (one.steps - 1)).astype(int)] for one in self.log]
        present = data.columns < frames[0].shape[1]
        tree = cKDTree((data.frames / data.bandwidth)[:, present])
        gaps = tree.query(np.array(frames)[..., data.columns[present]] / data.bandwidth[present])[0]
        # Retargeting keeps a start exactly, and the rest nearly.
        return frozenset(np.flatnonzero((gaps[:, 0] < 1e-8) & (gaps.max(axis=1) < 1)).tolist())


def under_one_gust(casts: Sequence[Cast], given: Mapping[str, Any]) -> list[Cast]:
    """The same, but under the arm's usual gust if they remember different ones."""
    gusts = {
        (one.settings.gust_kind, one.settings.gust_size(), one.settings.correlation_time)
        for one in casts
    }
    usual = {key: given.get(key, RunSettings.model_fields[key].default) for key in _GUST}
    shared = usual if len(gusts) > 1 else {}
    return [replace(one, settings=one.settings.model_copy(update=shared)) for one in casts]


def _differs(one: Any, other: Any) -> bool:
    return one != other if isinstance(one, str) else not np.allclose(one, other, rtol=1e-3)
