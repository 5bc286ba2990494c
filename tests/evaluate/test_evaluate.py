"""Saved policies, and `gaingym evaluate` on policies from anywhere."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.files import pack
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import TrainedPolicy, load_policy
from gaingym.sb3 import make_vec_env
from gaingym_baselines.network import NetworkModel

SMALL = "--posts 1 --gust 3 --episodes 30 --seeds 1"
SETUP = Setup("slalom", {"posts": 1, "gust": 3.0})


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    model = NetworkModel(np.array([9, 4, 2]), rng.normal(0, 0.1, 50), np.array([1, 2]))
    return TrainedPolicy(model, np.array([-1.0, -2]), np.array([1.0, 3]), {"posts": 1})


@pytest.mark.parametrize("learner", ["kernel", "fourier"])
def test_a_saved_policy_measures_as_it_did_in_compare(command, results, learner):
    command("compare --out a --learners", learner, SMALL)
    (before,) = results("a")
    command("evaluate --episodes 30 --out b", Path("a", before["policy"]))
    (after,) = results("b")
    for name in ("success", "steps_lost", "pull_back", "val_loss", "labels", "forecast_success"):
        assert after[name] == before[name] != ""


def test_commands_keep_their_meaning_under_other_gains(command, results):
    command("compare --out a --learners kernel", SMALL)
    path = Path("a", results("a")[0]["policy"])
    command("evaluate --kp 400 --episodes 30 --out b", path)
    runs = rollout(SETUP.changed(kp=400), load_policy(path), stream(0, "runs"), 30)
    (row,) = results("b")
    assert (row["kp"], float(row["success"])) == ("400", pytest.approx(runs.success.mean()))
    # Four times the stiffness on the same offsets is about four times the speed.
    assert np.median(runs.lengths) < 20
    for verb in ("evaluate", "record --out c --policy"):
        refused = command(verb, path, "--action-mode absolute", status=2)
        assert "action_mode = 'delta'" in refused.err


def test_a_function_is_measured_and_what_needs_data_is_missing(command, results):
    Path("mine_expert.py").write_text(
        "import gymnasium, gaingym\n"
        "act = gymnasium.make('gaingym/Slalom-v0', posts=1).unwrapped.expert\n"
    )
    command("evaluate mine_expert:act --posts 1 --episodes 10 --out b")
    (row,) = results("b")
    assert (row["success"], row["pull_back"], row["labels"]) == ("1", "", "")
    assert float(row["copy_error_own"]) < 1e-5
    assert "no known training frames" in row["missing"]


@pytest.mark.gym_api
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_a_zip_acts_as_stable_baselines_does_with_its_statistics(algorithm, tmp_path, command):
    env = VecNormalize(make_vec_env("gaingym/Slalom-v0", 2, posts=1))
    small = {"n_steps": 32} if algorithm is PPO else {"buffer_size": 100}
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **small).learn(64)
    model.save(tmp_path / "agent")
    assert "--vec-normalize" in command("evaluate agent.zip", status=2).err
    env.save(tmp_path / "vecnormalize.pkl")
    core, obs = SETUP.core(), rollout(SETUP, None, 0, 1).frames
    expected = core.to_command(model.predict(env.normalize_obs(obs), deterministic=True)[0])
    np.testing.assert_allclose(load_policy(tmp_path / "agent", core)(obs), expected, atol=1e-6)
    command("evaluate agent.zip --posts 1 --episodes 3")


@pytest.mark.gym_api
@pytest.mark.parametrize("stack", ["imitation", "current"])
def test_an_exported_network_is_a_ppo_zip_on_both_stacks(network, tmp_path, stack):
    python = Path(__file__).parents[2] / f".venv-{stack}/bin/python"
    if not python.exists():
        pytest.skip(f"scripts/test has not made .venv-{stack}")
    path = tmp_path / "clone.zip"
    path.write_bytes(network.model.export(network))
    obs, weights = np.linspace(-1, 1, 9), network.model.parameters
    hidden = np.tanh(weights[:36].reshape(4, 9) @ obs + weights[36:40])
    command = weights[40:48].reshape(2, 4) @ hidden + weights[48:]
    np.testing.assert_allclose(load_policy(path)(obs), command, atol=1e-6)
    script = (
        "import sys, gymnasium, numpy as np; from stable_baselines3 import PPO\n"
        "model = PPO.load(sys.argv[1], gymnasium.make('gaingym:gaingym/Slalom-v0'))\n"
        "print(*model.predict(np.linspace(-1, 1, 9), deterministic=True)[0])"
    )
    printed = subprocess.check_output([python, "-c", script, path], text=True)
    expected = 2 * (command - [-1, -2]) / [2, 5] - 1
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-6)


def test_a_policy_file_loads_without_pickle_or_torch(network, tmp_path):
    network.save(tmp_path / "p.npz")
    with np.load(tmp_path / "p.npz", allow_pickle=False) as archive:
        assert all(array.dtype != object for array in archive.values())
    script = (
        "import sys, numpy as np; from gaingym.learning import load_policy\n"
        "print(*load_policy('p.npz')(np.ones(9))); assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    np.testing.assert_allclose(np.array(printed.split(), float), network(np.ones(9)))


def test_damaged_and_newer_files_are_refused(network):
    with pytest.raises(InputError, match="damaged"):
        TrainedPolicy.load(network.to_bytes()[:-40])
    with pytest.raises(InputError, match="version 3"):
        TrainedPolicy.load(pack("gaingym policy", 3, {}, {}))


def test_a_video_shows_the_episode(network, tmp_path):
    import imageio.v3 as imageio

    network.save(tmp_path / "p.npz")
    words = ["-m", "gaingym", "evaluate", "p.npz", "--episodes", "2", "--control-hz", "5"]
    words += ["--video", "run.mp4"]
    done = subprocess.run(
        [sys.executable, *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    frames = np.array(list(imageio.imiter(tmp_path / "run.mp4")), float)
    assert frames.shape[1:] == (480, 640, 3)
    assert np.abs(frames[-1] - frames[0]).mean() > 0.2
