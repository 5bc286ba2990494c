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

SEED = 2**63
"""Of the forecast's own episodes. No measured episode has it."""
_STALL_SECONDS = 1.0
# In widths of the task's tube.
_STALL_DISTANCE, _GONE = 0.05, 2.5


def times(matrices: Array, at: Array, vectors: Array) -> Array:
    """Row-wise products of the matrices (K, a, b) numbered `at` (S,) with `vectors` (S, b)."""
    return np.einsum("sab,sb->sa", matrices.take(at, axis=0), vectors)


def state_at(
    core: Core, joints: Array, steps: Array, episode: Array, tips: Array | None = None
) -> State:
    """The state of joints (N, 2n) that were never simulated, in episodes that drew (N, k)."""
    q, qd = np.hsplit(joints, 2)
    tips = core.arm.tips(q) if tips is None else tips
    drawn = State(episode, core.episode_layout)
    physics = Physics(core.sim.model, core.arm.n, q, qd, tips, steps, drawn)
    return core.observer.read(physics, core.sim.kp[:1], core.sim.kd[:1])


@dataclass(frozen=True)
class Route:
    """K calm control steps, of one run after another.

    Attributes:
        run, step: each one's run, and its number in that; (K,).
        episode: the values that the run's episode drew, (K, k).
        before, after: joint positions and velocities, (K, 2n).
        command, torque: the command sent, and the motors' mean torque; (K, n).
        answer: the first command of the policy's answer, (K, n); NaN where it was not asked.
    """

    run: Array
    step: Array
    episode: Array
    before: Array
    after: Array
    command: Array
    torque: Array
    answer: Array

    def __getitem__(self, rows: slice | Array) -> "Route":
        return Route(*(getattr(self, f.name)[rows] for f in fields(self)))

    def __add__(self, other: "Route") -> "Route":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Route(*map(np.concatenate, pairs))

    def leading_to(self, index: Array, count: int) -> Array:
        """The joints (N, count + 1, 2n) at steps `index` and before, newest first.

        Where a run has no earlier step, its first repeats.
        """
        begins = np.flatnonzero(np.diff(self.step, prepend=-2) != 1)
        first = begins[np.searchsorted(begins, index, "right") - 1]
        return self.before[np.maximum(index[:, None] - np.arange(count + 1), first[:, None])]


def calm_run(
    core: Core,
    actor: Actor | None = None,
    execution: Execution | None = None,
    way: Array | None = None,
    drawn: Array | None = None,
) -> tuple[Route, bool]:
    """Run one simulation from the usual start, and say whether it got to the end.

    It goes on through a post, since a disturbed run may miss it. Given the tips (K, 3) of the
    expert's `way`, it stops on stalling or on straying far from them. Given the numbers `drawn`
    (N,), each of N simulations runs that episode of `SEED` instead.
    """
    task, n, size = core.task, core.arm.n, core.num_envs
    starts = core.draw(0, 0, size) if drawn is None else core.draw(SEED, drawn, size)
    core.begin(starts, qpos=task.start_pose if drawn is None else None)
    core.sim.meter = True
    runs, going = np.arange(size) if drawn is None else drawn, np.ones(size, dtype=bool)
    log, tips = [], [core.sim.tip[0].copy()]
    patience = max(2, round(_STALL_SECONDS / core.dt))
    with executing(actor, core, execution or Execution()) as executor:
        for step in range(task.steps):
            before, command = core.state, executor.command(core.obs, core.state, going)
            core.step(command, going)
            answer = np.nan * command if executor.answer is None else executor.answer[:, 0]
            joints = before.values[:, : 2 * n], core.state.values[:, : 2 * n]
            parts = runs, np.full(size, step), starts.episode, *joints, command
            log.append([part[going] for part in (*parts, core.sim.mean_torque, answer)])
            tips.append(core.sim.tip[0].copy())
            going = going & ~np.asarray(task.judge(before, core.state).success)
            if not going.any():
                break
            if way is not None and task.tube is not None:
                moved = np.linalg.norm(tips[-1] - tips[-patience]) if step >= patience else np.inf
                away = np.linalg.norm(way - tips[-1], axis=1).min()
                if moved < _STALL_DISTANCE * task.tube or away > _GONE * task.tube:
                    break
    route = Route(*map(np.concatenate, zip(*log, strict=True)))
    return route[np.argsort(route.run, kind="stable")], not going.any()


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
