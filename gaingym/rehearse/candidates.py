"""Match a policy of any kind to a recording: its inputs, its setting and its training episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from gaingym.data.recorded import recording as recordings
from gaingym.deployment.deploy import Stated, cell_for, check_executor, deploy_spec
from gaingym.deployment.lerobot import was_trained_on, with_its_dataset
from gaingym.envs.settings import overlay, overlay_stored
from gaingym.errors import InputError
from gaingym.policies import TrainedPolicy
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.fit import listed
from gaingym.policies.lerobot.keys import ACTION, IMAGES
from gaingym.policies.loading import read_spec, unbounded
from gaingym.policies.spec import PolicySpec, controller_of
from gaingym.rehearse.demonstrations import GUST, Demonstrations
from gaingym.rehearse.plant import Scenario
from gaingym.rehearse.reference import ReferencePath
from gaingym.rehearse.units import check_units
from gaingym.study.settings import RunSettings
from gaingym.text import describe

_COMPARED = np.linspace(0, 1, 5)  # shares of an episode


@dataclass(frozen=True)
class Candidate:
    """A policy that the recording can be shown to.

    Attributes:
        settings: of the arm in free space.
        trained_on: the numbers of the episodes that it learned from, or None if unknown.
        incomparable: why its commands cannot be compared with the recorded ones, if so.
        width: its observation's size, if gaingym trained it and the recording is a robot's log.
        instructed: whether it is given the task's text.
    """

    source: str
    policy: TrainedPolicy
    settings: RunSettings
    cameras: tuple[str, ...]
    trained_on: frozenset[int] | None
    incomparable: str
    notes: tuple[str, ...]
    width: int | None = None
    instructed: bool = False

    @property
    def described(self) -> dict[str, Any]:
        """The gains, gust and executor that it runs with."""
        settings = self.settings
        ran = controller_of(settings.plain() | settings.setup().core().gains())
        if settings.gravity_compensation:
            del ran["gravity_compensation"]
        ran |= {"gust_kind": settings.gust_kind, "gust": settings.gust_size()}
        ran |= {k: v for k, v in settings.plain(("correlation_time", "sensor_noise")).items() if v}
        return ran | settings.setup().execution.model_dump(exclude_defaults=True)

    def seen_of(self, episodes: Sequence[int]) -> int | None:
        """How many of these it was trained on."""
        return None if self.trained_on is None else len(self.trained_on & set(episodes))

    def scenario(self, reference: ReferencePath) -> Scenario:
        """What this policy is rehearsed in."""
        if self.width is not None:
            ours = recordings.as_task_observations(reference.recording, self.width)
            reference = ReferencePath(ours, reference.arm, reference.tolerance)
        as_dict = self.settings.observation == "dict"
        setup = self.settings.setup().changed(observation="state", threads=1)
        return Scenario(reference, setup, self.cameras, as_dict, self.instructed)


def candidate(
    demos: Demonstrations, source: str, stated: Stated, trained_unit: str | None = None
) -> Candidate:
    """Open a policy, unless the recording lacks its inputs."""
    # The flags are for those of the policies that they can concern.
    spec = read_spec(source, stated.vec_normalize, stated.frame_padding)
    spec = with_its_dataset(spec, demos.given, stated.trained_on if spec.checkpoint else None)
    if spec.checkpoint is not None:
        return _checkpoint(demos, spec, spec.checkpoint, trained_unit)
    if spec.is_ours:
        return _trained_by_gaingym(demos, spec)
    cameras = demos.cameras
    if not demos.sample.cameras[0].keys() >= set(cameras):
        raise demos.lacks(source, ", ".join(IMAGES + name for name in cameras))
    if demos.ours:
        recorded = {k: v for k, v in demos.recorded.items() if k in RunSettings.model_fields}
        in_file = {k: v for k, v in spec.settings.items() if k not in demos.model}
        remembered = overlay(recorded, in_file)
        # What neither its file nor the user says of its training is as in the demonstrations.
        taught = replace(spec, settings=remembered)
        given = {k: v for k, v in demos.given.items() if k != "cameras"}  # those are the dataset's
        deployed = deploy_spec(taught, given, stated.trained)
        remembered = overlay(remembered, {k: v for k, v in stated.trained.items() if k != "servo"})
        note = f"Its actions are scaled for {describe(deployed.trained)}."
        return _candidate(demos, spec, deployed.policy, remembered, cameras, note)
    if any(episode.commands is None for episode in demos.log):
        raise InputError(f"The log holds no commands, to say what the actions of {source} mean.")
    commands = demos.log.stacked("commands")
    policy = spec.load((commands.min(axis=0), commands.max(axis=0)), None)
    note = "Its actions from −1 to 1 stand for the range of the recorded commands."
    return _candidate(demos, spec, policy, demos.recorded, cameras, note)


def _checkpoint(
    demos: Demonstrations, spec: PolicySpec, checkpoint: Checkpoint, unit: str | None
) -> Candidate:
    source = spec.source
    if checkpoint.lacking(demos.offered):
        raise demos.lacks(source, listed(checkpoint.features))
    known = {k: v for k, v in spec.settings.items() if v is not None}
    if known.get("task", demos.log.metadata.task) != demos.log.metadata.task and demos.ours:
        raise demos.lacks(source, f"{listed(checkpoint.features)} of the task {known['task']}")
    same_dataset = demos.lerobot is not None and was_trained_on(checkpoint, demos.root)
    if not same_dataset:
        check_units(demos.log.demonstrations(), source, checkpoint, unit)
    policy = replace(spec.load(unbounded(*checkpoint.features[ACTION]), None), data=spec.data)
    check_executor(spec, policy, demos.given)
    remembered = known if "task" in known else overlay_stored(demos.recorded, known)
    made = _candidate(demos, spec, policy, remembered, tuple(checkpoint.cameras))
    settings = made.settings.model_copy(update={"observation": "dict"})
    trained_on = demos.trained_on(checkpoint) if same_dataset else made.trained_on
    return replace(made, settings=settings, trained_on=trained_on, instructed=True)


def _trained_by_gaingym(demos: Demonstrations, spec: PolicySpec) -> Candidate:
    assert spec.action_range is not None
    source, remembered = spec.source, spec.settings
    policy, n = spec.load(spec.action_range, None), demos.arm.n
    cameras, task = tuple(remembered.get("cameras") or ()), remembered.get("task")
    wanted = {IMAGES + name: (3, *remembered["image_size"]) for name in cameras}
    reads = ", ".join(["the joints", *(spec.features or ())])
    reads += f" of the task {task}, {listed(wanted | {ACTION: policy.low.shape})}"
    if not demos.offered.items() >= wanted.items():
        raise demos.lacks(source, reads)
    if demos.ours:
        size = 6 if remembered.get("action_mode") == "tip" else n
        if demos.sample.gripper is not None:
            size += 1
        if task != demos.log.metadata.task or len(policy.low) != size:
            raise demos.lacks(source, reads)
        return _candidate(demos, spec, policy, remembered, cameras)
    if policy.data is None or policy.data.columns.max() >= 2 * n or len(policy.low) != n:
        raise demos.lacks(source, reads)
    task_named = {key: demos.given[key] for key in demos.given.keys() & {"task"}}
    width = cell_for(spec, demos.model | task_named).setup().core().observer.width
    return replace(
        _candidate(demos, spec, policy, remembered, cameras), width=width, trained_on=None
    )


def _candidate(
    demos: Demonstrations,
    spec: PolicySpec,
    policy: TrainedPolicy,
    remembered: Mapping[str, Any],
    cameras: tuple[str, ...],
    note: str = "",
) -> Candidate:
    source = spec.source
    if demos.cameras and set(demos.cameras) != set(cameras):
        raise InputError(f"{source} knows which cameras it reads. Leave out --cameras.")
    notes = (*policy.notes, note) if note and spec.output == "actions" else policy.notes
    settings, recorded = demos.settings_for(remembered), demos.recorded
    trained = controller_of(remembered) | {"action_mode": settings.action_mode}
    trained.pop("servo", None)
    other = {key: v for key, v in trained.items() if _differs(v, recorded.get(key, v))}
    incomparable = ""
    if other:
        incomparable = f"it learned commands for {describe(other)}"
    elif _differs(settings.control_hz, recorded["control_hz"]):
        incomparable = "it runs at another rate than the recording"
    notes = (_execution(settings, demos.given), *notes)
    trained_on = _trained_on(demos, policy)
    return Candidate(source, policy, settings, cameras, trained_on, incomparable, notes)


def _execution(settings: RunSettings, given: Mapping[str, Any]) -> str:
    """A sentence on how a policy's chunks are executed, and where each setting comes from."""

    def origin(*names: str) -> str:
        return "given" if given.keys() & set(names) else "its own"

    execution, parts = settings.setup().execution, []
    if execution.execute is None and execution.ensemble is None:
        parts.append(f"whole chunks ({origin('execute', 'ensemble')})")
    unusual = execution.model_dump(exclude_defaults=True)
    for name, value in execution:
        if value is not None and (name in unusual or name in given):
            parts.append(f"{describe({name: value})} ({origin(name)})")
    return f"Execution: {', '.join(parts)}."


def _trained_on(demos: Demonstrations, policy: TrainedPolicy) -> frozenset[int] | None:
    """The episodes that begin at a frame that the policy keeps, and go on close to those."""
    if (data := policy.data) is None or not demos.ours:
        return None
    frames = [
        episode.states[(_COMPARED * (episode.steps - 1)).astype(int)] for episode in demos.log
    ]
    present = data.columns < frames[0].shape[1]
    tree = scipy.spatial.cKDTree((data.frames / data.bandwidth)[:, present])
    gaps = tree.query(np.array(frames)[..., data.columns[present]] / data.bandwidth[present])[0]
    # Retargeting keeps a start exactly, and the rest nearly.
    return frozenset(np.flatnonzero((gaps[:, 0] < 1e-8) & (gaps.max(axis=1) < 1)).tolist())


def under_one_gust(candidates: Sequence[Candidate], given: Mapping[str, Any]) -> list[Candidate]:
    """The candidates, all under the default gust if they were trained under different ones."""
    settings = [policy.settings for policy in candidates]
    if len({(s.gust_kind, s.gust_size(), s.correlation_time) for s in settings}) <= 1:
        return list(candidates)
    gust = {key: given.get(key, RunSettings.model_fields[key].default) for key in GUST}
    return [replace(c, settings=c.settings.model_copy(update=gust)) for c in candidates]


def _differs(value: Any, other: Any) -> bool:
    if isinstance(value, str):
        return value != other
    return not np.allclose(value, other, rtol=1e-3)
