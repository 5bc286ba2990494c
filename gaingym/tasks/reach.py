"""Bring the end effector to a random goal."""

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import dexterity, joint_velocity
from gaingym.tasks import base, pictures
from gaingym.tasks.pictures import Marker
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

START_SPREAD, GOAL_SPREAD = 0.02, 0.6
# In units of the arm's reach.
TOLERANCE, TUBE, SPEED = 0.02, 0.06, 0.4
_GOALS = 8192


class Reach(base.Task):
    """Come within 2 % of the arm's reach of a goal, in five seconds."""

    seconds = 5.0
    bandwidth = 0.1
    no_forecast = ""

    def __init__(self, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        if not arm.reach:
            raise InputError("No joint moves this arm's end effector. Name another with `tip`.")
        self.tube = TUBE * arm.reach
        self.policy_inputs = {"goal": 0.05 * arm.reach}
        pace = SPEED * arm.reach
        # NumPy operates faster on 0-d arrays than on Python scalars.
        self._tolerance, self._most_gained = np.array(TOLERANCE * arm.reach), np.array(pace * dt)
        self._full_reward = np.array(pace * base.REWARD_PERIOD)
        self._per_joint = np.where(arm.hinges, 1.0, np.ptp(arm.span, axis=1) / 4)
        self._goals = arm.remember("reach goals", self._reachable_goals)

    def _reachable_goals(self) -> Array:
        """End-effector positions of random poses, except near-singular or too close ones."""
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
            goals = tips[usable & (weakest > 0.4 * weakest[0])]
            if goals.size:
                return goals
        raise InputError("This arm's end effector moves too little to reach for anything.")

    def start(self, draws: Draws) -> Start:
        shares = draws.uniform(self.arm.n + 1)
        q = self.start_pose + START_SPREAD * self._per_joint * (2 * shares[:, 1:] - 1)
        goal = self._goals[(shares[:, 0] * len(self._goals)).astype(int)]
        return Start(q, episode={"goal": goal})

    def observe(self, physics: Physics) -> dict[str, Array]:
        goal = physics.episode.goal
        return {"goal": goal, "to_goal": goal - physics.tip}

    def judge(self, before: State, after: State) -> Verdict:
        to_goal = np.array([before.to_goal.T, after.to_goal.T])
        was, now = np.sqrt(np.add.reduce(to_goal * to_goal, axis=1))
        arrived = now < self._tolerance
        reward = np.minimum(was - now, self._most_gained) / self._full_reward
        if np.count_nonzero(arrived):
            reward[arrived] += base.SUCCESS_BONUS
        return Verdict(reward, arrived)

    def off_path(self, runs: State) -> Array:
        to_goal = runs.to_goal
        aside = base.distance_to_segment(to_goal, to_goal[:, :1], np.zeros(3))
        return aside > TUBE * self.arm.reach

    def expert(self, state: State, controller: InverseModel) -> Array:
        q = controller.pose_ahead(state.q, state.qd)
        tip, jacobian = self.arm.kinematics(q)
        heading = min(3.0, 0.7 / self.dt) * (state.goal - tip)
        excess = np.linalg.norm(heading, axis=1, keepdims=True) / (SPEED * self.arm.reach)
        heading /= np.maximum(1.0, excess)
        # Below the speed limit, which leaves room in the action range for turning round.
        wanted = joint_velocity(self.arm, jacobian, heading, self.start_pose - q, 1.0)
        return controller.command(state.q, state.qd, wanted)

    def extent(self) -> Array:
        return self._goals

    def markers(self, state: State) -> list[Marker]:
        goal, size = state.goal, TOLERANCE * self.arm.reach
        tip = state.tip
        return [
            Marker("sphere", goal, goal, 1.5 * size, pictures.GOAL_COLOUR),
            Marker("sphere", tip, tip, 0.7 * size, pictures.TIP_COLOUR, aid=True),
            Marker("capsule", tip, goal, 0.1 * size, pictures.PATH_COLOUR, aid=True),
        ]
