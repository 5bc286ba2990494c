"""Rollouts that stand still before the task is done."""

from collections.abc import Iterator

import numpy as np

from gaingym.checks import Array
from gaingym.data.logs.grippers import segments
from gaingym.diagnose.findings.ends import done_at
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.logs import Logs, Track, norm, typical

_STILL = 0.12  # of the demonstrations' speed
_SHORTEST, _LONGER = 2.0, 1.5  # s, and times the demonstrations' longest standstill
_IDLE = 0.5  # s


def stalls(logs: Logs) -> Iterator[Finding]:
    longest = [
        max(
            (end - start for start, end in _standstills(logs, demo) if end < len(demo.q)), default=0
        )
        / demo.rate
        for demo in logs.demos
    ]
    least, done = max(_SHORTEST, _LONGER * np.quantile(longest, 0.9)), done_at(logs)
    found = {}
    for number, run in enumerate(logs.runs):
        for start, end in _standstills(logs, run):
            if min(end, done[number]) - start >= least * run.rate:
                found[number] = start, end
                break
    if not logs.often(found):
        return
    runs, (starts, ends) = list(found), np.array([*found.values()]).T
    poses, rate = logs.poses(runs, (starts + ends) // 2), logs.runs[0].rate
    seconds = float(np.median(ends - starts) / rate)
    at_start = np.median(norm(poses - logs.poses(runs, 0 * starts))) < 0.5 * logs.speed
    where = "at the start" if at_start and np.median(starts) < rate else logs.when(runs, starts)
    idle = float(np.median([_idle_seconds(logs, pose) for pose in poses[:20]]))
    seen = f"{logs.count(runs)} stall {where}, for a median of {seconds:.1f} s, near "
    seen += f"{logs.pose(typical(poses))}. The demonstrations "
    if idle >= _IDLE:
        seen += f"stand still there for {idle:.1f} s."
        reasons = "The policy has probably learned to wait there, as it cannot see the time pass."
        advice = (
            "cut those idle frames from the demonstrations and train again, or execute chunks that "
            f"are longer than {idle:.1f} s."
        )
    else:
        seen += "do not stand still there."
        reasons = (
            "Its targets may be too close to the positions to overcome friction, the arm may be "
            "blocked, or the scene may differ from any that was demonstrated."
        )
        advice = "execute more of each chunk, and record demonstrations that continue from there."
    evidence = {
        "seconds": seconds,
        "demonstrations_still_for": idle,
        "pose": typical(poses).tolist(),
    }
    yield Finding(
        kind="stall",
        runs=runs,
        frames=starts.tolist(),
        seen=seen,
        reasons=reasons,
        advice=advice,
        evidence=evidence,
    )


def _standstills(logs: Logs, track: Track) -> list[tuple[int, int]]:
    """The first frame and the end of each time of a second or more without net motion."""
    q, window = track.smoothed(0.5), track.frames(1.0)
    still = norm(q[window:] - q[:-window]) < _STILL * logs.speed
    return [(start, end + window) for start, end in segments(still).tolist()]


def _idle_seconds(logs: Logs, pose: Array) -> float:
    """For how long the demonstrations that pass a pose (n,) stand still there, as a median."""
    seconds = []
    for demo in logs.demos:
        if (near := norm(demo.q - pose) < max(0.25 * logs.speed, 2 * logs.scale)).any():
            spans = segments(near & (demo.speeds < _STILL * logs.speed))
            lengths = [end - start for start, end in spans if end < len(near)]
            seconds.append(max(lengths, default=0) / demo.rate)
    return float(np.median(seconds)) if seconds else 0.0
