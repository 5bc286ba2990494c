"""record, retarget, identify and diagnose as a user runs them, and against compare."""

import json

import numpy as np
import pytest

from gaingym.cli import main
from gaingym.data import read

pytest.importorskip("pyarrow")

COURSE = ("--posts", 2)
LEROBOT = ("--format", "lerobot")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return command


def test_recordings_give_the_figures_of_compare(run, tmp_path):
    study = ("compare", "--learners", "kernel", "--seeds", 1, "--workers", 1, "--episodes", 20)
    row = run(*study, *COURSE, "--demos", 5, "--out", "study")["results"][0]
    policy = next(tmp_path.glob("study/policies/*.npz"))
    run("record", *COURSE, *LEROBOT, "--episodes", 5, "--out", "demos")
    runs = run("record", "--policy", policy, "--purpose", "runs", *LEROBOT, "--out", "runs")
    assert runs["success"]["value"] == row["success"]
    rollouts = run("diagnose", "--demos", "demos", "--rollouts", "runs", "--out", "page")[
        "rollouts"
    ]
    again = run(*study, "--dataset", "demos", "--out", "again")["results"][0]
    for name in ("beyond_one_bandwidth", "pull_back"):
        assert rollouts[name]["value"] == pytest.approx(row[name], rel=1e-9)
        assert again[name] == pytest.approx(row[name], rel=1e-9)
    assert "rollouts leave the data" in (tmp_path / "page/report.html").read_text(encoding="utf-8")


def test_action_noise_is_in_the_commands_and_not_in_the_labels(run):
    run("record", *COURSE, *LEROBOT, "--gust-kind", "action", "--gust", 0.01, "--out", "noisy")
    episodes = read("noisy")
    noise = episodes.stacked("commands") - episodes.stacked("labels")
    assert noise.std() == pytest.approx(0.01, rel=0.1)


def test_retarget_keeps_its_source_and_its_format(run, tmp_path):
    run("record", *COURSE, *LEROBOT, "--episodes", 3, "--out", "soft")
    assert "own folder" in run("retarget", "soft", "--out", "soft", "--overwrite", status=2)
    assert run("retarget", "soft", "--kp", 400, "--out", "stiff")["success"]["value"] == 1
    assert (read("soft").metadata.kp, read("stiff").metadata.kp) == ((100, 100), (400, 400))
    assert (tmp_path / "stiff/meta/info.json").is_file()


def test_identify_gives_the_promised_keys_and_keeps_an_earlier_report(run):
    targets = np.repeat(np.random.default_rng(0).normal(size=20), 15)
    positions = np.zeros(300)
    for t in range(299):  # a pure lag of 0.1 s at 50 Hz
        positions[t + 1] = targets[t] + np.exp(-0.2) * (positions[t] - targets[t])
    np.savez("log.npz", qpos=positions, qdes=targets)
    assert "--control-hz" in run("identify", "log.npz", status=2)
    words = ("identify", "log.npz", "--control-hz", 50, "--max-delay", 0.06, "--out", "page")
    (joint,) = run(*words)["joints"]
    assert (joint["name"], joint["delay"]) == ("qpos", 0)
    assert joint["lag"] == pytest.approx(0.1, rel=0.01)
    assert joint["amplification"] == pytest.approx(np.tanh(0.1), rel=0.01)
    assert joint["error_ratio"] < 0.01
    assert joint["natural_frequency"] is joint["damping_ratio"] is None
    assert "--overwrite" in run(*words, status=2)
