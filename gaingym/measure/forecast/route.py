"""The nominal (undisturbed) rollout, and the directions along and across it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.policies.actor import Actor
from gaingym.policies.closed_loop import ClosedLoop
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
    """The operating points of the linearisation: K steps of nominal rollouts, one after another.

    Attributes:
        run, step: each step's rollout, and its number within that; (K,).
        episode: the values that the rollout's episode drew, (K, k).
        before, after: joint positions and velocities, (K, 2n).
        command, torque: the command sent, and the motors' mean torque; (K, n).
        queried: the first command of the policy's chunk, (K, n); NaN where it was not queried.
    """

    run: Array
    step: Array
    episode: Array
    before: Array
    after: Array
    command: Array
    torque: Array
    queried: Array

    def __getitem__(self, rows: slice | Array) -> "Route":
        return Route(*(getattr(self, f.name)[rows] for f in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Route"]) -> "Route":
        """The steps of all `parts`, in order."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def leading_to(self, index: Array, count: int) -> Array:
        """The joints (N, count + 1, 2n) at steps `index` and before, newest first.

        Where a rollout has no earlier step, its first repeats.
        """
        begins = np.flatnonzero(np.diff(self.step, prepend=-2) != 1)
        first = begins[np.searchsorted(begins, index, "right") - 1]
        return self.before[np.maximum(index[:, None] - np.arange(count + 1), first[:, None])]


def nominal_rollout(
    core: Core,
    actor: Actor | None = None,
    execution: Execution | None = None,
    expert_path: Array | None = None,
    episodes: Array | None = None,
) -> tuple[Route, bool]:
    """Roll out with no disturbance from the task's start pose, and say whether that succeeded.

    The rollout goes on through a post, since a disturbed one may miss it.

    Args:
        expert_path: end-effector positions (K, 3). If given, stop on stalling or straying from it.
        episodes: numbers (N,). If given, each simulation runs that episode of `SEED` instead.
    """
    task, n, size = core.task, core.arm.n, core.num_envs
    if episodes is None:
        episodes, starts = np.arange(size), core.draw(0, 0, size)
        core.begin(starts, qpos=task.start_pose)
    else:
        starts = core.draw(SEED, episodes, size)
        core.begin(starts)
    core.sim.meter = True
    succeeded = np.zeros(size, dtype=bool)
    steps, tips = [], [core.sim.tip[0].copy()]
    with executing(actor, core, execution or Execution()) as executor:
        loop = ClosedLoop(core, executor, task.steps)
        for number, before, commands, active, _ in loop:
            step = Route(
                run=episodes,
                step=np.full(size, number),
                episode=starts.episode,
                before=before.values[:, : 2 * n],
                after=core.state.values[:, : 2 * n],
                command=commands,
                torque=core.sim.mean_torque,
                queried=np.nan * commands if executor.queried is None else executor.queried[:, 0],
            )
            steps.append(step[active])
            tips.append(core.sim.tip[0].copy())
            succeeded |= task.judge(before, core.state).success
            loop.end(succeeded)
            if expert_path is not None and _is_lost(core, tips, expert_path):
                break
    route = Route.joined(steps)
    return route[np.argsort(route.run, kind="stable")], bool(succeeded.all())


def _is_lost(core: Core, tips: list[Array], expert_path: Array) -> bool:
    """Whether the end effector, at `tips` so far, has stalled or strayed far from the expert's."""
    tube, patience = core.task.tube, max(2, round(_STALL_SECONDS / core.dt))
    if tube is None:
        return False
    moved = np.linalg.norm(tips[-1] - tips[-patience]) if len(tips) > patience + 1 else np.inf
    strayed = np.linalg.norm(expert_path - tips[-1], axis=1).min()
    return bool(moved < _STALL_DISTANCE * tube or strayed > _GONE * tube)


def directions(core: Core, route: Route, guide: Route | None = None) -> tuple[Array, Array]:
    """Unit vectors (K, 3) along the end effector's path and across it, in the plane of the task.

    Where the end effector almost stands still, they are those of the nearest step of `guide`.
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
        along[slow] = directions(core, guide)[0][
            scipy.spatial.cKDTree(guide_tips).query(tips[slow])[1]
        ]
    return along, np.cross(up, along)


def across_in_joints(core: Core, q: Array, along: Array, across: Array) -> Array:
    """Joint displacements (K, n) that move the end effector a metre across its path."""
    jacobian = core.arm.kinematics(q)[1]
    frame = np.stack([across, along, np.broadcast_to(core.task.up, along.shape)], axis=1)
    return np.linalg.pinv(frame @ jacobian, rcond=1e-6)[..., 0]
