"""Open a drawer, put a cube into it, and close it."""

import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.scene import Scene
from gaingym.tasks.grasping.objects import DARK_WOOD, WOOD, Block, Slider
from gaingym.tasks.grasping.subtasks import Place, Pull, Shut, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.state import Draws, Physics, Start

# In widths of the cube.
HANDLE, HANDLE_SPREAD = np.array([1.4, 2.2]), np.array([0.15, 0.5])
CUBE, CUBE_SPREAD = np.array([0.0, -3.0]), np.array([1.0, 0.3])
TRAVEL, INSIDE, WALL = 3.1, np.array([1.2, 2.1]), 0.12  # INSIDE is half the tray's length and width
# Heights above the table. Over so low a rim, the fingers can grasp a cube that lies against it.
RIM, ROOF = 0.36, 1.4
MOST_SKEW, MOST_HEADING = np.radians(3), np.radians(30)
_MIDDLE = Slider.STALK + WALL + INSIDE[0]  # of the tray, behind the handle
_CUBE_COLOUR = (0.2, 0.45, 0.8, 1.0)


class _Tray(Slider):
    """A shallow drawer that is open at the top, in a cabinet that is open at the front."""

    def build(self, scene: Scene) -> None:
        super().build(scene)

        def add(body: str, half: tuple, x: float, y: float, top: float, colour: tuple) -> None:
            centre = np.array([_MIDDLE + x, y, top - half[2] - self.HEIGHT])
            w = self.table.width
            scene.add_box(scene.spec.body(body), w * np.array(half), w * centre, colour)

        (long, wide), thin = INSIDE + WALL, WALL / 2
        add(self.body, (long, wide, thin), 0, 0, WALL, WOOD)
        add(self.body, (thin, 0.2, 0.6), thin - long, 0, 1.2, WOOD)  # holds the handle
        add(self.frame, (long, wide + 1.5 * WALL, thin), WALL, 0, ROOF, DARK_WOOD)
        add(self.frame, (thin, wide + WALL, ROOF / 2), long + thin, 0, ROOF, DARK_WOOD)
        for side in (-1, 1):
            add(self.body, (thin, wide, RIM / 2), side * (long - thin), 0, RIM, WOOD)
            add(self.body, (long, thin, RIM / 2), 0, side * (wide - thin), RIM, WOOD)
            add(self.frame, (long, thin, ROOF / 2), WALL, side * (wide + WALL), ROOF, DARK_WOOD)

    def seat(self, physics: Physics) -> Array:
        """The middle of the tray's floor, (N, 3)."""
        w = self.table.width
        return self.point(physics, _MIDDLE * w) - [0, 0, (self.HEIGHT - WALL) * w]


class _PutAway(Place):
    def is_over_seat(self, offset: Array) -> Array:
        return (np.abs(offset) < INSIDE * self.width).all(axis=1)


class Stow(Grasping):
    """Pull the drawer open by its handle, set the cube down in it, and push it shut."""

    seconds = 30.0
    room = (1.85, 3.3, 2.6)
    most_force = 1.5 * Slider.FRICTION
    hands_off = 0.1
    fails_by = "press too hard, hook the drawer, or drag or lose the cube"

    def __init__(self, arm: Arm, dt: float, force_limit: float | None = None) -> None:
        super().__init__(arm, dt, force_limit)
        self.policy_inputs["heading"] = 0.2

    def plan(self) -> list[Subtask]:
        self.drawer = _Tray(self.table, "drawer", TRAVEL * self.width)
        self.cube = Block(self.table, "cube", colour=_CUBE_COLOUR)
        return [
            Pull(self.drawer, "opening"),
            _PutAway(self.cube, self.drawer, square=True, name="the cube"),
            Shut(self.drawer, "closing"),
        ]

    def start(self, draws: Draws) -> Start:
        shares = 2 * draws.uniform(6) - 1
        handle = (HANDLE + HANDLE_SPREAD * shares[:, :2]) * self.width
        cube = (CUBE + CUBE_SPREAD * shares[:, 2:4]) * self.width
        drawer = self.drawer.at(handle, MOST_SKEW * shares[:, 4])
        return self.begin(draws, drawer, self.cube.at(cube, MOST_HEADING * shares[:, 5]))

    def observe(self, physics: Physics) -> dict[str, Array]:
        both = {"handle": self.drawer.point(physics), "cube": self.cube.centre(physics)}
        return super().observe(physics) | both
