"""Push a puck to a goal, through MuJoCo contact.

Lengths are in course units: metres on an arm of 1 m reach, scaled with the course on others.
"""

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.arm import Arm
from gaingym.sim.kinematics import joint_velocity
from gaingym.sim.scene import Scene
from gaingym.tasks import base, pictures
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.placement import place
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict

PUCK_RADIUS, FINGER_RADIUS, TOLERANCE, TUBE, SPEED = 0.04, 0.015, 0.025, 0.05, 0.15
PUCK, GOAL = (-0.12, 0.55), (0.18, 0.55)
PUCK_SPREAD, GOAL_SPREAD = (0.02, 0.04), (0.03, 0.08)
PUCK_KG, TABLE_DRAG, TABLE_FRICTION = 0.3, 6.0, 0.3  # kg, N·s/m, N
_SLIDES = ("gaingym_puck_x", "gaingym_puck_y")


class Push(base.Task):
    """Bring the puck within 0.025 of its goal, in eight seconds."""

    seconds = 8.0
    bandwidth = 0.04
    no_forecast = "the task makes and breaks contact, which no linear model describes"

    def __init__(self, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        self.policy_inputs = {"puck": 0.02, "goal": 0.04}
        rim = np.linspace(0, 2 * np.pi, 40)
        self.placement = place(arm, np.c_[-0.25 * np.cos(rim), 0.55 + 0.17 * np.sin(rim)])
        self.start_pose = self.placement.pose
        self.up, self.tube = self.placement.axes[2], TUBE * self.placement.scale

    def build(self, scene: Scene) -> None:
        spec, tip, placement = scene.spec, scene.tip, self.placement
        sphere, finger = mujoco.mjtGeom.mjGEOM_SPHERE, FINGER_RADIUS * placement.scale
        puck = spec.worldbody.add_body(name="gaingym_puck", pos=placement.origin, gravcomp=1.0)
        for name, axis in zip(_SLIDES, placement.axes[:2], strict=True):
            slide = puck.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, pos=[0, 0, 0])
            slide.name = name
            slide.damping[0], slide.frictionloss = TABLE_DRAG, TABLE_FRICTION
        # Spheres in one plane meet as discs do, with one cheap contact. Markers draw the discs.
        for body, radius, mass in (
            (tip, finger, 0.0),
            (puck, PUCK_RADIUS * placement.scale, PUCK_KG),
        ):
            geom = body.add_geom(type=sphere, size=[radius, 0, 0], mass=mass, rgba=[0, 0, 0, 0])
            geom.contype = geom.conaffinity = geom.condim = 1
            geom.solref = [0.02, 1.0]
        puck.explicitinertial, puck.mass, puck.inertia = True, PUCK_KG, [1e-4] * 3
        puck.ipos = [0, 0, 0]
        scene.allow_contact(longest_substep=0.0025)
        scene.sense_touch(2 * finger)

    def start(self, draws: Draws) -> Start:
        shares = 2 * draws.uniform(4) - 1
        puck = (PUCK + PUCK_SPREAD * shares[:, :2]) * self.placement.scale
        slides = dict(zip(_SLIDES, np.hsplit(puck, 2), strict=True))
        goal = GOAL + GOAL_SPREAD * shares[:, 2:]
        return Start(self.start_pose, episode={"goal": goal}, joints=slides)

    def observe(self, physics: Physics) -> dict[str, Array]:
        puck, velocity = np.concatenate([physics.joint(name) for name in _SLIDES], axis=-1)
        return {
            "finger": self.placement.to_course(physics.tip)[:, :2],
            "puck": puck / self.placement.scale,
            "goal": physics.episode.goal,
            "puck_velocity": velocity / self.placement.scale,
        }

    def _remaining(self, state: State) -> tuple[Array, Array]:
        """The puck's distance to the goal, and the finger's to its place behind the puck."""
        finger, puck, goal = state.finger, state.puck, state.goal
        to_goal = np.linalg.norm(goal - puck, axis=1)
        back = (puck - goal) * ((PUCK_RADIUS + FINGER_RADIUS) / np.maximum(to_goal, 1e-9))[:, None]
        return to_goal, np.linalg.norm(finger - puck - back, axis=1)

    def judge(self, before: State, after: State) -> Verdict:
        previous_distance, previous_gap = self._remaining(before)
        distance, gap = self._remaining(after)
        progress = previous_distance - distance + 0.5 * (previous_gap - gap)
        gained = np.minimum(progress, SPEED * self.dt)
        arrived = distance < TOLERANCE
        reward = gained / (SPEED * base.REWARD_PERIOD) + base.SUCCESS_BONUS * arrived
        return Verdict(reward, arrived)

    def off_path(self, runs: State) -> Array:
        return base.distance_to_segment(runs.puck, runs.puck[:, :1], runs.goal) > TUBE

    def expert(self, state: State, controller: InverseModel) -> Array:
        """Circle the puck until behind it, then push; steer by staying behind it."""
        q = controller.pose_ahead(state.q, state.qd)
        world, jacobian = self.arm.kinematics(q)
        tip = self.placement.to_course(world)
        # Points of the plane as complex numbers.
        puck, goal = (part[:, 0] + 1j * part[:, 1] for part in (state.puck, state.goal))
        puck += controller.delay * (state.puck_velocity[:, 0] + 1j * state.puck_velocity[:, 1])
        from_puck = tip[:, 0] + 1j * tip[:, 1] - puck
        angle_to_behind = np.angle((puck - goal) * from_puck.conj())
        aligned = np.exp(-((angle_to_behind / 0.5) ** 2))
        rate = min(5.0, 0.7 / self.dt)
        clearance = PUCK_RADIUS + FINGER_RADIUS + 0.03 * (1 - aligned)
        lean = aligned * np.minimum(SPEED, 0.04 + 1.5 * np.abs(goal - puck))
        # The velocity in polar coordinates about the puck: real is outward, imaginary is around.
        radius = np.abs(from_puck)
        polar = rate * (clearance - radius + 1j * angle_to_behind * radius) - lean
        excess = np.maximum(1, np.abs(polar) / (1.5 * SPEED))
        heading = np.exp(1j * np.angle(from_puck)) * polar / excess
        velocity = self.placement.vector(np.c_[heading.real, heading.imag, -rate * tip[:, 2]])
        wanted = joint_velocity(self.arm, jacobian, velocity, self.start_pose - q, 1.0)
        return controller.command(state.q, state.qd, wanted)

    def project(self, state: State) -> Array:
        return state.puck

    def outline(self) -> Outline:
        unit = self.placement.unit
        return Outline((f"puck, towards the goal ({unit})", f"puck, sideways ({unit})"))

    def markers(self, state: State) -> list[Marker]:
        placement, finger, puck, goal = self.placement, state.finger, state.puck, state.goal
        return [
            *placement.table((-0.33, 0.33), (0.36, 0.74)),
            placement.upright(
                goal[0], goal[1], PUCK_RADIUS + TOLERANCE, 0.003, pictures.GOAL_COLOUR
            ),
            placement.upright(puck[0], puck[1], PUCK_RADIUS, 0.035, pictures.OBJECT_COLOUR),
            placement.upright(finger[0], finger[1], FINGER_RADIUS, 0.05, pictures.TIP_COLOUR),
        ]
