"""A third-party task: move the end effector once round a figure eight."""

import numpy as np

from gaingym.tasks import Outline, Start, Task, Verdict


class FigureEight(Task):
    """Keep within `tolerance` of a point that goes round in `seconds`. Lengths are in reaches."""

    succeeds_by_lasting = True

    def __init__(self, arm, dt, size=0.15, tolerance=0.03, seconds=8.0):
        super().__init__(arm, dt)
        self.size, self.tolerance, self.seconds = size * arm.reach, tolerance * arm.reach, seconds
        self.centre = arm.tips(self.start_pose[None])[0]
        self.policy_inputs = {"phase": 0.01}

    def point(self, phase):
        """World points (..., 3) at these shares of the lap. It starts and ends at rest."""
        angle = 2 * np.pi * phase - np.sin(2 * np.pi * phase)
        lobes = np.stack([np.sin(angle), np.sin(2 * angle) / 2, 0 * angle], axis=-1)
        return self.centre + self.size * lobes

    def start(self, draws):
        return Start(self.start_pose + 0.005 * draws.normal(self.arm.n))

    def observe(self, physics):
        phase = physics.step / self.steps
        return {"phase": phase, "to_point": self.point(phase) - physics.tip}

    def judge(self, before, after):
        used = np.linalg.norm(after.to_point, axis=-1) / self.tolerance
        return Verdict(reward=np.maximum(0, 1 - used**2), failure=used >= 1)

    # All that follows is optional.

    def expert(self, state, controller):
        ahead = self.point(state.phase + 1 / self.steps) - self.point(state.phase)
        return self.move_tip(state, controller, ahead / self.dt + 4 * state.to_point)

    def off_path(self, runs):
        return np.linalg.norm(runs.to_point, axis=-1) > self.tolerance / 2

    def outline(self):
        return Outline(("x (m)", "y (m)"), self.point(np.linspace(0, 1, 200))[:, :2])
