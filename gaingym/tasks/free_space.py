"""An arm with no objects and no goal, which `rehearse` drives."""

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.tasks.base import Task
from gaingym.tasks.state import Draws, Physics, Start, State, Verdict


class FreeSpace(Task):
    """A task that never ends. `pose` is the start, and `opening` the gripper's first command."""

    seconds = 1e6

    def __init__(
        self, arm: Arm, dt: float, pose: ArrayLike | None = None, opening: float = 1.0
    ) -> None:
        super().__init__(arm, dt)
        self.start_pose = arm.home if pose is None else np.asarray(pose, float)
        self.start_opening = opening

    def start(self, draws: Draws) -> Start:
        return Start(self.start_pose)

    def observe(self, physics: Physics) -> dict[str, Array]:
        return {}

    def judge(self, before: State, after: State) -> Verdict:
        never = np.zeros(len(after), dtype=bool)
        return Verdict(np.zeros(len(after)), never, never)


class FreeSpaceWithGripper(FreeSpace):
    """`FreeSpace` for an arm with a working gripper."""

    uses_gripper = True
