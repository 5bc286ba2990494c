"""The examples run to their end, on a few steps."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def script(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name))

    return script


@pytest.mark.parametrize(
    ("name", "steps"),
    [("ppo.py", 1), ("sac.py", 1100), pytest.param("gail.py", 4096, marks=pytest.mark.imitation)],
)
def test_an_example_trains_and_reports(name, steps, run, capsys):
    assert run(name, str(steps))["model"]._n_updates > 0
    assert re.search(r"Success in \d+ of 200 runs", capsys.readouterr().out)


@pytest.mark.gym_api
def test_the_short_example_saves_what_it_trained(run, monkeypatch):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda model, _: learn(model, 1))
    made = run("train.py")
    env = VecNormalize.load("vecnormalize.pkl", made["env"].venv)
    np.testing.assert_array_equal(env.obs_rms.mean, made["env"].obs_rms.mean)
    obs = env.reset()
    saved, trained = (
        m.predict(obs, deterministic=True)[0] for m in (PPO.load("ppo"), made["model"])
    )
    np.testing.assert_array_equal(saved, trained)
