"""Grasp a cube at a random place and heading, and set it down on a goal."""

from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.sim.scene import Scene
from gaingym.tasks import pictures
from gaingym.tasks.grasping import HOVER, OBJECT, QUARTER, Grasping, Move, length
from gaingym.tasks.pictures import Marker
from gaingym.tasks.state import Draws, Physics, Start, State

# In units of the table's size. The goal's region mirrors the cube's, and is sampled separately.
CUBE, SPREAD = np.array([0.0, -0.13]), np.array([0.06, 0.05])
TOLERANCE, LOW = 0.6, 0.12  # in widths of the cube
SWERVE = 0.4  # rad


class Pick(Grasping):
    """Carry the cube through the air, set it down within 0.6 widths of the goal, and let go."""

    two_ways = True

    def build(self, scene: Scene) -> None:
        super().build(scene)
        self.add_block(scene, 1.0)

    def start(self, draws: Draws) -> Start:
        shares, floor = 2 * draws.uniform(5) - 1, np.zeros(len(draws))
        cube = (CUBE + SPREAD * shares[:, :2]) * self.table.size
        goal = (-CUBE + SPREAD * shares[:, 2:4]) * self.table.size
        centre = self.table.world(np.column_stack([cube, floor + self.width / 2]))
        pose = np.hstack([centre, self.table.quaternion(shares[:, 4] * QUARTER / 2)])
        return self.begin(draws, {"goal": np.column_stack([goal, floor])}, joints={OBJECT: pose})

    def locate(self, physics: Physics) -> dict[str, Array]:
        return self.locate_block(physics, 1.0) | {"goal": physics.episode.goal}

    def at_goal(self, state: Any) -> Array:
        low = state.object[:, 2] < LOW * self.width
        return low & (length(state.to_goal[:, :2]) < TOLERANCE * self.width)

    def carry(self, state: State, to_goal: Array) -> Move:
        lateral, lift = length(to_goal[:, :2]) / self.width, -to_goal[:, 2] / self.width
        height = np.minimum(1.5 * lateral - 0.2, HOVER)
        # Up before sideways, so that the cube is not dragged.
        free = np.clip(np.maximum(2 * lift, 2 - 2 * lateral), 0, 1)
        rise = self.width * (height - lift)
        velocity = self.rate * np.column_stack([to_goal[:, :2] * free[:, None], rise])
        weight = np.tile([0, 0, self.block_weight(1.0)], (len(lateral), 1))
        return Move(velocity, np.zeros(len(lateral)), weight)

    def expert_by(self, state: State, controller: InverseModel, way: Array) -> Array:
        """Carry the cube in a curve to the left or to the right."""
        return self.fetch_and_carry(state, controller, SWERVE * way)

    def markers(self, state: State) -> list[Marker]:
        low, high = self.table.world(state.goal + np.array([[0, 0, 0], [0, 0, 0.001]]))
        radius = (TOLERANCE + 0.5) * self.width
        return [Marker("cylinder", low, high, radius, pictures.GOAL_COLOUR)]
