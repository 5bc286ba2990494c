"""The loop that steps every batch, on a plant that is no MuJoCo arm."""

import numpy as np

from gaingym.policies.closed_loop import ClosedLoop, commands_at_frames
from gaingym.policies.executor import Direct, RecordedCommands
from gaingym.tasks import State


class Integrator:
    """x[t + 1] = x[t] + u[t]."""

    mode, horizon, dt = None, 100, 1.0

    def __init__(self, start):
        self.obs = np.array(start, float)[:, None]

    @property
    def state(self):
        return State(self.obs, {"x": slice(0, 1)})

    def step(self, commands, active):
        self.obs = self.obs + commands * active[:, None]
        return self.obs[:, 0] < 1


def test_each_episode_ends_at_its_limit_or_when_the_caller_ends_it():
    plant = Integrator([4, 64, 64])
    loop = ClosedLoop(plant, Direct(lambda state: -state.x / 2), np.array([9, 2, 5]))
    lengths = np.zeros(3, int)
    for step in loop:
        lengths += step.active
        loop.end(step.outcome)
    assert lengths.tolist() == [3, 2, 5]
    assert plant.obs[:, 0].tolist() == [4 / 2**3, 64 / 2**2, 64 / 2**5]


def test_recorded_commands_of_uneven_length_repeat_their_last():
    plant = Integrator([0, 0])
    list(
        ClosedLoop(
            plant, RecordedCommands([np.array([[1.0], [2]]), np.array([[5.0], [6], [7]])]), 4
        )
    )
    assert plant.obs[:, 0].tolist() == [1 + 2 + 2 + 2, 5 + 6 + 7 + 7]


def test_recorded_frames_do_not_react_to_the_commands():
    def frame(step):
        plant = Integrator([step, 10 * step])
        return plant.obs, plant.state

    double = Direct(lambda state: 2 * state.x)
    commands = commands_at_frames(Integrator([0, 0]), double, frame, np.array([2, 3]))
    assert commands[..., 0].tolist() == [[0, 2, 4], [0, 20, 40]]
