"""What repeats at chunk boundaries: pauses, and jumps of the targets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs.grippers import segments
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.logs import Logs, Track, norm
from gaingym.diagnose.findings.rhythm import LONGEST_PERIOD, Events, Rhythm, rhythm_of

_HELD, _MOVING, _JUMP = 0.15, 0.45, 2.5  # of the demonstrations' usual step
_NOTICEABLE = 0.015  # of the time
_ABRUPT = 4.0  # times a rollout's median change of step
_WORDS = {
    "pauses": (
        "The robot probably waits for the policy's next action chunk.",
        "infer the next chunk while the last one runs, as LeRobot's asynchronous inference and "
        "real-time chunking do, or make the inference faster.",
    ),
    "chunk_jumps": (
        "Each action chunk probably disagrees with the last, or starts from a stale observation.",
        "blend the chunks, with temporal ensembling or real-time chunking, or cut the latency.",
    ),
}


def chunk_boundaries(logs: Logs) -> Iterator[Finding]:
    logs.need_targets()
    # Relative targets carry the noise of the positions, so they never repeat exactly.
    rhythm = _new_rhythm(logs, partial(_holds, held=1e-3)) or _new_rhythm(logs, _holds)
    if rhythm and np.median(rhythm.sizes) >= _NOTICEABLE * rhythm.period:
        seconds = float(np.median(rhythm.sizes)) / logs.runs[0].rate
        what = f"the commands stop for {seconds:.2g} s"
        yield _finding(logs, "pauses", rhythm, what, seconds=seconds)
    elif (rhythm := _new_rhythm(logs, _catch_ups)) and _regularity(logs, rhythm) >= 0.5:
        what = "the arm catches up with its target in one frame, as if the loop had stopped,"
        yield _finding(logs, "pauses", rhythm, what)
    rhythm = _new_rhythm(logs, _jumps)
    if rhythm is None or not _stands_out(logs, rhythm):
        rhythm = _jumps_from_the_start(logs)
    if rhythm is not None:
        size = float(np.median(norm(rhythm.sizes)))
        poses = np.concatenate([logs.runs[run].q[at.frames] for run, at in rhythm.events.items()])
        what = f"the targets jump by {logs.size(size)}{logs.at_tip(poses, rhythm.sizes)}"
        yield _finding(logs, "chunk_jumps", rhythm, what, size=size)


def _finding(logs: Logs, kind: str, rhythm: Rhythm, what: str, **evidence: float) -> Finding:
    seconds, (reasons, advice) = rhythm.period / logs.runs[0].rate, _WORDS[kind]
    return Finding(
        kind=kind,
        runs=list(rhythm.events),
        frames=[max(0, int(events.frames[0] - rhythm.period)) for events in rhythm.events.values()],
        seen=f"In {logs.count(rhythm.events)}, {what} every {seconds:.2g} s "
        f"({rhythm.period:.0f} frames).",
        reasons=reasons,
        advice=advice,
        evidence={"period": seconds, **evidence},
    )


def _new_rhythm(logs: Logs, events_of: Callable[[Track, float], Events]) -> Rhythm | None:
    """The rollouts' rhythm of these events, unless the demonstrations have it too."""

    def of(tracks: Sequence[Track]) -> Rhythm | None:
        usable = ((number, track) for number, track in enumerate(tracks) if len(track.q) > 2)
        return rhythm_of({n: events_of(track, logs.speed / track.rate) for n, track in usable})

    rhythm = of(logs.runs)
    if rhythm is None or not logs.often(rhythm.events):
        return None
    usual = of(logs.demos)
    return None if usual and abs(usual.period / rhythm.period - 1) < 0.15 else rhythm


def _regularity(logs: Logs, rhythm: Rhythm) -> float:
    """The share of the periods in motion that have an event, in the median rollout."""
    shares = []
    for run, events in rhythm.events.items():
        moving = int(np.sum(logs.runs[run].speeds > 0.1 * logs.speed))
        shares.append(len(events.frames) * rhythm.period / max(1, moving))
    return float(np.median(shares))


def _holds(track: Track, step: float, held: float = _HELD) -> Events:
    """Where moving targets stop, and for how many frames. `step` is the usual one."""
    steps = norm(np.diff(track.u, axis=0))
    starts, ends = segments(steps <= held * step).T
    interrupts = (starts > 0) & (ends < len(steps)) & (steps[starts - 1] > 3 * held * step)
    return Events(starts[interrupts], (ends - starts)[interrupts])


def _catch_ups(track: Track, step: float) -> Events:
    """Where the arm closes far more of the gap to its target than usual.

    A loop that blocks records no frame meanwhile, and LeRobot's timestamps count frames.
    """
    gaps, moves = (track.u - track.q)[:-1], np.diff(track.q, axis=0)
    closed = (gaps * moves).sum(axis=1) / np.maximum(norm(gaps), step) ** 2
    moving = norm(moves) > _MOVING * step
    usual = np.median(closed[moving]) if moving.any() else np.inf
    around = scipy.ndimage.median_filter(closed, 5, mode="nearest")
    is_faster = norm(moves) > 1.3 * norm(np.roll(moves, 1, axis=0))
    frames = np.flatnonzero(moving & is_faster & (closed > 1.4 * np.maximum(usual, around)))
    return Events(frames, closed[frames])


def _jumps(track: Track, step: float) -> Events:
    """Where the targets' step differs abruptly from those around it, and by how much (K, n)."""
    steps = np.diff(track.u, axis=0)
    frames = np.flatnonzero(norm(steps) >= _HELD * step)  # the end of a pause is no jump
    if not len(frames):
        return Events(frames, steps[frames])
    jumps = _departures(steps[frames])
    sizes, change = norm(jumps), np.median(norm(np.diff(steps[frames], axis=0, prepend=0)))
    abrupt = (sizes > max(_ABRUPT * change, _JUMP * step)) & (
        sizes == scipy.ndimage.maximum_filter1d(sizes, 5)
    )
    return Events(frames[abrupt], jumps[abrupt])


def _jumps_from_the_start(logs: Logs) -> Rhythm | None:
    """Jumps at every multiple of a period. This finds them even among other jumps."""
    jumps = [_departures(np.diff(run.u, axis=0)) for run in logs.runs]
    sizes, scores = [norm(part) for part in jumps], {}
    longest = min(LONGEST_PERIOD, int(np.median([len(part) for part in sizes])) // 3)
    for period in range(4, longest + 1):
        if (
            len(at_boundaries := np.concatenate([part[period - 1 :: period] for part in sizes]))
            >= 8
        ):
            scores[period] = np.quantile(at_boundaries, 0.25)
    if not scores:
        return None
    best, elsewhere = max(scores.values()), np.quantile(np.concatenate(sizes), 0.75)
    if not best > max(1.5 * elsewhere, _JUMP * logs.speed / logs.runs[0].rate):
        return None
    period = next(period for period, score in scores.items() if score >= 0.7 * best)
    events = {}
    for run, part in enumerate(jumps):
        if len(frames := np.arange(period - 1, len(part), period)):
            events[run] = Events(frames, part[frames])
    return Rhythm(period, events)


def _departures(steps: Array) -> Array:
    return steps - scipy.ndimage.median_filter(steps, (5, 1), mode="mirror")


def _stands_out(logs: Logs, jumps: Rhythm) -> bool:
    """Whether these are more than the jumps that the task itself calls for, as at a reversal."""
    steps = np.concatenate([np.diff(demo.u, axis=0) for demo in logs.demos])
    common, rare = np.nanquantile(norm(_departures(steps)), [0.95, 0.98])
    size = np.median(norm(jumps.sizes))
    repeats = np.median([len(events.frames) for events in jumps.events.values()])
    least = 0.8 * common if repeats >= 3 else 2 * common
    return bool(size > 2 * rare or (size > least and _regularity(logs, jumps) >= 0.75))
