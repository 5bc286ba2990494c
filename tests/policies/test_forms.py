"""A policy in any form gets the episodes of a plain Gymnasium loop."""

import importlib
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym import data
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.learning import Job, load_policy
from gaingym.measure.forecast import forecast
from gaingym.measure.rollout import rollout, stream
from gaingym.measure.shove import paired_shove
from gaingym.policies import policy_seed
from gaingym.study.result import Result
from gaingym.testing import check_policy
from gaingym_baselines import kernel

pytestmark = pytest.mark.usefixtures("undrawn")

ARGUMENTS = {"posts": 1, "gust": 4.0}
SETUP = Setup("slalom", ARGUMENTS)
POLICIES = '''
import gymnasium, numpy as np, random, gaingym
arm = gymnasium.make("gaingym/Slalom-v0", posts=1).unwrapped

def blind(obs, previous):
    """The expert, with velocities from the last two positions."""
    velocity = (obs[..., :2] - previous[..., :2]) / 0.05
    return arm.expert(np.concatenate([obs[..., :2], velocity, obs[..., 4:]], axis=-1))

class History:
    def reset(self):
        self.previous = None

    def __call__(self, obs):
        previous, self.previous = obs if self.previous is None else self.previous, obs
        return blind(obs, previous)

class Batched:
    batched = True

    def start(self, n, rng):
        return {"previous": np.full((n, 9), np.nan)}

    def act(self, obs, memory):
        previous = np.where(np.isnan(memory["previous"]), obs, memory["previous"])
        return arm.to_command(blind(obs, previous)), {"previous": obs}

class Predicts:
    def predict(self, obs, state=None, episode_start=None):
        previous = obs if state is None else np.where(episode_start[:, None], obs, state)
        return blind(obs, previous), obs

class Samples:
    def start(self, n, rng):
        self.rng = rng

    def act(self, obs, memory):
        return arm.to_command(arm.expert(obs) + self.rng.normal(0, 0.1, (len(obs), 2))), None

class SamplesByRow:
    batched = True

    def start(self, n, rng):
        return [rng] * n

    def act(self, obs, memory):
        return arm.to_command(arm.expert(obs) + [rng.normal(0, 0.1, 2) for rng in memory]), memory

def samples_globally(obs):
    return arm.expert(obs) + np.random.normal(0, 0.1, 2) + random.gauss(0, 0.01)

def train(job):
    job.demonstrations()
    return History()
'''


@pytest.fixture
def mine(command, monkeypatch):
    Path("mine.py").write_text(POLICIES)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    return importlib.import_module("mine")


def plain_loop(begin, episodes, seed=stream(0, "runs")):  # noqa: B008
    """Each episode's observations and success. `begin(index)` gives its function to actions."""
    env, runs = gymnasium.make("gaingym/Slalom-v0", **ARGUMENTS), []
    for index in range(episodes):
        frames, over = [env.reset(seed=None if index else seed)[0]], False
        act = begin(index)
        while not over:
            obs, _, ended, cut, info = env.step(act(frames[-1]))
            frames.append(obs)
            over = ended or cut
        runs.append((np.array(frames), info["is_success"]))
    return runs


def beginner(mine, name):
    def begin(index):
        seed = policy_seed(stream(0, "runs"), index)
        if name == "samples_globally":
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed)
            return mine.samples_globally
        if name.startswith("Samples"):
            rng = np.random.default_rng(seed)
            return lambda obs: mine.arm.expert(obs) + rng.normal(0, 0.1, 2)
        policy = mine.History()
        policy.reset()
        return policy

    return begin


@pytest.mark.parametrize(
    "name", ["History", "Batched", "Predicts", "Samples", "SamplesByRow", "samples_globally"]
)
def test_evaluate_and_record_run_the_episodes_of_a_plain_loop(mine, name, command, results):
    expected = plain_loop(beginner(mine, name), 6)
    flags = f"mine:{name} --posts 1 --gust 4"
    command("record --purpose runs --format lerobot --episodes 3 --out d --policy", flags)
    for episode, (frames, _) in zip(data.read("d"), expected[:3], strict=True):
        np.testing.assert_allclose(episode.observations, frames, atol=1e-5)
    command("evaluate --episodes 6 --out a", flags)
    (arrays,) = [Result.load(path).assessment.arrays for path in Path("a/cells").iterdir()]
    np.testing.assert_allclose(arrays["drawn_ends"], [f[-1, 4:6] for f, _ in expected], atol=1e-5)
    assert arrays["success"].tolist() == [won for _, won in expected]


def test_the_validation_loss_replays_each_held_out_episode_in_order(mine, command, results):
    held_out, errors = rollout(SETUP.calm(), None, stream(0, "held-out"), 20), []
    for frames, commands, length in zip(
        held_out.observations, held_out.commands, held_out.lengths, strict=True
    ):
        act = beginner(mine, "History")(0)
        errors += [mine.arm.to_command(act(frames[t])) - commands[t] for t in range(length)]
    command("evaluate mine:Batched --posts 1 --episodes 2 --out a")
    assert float(results("a")[0]["val_loss"]) == pytest.approx(
        np.square(errors).sum(axis=1).mean(), rel=1e-4
    )


def test_a_learner_may_return_a_class_at_any_number_of_workers(mine, results):
    flags = "compare --posts 1 --gust 4 --episodes 8 --demos 2 --seeds 2 --learners mine:train"
    for workers in "12":
        words = [sys.executable, "-m", "gaingym", *flags.split(), "--workers", workers]
        subprocess.run([*words, "--out", workers], check=True, capture_output=True)
    assert results("1") == results("2")
    wins = [won for _, won in plain_loop(beginner(mine, "History"), 8)]
    assert float(results("1")[0]["success"]) == np.mean(wins)


@pytest.mark.parametrize("batched", [False, True])
def test_a_learners_function_with_a_reset_must_say_what_it_gives(batched):
    clone = kernel.train(Job(SETUP, demos=5))

    def policy(obs):
        return clone(obs)[:, 0] if batched else clone(obs[None])[0, 0]

    policy.reset, policy.batched = lambda: None, batched
    with pytest.raises(InputError, match="`output`"):
        rollout(SETUP, policy, 0, 3)
    policy.output = "commands"
    actual, expected = (rollout(SETUP, form, 0, 3) for form in (policy, clone))
    np.testing.assert_allclose(actual.frames, expected.frames, atol=1e-9)


def test_a_function_may_sample_from_a_fresh_generator():
    core = SETUP.core()

    def policy(obs):
        return core.expert(obs) + np.random.default_rng().normal(0, 0.02, (len(obs), 2))

    runs = rollout(SETUP, policy, 0, 8)
    noise = runs.commands[runs.live] - core.expert(runs.frames)
    assert noise.std() == pytest.approx(0.02, rel=0.2)
    assert not runs.rewards[~runs.live].any()


@pytest.mark.parametrize("batched", [False, True])
def test_episodes_run_side_by_side_only_if_the_policy_says_that_they_may(batched):
    core, sizes = SETUP.core(), set()

    def policy(obs):
        sizes.add(len(obs))
        return core.expert(obs)

    policy.batched = batched
    assert rollout(SETUP, policy, 0, 3).success.all()
    assert max(sizes) == (3 if batched else 1)
    check_policy(policy, **ARGUMENTS)


def test_check_policy_finds_a_false_claim_to_be_batched(mine):
    mine.Samples.batched = True
    for honest in (mine.SamplesByRow, mine.Batched, "mine:History", "mine:samples_globally"):
        check_policy(honest, **ARGUMENTS)
    with pytest.raises(InputError, match="declared `batched`"):
        check_policy(mine.Samples, **ARGUMENTS)


def smoothing(core, memory, obs):
    command = core.expert(obs)
    memory["last"] = command if "last" not in memory else (memory["last"] + command) / 2
    return memory["last"]


def queueing(core, memory, obs):
    memory["queue"] = memory.get("queue") or [core.expert(obs)] * 4
    return memory["queue"].pop()


def latching(core, memory, obs):
    memory["past"] = memory.get("past", False) or bool((obs[:, 4] > -0.25).any())
    return core.expert(obs) * (1 + memory["past"])


def counting(core, memory, obs):
    memory["calls"] = memory.get("calls", 0) + 1
    return core.expert(obs) * (1 + 0.1 * np.sin(memory["calls"]))


@pytest.mark.parametrize("hides", [smoothing, queueing, latching, counting])
def test_check_policy_finds_a_memory_that_a_function_hides(hides):
    core, memory = SETUP.core(), {}
    with pytest.raises(InputError, match="keeps memory"):
        check_policy(lambda obs: hides(core, memory, obs), **ARGUMENTS)
    assert forecast(SETUP, lambda obs: counting(core, memory, obs)).success is None


def test_a_function_that_resets_its_own_memory_gets_the_right_score():
    core, memory = SETUP.core(), {}

    def policy(obs):
        if not obs[:, 2:4].any():
            memory.clear()
        return smoothing(core, memory, obs)

    runs, arm = rollout(SETUP, policy, 0, 4), gymnasium.make("gaingym/Slalom-v0").unwrapped
    expected = plain_loop(lambda _: lambda obs: arm.to_action(policy(obs[None])[0]), 4, seed=0)
    np.testing.assert_allclose(runs.frames, np.vstack([f[:-1] for f, _ in expected]), atol=1e-9)


def test_a_state_perturbation_runs_a_policy_with_memory(mine):
    one_by_one, together = (
        paired_shove(SETUP, p, at=[10, 20])[1] for p in (mine.History, mine.Batched)
    )
    np.testing.assert_allclose(one_by_one, together, atol=1e-4)
    assert (np.abs(together[:, -1]) < 0.9).all()


class Broken:
    def __init__(self, **methods):
        vars(self).update(methods)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            Broken(start=lambda n, rng: None, act=lambda obs, _: obs[:, :2]),
            r"Broken.act must return a pair .* shape \(1, 2\)",
        ),
        (
            Broken(start=lambda n, rng: None, act=lambda obs, m: (obs[:, :3], m)),
            r"Broken.act .* shape \(1, 3\)",
        ),
        (Broken(start=lambda n, rng: np.zeros(3), act=print), r"Broken.start.* shape \(3,\)"),
        (Broken(start=lambda n, rng: 1 / 0, act=print), "Broken.start raised ZeroDivisionError"),
        (
            Broken(predict=lambda obs, state, starts: obs[:, :2]),
            "Broken.predict must return a pair",
        ),
        (
            type("Mute", (), {"reset": id, "__call__": lambda *_: None}),
            "Mute.reset raised TypeError",
        ),
        (type("Mute", (), {"__call__": lambda *_: None}), "Mute.__call__ must .* returned None"),
        (Broken(), "is not a policy"),
    ],
)
def test_a_broken_contract_names_the_method_and_what_it_returned(policy, message):
    with pytest.raises(InputError, match=message):
        rollout(SETUP, policy, 0, 2)


def test_a_saved_policy_with_history_is_the_same_in_a_plain_loop(command, results):
    flags = "--posts 1 --gust 4 --episodes 8 --demos 4 --seeds 1 --learners kernel --history 3"
    command("compare --out a", flags)
    (row,) = results("a")
    policy, arm = (
        load_policy(Path("a", row["policy"])),
        gymnasium.make("gaingym/Slalom-v0").unwrapped,
    )
    with pytest.raises(InputError, match=r"reset\(\)"):
        policy(np.zeros(9))

    def begin(_):
        policy.reset()
        return lambda obs: arm.to_action(policy(obs))

    assert float(row["success"]) == np.mean([won for _, won in plain_loop(begin, 8)])
    command("evaluate --episodes 8 --out b", Path("a", row["policy"]))
    for name in ("history", "val_loss", "steps_lost", "pull_back"):
        assert results("b")[0][name] == row[name]


@pytest.mark.gym_api
def test_a_model_in_memory_gets_its_statistics_and_a_forecast(make_sb3):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_sb3("gaingym/Slalom-v0", 2, 0, posts=1))
    model = PPO("MlpPolicy", env, n_steps=32, seed=0, device="cpu").learn(64)
    expected = plain_loop(
        lambda _: lambda o: model.predict(env.normalize_obs(o), deterministic=True)[0], 2, 0
    )
    actual = rollout(SETUP, model, 0, 2).frames
    np.testing.assert_allclose(
        actual, np.vstack([frames[:-1] for frames, _ in expected]), atol=1e-4
    )
    assert "memory" not in forecast(SETUP, model).reason
