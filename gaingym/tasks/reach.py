"""Bring the tip to a random goal."""

import math

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim import streams
from gaingym.sim.arm import Arm
from gaingym.sim.servo import Servo
from gaingym.sim.steering import dexterity, joint_velocity, ready_pose
from gaingym.tasks import base
from gaingym.tasks.base import Marker, Outline, State, Verdict

SECONDS, START_SPREAD, GOAL_SPREAD = 5.0, 0.02, 0.6
# In units of the arm's reach.
TOLERANCE, TUBE, SPEED = 0.02, 0.06, 0.4
_GOALS = 8192


class Reach(base.Task):
    """Come within 2 % of the arm's reach of a goal, in five seconds."""

    bandwidth = 0.1
    no_forecast = "each episode has another goal, so one calm run does not stand for them all"

    def __init__(self, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        if not arm.reach:
            raise InputError("No joint moves this arm's tip. Name another with `tip`.")
        self.steps = math.ceil(SECONDS / dt - 1e-9)
        self.start_pose, self.tube = ready_pose(arm), TUBE * arm.reach
        self.feature_names = [f"{what}_{axis}" for what in ("goal", "to_goal") for axis in "xyz"]
        self.told = dict.fromkeys(range(3), 0.05 * arm.reach)
        self._per_joint = np.where(arm.hinges, 1.0, np.ptp(arm.span, axis=1) / 4)
        self._goals = arm.remember("reach goals", self._reachable_goals)
        self._to_goal = slice(2 * arm.n + 3, 2 * arm.n + 6)

    def _reachable_goals(self) -> Array:
        """Tips of random poses near the start, less those that are awkward or already reached."""
        arm, rng = self.arm, np.random.default_rng(0)
        margin = 0.05 * np.ptp(arm.span, axis=1)
        low = np.maximum(self.start_pose - GOAL_SPREAD * self._per_joint, arm.span[:, 0] + margin)
        high = np.minimum(self.start_pose + GOAL_SPREAD * self._per_joint, arm.span[:, 1] - margin)
        poses = np.vstack([self.start_pose, low + (high - low) * rng.random((_GOALS, arm.n))])
        tips, values = arm.tips(poses), dexterity(arm, poses)
        weakest = values[:, (values[0] > 1e-6).sum() - 1]
        far = np.linalg.norm(tips - tips[0], axis=1) > 5 * TOLERANCE * arm.reach
        # The arm usually stands on a table.
        above = tips[:, 2] >= min(tips[0, 2], arm.base[2]) - 1e-9
        for usable in (far & above, far):
            if (goals := tips[usable & (weakest > 0.4 * weakest[0])]).size:
                return goals
        raise InputError("This arm's tip moves too little to reach for anything.")

    def start(self, keys: Array) -> tuple[Array, Array, Array]:
        draws = streams.uniform(keys, "start", self.n + 1)
        qpos = self.start_pose + START_SPREAD * self._per_joint * (2 * draws[:, 1:] - 1)
        return qpos, np.zeros_like(qpos), self._goals[(draws[:, 0] * len(self._goals)).astype(int)]

    def features(self, sim: State, goal: Array, steps: Array) -> tuple[Array, ...]:
        return goal, goal - sim.tip

    def judge(self, before: Array, after: Array) -> Verdict:
        to_goal = np.array([before[:, self._to_goal].T, after[:, self._to_goal].T])
        was, now = np.sqrt(np.add.reduce(to_goal * to_goal, axis=1))
        arrived = now < TOLERANCE * self.arm.reach
        pace = SPEED * self.arm.reach
        reward = np.minimum(was - now, pace * self.dt) / (pace * base.REWARD_PERIOD)
        reward[arrived] += base.SUCCESS_BONUS
        return Verdict(reward, arrived, np.zeros(len(now), dtype=bool))

    def _goal(self, obs: Array) -> Array:
        return obs[..., 2 * self.n : 2 * self.n + 3]

    def astray(self, runs: Array) -> Array:
        to_goal = runs[..., self._to_goal]
        aside = base.distance_to_segment(to_goal, to_goal[:, :1], np.zeros(3))
        return aside > TUBE * self.arm.reach

    def expert(self, obs: Array, servo: Servo) -> Array:
        q = self.pose_ahead(obs, servo)
        tip, jacobian = self.arm.kinematics(q)
        heading = min(3.0, 0.7 / self.dt) * (self._goal(obs) - tip)
        excess = np.linalg.norm(heading, axis=1, keepdims=True) / (SPEED * self.arm.reach)
        heading /= np.maximum(1.0, excess)
        # Below the speed limit, which leaves room in the action range for turning round.
        wanted = joint_velocity(self.arm, jacobian, heading, self.start_pose - q, 1.0)
        return self.follow(obs, servo, wanted)

    def plan(self, obs: Array) -> Array:
        return (self._goal(obs) - obs[..., self._to_goal])[..., :2]

    def outline(self) -> Outline:
        return Outline(("x (m)", "y (m)"))

    def extent(self) -> Array:
        return self._goals

    def markers(self, obs: Array) -> list[Marker]:
        goal, size = self._goal(obs), TOLERANCE * self.arm.reach
        tip = goal - obs[self._to_goal]
        return [
            Marker("sphere", goal, goal, 1.5 * size, base.GOAL_COLOUR),
            Marker("sphere", tip, tip, 0.7 * size, base.TIP_COLOUR),
            Marker("capsule", tip, goal, 0.1 * size, base.PATH_COLOUR),
        ]
