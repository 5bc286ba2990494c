"""Files of Stable-Baselines3 and `imitation` act as they do in those libraries, or are refused."""

import base64
import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import RescaleAction
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gaingym import data, sb3
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.rollout import rollout
from gaingym.policies import load_policy, loading

pytestmark = pytest.mark.gym_api

SLALOM = "gaingym/Slalom-v0"
SETUP = Setup("slalom", {"posts": 1})
CORE, OBS = SETUP.core(), rollout(SETUP, None, 0, 1).frames
UNIT = Box(-1.0, 1.0, (2,))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(size=4, **settings):
    return sb3.make_vec_env(SLALOM, size, posts=1, **settings)


def make(algorithm, env, seed=0, policy_kwargs=None, **more):
    small = {
        PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 2},
        A2C: {"n_steps": 16},
    }.get(algorithm, {"buffer_size": 500, "batch_size": 8, "train_freq": 8})
    network = {"net_arch": [8], **(policy_kwargs or {})}
    return algorithm(
        "MlpPolicy", env, policy_kwargs=network, seed=seed, device="cpu", **small, **more
    )


def train(algorithm, name, steps=128, seed=0, callback=None, **wrapper):
    """Trains through VecNormalize, and saves NAME.zip and NAME.pkl."""
    env = VecNormalize(batch(), **wrapper)
    model = make(algorithm, env, seed).learn(steps, callback)
    model.save(f"{name}.zip")
    env.save(f"{name}.pkl")
    return model, env


def assert_acts_as(source, model, env=None, named=None):
    obs = OBS if env is None else env.normalize_obs(OBS)
    policy = load_policy(source, CORE, named)
    expected = CORE.to_command(model.predict(obs, deterministic=True)[0])
    np.testing.assert_allclose(policy(OBS), expected, atol=1e-6)
    return " ".join(getattr(policy, "notes", ()))


def refusal(source, named=None):
    with pytest.raises(InputError) as caught:
        load_policy(source, CORE, named)(OBS)
    return str(caught.value)


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG])
def test_a_plain_zip_needs_no_statistics_and_takes_no_others(algorithm):
    model = make(algorithm, batch()).learn(128)
    model.save("plain")
    assert_acts_as("plain.zip", model)
    train(PPO, "vecnormalize")
    assert_acts_as("plain.zip", model)
    assert "trained on raw observations" in refusal("plain.zip", "vecnormalize.pkl")


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_normalised_rewards_alone_need_no_statistics(algorithm):
    model, _ = train(algorithm, "agent", norm_obs=False)
    assert_acts_as("agent.zip", model, named="agent.pkl")
    train(algorithm, "other")
    Path("other.pkl").replace("agent.pkl")
    assert_acts_as("agent.zip", model)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_its_own_statistics_are_chosen_and_those_of_other_trainings_refused(algorithm):
    model, env = train(algorithm, "agent")
    Path("agent.pkl").rename("first.pkl")
    train(algorithm, "vecnormalize", seed=10)
    assert "first.pkl" in assert_acts_as("agent.zip", model, env)
    assert "another run" in refusal("agent.zip", "vecnormalize.pkl")
    model.learn(128)
    env.save("first.pkl")
    assert "Nothing confirms first.pkl" in refusal("agent.zip")
    assert "unconfirmed" in load_policy("agent.zip", CORE, "first.pkl").notes[0]
    assert "needs its statistics" in refusal("agent.zip", "off")


@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3])
def test_each_checkpoint_gets_the_statistics_saved_with_it(algorithm):
    model, _ = train(algorithm, "end", 192, 0, CheckpointCallback(24, "a", save_vecnormalize=True))
    # A second call counts its steps from 0, and the statistics go on counting.
    model.learn(128, CheckpointCallback(24, "c", save_vecnormalize=True))
    for folder, steps in (("a", 96), ("a", 192), ("c", 96)):
        path = f"{folder}/rl_model_{steps}_steps.zip"
        paired = f"rl_model_vecnormalize_{steps}_steps.pkl"
        env = VecNormalize.load(f"{folder}/{paired}", batch())
        assert paired in assert_acts_as(path, algorithm.load(path, device="cpu"), env)
    late = "a/rl_model_192_steps.zip"
    assert "earlier checkpoint" in refusal(late, "a/rl_model_vecnormalize_96_steps.pkl")


def test_a_best_model_needs_the_statistics_of_its_moment():
    class SaveStatistics(BaseCallback):
        def _on_step(self):
            self.model.get_vec_normalize_env().save("Slalom/vecnormalize.pkl")
            return True

    Path("Slalom").mkdir()
    trial = VecNormalize(batch(1), training=False)
    best = EvalCallback(
        trial, SaveStatistics(), n_eval_episodes=1, eval_freq=30, best_model_save_path="."
    )
    train(PPO, "end", 192, callback=best)
    env = VecNormalize.load("Slalom/vecnormalize.pkl", batch())
    assert "Slalom" in assert_acts_as("best_model", PPO.load("best_model", device="cpu"), env)
    shutil.copy("end.pkl", "Slalom/vecnormalize.pkl")
    assert "--vec-normalize FILE" in refusal("best_model")


def test_statistics_that_cannot_be_confirmed_must_be_named():
    model, env = train(PPO, "agent")
    env.reset()
    env.save("agent.pkl")
    assert "Nothing confirms agent.pkl" in refusal("agent.zip")
    assert "unconfirmed" in assert_acts_as("agent.zip", model, env, "agent.pkl")


def test_off_policy_zips_that_were_loaded_and_saved_again():
    plain = make(SAC, batch(), seed=10).learn(128)
    plain.save("plain")
    SAC.load("plain", batch(), device="cpu").save("plain")
    model, env = train(SAC, "agent")
    SAC.load("agent", env, device="cpu").save("again")
    assert "agent.pkl" in assert_acts_as("again.zip", model, env)
    Path("agent.pkl").unlink()
    assert "--vec-normalize off" in refusal("plain.zip")
    assert_acts_as("plain.zip", plain, named="off")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_looking_at_a_pickle_runs_nothing():
    model, env = train(PPO, "agent")
    Path("agent.pkl").unlink()
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(Trap()))
    refusal("agent.zip")
    assert not Path("sprung").exists()
    assert "does not hold VecNormalize statistics" in refusal("agent.zip", "vecnormalize.pkl")
    env.extra = Trap()
    env.save("vecnormalize.pkl")
    assert_acts_as("agent.zip", model, env)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["shared.npz", "model.safetensors", "policy.json"])
def test_a_pickle_under_the_name_of_a_safe_format_is_not_run(name, command):
    with open(name, "wb") as file:
        torch.save(Trap(), file)
    command("record --posts 1 --episodes 2 --out demos")
    for words in ("evaluate", "record --out data --policy", "rehearse --dataset demos"):
        refused = command(words, name, status=2)
        assert "not a gaingym policy" in refused.err
        assert "opened only if its name ends in .zip" in refused.err
    assert not Path("sprung").exists()


def test_a_zip_that_gaingym_exported_is_opened_without_its_pickles():
    exported = next((Path(__file__).parents[1] / "released/0.2.0/run/policies").glob("*.zip"))
    trap = {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}
    with zipfile.ZipFile(exported) as whole, zipfile.ZipFile("policy.zip", "w") as archive:
        for name in whole.namelist():
            content = json.dumps({"observation_space": trap})
            archive.writestr(name, content if name == "data" else whole.read(name))
    expected = load_policy(exported.with_suffix(".npz"))(OBS)
    np.testing.assert_allclose(load_policy("policy.zip")(OBS), expected, atol=1e-6)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("form", ["numpy 1", "protocol 5"])
def test_statistics_of_other_numpy_and_python_versions_are_read(form):
    model, env = train(PPO, "agent")
    if form == "numpy 1":
        # Protocol 3 writes names as lines, so one can be changed without breaking a length.
        content = pickle.dumps(env, 3).replace(b"numpy._core", b"numpy.core")
    else:
        content = pickle.dumps(env, 5)
    Path("agent.pkl").write_bytes(content)
    assert "agent.pkl" in assert_acts_as("agent.zip", model, env)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (PPO, {}),
        (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (SAC, {"use_sde": True}),
        (TD3, {"policy_kwargs": {"activation_fn": torch.nn.ELU, "n_critics": 3}}),
    ],
)
def test_actions_are_mapped_from_the_policys_own_space(algorithm, settings):
    low, high = np.array([0, -5], np.float32), np.array([1, 3], np.float32)
    env = RescaleAction(gymnasium.make(SLALOM, posts=1), low, high)
    model = make(algorithm, env, **settings).learn(16)
    model.save("agent")
    model.policy.save("policy.pth")
    sent = [env.action(action) for action in model.predict(OBS, deterministic=True)[0]]
    for source in ("agent.zip", "policy.pth"):
        commands = load_policy(source, CORE)(OBS)
        np.testing.assert_allclose(commands, CORE.to_command(np.array(sent)), atol=1e-6)


def test_unbounded_actions_are_clipped_and_other_spaces_refused():
    def saved(observations, actions, kind=ActorCriticPolicy):
        policy = kind(observations, actions, lambda _: 0.0, net_arch=[8])
        policy.action_net.weight.data *= 300
        torch.save(policy, "policy.pt")
        return policy

    vector = batch().observation_space
    assert "clipped" in assert_acts_as("policy.pt", saved(vector, Box(-np.inf, np.inf, (2,))))
    saved(vector, Box(0.0, np.inf, (2,)))
    assert "no range" in refusal("policy.pt")
    saved(vector, Discrete(3))
    assert "Discrete(3)" in refusal("policy.pt")
    saved(Dict(state=vector), UNIT, MultiInputActorCriticPolicy)
    assert "Dict observation" in refusal("policy.pt")
    policy = saved(vector, UNIT)
    policy.memory = torch.nn.GRU(2, 2)
    torch.save(policy, "policy.pt")
    assert "recurrent" in refusal("policy.pt")


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_a_zip_of_another_observation_space_is_refused(algorithm):
    def single(bound):
        env = gymnasium.ObservationWrapper(gymnasium.make(SLALOM, posts=1))
        env.observation_space = Box(-bound, bound, OBS.shape[1:], np.float32)
        env.observation = np.float32
        return env

    model = make(algorithm, single(np.inf)).learn(16)
    model.save("agent")
    assert "another observation space" in refusal("agent.zip")
    assert_acts_as("agent.zip", model, named="off")
    # Single precision alone changes nothing, but hides the plainest sign of VecNormalize.
    ours = batch().observation_space.high[0]
    model = make(algorithm, single(ours)).learn(16)
    model.save("plain")
    assert assert_acts_as("plain.zip", model, named="off" if algorithm is SAC else None) == ""
    env = VecNormalize(DummyVecEnv([lambda: single(ours)]))
    model = make(algorithm, env).learn(16)
    model.save("normalised")
    assert "--vec-normalize" in refusal("normalised.zip")
    env.save("normalised.pkl")
    assert_acts_as("normalised.zip", model, env)


class Features(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.linear = torch.nn.Linear(space.shape[0], 4)

    def forward(self, obs):
        return self.linear(obs)


@pytest.mark.parametrize("shared", [True, False])
def test_a_saved_policy_keeps_the_actors_own_features(shared):
    network = {"features_extractor_class": Features, "share_features_extractor": shared}
    model = make(PPO, batch(), policy_kwargs=network)
    model.policy.save("policy.pth")
    assert_acts_as("policy.pth", model)


def test_damaged_and_foreign_files_get_a_message(command):
    model = make(PPO, batch())
    torch.save(model.policy.state_dict(), "weights.pt")
    assert "holds no Stable-Baselines3 policy" in command("evaluate weights.pt", status=2).err
    model.save("agent")
    for broken in ("data", "policy.pth"):
        with zipfile.ZipFile("agent.zip") as whole, zipfile.ZipFile("broken.zip", "w") as archive:
            for name in whole.namelist():
                archive.writestr(name, whole.read(name)[: 99 if name == broken else None])
        command("evaluate broken.zip", status=2)
    Path("mine.py").write_text("act = abs")
    assert "Leave out" in command("evaluate mine:act --vec-normalize any.pkl", status=2).err
    command("evaluate agent.zip --episodes 2 --vec-normalize off")


def test_a_policys_file_tells_the_controller_that_it_was_trained_under():
    controller = {"control_hz": 50, "delay": 0.04, "action_mode": "velocity"}
    env = gymnasium.make(SLALOM, kp=400, **controller)
    model = make(SAC, RescaleAction(env, np.float32(0), 1))
    env.unwrapped.set_gains(kp=25, kd=[30, 40])
    model.save("agent")
    model.policy.save("policy.pth")
    torch.save(model.policy, "policy.pt")
    for source in ("agent", "policy.pth", "policy.pt"):
        spec = loading.read_spec(source)
        assert spec.settings.items() >= (controller | {"kp": [25, 25], "kd": [30, 40]}).items()
        np.testing.assert_allclose(spec.action_range, env.unwrapped.to_command([[-1, -1], [1, 1]]))
    torch.save(ActorCriticPolicy(UNIT, UNIT, lambda _: 0.0), "policy.pt")
    assert loading.read_spec("policy.pt").settings == {}


def test_a_zip_sends_the_same_commands_under_any_gains_or_else_is_refused(command):
    record = "record --policy agent.zip --posts 1 --episodes 1 --overwrite --out d"
    model = make(PPO, env := batch(kp=25, kd=40))
    model.save("agent")
    expected = env.to_command(model.predict(OBS[0], deterministic=True)[0])
    for flags in ("", "--kp 400 --kd 20", "--servo sts3215", "--control-hz 50 --delay 0.1"):
        command(record, flags)
        np.testing.assert_allclose(data.read("d")[0].commands[0], expected, rtol=0.05)
    make(PPO, batch(2, kp=[[25], [400]])).save("agent")
    assert "Add --trained-kp" in command(record, "--kp 50", status=2).err


def test_the_expert_is_a_policy_for_one_environment_or_many():
    singles = [gymnasium.make(SLALOM, posts=1, kp=kp) for kp in (25, 400)]
    expected = np.array([env.unwrapped.expert(OBS[9]) for env in singles])
    np.testing.assert_array_equal(sb3.ExpertPolicy(singles[0]).predict(OBS[9])[0], expected[0])
    bare = [lambda env=env: env.unwrapped for env in singles]
    for many in (DummyVecEnv(bare), batch(2, kp=[[25], [400]])):
        np.testing.assert_allclose(sb3.ExpertPolicy(many).predict(OBS[[9, 9]])[0], expected, 1e-5)
    for wrapped in (VecNormalize(batch()), RescaleAction(singles[0], np.float32(0), 1)):
        with pytest.raises(InputError, match=type(wrapped).__name__):
            sb3.ExpertPolicy(wrapped)


@pytest.mark.imitation
def test_the_manuals_imitation_example_saves_a_policy_that_loads(command):
    from imitation.policies import serialize

    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    manual = "".join(page.read_text("utf-8") for page in pages)
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (example,) = [block for block in blocks if "SimpleDAggerTrainer" in block]
    names = {}
    exec(example, names)
    model, env = train(PPO, "vecnormalize")
    assert_acts_as("dagger.pt", names["trainer"].policy)
    command("evaluate dagger.pt --posts 1 --episodes 2")
    serialize.save_stable_model(Path("folder"), model)
    env.save("folder/statistics.pkl")
    assert_acts_as("folder", model, env)
