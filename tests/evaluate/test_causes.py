"""The expert, spoiled in one known way, is given that cause and a next step that works."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from gaingym.measure import causes
from gaingym.study.result import Result

pytestmark = pytest.mark.usefixtures("undrawn")

SPOILED = """
import gymnasium, numpy as np, gaingym

slalom = gymnasium.make("gaingym/Slalom-v0", posts=2).unwrapped
pick = gymnasium.make("gaingym/Pick-v0", arm="so101").unwrapped
queries = []

def spoiled(env, change):
    def act(obs):
        queries.append(len(obs))
        return change(env.expert(obs), obs)
    act.batched = True
    return act

intact = spoiled(slalom, lambda a, obs: a)
reversed_elbow = spoiled(slalom, lambda a, obs: a * [1, -1])
weak = spoiled(slalom, lambda a, obs: 0.2 * a)
never_closes = spoiled(pick, lambda a, obs: np.c_[a[:, :-1], np.ones(len(a))])
both = spoiled(pick, lambda a, obs: np.c_[-a[:, :1], a[:, 1:-1], np.ones(len(a))])
"""
SLALOM, PICK = "--posts 2 --episodes 24", "--task pick --arm so101 --episodes 8"


@pytest.fixture
def evaluate(command):
    Path("spoiled.py").write_text(SPOILED)

    def run(words):
        printed = json.loads(command(words.removeprefix("gaingym "), "--json").out)
        return printed["results"][0], " ".join(printed["answer"])

    return run


@pytest.mark.parametrize(
    ("words", "cause", "said"),
    [
        (
            f"reversed_elbow {SLALOM}",
            "joint",
            r"expert on elbow, it succeeds in 100%.* -1\.00 times",
        ),
        (f"never_closes {PICK}", "gripper", "expert on the gripper, it succeeds in 100%"),
        (f"weak {SLALOM}", "fit", "own action error, which is 80.0%"),
        (f"both {PICK}", None, "on the gripper and with the expert on shoulder_pan.* together"),
        (f"reversed_elbow {SLALOM} --episodes 2", None, "Too few episodes fail"),
    ],
)
def test_a_spoiled_command_is_named(evaluate, words, cause, said):
    row, answer = evaluate(f"evaluate spoiled:{words}")
    assert (row["cause"], row["success"]) == (cause, 0)
    assert re.search(said, answer)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--latency 0.6", "latency"),
        ("--kp 20 --trained-kp 100", "controller"),
        ("--servo sts3215 --trained-servo ideal --trained-gravity-compensation True", "controller"),
        ("--gust 7", "expert"),
        ("--sensor-noise 0.1", "disturbance"),
    ],
)
def test_a_setting_is_named_and_the_next_step_cures_it(evaluate, flags, cause):
    row, answer = evaluate(f"evaluate spoiled:intact {SLALOM} {flags}")
    assert row["cause"] == cause
    after, _ = evaluate(re.search("`(.*?)`", answer)[1])
    assert after["success"] > row["success"] + 0.3
    if cause in ("latency", "controller"):  # the figure that it gave is that of the same episodes
        assert f"it succeeds in {after['success']:.0%}" in answer


def test_a_drifting_clone_is_cured_by_both_of_its_next_steps(command, evaluate, results):
    flags = "--posts 2 --demos 4 --gust 2.5 --episodes 40 --seeds 1"
    before, answer = evaluate(f"compare --learners kernel {flags} --out first")
    assert before["cause"] == results("first", "pooled.csv")[0]["cause"] == "disturbance"
    command(shlex.join(shlex.split(re.search("`(.*?)`", answer)[1])[1:]), "--workers 1 --out next")
    assert [(row["learner"], row["cause"]) for row in results("next")][1] == ("kernel-recover", "")
    _, answer = evaluate(f"evaluate first/{before['policy']} --episodes 40")
    assert evaluate(re.search("`(.*?)`", answer)[1])[0]["success"] > before["success"] + 0.1


def test_a_clone_that_the_expert_helps_on_one_joint_has_no_faulty_joint(evaluate):
    row, _ = evaluate("compare --learners kernel --posts 2 --demos 1 --episodes 60 --seeds 1")
    assert row["success"] < 0.8
    assert row["cause"] != "joint"


def test_reruns_are_free_for_a_good_policy_and_leave_the_figures_alone(evaluate, monkeypatch):
    def stored(policy, out):
        evaluate(f"evaluate spoiled:{policy} {SLALOM} --out {out}")
        import spoiled

        queries, spoiled.queries[:] = sum(spoiled.queries), []
        return queries, Result.load(next(Path(out).glob("cells/*"))).measures

    good, bad = stored("intact", "a"), stored("reversed_elbow", "b")
    monkeypatch.setattr(causes, "GOOD", 0.0)
    assert stored("intact", "c") == good
    queries, measures = stored("reversed_elbow", "d")
    assert (measures, queries < bad[0]) == (bad[1], True)


@pytest.mark.parametrize("success", [0.0, 0.5, 0.8])
def test_a_change_that_removes_only_half_of_the_failures_is_rarely_a_cure(success):
    rng, trials = np.random.default_rng(0), 200
    draws = rng.random((trials, 2, round(40 / (1 - success))))
    passed = sum(causes._removes_most(a < success, b < (1 + success) / 2) for a, b in draws)
    assert passed <= binom.ppf(0.999, trials, 0.025)
