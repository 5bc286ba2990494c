"""Recurrent, stacked and dict policies run the episodes of a plain Stable-Baselines3 loop."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from sb3_contrib import ARS, TQC, TRPO, RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gaingym import sb3
from gaingym.envs.setup import Setup
from gaingym.errors import InputError, MissingDependencyError
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import load_policy, loading

SLALOM, SEED, EPISODES = "gaingym/Slalom-v0", stream(0, "runs"), 3
SETTINGS = {"posts": 1, "max_episode_steps": 15}
SETUP = Setup("slalom", SETTINGS)
CORE = SETUP.core()
NEW_GYMNASIUM = hasattr(wrappers, "FrameStackObservation")
FrameStack = wrappers.FrameStackObservation if NEW_GYMNASIUM else wrappers.FrameStack


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(size, **settings):
    return sb3.make_vec_env(SLALOM, size, **SETTINGS | settings)


def dicts(size):
    return batch(size, observation="dict")


def singles(size, wrap=lambda env: env, **settings):
    return DummyVecEnv([lambda: wrap(gymnasium.make(SLALOM, **SETTINGS | settings))] * size)


def stacked(size, **settings):
    return singles(size, lambda env: FrameStack(env, 3), **settings)


def flattened(size, **settings):
    return singles(size, lambda env: wrappers.FlattenObservation(FrameStack(env, 3)), **settings)


def train(algorithm, env, steps=24, callback=None):
    """Saves agent.zip, and any statistics. After 24 steps, no episode has just begun."""
    small = {"n_steps": steps, "batch_size": steps * env.num_envs}
    if algorithm in (SAC, TQC):
        small = {"buffer_size": 200, "learning_starts": 200}
    network = {"net_arch": [8]}
    name = "MultiInput" if isinstance(env.observation_space, gymnasium.spaces.Dict) else "Mlp"
    if algorithm is RecurrentPPO:
        network, name = network | {"lstm_hidden_size": 5, "n_lstm_layers": 2}, f"{name}Lstm"
    if algorithm in (PPO, RecurrentPPO):
        small["n_epochs"] = 1
    model = algorithm(f"{name}Policy", env, policy_kwargs=network, seed=0, device="cpu", **small)
    if hasattr(model.policy, "action_net"):
        # A new network barely acts, whatever it sees.
        model.policy.action_net.weight.data *= 60
    model.learn(steps * env.num_envs, callback).save("agent")
    if (normaliser := model.get_vec_normalize_env()) is not None:
        normaliser.save("agent.pkl")
    return model


def plain_loop(model, env):
    """The commands of each episode, in an environment of one simulation with the same wrappers."""
    trained = model.get_vec_normalize_env()
    if trained is not None and trained.norm_obs:
        normaliser = env if isinstance(env, VecNormalize) else env.venv
        normaliser.obs_rms, normaliser.training = trained.obs_rms, False
    env.seed(SEED)
    obs, state, starts, episodes = env.reset(), None, np.ones(1, bool), [[]]
    while len(episodes) <= EPISODES:
        actions, state = model.predict(obs, state, starts, deterministic=True)
        episodes[-1].append(CORE.to_command(actions)[0])
        obs, _, starts, _ = env.step(actions)
        if starts[0]:
            episodes.append([])
    return episodes[:-1]


def assert_runs_as(policy, expected, setup=SETUP):
    for count in (1, EPISODES):
        runs = rollout(setup, policy, SEED, count)
        assert runs.lengths.tolist() == [len(episode) for episode in expected[:count]]
        np.testing.assert_allclose(runs.commands[runs.live], np.vstack(expected[:count]), atol=2e-5)


def refusal(source="agent.zip", core=CORE, **options):
    with pytest.raises(InputError) as caught:
        load_policy(source, core, **options)
    return str(caught.value)


def normalise_then_stack(env, **options):
    return VecFrameStack(VecNormalize(env, **options), 3)


def stack_then_normalise(env):
    return VecNormalize(VecFrameStack(env, 3))


CASES = {
    "lstm": (RecurrentPPO, batch),
    "lstm, normalised": (RecurrentPPO, lambda n: VecNormalize(batch(n))),
    "lstm, stacked dict": (RecurrentPPO, lambda n: normalise_then_stack(dicts(n))),
    "stack": (PPO, lambda n: VecFrameStack(batch(n), 3)),
    "stack inside": (PPO, lambda n: stack_then_normalise(singles(n))),
    "stack inside, off-policy": (SAC, lambda n: stack_then_normalise(batch(n))),
    "stack outside": (PPO, lambda n: normalise_then_stack(singles(n))),
    "stack outside, raw": (PPO, lambda n: normalise_then_stack(singles(n), norm_obs=False)),
    "stacked dict": (PPO, lambda n: stack_then_normalise(dicts(n))),
    "gymnasium": (PPO, stacked),
    "gymnasium, normalised": (SAC, lambda n: VecNormalize(stacked(n))),
    "gymnasium, flattened": (PPO, lambda n: VecNormalize(flattened(n))),
}
PADDING = {"stack inside": "zeros"} | {case: "first" for case in CASES if "gymnasium" in case}
MEMORYLESS = {
    "dict": (PPO, dicts),
    "dict, normalised": (SAC, lambda n: VecNormalize(singles(n, observation="dict"))),
    "one key": (PPO, lambda n: VecNormalize(dicts(n), norm_obs_keys=["environment_state"])),
    "tqc": (TQC, batch),
    "trpo": (TRPO, lambda n: VecNormalize(batch(n))),
}


@pytest.mark.gym_api
@pytest.mark.parametrize("case", CASES | MEMORYLESS)
def test_a_zip_runs_as_in_a_plain_loop_whichever_observation_is_presented(case):
    algorithm, make = (CASES | MEMORYLESS)[case]
    expected = plain_loop(train(algorithm, make(2)), make(1))
    policy = load_policy("agent.zip", CORE, frame_padding=PADDING.get(case))
    assert_runs_as(policy, expected)
    assert_runs_as(policy, expected, SETUP.changed(observation="dict"))
    assert policy.actor.batches
    assert policy.actor.has_memory == (case in CASES)
    assert loading.read_spec("agent.zip").settings["kp"] == [100, 100]
    if Path("agent.pkl").exists() and "raw" not in case:
        Path("agent.pkl").unlink()
        assert "needs its statistics" in refusal()
        assert "needs its statistics" in refusal(vec_normalize="off")


@pytest.mark.gym_api
@pytest.mark.parametrize(
    ("make", "padding", "other"),
    [(lambda n: VecFrameStack(singles(n), 3), "zeros", "first"), (flattened, "first", "zeros")],
)
def test_a_flat_stack_runs_only_if_its_padding_is_named(make, padding, other):
    expected = plain_loop(train(PPO, make(1)), make(1))
    assert "say what filled the stack" in refusal()
    assert_runs_as(load_policy("agent.zip", CORE, frame_padding=padding), expected)
    with pytest.raises(AssertionError):
        assert_runs_as(load_policy("agent.zip", CORE, frame_padding=other), expected)


# Not `gym_api`: Gymnasium 0.29 has one padding and no dict stacks.
def test_gymnasiums_zero_padding_and_dict_stacks():
    def make(size):
        return singles(size, lambda e: FrameStack(e, 3, padding_type="zero"), observation="dict")

    expected = plain_loop(train(PPO, make(1)), make(1))
    assert_runs_as(load_policy("agent.zip", CORE, frame_padding="zeros"), expected)


@pytest.mark.gym_api
def test_a_wider_observation_is_not_taken_for_a_stack():
    wide = {"posts": 1, "observe_gains": True}
    frames = CORE.observer.width
    train(PPO, VecFrameStack(batch(2, **wide), frames))
    assert "Give the task, the arm" in refusal()
    train(PPO, VecFrameStack(VecNormalize(batch(2, **wide)), frames))
    assert "Give the task, the arm" in refusal()
    env = batch(2)
    train(PPO, env)
    assert "does not stack frames" in refusal(frame_padding="zeros")
    # The environment's own space shows that nothing was stacked, whatever its width.
    narrow = SETUP.core()
    narrow.observer.width = frames // 3
    assert "Give the task, the arm" in refusal(core=narrow, frame_padding="zeros")


@pytest.mark.gym_api
@pytest.mark.parametrize("wrap", [normalise_then_stack, stack_then_normalise])
def test_a_stacks_checkpoint_gets_its_own_statistics(wrap):
    train(PPO, wrap(dicts(4)), callback=CheckpointCallback(8, "a", save_vecnormalize=True))
    assert "vecnormalize_32_steps" in load_policy("a/rl_model_32_steps.zip", CORE).notes[0]
    other = stack_then_normalise if wrap is normalise_then_stack else normalise_then_stack
    train(PPO, other(dicts(4)))
    assert "of shape" in refusal("a/rl_model_96_steps.zip", vec_normalize="agent.pkl")


def test_a_stack_takes_in_the_frames_on_which_it_is_not_asked():
    model = train(PPO, VecFrameStack(batch(2), 3))
    runs = rollout(
        SETUP.changed(latency=0.05, inference="async-stale"),
        load_policy("agent.zip", CORE),
        SEED,
        2,
    )
    # Queried at steps 0, 2 and 4, and each action runs a step later.
    actions = model.predict(runs.observations[:, 2:5].reshape(2, -1), deterministic=True)[0]
    np.testing.assert_allclose(runs.commands[:, 5], CORE.to_command(actions), atol=1e-6)


@pytest.mark.gym_api
def test_other_files_of_sb3_contrib():
    model = train(TQC, dicts(2))
    model.policy.save("policy.pth")
    assert_runs_as(load_policy("policy.pth", CORE), plain_loop(model, dicts(1)))
    env = VecNormalize(batch(1))
    model = ARS("MlpPolicy", env, n_delta=2, zero_policy=False, seed=0, device="cpu").learn(50)
    model.save("search")
    env.save("search.pkl")
    expected = plain_loop(model, VecNormalize(batch(1)))
    assert_runs_as(load_policy("search.zip", CORE, "search.pkl"), expected)
    train(RecurrentPPO, batch(2)).policy.save("policy.pth")
    assert "Save the model" in refusal("policy.pth")


def test_a_missing_sb3_contrib_is_named(monkeypatch):
    train(TQC, batch(2))
    monkeypatch.setitem(sys.modules, "sb3_contrib.tqc.policies", None)
    with pytest.raises(MissingDependencyError, match="pip install 'sb3-contrib=="):
        load_policy("agent.zip", CORE)


@pytest.mark.gym_api
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_a_model_in_memory_runs_as_in_a_plain_loop(algorithm):
    model = train(algorithm, batch(2))
    expected = plain_loop(model, batch(1))
    assert_runs_as(model, expected)

    class Own:
        def predict(self, obs, state, episode_start):
            return model.predict(obs, state, episode_start, deterministic=True)

    assert_runs_as(Own, expected)


def test_evaluate_and_record_run_a_recurrent_dict_zip(command):
    train(RecurrentPPO, VecNormalize(dicts(2)))
    for flags in ("--out a", "--out b --observation dict"):
        command(f"evaluate agent.zip --posts 1 --episodes 2 {flags}")
    command("record --out data --policy agent.zip --posts 1 --episodes 2")
