import numpy as np

from gaingym.tasks import Block, Grasping, Place, Spot


class Swap(Grasping):
    """Exchange two cubes, by way of a free spot between them."""

    seconds = 30.0
    room = (1.0, 3.5, 2.6)  # the half depth, half width and height to reach, in cube widths
    hands_off = 0.2  # a placed cube must stand untouched for this many seconds

    def plan(self):
        self.red = Block(self.table, "red")
        self.blue = Block(self.table, "blue", colour=(0.2, 0.45, 0.8, 1.0))
        self.left, self.free, self.right = (Spot(self.table, n) for n in ("left", "free", "right"))
        return [
            Place(self.red, on=self.free, name="red, first"),
            Place(self.blue, on=self.left),
            Place(self.red, on=self.right, name="red, again"),
        ]

    def start(self, draws):
        def near(y):
            return self.width * (np.array([0.0, y]) + 0.4 * draws.uniform(2) - 0.2)

        left, free, right = near(3.3), near(0.0), near(-3.3)
        headings = 0.6 * draws.uniform(2) - 0.3
        cubes = self.red.at(left, headings[:, 0]), self.blue.at(right, headings[:, 1])
        return self.begin(
            draws, *cubes, self.left.at(left), self.free.at(free), self.right.at(right)
        )
