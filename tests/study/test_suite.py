"""The suite's table, its shipped scores, and the interval of its mean."""

import json
from pathlib import Path

import numpy as np
import pytest

from gaingym.study.study_file import Study, shipped_studies
from gaingym.sweep.suite import finished
from gaingym.sweep.suite.fingerprint import fingerprint, is_same
from gaingym.sweep.suite.scores import Method, Score, read_scores

TITLES = [grid.title for grid in Study.read("suite").grids]
SHIPPED = shipped_studies()["suite"].with_name("suite.json")
SMALL = "sweep suite --workers 1 --set seeds=1 episodes=2"


def method(rates, episodes=100):
    """From success rates (entries, seeds)."""
    scores = {
        str(index): Score([("1" * round(r * episodes)).ljust(episodes, "0") for r in seeds], [], [])
        for index, seeds in enumerate(rates)
    }
    return Method("m", scores, "", "")


@pytest.fixture
def two_entries(monkeypatch, tmp_path):
    """The suite cut to its two slaloms, so that a run is quick."""
    text = shipped_studies()["suite"].read_text()
    (cut := tmp_path / "suite.toml").write_text("[[grid]]".join(text.split("[[grid]]")[:3]))
    for module in ("gaingym.study.study_file", "gaingym.sweep.suite.finished"):
        monkeypatch.setattr(f"{module}.shipped_studies", lambda: {"suite": cut})
    cut.with_name("suite.json").write_bytes(SHIPPED.read_bytes())
    return cut.with_name("suite.json")


def test_a_learner_joins_the_scores_that_an_earlier_run_wrote(
    command, results, two_entries, monkeypatch
):
    command(SMALL, "learners=kernel --out ours")
    two_entries.write_bytes(Path("ours/suite.json").read_bytes())
    Path("mine.py").write_text(
        "def train(job):\n"
        "    return lambda obs: 0 * obs[:, : job.core.mode.size]\n"
        "def oracle(job):\n"
        "    return lambda obs: job.core.expert(obs)\n"
    )
    done = command(SMALL, "learners=mine:train --out a")
    assert done.out.startswith("mine:train has a mean success of 0.0%")
    kernel, mine = sorted(results("a", "suite.csv"), key=lambda row: row["method"])
    assert (mine["source"], kernel["source"]) == ("this run", "shipped")
    earlier = results("ours")
    assert float(kernel["mean"]) == np.mean([float(row["success"]) for row in earlier])
    assert float(kernel["mean_labels"]) == np.mean([float(row["labels"]) for row in earlier])
    assert float(kernel["Slalom_seconds"]) > 0
    assert "mine:train" in Path("a/suite.tex").read_text("utf-8")
    assert Path("a/figures/suite.pdf").is_file()
    assert list(json.loads(Path("a/suite.json").read_text())["methods"]) == ["mine:train"]

    done = command(SMALL, "learners=kernel kernel.use=mine:oracle --out b")
    assert "asks the expert as it runs" in done.out
    assert {(row["settings"], bool(row["mean"])) for row in results("b", "suite.csv")} == {
        ("", True),
        ("kernel.use mine:oracle", False),
    }

    monkeypatch.setattr(finished, "fingerprint", lambda: fingerprint() | {"files": "edited"})
    done = command(SMALL, "learners=mine:train --out a --resume")
    assert "kernel (stale)" in done.out
    assert "best other learner" not in done.out


@pytest.mark.parametrize("change", ["kernel.demos=2", "gust=0"])
def test_a_changed_entry_is_not_called_the_suite(command, results, two_entries, change):
    done = command(SMALL, "learners=kernel", change, "--out a")
    assert "Not the suite" in done.out
    assert [row["method"] for row in results("a", "suite.csv")] == ["kernel"]
    assert not is_same(json.loads(Path("a/suite.json").read_text())["tasks"], fingerprint())


def test_a_change_in_the_simulation_changes_the_fingerprint(two_entries, monkeypatch):
    before = fingerprint()
    assert is_same(before, json.loads(json.dumps(fingerprint())))
    monkeypatch.setattr("gaingym.study.settings.usual_size", lambda *_: 0.7)
    assert not is_same(before, fingerprint())


def test_the_shipped_scores_cover_every_entry():
    methods, _ = read_scores(SHIPPED, TITLES)
    assert {"expert", "bc", "dagger", "flow"} <= {method.name for method in methods}
    assert {method.mean.count for method in methods} == {3 * 100 * len(TITLES)}


def test_the_means_interval_covers_new_entries_and_seeds():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        rates = rng.uniform(0.2, 0.8, (8, 1)) + rng.uniform(-0.2, 0.2, (8, 3))
        mean = method(rates).mean
        covered += mean.low <= 0.5 <= mean.high
    assert 90 <= covered < 100
    assert method(np.tile([0.2, 0.5, 0.8], (8, 1))).mean.high > 0.57
    assert method(np.ones((8, 3))).mean.low < 1


def test_a_method_without_a_result_on_some_entry_has_no_mean():
    whole = method(np.ones((3, 2)))
    assert Method("m", {**whole.scores, "0": None}, "", "").mean.value is None
