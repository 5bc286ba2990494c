"""A study measures the settings, files and episodes that were asked for."""

import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from gaingym import data
from gaingym.learning import load_policy

pytestmark = pytest.mark.usefixtures("undrawn")

SMALL = "--episodes 10 --seeds 1 --workers 1 --learners kernel"
STUDY = 'posts = 1\nepisodes = 5\ndemos = 2\nseeds = 1\nconfirm = 0\nlearners = ["kernel"]\n'
PLANAR = (files("gaingym_assets") / "arms/planar2.xml").read_text()


def column(rows, name):
    return [float(row[name]) for row in rows]


@pytest.mark.parametrize("purpose", ["", "--purpose runs", "--purpose held-out"])
def test_a_clone_is_never_measured_on_its_own_episodes(command, results, purpose):
    reach = "--task reach --arm spatial7"
    Path("seven.py").write_text(
        "import gymnasium, gaingym\n"
        "act = gymnasium.make('gaingym/Reach-v0', arm='spatial7').unwrapped.expert\n"
    )
    command("record --out d --policy seven:act --episodes 20", reach, purpose)
    command("compare --dataset d --out a", SMALL)
    (row,) = results("a")
    command("evaluate --episodes 10 --out b", Path("a", row["policy"]))
    # Twenty goals say little of new ones. On its own, it succeeds every time and copies to 20 %.
    for result in (row, *results("b")):
        assert float(result["success"]) <= 0.3
        assert float(result["copy_error_held_out"]) > 0.4


def test_a_policys_recording_holds_no_episode_that_evaluate_runs(command):
    Path("still.py").write_text("act = lambda obs: [0, 0]")
    for out, purpose in (("a", ""), ("b", "--purpose runs")):
        command("record --task reach --policy still:act --episodes 3 --out", out, purpose)
    starts = [{tuple(episode.observations[0]) for episode in data.read(out)} for out in "ab"]
    assert len(starts[0] | starts[1]) == 6


@pytest.mark.parametrize("change", ["--kp 25 --kd 40", "--delay 0.1", "--arm heavy.xml"])
def test_a_dataset_is_retargeted_to_the_setting(command, results, change):
    Path("heavy.xml").write_text(PLANAR.replace('armature="0.5"', 'armature="2" damping="15"'))
    command("record --out d --posts 1 --episodes 5")
    done = command("compare --dataset d --out a", SMALL, change)
    assert "retargeted" in done.err
    assert "retargeted" in Path("a/report.html").read_text()
    command("retarget d --out e", change)
    again = command("compare --dataset e --out b", SMALL, change)
    assert "retargeted" not in again.err
    for name in ("success", "val_loss"):
        assert column(results("a"), name) == pytest.approx(column(results("b"), name), rel=1e-3)
    assert float(results("a")[0]["success"]) >= 0.7


def test_a_dataset_brings_its_reference_and_no_frozen_frames(command, results):
    np.save("r.npy", np.linspace([0.5, 1.5], [1.0, 2.0], 31))
    command("record --out d --task track --reference r.npy --episodes 2")
    Path("r.npy").unlink()
    command("compare --dataset d --out a", SMALL)
    assert (results("a")[0]["steps_allowed"], results("a")[0]["success"]) == ("30", "1")
    for out, flag in (("plain", ""), ("fixed", "--fixed-horizon")):
        command("record --posts 1 --episodes 3 --out", out, flag)
        command("compare", SMALL, "--dataset", out, "--out", f"{out}-run")
    assert results("fixed-run")[0]["labels"] == results("plain-run")[0]["labels"]


def test_a_sweep_over_rates_keeps_the_motion(command, results):
    np.save("r.npy", np.linspace([0.5, 1.5], [1.0, 2.0], 41))
    study = STUDY.replace("posts = 1", 'task = "track"\nreference = "r.npy"')
    Path("s.toml").write_text(study + "[grid]\ncontrol_hz = [10, 20, 50]\n")
    assert "reference_hz" in command("sweep s.toml --out a --workers 1").err
    assert column(results("a"), "steps_allowed") == [20, 40, 100]
    Path("t.toml").write_text(study + "control_hz = 40\n")
    command("sweep t.toml --out b --set control_hz=10")
    assert column(results("b"), "steps_allowed") == [10]
    command("compare --task track --reference r.npy --control-hz 40 --out c", SMALL)
    command("evaluate --control-hz 10 --episodes 2 --out d", Path("c", results("c")[0]["policy"]))
    assert column(results("c") + results("d"), "steps_allowed") == [40, 10]


def test_the_usual_gust_follows_the_arm_and_not_the_gains(command, results):
    light = PLANAR.replace('"0.5"/>', '"0.05"/>').replace('armature="0.5"', 'armature="0.05"')
    light = light.replace('mass="1.0"', 'mass="0.1"').replace('mass="0.6"', 'mass="0.06"')
    Path("light.xml").write_text(light.replace('kp="100" kv="20"', 'kp="10" kv="2"'))
    flags = "compare --posts 1 --episodes 20 --seeds 1 --learners expert"
    for out, more in enumerate(["", "--arm light.xml", "--arm light.xml --kp 90 --gust-kind wind"]):
        command(flags, more, f"--out {out}")
    rows = [results(out)[0] for out in "012"]
    assert column(rows, "gust") == [1.5, 0.15, 0.3]
    # A tenth of the mass, gains and gust is the same motion.
    assert float(rows[1]["peak_torque"]) == pytest.approx(float(rows[0]["peak_torque"]) / 10)


def test_repeated_flags_add_up(command, results):
    flags = "--set gust=0.2 --set posts=2 --learners expert --set kernel.width=2 --out a"
    done = command("compare", SMALL, flags)
    settings = [(row["learner"], row["gust"], row["posts"]) for row in results("a")]
    assert settings == [("kernel", "0.2", "2"), ("expert", "0.2", "2")]
    for setting in ("gust 0.2", "posts 2", "kp 100", "for kernel: width 2"):
        assert setting in done.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kp 50 --kp 200", "given twice"),
        ("--set gust=1 --set gust=2", "set twice"),
        ("--gust 1 --set gust=2", "set twice"),
        ("--set kp=[50,200]", "per-joint gains or several settings"),
        ("--natural-frequency 1e200", "natural_frequency must be"),
        ("--natural-frequency 1e4", "natural_frequency 10000 needs"),
        ("--gust 1e200", "gust must be"),
        ("--task track --steps 20000 --chunk 10000", "shorter chunk"),
    ],
)
def test_what_is_ambiguous_or_absurd_is_named(command, flags, message):
    done = command("compare", SMALL, flags, status=2)
    assert message in done.err


def test_a_list_in_set_is_an_axis(command, results):
    Path("s.toml").write_text(STUDY + "[grid]\nkd = [10, 20]\n")
    done = command("sweep s.toml --out a --workers 1 --set kp=[50,200]")
    assert [row["kp"] for row in results("a")] == ["50", "200"] * 2
    assert "per-joint gains" in done.err
    assert "Settings: task slalom" in done.out
    command("sweep s.toml --out b --workers 1 --set kp=[[50,200]]")
    assert [row["kp"] for row in results("b")] == ["50 200"] * 2


def test_a_path_means_the_file_that_its_writer_saw(command, results):
    Path("sub").mkdir()
    Path("robot.xml").write_text(PLANAR.replace('kp="100"', 'kp="70"'))
    Path("sub/robot.xml").write_text(PLANAR.replace('armature="0.5"', 'armature="2"'))
    Path("sub/s.toml").write_text(STUDY + 'arm = "robot.xml"\n')
    command("sweep sub/s.toml --arm robot.xml --out a")
    command("sweep sub/s.toml --out b")
    (given,), (beside,) = results("a"), results("b")
    assert (given["kp"], beside["kp"]) == ("70", "100")
    policy = Path("b", beside["policy"]).resolve()
    command("evaluate --episodes 5 --out c", policy)
    assert results("c")[0]["val_loss"] == beside["val_loss"]
    shutil.copy("robot.xml", "sub/robot.xml")
    assert "has changed since" in command("evaluate", policy, status=2).err


def test_a_module_in_two_places_is_refused(command):
    Path("sub").mkdir()
    for folder in (".", "sub"):
        Path(folder, "twice.py").write_text("from gaingym_baselines.kernel import train")
    Path("sub/s.toml").write_text(STUDY)
    assert (
        "may mean ./twice.py"
        in command("sweep sub/s.toml --set learners=twice:train", status=2).err
    )


def test_draws_from_global_generators_follow_the_seed(tmp_path, results):
    (tmp_path / "noisy.py").write_text(
        "import random, numpy as np\n"
        "from gaingym_baselines import kernel\n"
        "def train(job):\n"
        "    import torch\n"
        "    width = 1 + random.random() + np.random.rand() + float(torch.rand(1))\n"
        "    clone = kernel.train(job, width)\n"
        "    return lambda obs: clone(obs) + 0.01 * (np.random.randn(2) + torch.randn(2).numpy())\n"
    )
    flags = "compare --posts 1 --demos 2 --episodes 5 --seeds 2 --learners noisy:train"
    for workers in "12":
        words = [sys.executable, "-m", "gaingym", *flags.split(), "--workers", workers]
        words += ["--out", workers]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    assert results(tmp_path / "1") == results(tmp_path / "2")


def test_a_chunk_is_no_longer_than_the_episode(command, results):
    command("compare --posts 1 --demos 2 --chunk 10000 --out a", SMALL)
    (row,) = results("a")
    assert row["chunk"] == "65"
    assert load_policy(Path("a", row["policy"]))(np.zeros(9)).shape == (65, 2)
