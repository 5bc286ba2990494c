"""Commands as steps of the tip."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gaingym.envs.core import Core
from gaingym.learning import Frames


@pytest.mark.parametrize("axis", range(6))
def test_a_stiff_arm_makes_the_step_that_it_is_sent(axis):
    core = Core("reach", arm="spatial7", action_mode="tip", control_hz=2, kp=1000, kd=60)
    core.reset(0, 0, qpos=core.task.start_pose)
    (tip,), (axes,), _ = core.arm.frames(core.state.q)
    step = 0.01 * np.eye(6)[axis]
    core.step(step[None])
    (moved,), (turned,), _ = core.arm.frames(core.state.q)
    made = np.r_[moved - tip, Rotation.from_matrix(turned @ axes.T).as_rotvec()]
    np.testing.assert_allclose(made, step, atol=4e-4)


def test_an_arm_that_cannot_keep_its_heading_still_gets_there():
    core = Core("reach", action_mode="tip", control_hz=1)
    core.reset(0, 0)
    start = core.state.tip
    core.step(np.array([[0.01, -0.005, 0.02, 0, 0, 0]]))
    np.testing.assert_allclose(core.state.tip - start, [[0.01, -0.005, 0]], atol=5e-4)


@pytest.mark.parametrize("arm", ["planar2", "spatial7"])
@pytest.mark.parametrize("task", ["slalom", "track", "reach", "push"])
def test_the_expert_wins_in_it(task, arm, expert_wins):
    assert expert_wins(Core(task, 3, arm=arm, action_mode="tip")).all()


@pytest.mark.parametrize("mode", ["delta", "tip"])
def test_a_chunk_from_its_first_position_has_the_same_targets_and_grips(mode):
    core = Core("pick", arm="so101", action_mode=mode)
    observations, commands = [core.reset(0, 0)], []
    for _ in range(25):
        commands.append(core.expert(core.state))
        observations.append(core.step(commands[-1]) and core.obs)
    frames = Frames(np.vstack(observations[:-1]), np.vstack(commands), np.zeros(25), core.mode)
    q, third = frames.observations[:, :6], frames.chunks(3)[:, 2]
    wanted = core.mode.to_target(frames.commands, q)[2:]
    np.testing.assert_allclose(core.mode.to_target(third, q)[:-2], wanted, atol=5e-3)
    np.testing.assert_array_equal(third[:-2, -1], frames.commands[2:, -1])
