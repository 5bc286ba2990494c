"""Grasp a cube at a random place and heading, and set it down on a goal."""

import numpy as np

from gaingym.checks import Array
from gaingym.control.inverse_model import InverseModel
from gaingym.tasks.grasping.expert import fetch_and_carry
from gaingym.tasks.grasping.objects import ANY_FACE, QUARTER, Block, Spot
from gaingym.tasks.grasping.subtasks import Place, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.pictures import Marker
from gaingym.tasks.state import Draws, Start, State

# In units of the table's size. The goal's region mirrors the cube's, and is sampled separately.
CUBE, SPREAD = np.array([0.0, -0.13]), np.array([0.06, 0.05])
TOLERANCE = 0.6  # in widths of the cube
SWERVE = 0.4  # rad


class Pick(Grasping):
    """Carry the cube through the air, set it down within 0.6 widths of the goal, and let go."""

    headings, most_turn = ANY_FACE, np.radians(50)
    two_ways = True

    def plan(self) -> list[Subtask]:
        self.cube, self.goal = Block(self.table, "object"), Spot(self.table, "goal")
        return [Place(self.cube, self.goal, TOLERANCE)]

    def start(self, draws: Draws) -> Start:
        shares = 2 * draws.uniform(5) - 1
        cube = (CUBE + SPREAD * shares[:, :2]) * self.table.size
        goal = (-CUBE + SPREAD * shares[:, 2:4]) * self.table.size
        return self.begin(draws, self.cube.at(cube, shares[:, 4] * QUARTER / 2), self.goal.at(goal))

    def expert_by(self, state: State, controller: InverseModel, way: Array) -> Array:
        """Carry the cube in a curve to the left or to the right."""
        return fetch_and_carry(self, state, controller, SWERVE * way)

    def markers(self, state: State) -> list[Marker]:
        return [self.goal.marker(state.goal, TOLERANCE + 0.5)]
