"""Weave a cup between posts to a mat.

Lengths are in course units: metres on an arm of 1 m reach, scaled with the course on others.
"""

import math

import numpy as np
from numpy.polynomial import polynomial

from gaingym.checks import Array, clip, switch, whole
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import joint_velocity, solve_poses
from gaingym.tasks import base, pictures
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.placement import TABLE_TOP, place
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

MOST_POSTS = 6
START_X, FIRST_POST, SPACING, CENTRE_Y, SWING = -0.5, -0.3, 0.2, 0.55, 0.1
POST_RADIUS, CUP_RADIUS, TUBE, MAT_DEPTH = 0.035, 0.015, 0.04, 0.02
MAT_REACH, MOST_LIFT = 2 * SWING, SWING
START_SPREAD, SPEED, LOOK_AHEAD = 0.01, 0.15, 0.06
_TOUCH = POST_RADIUS + CUP_RADIUS
_HERE_AND_AHEAD = np.array([[0.0], [LOOK_AHEAD]])


def path_y(x: Array, posts: int) -> Array:
    """The path's y at each x: a cosine between the posts, with a quarter wave at either end."""
    last = FIRST_POST + SPACING * (posts - 1)
    turns = np.interp(x, [START_X, FIRST_POST, last, last + 0.1], [-0.5, 0, posts - 1, posts - 0.5])
    return CENTRE_Y + SWING * np.cos(np.pi * turns)


def other_path_y(x: Array, posts: int) -> Array:
    """The same for a path that passes the first post on the other side, and then joins it."""
    y = path_y(x, posts)
    if posts > 1:
        y = np.where((x > FIRST_POST) & (x < FIRST_POST + SPACING), CENTRE_Y - SWING, y)
    return np.where((x <= FIRST_POST) | (posts == 1), 2 * CENTRE_Y - y, y)


class Slalom(base.Task):
    """Reach the mat, passing each of `posts` posts (1 to 6) on the path's side, untouched.

    With `either_side`, the first post may be passed on either side.
    """

    no_forecast = ""
    fails_by = "hit a post or leave the course"

    def __init__(self, arm: Arm, dt: float, posts: int = 5, either_side: bool = False) -> None:
        super().__init__(arm, dt)
        self.posts = whole("posts", posts, 1, MOST_POSTS)
        self.post_x = FIRST_POST + SPACING * np.arange(self.posts)
        self._sides = np.sign(path_y(self.post_x, self.posts) - CENTRE_Y)
        if switch("either_side", either_side):
            self.two_ways, self._sides[0] = True, 0.0
            self.no_forecast = "one undisturbed rollout cannot represent two routes"
        self.end_x = float(self.post_x[-1] + 0.1)
        self.steps = math.floor(1.6 * (self.end_x - START_X) / (SPEED * dt) + 1e-9) + 1
        self.policy_inputs = {}
        # Placed for the longest course, so that its length changes nothing else.
        x = np.linspace(START_X, FIRST_POST + SPACING * (MOST_POSTS - 0.5), 53)
        self.placement = place(arm, np.column_stack([x, path_y(x, MOST_POSTS)]))
        self.start_pose = self.placement.pose
        self.up, self.tube = self.placement.axes[2], TUBE * self.placement.scale
        offsets = np.linspace(-5, 5, 11) * START_SPREAD
        starts = self.placement.to_world(np.array([[START_X, CENTRE_Y + y, 0] for y in offsets]))
        # A polynomial in the offset stands in for inverse kinematics at every reset.
        poses = solve_poses(arm, starts, self.start_pose, rounds=12)[0]
        self._starts = polynomial.polyfit(offsets, poses, 4)

    def start(self, draws: Draws) -> Start:
        return Start(polynomial.polyval(START_SPREAD * draws.normal(1)[:, 0], self._starts).T)

    def observe(self, physics: Physics) -> dict[str, Array]:
        cup = self.placement.to_course(physics.tip)
        here, ahead = self._path(cup[:, 0] + _HERE_AND_AHEAD, self._nearest_way(cup))
        return {"cup": cup, "beside_path": cup[:, 1] - here, "path_ahead": ahead - here}

    def _path(self, x: Array, way: Array | None) -> Array:
        y = path_y(x, self.posts)
        return y if way is None else np.where(way > 0, y, other_path_y(x, self.posts))

    def _nearest_way(self, cup: Array, margin: float = 0.0) -> Array | None:
        """1 or −1 for each cup (N, 3), with a `margin` in favour of the first; None on one path."""
        if not self.two_ways:
            return None
        between = (path_y(cup[:, 0], self.posts) + other_path_y(cup[:, 0], self.posts)) / 2
        return np.where(cup[:, 1] > between - margin, 1, -1)

    def judge(self, before: State, after: State) -> Verdict:
        (x0, y0, _), (x, y, z) = before.cup.T, after.cup.T
        dx = x - x0
        # Without limits on height and on the mat's width, a flailing arm would count as a success.
        failed = np.abs(z) > MOST_LIFT
        # Most steps are nowhere near a post: not within its width, nor across its middle.
        along = (x - FIRST_POST) / SPACING
        gap = np.abs(along - clip(np.rint(along), 0, self.posts - 1)) * SPACING
        near = (gap <= np.abs(dx) + 1.001 * _TOUCH).nonzero()[0]
        if len(near):
            failed[near] |= self._meets_a_post(x0[near], y0[near], dx[near], y[near] - y0[near])
        # Forward progress is capped so that speed does not pay. Backward motion costs in full, so
        # that moving back and forth does not pay either.
        progress = dx / (SPEED * self.dt)
        closeness = np.exp((z * z + after.beside_path**2) * (-1 / TUBE**2))
        reward = np.minimum(progress, np.minimum(np.abs(progress), 1.0) * closeness)
        reward *= self.dt / base.REWARD_PERIOD
        arrived = x > self.end_x - MAT_DEPTH
        if np.count_nonzero(arrived):
            arrived &= (np.abs(y - CENTRE_Y) < MAT_REACH) & ~failed
            reward += base.SUCCESS_BONUS * arrived
        return Verdict(reward, arrived, failed)

    def _meets_a_post(self, x: Array, y: Array, dx: Array, dy: Array) -> Array:
        """Whether steps (M,) from x and y touch a post, or pass one on the wrong side."""
        # The nearest point of the whole step to each post, or a slow rate would pass through one.
        to_x, to_y = self.post_x[:, None] - x, CENTRE_Y - y
        along = (to_x * dx + to_y * dy) / np.maximum(dx * dx + dy * dy, 1e-18)
        along = clip(along, 0.0, 1.0)
        touched = (to_x - along * dx) ** 2 + (to_y - along * dy) ** 2 < _TOUCH**2
        # Going back past a post counts too, so no way round the course is left open.
        wrong_side = (to_x * dy - to_y * dx) * dx * self._sides[:, None] < 0
        return (touched | (wrong_side & ((to_x > 0) != (to_x > dx)))).any(axis=0)

    def off_path(self, runs: State) -> Array:
        return np.hypot(runs.cup[..., 2], runs.beside_path) > TUBE

    def expert(self, state: State, controller: InverseModel) -> Array:
        # The expert prefers the first route, but does not cross in front of the post to reach it.
        return self.expert_by(state, controller, self._nearest_way(state.cup, TUBE))

    def expert_by(self, state: State, controller: InverseModel, way: Array | None) -> Array:
        q = controller.pose_ahead(state.q, state.qd)
        tip, jacobian = self.arm.kinematics(q)
        cup = self.placement.to_course(tip)
        x = np.minimum(cup[:, 0] + LOOK_AHEAD, self.end_x)
        heading = np.column_stack([x, self._path(x, way), np.zeros_like(x)]) - cup
        speed = SPEED * np.clip((self.end_x - cup[:, 0]) / LOOK_AHEAD + 0.1, 0, 1)
        heading *= (speed / np.maximum(np.linalg.norm(heading, axis=1), 1e-9))[:, None]
        velocity = self.placement.vector(heading)
        wanted = joint_velocity(self.arm, jacobian, velocity, self.start_pose - q, base.SPEED_LIMIT)
        return controller.command(state.q, state.qd, wanted)

    def project(self, state: State) -> Array:
        return state.cup[..., :2]

    def outline(self) -> Outline:
        x = np.linspace(START_X, self.end_x, 20 * self.posts + 11)
        posts = np.array([[post, CENTRE_Y, POST_RADIUS] for post in self.post_x])
        unit = self.placement.unit
        return Outline(
            (f"along the course ({unit})", f"across ({unit})"),
            np.column_stack([x, path_y(x, self.posts)]),
            posts,
        )

    def markers(self, state: State) -> list[Marker]:
        placement = self.placement
        path = np.pad(self.outline().path, ((0, 0), (0, 1)), constant_values=TABLE_TOP)
        cup = placement.to_world(state.cup[None])[0]
        up = self.up * 0.022 * placement.scale
        return [
            *placement.table(
                (START_X - 0.07, self.end_x + 0.14), (CENTRE_Y - 0.17, CENTRE_Y + 0.17)
            ),
            *pictures.polyline(placement.to_world(path), 0.004 * placement.scale),
            *(
                placement.upright(x, CENTRE_Y, POST_RADIUS, 0.07, pictures.OBJECT_COLOUR)
                for x in self.post_x
            ),
            placement.upright(
                self.end_x + 0.04, CENTRE_Y, 0.04 + MAT_DEPTH, 0.005, pictures.GOAL_COLOUR
            ),
            Marker(
                "cylinder", cup - up, cup + up, CUP_RADIUS * placement.scale, pictures.TIP_COLOUR
            ),
        ]
