"""Arm, controller and policy linearised together along the policy's calm run."""

import numpy as np
from scipy.spatial import cKDTree

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.forecast.local_arm import LocalArm
from gaingym.measure.forecast.local_policy import LocalPolicy
from gaingym.measure.forecast.route import Route, across_in_joints, calm_run, directions
from gaingym.measure.rollout import ROUNDING
from gaingym.policies.actor import Actor
from gaingym.sim.kinematics import apply
from gaingym.tasks import State

# In widths of the task's tube, which is 4 cm on the slalom.
_ACROSS = np.array([0.1, 0.3, 0.65, 1.2])
_SPACING, _FINEST_SPACING = 0.4, 0.05
_LONGEST_GAP = 0.4  # seconds between anchors where the run is slow


class LocalLoop:
    """The closed loop near the calm run, as cheap maps that need neither MuJoCo nor the policy.

    Attributes:
        route: the policy's calm run, in its first `own` steps. If that stalls or strays, the
            rest of the expert's follows, for the disturbed runs that get past the trouble.
        physics_steps, policy_calls: control steps simulated, and states shown to the policy.
        anchors: the steps of the route at which the policy was probed, (A,).
        push, gauge: a displacement of the joints across the path, (K, n), and the row that reads
            how much of one is left, (K, n). On a task that goes by the clock, all joints alike.
    """

    def __init__(self, setup: Setup, actor: Actor | None) -> None:
        self.disturbances = setup.core().disturbances
        self.core = core = setup.calm().changed(fixed_horizon=False).core()
        self.task, self.n, self.policy_calls = core.task, core.arm.n, 0
        self._actor, self._execution = actor, setup.execution
        if self.task.tube is None:
            basis, probes = self._by_the_clock()
        else:
            basis, probes = self._along_a_course(self.task.tube)
        states, steps = self.route.before[self.anchors], self.route.step[self.anchors]
        self.policy = LocalPolicy(
            core, self._ask, states, steps, basis, probes, bool(self.task.tube)
        )
        self.policy_calls += -(-self.own // self.policy.chunk)
        self.arm = LocalArm(core, self.disturbances, self.route, self.policy.chunk)
        self._expand_kinematics(states[:, : self.n])
        between = np.interp(np.arange(self.own), self.anchors, np.arange(len(self.anchors)))
        slopes, share = self.policy.slopes(), (between % 1)[:, None, None, None]
        before, after = slopes[between.astype(int)], slopes[np.ceil(between).astype(int)]
        self._slopes = before + share * (after - before)

    def _ask(self, states: State) -> Array:
        self.policy_calls += len(states)
        if self._actor is None:
            return self.core.expert(states)[:, None]
        obs = self.core.observer.present(states.values[:, : self.core.observer.width])
        length = min(self._execution.execute or self.task.steps, self.task.steps)
        return self._actor.clip(self._actor.ask(obs)[0][:, :length])

    def repeats(self) -> bool:
        """Whether the policy, asked again at the anchors, gave the commands of its calm run."""
        asked = (self.anchors < self.own) & (self.route.step[self.anchors] % self.policy.chunk == 0)
        gaps = self.policy.centre[asked, 0] - self.route.command[self.anchors[asked]]
        return bool((np.abs(gaps) <= ROUNDING * self.core.half_range).all())

    def _by_the_clock(self) -> tuple[Array, list[Array]]:
        self.route = calm_run(self.core, self._actor, self._execution)[0]
        self.own = self.physics_steps = len(self.route.step)
        self.anchors = np.arange(self.own)
        self.push = self.gauge = np.full((self.own, self.n), self.n**-0.5)
        size = min(getattr(self.task, "radius", 1.0), 1.0) / np.sqrt(self.n)
        return np.tile(np.eye(self.n), (self.own, 1, 1)), [size * np.array([0.1, 0.6])] * self.n

    def _along_a_course(self, tube: float) -> tuple[Array, list[Array]]:
        core, n = self.core, self.n
        guide = calm_run(core)[0]
        way = core.arm.tips(guide.before[:, :n])
        route, arrived = calm_run(core, self._actor, self._execution, way)
        self.own, self.physics_steps = len(route.step), len(route.step) + len(guide.step)
        if not arrived:
            away, nearest = cKDTree(way).query(core.arm.tips(route.before[:, :n]))
            route += guide[nearest[away < tube].max(initial=0) + 1 :]
        self.route = route
        q = route.before[:, :n]
        tips, jacobian = core.arm.kinematics(q)
        along, across = directions(core, route, guide)
        self.anchors = _thin(route, tips / tube, self.own, core.dt)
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
        self._tree = cKDTree(self._flat(self._tips))

    def _flat(self, tips: Array) -> Array:
        return tips - np.outer(tips @ self.task.up, self.task.up)

    def tips(self, anchors: Array, q: Array) -> Array:
        """Tips (S, 3) at poses (S, n), to second order about their anchors (S,)."""
        offset = q - self.route.before[self.anchors[anchors], : self.n]
        bend = (self._hessian[anchors] @ offset[:, None, :, None])[..., 0]
        return self._tips[anchors] + apply(self._jacobian[anchors] + bend / 2, offset)

    def nearest(self, tips: Array, step: int) -> Array:
        """Each sample's anchor (S,). On a course it goes by place, so lateness is no error."""
        if self.task.tube is None:
            return np.full(len(tips), min(step, self.own - 1))
        return self._tree.query(self._flat(tips))[1]

    def starts(self, count: int) -> Array:
        """States (count, 2n) drawn as the task draws them, from a stream no episode uses."""
        starts = self.core.draw(2**63, np.arange(count), count)
        return np.hstack([starts.qpos, starts.qvel])

    def _linear_step(self, rows: Array, at: Array, white: Array, feedback: bool = True) -> Array:
        chunks = (self._slopes[at] @ rows[:, None, : 2 * self.n, None])[..., 0] * feedback
        return self.arm.advance(rows, at, at, chunks, white)[0]

    def covariance(self) -> Array:
        """Of the joint positions about the calm run after each of its steps, (own + 1, n, n)."""
        starts = self.starts(1000)
        # The rows are a square root of the covariance, so they pass through the maps as states do.
        root = self.arm.start((starts - starts.mean(axis=0)) / np.sqrt(len(starts)))
        series = [root[:, : self.n].T @ root[:, : self.n]]
        for step in range(self.own):
            root = np.asarray(np.linalg.qr(root, mode="r"))
            white = np.eye(len(root) + self.arm.draws, self.arm.draws, -len(root))
            root = np.pad(root, ((0, self.arm.draws), (0, 0)))
            root = self._linear_step(root, np.full(len(root), step), white)
            series.append(root[:, : self.n].T @ root[:, : self.n])
        return np.array(series)

    def shove_response(self, steps: int, feedback: bool = True) -> Array:
        """The share (own, steps) left across the path, 1 to `steps` steps after a shove at each.

        Without `feedback` the policy repeats its calm commands, and the share is read in the
        direction of the shove. It is NaN where the calm run ends first.
        """
        first = np.arange(self.own)
        rows = np.zeros((self.own, self.arm.width))
        rows[:, : self.n] = self.push[: self.own]
        shares = np.empty((self.own, steps))
        for age in range(steps):
            at = np.minimum(first + age, self.own - 1)
            rows = self._linear_step(rows, at, np.zeros((self.own, self.arm.draws)), feedback)
            gauge = self.gauge[np.minimum(at + 1, self.own - 1) if feedback else first]
            left = (gauge * rows[:, : self.n]).sum(axis=1)
            shares[:, age] = np.where(first + age + 1 < self.own, left, np.nan)
        return shares


def _thin(route: Route, tips: Array, own: int, dt: float) -> Array:
    """Steps about `_SPACING` apart, closer where the run is slow, with the ends of each part."""
    kept = [0]
    for index in range(1, len(tips)):
        gap = np.linalg.norm(tips[index] - tips[kept[-1]])
        slow = (route.step[index] - route.step[kept[-1]]) * dt >= _LONGEST_GAP
        is_end = index in (own - 1, own, len(tips) - 1)
        if gap >= 0.9 * _SPACING or is_end or (slow and gap >= _FINEST_SPACING):
            kept.append(index)
    return np.array(kept)
