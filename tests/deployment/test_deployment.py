"""An external policy means what it was stated to mean, and a file runs no code."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym import data
from gaingym.files import pack, unpack

pytestmark = pytest.mark.usefixtures("undrawn")

EXPERT = """
import gymnasium, gaingym
arm = gymnasium.make("gaingym/Slalom-v0", posts=1).unwrapped
act = arm.expert

class Commands:
    def start(self, n, rng): ...
    def act(self, obs, memory):
        return arm.to_command(arm.expert(obs)), None
"""
SMALL = "--posts 1 --episodes 4"


@pytest.fixture(autouse=True)
def _expert(command):
    Path("teacher.py").write_text(EXPERT)


@pytest.mark.parametrize(
    ("asked", "trained"),
    [
        ("--kp 25 --kd 40", "--trained-kp 100 --trained-kd 20"),
        ("--damping-ratio 3", "--trained-kd 20"),
        ("--set kp=25", "--trained-kp 100"),
        ("--control-hz 50", "--trained-control-hz 20"),
        ("--delay 0.1", "--trained-delay 0"),
        ("--servo sts3215 --p-gain 32", "--trained-servo ideal"),
    ],
)
def test_another_controller_needs_the_trained_one_and_leaves_the_commands(command, asked, trained):
    for verb in ("evaluate", "record --out d --policy"):
        refused = command(verb, "teacher:act", SMALL, asked, status=2)
        assert all(flag in refused.err for flag in trained.split()[::2])
    command("record --policy teacher:act --out usual", SMALL)
    command("record --policy teacher:act --out other", SMALL, asked, trained)
    usual, other = (data.read(name)[0].commands[0] for name in ("usual", "other"))
    assert other == pytest.approx(usual, rel=0.05)  # a servo's encoder rounds what it reads


def test_the_expert_of_other_gains_gets_its_true_score_in_either_form(command, results):
    command("evaluate teacher:Commands --kp 25 --kd 40 --out a", SMALL)
    command("evaluate teacher:act --kp 25 --kd 40 --trained-kp 100 --trained-kd 20 --out b", SMALL)
    assert results("a")[0]["success"] == results("b")[0]["success"] == "0"


def test_a_report_says_of_the_training_only_what_was_stated(command):
    done = command("evaluate teacher:act --latency 0.6 --out a", SMALL)
    texts = [done.out, done.err, *(Path("a", n).read_text() for n in ("report.html", "method.txt"))]
    assert not any("was trained with" in text for text in texts)
    stated = command("evaluate teacher:act --kp 10 --trained-kp 100 --out b", SMALL)
    assert "ran with Kp 10, and was trained with Kp 100." in stated.out


@pytest.mark.parametrize("verb", ["evaluate", "record --out d --policy", "rehearse --dataset log"])
def test_a_policys_file_cannot_have_a_module_imported(command, results, verb):
    command("compare --learners kernel --demos 1 --seeds 1 --out a", SMALL)
    command("record --out log --format lerobot", SMALL)
    Path("log/gaingym.json").unlink()
    header, arrays = unpack(Path("a", results("a")[0]["policy"]), "gaingym policy", 9)
    header["settings"]["task"] = "planted:Task"
    Path("shared.npz").write_bytes(
        pack(header.pop("format"), header.pop("version"), header, arrays)
    )
    Path("planted.py").write_text("from gaingym.tasks import Slalom as Task")
    done = command(verb, "shared.npz", "--arm planar2", status=2)
    assert "--task" in done.err
    assert "planted" not in sys.modules


def test_the_action_error_counts_the_gripper_as_one_joint(command):
    Path("loose.py").write_text(
        "import gymnasium, gaingym, numpy as np\n"
        "arm = gymnasium.make('gaingym/Pick-v0').unwrapped\n"
        "def act(obs):\n    return arm.expert(obs) * (np.arange(8) < 7)\n"
        "act.batched = True\n"
    )
    (row,) = json.loads(command("evaluate loose:act --task pick --episodes 2 --json").out)[
        "results"
    ]
    # The gripper's command is wrong by all of itself, and the seven joints' by nothing.
    assert row["copy_error_held_out"] == pytest.approx(np.sqrt(1 / 8), rel=1e-3)
    assert row["val_loss"] > 1e-6 > row["amplified_loss"]


def test_waiting_for_a_chunk_is_no_action_error(command, results):
    command("evaluate teacher:act --latency 0.1 --gust 0 --out a", SMALL)
    assert float(results("a")[0]["copy_error_own"]) < 0.3  # two steps in three are waits


@pytest.mark.gym_api
@pytest.mark.parametrize("name", ["PPO", "A2C", "SAC", "TD3"])
def test_a_fine_tuned_zip_does_not_pass_for_one_of_its_first_gains(command, name):
    kind = getattr(pytest.importorskip("stable_baselines3"), name)
    options = {"PPO": {"n_steps": 64}, "A2C": {}}.get(
        name, {"learning_starts": 40, "train_freq": 4}
    )
    soft, stiff = (gymnasium.make("gaingym/Slalom-v0", posts=1, kp=kp) for kp in (50, 400))
    kind("MlpPolicy", soft, policy_kwargs={"net_arch": [8]}, **options).learn(130).save("first")
    for reset in (True, False):
        kind.load("first", stiff).learn(70, reset_num_timesteps=reset).save("tuned")
        assert "Add --trained-kp" in command("evaluate tuned.zip --kp 400", SMALL, status=2).err
    assert "trained with kp 50" in command("evaluate first.zip --kp 400", SMALL).err


def test_a_class_with_predict_is_reset_too(command):
    Path("both.py").write_text(
        EXPERT
        + """
class Both:
    def reset(self):
        self.steps = 0

    def predict(self, obs, state=None):
        self.steps += 1
        return act(obs) * (self.steps < 70), None
"""
    )
    assert "succeeds in 100.0%" in command("evaluate both:Both --gust 0", SMALL).out


def test_another_scaling_of_a_policy_is_another_case(command):
    command("evaluate teacher:act --trained-kp 50 --out a", SMALL)
    assert (
        "other settings"
        in command("evaluate teacher:act --trained-kp 9 --out a", SMALL, status=2).err
    )


def test_a_latency_within_one_period_costs_a_blocking_loop_no_step(command, results):
    for latency in ("0", "0.01"):
        command("evaluate teacher:act --latency", latency, "--out", latency, SMALL)
    assert results("0")[0]["torque_jitter"] == results("0.01")[0]["torque_jitter"]
