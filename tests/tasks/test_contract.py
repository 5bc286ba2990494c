"""What every task promises. A new task is tested here without a change."""

import subprocess
import sys
import warnings
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gaingym import ENVIRONMENTS, wrappers
from gaingym.envs.core import Core
from gaingym.tasks import State
from gaingym.testing import check_task

MODES = ["delta", "absolute", "velocity"]
every_id = pytest.mark.parametrize("id", ENVIRONMENTS)


def episode(env, policy, seed=0):
    """Columns of observations, rewards, terminated, truncated and infos."""
    obs, _ = env.reset(seed=seed)
    steps = []
    while not steps or not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(policy(obs)))
        obs = steps[-1][0]
    return [np.array(column) for column in zip(*steps, strict=True)]


def wrapped(env):
    for name in wrappers.__all__:
        env = getattr(wrappers, name)(env, 0.01)
    return env


@pytest.mark.gym_api
@pytest.mark.parametrize(("id", "mode"), list(product(ENVIRONMENTS, [*MODES, "tip"])))
@pytest.mark.parametrize("wrap", [lambda env: env.unwrapped, wrapped], ids=["bare", "wrapped"])
def test_both_checkers_pass_without_a_warning(id, mode, wrap):
    sb3 = pytest.importorskip("stable_baselines3.common.env_checker")
    env = wrap(gymnasium.make(id, action_mode=mode))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # Gymnasium's checker says these of any wrapper.
        warnings.filterwarnings("ignore", ".*(from the unwrapped version|env.seed to get)")
        check_env(env, skip_render_check=True)
        sb3.check_env(env)
    assert env.observation_space.contains(env.reset()[0])


@pytest.mark.parametrize("task", ENVIRONMENTS.values())
def test_our_tasks_pass_the_check_that_third_parties_run(task):
    assert check_task(task) is None


@every_id
def test_an_expert_episode_keeps_the_contract(id):
    env = gymnasium.make(id, gust=0.3)
    arm, task = env.unwrapped, env.unwrapped.core.task
    obs, rewards, terminated, truncated, infos = episode(env, arm.expert)
    assert all(env.observation_space.contains(frame) for frame in obs)
    assert [info["is_success"] for info in infos] == [False] * (len(obs) - 1) + [True]
    assert terminated[-1] != truncated[-1]
    assert len({tuple(info) for info in infos}) == 1
    assert not task.off_path(State(obs[None], arm.core.state.layout)).any()
    # The expert is a function of the observation alone, and is never clipped.
    actions = arm.expert(obs)
    np.testing.assert_array_equal(actions[::-1], [arm.expert(frame) for frame in obs[::-1]])
    assert np.abs(actions[:, : arm.core.mode.arm_size]).max() < 1
    assert arm.to_action(arm.to_command(actions)) == pytest.approx(actions)
    env.action_space.seed(0)
    assert rewards.sum() > episode(env, lambda _: env.action_space.sample())[1].sum()


@every_id
def test_a_seed_gives_the_same_episodes_whatever_came_before(id):
    env = gymnasium.make(id, gust=1.0, delay=0.03)
    first, second = (episode(env, env.unwrapped.expert, seed)[0] for seed in (5, None))
    other = episode(env, env.unwrapped.expert, 6)[0]
    assert not np.array_equal(first[0], second[0])
    assert not np.array_equal(second[0], other[0])
    np.testing.assert_array_equal(episode(env, env.unwrapped.expert, 5)[0], first)
    np.testing.assert_array_equal(episode(env, env.unwrapped.expert, None)[0], second)


@every_id
def test_no_buffer_is_shared_with_the_caller(id):
    env, untouched = gymnasium.make(id), gymnasium.make(id)
    obs, _ = env.reset(seed=0)
    untouched.reset(seed=0)
    for _ in range(3):
        obs[:], action = 7.0, np.full(env.action_space.shape, 0.1)
        obs, reward, *_ = env.step(action)
        expected = untouched.step(np.full_like(action, 0.1))
        assert (obs.tolist(), reward, action.tolist()) == (
            expected[0].tolist(),
            expected[1],
            [0.1] * len(action),
        )


@every_id
def test_reset_options_set_the_start(id):
    env = gymnasium.make(id)
    core = env.unwrapped.core
    q, qd = core.task.start_pose + 0.1, np.linspace(0.1, -0.2, core.arm.n)
    obs = State(env.reset(seed=0, options={"qpos": q, "qvel": qd})[0], core.state.layout)
    assert (obs.q.tolist(), obs.qd.tolist()) == (q.tolist(), qd.tolist())
    assert State(env.reset()[0], core.state.layout).qd == pytest.approx(0)


@every_id
def test_a_fixed_horizon_makes_endings_absorbing(id):
    plain, fixed = gymnasium.make(id, gust=0.3), gymnasium.make(id, gust=0.3, fixed_horizon=True)
    core = plain.unwrapped.core
    for policy in (plain.unwrapped.expert, lambda _: -0.2 * np.eye(core.mode.size)[0]):
        short, long = episode(plain, policy), episode(fixed, policy)
        end = len(short[0])
        assert len(long[0]) == plain.unwrapped.core.task.steps
        assert not long[2].any()
        assert long[1].tolist() == short[1].tolist() + [0.0] * (len(long[0]) - end)
        assert long[4][-1]["is_success"] == short[4][-1]["is_success"]
        np.testing.assert_array_equal(long[0][: end - 1], short[0][:-1])
        frozen = State(long[0][end:], core.state.layout)
        assert (frozen.q == short[0][-1, : core.arm.n]).all()
        assert not frozen.qd.any()


@pytest.mark.parametrize("task", ["slalom", "track", "reach", "push"])
@pytest.mark.parametrize(
    "setting", [{"control_hz": 5}, {"control_hz": 100}, {"delay": 0.08}, {"arm": "spatial7"}]
)
@pytest.mark.parametrize("mode", MODES)
def test_the_expert_succeeds_in_every_mode_rate_and_delay(task, setting, mode, expert_wins):
    assert expert_wins(Core(task, 4, action_mode=mode, **setting)).all()


def test_the_one_joint_arm_can_reach(expert_wins):
    assert expert_wins(Core("reach", 10, arm="mass")).all()


def test_importing_gaingym_is_light_and_stepping_draws_nothing():
    program = """
import sys, gymnasium, gaingym
heavy = {"torch", "pandas", "matplotlib", "stable_baselines3", "gaingym.envs.render"}
assert not (heavy | {"mujoco"}) & set(sys.modules)
env = gaingym.wrappers.Wind(gymnasium.make("gaingym/Slalom-v0", render_mode="rgb_array"), 1.0)
env.step(env.unwrapped.expert(env.reset()[0]))
print(sorted(heavy & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


@pytest.mark.gym_api
def test_the_prefixed_id_needs_no_import():
    program = "import gymnasium; print(gymnasium.make('gaingym:gaingym/Reach-v0').spec.id)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "gaingym/Reach-v0", done.stderr
