"""Push a puck to a goal, through MuJoCo contact.

Lengths are in course units: metres on an arm of 1 m reach, scaled with the course on others.
"""

import math

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim import mjcf, streams
from gaingym.sim.arm import Arm
from gaingym.sim.servo import Servo
from gaingym.sim.steering import joint_velocity
from gaingym.tasks import base
from gaingym.tasks.base import Marker, Outline, State, Verdict
from gaingym.tasks.placement import place

SECONDS, PUCK_RADIUS, FINGER_RADIUS, TOLERANCE, TUBE, SPEED = 8.0, 0.04, 0.015, 0.025, 0.05, 0.15
START, PUCK, GOAL = (-0.25, 0.55), (-0.12, 0.55), (0.18, 0.55)
PUCK_SPREAD, GOAL_SPREAD = (0.02, 0.04), (0.03, 0.08)
PUCK_KG, TABLE_DRAG, TABLE_FRICTION = 0.3, 6.0, 0.3  # kg, N·s/m, N


class Push(base.Task):
    """Bring the puck within 0.025 of its goal, in eight seconds."""

    bandwidth = 0.04
    longest_substep = 0.0025
    no_forecast = "the task makes and breaks contact, which no linear model describes"

    def __init__(self, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        self.steps = math.ceil(SECONDS / dt - 1e-9)
        parts = ("tip", "puck", "goal", "puck_velocity")
        self.feature_names = [f"{part}_{axis}" for part in parts for axis in "xy"]
        self.told = {2: 0.02, 3: 0.02, 4: 0.04, 5: 0.04}
        rim = np.linspace(0, 2 * np.pi, 40)
        self.placement = place(arm, np.c_[-0.25 * np.cos(rim), 0.55 + 0.17 * np.sin(rim)])
        self.start_pose = self.placement.pose
        self.up, self.tube = self.placement.axes[2], TUBE * self.placement.scale

    def build(self) -> mujoco.MjModel:
        spec, where = self.arm.spec.copy(), self.placement
        sphere, finger = mujoco.mjtGeom.mjGEOM_SPHERE, FINGER_RADIUS * where.scale
        tip = spec.body(mjcf.TIP)
        puck = spec.worldbody.add_body(name="gaingym_puck", pos=where.origin, gravcomp=1.0)
        for axis in where.axes[:2]:
            slide = puck.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, pos=[0, 0, 0])
            slide.damping[0], slide.frictionloss = TABLE_DRAG, TABLE_FRICTION
            slide.armature = slide.limited = slide.stiffness[0] = 0
        # Spheres in one plane meet as discs do, with one cheap contact. Markers draw the discs.
        for body, radius, mass in ((tip, finger, 0.0), (puck, PUCK_RADIUS * where.scale, PUCK_KG)):
            geom = body.add_geom(type=sphere, size=[radius, 0, 0], mass=mass, rgba=[0, 0, 0, 0])
            geom.contype = geom.conaffinity = geom.condim = 1
            geom.solref = [0.02, 1.0]
        puck.explicitinertial, puck.mass, puck.inertia = True, PUCK_KG, [1e-4] * 3
        puck.ipos = [0, 0, 0]
        tip.add_site(name="gaingym_touch", type=sphere, size=[2 * finger] * 3, group=5)
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_TOUCH,
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            objname="gaingym_touch",
        )
        for bit in ("CONTACT", "SENSOR", "CONSTRAINT"):
            spec.option.disableflags &= ~getattr(mujoco.mjtDisableBit, f"mjDSBL_{bit}").value
        return spec.compile()

    def start(self, keys: Array) -> tuple[Array, Array, Array]:
        draws = 2 * streams.uniform(keys, "start", 4) - 1
        puck = (PUCK + PUCK_SPREAD * draws[:, :2]) * self.placement.scale
        qpos = np.hstack([np.tile(self.start_pose, (len(keys), 1)), puck])
        return qpos, np.zeros_like(qpos), GOAL + GOAL_SPREAD * draws[:, 2:]

    def features(self, sim: State, goal: Array, steps: Array) -> tuple[Array, ...]:
        tip, scale = self.placement.to_course(sim.tip)[:, :2], self.placement.scale
        return tip, sim.qpos[:, self.n :] / scale, goal, sim.qvel[:, self.n :] / scale

    def _parts(self, obs: Array) -> list[Array]:
        """The tip, the puck and the goal, each (..., 2)."""
        return [obs[..., 2 * self.n + at : 2 * self.n + at + 2] for at in (0, 2, 4)]

    def _remaining(self, obs: Array) -> tuple[Array, Array]:
        """The puck's distance to the goal, and the tip's to its place behind the puck."""
        tip, puck, goal = self._parts(obs)
        left = np.linalg.norm(goal - puck, axis=1)
        back = (puck - goal) * ((PUCK_RADIUS + FINGER_RADIUS) / np.maximum(left, 1e-9))[:, None]
        return left, np.linalg.norm(tip - puck - back, axis=1)

    def judge(self, before: Array, after: Array) -> Verdict:
        (was, was_behind), (left, behind) = self._remaining(before), self._remaining(after)
        gained = np.minimum(was - left + 0.5 * (was_behind - behind), SPEED * self.dt)
        arrived = left < TOLERANCE
        reward = gained / (SPEED * base.REWARD_PERIOD) + base.SUCCESS_BONUS * arrived
        return Verdict(reward, arrived, np.zeros(len(left), dtype=bool))

    def astray(self, runs: Array) -> Array:
        _, puck, goal = self._parts(runs)
        return base.distance_to_segment(puck, puck[:, :1], goal) > TUBE

    def expert(self, obs: Array, servo: Servo) -> Array:
        """Circle the puck until behind it, then lean in; steer by staying behind it."""
        q = self.pose_ahead(obs, servo)
        world, jacobian = self.arm.kinematics(q)
        tip = self.placement.to_course(world)
        # Points of the plane as complex numbers.
        puck, goal = (part[:, 0] + 1j * part[:, 1] for part in self._parts(obs)[1:])
        puck += servo.delay * (obs[:, 2 * self.n + 6] + 1j * obs[:, 2 * self.n + 7])
        out = tip[:, 0] + 1j * tip[:, 1] - puck
        astern = np.angle((puck - goal) * out.conj())
        aligned = np.exp(-((astern / 0.5) ** 2))
        rate = min(5.0, 0.7 / self.dt)
        clearance = PUCK_RADIUS + FINGER_RADIUS + 0.03 * (1 - aligned)
        lean = aligned * np.minimum(SPEED, 0.04 + 1.5 * np.abs(goal - puck))
        local = rate * (clearance - np.abs(out) + 1j * astern * np.abs(out)) - lean
        heading = np.exp(1j * np.angle(out)) * local / np.maximum(1, np.abs(local) / (1.5 * SPEED))
        velocity = self.placement.vector(np.c_[heading.real, heading.imag, -rate * tip[:, 2]])
        wanted = joint_velocity(self.arm, jacobian, velocity, self.start_pose - q, 1.0)
        return self.follow(obs, servo, wanted)

    def plan(self, obs: Array) -> Array:
        return self._parts(obs)[1]

    def outline(self) -> Outline:
        return Outline(("puck's x", "puck's y"))

    def markers(self, obs: Array) -> list[Marker]:
        where, (tip, puck, goal) = self.placement, self._parts(obs)
        return [
            *where.table((-0.33, 0.33), (0.36, 0.74)),
            where.upright(goal[0], goal[1], PUCK_RADIUS + TOLERANCE, 0.003, base.GOAL_COLOUR),
            where.upright(puck[0], puck[1], PUCK_RADIUS, 0.035, base.OBJECT_COLOUR),
            where.upright(tip[0], tip[1], FINGER_RADIUS, 0.05, base.TIP_COLOUR),
        ]
