"""Every way to ask the expert is counted, and held to the budget."""

from pathlib import Path

import numpy as np
import pytest

from gaingym.learning import load_policy

LEARNER = """
import gymnasium, numpy as np
from gaingym.learning import Frames
from gaingym.measure.rollout import rollout
from gaingym_baselines import kernel

def train(job, way: str):
    demos = job.demonstrations(share=0.5)
    core, obs = job.core, demos.observations[:100] + 0.01
    if way == "core":
        core.expert(obs), core.expert(obs)
    elif way == "task":
        core.task.expert(core.observer.state_of(obs, False), core.controller)
    elif way == "environment":
        gymnasium.make("gaingym/Slalom-v0", posts=1).unwrapped.expert(obs)
    elif way == "added":
        job.add(Frames(obs, core.expert(obs), np.zeros(100, int)))
    elif way == "driver":
        job.collect(lambda now: (core.expert(obs), core.expert(now))[1], 1, rounds_left=10**6)
    return kernel.fit(job, job.frames)
"""
FLAGS = (
    "compare --posts 1 --demos 3 --episodes 2 --seeds 1 --learners mine --set mine.use=asks:train"
)


@pytest.fixture(autouse=True)
def _learner(command):
    Path("asks.py").write_text(LEARNER)


@pytest.mark.parametrize("way", ["core", "task", "environment", "added"])
def test_a_state_that_the_expert_is_asked_about_is_one_label(command, results, way):
    command(FLAGS, f"mine.way={way} --label-budget 400 --out a")
    (row,) = results("a")
    assert int(row["labels"]) == len(load_policy(Path("a", row["policy"])).data.frames) == 300


def test_asking_beyond_the_budget_fails_the_cell(command, results):
    Path("greedy.py").write_text(LEARNER.replace("share=0.5", "share=0.9"))
    command(FLAGS.replace("asks", "greedy"), "mine.way=core --label-budget 400 --out a", status=1)
    assert "460 labels, and label_budget is 400" in results("a")[0]["error"]


def test_a_driver_pays_only_for_states_that_it_is_not_in(command, results):
    command(FLAGS, "mine.way=none --out a")
    command(FLAGS, "mine.way=driver --out b")
    demos, both = (int(results(out)[0]["labels"]) for out in "ab")
    assert both - demos - 100 == pytest.approx(np.round(demos / 3), abs=3)


KEEPER = """
import numpy as np
from pathlib import Path
from gaingym_baselines import kernel

def mixes(job):
    job.demonstrations(share=0.5)
    asked = []
    job.collect(lambda obs: (asked.append(len(obs)), job.core.expert(obs))[1], 30)
    Path("asked").write_text(str(sum(asked)))
    return kernel.fit(job, job.frames)

def leans(job):
    job.demonstrations()
    return job.core.expert
"""


def test_no_driver_is_run_past_the_budget_and_no_policy_asks_for_free(command, results):
    Path("keeper.py").write_text(KEEPER)
    flags = "--posts 1 --episodes 2 --seeds 1 --workers 1 --label-budget 200 --out a"
    command("compare --learners keeper:mixes keeper:leans", flags)
    mixes, leans = results("a")
    assert (Path("asked").read_text(), mixes["labels"], leans["labels"]) == ("100", "200", "")
    assert "asks the expert as it runs" in leans["missing"]
