"""Why a log does not fit an arm: a wrong unit, sign, joint order or model."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.signal import savgol_filter

from gaingym.analysis.twin.stretches import ServoLog
from gaingym.checks import Array
from gaingym.sim.arm import Arm

_MOST_FRAMES = 3000
_BETTER = 0.75  # of the misfit, which another reading of the log must get below
_STILL = 0.02  # rad of spread, below which a joint says nothing


def mismatched_targets(episodes: Sequence[ServoLog], arm: Arm, lag: int) -> str:
    """What is wrong if some joint plainly does not follow its targets, `lag` frames later."""
    targets = np.concatenate([one.targets[: len(one) - lag] for one in episodes])
    positions = np.concatenate([one.positions[lag:] for one in episodes])
    asked, moved = targets.std(axis=0), positions.std(axis=0)
    scaled = [(one - one.mean(axis=0)) / (one.std(axis=0) + 1e-12) for one in (positions, targets)]
    alike = scaled[0].T @ scaled[1] / len(targets)
    for joint, name in enumerate(arm.joint_names):
        if max(asked[joint], moved[joint]) < _STILL:
            continue
        other = int(alike[joint].argmax())
        if alike[joint, joint] < -0.7:
            return f"{name} moves against its targets, so one of the two has the wrong sign."
        if alike[joint, joint] < 0.7 and alike[joint, other] > 0.9:
            return (
                f"{name} follows the targets of {arm.joint_names[other]}, so positions and targets "
                "have their joints in another order."
            )
        if alike[joint, joint] > 0.7 and not 1 / 5 < moved[joint] / asked[joint] < 1.5:
            return (
                f"{name} moves {moved[joint] / asked[joint]:.3g} times as far as its targets, so "
                "the two are in different units."
            )
    return ""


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
