"""Identify each joint's servo from a log, and say which of its parameters the log determines."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gaingym.checks import number
from gaingym.data.episodes import Episodes
from gaingym.data.logs import log_checks
from gaingym.data.logs.log_checks import Run
from gaingym.errors import InputError
from gaingym.sysid.identify.departures import departures, record
from gaingym.sysid.identify.linear_fit import (
    LinearFit,
    covering,
    fit_linear_servo,
    shared_error_ratio,
)
from gaingym.sysid.identify.model import JointFrames
from gaingym.sysid.identify.parameters import PARAMETERS, Joint, fill
from gaingym.sysid.identify.signals import refresh_interval
from gaingym.sysid.windows import hold_out
from gaingym.text import counted, listed
from gaingym.threads import one_thread

FEWEST_FRAMES = 10  # in an episode, after its lead
FEWEST_IN_ALL = 60
MOST_FRAMES = 20_000
_AT_REST = 0.02  # of the fitted motion
_MOST_MISFIT = 0.2  # of the motion
MIXED = (
    "The episodes do not share one servo: their gains, load or pose differ. Fit them one at a "
    "time with --episodes."
)


@dataclass(frozen=True)
class Identification:
    control_hz: float
    fitted_frames: int
    held_out_frames: int
    joints: list[Joint]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, without the curves."""
        names = [entry.name for entry in fields(Joint) if entry.name != "held_out"]
        joints = [{name: getattr(joint, name) for name in names} for joint in self.joints]
        return {"version": 1, **vars(self), "joints": joints}


def identify(
    episodes: Episodes,
    *,
    max_delay: float = 0.3,
    numbers: Sequence[int] = (),
    progress: Callable[[range], Iterable[int]] = iter,
) -> Identification:
    """Fit every joint on about three quarters of the log, and check it on the rest.

    Args:
        max_delay: the longest delay to consider, in seconds.
        numbers: the episodes to use. Default: all.
        progress: wraps the loop over joints.
    """
    numbers = episodes.recorded(numbers)
    episodes = (episodes.commanded or episodes).select(numbers)
    rate, names = episodes.rate(), episodes.metadata.joint_names
    longest = number("max_delay", max_delay, 0, 10) * rate
    lead = _lead(longest)
    numbered, notes = _runs(episodes, numbers, lead)
    runs = list(numbered.values())
    fitted, held = _hold_out(runs, lead)
    joints = _checked(numbered, names, rate)
    # On a busy machine, threads make this small algebra several times slower.
    with one_thread():
        for index in progress(range(len(names))):
            if joints[index].reasons:
                continue
            whole = dict(zip(numbered, _column(runs, index), strict=True))
            _fit(joints[index], _column(fitted, index), _column(held, index), whole, rate, longest)
    if slow := [joint.name for joint in joints if "slow sensor" in joint.findings]:
        notes.append(
            f"The readings of {listed(slow)} are refreshed less often than they are logged, so "
            "only the frames with a new reading were fitted."
        )
    if poor := [joint.name for joint in joints if (joint.error_ratio or 0) >= 1]:
        notes.append(
            f"On held-out frames the fit is no better than the target itself for {listed(poor)}."
        )
    if any(MIXED in joint.reasons.values() for joint in joints):
        notes.append(
            "Some joints differ between episodes, so any parameter here may be an average."
        )
    frames = [sum(len(positions) - lead for _, positions in part) for part in (fitted, held)]
    return Identification(rate, frames[0], frames[1], joints, (*episodes.notes, *notes))


def _column(runs: Sequence[Run], joint: int) -> list[Run]:
    return [(targets[:, joint], positions[:, joint]) for targets, positions in runs]


def _checked(runs: dict[int, Run], names: Sequence[str], rate: float) -> list[Joint]:
    """The joints after the log checks. A joint that fails them has `reasons`."""
    all_runs = list(runs.values())
    faults, slow = log_checks.joint_faults(runs, names, rate), log_checks.slow_loop(runs, rate)
    joints = [Joint(name) for name in names]
    for index, (joint, offset) in enumerate(zip(joints, log_checks.offsets(all_runs), strict=True)):
        if fault := faults.get(index, slow):
            joint.findings.append(fault.kind)
            joint.reasons = dict.fromkeys((*PARAMETERS, "error_ratio"), fault.message)
        elif offset:
            joint.findings.append("offset")
            joint.offset = float(offset)
    return joints


def _lead(longest: float) -> int:
    """Frames at the start of a run on which a target from before the log could still act."""
    return math.ceil(longest - 1e-9) + 1


def _runs(
    episodes: Episodes, numbers: Sequence[int], lead: int
) -> tuple[dict[int, Run], list[str]]:
    """The usable episodes by their number, and notes on the others."""
    runs, notes, room = {}, [], MOST_FRAMES
    for index, (targets, positions) in zip(numbers, log_checks.target_runs(episodes), strict=True):
        steps = min(len(targets), lead + room)
        if steps >= lead + FEWEST_FRAMES:
            runs[index] = (targets[:steps], positions[:steps])
            room -= steps - lead
    if MOST_FRAMES - room < FEWEST_IN_ALL:
        raise InputError(
            f"The log is too short: identify needs {FEWEST_IN_ALL} frames beyond the first {lead} "
            f"of each episode, which --max-delay sets, and found {MOST_FRAMES - room} in episodes "
            f"of at least {lead + FEWEST_FRAMES}. {' '.join(episodes.notes)}".strip()
        )
    if short := sum(episode.steps < lead + FEWEST_FRAMES for episode in episodes):
        notes.append(
            f"Left out {counted(short, 'episode')} of under {lead + FEWEST_FRAMES} frames."
        )
    if room < FEWEST_FRAMES and episodes.steps > MOST_FRAMES:
        notes.append(f"Used the first {MOST_FRAMES:,} of {episodes.steps:,} frames.")
    return runs, notes


def _hold_out(runs: list[Run], lead: int) -> tuple[list[Run], list[Run]]:
    """Hold out every fourth run from the last, or else the last quarter of the frames."""
    lengths = [len(positions) - lead for _, positions in runs]
    chosen = range(len(runs) - 1, -1, -4)
    parts = hold_out(runs, lengths, chosen, (0.15, 0.4), sum(lengths) * 3 // 4)
    # Each segment keeps the `lead` frames before its first.
    fitted, held = (
        [(targets[first : end + lead], q[first : end + lead]) for (targets, q), first, end in part]
        for part in parts
    )
    return fitted, held


def _fit(
    joint: Joint,
    fitted: list[Run],
    held: list[Run],
    numbered: dict[int, Run],
    rate: float,
    longest: float,
) -> None:
    """Give `joint` its parameters, or the reasons for their absence."""
    lead, runs = _lead(longest), list(numbered.values())
    fitted = [_from_rest(run, lead) for run in fitted]
    if reason := _no_motion(fitted, lead):
        joint.reasons = dict.fromkeys((*PARAMETERS, "error_ratio"), reason)
        return
    refresh = refresh_interval(runs, rate)
    if refresh:
        joint.findings.append("slow sensor")
    # Fitting in units of the motion makes the result the same in degrees and radians.
    positions = np.concatenate([positions for _, positions in fitted])
    centre, scale = positions.mean(), positions.std()

    def scaled(part: list[Run]) -> list[Run]:
        return [((u - centre) / scale, (q - centre) / scale) for u, q in part]

    def flat(part: list[Run]) -> JointFrames:
        return JointFrames(scaled(part), lead, slow_sensor=bool(refresh))

    fit = fit_linear_servo(flat(fitted), longest, rate)
    shortest = max(len(positions) - lead for _, positions in held) // 3
    check = JointFrames(scaled(held), lead, known=min(shortest, max(4, round(0.1 * rate))))
    rollout = np.where(check.known, np.nan, check.open_loop(fit.model, fit.offset)[0])
    joint.held_out = np.array([check.targets, check.positions, rollout]) * scale + centre
    errors = (np.array([rollout, check.targets]) - check.positions)[:, ~check.known]
    fit_error, target_error = np.linalg.norm(errors, axis=1)
    if target_error > 1e-9 and max(check.positions.std(), check.targets.std()) > _AT_REST:
        joint.error_ratio = float(fit_error / target_error)
    else:
        joint.reasons["error_ratio"] = "In the held-out frames the joint is at rest or on target."
    long_runs = [flat([run]) for run in runs if len(run[1]) >= lead + FEWEST_IN_ALL][:8]
    whole = [_from_rest(run, lead) for run in runs]
    nonlinear = departures(scaled(whole), fit, lead, rate, bool(refresh))
    objection = record(joint, nonlinear, list(numbered), scale * rate)
    if objection is None:
        objection = _objection(fit, long_runs, longest)
    if objection:
        joint.reasons |= dict.fromkeys(PARAMETERS, objection)
    else:
        fill(joint, covering(fit, nonlinear.rivals), rate)


def _no_motion(runs: list[Run], lead: int) -> str | None:
    """A reason to fit nothing, if the positions or the targets are constant."""
    if all(np.ptp(q[lead:]) <= 1e-9 * np.abs(q).max() for _, q in runs):
        return "The joint never moves in the fitted frames."
    if all(np.ptp(targets) <= 1e-9 * np.abs(targets).max() for targets, _ in runs):
        return "The target never changes in the fitted frames."
    return None


def _from_rest(run: Run, lead: int) -> Run:
    """A run that starts at rest on its target has a known past, so none of it need be left out."""
    targets, positions = run
    held = abs(targets[1] - targets[0]) <= 1e-3 * targets.std()
    if held and np.abs(positions[:2] - targets[0]).max() <= 0.05 * positions.std():
        return np.pad(targets, (lead, 0), "edge"), np.pad(positions, (lead, 0), "edge")
    return run


def _objection(fit: LinearFit, long_runs: list[JointFrames], longest: float) -> str | None:
    """Why no parameter of this fit should be believed."""
    if fit.unexplained > 0.7:
        return (
            f"The position does not follow the target: the fit misses by {fit.unexplained:.0%} of "
            "the motion. The joint may be still, or the columns, units or --action-mode wrong."
        )
    if longest and fit.model.delay > longest - 0.05:
        return (
            "The best delay is the longest tried. If the true one may be longer, raise "
            "--max-delay. If not, record quicker moves, as friction looks like delay in slow ones."
        )
    may_differ = len(long_runs) > 1 and fit.unexplained > 0.03
    if may_differ and shared_error_ratio(long_runs, fit.model) < 0.4:
        return MIXED
    if fit.misfit > _MOST_MISFIT:
        return (
            f"No linear servo describes this joint: the best misses by {fit.misfit:.0%} of the "
            "motion, beyond sensor noise. Record it moving freely, with smaller moves."
        )
    return None
