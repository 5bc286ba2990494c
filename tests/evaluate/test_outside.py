"""`evaluate --env` against plain loops over Gymnasium's environments and a small one of our own."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

pytestmark = pytest.mark.gym_api

MODULE = """
import gymnasium
import numpy as np
from gymnasium import spaces

SENT = []

class Point(gymnasium.Env):
    action_space = spaces.Box(-5, 5, (2,), np.float32)
    box = spaces.Box(-99, 99, (2,), np.float64)
    observation_space = spaces.Dict({"at": box, "goal": box})

    def __init__(self, key="is_success"):
        if key == "done":
            print("a simulator's banner")
        self.key = key

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return {"at": self.at.copy(), "goal": self.goal.copy()}, {}

    def step(self, action):
        SENT.append(action)
        self.at += 0.1 * action
        gap = float(np.linalg.norm(self.at - self.goal))
        info = {self.key: gap if self.key == "success" else gap < 0.3}
        return {"at": self.at.copy(), "goal": +self.goal}, -gap, False, False, info

gymnasium.register("Point-v0", Point, max_episode_steps=12)

def toward(obs):
    return obs["goal"] - obs["at"]

def swing(obs):
    return np.clip(-3 * obs[1:2] - 0.5 * obs[2:], -2, 2)

class Counts:
    def reset(self):
        self.queries = 0

    def __call__(self, obs):
        self.queries += 1
        return np.outer(self.queries + np.arange(3) / 10, [1, 1])
"""
POINT = "--env points:Point-v0"


@pytest.fixture
def points(command):
    Path("points.py").write_text(MODULE)
    sys.modules.pop("points", None)
    gymnasium.registry.pop("Point-v0", None)
    yield lambda: sys.modules["points"]
    gymnasium.registry.pop("Point-v0", None)


def plain_loop(id, policy, seeds):
    """Each episode's return, last info and observations."""
    env, episodes = gymnasium.make(id), []
    for seed in seeds:
        (obs, _), total, seen, over = env.reset(seed=seed), 0.0, [], False
        while not over:
            seen.append(obs)
            obs, reward, terminated, truncated, info = env.step(policy(obs))
            total, over = total + float(reward), terminated or truncated
        episodes.append((total, info, seen))
    return episodes


def evaluated(command, *words):
    return json.loads(command("evaluate", *words, "--json").out)


def test_outcomes_are_those_of_a_plain_loop_seed_for_seed(command, points):
    found = evaluated(command, "points:toward", POINT, "--episodes 10 --seeds 2")
    expected = plain_loop("Point-v0", points().toward, range(20))
    wins = [info["is_success"] for _, info, _ in expected]
    assert 0 < sum(wins) < 20
    assert [row["success"] for row in found["episodes"]] == wins
    assert [row["return"] for row in found["episodes"]] == [total for total, *_ in expected]
    (row,) = found["results"]
    assert row["success_low"] < row["success"] == np.mean(wins) < row["success_high"]
    assert row["steps_lost"] is None
    assert "steps_lost: it needs gaingym's own expert" in row["missing"]


def test_no_success_is_invented_and_single_precision_is_kept(command, points):
    found = evaluated(command, "points:swing --env Pendulum-v1 --episodes 3")
    expected = plain_loop("Pendulum-v1", points().swing, range(3))
    assert [row["return"] for row in found["episodes"]] == [total for total, *_ in expected]
    assert found["results"][0]["success"] is None
    assert "Success is missing" in found["answer"][0]
    renamed = evaluated(command, "points:toward", POINT, "--set key=done --episodes 3")
    assert renamed["results"][0]["success"] is None


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        ("", [1, 1.1, 1.2, 2, 2.1, 2.2, 3]),
        ("--execute 2", [1, 1.1, 2, 2.1, 3]),
        ("--ensemble 0", [1, (1.1 + 2) / 2, (1.2 + 2.1 + 3) / 3]),
        ("--latency 0.2 --control-hz 10 --action-mode absolute", [1, 1.1, 1.2, 1.2, 1.2, 2, 2.1]),
        ("--latency 0.2 --control-hz 10 --action-mode delta", [1, 1.1, 1.2, 0, 0, 2, 2.1]),
    ],
)
def test_the_executor_runs_the_chunks(command, points, flags, sent):
    command("evaluate points:Counts", POINT, "--episodes 1", flags)
    np.testing.assert_allclose(np.array(points().SENT)[: len(sent), 0], sent)


def test_action_noise_has_its_size(command, points):
    command(
        "evaluate points:Counts", POINT, "--execute 1 --episodes 60 --gust-kind action --gust 0.3"
    )
    sent = np.reshape(points().SENT, (60, 12, 2))
    assert np.std(sent[:, :3] - [[1], [2], [3]]) == pytest.approx(0.3, rel=0.15)
    assert sent.max() == 5


def test_distance_is_that_of_brute_force(command, points):
    evaluated(command, "points:toward", POINT, "--episodes 1")
    demos, runs = (
        np.array([[[*o["at"], *o["goal"]] for o in seen] for *_, seen in loop])
        for loop in (plain_loop("Point-v0", points().toward, s) for s in (range(50, 90), range(15)))
    )
    frames, episode = demos.reshape(-1, 4), np.repeat(np.arange(40), 12)
    np.savez("demos.npz", episode=episode, **{"obs/at": frames[:, :2], "obs/goal": frames[:, 2:]})
    words = "points:toward", POINT, "--episodes 15 --demos demos.npz"
    (row,) = evaluated(command, *words, "--bandwidth 0.4")["results"]
    d = np.linalg.norm(runs[:, :, None] - frames, axis=-1).min(axis=2) / 0.4
    starts = (d[:, :-1] >= 0.5) & (d[:, :-1] < 1)
    assert row["beyond_one_bandwidth"] == pytest.approx(np.mean(d >= 1))
    assert row["pull_back"] == pytest.approx(-np.diff(d)[starts].mean() / d[:, :-1][starts].mean())
    assert evaluated(command, *words)["results"][0]["beyond_one_bandwidth"] < 0.3
    (part,) = evaluated(command, *words, "--demo-columns at=obs/at --bandwidth 0.4")["results"]
    assert part["beyond_one_bandwidth"] < row["beyond_one_bandwidth"]


def test_a_zip_with_its_statistics_acts_as_in_stable_baselines(command):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(128)
    model.save("ppo.zip")
    env.save("statistics.pkl")
    found = evaluated(command, "ppo.zip --env Pendulum-v1 --episodes 2")
    expected = plain_loop(
        "Pendulum-v1",
        lambda o: model.predict(env.normalize_obs(o), deterministic=True)[0],
        range(2),
    )
    returns = [row["return"] for row in found["episodes"]]
    np.testing.assert_allclose(returns, [total for total, *_ in expected], rtol=1e-6)
    refused = command("evaluate ppo.zip --env MountainCarContinuous-v0", status=2)
    assert "reads (3,)" in refused.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{POINT} --kp 50", "--kp applies only"),
        (f"{POINT} --task pick", "--task applies only"),
        (f"{POINT} --gust 1", "--gust-kind action"),
        (f"{POINT} --control-hz 50", "cannot change it"),
        (f"{POINT} --latency 0.1", "Add --control-hz"),
        (f"{POINT} --latency 0.1 --control-hz 10", "Add --action-mode"),
        (f"{POINT} --bandwidth 1", "needs --demos"),
        (f"{POINT} --set size=1", "Cannot make"),
        (f"{POINT} --set key=success", "not true or false"),
        ("--env CartPole-v1", "continuous"),
        ("--env Nothing-v0", "module:Nothing-v0"),
        ("--env Pendulum-v1", "toward raised"),
        ("--demos demos.npz", "needs --env"),
    ],
)
def test_what_cannot_apply_is_refused(command, points, flags, message):
    assert message in command("evaluate points:toward --out a", flags, status=2).err
    assert not Path("a").exists()
