"""The flow learner, the human operator, and chunks that are labelled by looking ahead."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gaingym.envs.setup import Setup
from gaingym.learning import Job, load_policy
from gaingym.learning.registry import find_learner
from gaingym.measure.lookahead import expert_chunks
from gaingym.measure.rollout import rollout
from gaingym.policies.operator import OperatorSettings

TWO_WAYS = Setup("slalom", {"posts": 1, "either_side": True})
SMALL = {"hidden": (64, 64), "batches": 50}


def sideways(policy, core, draws):
    """How far across the course, in metres, each of some first chunks would take the cup."""
    obs = np.repeat(core.reset(0, 0, qpos=core.task.start_pose), draws, axis=0)
    chunks = (
        policy(obs)
        if callable(policy)
        else policy.act(obs, policy.start(draws, np.random.default_rng(0)))[0]
    )
    return chunks.sum(axis=1) @ core.arm.kinematics(obs[:1, :2])[1][0, 1]


def two_way_job():
    return Job(
        TWO_WAYS, demos=40, operator=OperatorSettings(operator_ways=2).demonstrator(TWO_WAYS)
    )


def test_flow_takes_one_way_or_the_other():
    job = two_way_job()
    flow = find_learner("flow")(job)
    first = job.frames.chunks(8)[np.unique(job.frames.episode, return_index=True)[1]]
    usual = np.abs(
        first.sum(axis=1) @ job.core.arm.kinematics(job.core.task.start_pose[None])[1][0, 1]
    ).mean()
    drawn = sideways(flow, job.core, 200) / usual
    assert 0.1 < (drawn > 0).mean() < 0.9
    assert (np.abs(np.abs(drawn) - 1) < 0.4).mean() > 0.85


@pytest.mark.imitation
def test_bc_averages_the_two_ways():
    job = two_way_job()
    clone = find_learner("bc")(job, batches=500, chunk=8)
    one_way = sideways(find_learner("kernel")(Job(TWO_WAYS, demos=5), chunk=8), job.core, 1)
    assert abs(sideways(clone, job.core, 1) / one_way) < 0.5


@pytest.mark.parametrize("name", ["flow", "flow-dagger", "flow-dart"])
def test_a_flow_with_history_spends_its_budget_and_runs_in_batches(name):
    setup = Setup("slalom", {"posts": 1, "gust": 1.0, "action_mode": "absolute"})
    job = Job(setup, demos=2, budget=200)
    rounds = {} if name == "flow" else {"rounds": 2, "runs": 2}
    policy = find_learner(name)(job, history=2, chunk=4, **SMALL, **rounds)
    assert job.frames.chunks(4).shape == (200, 4, 2)
    together, alone = rollout(setup, policy, 0, 3), rollout(setup, policy, 0, 1, first=2)
    steps = alone.lengths[0]
    np.testing.assert_allclose(together.commands[2, :steps], alone.commands[0], atol=1e-9)


def test_a_saved_flow_measures_the_same_and_needs_no_torch(command, results):
    command(
        "compare --posts 1 --learners flow --set flow.batches=200 --seeds 1 --episodes 8 --out a"
    )
    (row,) = results("a")
    path = Path("a", row["policy"])
    script = f"""
import sys
from gaingym.cli import main
main(["evaluate", "{path}", "--episodes", "8", "--out", "b"])
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert results("b")[0]["torque_jitter"] == row["torque_jitter"]
    policy = load_policy(path)
    policy.reset(seed=0)
    assert not np.allclose(policy(np.zeros(9)), policy(np.zeros(9)))


@pytest.mark.parametrize("anchor", ["step", "chunk"])
def test_a_looked_ahead_chunk_is_what_the_undisturbed_expert_does_from_there(anchor):
    setup = Setup("slalom", {"posts": 1, "gust": 3.0, "delay": 0.07, "anchor": anchor})
    runs = rollout(setup, lambda obs: np.zeros((len(obs), 2)), 5, 2, first=3)
    chunks = expert_chunks(setup, runs, 5, 3, 4)
    core = setup.core()
    core.reset(5, 4)
    for command in runs.commands[1, :9]:
        core.step(command[None])
    core = copy.deepcopy(core)
    core.disturbances, start, wanted = [], core.state.q, []
    for _ in range(4):
        command = core.expert(core.state)
        wanted.append(command + (core.state.q - start) * (anchor == "chunk"))
        core.step(command)
    np.testing.assert_allclose(chunks[runs.lengths[0] + 9], np.concatenate(wanted), atol=1e-10)


@pytest.mark.parametrize("name", ["lerobot-act", "lerobot-diffusion"])
def test_without_lerobot_the_message_says_what_to_install(command, name):
    Path("checkpoint").mkdir()
    Path("checkpoint/config.json").write_text("{}")
    for line in (f"compare --learners {name}", "evaluate checkpoint"):
        refused = command(line, status=2)
        assert "pip install '.[lerobot]'" in refused.err
        assert ("Python 3.12" in refused.err) == (sys.version_info < (3, 12))
