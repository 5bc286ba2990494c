"""Commands that sit at a limit which the demonstrations exceed, or a limit that the log hides."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from gaingym.checks import Array
from gaingym.data.logs.log_checks import DRIVER_CLIP
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.gaps import Gaps
from gaingym.diagnose.findings.logs import Logs, Track

_PINNED, _EXCEEDED = 0.04, 0.03  # of the frames in which the arm moves
_FEWEST_FRAMES = 50
_FEWEST_RUNS = 3  # a teleoperated joint that rests also repeats its target, but not across runs
_ADVICE = "raise that limit, or record demonstrations that stay within it."

Signal = Callable[[Track], Array]

# Each signal (T, n), and whether it is relative, and so carries the positions' noise.
_SIGNALS: dict[str, tuple[Signal, bool]] = {
    "the target of {}": (lambda track: track.u, False),
    "the distance from {} to its target": (lambda track: track.u - track.q, True),
    "the target's step on {}": (lambda track: np.diff(track.u, axis=0, append=track.u[-1:]), True),
}


def clipping(logs: Logs) -> Iterator[Finding]:
    logs.need_targets()
    if findings := list(_limits(logs)):
        yield max(findings, key=lambda finding: finding.evidence["frames"])


def _limits(logs: Logs) -> Iterator[Finding]:
    for words, (signal, is_relative) in _SIGNALS.items():
        values, run = _while_moving(logs, logs.runs, signal)
        shown, _ = _while_moving(logs, logs.demos, signal)
        if min(len(values), len(shown)) < _FEWEST_FRAMES:
            return
        for joint, side in product(range(len(logs.names)), (1, -1)):
            value, usual = side * values[:, joint], side * shown[:, joint]
            pinned = _at_a_limit(value, usual, is_relative)
            runs = np.flatnonzero(np.bincount(run[pinned]) >= 3).tolist()
            if len(runs) < _FEWEST_RUNS or not logs.often(runs):
                continue
            name, limit, frames = logs.names[joint], float(side * value.max()), int(pinned.sum())
            yield Finding(
                kind="clipped",
                runs=runs,
                seen=f"In {logs.count(runs)}, {words.format(name)} stays at {logs.size(limit)} for "
                f"{frames:,} of the {len(value):,} frames in motion. In the demonstrations it goes "
                f"on to {logs.size(side * usual.max())}.",
                reasons="The driver or the policy's wrapper probably clips the commands.",
                advice=_ADVICE,
                evidence={"joint": name, "limit": limit, "frames": frames},
            )


def _while_moving(logs: Logs, tracks: Sequence[Track], signal: Signal) -> tuple[Array, Array]:
    """A signal's rows (M, n) in which the arm moves, and the episode (M,) of each."""
    parts = [signal(track)[track.speeds > 0.2 * logs.speed] for track in tracks]
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _at_a_limit(values: Array, usual: Array, is_relative: bool) -> Array:
    """Which values (M,) pile up at their maximum, if the `usual` ones go well beyond it."""
    limit, margin = values.max(), 0.05 * np.ptp(usual)
    tolerance = (0.01 if is_relative else 1e-5) * np.ptp(values)
    pinned = values >= limit - tolerance
    # A signal that is merely steady near its extreme is as common just below it.
    just_below = ~pinned & (values >= limit - 3 * tolerance)
    piles_up = pinned.mean() >= _PINNED and pinned.sum() > 3 * just_below.sum()
    only_rests = np.ptp(values) <= 2 * margin or (is_relative and limit <= margin)
    is_exceeded = np.mean(usual > limit + margin) >= _EXCEEDED
    return pinned & (piles_up and is_exceeded and not only_rests)


def unlogged_clip(logs: Logs, gaps: Gaps) -> Finding | None:
    """A finding if the joints move as they would with their targets kept within some distance."""
    gap, expected = gaps.gap, gaps.lag + gaps.load
    limits = np.quantile(np.abs(gap), np.linspace(0.03, 0.93, 19))
    errors = [np.abs(gap.clip(-limit, limit) - expected).mean() for limit in limits]
    # Other gains and zeros would scale and shift the gaps instead, and those fit almost exactly.
    joints = np.eye(len(logs.names))[gaps.joint]
    terms = np.hstack([joints * gap[:, None], joints])
    scaled = terms @ np.linalg.lstsq(terms, expected, rcond=None)[0]
    rival = min(1.5 * np.abs(scaled - expected).mean(), 0.65 * np.abs(gap - expected).mean())
    limit = float(limits[np.argmin(errors)])
    runs = np.flatnonzero(np.bincount(gaps.episode[np.abs(gap) > 1.3 * limit]) >= 3).tolist()
    if min(errors) > rival or not logs.often(runs):
        return None
    return Finding(
        kind="clipped",
        runs=runs,
        seen=f"In {logs.count(runs)}, the joints move as if their targets were at most "
        f"{logs.size(limit)} away, though these are up to {logs.size(np.abs(gap).max())} away.",
        reasons=DRIVER_CLIP,
        advice=_ADVICE,
        evidence={"limit": limit},
    )
