"""Grasp a drawer's handle, and pull along a rail that is slightly misaligned."""

from typing import Any

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim.scene import Scene
from gaingym.tasks import pictures
from gaingym.tasks.grasping import OBJECT, QUARTER, Grasping, Move
from gaingym.tasks.state import Draws, Physics, Start, State

# In units of the table's size.
HANDLE, SPREAD, TRAVEL, PULL = np.array([0.06, 0.0]), np.array([0.015, 0.12]), 0.125, 0.08
HEIGHT, STALK = 1.0, 1.6  # of the handle's middle, and from there to the drawer; in handle widths
MOST_SKEW = np.radians(5)
FRICTION, DRAG, KG = 3.0, 5.0, 0.5  # N, N·s/m and kg, for a handle 4 cm wide
_CABINET = "gaingym_cabinet"
_WOOD, _DARK_WOOD = (0.8, 0.64, 0.42, 1.0), (0.5, 0.36, 0.24, 1.0)


class Drawer(Grasping):
    """Pull the drawer out by its handle and let go, without forcing it against its rail."""

    headings = (QUARTER, -QUARTER)
    most_turn = MOST_SKEW
    most_force = 1.5 * FRICTION
    most_slid = 0.3 * TRAVEL
    fails_by = "force or hook the drawer"

    def build(self, scene: Scene) -> None:
        super().build(scene)
        w, travel = self.width, TRAVEL * self.table.size
        cabinet = scene.spec.worldbody.add_body(name=_CABINET, mocap=True)
        drawer = cabinet.add_body(name=OBJECT, explicitinertial=True, ipos=[0, 0, 0])
        drawer.mass, drawer.inertia = KG * self.force_scale, [1e-3] * 3
        rail = drawer.add_joint(name=OBJECT, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=[-1, 0, 0])
        rail.limited, rail.range, rail.solref_limit = 1, [0, 1.2 * travel], [0.01, 1]
        rail.frictionloss, rail.damping[0] = FRICTION * self.force_scale, DRAG * self.force_scale
        # Both bodies have their origin at the handle's middle.
        deep, front = 0.7 * travel, STALK * w
        scene.add_box(drawer, [w / 2] * 3, [0, 0, 0], pictures.OBJECT_COLOUR)
        scene.add_box(drawer, [front / 2, w / 6, w / 6], [front / 2, 0, 0], _DARK_WOOD)
        scene.add_box(drawer, [deep, 1.9 * w, 0.6 * w], [front + deep, 0, -0.2 * w], _WOOD)
        half = [deep, 2.1 * w, (HEIGHT + 0.55) / 2 * w]
        scene.add_box(cabinet, half, [front + deep + 0.1 * w, 0, half[2] - HEIGHT * w], _DARK_WOOD)
        scene.sense_contact(drawer, net=True)
        scene.sense_contact(cabinet)

    def start(self, draws: Draws) -> Start:
        shares = 2 * draws.uniform(3) - 1
        height = np.full((len(draws), 1), HEIGHT * self.width)
        closed = np.hstack([(HANDLE + SPREAD * shares[:, :2]) * self.table.size, height])
        skew = MOST_SKEW * shares[:, 2]
        cabinet = np.hstack([self.table.world(closed), self.table.quaternion(skew)])
        return self.begin(draws, {"closed": closed, "skew": skew}, bodies={_CABINET: cabinet})

    def locate(self, physics: Physics) -> dict[str, Array]:
        (extension, speed), skew = physics.joint(OBJECT), physics.episode.skew
        rail = np.column_stack([np.cos(skew), np.sin(skew), np.zeros(len(skew))])
        handle = physics.episode.closed - extension * rail
        # Straight towards the arm, since the skew is not observed.
        goal = handle.copy()
        goal[:, 0] = physics.episode.closed[:, 0] - TRAVEL * self.table.size
        still = {"heading": np.zeros(len(skew)), "speed": np.abs(speed[:, 0])}
        return {"grasp": handle, "position": handle, "goal": goal, **still}

    def at_goal(self, state: Any) -> Array:
        return state.to_goal[:, 0] > -0.15 * TRAVEL * self.table.size

    def finished(self, state: State) -> Array:
        # The expert pulls further than needed, so that a clone that falls short still succeeds.
        well_out = state.to_goal[:, 0] > -0.04 * TRAVEL * self.table.size
        return super().finished(state) & (well_out | ~self.holds(state))

    def carried(self, state: Any) -> Array:
        return state.to_goal[:, 0] > -0.98 * TRAVEL * self.table.size

    def carry(self, state: State, to_goal: Array) -> Move:
        fastest = PULL * self.table.size
        speed = np.clip(-self.rate * to_goal[:, 0], fastest / 2, fastest)
        speed *= np.clip(1.3 - 2 * state.force / self.force_limit, 0.1, 1.0)  # ease off under force
        pull = self.force_scale * (DRAG * speed + 1.3 * FRICTION)
        return Move(np.outer(speed, [-1, 0, 0]), np.zeros(len(pull)), np.outer(pull, [-1, 0, 0]))
