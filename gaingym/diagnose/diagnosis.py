"""Distance from the data, pull-back, and where runs leave the data, from recordings alone."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from gaingym.checks import per_joint
from gaingym.data.episodes import Episodes
from gaingym.data.joints import pair
from gaingym.data.logs.wraps import on_the_same_turn
from gaingym.diagnose.coverage import Coverage, coverage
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

_SHARE_OF_SPREAD = 0.04  # about the slalom's own bandwidth, on its demonstrations
_FOLDS, _PROBES = 4, 1000
_REPORT_EVERY = 200_000  # frames


@dataclass(frozen=True)
class FirstExit:
    """Where a run first came one bandwidth from the data."""

    episode: int
    step: int
    position: list[float]
    joint: str
    """The joint that was farthest from the nearest demonstration's frame."""
    came_back: bool
    """Whether the run ended within one bandwidth again."""


@dataclass(frozen=True)
class Rollouts:
    """The runs, measured against the demonstrations."""

    bins: dict[str, Estimate]
    """The share of frames at each distance, in bandwidths."""
    beyond_one_bandwidth: Estimate
    pull_back: Estimate
    left: Estimate
    """The share of runs that ever came one bandwidth from the data."""
    departures: list[FirstExit]


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`."""

    bandwidth: list[float]
    """One a joint, in the positions' unit."""
    bandwidth_source: str
    """"given", "recorded" (the task's own) or "estimated"."""
    demos: Coverage
    rollouts: Rollouts | None
    notes: tuple[str, ...]
    distances: list[np.ndarray] = field(default_factory=list, repr=False)
    """Each run's distance from the data at each step, in bandwidths."""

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
    progress: Callable[[str], object] = lambda _: None,
) -> Diagnosis:
    """Judge `demos`, and measure `rollouts` against them, pairing their joints by name.

    Args:
        bandwidth: the unit of distance, one number or one a joint. By default the task's for a
            dataset that gaingym recorded, and otherwise one from the demonstrations.
        progress: is told of each stage as it begins.
    """
    joints = len(demos.metadata.joint_names)
    notes = [f"Demonstrations: {note}" for note in demos.notes]
    if rollouts is not None:
        rollouts = on_the_same_turn(with_joints(rollouts, demos.metadata.joint_names), demos)
        notes += [f"Rollouts: {note}" for note in rollouts.notes] + _compare(demos, rollouts)
    widths, source = dict(demos.metadata.bandwidths), "recorded"
    if any(e.observations is None for part in (demos, rollouts or ()) for e in part):
        widths = {column: width for column, width in widths.items() if column < joints}
    if bandwidth is not None:
        given, source = per_joint("bandwidth", bandwidth, joints), "given"
        if (given <= 0).any():
            raise InputError(f"bandwidth must be positive, got {bandwidth}.")
        widths |= dict(enumerate(given.tolist()))
    elif not widths:
        progress("Estimating the bandwidth")
        usual, sparse = _candidate_bandwidths([e.positions[: e.steps] for e in demos])
        widths, source = dict.fromkeys(range(joints), max(usual, sparse)), "estimated"
        if sparse > usual:
            notes.append(
                f"The demonstrations lie far apart, so the bandwidth was widened from {usual:.3g}. "
                "Every figure is at that coarse scale; give the task's tolerance as --bandwidth."
            )
    data = _scaled(demos, widths)
    progress("Judging the demonstrations")
    result = Diagnosis([widths[j] for j in range(joints)], source, coverage(data), None, ())
    if rollouts is not None:
        measured, distances = _measure(Nearest(np.concatenate(data)), rollouts, widths, progress)
        result = replace(result, rollouts=measured, distances=distances)
        if np.median([run[0] for run in distances if len(run)]) >= CAP:
            notes.append("Most runs start far from the data. Check their units, zero and joints.")
    return replace(result, notes=tuple(notes))


def with_joints(rollouts: Episodes, names: Sequence[str]) -> Episodes:
    """The frames of `rollouts` with the joints `names`, in that order.

    Joints that are only numbered pair in order. Other names that differ are an `InputError`.
    """
    found = rollouts.metadata.joint_names
    mismatch = f"The demonstrations' joints are {list(names)}, the rollouts' {list(found)}."
    try:
        order = pair(names, found)
    except InputError as error:
        raise InputError(mismatch) from error
    if order is None and len(names) != len(found):
        raise InputError(mismatch)
    if order is None or order == list(range(len(found))):
        return rollouts
    # An observation's other columns have no names to pair by, and are left behind.
    taken = rollouts.joints(order)
    note = f"Took the joints {list(taken.metadata.joint_names)}, to match the demonstrations'."
    return replace(taken, notes=(*taken.notes, note))


def _candidate_bandwidths(demos: list[np.ndarray]) -> tuple[float, float]:
    """A share of the RMS spread of `demos`, each (frames, joints), and the least bandwidth at
    which half of one's frames lie within half a bandwidth of the others."""
    frames = np.concatenate(demos)
    if not len(frames) or not np.ptp(frames, axis=0).any():
        raise InputError("The demonstrations never move, so they give no bandwidth. Give one.")
    folds = [np.concatenate(demos[index::_FOLDS]) for index in range(min(_FOLDS, len(demos)))]
    folds = [fold for fold in folds if len(fold)]
    # With so few probes, building the trees is the cost, and large leaves cut it.
    trees = [cKDTree(fold[distinct(fold)], leafsize=256, balanced_tree=False) for fold in folds]
    gaps = [np.zeros(1)]
    for fold, own in zip(folds, trees, strict=True):
        probes = fold[:: len(fold) // _PROBES + 1]
        if found := [tree.query(probes)[0] for tree in trees if tree is not own]:
            gaps.append(np.min(found, axis=0))
    spread = np.sqrt(frames.var(axis=0).sum())
    return float(_SHARE_OF_SPREAD * spread), float(2 * np.median(np.concatenate(gaps)))


def _compare(demos: Episodes, rollouts: Episodes) -> list[str]:
    ours, theirs = demos.metadata, rollouts.metadata
    if ours.task and theirs.task and ours.task != theirs.task:
        raise InputError(
            f"The demonstrations are of {ours.task!r}, the rollouts of {theirs.task!r}."
        )
    rates = ours.control_hz, theirs.control_hz
    if rates[0] and rates[1] and abs(rates[0] / rates[1] - 1) > 0.02:
        return [f"A step is not the same in both: they are at {rates[0]:g} and {rates[1]:g} Hz."]
    return []


def _scaled(episodes: Episodes, widths: dict[int, float]) -> list[np.ndarray]:
    """The frames that were acted from, (steps, k) for each episode, in bandwidths."""
    columns, scale = np.array(sorted(widths.items())).T
    if columns[-1] >= episodes[0].states.shape[1] or not episodes.steps:
        raise InputError("The episodes hold no steps, or fewer columns than their metadata says.")
    return [e.states[: e.steps, columns.astype(int)] / scale for e in episodes]


def _measure(
    nearest: Nearest,
    rollouts: Episodes,
    widths: dict[int, float],
    progress: Callable[[str], object],
) -> tuple[Rollouts, list[np.ndarray]]:
    runs = _scaled(rollouts, widths)
    lengths = [len(run) for run in runs]
    total, reported = sum(lengths), -_REPORT_EVERY

    def report(done: int) -> None:
        nonlocal reported
        if done - reported >= _REPORT_EVERY:
            progress(f"Measuring distances: {done:,} of {total:,} frames")
            reported = done

    d = nearest.distances(np.concatenate(runs), workers=-1, progress=report)
    tallies = [tally(d, np.repeat(np.arange(len(runs)), lengths))]
    distances = np.split(d, np.cumsum(lengths)[:-1])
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
    figures = beyond_one_bandwidth(tallies), pull_back(tallies), rate([left])
    return Rollouts(bins, *figures, departures), distances
