"""The calm run along which the loop is linearised, and the directions along and across it."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.spatial import cKDTree

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.policies.actor import Actor
from gaingym.policies.executor import executing
from gaingym.tasks import Physics, State

_STALL_SECONDS = 1.0
# In widths of the task's tube.
_STALL_DISTANCE, _GONE = 0.05, 2.5


def state_at(core: Core, joints: Array, steps: Array, tips: Array | None = None) -> State:
    """The state of joints (N, 2n) that were never simulated, on a task that draws no goal."""
    q, qd = np.hsplit(joints, 2)
    tips = core.arm.tips(q) if tips is None else tips
    nothing = State(np.empty((len(q), 0)), {})
    physics = Physics(core.sim.model, core.arm.n, q, qd, tips, steps, nothing)
    return core.observer.read(physics, core.sim.kp, core.sim.kd)


@dataclass(frozen=True)
class Route:
    """K calm control steps.

    Attributes:
        step: each one's number in its episode, (K,).
        before, after: joint positions and velocities, (K, 2n).
        command, torque: the command sent, and the motors' mean torque; (K, n).
    """

    step: Array
    before: Array
    after: Array
    command: Array
    torque: Array

    def __getitem__(self, rows: slice) -> "Route":
        return Route(*(getattr(self, f.name)[rows] for f in fields(self)))

    def __add__(self, other: "Route") -> "Route":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Route(*map(np.concatenate, pairs))


def calm_run(
    core: Core,
    actor: Actor | None = None,
    execution: Execution | None = None,
    way: Array | None = None,
) -> tuple[Route, bool]:
    """Run one simulation from the usual start, and say whether it got to the end.

    It goes on through a post, since a disturbed run may miss it. Given the tips (K, 3) of the
    expert's `way`, it stops on stalling or on straying far from them.
    """
    task, n = core.task, core.arm.n
    core.reset(0, 0, qpos=task.start_pose)
    core.sim.meter = True
    log, tips = [], [core.sim.tip[0].copy()]
    patience = max(2, round(_STALL_SECONDS / core.dt))
    with executing(actor, core, execution or Execution()) as executor:
        for step in range(task.steps):
            before, command = core.state, executor.command(core.obs, core.state)
            core.step(command)
            joints = before.values[0, : 2 * n], core.state.values[0, : 2 * n]
            log.append((step, *joints, command[0], core.sim.mean_torque[0].copy()))
            tips.append(core.sim.tip[0].copy())
            if arrived := bool(task.judge(before, core.state).success.any()):
                break
            if way is not None and task.tube is not None:
                moved = np.linalg.norm(tips[-1] - tips[-patience]) if step >= patience else np.inf
                away = np.linalg.norm(way - tips[-1], axis=1).min()
                if moved < _STALL_DISTANCE * task.tube or away > _GONE * task.tube:
                    break
    return Route(*map(np.array, zip(*log, strict=True))), arrived


def directions(core: Core, route: Route, guide: Route | None = None) -> tuple[Array, Array]:
    """Unit vectors (K, 3) along the tip's way and across it, in the plane of the task.

    Where the tip all but stands still, they are those of the nearest step of `guide`.
    """
    n, up = core.arm.n, core.task.up
    tips = core.arm.tips(route.before[:, :n])
    moves = core.arm.tips(route.after[:, :n]) - tips
    # Centred on the step's start, unless an episode begins there.
    moves[1:] += np.where((np.diff(route.step) == 1)[:, None], moves[:-1], moves[1:])
    moves -= np.outer(moves @ up, up)
    lengths = np.linalg.norm(moves, axis=1)
    # A step that stands still, as the first ones do under a delay, looks to the next that moves.
    moving = np.flatnonzero(lengths >= 1e-3 * lengths.max())
    ahead = moving[np.searchsorted(moving[:-1], np.arange(len(lengths)))]
    along = moves[ahead] / np.maximum(lengths[ahead], 1e-300)[:, None]
    if guide is not None:
        guide_tips = core.arm.tips(guide.before[:, :n])
        pace = np.linalg.norm(np.diff(guide_tips, axis=0), axis=1).sum() / len(guide_tips)
        slow = lengths <= 0.4 * pace
        along[slow] = directions(core, guide)[0][cKDTree(guide_tips).query(tips[slow])[1]]
    return along, np.cross(up, along)


def across_in_joints(core: Core, q: Array, along: Array, across: Array) -> Array:
    """Joint displacements (K, n) that move the tip a metre across its way and not along it."""
    jacobian = core.arm.kinematics(q)[1]
    frame = np.stack([across, along, np.broadcast_to(core.task.up, along.shape)], axis=1)
    return np.linalg.pinv(frame @ jacobian, rcond=1e-6)[..., 0]
