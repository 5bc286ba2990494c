"""Servos that follow their targets differently from the demonstrations', and another rate."""

from collections.abc import Iterator

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs.grippers import segments
from gaingym.data.logs.log_checks import joint_faults
from gaingym.data.logs.timestamps import RATE_TOLERANCE
from gaingym.diagnose.findings.clipping import unlogged_clip
from gaingym.diagnose.findings.finding import Finding, Unchecked
from gaingym.diagnose.findings.gaps import Gaps, gaps_of
from gaingym.diagnose.findings.logs import Logs
from gaingym.diagnose.findings.poses import RECALIBRATE
from gaingym.text import listed

_OTHER_LAG, _OTHER_LAG_OF_ONE = 1.25, 1.8  # times, on all joints together and on one
_LEAST_LAG = 0.1  # times; smaller ratios cannot be told apart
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


def stuck_joints(logs: Logs) -> Iterator[Finding]:
    """Joints that stand still for a second or more, while their targets move far away."""
    logs.need_targets()
    usual = np.nanmax([np.abs(demo.u - demo.q).max(axis=0) for demo in logs.demos], axis=0)
    far, found = np.maximum(usual, 2 * logs.scale), {}
    for number, run in enumerate(logs.runs):
        window, gaps = run.frames(1.0), np.abs(run.u - run.q)
        moved = scipy.ndimage.maximum_filter1d(
            run.q, window, axis=0
        ) - scipy.ndimage.minimum_filter1d(run.q, window, axis=0)
        stuck = [
            (max(0, start - window), joint, gaps[start:end, joint].max())
            for joint in range(len(logs.names))
            for start, end in segments(moved[:, joint] < 0.25 * logs.scale).tolist()
            if gaps[start:end, joint].max() > max(2 * far[joint], gaps[start, joint] + far[joint])
        ]
        if stuck:
            found[number] = min(stuck)
    if not logs.often(runs := list(found)):
        return
    frames, joints, sizes = zip(*found.values(), strict=True)
    name, gap = logs.names[max(joints, key=joints.count)], float(np.median(sizes))
    yield Finding(
        kind="servo",
        runs=runs,
        frames=frames,
        seen=f"In {logs.count(runs)}, a joint stops following its target "
        f"{logs.when(runs, frames)}, most often {name}. The target moves a median of "
        f"{logs.size(gap)} away.",
        reasons="The arm is probably blocked, or a motor is off or overloaded.",
        advice="look for a collision there, and check that motor's power and overload protection.",
        evidence={"joint": name, "gap": gap},
    )


def servos(logs: Logs) -> Iterator[Finding]:
    logs.need_targets()
    for tracks in (logs.demos, logs.runs):
        runs = {n: (t.u, t.q) for n, t in enumerate(tracks[:20]) if np.isfinite(t.u).all()}
        faults = joint_faults(runs, logs.names, tracks[0].rate).values() if runs else ()
        if any(fault.kind == "copied" for fault in faults):
            raise Unchecked("a log's commands are a copy of its positions")
    usual, now = gaps_of(logs)
    finding = unlogged_clip(logs, now) or _other_lag(logs, usual, now)
    if finding := finding or _other_offsets(logs, usual, now):
        yield finding


def _other_lag(logs: Logs, usual: Gaps, now: Gaps) -> Finding | None:
    ratios, load_ratio = now.ratios()
    log_ratios, usual_logs = (np.log(r.clip(_LEAST_LAG)) for r in (ratios, usual.ratios()[0]))
    least = np.log([_OTHER_LAG] + [_OTHER_LAG_OF_ONE] * len(logs.names))
    # Slow motion shows a lag poorly, and the model then fits its own demonstrations poorly.
    misfit = np.linalg.norm(usual.gap - usual.lag - usual.load) / np.linalg.norm(usual.lag)
    least += max(0.0, np.log1p(misfit) - least[0])
    changes, runs = _differences(log_ratios, usual_logs, least)
    # On a single joint, a lighter contact also looks like less lag.
    shared, slower = changes[0], np.flatnonzero(changes[1:] > 0)
    if shared and len(slower):  # those joints may be all that has changed
        others = np.delete(log_ratios[:, 1:], slower, axis=1)
        if np.isfinite(others).any() and abs(np.nanmedian(others)) < least[0] / 2:
            shared = 0.0
    if shared:
        subject, ratio = "the joints' lag behind their targets", float(np.exp(shared))
    elif len(slower):
        subject = f"the lag of {listed([logs.names[joint] for joint in slower], 8)}"
        ratio = float(np.exp(changes[1 + slower].mean()))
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
    size = f"{'at most ' if ratio < 1.1 * _LEAST_LAG else ''}{ratio:.2g}"
    return Finding(
        kind=kind,
        runs=runs,
        seen=f"In {logs.count(runs)}, {subject} is {size} times the demonstrations'.",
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
