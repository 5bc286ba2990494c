"""`gaingym rehearse`, against real runs and policies whose faults are known."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gaingym import data
from gaingym.data.recorded.recording import from_simulation
from gaingym.envs.setup import Setup
from gaingym.measure.recording import record
from gaingym.measure.rollout import rollout
from gaingym.policies.actor import Actor
from gaingym.policies.forms import Function
from gaingym.rehearse.plant import Scenario
from gaingym.rehearse.reference import ReferencePath
from gaingym.rehearse.rehearsing import rehearse_all
from gaingym.rehearse.runs import FINISHES, LEAVES, OSCILLATES, OTHER_GRIP, STALLS, UNDECIDED
from gaingym.rehearse.scores import rehearse
from gaingym.tasks import Slalom
from gaingym.tasks.free_space import FreeSpace, FreeSpaceWithGripper

TRAIN = "compare --posts 2 --episodes 5 --seeds 1 --workers 1 --learners kernel"


def rehearsed(setup, policy, runs=4, episodes=4, **changes):
    core = setup.core()
    recording = from_simulation(record(setup, episodes), range(episodes), core.arm)
    free = FreeSpaceWithGripper if core.task.uses_gripper else FreeSpace
    shared = {k: v for k, v in setup.arguments.items() if k != "posts"}
    arguments = {"pose": core.task.start_pose, **shared, **changes}
    scenario = Scenario(ReferencePath(recording, core.arm), Setup(free, arguments))
    return rehearse(scenario, Actor(Function(policy), core.mode.size), np.arange(episodes), runs)


def test_pull_back_matches_a_closed_form():
    setup = Setup("track", {"arm": "mass", "kp": 4, "kd": 4, "action_mode": "absolute"})
    done = rehearsed(setup, lambda obs: 0 * obs[:, :1])
    assert done.pull_back.value == pytest.approx(1 - 3 * np.exp(-2), abs=0.01)
    assert done.score.value == 1


def test_each_fault_is_named_at_its_place():
    setup = Setup("slalom", {"posts": 2})
    core = setup.core()

    def halts(obs):
        return core.expert(obs) * (obs[:, 4:5] < half_way)

    def veers(obs):
        return np.tile(core.expert(start), (len(obs), 1))

    start, half_way = core.reset(0, 0), np.median(record(setup, 1)[0].observations[:, 4])
    good, halted, veered = (rehearsed(setup, one) for one in (core.expert, halts, veers))
    assert (good.endings == FINISHES).all()
    assert good.validation_loss.value == pytest.approx(0, abs=1e-12)
    assert (halted.endings == STALLS).all()
    assert halted.reached == pytest.approx(0.5, abs=0.1)
    assert (veered.endings == LEAVES).all()
    assert good.score.value > halted.score.value > veered.score.value


def test_an_unstable_loop_oscillates():
    setup = Setup("track", {"arm": "mass", "kp": 100, "kd": 2, "action_mode": "absolute"})
    done = rehearsed(setup, lambda obs: -2 * obs[:, :1], gust=2.0)
    assert (done.endings == OSCILLATES).sum() >= 3


@pytest.mark.parametrize("task", ["pick", "drawer"])
def test_a_grasp_counts_only_where_the_recording_made_it(task):
    setup = Setup(task, {"arm": "spatial7"})
    core = setup.core()
    to_object = core.observer.layout["to_object"]

    def beside(obs):
        obs = obs.copy()
        obs[:, to_object.start + 1] += 0.05
        return core.expert(obs)

    def never_closes(obs):
        return np.column_stack([core.expert(obs)[:, :-1], np.ones(len(obs))])

    assert rehearsed(setup, core.expert).score.value > 0.9
    for policy, ending in ((beside, OTHER_GRIP), (never_closes, STALLS)):
        assert not rollout(setup, policy, 0, 4).success.any()
        done = rehearsed(setup, policy, runs=2)
        assert (done.endings == ending).mean() > 0.8
        assert done.reached.max() < 0.7


def test_features_follow_the_hand_as_the_tasks_own_do():
    setup = Setup("pick")
    core, episodes = setup.core(), record(setup, 8)
    reference = ReferencePath(from_simulation(episodes, range(8), core.arm), core.arm)
    q = episodes[0].positions[:1, :7] + 0.02
    true = core.reset(np.uint64(episodes[0].stream[0]), 0, qpos=q)
    seen = reference.observations(*core.arm.frames(q)[:2], np.array([0]))
    for name in ("to_object", "turn", "to_goal"):
        columns = core.observer.layout[name]
        np.testing.assert_allclose(seen[0, columns], true[0, columns], atol=0.004)
    assert (
        np.abs(true - episodes[0].observations[0])[0, core.observer.layout["to_object"]].min()
        > 0.01
    )


@pytest.fixture
def clones(command, results):
    command(TRAIN, "--gust 2 --kp 400 --kd 30 --out stiff")
    command(TRAIN, "--gust 0 --kp 30 --kd 5 --out soft")
    command("record --posts 2 --kp 400 --kd 30 --episodes 26 --format lerobot --out demos")
    return [Path(name, results(name)[0]["policy"]) for name in ("soft", "stiff")]


def test_it_ranks_as_real_runs_do_on_unseen_episodes_without_the_task(clones, command, monkeypatch):
    for method in ("__init__", "judge", "expert"):
        monkeypatch.setattr(Slalom, method, None)
    done = command("rehearse", *clones, clones[1], "--dataset demos --json --out page")
    found = json.loads(done.out)
    soft, stiff, again = found["policies"]
    assert found["episodes"] == list(range(20, 26))
    assert soft["high"] < 0.5 < stiff["low"] <= stiff["score"] <= stiff["high"] <= 1
    assert [one["rank"] for one in (soft, stiff, again)] == [3, 1, 1]
    assert soft["settings"]["gust"] == stiff["settings"]["gust"] == 1.5
    assert "kp 30" in soft["validation_loss"]["reason"]
    assert "<img" in Path("page/report.html").read_text()
    command("rehearse", *clones, "--dataset demos --out page", status=2)

    calm = json.loads(command("rehearse", clones[0], "--dataset demos --json").out)
    assert calm["policies"][0]["score"] > 0.9
    seen = command("rehearse", clones[1], "--dataset demos --episodes 0 21")
    assert "trained on 1 of the 2 episodes" in seen.err


def test_a_log_in_degrees_scores_as_the_dataset_does(clones, command):
    rows = [
        pd.DataFrame(np.degrees(one.positions), columns=["q1", "q2"]).assign(episode=number)
        for number, one in enumerate(data.read("demos"))
    ]
    pd.concat(rows).to_csv("log.csv", index=False)
    flags = "--json --episodes 20 21 22 23 --gust 4 --dataset"
    log = command(
        "rehearse", clones[1], flags, "log.csv --arm planar2 --log.unit deg --log.control-hz 20"
    )
    theirs, ours = (
        json.loads(log.out),
        json.loads(command("rehearse", clones[1], flags, "demos").out),
    )
    assert 0.2 < ours["policies"][0]["score"] < 0.95
    assert theirs["policies"][0]["score"] == pytest.approx(ours["policies"][0]["score"], abs=0.05)
    assert "It is unknown whether" in log.err


def test_a_policy_that_does_not_fit_is_refused_and_the_others_are_scored(clones, command, results):
    command("compare --task reach --episodes 2 --seeds 1 --workers 1 --learners kernel --out r")
    other = Path("r", results("r")[0]["policy"])
    done = command(
        "rehearse", other, clones[1], "nothing.npz --dataset demos --json --runs 2", status=1
    )
    assert [one["score"] is None for one in json.loads(done.out)["policies"]] == [True, False, True]
    assert "goal, to_goal" in done.err
    assert "observation.environment_state [7]" in done.err
    command("rehearse", other, "--dataset demos", status=2)
    assert (
        "no posts" in command("rehearse", clones[1], "--dataset demos --set posts=3", status=2).err
    )


def test_a_policy_that_reads_images_gets_a_loss_and_no_rank(command, monkeypatch):
    demos = record(Setup("slalom", {"posts": 2}), 2)
    # The picture gives the demonstrator's command away.
    filmed = [
        replace(e, images={"front": np.uint8(128 + 200 * e.commands[:, None, [[0, 1, 1]]])})
        for e in demos
    ]
    data.write(replace(demos, episodes=filmed), "demos", "lerobot")
    Path("blind.py").write_text(
        "def act(obs): return (obs['pixels']['front'][0, 0, :2] - 127.5) / 200\n"
        "act.output = 'commands'"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    words = "rehearse blind:act --dataset demos --cameras front"
    done = command(words, "--json")
    (policy,) = json.loads(done.out)["policies"]
    assert policy["score"] is policy["rank"] is policy["pull_back"] is None
    assert policy["validation_loss"]["value"] < 0.01
    assert "cannot rank policies that read images" in command(words, "--out page").out


def test_a_pull_back_beyond_the_path_is_called_an_overshoot(command, monkeypatch):
    command("record --task track --arm mass --kp 12 --kd 1 --action-mode absolute --out demos")
    Path("home.py").write_text("def act(obs): return 0 * obs[:1]\nact.output = 'commands'")
    monkeypatch.syspath_prepend(Path.cwd())
    assert "it overshoots" in command("rehearse home:act --dataset demos --runs 2").out


def test_each_policy_keeps_its_own_execution_unless_another_is_given(command, results):
    command(TRAIN, "--chunk 8 --execute 2 --latency 0.05 --demos 2 --out short")
    command(TRAIN, "--chunk 8 --demos 2 --out whole")
    command("record --posts 2 --episodes 3 --out demos")
    paths = [Path(name, results(name)[0]["policy"]) for name in ("short", "whole")]

    def execution(flags=""):
        done = command("rehearse", *paths, "--dataset demos --runs 2 --json", flags)
        return [
            (policy["settings"].get("execute"), policy["notes"][0].removeprefix("Execution: "))
            for policy in json.loads(done.out)["policies"]
        ]

    assert execution() == [
        (2, "execute 2 (its own), latency 0.05 (its own)."),
        (None, "whole chunks (its own)."),
    ]
    assert execution("--execute 4") == [
        (4, "execute 4 (given), latency 0.05 (its own)."),
        (4, "execute 4 (given)."),
    ]


REPLAY = """
import numpy as np
from gaingym.data import read

log = read({path!r})

class Replay:
    def start(self, n, rng):
        return np.zeros(n, int)

    def act(self, obs, step):
        return log[0].commands[np.minimum(step, log[0].steps - 1)], step + 1

class Open(Replay):
    def act(self, obs, step):
        commands, step = super().act(obs, step)
        return np.column_stack([commands[:, :-1], np.full(len(obs), 35)]), step
"""


def test_a_real_arms_own_commands_get_through_its_log(command, monkeypatch):
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    Path("replays.py").write_text(REPLAY.format(path=(log := f"{folder}/logs/so101")))
    monkeypatch.syspath_prepend(Path.cwd())
    names, arm = [f"replays:{name}" for name in ("Replay", "Open")], {"arm": "so101"}
    found = rehearse_all(names, log, arm | {"servo": "sts3215"}, episodes=[0], runs=6)
    replay, never_closes = found.entries
    np.testing.assert_array_equal(found.ceiling.scores, replay.rehearsed.scores)
    assert set(replay.rehearsed.endings.ravel()) == {FINISHES, UNDECIDED}
    assert replay.rehearsed.score.value > 0.6
    assert replay.rehearsed.score.low is None
    assert never_closes.rehearsed.score.value < 0.2
