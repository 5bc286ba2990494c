"""What a policy sees: the vector, the dict, and sensor noise."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gaingym import ENVIRONMENTS
from gaingym.envs.setup import Setup
from gaingym.learning import Job
from gaingym.measure.rollout import rollout


@pytest.mark.gym_api
@pytest.mark.parametrize("id", ENVIRONMENTS)
def test_the_dict_holds_the_numbers_of_the_vector(id):
    plain, named = gymnasium.make(id), gymnasium.make(id, observation="dict")
    check_env(named.unwrapped, skip_render_check=True)
    vector, parts = plain.reset(seed=1)[0], named.reset(seed=1)[0]
    joints = 8 if plain.unwrapped.core.task.uses_gripper else 2
    for _ in range(3):
        assert parts["agent_pos"].tolist() == vector[:joints].tolist()
        assert parts["environment_state"].tolist() == vector[joints:].tolist()
        vector = plain.step(plain.unwrapped.expert(vector))[0]
        parts = named.step(named.unwrapped.expert(parts))[0]


@pytest.mark.parametrize(
    "adapter", ["make_vector", pytest.param("make_sb3", marks=pytest.mark.gym_api)]
)
def test_batches_give_dicts_and_the_noise_of_single_environments(adapter, request):
    arguments = {"observation": "dict", "sensor_noise": 0.01, "steps": 2}
    batch = request.getfixturevalue(adapter)("gaingym/Track-v0", 3, **arguments)
    single = gymnasium.make("gaingym/Track-v0", **arguments)
    if adapter == "make_sb3":
        batch.seed(5)
    batch.reset(**({} if adapter == "make_sb3" else {"seed": 5}))
    single.reset(seed=7)
    for _ in range(2):
        stepped, wanted = batch.step(np.zeros((3, 2))), single.step(np.zeros(2))[0]
    last = stepped[3][2]["terminal_observation"] if adapter == "make_sb3" else None
    for key, value in wanted.items():
        np.testing.assert_array_equal(last[key] if last else stepped[0][key][2], value)


def test_sensor_noise_reaches_only_the_observed_positions():
    clean = rollout(Setup("slalom", {"posts": 1}), None, 0, 40)
    noisy = rollout(Setup("slalom", {"posts": 1, "sensor_noise": 0.05}), None, 0, 40)
    noise = noisy.frames - clean.frames
    assert noisy.success.all()
    assert not noise[:, 2:].any()
    assert noise[:, :2].std(axis=0) == pytest.approx(0.05, rel=0.06)
    assert abs(np.corrcoef(noise[1:, 0], noise[:-1, 0])[0, 1]) < 0.08


def test_labels_and_the_expert_read_the_true_state():
    clean, noisy = (Job(Setup("reach", {"sensor_noise": s})).demonstrations() for s in (0, 0.05))
    np.testing.assert_array_equal(noisy.commands, clean.commands)
    envs = [gymnasium.make("gaingym/Reach-v0", sensor_noise=s).unwrapped for s in (0, 0.05)]
    np.testing.assert_array_equal(*(env.expert(env.reset(seed=0)[0]) for env in envs))


def test_a_function_gets_the_dict_and_a_learner_the_vector(command, results):
    Path("keyed.py").write_text(
        "import gymnasium, gaingym\n"
        "arm = gymnasium.make('gaingym/Slalom-v0', posts=1, observation='dict').unwrapped\n"
        "def act(obs):\n    assert obs['agent_pos'].shape == (2,)\n    return arm.expert(obs)\n"
    )
    command("evaluate keyed:act --posts 1 --episodes 3 --observation dict --out a")
    assert results("a")[0]["success"] == "1"
    for form in ("state", "dict"):
        flags = "--posts 1 --episodes 3 --demos 2 --seeds 1 --learners kernel --observation"
        command("compare", flags, form, "--out", form)
    assert results("dict")[0]["val_loss"] == results("state")[0]["val_loss"]
