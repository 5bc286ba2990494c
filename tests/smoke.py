"""A little of everything, as a user would run it. scripts/smoke runs this on other versions.

It uses only the command and what the manual imports, and needs no torch.
"""

import csv
import json
import os
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym import data

COMMANDS = ("compare", "predict", "sweep", "evaluate", "record", "identify", "diagnose", "retarget")
STUDY = "learners = ['kernel']\nposts = 1\ndemos = 3\nepisodes = 8\nseeds = 1\n"


def run(*command, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def gaingym(words, **variables):
    return run(Path(sys.executable).with_name("gaingym"), *words.split(), **variables)


def results(folder):
    with open(Path(folder, "results.csv"), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name):
    assert name in gaingym("--help")
    assert "--json" in gaingym(f"{name} --help")


def test_compare_and_evaluate():
    flags = "--posts 1 --demos 3 --episodes 8 --seeds 1 --workers 1"
    gaingym(f"compare --learners expert kernel fourier {flags} --out run")
    assert [row["learner"] for row in results("run")] == ["expert", "kernel", "fourier"]
    assert float(results("run")[0]["success"]) > 0.7
    assert "<img" in Path("run/report.html").read_text("utf-8")
    policy = next(Path("run/policies").glob("kernel*.npz"))
    assert json.loads(gaingym(f"evaluate {policy} --episodes 8 --json"))["results"]


def test_sweep_on_dask():
    from distributed import LocalCluster

    Path("study.toml").write_text(STUDY + "[grid]\nkp = [50, 100]\nkd = [10, 20]\n")
    with LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0"
    ) as cluster:
        gaingym(f"sweep study.toml --scheduler {cluster.scheduler_address} --out run")
    assert len(results("run")) == 4
    assert Path("run/report.html").exists()


def test_predict():
    gaingym("predict --gains 50/40 100/20 --noise 0.01 --simulate 20 --out theory")
    assert json.loads(Path("theory/prediction.json").read_text("utf-8"))
    assert list(Path("theory").glob("*.png"))


def test_datasets():
    gaingym("record --posts 1 --episodes 5 --format minari --out soft-v0")
    gaingym("retarget soft-v0 --kp 200 --format lerobot --out stiff")
    gaingym("record --posts 1 --episodes 5 --gust 1 --format lerobot --out gusted")
    soft, stiff = data.read("soft-v0"), data.read("stiff")
    assert (len(soft), stiff.metadata.kp) == (5, (200, 200))
    np.testing.assert_allclose(stiff[0].positions[:20], soft[0].positions[:20], atol=0.01)
    gaingym("diagnose --demos soft-v0 --rollouts gusted --out why")
    assert Path("why/report.html").exists()
    program = "import minari; minari.load_dataset('soft-v0').recover_environment().reset()"
    run(sys.executable, "-c", program, MINARI_DATASETS_PATH=os.getcwd())


def test_identify():
    lag, hz = 0.2, 50
    targets = np.repeat(np.random.default_rng(0).normal(size=20), 25)
    positions = [0.0]
    for target in targets[:-1]:
        positions.append(target + (positions[-1] - target) * np.exp(-1 / hz / lag))
    rows = np.column_stack([np.arange(len(targets)) / hz, positions, targets])
    np.savetxt("log.csv", rows, delimiter=",", header="time,q,target", comments="")
    (joint,) = json.loads(gaingym("identify log.csv --out servos --json"))["joints"]
    assert joint["lag"] == pytest.approx(lag, rel=0.1)


@pytest.mark.parametrize("task", ["Slalom", "Track", "Reach", "Push"])
def test_vector_environment(task):
    env = gymnasium.make_vec(f"gaingym/{task}-v0", num_envs=3, gust=0.5)
    env.reset(seed=0)
    for _ in range(5):
        observations, rewards, *_ = env.step(np.zeros(env.action_space.shape, np.float32))
    assert observations in env.observation_space
    assert rewards.shape == (3,)
    env.close()


VIDEO = """
import gymnasium, gaingym
env = gymnasium.make("gaingym/Track-v0", steps=4, render_mode="rgb_array")
env = gymnasium.wrappers.RecordVideo(env, "videos")
env.reset(seed=0)
for _ in range(4):
    env.step(env.action_space.sample() / 100)
env.close()
"""


def test_videos():
    import imageio.v2 as imageio

    if sys.platform == "linux" and not (find_library("EGL") or find_library("OSMesa")):
        pytest.skip("no OpenGL back end")
    run(sys.executable, "-c", VIDEO)
    Path("still.py").write_text("def act(observation):\n    return [0.0, 0.0]\n")
    for clip in ("clip.gif", "clip.mp4"):
        flags = "--task reach --control-hz 2 --trained-control-hz 2 --episodes 2"
        flags += f" --video videos/{clip}"
        gaingym(f"evaluate still:act {flags}")
    clips = [path for path in Path("videos").iterdir() if path.suffix in (".gif", ".mp4")]
    assert [len(imageio.mimread(clip)) > 1 for clip in clips] == [True] * 3
