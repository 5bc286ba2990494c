"""What a rerun can change, and which of a policy's commands are worth handing to the expert."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import commands_along, rollout
from gaingym.policies.actor import Actor

_EXPERT_RUNS, _MOST_SUSPECTS = 10, 3
_LARGE_ERROR = 0.15  # of the expert's command
_STANDS_OUT_IF_SMALL = 20.0  # times the other commands' error


@dataclass(frozen=True)
class Change:
    """One thing that a rerun changes.

    Attributes:
        cause, words: its value in the column `cause`, and a phrase such as "without the gust".
        settings: the settings that a user would give to make it; None leaves a setting out.
        setup: replaces the whole environment.
        column: the command that the expert gives in place of the policy.
        evidence, excess: a sentence on what is wrong with that command, and its error as a
            multiple of the other commands'.
    """

    cause: str
    words: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    setup: Setup | None = None
    column: int | None = None
    evidence: str = ""
    excess: float = 0.0


def on_the_gripper(core: Core) -> Change:
    return Change("gripper", "with the expert on the gripper", column=core.mode.arm_size)


def suspects(setup: Setup, actor: Actor, seed: int) -> list[Change]:
    """The commands with the largest errors along the expert's path, largest first."""
    core, runs = setup.core(), rollout(setup, None, seed, _EXPERT_RUNS)
    arm, size = core.mode.arm_size, core.mode.size
    if size == 1:
        return []
    origin = core.mode.origin(runs.frame_states.values[:, : core.mode.joints])
    origin[:, arm:] = 0.0
    wanted = runs.commands[runs.live] - origin
    given = commands_along(actor, core, setup.execution, runs) - origin
    fitted = np.column_stack([_line(given[:, j], wanted[:, j])[0] for j in range(size)])
    # Without the floor, a joint that the expert hardly moves would always stand out.
    motion = _rms(wanted) + 1e-12
    motion[:arm] = np.maximum(motion[:arm], 0.5 * motion[:arm].mean())
    # The whole error, and the part that is a wrong scale or offset, which noise cannot hide.
    errors = np.array([_rms(given - wanted), _rms(fitted - wanted)]) / motion
    names, units = [*core.arm.joint_names, "the gripper"], [*core.mode.units(), "of its opening"]
    if core.mode.name == "tip":
        names[:-1] = [f"the end effector's {axis}" for axis in ("x", "y", "z", "rx", "ry", "rz")]
    changes = []
    for column in np.argsort(-errors.sum(axis=0))[:_MOST_SUSPECTS].tolist():
        own, others = errors[:, column], np.median(np.delete(errors, column, 1), axis=1) + 1e-4
        excess = float(np.max((own > _LARGE_ERROR) * own / others))
        if own[0] > _STANDS_OUT_IF_SMALL * others[0]:
            excess = own[0] / others[0]
        change = Change("joint", f"with the expert on {names[column]}", column=column)
        change = on_the_gripper(core) if column == arm else change
        evidence = _mismatch(names[column], given[:, column], wanted[:, column], units[column])
        changes.append(replace(change, evidence=evidence, excess=excess))
    return changes


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=0))


def _line(given: Array, wanted: Array) -> tuple[Array, Array]:
    """The least-squares line from `wanted` to `given` (M,): its values, its slope and offset."""
    terms = np.column_stack([wanted, np.ones(len(wanted))])
    weights = np.linalg.lstsq(terms, given, rcond=None)[0]
    return terms @ weights, weights


def _mismatch(name: str, given: Array, wanted: Array, unit: str) -> str:
    (fitted, (scale, offset)), error = _line(given, wanted), _rms(given - wanted)
    start = f"Along the expert's path, its command for {name}"
    if _rms(given - fitted) > 0.5 * error:
        return f"{start} is off by {error:.2g} {unit} RMS."
    return f"{start} is about {scale:z.2f} times the expert's, plus {offset:z.3f} {unit}."
