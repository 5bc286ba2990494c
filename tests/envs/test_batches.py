"""Both batched faces give the episodes of single environments."""

import gymnasium
import numpy as np
import pytest

from gaingym import ENVIRONMENTS
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.wrappers import ActionNoise, Shove, TorqueGust, VelocityGust, Wind

SIZE, SEED = 3, 11
SLALOM = "gaingym/Slalom-v0"
LONG = ("gaingym/Stack-v0", "gaingym/Stow-v0")
# Slow rates make short episodes, so that every case crosses several resets.
CASES = [
    *(
        (id, {"control_hz": 1 if id in LONG else 4, "gust": 1.0, "delay": 0.07})
        for id in ENVIRONMENTS
    ),
    (SLALOM, {"control_hz": 4, "fixed_horizon": True, "action_mode": "velocity"}),
    (SLALOM, {"control_hz": 4, "kp_range": (25, 400), "kd_range": (4, 40), "observe_gains": True}),
    ("gaingym/Reach-v0", {"control_hz": 4, "arm": "spatial7", "action_mode": "absolute"}),
]
every_case = pytest.mark.parametrize(("id", "kwargs"), CASES)


def stack(env):
    env = Wind(VelocityGust(TorqueGust(env, 0.5, 0.3), 0.02), [1.0, 0.5, 0.0], 0.1)
    return TorqueGust(Shove(ActionNoise(env, 0.005, 0.2), 0.01, step=3), 0.2)


def singles(id, wrap=stack, **kwargs):
    return [wrap(gymnasium.make(id, **kwargs)) for _ in range(SIZE)]


def policy(env, obs):
    """The expert, one that lets go, and one that goes wrong: so endings of every kind."""
    return env.unwrapped.expert(obs) * np.array([[1.0], [0.0], [-1.0]], dtype=np.float32)


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(a, b)


@every_case
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_vector_env_matches_gymnasiums_own(id, kwargs, mode, make_vector):
    ours = stack(make_vector(id, SIZE, autoreset_mode=mode, **kwargs))
    theirs = gymnasium.vector.SyncVectorEnv(
        [lambda env=env: env for env in singles(id, **kwargs)],
        autoreset_mode=gymnasium.vector.AutoresetMode(mode),
    )
    assert ours.metadata["autoreset_mode"] == theirs.metadata["autoreset_mode"]
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    obs, endings = ours.reset(seed=SEED)[0], np.zeros(SIZE)
    np.testing.assert_array_equal(obs, theirs.reset(seed=SEED)[0])
    for _ in range(110):
        actions = policy(ours, obs)
        (*got, info), (*expected, their_info) = ours.step(actions), theirs.step(actions)
        assert_same(got, expected)
        assert info.keys() == their_info.keys()
        for key in info.keys() - {"final_obs", "final_info"}:
            np.testing.assert_array_equal(info[key], their_info[key])
        obs, done = got[0], got[2] | got[3]
        endings += done
        if mode == "SameStep" and done.any():
            assert_same(info["final_obs"], their_info["final_obs"])
            for key, values in their_info["final_info"].items():
                np.testing.assert_array_equal(info["final_info"][key][done], values[done])
        if mode == "Disabled" and done.any():
            obs = ours.reset(options={"reset_mask": done})[0]
            np.testing.assert_array_equal(obs, theirs.reset(options={"reset_mask": done})[0])
    assert endings.min() >= 2


@pytest.mark.gym_api
@every_case
def test_the_vec_env_matches_stable_baselines_own(id, kwargs, make_sb3):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    ours = stack(make_sb3(id, SIZE, seed=SEED, **kwargs))
    theirs = DummyVecEnv([lambda env=env: Monitor(env) for env in singles(id, **kwargs)])
    theirs.seed(SEED)
    obs, endings = ours.reset(), np.zeros(SIZE)
    np.testing.assert_array_equal(obs, theirs.reset())
    for _ in range(110):
        actions = policy(ours, obs)
        (*got, infos), (*expected, their_infos) = ours.step(actions), theirs.step(actions)
        assert_same(got, expected)
        obs, _, dones = got
        endings += dones
        for info, their_info, done in zip(infos, their_infos, dones, strict=True):
            assert their_info.keys() - info.keys() == (set() if done else {"is_success"})
            for key in info.keys() - {"episode"}:
                np.testing.assert_array_equal(info[key], their_info[key])
            if done:
                assert info["episode"]["l"] == their_info["episode"]["l"]
                assert info["episode"]["r"] == pytest.approx(their_info["episode"]["r"], abs=1e-5)
    assert endings.min() >= 2


@pytest.mark.gym_api
def test_only_running_out_of_time_is_flagged_as_a_time_limit(make_sb3):
    env = make_sb3(SLALOM, SIZE, seed=0, posts=1)
    obs, first = env.reset(), {}
    half_elbow = np.arccos(np.hypot(-0.3, 0.55))
    on_the_post = np.array([np.arctan2(0.55, -0.3) - half_elbow, 2 * half_elbow])
    for step in range(1, 66):
        actions = policy(env, obs)
        actions[2] = env.to_action(on_the_post - obs[2, :2])
        obs, _, dones, infos = env.step(actions)
        for row in np.flatnonzero(dones):
            first.setdefault(
                row, (step == 65, infos[row]["TimeLimit.truncated"], infos[row]["is_success"])
            )
    assert first == {0: (False, False, True), 1: (True, True, False), 2: (False, False, False)}


@pytest.mark.gym_api
def test_reset_options_reach_each_simulation(make_sb3):
    env = make_sb3(SLALOM, 2)
    env.set_options([{"qpos": [0.1, 1.0]}, {"qpos": [0.2, 1.1]}])
    assert env.reset()[:, :2].tolist() == [[0.1, 1.0], [0.2, 1.1]]
    assert env.reset()[0, 0] != 0.1


@pytest.mark.gym_api
def test_set_attr_is_refused_and_set_gains_works_through_wrappers(make_sb3):
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(TorqueGust(make_sb3(SLALOM, 2), 1.0))
    with pytest.raises(InputError, match="set_gains"):
        env.set_attr("kp", 5)
    env.env_method("set_gains", kp=30)
    assert (env.unwrapped.core.sim.kp == 30).all()
    env.set_gains(kd=[[5], [6]])
    assert env.unwrapped.core.sim.kd.tolist() == [[5, 5], [6, 6]]


def test_gymnasiums_vector_wrappers_count_episodes_rightly(make_vector):
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        make_vector("gaingym/Track-v0", 2, steps=5)
    )
    env.reset(seed=0)
    for _ in range(17):
        env.step(np.zeros((2, 2)))
    assert list(env.length_queue) == [5] * 6
    assert list(env.return_queue) == pytest.approx([5.0] * 6)


def test_a_vector_env_without_autoreset_refuses_to_run_past_an_ending(make_vector):
    env = make_vector("gaingym/Track-v0", 2, steps=1, autoreset_mode="Disabled")
    env.reset(seed=0)
    env.step(np.zeros((2, 2)))
    with pytest.raises(InputError, match="reset_mask"):
        env.step(np.zeros((2, 2)))


@pytest.mark.parametrize("task", ENVIRONMENTS.values())
def test_episodes_do_not_depend_on_batch_size_or_threads(task):
    ends = []
    for episodes, threads in ((np.arange(70), 2), (np.array([69]), 1)):
        core = Core(task, len(episodes), arm="spatial7", gust=2.0, threads=threads)
        core.reset(4, episodes)
        rewards = [core.step(core.expert(core.obs)).reward[-1] for _ in range(25)]
        ends.append([*core.obs[-1], *rewards])
    assert ends[0] == ends[1]
