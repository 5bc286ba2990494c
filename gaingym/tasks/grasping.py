"""The base class of the tasks in which a gripper grasps an object and moves it to a goal.

Positions are in the table's coordinates, in metres. Tolerances are in widths of the object.
"""

from abc import abstractmethod
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gaingym.checks import Array, number
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.arm import Arm
from gaingym.sim.gripper import OPEN
from gaingym.sim.kinematics import apply, joint_motion, spare_motion
from gaingym.sim.scene import Scene
from gaingym.tasks import base, pictures
from gaingym.tasks.pictures import Outline
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict
from gaingym.tasks.table import AREA, find_table

OBJECT = "gaingym_object"
QUARTER = np.pi / 2
SPEED = 0.3  # in table sizes per second
HOVER = 1.6  # the height above an object at which the fingers clear it, in object widths
_DENSITY = 800.0  # kg/m³
_FORCE_MEMORY = 0.05  # s over which a force must last to count against the limit
_LEAST_SQUEEZE = 0.05  # N for a width of 4 cm: a tenth of the cube's weight
_RELEASE = 0.1 - 1e-9  # s without a squeeze, after which an object counts as released
_MOST_DROP = 0.25  # widths above its goal, from which an object counts as set down
_KEPT = ("placed", "stage", "slid", "unheld", "force")  # features that persist between steps


class Move(NamedTuple):
    """The hand motion that the expert wants.

    Attributes:
        velocity: (N, 3).
        turn: the angle to turn by about the vertical, (N,).
        force: the force that the hand is expected to exert, (N, 3).
    """

    velocity: Array
    turn: Array
    force: Array


def wrapped(angle: Array) -> Array:
    """The angle to the nearest face of a square, within ±45°."""
    return (angle + QUARTER / 2) % QUARTER - QUARTER / 2


def length(vectors: Array) -> Array:
    """The norms (...) of vectors (..., k)."""
    return np.sqrt((vectors * vectors).sum(axis=-1))


class Grasping(base.Task):
    """Succeeds when the object has been carried to its goal and rests there, released.

    An episode fails if the object moves too far towards the goal without being carried, if it
    leaves the work area, or if the contact force exceeds `force_limit`. Whether the object is held
    and carried is read from MuJoCo's contacts.

    Args:
        force_limit: in newtons; by default 50 for an object 4 cm wide, and less for a smaller one.

    Attributes:
        headings: the angles from the table's x at which the fingers may close.
        most_turn: how far from there the hand must be able to turn, in rad.
        most_slid: how far the object may move without being carried, in table sizes.
        most_force: the largest force that the expert intends, in newtons for a width of 4 cm.
    """

    uses_gripper = True
    stages = ("approach", "grasp", "carry", "release")
    hidden = ("stage", "speed", "slid", "unheld")
    seconds = 12.0
    bandwidth = 0.1
    fails_by = "press too hard, or drag or lose the object"
    no_forecast = "the task makes and breaks contact, which no linear model describes"
    headings: tuple[float, ...] = (QUARTER, -QUARTER, 0.0, np.pi)
    most_turn = np.radians(50)
    most_slid = 0.1
    most_force = 1.0

    def __init__(self, arm: Arm, dt: float, force_limit: float | None = None) -> None:
        super().__init__(arm, dt)
        assert arm.gripper is not None
        self.gripper, self.width = arm.gripper, arm.gripper.width
        self.table = find_table(arm, self.headings, self.most_turn)
        self.start_pose = self.table.pose
        self.start_opening = self._open = self.gripper.opening_for(OPEN * self.width)
        self.rate = min(5.0, 0.7 / dt)
        # Forces scale roughly with the object's weight; this is 1 for a width of 4 cm. The floor is
        # there because an arm cannot control forces as small as the smallest objects would need.
        self.force_scale = (max(self.width, 0.018) / 0.04) ** 2
        near = 0.5 * self.width
        self.policy_inputs = {"to_object": near, "to_goal": near, "turn": 0.2, "placed": 0.5}
        self.force_limit = 50 * self.force_scale
        if force_limit is not None:
            self.force_limit = number("force_limit", force_limit, 0)

    @abstractmethod
    def locate(self, physics: Physics) -> dict[str, Array]:
        """The object's features, by name.

        They are `grasp`, `position` and `goal`, each (N, 3), `heading` and `speed`, each (N,), and
        any others that the task adds.
        """

    @abstractmethod
    def at_goal(self, state: Any) -> Array:
        """Whether the object is where it should be, (N,)."""

    @abstractmethod
    def carry(self, state: State, to_goal: Array) -> Move:
        """The expert's move while it holds the object, for the predicted `to_goal` (N, 3)."""

    def carried(self, state: Any) -> Array:
        """Any further condition for a gripped, lifted object to count as carried, (N,)."""
        return np.ones(len(state.object), dtype=bool)

    def finished(self, state: State) -> Array:
        """Whether the expert releases the object, (N,)."""
        return state.placed > 0.5

    def build(self, scene: Scene) -> None:
        centre = self.table.world(np.array([-0.2 * self.arm.reach, 0, 0]))[0]
        half = np.array([0.6, 0.5]) * self.arm.reach
        scene.add_table(centre, half, self.table.quaternion(np.zeros(1))[0])
        scene.sense_grip(OBJECT)

    def add_block(self, scene: Scene, height: float) -> None:
        """Add the object as a free block with a square base, `height` widths tall."""
        body = scene.spec.worldbody.add_body(name=OBJECT)
        body.add_freejoint(name=OBJECT)
        half = self.width / 2 * np.array([1, 1, height])
        scene.add_box(body, half, [0, 0, 0], pictures.OBJECT_COLOUR, loose=True).density = _DENSITY

    def block_weight(self, height: float) -> float:
        """The weight of the block from `add_block`, in newtons."""
        return -self.arm.model.opt.gravity[2] * _DENSITY * height * self.width**3

    def locate_block(self, physics: Physics, height: float) -> dict[str, Array]:
        """`locate` for that block, without the goal. `position` is the centre of its base."""
        pose, velocity = physics.joint(OBJECT)
        centre, axes = self.table.local(pose[:, :3]), _axes(pose[:, 3:])
        axes = np.stack([apply(self.table.axes, axes[..., i]) for i in range(3)], axis=1)
        rows, steepness = np.arange(len(pose)), np.abs(axes[..., 2])
        flat = axes[rows, steepness.argmin(axis=1)]
        # A cube stands on any face.
        upright = axes[rows, steepness.argmax(axis=1) if height == 1 else 2]
        upright = upright * np.where(upright[:, 2:] < 0, -1, 1)
        return {
            "grasp": centre + upright * self.width * max(0.0, height / 2 - 0.5),
            "position": centre - upright * self.width * height / 2,
            "heading": wrapped(np.arctan2(flat[:, 1], flat[:, 0])),
            "speed": length(velocity[:, :3]),
            "object_tilt": upright[:, :2],
        }

    def begin(self, draws: Draws, episode: dict[str, Array], **more: Any) -> Start:
        """A start near the usual pose. `more` may replace `q` and add `joints` and `bodies`."""
        count = len(draws)
        more.setdefault("q", self.scattered(draws))
        fingers = self.gripper.pose(max(self.start_opening, self.gripper.opening_for(self.width)))
        joints = {name: np.full((count, 1), at) for name, at in fingers.items()}
        kept = dict.fromkeys((*_KEPT, "left", "lifted", "held_at"), np.zeros(count))
        return Start(episode=episode | kept, joints=joints | more.pop("joints", {}), **more)

    def scattered(self, draws: Draws) -> Array:
        """Joint positions (N, n) about the usual start."""
        spread = np.where(self.arm.hinges, 0.02, 0.005)
        return self.start_pose + spread * (2 * draws.uniform(self.arm.n) - 1)

    def observe(self, physics: Physics) -> dict[str, Array]:
        assert physics.axes is not None
        located, episode = self.locate(physics), physics.episode
        hand, axes = self.table.local(physics.tip), physics.axes.reshape(-1, 3, 3)
        across, ahead = (apply(self.table.axes, axes[..., axis]) for axis in (0, 2))
        turned = np.arctan2(across[:, 1], across[:, 0]) - self.table.heading
        turned = (turned + np.pi) % (2 * np.pi) - np.pi
        # Turn to the face nearest the nominal heading; near a tie, the one the hand is nearer.
        preference = 0.2 * turned.clip(-QUARTER / 2, QUARTER / 2)
        position, goal = located.pop("position"), located.pop("goal")
        return {
            "hand": hand,
            "hand_heading": turned,
            "hand_tilt": ahead[:, :2],
            "object": position,
            "goal": goal,
            "to_object": located.pop("grasp") - hand,
            "turn": wrapped(located["heading"] - preference) + preference - turned,
            "to_goal": goal - position,
            **located,
            **{name: getattr(episode, name) for name in _KEPT},
        }

    def between_fingers(self, state: Any) -> Array:
        """Whether closing the gripper would meet the object, (N,)."""
        offset = state.to_object
        margin = 0.6 * self.width
        return (length(offset[:, :2]) < margin) & (np.abs(offset[:, 2]) < margin)

    def holds(self, state: Any) -> Array:
        """The expert's guess, from the observation, of whether it holds the object; (N,)."""
        gap = self.gripper.spread(state.gripper)
        # A square that is gripped askew keeps the fingers further apart.
        across = np.abs(np.cos(state.turn)) + np.abs(np.sin(state.turn))
        askew = self.gripper.gap(state.gripper) < (across + 0.02) * self.width
        return self.between_fingers(state) & (gap > 0.6) & ((gap < 1.2) | askew)

    def update(self, physics: Physics) -> None:
        assert physics.force is not None
        episode, opening = physics.episode, self.gripper.opening(physics.qpos, self.arm.n)
        now = SimpleNamespace(**self.observe(physics), gripper=opening)
        held = physics.squeeze(OBJECT) > _LEAST_SQUEEZE * self.force_scale
        carried = held & ~physics.touched_table(OBJECT) & self.carried(now)
        episode.unheld = np.where(held, 0.0, episode.unheld + self.dt)
        episode.held_at = np.where(held, -now.to_goal[:, 2], episode.held_at)
        arrives = (carried | (episode.lifted > 0)) & (episode.held_at < _MOST_DROP * self.width)
        episode.placed = self.at_goal(now) & (arrives | (episode.placed > 0))
        # An object that fell on its goal must be lifted again; pinching it there does not count.
        episode.lifted = carried | ((episode.lifted > 0) & (episode.unheld < _RELEASE))

        remaining = length(now.to_goal[:, :2])
        gained = (episode.left - remaining) * (~carried & (physics.step > 1))
        episode.slid, episode.left = np.maximum(0.0, episode.slid + gained), remaining
        reached = np.select([episode.placed > 0, carried, self.between_fingers(now)], [3, 2, 1])
        episode.stage = np.maximum(episode.stage, reached)
        episode.force += (physics.force - episode.force) * min(1.0, self.dt / _FORCE_MEMORY)

    def lost(self, state: State) -> Array:
        """Whether the object is where it cannot be picked up again, (N,)."""
        return (np.abs(state.object[:, :2]) > (AREA + 0.1) * self.table.size).any(axis=1)

    def judge(self, before: State, after: State) -> Verdict:
        was, now = (length(state.to_object) + length(state.to_goal) for state in (before, after))
        pace = SPEED * self.table.size
        failed = (after.slid > self.most_slid * self.table.size) | self.lost(after)
        failed |= after.force > self.force_limit
        rests = (after.unheld >= _RELEASE) & (after.speed < 0.5 * self.width)
        won = (after.placed > 0) & rests & ~failed
        gained = np.minimum(was - now, pace * self.dt) / (pace * base.REWARD_PERIOD)
        return Verdict(gained + base.SUCCESS_BONUS * won, won, failed)

    def expert(self, state: State, controller: InverseModel) -> Array:
        """Fetch the object unless it is held or placed, carry it, and let go once it is placed."""
        return self.fetch_and_carry(state, controller)

    def fetch_and_carry(self, state: State, controller: InverseModel, swerve: Any = 0.0) -> Array:
        """The expert's commands, carrying at an angle of `swerve` (N,) rad to the direct way."""
        q = controller.pose_ahead(state.q, state.qd)
        jacobian = self.arm.frames(q)[2]
        pending = apply(jacobian, q - state.q)
        shift, turned = apply(self.table.axes, pending[:, :3]), pending[:, 5]
        fetch, closing = self._fetch(state, state.to_object - shift, state.turn - turned)
        carry = self.carry(state, state.to_goal - shift)
        horizontal = (carry.velocity[:, 0] + 1j * carry.velocity[:, 1]) * np.exp(1j * swerve)
        carry.velocity[:, 0], carry.velocity[:, 1] = horizontal.real, horizontal.imag
        held, working = self.holds(state), ~self.finished(state)
        fell_on_goal = self.at_goal(state) & (state.placed < 0.5)
        carry.velocity[fell_on_goal] = [0, 0, self.rate * 0.5 * self.width]
        carry.force[fell_on_goal] = 0
        # Under a delay, a correction at the full rate would overshoot.
        slowdown = 1 / (1 + 3 * self.rate * controller.delay)
        velocity = np.where(held[:, None], carry.velocity, fetch.velocity) * working[:, None]
        velocity *= slowdown
        velocity /= np.maximum(1.0, length(velocity) / (SPEED * self.table.size))[:, None]
        turn = np.where(held, carry.turn, fetch.turn) * working
        rotation = np.column_stack([-state.hand_tilt[:, 1], state.hand_tilt[:, 0], turn])
        spin = slowdown * self.rate * rotation
        twist = np.hstack([apply(self.table.axes.T, part) for part in (velocity, spin)])
        wanted = joint_motion(jacobian, twist, 0.25 * self.arm.reach, 0.01 * self.arm.reach)
        wanted += spare_motion(jacobian, 2.0 * (self.start_pose - q))
        wanted /= np.maximum(1.0, np.abs(wanted).max(axis=1, keepdims=True) / 1.2)
        force = apply(self.table.axes.T, carry.force * (held & working)[:, None])
        load = apply(jacobian[:, :3].transpose(0, 2, 1), force)
        grip = self._open - (1 + self._open) * np.where(held, 1.0, closing) * working
        return np.column_stack([controller.command(state.q, state.qd, wanted, load), grip])

    def _fetch(self, state: State, to_object: Array, turn: Array) -> tuple[Move, Array]:
        """Descend a funnel onto the object. Also returns how far to close (N,), from 0 to 1."""
        gripper, gap = self.gripper, self.gripper.spread(state.gripper)
        # The middle of a one-sided jaw moves as it opens.
        middle = np.interp(np.minimum(state.gripper, self._open), gripper.openings, gripper.centres)
        angle = state.hand_heading + self.table.heading
        across = np.column_stack([np.cos(angle), np.sin(angle)])
        aside = (to_object[:, :2] - middle[:, None] * across) / self.width
        above = -to_object[:, 2] / self.width
        # 1 is the most that the open fingers allow. As they close, they straighten the object.
        misalignment = np.hypot(length(aside) / 0.3, np.hypot(turn, length(state.hand_tilt)) / 0.2)
        misalignment /= gripper.room
        closed = np.clip(OPEN - gap, 0, 1)
        around = (above < 0.6) & (gap > 0.9)
        misalignment = np.where(
            around, misalignment / (1 + closed), misalignment + 4 * np.maximum(closed - 0.2, 0)
        )
        height = np.clip(misalignment - 0.4, 0, HOVER)
        # Up before sideways, so as not to sweep the object away.
        free = np.clip(1 - 2 * (np.minimum(height, 1.1) - above), 0.15, 1)
        velocity = self.rate * self.width * np.column_stack([aside * free[:, None], height - above])
        near = np.hypot(misalignment, above / 0.3 / (1 + closed))
        return Move(velocity, turn * free, 0 * velocity), np.clip(2.2 - 2 * near, 0, 1) * around

    def command_limit(self, controller: InverseModel) -> Array:
        levers = length(self.arm.kinematics(self.start_pose[None])[1][0].T)
        force = self.most_force * self.force_scale
        return controller.limit(base.SPEED_LIMIT) + force * levers / controller.gain

    def project(self, state: State) -> Array:
        return state.hand[..., 1::-1]

    def outline(self) -> Outline:
        return Outline(("hand, sideways (m)", "hand, away from the base (m)"))

    def extent(self) -> Array:
        depth, width = AREA * self.table.size + self.width
        return self.table.world(np.array([*product((-depth, depth), (-width, width), (0.0,))]))


def _axes(quaternions: Array) -> Array:
    """Rotation matrices (N, 3, 3) of unit quaternions (N, 4)."""
    w, x, y, z = quaternions.T
    rows = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.array(rows).transpose(2, 0, 1)
