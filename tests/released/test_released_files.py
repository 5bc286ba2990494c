"""What a released version stored opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gaingym import data
from gaingym.learning import load_policy
from gaingym.measure.assessment import estimate
from gaingym.study.result import Result

FOLDER = Path(__file__).parent / "0.1.0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_every_cell_gives_the_figures_of_its_table(results):
    rows = results(FOLDER / "run") + results(FOLDER / "run", "confirmation.csv")
    cells = [Result.load(path) for path in (FOLDER / "run/cells").iterdir()]
    by_row = {
        (c.identity["learner"]["name"], c.identity["seed"], c.settings["kd"][0]): c for c in cells
    }
    assert len(by_row) == len(rows) == 7
    for row in rows:
        cell = by_row[row["learner"], int(row["seed"]), float(row["kd"])]
        assert len(cell.measures) == 23
        for name, stored in cell.measures.items():
            wanted = pytest.approx(float(row[name])) if row[name] else None
            # The second comes from the outcomes by episode.
            assert stored.value == wanted, name
            assert estimate(name, [cell.assessment]).value == wanted, name


@pytest.mark.parametrize("name", EXPECTED["commands"])
def test_every_policy_gives_the_same_commands(name):
    policy = load_policy(FOLDER / "run/policies" / name)
    commands = policy(np.array(EXPECTED["observations"]))
    np.testing.assert_allclose(commands, EXPECTED["commands"][name], atol=1e-6)
    assert (policy.settings["posts"], policy.settings["gust"]) == (1, 3)
    assert name.endswith(".zip") or len(policy.data.frames) > 80


@pytest.mark.parametrize("learner", ["kernel", "fourier", "bc"])
def test_a_policy_is_measured_in_the_settings_that_it_remembers(learner, command, results):
    before = next(row for row in results(FOLDER / "run") if row["learner"] == learner)
    assert command("evaluate --episodes 8 --out a", FOLDER / "run" / before["policy"]).status == 0
    (after,) = results("a")
    for name in ("kd", "gust", "success", "val_loss", "labels"):
        assert float(after[name]) == pytest.approx(float(before[name])), name


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_a_dataset_has_all_its_episodes_and_trains_a_clone(name, command, results):
    episodes, wanted = data.read(FOLDER / name), EXPECTED["datasets"][name]
    assert episodes.metadata.model_dump(mode="json").items() >= wanted["metadata"].items()
    for episode, one in zip(episodes, wanted["episodes"], strict=True):
        found = (episode.success, episode.terminated, list(episode.stream), episode.steps)
        assert found == (one["success"], one["terminated"], one["stream"], one["steps"])
        for field, total in one["sums"].items():
            assert np.abs(getattr(episode, field)).sum() == pytest.approx(total, rel=1e-12)
    flags = "--learners kernel --episodes 2 --seeds 1 --out a"
    assert command("compare --dataset", FOLDER / name, flags).status == 0
    assert int(results("a")[0]["labels"]) == episodes.steps


def test_running_a_study_again_loses_none_of_its_files(command):
    shutil.copytree(FOLDER / "run", "run")
    before = {path.read_bytes() for path in Path("run").rglob("*.*") if path.suffix != ".png"}
    before.remove(Path("run/run.json").read_bytes())
    flags = "--out run --workers 1 --set learners=kernel --overwrite"
    done = command("sweep", FOLDER / "study.toml", flags)
    assert done.status == 0
    assert "already done" not in done.err
    assert before <= {path.read_bytes() for path in Path("run").rglob("*.*")}
