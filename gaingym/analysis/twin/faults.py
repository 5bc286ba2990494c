"""Why a log does not fit an arm: a fault of its own, or a wrong unit, sign or joint order."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.signal import savgol_filter

from gaingym.analysis import log_checks
from gaingym.analysis.thinning import evenly
from gaingym.analysis.twin.stretches import ServoLog
from gaingym.checks import Array
from gaingym.sim.arm import Arm

_MOST_FRAMES = 3000
_BETTER = 0.75  # of the misfit, which another reading of the log must get below
_LEAST_OFFSET = 0.1  # rad


def fault_of(episodes: Sequence[ServoLog], arm: Arm, dt: float, has_register: bool) -> str:
    """What the checks of a log find wrong with these episodes, if anything."""
    logs = [
        [e for e in episodes if e.log == name] for name in dict.fromkeys(e.log for e in episodes)
    ]
    for log in logs:
        runs = [(episode.targets, episode.positions) for episode in log]
        faults = log_checks.joint_faults(runs, arm.joint_names, 1 / dt).values()
        messages = list(dict.fromkeys(fault.message for fault in faults))
        messages = messages or _offsets(log, arm, has_register)
        for gains in dict.fromkeys((*episode.p, *episode.kd) for episode in log):
            alike = {e.number: (e.targets, e.positions) for e in log if (*e.p, *e.kd) == gains}
            if not messages and (slow := log_checks.slow_loop(alike, 1 / dt)):
                messages = [slow.message, "Choose those with --episodes."]
        if messages:
            return " ".join([f"In {log[0].log}:", *messages] if logs[1:] else messages)
    return ""


def _offsets(log: Sequence[ServoLog], arm: Arm, has_register: bool) -> list[str]:
    """A message for each joint that keeps far from its target, and not by sagging."""
    offsets = log_checks.offsets([(episode.targets, episode.positions) for episode in log])
    gaps = np.concatenate([episode.positions - episode.targets for episode in log]).mean(axis=0)
    sags = np.mean(
        [-arm.gravity(e.positions[evenly(len(e), 50)]).mean(axis=0) / e.p for e in log], axis=0
    )
    messages = []
    for joint in np.flatnonzero(np.abs(offsets) > _LEAST_OFFSET):
        sag, others = sags[joint], np.delete(sags, joint)
        if has_register and np.abs(others).max(initial=0) > 0.3 * abs(sag):
            # The other joints show how far a servo gives way under a torque.
            sag *= max(0.0, np.delete(gaps, joint) @ others / (others @ others))
        elif has_register and np.abs(sags).max() > 1e-9 and sag * offsets[joint] > 0:
            continue  # it bears nearly all the weight, and its stiffness is unknown
        if sag / offsets[joint] < 0.3:
            size = f"{np.degrees(abs(offsets[joint])):.3g}°"
            size = size if arm.hinges[joint] else f"{abs(offsets[joint]):.3g} m"
            messages.append(log_checks.describe_offset(arm.joint_names[joint], size))
    return messages


def misread_joints(episodes: Sequence[ServoLog], arm: Arm, dt: float) -> str:
    """Another sign, order or unit of the joints under which their sag fits the weight far better.

    A servo follows its targets whichever way they are read, so only the weight can tell.
    """
    window = max(5, round(0.1 / dt) | 1)
    usable = [one for one in episodes if len(one) > window]
    if not usable:
        return ""
    columns = [
        np.concatenate([part(one)[one.free] for one in usable])
        for part in (
            lambda one: one.positions,
            lambda one: (one.targets - one.positions) * one.p,
            lambda one: savgol_filter(one.positions, window, 2, 1, dt, axis=0),
            lambda one: savgol_filter(one.positions, window, 2, 2, dt, axis=0),
        )
    ]
    motion = np.array(columns)[:, :: len(columns[0]) // _MOST_FRAMES + 1]
    as_read = _misfit(arm, *motion)
    others = {
        why: _misfit(arm, motion[0] @ change, *(motion[1:] @ np.sign(change)))
        for why, change in _readings(arm)
    }
    why = min(others, key=others.__getitem__)
    if others[why] >= _BETTER * as_read:
        return ""
    return (
        f"Its joints' sag fits the model's weight {1 - others[why] / as_read:.0%} better if {why}."
    )


def _readings(arm: Arm) -> Iterator[tuple[str, Array]]:
    """Other ways to read the joints, each as a matrix (n, n)."""
    same, names = np.eye(arm.n), arm.joint_names
    for joint, name in enumerate(names):
        yield f"{name} has the other sign (see --signs)", same - 2 * np.diag(same[joint])
    yield "every joint has the other sign (see --signs)", -same
    for pair in combinations(range(arm.n), 2):
        order = np.arange(arm.n)
        order[list(pair)] = pair[::-1]
        swapped = " and ".join(names[joint] for joint in pair)
        yield f"{swapped} are in the other order (see --joints)", same[order]
    for factor in (2 * np.pi, 180 / np.pi):
        yield f"its unit is {factor:.3g} times as large (see --unit)", factor * same


def _misfit(arm: Arm, q: Array, effort: Array, speed: Array, acceleration: Array) -> float:
    """What is left of the moving joints' effort by drag, friction, inertia and the weight."""
    weight, left, loads = arm.gravity(q), [], []
    for joint in range(arm.n):
        moving = np.abs(speed[:, joint]) > 0.1 * np.abs(speed[:, joint]).mean() + 1e-9
        own = np.column_stack([speed[:, joint], np.sign(speed[:, joint]), acceleration[:, joint]])[
            moving
        ]
        borne = weight[moving, joint]
        wanted = np.column_stack([effort[moving, joint], borne, np.abs(borne) * own[:, 1]])
        unexplained = wanted - own @ np.linalg.lstsq(own, wanted, rcond=None)[0]
        left.append(unexplained[:, 0])
        loads.append(unexplained[:, 1:])
    rest, load = np.concatenate(left), np.concatenate(loads)
    if not len(rest):
        return 0.0
    # One servo serves all joints, and the weight never lifts the arm.
    shares = np.linalg.lstsq(load, rest, rcond=None)[0].clip(min=0)
    return float(np.abs(rest - load @ shares).mean())
