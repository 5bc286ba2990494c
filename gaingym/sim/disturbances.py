"""Gusts, action noise and state perturbations, for a whole batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gaingym.checks import Array, choice, number, per_joint, whole
from gaingym.errors import InputError
from gaingym.sim import streams
from gaingym.sim.arm import Arm, load_arm
from gaingym.sim.kinematics import ready_pose
from gaingym.sim.simulator import Simulator
from gaingym.theory.noise import window_variance

KINDS = ("torque", "velocity", "wind", "action", "shove")
USUAL_SIZE = {"torque": 1.5, "velocity": 0.05, "wind": 3.0, "action": 0.01}
"""Each kind of gust, and its default size on `planar2`."""
_MOST_OF_LIMIT = 0.1


def usual_size(kind: str, arm: Arm) -> float:
    """The default size of a gust on `arm`, scaled from that on `planar2`. Gains play no part.

    A torque or a wind gives the end effector the same acceleration relative to the arm's reach, but
    takes at most a tenth of any motor's limit. The other kinds are motions, which need no scaling.
    """
    choice("gust_kind", kind, USUAL_SIZE)
    if kind not in ("torque", "wind") or not arm.reach:
        return USUAL_SIZE[kind]
    reference, _ = _effect(kind, load_arm("planar2"))
    acceleration, largest = _effect(kind, arm)
    return float(f"{min(USUAL_SIZE[kind] * reference / acceleration, largest):.2g}")


def _effect(kind: str, arm: Arm) -> tuple[float, float]:
    """The end effector's RMS acceleration per reach under a unit gust, and the largest size."""
    pose = ready_pose(arm)
    jacobian = arm.kinematics(pose[None])[1][0]
    torques = jacobian.T if kind == "wind" else np.eye(arm.n)
    acceleration = np.linalg.norm(jacobian @ np.linalg.solve(arm.inertia(pose), torques))
    load = (np.linalg.norm(torques, axis=1) / arm.torque_limit).max()
    return float(acceleration / arm.reach), _MOST_OF_LIMIT / load if load else math.inf


class Disturbance:
    """One source of disturbance on one simulator.

    Args:
        kind: `torque` (N·m), `velocity` (Kd times a speed in rad/s), `wind` (N on the end
            effector), `action` (added to the command) or `shove` (a single displacement in rad).
        std: one number, or one per joint (for wind, per world axis). For the three gusts it is
            the standard deviation of the mean over 50 ms. For `shove` it is the displacement.
        correlation_time: in seconds; None for white noise.
        step: for `shove`, the control step at whose end it is applied.
        beside: the existing disturbances, so that two of a kind draw different noise.
        commands: the size of the arm's command, if it is not the number of joints.
    """

    def __init__(
        self,
        sim: Simulator,
        beside: Sequence["Disturbance"],
        kind: str,
        std: Any,
        correlation_time: float | None = None,
        step: int = 10,
        *,
        commands: int | None = None,
    ) -> None:
        choice("kind of disturbance", kind, KINDS)
        self.kind, self.step = kind, whole("step", step, 1, 10**9)
        width = sim.arm.n
        if kind == "wind":
            width = 3
        elif kind == "action" and commands:
            width = commands
        self.std = per_joint(f"The {kind} std", std, width)
        if kind != "shove" and (self.std < 0).any():
            raise InputError(f"The {kind} std cannot be negative, got {std!r}.")
        tau = number("correlation_time", correlation_time or 0.0)
        self.purpose = f"{kind} {sum(other.kind == kind for other in beside)}"
        self.pieces = 1 if kind == "action" else sim.pieces
        hold = sim.dt / self.pieces
        self.memory = math.exp(-hold / tau) if tau else 0.0
        self.scale = self.std
        if kind in ("torque", "velocity", "wind"):
            self.scale = self.std / math.sqrt(window_variance(hold, tau))
        self._last = np.zeros((sim.size, len(self.std)))

    def draw(self, keys: Array, steps: Array) -> Array:
        """The noise (N, pieces, width) of each simulation's control step number `steps` (N,)."""
        width = len(self.std)
        noise = streams.noise(keys, self.purpose, self.pieces * width, steps)
        noise = noise.reshape(-1, self.pieces, width)
        if self.memory:
            noise = noise.copy()
            for piece in range(self.pieces):
                carried = self.memory * self._last + math.sqrt(1 - self.memory**2) * noise[:, piece]
                # An episode's first draw already has the stationary spread.
                first = (steps[:, None] == 0) & (piece == 0)
                noise[:, piece] = self._last = np.where(first, noise[:, piece], carried)
        return noise * self.scale


def combine(
    disturbances: Sequence[Disturbance], kd: Array, keys: Array, steps: Array
) -> tuple[Array | None, Array | None, Array | None]:
    """One step's command noise (N, n), joint torque (N, pieces, n) and wind (N, pieces, 3).

    Each is None if no disturbance produces it.
    """
    totals: dict[str, Array] = {}
    for disturbance in disturbances:
        if disturbance.kind == "shove":
            continue
        kind, noise = disturbance.kind, disturbance.draw(keys, steps)
        if kind == "velocity":
            kind, noise = "torque", noise * kd[:, None]
        totals[kind] = totals[kind] + noise if kind in totals else noise
    command = totals["action"][:, 0] if "action" in totals else None
    return command, totals.get("torque"), totals.get("wind")
