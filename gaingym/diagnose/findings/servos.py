"""Servos that follow their targets differently from the demonstrations', and another rate."""

from collections.abc import Iterator

import numpy as np

from gaingym.checks import Array
from gaingym.data.logs.timestamps import RATE_TOLERANCE
from gaingym.diagnose.findings.clipping import unlogged_clip
from gaingym.diagnose.findings.finding import Finding
from gaingym.diagnose.findings.gaps import Gaps, gaps_of
from gaingym.diagnose.findings.logs import Logs
from gaingym.diagnose.findings.poses import RECALIBRATE
from gaingym.text import listed

_OTHER_LAG, _OTHER_LAG_OF_ONE = 1.25, 1.8  # times, on all joints together and on one
_MOST = 0.7  # of the rollouts
_RESTORE = "restore the gains, power supply and payload of the demonstrations, or record again."


def stated_rate(logs: Logs) -> Iterator[Finding]:
    run_hz, demo_hz = logs.runs[0].rate, logs.demos[0].rate
    if abs(run_hz / demo_hz - 1) > RATE_TOLERANCE:
        yield Finding(
            kind="rate",
            runs=list(range(len(logs.runs))),
            seen=f"The control rates differ: {logs.count(logs.runs)} are at {run_hz:.3g} Hz, and "
            f"the demonstrations at {demo_hz:.3g} Hz.",
            reasons="A policy takes its steps per frame, so it probably moves at another speed.",
            advice=f"run the policy at {demo_hz:.3g} Hz, or retrain it on data from the command "
            "retarget.",
            evidence={"hz": run_hz, "demonstrations_hz": demo_hz},
        )


def servos(logs: Logs) -> Iterator[Finding]:
    logs.need_targets()
    usual, now = gaps_of(logs)
    finding = unlogged_clip(logs, now) or _other_lag(logs, usual, now)
    if finding := finding or _other_offsets(logs, usual, now):
        yield finding


def _other_lag(logs: Logs, usual: Gaps, now: Gaps) -> Finding | None:
    ratios, load_ratio = now.ratios()
    log_ratios, usual_logs = np.log(ratios.clip(0.1)), np.log(usual.ratios()[0].clip(0.1))
    least = np.log([_OTHER_LAG] + [_OTHER_LAG_OF_ONE] * len(logs.names))
    changes, runs = _differences(log_ratios, usual_logs, least)
    # On a single joint, a lighter contact also looks like less lag.
    shared, slower = changes[0], np.flatnonzero(changes[1:] > 0)
    if shared and len(slower) == 1:  # that joint may be all that has changed
        others = np.delete(log_ratios[:, 1:], slower, axis=1)
        if np.isfinite(others).any() and abs(np.nanmedian(others)) < least[0] / 2:
            shared = 0.0
    if shared:
        subject, ratio = "the joints trail their targets", float(np.exp(shared))
    elif len(slower):
        joint = changes[1:].argmax()
        subject, ratio = f"{logs.names[joint]} trails its target", float(np.exp(changes[1 + joint]))
    else:
        return None
    kind, advice = "servo", _RESTORE
    reasons = "The servos probably have other gains, another voltage or another delay."
    # A slow loop shortens the lag in frames. Higher gains also shrink the gap under a load.
    is_loaded = np.linalg.norm(now.load) > 0.2 * np.linalg.norm(now.lag)
    if ratio < 1 and not (is_loaded and load_ratio < np.sqrt(ratio)):
        kind = "rate"
        reasons = (
            f"The loop probably ran slow, at about {logs.runs[0].rate * ratio:.0f} Hz, unless the "
            "gains are higher. Timestamps that count frames do not show that."
        )
        advice = "time the control loop, and speed it up with faster inference or smaller images."
    return Finding(
        kind=kind,
        runs=runs,
        seen=f"In {logs.count(runs)}, {subject} by {ratio:.2g} times as long as in the "
        "demonstrations.",
        reasons=reasons,
        advice=advice,
        evidence={"lag_ratio": ratio},
    )


def _other_offsets(logs: Logs, usual: Gaps, now: Gaps) -> Finding | None:
    least = np.full(len(logs.names), max(0.5 * logs.scale, 0.4 * float(np.std(usual.gap))))
    moves, runs = _differences(now.offsets(), usual.offsets(), least)
    if not moves.any():
        return None
    joints = np.flatnonzero(np.abs(moves) > 0.25 * np.abs(moves).max()).tolist()
    sizes = listed([f"{logs.names[j]} stands {logs.size(moves[j])}" for j in joints], 8)
    poses = np.array([logs.runs[run].q.mean(axis=0) for run in runs])
    kind, advice = "offset", RECALIBRATE
    reasons = "That joint's zero has probably moved, unless it carries another load."
    if len(joints) > 1 or _is_sag(now, joints[0], moves[joints[0]]):
        kind, advice = "servo", _RESTORE
        reasons = "The arm probably sags differently, under another payload or other gains."
    return Finding(
        kind=kind,
        runs=runs,
        seen=f"In {logs.count(runs)}, {sizes} from where the same target puts it in the "
        f"demonstrations{logs.at_tip(poses, -moves)}.",
        reasons=reasons,
        advice=advice,
        evidence={"offsets": {logs.names[j]: float(moves[j]) for j in joints}},
    )


def _is_sag(gaps: Gaps, joint: int, move: float) -> bool:
    """Whether more of the usual sag explains the gaps better than a constant on one joint."""
    excess = gaps.gap - gaps.lag - gaps.load
    mean_load = np.bincount(gaps.joint, gaps.load) / np.maximum(np.bincount(gaps.joint), 1)
    sag = mean_load[gaps.joint]
    more_sag = sag * (sag @ excess) / (sag @ sag + 1e-300)
    constant = -move * (gaps.joint == joint)
    return bool(np.linalg.norm(excess - more_sag) < np.linalg.norm(excess - constant))


def _differences(values: Array, usual: Array, least: Array) -> tuple[Array, list[int]]:
    """By how much (k,) most rollouts' values (R, k) exceed the demonstrations', and which do.

    It is 0 unless it exceeds `least` (k,) and the demonstrations' own scatter. NaN is unknown.
    """
    medians, differs = np.zeros(values.shape[1]), np.zeros(len(values), bool)
    for column, (value, shown) in enumerate(zip(values.T, usual.T, strict=True)):
        known, shown = np.isfinite(value), shown[np.isfinite(shown)]
        if 2 * known.sum() < len(value) or 2 * len(shown) < len(usual):
            continue
        excess = value - np.median(shown)
        median, threshold = np.median(excess[known]), max(least[column], 2 * shown.std())
        beyond = np.sign(median) * excess > 0.5 * threshold
        if abs(median) > threshold and beyond.sum() >= _MOST * known.sum():
            medians[column], differs = median, differs | beyond
    return medians, np.flatnonzero(differs).tolist()
