"""Arm, controller and policy linearised together along the policy's nominal rollout."""

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.forecast.black_box import BlackBox
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.local_policy import LocalPolicy
from gaingym.measure.forecast.route import (
    SEED,
    Route,
    across_in_joints,
    directions,
    nominal_rollout,
    times,
)
from gaingym.measure.forecast.sticking_arm import StickingArm
from gaingym.measure.rollout import batches
from gaingym.policies.actor import Actor
from gaingym.sim.kinematics import apply

EPISODES = 40
"""The number of nominal rollouts, where episodes differ too much for one to stand for all."""
_ALIKE = 0.1  # rad; starts that lie closer together than this share a nominal rollout
# In widths of the task's tube, which is 4 cm on the slalom.
_ACROSS = np.array([0.1, 0.3, 0.65, 1.2])
_SPACING, _FINEST_SPACING = 0.4, 0.05
_LONGEST_GAP = 0.4  # seconds between anchors where the run is slow


class LocalLoop:
    """The closed loop near the nominal rollout, as maps that need neither MuJoCo nor the policy.

    Attributes:
        route: the policy's nominal rollout, in its first `policy_steps` steps. If that stalls or
            strays, the rest of the expert's follows, for disturbed rollouts that get further.
        runs: the number of nominal rollouts in the route: 1, or else `EPISODES`.
        on_path: whether the route is a single path in the task's plane.
        physics_steps: the control steps simulated.
        anchors: the steps of the route at which the policy is probed, (A,).
        push, gauge: a displacement of the joints across the path, (K, n), and the row that reads
            how much of one is left, (K, n). With no such path, all joints alike.
    """

    policy: LocalPolicy
    arm: LocalArm

    def __init__(self, setup: Setup, actor: Actor | None) -> None:
        """Make the nominal rollout. `linearise` does the rest."""
        disturbed = setup.core()
        self.disturbances = disturbed.disturbances
        self.sensor_noise = 0.0 if actor is None else disturbed.settings.sensor_noise
        undisturbed = setup.calm().changed(fixed_horizon=False, sensor_noise=0.0)
        self.core = core = undisturbed.core()
        self.task, self.n = core.task, core.arm.n
        self.actor, self.execution = actor, setup.execution
        starts = core.draw(SEED, np.arange(EPISODES), EPISODES)
        alike = not np.ptp(starts.episode, axis=0).any()
        alike &= np.abs(starts.qpos - self.task.start_pose).max() < _ALIKE
        self.runs = 1 if alike else EPISODES
        self.on_path = bool(alike and self.task.tube and self.task.has_expert())
        if self.on_path:
            self._basis, self._probes = self._along_a_path(self.task.tube or 0.0)
        else:
            self._basis, self._probes = self._joint_by_joint(undisturbed)
        self.box = BlackBox(core, actor, self.execution, self.route)

    def linearise(self) -> None:
        """Probe the policy, and make the arm's maps."""
        core, route = self.core, self.route
        probing = self.anchors, self._basis, self._probes, self.on_path
        self.policy = LocalPolicy(core, self.box, route, *probing)
        sticks = core.arm.friction.any() or core.controller.sags or core.servo is not None
        model = StickingArm if sticks else LocalArm
        self.arm = model(core, self.disturbances, route)
        self._expand_kinematics(route.before[self.anchors, : self.n])

    @property
    def policy_calls(self) -> int:
        """The number of observations on which the policy has been queried."""
        queries = np.isfinite(self.route.queried[: self.policy_steps, 0]).sum()
        return self.box.calls + int(self.policy_steps if self.actor is None else queries)

    def _joint_by_joint(self, undisturbed: Setup) -> tuple[Array, list[Array]]:
        task, n = self.task, self.n
        if self.runs == 1:
            self.route = nominal_rollout(self.core, self.actor, self.execution)[0]
        else:
            parts = []
            for rows, core in batches(undisturbed, self.actor, self.runs):
                episodes = np.arange(self.runs)[rows]
                parts.append(
                    nominal_rollout(core, self.actor, self.execution, episodes=episodes)[0]
                )
            self.route = Route.joined(parts)
        self.policy_steps = self.physics_steps = len(self.route.step)
        self.anchors = np.arange(self.policy_steps)
        self.push = self.gauge = np.full((self.policy_steps, n), n**-0.5)
        size = min(getattr(task, "radius", task.bandwidth * np.sqrt(n)), 1.0) / np.sqrt(n)
        if task.tube is not None:
            tips = self.core.arm.tips(self.route.before[:, :n])
            self.anchors = _thin(self.route, tips / task.tube, self.core.dt)
        return np.tile(np.eye(n), (len(self.anchors), 1, 1)), [size * np.array([0.1, 0.6])] * n

    def _along_a_path(self, tube: float) -> tuple[Array, list[Array]]:
        core, n = self.core, self.n
        guide = nominal_rollout(core)[0]
        expert_path = core.arm.tips(guide.before[:, :n])
        route, arrived = nominal_rollout(core, self.actor, self.execution, expert_path)
        self.policy_steps, self.physics_steps = len(route.step), len(route.step) + len(guide.step)
        if not arrived:
            away, nearest = scipy.spatial.cKDTree(expert_path).query(
                core.arm.tips(route.before[:, :n])
            )
            route = Route.joined([route, guide[nearest[away < tube].max(initial=0) + 1 :]])
        self.route = route
        q = route.before[:, :n]
        tips, jacobian = core.arm.kinematics(q)
        along, across = directions(core, route, guide)
        self.anchors = _thin(route, tips / tube, core.dt, self.policy_steps)
        self.push = across_in_joints(core, q, along, across)
        self.gauge = apply(jacobian.transpose(0, 2, 1), across)
        forward = across_in_joints(core, q, across, along)
        # The other directions leave the tip's place in the plane alone.
        spare = np.linalg.svd(np.stack([across, along], axis=1) @ jacobian)[2][:, 2:]
        basis = np.concatenate([self.push[:, None], forward[:, None], spare], axis=1)
        probes = [tube * _ACROSS, np.array([tube * _SPACING / 2])]
        probes += [np.array([2 * self.task.bandwidth])] * (n - 2)
        return basis.transpose(0, 2, 1)[self.anchors], probes

    def _expand_kinematics(self, q: Array) -> None:
        self._tips, self._jacobian = self.core.arm.kinematics(q)
        nudged = [self.core.arm.kinematics(q + 1e-5 * unit)[1] for unit in np.eye(self.n)]
        self._hessian = (np.stack(nudged, axis=-1) - self._jacobian[..., None]) / 1e-5
        self._runs = self.route.run[self.anchors]
        self._tree = scipy.spatial.cKDTree(self._place(self._tips, self._runs))

    def _place(self, tips: Array, runs: Array) -> Array:
        """Where tips (S, 3) are along the path, or else in space, with the rollouts far apart."""
        if self.on_path:
            return tips - np.outer(tips @ self.task.up, self.task.up)
        return np.column_stack([tips, 1e3 * runs])

    def tips(self, anchors: Array, q: Array) -> Array:
        """Tips (S, 3) at poses (S, n), to second order about their anchors (S,)."""
        offset = q - self.route.before[self.anchors[anchors], : self.n]
        squares = (offset[:, :, None] * offset[:, None]).reshape(len(q), -1)
        bend = times(self._hessian.reshape(len(self._tips), 3, -1), anchors, squares)
        return self._tips[anchors] + times(self._jacobian, anchors, offset) + bend / 2

    def nearest(self, tips: Array, step: int, runs: Array) -> Array:
        """The anchor (S,) of samples of these runs (S,): by place, if lateness is no error."""
        if self.task.tube is None:
            return np.minimum(self.first_anchor(runs) + step, self.first_anchor(runs + 1) - 1)
        return self._tree.query(self._place(tips, runs))[1]

    def first_anchor(self, runs: Array) -> Array:
        """The first anchor of each of these nominal rollouts."""
        return np.searchsorted(self._runs, runs)

    def starts(self, count: int) -> Array:
        """States (count, 2n) drawn as the task draws them. Sample i is of run i modulo `runs`."""
        episodes = np.arange(count) % (count if self.runs == 1 else self.runs)
        starts = self.core.draw(SEED, episodes, count)
        return np.hstack([starts.qpos, starts.qvel])


def _thin(route: Route, tips: Array, dt: float, own: int = 0) -> Array:
    """Steps about `_SPACING` apart, closer where the run is slow, with the ends of each part."""
    kept, begins = [0], {own, len(tips), *np.flatnonzero(route.step == 0)}
    for index in range(1, len(tips)):
        gap = np.linalg.norm(tips[index] - tips[kept[-1]])
        slow = (route.step[index] - route.step[kept[-1]]) * dt >= _LONGEST_GAP
        is_end = index in begins or index + 1 in begins
        if gap >= 0.9 * _SPACING or is_end or (slow and gap >= _FINEST_SPACING):
            kept.append(index)
    return np.array(kept)
