"""Stack cubes into a tower. Their number sets the horizon."""

import numpy as np

from gaingym.checks import Array, whole
from gaingym.sim.arm import Arm
from gaingym.tasks.grasping.objects import Block, Spot
from gaingym.tasks.grasping.subtasks import Place, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.pictures import OBJECT_COLOUR, Marker
from gaingym.tasks.state import Draws, Physics, Start, State

# In widths of a cube. The cubes nearest the tower go first, while it is low.
CUBES = np.array([[-1.1, -0.3], [1.1, -0.3], [-1.1, -3.7], [1.1, -3.7]])
TOWER, TOWER_SPREAD, CUBE_SPREAD = np.array([0.0, 3.5]), np.array([0.8, 0.3]), 0.2
ON_THE_SPOT, ON_A_CUBE = 0.6, 0.35
MOST_HEADING = np.radians(20)
_COLOURS = (OBJECT_COLOUR, (0.95, 0.75, 0.2, 1.0), (0.2, 0.45, 0.8, 1.0), (0.55, 0.35, 0.7, 1.0))


class Stack(Grasping):
    """Set the first cube on a spot and each later one on the one before, and leave the tower.

    Args:
        cubes: 1 to 4.
    """

    most_turn = np.radians(25)
    hands_off = 0.3
    fails_by = "press too hard, or drag or lose a cube"

    def __init__(
        self, arm: Arm, dt: float, cubes: int = 3, force_limit: float | None = None
    ) -> None:
        self.count = whole("cubes", cubes, 1, len(CUBES))
        self.seconds = 10.0 * self.count
        self.room = (1.3, 3.9, self.count + 0.1)
        super().__init__(arm, dt, force_limit)

    def plan(self) -> list[Subtask]:
        self.spot = Spot(self.table, "spot")
        self.cubes = [Block(self.table, f"cube_{i + 1}", 1, _COLOURS[i]) for i in range(self.count)]
        subtasks: list[Subtask] = [Place(self.cubes[0], self.spot, ON_THE_SPOT, name="cube 1")]
        for index, cube in enumerate(self.cubes[1:]):
            subtasks.append(Place(cube, self.cubes[index], ON_A_CUBE, name=f"cube {index + 2}"))
        return subtasks

    def start(self, draws: Draws) -> Start:
        # All places are drawn, so that a longer episode begins as a shorter one does.
        tower, *places = (2 * draws.uniform(3) - 1 for _ in range(1 + len(CUBES)))
        cubes = [
            cube.at((usual + CUBE_SPREAD * shares[:, :2]) * self.width, MOST_HEADING * shares[:, 2])
            for cube, usual, shares in zip(self.cubes, CUBES, places, strict=False)
        ]
        spot = self.spot.at((TOWER + TOWER_SPREAD * tower[:, :2]) * self.width)
        return self.begin(draws, spot, *cubes)

    def observe(self, physics: Physics) -> dict[str, Array]:
        cubes = {cube.name: cube.centre(physics) for cube in self.cubes}
        return super().observe(physics) | {"spot": self.spot.seat(physics)} | cubes

    def markers(self, state: State) -> list[Marker]:
        return [self.spot.marker(state.spot, ON_THE_SPOT + 0.5)]
