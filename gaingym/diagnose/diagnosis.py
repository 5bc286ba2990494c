"""Distance from the data, pull-back, and where rollouts leave the data, from recordings."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from gaingym.checks import per_joint
from gaingym.data.episodes import Episodes
from gaingym.data.joint_names import pair
from gaingym.data.logs.angle_wrapping import on_the_same_turn
from gaingym.data.logs.columns import Columns
from gaingym.data.logs.units import calibrated, on_arm
from gaingym.data.reading import units_for
from gaingym.diagnose.coverage import Coverage, coverage
from gaingym.diagnose.findings import find
from gaingym.diagnose.findings.ends import unfinished
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.logs import SHARE_OF_SPREAD, Logs
from gaingym.errors import InputError
from gaingym.measure.distance import (
    BINS,
    CAP,
    Nearest,
    beyond_one_bandwidth,
    distinct,
    share,
    tally,
)
from gaingym.measure.intervals import Estimate, rate
from gaingym.measure.pull_back import pull_back
from gaingym.sim.arm import Arm

_FOLDS, _PROBES = 4, 1000
_REPORT_EVERY = 200_000  # frames


@dataclass(frozen=True)
class FirstExit:
    """Where a rollout first reached one length scale from the data."""

    episode: int
    step: int
    position: list[float]
    joint: str
    """The joint that was farthest from the nearest demonstration's frame."""
    came_back: bool
    """Whether the rollout ended within one length scale again."""


@dataclass(frozen=True)
class Rollouts:
    """The rollouts, measured against the demonstrations."""

    bins: dict[str, Estimate]
    """The share of frames at each distance, in length scales."""
    beyond_one_bandwidth: Estimate
    pull_back: Estimate
    left: Estimate
    """The share of rollouts that ever reached one length scale from the data."""
    departures: list[FirstExit]
    findings: Sequence[Finding] = ()
    """Most important first."""
    unfinished: Sequence[int] = ()
    """The rollouts that never reach a pose in which a demonstration ends."""
    unchecked: Sequence[str] = ()
    """A sentence for each reason that a check was not made."""


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`."""

    bandwidth: list[float]
    """The length scale per joint, in the positions' unit."""
    bandwidth_source: str
    """"given", "recorded" (the task's own) or "estimated"."""
    demos: Coverage
    rollouts: Rollouts | None
    notes: tuple[str, ...]
    distances: list[np.ndarray] = field(default_factory=list, repr=False)
    """Each rollout's distance from the data at each step, in length scales."""

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, without the curves."""
        fields = asdict(replace(self, distances=[]))
        del fields["distances"]
        return {"version": 1, **fields}


def diagnose(
    demos: Episodes,
    rollouts: Episodes | None = None,
    *,
    bandwidth: float | Sequence[float] | None = None,
    columns: Columns | None = None,
    arm: Arm | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Diagnosis:
    """Assess `demos`, and measure `rollouts` against them, pairing their joints by name.

    Args:
        bandwidth: the length scale for distances, one value or one per joint. The default is the
            task's for a dataset that gaingym recorded, and otherwise estimated from `demos`.
        columns: the logs' units, if they are still in those of their files. Findings keep those.
        arm: the model, for findings in centimetres at the end effector.
        progress: called with the name of each stage as it begins.
    """
    stored_demos, stored_rollouts = demos.demonstrations(), rollouts
    columns = units_for(demos, columns or Columns())
    demos = calibrated(stored_demos, columns)
    joints = len(demos.metadata.joint_names)
    notes = [f"Demonstrations: {note}" for note in demos.notes]
    if rollouts is not None:
        rollouts = aligned(calibrated(rollouts, units_for(rollouts, columns)), demos)
        notes += [f"Rollouts: {note}" for note in rollouts.notes]
        _check_alike(demos, rollouts)
    scales, source = dict(demos.metadata.bandwidths), "recorded"
    every_episode = [*demos, *(() if rollouts is None else rollouts)]
    if any(episode.observations is None for episode in every_episode):
        scales = {column: width for column, width in scales.items() if column < joints}
    if bandwidth is not None:
        given, source = per_joint("bandwidth", bandwidth, joints), "given"
        if (given <= 0).any():
            raise InputError(f"bandwidth must be positive, got {bandwidth}.")
        scales |= dict(enumerate(given.tolist()))
    elif not scales:
        progress("Estimating the length scale")
        from_spread, from_gaps = _candidate_scales([demo.positions[: demo.steps] for demo in demos])
        scales, source = dict.fromkeys(range(joints), max(from_spread, from_gaps)), "estimated"
        if from_gaps > from_spread:
            notes.append(
                "The demonstrations lie far apart, so the length scale was widened from "
                f"{from_spread:.3g}. Every result is at that coarse scale; give the task's "
                "tolerance as --bandwidth."
            )
    data = _scaled(demos, scales)
    progress("Assessing the demonstrations")
    result = Diagnosis([scales[j] for j in range(joints)], source, coverage(data), None, ())
    if rollouts is not None and stored_rollouts is not None:
        measured, distances = _measure(Nearest(np.concatenate(data)), rollouts, scales, progress)
        progress("Looking for findings")
        stated = None
        if source != "estimated":
            spreads = [
                log.stacked("positions").std(axis=0) + 1e-300 for log in (stored_demos, demos)
            ]
            stated = np.array(result.bandwidth) * spreads[0] / spreads[1]
        model = None if arm is None else (arm, on_arm(stored_demos, arm, columns, "--"))
        logs = Logs(stored_demos, aligned(stored_rollouts, stored_demos), stated, model)
        findings, unchecked = find(logs)
        measured = replace(
            measured, findings=findings, unfinished=unfinished(logs), unchecked=unchecked
        )
        result = replace(result, rollouts=measured, distances=distances)
        if np.median([run[0] for run in distances if len(run)]) >= CAP:
            notes.append(
                "Most rollouts start far from the data. Check their units, zero and joints."
            )
    return replace(result, notes=tuple(notes))


def aligned(rollouts: Episodes, demos: Episodes) -> Episodes:
    """`rollouts` with the joints of `demos`, in their order and on the same turn.

    Joints that are only numbered pair in order. Other names that differ are an `InputError`.
    """
    names = demos.metadata.joint_names
    rollout_names = rollouts.metadata.joint_names
    mismatch = f"The demonstrations' joints are {list(names)}, the rollouts' {list(rollout_names)}."
    try:
        order = pair(names, rollout_names)
    except InputError as error:
        raise InputError(mismatch) from error
    if order is None and len(names) != len(rollout_names):
        raise InputError(mismatch)
    if order is not None and order != list(range(len(rollout_names))):
        # An observation's other columns have no names to pair by, and are left behind.
        rollouts = rollouts.joints(order)
        taken = list(rollouts.metadata.joint_names)
        rollouts = rollouts.with_note(f"Took the joints {taken}, to match the demonstrations'.")
    return on_the_same_turn(rollouts, demos)


def _candidate_scales(demos: list[np.ndarray]) -> tuple[float, float]:
    """Two candidate length scales for `demos`, each (frames, joints).

    The first is a fraction of their RMS spread. The second is the smallest at which half of a
    demonstration's frames lie within half a length scale of the other demonstrations.
    """
    frames = np.concatenate(demos)
    if not len(frames) or not np.ptp(frames, axis=0).any():
        raise InputError(
            "The demonstrations never move, so they give no length scale. Pass --bandwidth."
        )
    folds = [np.concatenate(demos[index::_FOLDS]) for index in range(min(_FOLDS, len(demos)))]
    folds = [fold for fold in folds if len(fold)]
    # With so few probes, building the trees is the cost, and large leaves cut it.
    trees = [
        scipy.spatial.cKDTree(fold[distinct(fold)], leafsize=256, balanced_tree=False)
        for fold in folds
    ]
    gaps = [np.zeros(1)]
    for fold, fold_tree in zip(folds, trees, strict=True):
        probes = fold[:: len(fold) // _PROBES + 1]
        to_other_folds = [tree.query(probes)[0] for tree in trees if tree is not fold_tree]
        if to_other_folds:
            gaps.append(np.min(to_other_folds, axis=0))
    spread = np.sqrt(frames.var(axis=0).sum())
    return float(SHARE_OF_SPREAD * spread), float(2 * np.median(np.concatenate(gaps)))


def _check_alike(demos: Episodes, rollouts: Episodes) -> None:
    demo_task, rollout_task = demos.metadata.task, rollouts.metadata.task
    if demo_task and rollout_task and demo_task != rollout_task:
        raise InputError(
            f"The demonstrations are of {demo_task!r}, the rollouts of {rollout_task!r}."
        )
    units = [log.metadata.position_units or () for log in (demos, rollouts)]
    for demo_unit, rollout_unit in zip(*units, strict=False):
        if demo_unit and rollout_unit and demo_unit != rollout_unit:
            raise InputError(
                f"The demonstrations' unit is {demo_unit}, and the rollouts' is {rollout_unit}. A "
                "policy must run in the unit that it learned. If they are the same, give --unit."
            )


def _scaled(episodes: Episodes, scales: dict[int, float]) -> list[np.ndarray]:
    """The frames that were acted from, (steps, k) for each episode, in length scales."""
    columns, scale = np.array(sorted(scales.items())).T
    if columns[-1] >= episodes[0].states.shape[1] or not episodes.steps:
        raise InputError("The episodes hold no steps, or fewer columns than their metadata says.")
    return [episode.states[: episode.steps, columns.astype(int)] / scale for episode in episodes]


def _measure(
    nearest: Nearest,
    rollouts: Episodes,
    scales: dict[int, float],
    progress: Callable[[str], object],
) -> tuple[Rollouts, list[np.ndarray]]:
    runs = _scaled(rollouts, scales)
    lengths = [len(run) for run in runs]
    total, reported = sum(lengths), -_REPORT_EVERY

    def report(done: int) -> None:
        nonlocal reported
        if done - reported >= _REPORT_EVERY:
            progress(f"Measuring distances: {done:,} of {total:,} frames")
            reported = done

    all_distances = nearest.distances(np.concatenate(runs), workers=-1, progress=report)
    tallies = [tally(all_distances, np.repeat(np.arange(len(runs)), lengths))]
    distances = np.split(all_distances, np.cumsum(lengths)[:-1])
    left = np.array([(run >= 1).any() for run in distances])
    names = rollouts.metadata.joint_names
    departures = []
    for index in np.flatnonzero(left).tolist():
        step = int(np.argmax(distances[index] >= 1))
        offset = runs[index][step] - nearest.to(runs[index][step])
        joint = names[np.abs(offset[: len(names)]).argmax()]
        position = rollouts[index].positions[step].tolist()
        departures.append(FirstExit(index, step, position, joint, bool(distances[index][-1] < 1)))
    bins = {name: share(tallies, index) for index, name in enumerate(BINS)}
    beyond = beyond_one_bandwidth(tallies)
    return Rollouts(bins, beyond, pull_back(tallies), rate([left]), departures), distances
