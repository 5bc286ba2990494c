"""Rollouts in poses that the demonstrations lack: a moved zero, an uncovered start, or drift."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.diagnose.findings.ends import unfinished
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.logs import Logs, Track, norm, spacing, typical
from gaingym.text import listed
from gaingym.thinning import evenly

RECALIBRATE = "restore the calibration with which the demonstrations were recorded."
_FEWEST_DEMOS = 5
_FAR, _FARTHER = 1.5, 1.5  # length scales, and times the demonstrations' distance from each other
_PAST_THE_END = 2.0  # times as far may a rollout be that has done its task
_LONG = 0.25  # of a rollout
_PROBES, _MOST_POINTS, _LEFT_OUT = 200, 500, 15  # frames of a rollout and of a path; demonstrations
_SIGNIFICANT = 4.0  # standard errors


class _Paths:
    """Demonstrations as points that are evenly spaced along their paths."""

    def __init__(self, demos: Sequence[Track], scale: float) -> None:
        points, progress = [], []
        for demo in demos:
            arc = np.r_[0, norm(np.diff(demo.q, axis=0)).cumsum()]
            at = np.linspace(0, arc[-1], min(_MOST_POINTS, 2 + int(2 * arc[-1] / scale)))
            points.append(np.column_stack([np.interp(at, arc, joint) for joint in demo.q.T]))
            progress.append(np.interp(at, arc, np.linspace(0, 1, len(arc))))
        self.points, self.progress = np.concatenate(points), np.concatenate(progress)
        self.nearest = scipy.spatial.cKDTree(self.points).query


def moved_zeros(logs: Logs) -> Iterator[Finding]:
    """Joints on which whole rollouts lie beside the demonstrations, by a constant."""
    logs.need_demos(2)
    paths = _Paths(logs.demos, logs.scale)
    runs = [logs.runs[index] for index in evenly(len(logs.runs), 20)]
    # Rollouts that only start elsewhere have joined the demonstrations by then.
    parts = [run.q[len(run.q) // 5 : 1 + 3 * len(run.q) // 4] for run in runs]
    later = np.concatenate([part[evenly(len(part), 50)] for part in parts])
    at_start, start_error = _difference(runs, logs.demos, lambda q: q[0])
    overall, error = _difference(runs, logs.demos, lambda q: q.mean(axis=0))
    agrees = np.abs(overall - at_start) < 2 * start_error + 0.3 * np.abs(overall)
    # Each shift, and the share of the distance from the demonstrations that it may leave.
    candidates = (
        (at_start * (np.abs(at_start) > _SIGNIFICANT * start_error), 0.95),
        (at_start * (np.abs(at_start) == np.abs(at_start).max()), 0.6),
        (overall * agrees * (np.abs(overall) > _SIGNIFICANT * error), 0.6),
    )
    distance = paths.nearest(later)[0].mean()
    for shift, most_left in candidates:
        shift = shift * (np.abs(shift) > max(_FAR * logs.scale, 0.25 * np.abs(shift).max()))
        if not shift.any() or paths.nearest(later - shift)[0].mean() >= most_left * distance:
            continue
        offsets = {logs.names[joint]: float(shift[joint]) for joint in np.flatnonzero(shift)}
        sizes = listed([f"{logs.size(size)} in {name}" for name, size in offsets.items()], 8)
        yield Finding(
            kind="offset",
            runs=list(range(len(logs.runs))),
            seen=f"From start to end, {logs.count(logs.runs)} lie beside the demonstrations by "
            f"about {sizes}{logs.at_tip(later, -shift)}.",
            reasons="The zero has probably moved, as after a new calibration or a slipped horn.",
            advice=RECALIBRATE,
            evidence={"offsets": offsets},
        )
        return
    logs.need_demos(_FEWEST_DEMOS)  # with fewer, finding nothing says little


def _difference(
    rollouts: Sequence[Track], shown: Sequence[Track], pose: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The rollouts' mean `pose` less the demonstrations', and its standard error; each (n,)."""
    runs, demos = (np.array([pose(track.q) for track in part]) for part in (rollouts, shown))
    variance = demos.var(axis=0, ddof=1) * (1 / len(demos) + 1 / len(runs))
    # Rollouts that differ from each other more than the demonstrations do share no constant.
    excess = np.maximum(0, runs.var(axis=0) - 2 * demos.var(axis=0))
    few = 1 + 8 / (len(demos) - 1) ** 2  # the variance of few demonstrations is itself uncertain
    return runs.mean(axis=0) - demos.mean(axis=0), np.sqrt(few * variance + excess / 4)


def uncovered_starts(logs: Logs) -> Iterator[Finding]:
    logs.need_demos(_FEWEST_DEMOS)
    starts, offsets, far = _starts(logs)
    if not logs.often(runs := np.flatnonzero(far).tolist()):
        return
    distance = float(np.median(norm(offsets[far])))
    joint = np.abs(offsets[far]).sum(axis=0).argmax()
    shown = [demo.q[0, joint] for demo in logs.demos]
    poses = starts[far][np.argsort(starts[far, joint])[evenly(len(runs), 3)]]
    yield Finding(
        kind="uncovered",
        runs=runs,
        frames=[0] * len(runs),
        seen=f"{logs.count(runs)} start where no demonstration does, a median of "
        f"{logs.size(distance)}{logs.at_tip(starts[far], -offsets[far])} from the nearest. Their "
        f"{logs.names[joint]} starts at {starts[far, joint].min():z.3g} to "
        f"{starts[far, joint].max():z.3g}, and the demonstrations' at {min(shown):z.3g} to "
        f"{max(shown):z.3g}.",
        reasons="The arm is probably reset differently, unless a joint's zero has moved.",
        advice="start as the demonstrations do, or record more from poses such as "
        f"({'), ('.join(map(logs.pose, poses))}).",
        evidence={"distance": distance, "poses": starts[far].tolist()},
    )


def _starts(logs: Logs) -> tuple[Array, Array, Array]:
    """The rollouts' starts (R, n), their offsets from the nearest demonstration's, and the far."""
    shown, starts = (np.array([track.q[0] for track in part]) for part in (logs.demos, logs.runs))
    offsets = starts - shown[scipy.spatial.cKDTree(shown).query(starts)[1]]
    return starts, offsets, norm(offsets) > max(_FAR * logs.scale, 2 * spacing(shown))


def drift(logs: Logs) -> Iterator[Finding]:
    """Rollouts that start among the demonstrations, leave them, and stay away."""
    logs.need_demos(_FEWEST_DEMOS)
    demos, apart = logs.demos, []
    for index in evenly(len(demos), _LEFT_OUT).tolist():
        others, q = _Paths(demos[:index] + demos[index + 1 :], logs.scale), demos[index].q
        apart.append(_lasting(others.nearest(q[evenly(len(q), _PROBES)])[0]))
    limit = max(_FAR * logs.scale, _FARTHER * float(np.quantile(apart, 0.9)))
    paths, found = _Paths(demos, logs.scale), {}
    short = set(unfinished(logs))
    for number in np.flatnonzero(~_starts(logs)[2]).tolist():
        q = logs.runs[number].q
        frames = evenly(len(q), _PROBES)
        distances, nearest = paths.nearest(q[frames])
        if _lasting(distances) > (limit if number in short else _PAST_THE_END * limit):
            left, worst = np.argmax(distances > limit), distances.argmax()
            began = np.flatnonzero(np.r_[True, distances[1:left] < limit / 2])[-1]
            offset = q[frames[worst]] - paths.points[nearest[worst]]
            found[number] = frames[left], paths.progress[nearest[began]], q[frames[worst]], offset
    # A healthy rollout may be the farthest of all by chance, the more so among few demonstrations.
    by_chance = scipy.special.bdtrc(len(found) - 1, len(logs.runs), 1.5 / (len(demos) + 1))
    if not logs.often(runs := list(found)) or by_chance > 0.02:
        return
    frames, progress, poses, offsets = map(np.array, zip(*found.values(), strict=True))
    early, late = np.quantile(progress, [0.25, 0.75]).tolist()
    distance, pose = float(np.median(norm(offsets))), typical(logs.poses(runs, frames.tolist()))
    part = f"{early:.0%} to {late:.0%} of the way through the task"
    yield Finding(
        kind="drift",
        runs=runs,
        frames=frames.tolist(),
        seen=f"{logs.count(runs)} leave the demonstrations and stay away, mostly from {part}. They "
        f"get a median of {logs.size(distance)}{logs.at_tip(poses, -offsets)} away, most of all in "
        f"{logs.names[np.abs(offsets).sum(axis=0).argmax()]}.",
        reasons="Small errors probably compound where no demonstration shows the way back, unless "
        "the goals are new.",
        advice=f"record returns to the path at {part}, from poses such as ({logs.pose(pose)}).",
        evidence={"distance": distance, "progress": [early, late], "pose": pose.tolist()},
    )


def _lasting(distances: Array) -> float:
    """How far an episode is at its end, or for long."""
    return float(max(distances[-1], np.quantile(distances, 1 - _LONG)))
