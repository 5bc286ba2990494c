"""A learner's torch policy is saved, and opens without pickle and without its own code."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym.errors import InputError
from gaingym.learning import load_policy
from gaingym.policies.forms import Predictor, adapt
from gaingym.policies.torch_graph import traced

torch = pytest.importorskip("torch")
nn = torch.nn
SPAN = np.array([-2.0, 0.0]), np.array([2.0, 1.0])
OBS = np.random.default_rng(0).normal(size=(9, 4))
LEARNER = """
import torch

class Net(torch.nn.Module):
    def __init__(self, columns, frames):
        super().__init__()
        self.columns = torch.tensor(columns)
        self.inputs = torch.tensor(frames.observations[:, columns]).float()
        self.labels = torch.tensor(frames.commands).float()

    def forward(self, obs):
        gaps = (obs[:, None, self.columns] - self.inputs).square().sum(2)
        return (-gaps / 0.02**2).softmax(1) @ self.labels

def train(job, history=1):
    job.stack(history)
    return job.with_history(Net(job.columns, job.demonstrations()))
"""


class Chunks(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.TransformerEncoderLayer(2, 1, 8, batch_first=True)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, obs):
        return self.attend(self.norm(obs).reshape(obs.shape[0], 2, 2)).tanh()


class Sampler(nn.Module):
    def forward(self, obs):
        return obs[:, :2] + torch.randn_like(obs[:, :2])


class Branches(nn.Module):
    def forward(self, obs):
        return obs[:, :2] if obs.sum() > 0 else obs[:, 2:]


@pytest.mark.parametrize("history", [1, 2])
def test_a_learners_module_is_saved_and_scores_the_same_without_its_code(command, results, history):
    Path("soft.py").write_text(LEARNER)
    small = f"--posts 1 --demos 3 --episodes 20 --seeds 1 --workers 1 --history {history}"
    command("compare --learners soft:train", small, "--out a")
    (trained,) = results("a")
    Path("soft.py").unlink()
    sys.modules.pop("soft")
    np.load(file := Path("a", trained["policy"]), allow_pickle=False)["model.graph"]
    command("evaluate", file, "--episodes 20 --out b")
    (again,) = results("b")
    assert float(trained["success"]) > 0.5
    assert (again["success"], again["val_loss"]) == (trained["success"], trained["val_loss"])
    assert load_policy(file).batched


@pytest.mark.gym_api
def test_a_graph_gives_what_its_module_gives_in_evaluation_mode_for_any_batch():
    module = Chunks()
    graph = traced(module, SPAN, OBS)
    assert module.training
    for rows in (OBS, OBS[:1]):
        expected = module.eval()(torch.tensor(rows).float()).detach()
        np.testing.assert_allclose(graph(rows), expected, atol=1e-5)


def test_declared_actions_are_scaled_and_a_sampler_runs_one_episode_at_a_time():
    module = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    module.output = "actions"
    actions = module(torch.tensor(OBS).float()).detach().numpy()
    np.testing.assert_allclose(traced(module, SPAN, OBS)(OBS), actions * [2, 0.5] + [0, 0.5], 1e-5)
    sampler = traced(Sampler(), SPAN, OBS)
    assert not sampler.batched
    assert np.std(sampler(np.zeros((2000, 4)))) == pytest.approx(1, abs=0.1)


@pytest.mark.gym_api
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_stable_baselines_model_acts_as_its_predict_does(algorithm):
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    options = {"n_steps": 64} if algorithm == "PPO" else {"learning_starts": 60}
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0, **options).learn(64)
    span, obs = (np.array([-1.0]), np.array([5.0])), 5 * OBS[:, :3]
    expected = Predictor(model, span).act(obs, None)[0][:, 0]
    np.testing.assert_allclose(traced(model, span, obs)(obs), expected, atol=1e-5)


class Smooth(nn.Module):
    previous = 0.0

    def forward(self, obs):
        self.previous = (obs[:, :2] + self.previous) / 2
        return self.previous


class Centred(nn.Module):
    def forward(self, obs):
        return (obs - obs.mean(0))[:, :2]


@pytest.mark.parametrize(("module", "reason"), [(Smooth(), "memory"), (Centred(), "other rows")])
def test_a_module_is_never_replaced_by_a_graph_that_acts_otherwise(module, reason):
    with pytest.raises(InputError, match=reason):
        traced(module, SPAN, OBS)


def test_a_module_that_is_not_saved_still_runs():
    commands, _ = adapt(nn.Linear(4, 2), SPAN).act(OBS, None)
    assert commands.shape == (9, 2)


def test_what_a_graph_cannot_hold_is_refused_with_the_reason():
    with pytest.raises(InputError, match="cannot trace"):
        traced(Branches(), SPAN, OBS)
    remembers = Sampler()
    remembers.reset = lambda: None
    with pytest.raises(InputError, match="memory"):
        traced(remembers, SPAN, OBS)


@pytest.mark.parametrize(
    "name", ["from_file.default", "save.default", "__class__.__init__", "eval"]
)
def test_a_file_cannot_name_an_operator_that_does_more_than_compute(name):
    graph = traced(nn.Linear(4, 2), SPAN, OBS)
    content = json.loads(str(graph.graph))
    content["calls"][0][1] = name
    with pytest.raises(InputError, match="Core ATen"):
        replace(graph, graph=np.array(json.dumps(content)))(OBS)
