"""Why a log does not fit an arm: a fault in the log, or a wrong unit, sign or joint order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs import log_checks
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.sysid.windows import Trajectory
from gaingym.thinning import evenly

_MOST_FRAMES = 3000
_BETTER = 0.75  # another reading of the log must leave less than this share of the misfit
LEAST_OFFSET, _MOST_OFFSET = 0.02, 0.1  # rad


def checked(
    episodes: Sequence[Trajectory], arm: Arm, dt: float, has_register: bool
) -> list[Trajectory]:
    """The episodes without their targets' evident offsets. A faulty log is refused."""
    names = dict.fromkeys(episode.log for episode in episodes)
    passed = []
    for name in names:
        log = [episode for episode in episodes if episode.log == name]
        offsets = _offsets(log, arm, has_register)
        too_large = np.flatnonzero(np.abs(offsets) > _MOST_OFFSET).tolist()
        faults = _faults(log, arm, dt) or [describe_offset(arm, j, offsets[j]) for j in too_large]
        if faults:
            where = f"In {name}: " if len(names) > 1 else ""
            raise InputError(f"The log gets no twin. {where}{' '.join(faults)}")
        passed += [replace(episode, targets=episode.targets + offsets) for episode in log]
    return passed


def _faults(log: Sequence[Trajectory], arm: Arm, dt: float) -> list[str]:
    runs = {episode.number: (episode.targets, episode.positions) for episode in log}
    faults = log_checks.joint_faults(runs, arm.joint_names, 1 / dt).values()
    if messages := [fault.message for fault in faults if fault.kind != log_checks.IDLE]:
        return list(dict.fromkeys(messages))
    for gains in dict.fromkeys((*episode.p, *episode.kd) for episode in log):
        alike = {e.number: runs[e.number] for e in log if (*e.p, *e.kd) == gains}
        if slow := log_checks.slow_loop(alike, 1 / dt):
            return [slow.message, "Choose those with --episodes."]
    return []


def _offsets(log: Sequence[Trajectory], arm: Arm, has_register: bool) -> Array:
    """Position less target (n,) where that is steady and not explained by sag; otherwise 0."""
    offsets = log_checks.offsets([(e.targets, e.positions) for e in log], LEAST_OFFSET)
    gaps = np.concatenate([episode.positions - episode.targets for episode in log]).mean(axis=0)
    sags = np.mean(
        [-arm.gravity(e.positions[evenly(len(e), 50)]).mean(axis=0) / e.p for e in log], axis=0
    )
    for joint in np.flatnonzero(offsets):
        sag, others = sags[joint], np.delete(sags, joint)
        if has_register and np.abs(others).max(initial=0) > max(0.3 * abs(sag), 1e-9):
            # The other joints show the servo's compliance.
            sag *= max(0.0, np.delete(gaps, joint) @ others / (others @ others))
        elif has_register and abs(sag) > 1e-9:  # it bears nearly all the weight
            sag = np.copysign(offsets[joint], sag)
        if sag / offsets[joint] > 0.3:
            offsets[joint] = 0.0
    return offsets


def describe_offset(arm: Arm, joint: int, offset: float) -> str:
    """The message for a joint that stands `offset` (rad or m) from its target."""
    size = f"{np.degrees(abs(offset)):.3g}°" if arm.hinges[joint] else f"{abs(offset):.3g} m"
    return log_checks.describe_offset(arm.joint_names[joint], size)


def misread_joints(episodes: Sequence[Trajectory], arm: Arm, dt: float) -> str:
    """Describe another sign, order or unit under which the sag fits gravity far better, if any.

    A servo follows its targets whichever way they are read, so only gravity can tell.
    """
    window = max(5, round(0.1 / dt) | 1)
    usable = [episode for episode in episodes if len(episode) > window]
    if not usable:
        return ""
    motions = []
    for episode in usable:
        q = episode.positions
        effort = (episode.targets - q) * episode.p
        speed, acceleration = (
            scipy.signal.savgol_filter(q, window, 2, order, dt, axis=0) for order in (1, 2)
        )
        motions.append(np.array([q, effort, speed, acceleration])[:, episode.valid])
    motion = np.concatenate(motions, axis=1)
    if not motion.size:
        return ""
    motion = motion[:, :: motion.shape[1] // _MOST_FRAMES + 1]
    as_read = _misfit(arm, *motion)
    others = {
        reading: _misfit(arm, motion[0] @ change, *(motion[1:] @ np.sign(change)))
        for reading, change in _readings(arm)
    }
    reading = min(others, key=others.__getitem__)
    if others[reading] >= _BETTER * as_read:
        return ""
    improvement = 1 - others[reading] / as_read
    return f"Its joints' sag fits the model's weight {improvement:.0%} better if {reading}."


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
    """The mean effort of the moving joints that drag, friction, inertia and gravity leave over."""
    weight, efforts, loads = arm.gravity(q), [], []
    for joint in range(arm.n):
        moving = np.abs(speed[:, joint]) > 0.1 * np.abs(speed[:, joint]).mean() + 1e-9
        direction, load = np.sign(speed[moving, joint]), weight[moving, joint]
        terms = np.column_stack([speed[moving, joint], direction, acceleration[moving, joint]])
        wanted = np.column_stack([effort[moving, joint], load, np.abs(load) * direction])
        unexplained = wanted - terms @ np.linalg.lstsq(terms, wanted, rcond=None)[0]
        efforts.append(unexplained[:, 0])
        loads.append(unexplained[:, 1:])
    rest, load = np.concatenate(efforts), np.concatenate(loads)
    if not len(rest):
        return 0.0
    # All joints share the coefficients of the load, which cannot be negative.
    shares = np.linalg.lstsq(load, rest, rcond=None)[0].clip(min=0)
    return float(np.abs(rest - load @ shares).mean())
