"""`gaingym compare`, as a user runs it."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym.learning import load_policy
from gaingym.measure.rollout import stream

SMALL = "compare --posts 1 --episodes 10 --demos 4 --seeds 1 --workers 1 --learners kernel"
COLUMNS = (
    "learner", "seed", "success", "steps_allowed", "steps_lost", "hazard", "copy_error_held_out",
    "copy_error_own", "beyond_one_bandwidth", "pull_back", "labels", "val_loss", "amplification",
    "forecast_success",
)  # fmt: skip


def test_the_lessons_figures(command, results):
    lesson = "--action-mode velocity --kd 400 --gust-kind velocity --gust 0.05"
    command("compare --learners kernel --seeds 3 --workers 1 --out a", lesson)
    bands = {
        "success": (0.58, 0.69),
        "steps_lost": (50, 73),
        "copy_error_held_out": (0.028, 0.039),
        "copy_error_own": (0.125, 0.16),
        "beyond_one_bandwidth": (0.21, 0.29),
        "pull_back": (-0.007, 0.004),
        "expert_pull_back": (0.055, 0.085),
        "expert_success": (0.99, 1),
    }
    for name, (low, high) in bands.items():
        assert low <= np.mean([float(row[name]) for row in results("a")]) <= high, name
    drawn = {path.stem for path in Path("a/figures").glob("*.png")}
    assert drawn == {"success", "course", "distance", "pull-back", "steps-lost", "loop-gain"}


def test_a_row_is_what_a_plain_gymnasium_loop_finds(command, results):
    done = command(SMALL, "--gust 4 --out a --json")
    (row,), (printed,) = results("a"), json.loads(done.out)["results"]
    policy, wins = load_policy(Path("a", row["policy"])), []
    env = gymnasium.make("gaingym/Slalom-v0", posts=1, gust=4.0)
    for episode in range(10):
        obs, over = env.reset(seed=None if episode else stream(0, "runs"))[0], False
        while not over:
            obs, _, ended, cut, info = env.step(env.unwrapped.to_action(policy(obs)))
            over = ended or cut
        wins.append(info["is_success"])
    assert 0 < np.mean(wins) < 1
    assert float(row["success"]) == printed["success"] == np.mean(wins)
    assert float(row["hazard"]) == pytest.approx(2 * float(row["steps_lost"]) / 65**2)
    assert all(row[name] for name in COLUMNS)


@pytest.mark.parametrize("task", ["reach", "push", "track"])
def test_every_task_is_measured(command, results, task):
    flags = "--episodes 10 --demos 5 --seeds 1 --workers 1 --learners expert kernel --out a"
    command("compare --task", task, flags)
    expert, clone = results("a")
    assert (expert["success"], expert["val_loss"]) == ("1", "0")
    assert float(clone["steps_lost"]) >= float(expert["steps_lost"])
    assert bool(clone["contact_force"]) == (task == "push")
    assert bool(clone["forecast_success"]) == (task != "push")


def test_the_released_columns_keep_their_names_and_order(command, results):
    command(SMALL, "--out a")
    for name in ("results.csv", "pooled.csv"):
        released = list(results(Path(__file__).parents[1] / "released/0.2.0/run", name)[0])
        released = released[released.index("success") :]
        assert [column for column in results("a", name)[0] if column in released] == released


def test_what_cannot_be_measured_is_empty_with_a_reason(command, results):
    done = command(SMALL, "expert --gust 0 --demos 40 --out a")
    assert results("a")[1]["pull_back"] == ""
    assert "pull_back: it needs 20 steps" in results("a")[1]["missing"]
    assert "Missing for expert, pull-back per step: " in done.out


def test_another_runs_results_are_never_replaced_unasked(command, results):
    command(SMALL, "--out a")
    before = Path("a/results.csv").read_bytes()
    refused = command(SMALL, "--kp 50 --out a", status=2)
    assert "--overwrite" in refused.err
    assert Path("a/results.csv").read_bytes() == before
    command(SMALL, "--kp 50 --out a --overwrite")
    assert results("a")[0]["kp"] == "50"
    Path("b").mkdir()
    Path("b/results.csv").write_text("mine")
    command(SMALL, "--out b", status=2)
    assert Path("b/results.csv").read_text() == "mine"


def test_an_edited_arm_file_is_another_arm(command, results):
    shutil.copy(str(files("gaingym_assets") / "arms/planar2.xml"), "arm.xml")
    command(SMALL, "--out a")
    command(SMALL, "--arm arm.xml --out b")
    assert float(results("b")[0]["val_loss"]) == pytest.approx(float(results("a")[0]["val_loss"]))
    Path("arm.xml").write_text(
        Path("arm.xml").read_text().replace('armature="0.5"', 'armature="1"')
    )
    assert (
        "other settings, learners or files" in command(SMALL, "--arm arm.xml --out b", status=2).err
    )


def test_a_natural_frequency_scales_kp_by_the_inertia(command, results):
    flags = "--task track --arm mass --learners expert --episodes 2 --seeds 1 --out a"
    command("compare --natural-frequency 7 --damping-ratio 0.5", flags)
    assert (results("a")[0]["kp"], results("a")[0]["kd"]) == ("49", "7")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kp -5", "kp must be above 0"),
        ("--kd nan", "NaN"),
        ("--kp 1 2 3", "joint"),
        ("--kp 5 --natural-frequency 5", "not both"),
        ("--control-hz 5000", "from 1 to 1000"),
        ("--action-mode detla", "Did you mean 'delta'"),
        ("--learners kernal", "Did you mean 'kernel'"),
        ("--learners nowhere:train", "Cannot load"),
        ("--set kernel.widht=2", "Did you mean 'width'"),
        ("--set kernel.width=-1", "greater than 0"),
        ("--arm absent.xml", "no MJCF file"),
        ("--arm broken.xml", "cannot load"),
        ("--gust -1", "gust"),
        ("--gust-kind breeze", "gust_kind"),
        ("--episodes 0", "episodes"),
        ("--episodes 900000", "fewer episodes"),
        ("--seeds 0", "seeds"),
        ("--workers 0", "workers"),
        ("--task reach", "has no posts"),
        ("--learners kernel-dagger --chunk 4", "cannot give chunks"),
    ],
)
def test_bad_input_is_named_before_any_work(command, flags, message):
    Path("broken.xml").write_text("<mujoco><worldbody>")
    done = command(SMALL, flags, "--out a", status=2)
    assert message in done.err
    assert not Path("a").exists()


def test_without_imitation_the_default_is_what_can_run(tmp_path, results):
    script = "import sys; sys.modules['imitation'] = None\n"
    script += "from gaingym.cli import main; sys.exit(main())"
    words = [sys.executable, "-c", script, *SMALL.split()[:-2], "--out", "a"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert [row["learner"] for row in results(tmp_path / "a")] == ["expert", "kernel"]
    assert "[baselines]" in done.stderr
    named = subprocess.run([*words, "--learners", "bc"], capture_output=True, text=True)
    assert named.returncode == 2
    assert "[baselines]" in named.stderr


def test_the_wheel_holds_all_that_a_run_needs(install, tmp_path, results):
    script = (
        "import sys, gaingym_assets as a, gaingym_baselines as b, gaingym.cli as c\n"
        "assert all(m.__file__.startswith(sys.path[1]) for m in (a, b, c))\n"
        "sys.exit(c.main())"
    )
    changes = ["natural_frequency=10", "damping_ratio=1", "posts=1", "episodes=5", "seeds=1"]
    words = [sys.executable, "-c", script, "sweep", "tune", "--set", *changes]
    subprocess.run(words, cwd=tmp_path, env=install("."), check=True)
    assert results(tmp_path / "runs/tune")[0]["labels"]


def test_a_third_party_package_gets_every_measure(install, tmp_path, results):
    flags = "neighbours --set neighbours.k=3 --gust 3 --workers 2 --out a"
    words = [sys.executable, "-m", "gaingym", *SMALL.split(), *flags.split()]
    subprocess.run(words, cwd=tmp_path, env=install("examples/outsider"), check=True)
    row = results(tmp_path / "a")[1]
    assert (row["learner"], row["neighbours.k"]) == ("neighbours", "3")
    assert all(row[name] for name in COLUMNS)
    assert float(row["copy_error_held_out"]) < 0.15
