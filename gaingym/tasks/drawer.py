"""Grasp a drawer's handle, and pull along a rail that is slightly misaligned."""

import numpy as np

from gaingym.sim.scene import Scene
from gaingym.tasks.grasping.objects import DARK_WOOD, WOOD, Slider
from gaingym.tasks.grasping.subtasks import Pull, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.state import Draws, Start

# In units of the table's size.
HANDLE, SPREAD, TRAVEL = np.array([0.06, 0.0]), np.array([0.015, 0.12]), 0.125
MOST_SKEW = np.radians(5)


class Drawer(Grasping):
    """Pull the drawer out by its handle and let go, without forcing it against its rail."""

    most_turn = MOST_SKEW
    most_force = 1.5 * Slider.FRICTION
    fails_by = "force or hook the drawer"

    def plan(self) -> list[Subtask]:
        self.drawer = Slider(self.table, "object", TRAVEL * self.table.size)
        return [Pull(self.drawer)]

    def build(self, scene: Scene) -> None:
        super().build(scene)
        drawer, cabinet = scene.spec.body(self.drawer.body), scene.spec.body(self.drawer.frame)
        w, deep = self.width, 0.7 * self.drawer.travel
        middle = Slider.STALK * w + deep
        scene.add_box(drawer, [deep, 1.9 * w, 0.6 * w], [middle, 0, -0.2 * w], WOOD)
        half = [deep, 2.1 * w, (Slider.HEIGHT + 0.55) / 2 * w]
        scene.add_box(cabinet, half, [middle + 0.1 * w, 0, half[2] - Slider.HEIGHT * w], DARK_WOOD)

    def start(self, draws: Draws) -> Start:
        shares = 2 * draws.uniform(3) - 1
        handle = (HANDLE + SPREAD * shares[:, :2]) * self.table.size
        return self.begin(draws, self.drawer.at(handle, MOST_SKEW * shares[:, 2]))
