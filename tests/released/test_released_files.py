"""What a released version stored opens whole."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gaingym import data
from gaingym.envs.setup import Setup
from gaingym.learning import load_policy
from gaingym.measure.assessment import estimate
from gaingym.measure.rollout import rollout
from gaingym.study.result import Result

FIRST, SECOND = RELEASES = [Path(__file__).parent / name for name in ("0.1.0", "0.2.0")]
EXPECTED = {folder: json.loads((folder / "expected.json").read_text()) for folder in RELEASES}
DATASETS = [(folder, name) for folder in RELEASES for name in EXPECTED[folder]["datasets"]]
LEROBOT = ("pretrained", "policies/lerobot.npz")
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


@each_release
def test_every_cell_gives_the_figures_of_its_table(folder):
    tables = [path for path in folder.glob("run/*.csv") if path.name != "pooled.csv"]
    rows = [row for path in tables for row in csv.DictReader(path.read_text("utf-8").splitlines())]
    cells = [Result.load(path) for path in (folder / "run/cells").iterdir()]
    by_row = {
        (c.identity["learner"]["name"], c.identity["seed"], c.settings["kd"][0]): c for c in cells
    }
    assert len(by_row) == len(rows) == {FIRST: 7, SECOND: 4}[folder]
    for row in rows:
        cell = by_row[row["learner"], int(row["seed"]), float(row["kd"])]
        assert len(cell.measures) == {FIRST: 23, SECOND: 32}[folder]
        for name, stored in cell.measures.items():
            wanted = pytest.approx(float(row[name])) if row[name] else None
            # The second comes from the outcomes by episode.
            assert stored.value == wanted, name
            assert estimate(name, [cell.assessment]).value == wanted, name


@pytest.mark.gym_api
@pytest.mark.parametrize("name", EXPECTED[FIRST]["commands"])
def test_every_policy_of_the_first_release_gives_the_same_commands(name):
    policy = load_policy(FIRST / "run/policies" / name)
    commands = policy(np.array(EXPECTED[FIRST]["observations"]))
    np.testing.assert_allclose(commands, EXPECTED[FIRST]["commands"][name], atol=1e-6)
    assert (policy.settings["posts"], policy.settings["gust"]) == (1, 3)
    assert name.endswith(".zip") or len(policy.data.frames) > 80


@pytest.mark.gym_api
@pytest.mark.parametrize("name", [n for n in EXPECTED[SECOND]["commands"] if n not in LEROBOT])
def test_every_policy_of_the_second_release_gives_the_same_commands(name):
    check_commands(name)


@pytest.mark.parametrize("name", LEROBOT)
def test_its_lerobot_policies_give_the_same_commands(name):
    pytest.importorskip("lerobot.policies", reason="scripts/test-lerobot runs these")
    check_commands(name)


def check_commands(name):
    policy, expected = load_policy(SECOND / name), EXPECTED[SECOND]["commands"][name]
    obs = np.array(expected["observations"])
    if name == "policies/cnn.npz":
        images = {"front": np.full((1, 16, 16, 3), 90, np.uint8)}
        obs = {"agent_pos": obs[:, :2], "environment_state": obs[:, 2:], "pixels": images}
    policy.reset(seed=0)
    np.testing.assert_allclose(policy(obs), expected["commands"], atol=1e-5)


@pytest.mark.parametrize(
    ("folder", "row"), [(FIRST, 0), (FIRST, 3), (FIRST, 4), (SECOND, 0), (SECOND, 1), (SECOND, 2)]
)
def test_a_policy_is_measured_in_the_settings_that_it_remembers(folder, row, command, results):
    before = results(folder / "run")[row]
    command("evaluate --episodes 8 --out a", folder / "run" / before["policy"])
    (after,) = results("a")
    for name in ("kd", "gust", "success", "val_loss", "labels", "steps_lost"):
        assert float(after[name]) == pytest.approx(float(before[name]), rel=1e-5), name


def test_what_was_stored_under_a_latency_keeps_the_rule_of_its_time(command, results):
    cells = [Result.load(path).settings for path in (SECOND / "run/cells").iterdir()]
    assert {(cell["latency"], cell.get("inference")) for cell in cells} == {
        (0.0, None),
        (0.1, "async-stale"),
    }
    for row, rule in ((1, "sync"), (2, "async-stale")):
        policy = SECOND / "run" / results(SECOND / "run")[row]["policy"]
        command("evaluate --episodes 2 --latency 0.2 --out", rule, policy)
        assert results(rule)[0]["inference"] == rule


def test_a_grasping_policy_still_runs_in_its_task(command, results):
    before = results(SECOND / "run")[3]
    command("evaluate --episodes 2 --out a", SECOND / "run" / before["policy"])
    assert [results("a")[0][key] for key in ("task", "arm")] == ["pick", "so101"]


@pytest.mark.parametrize(("folder", "name"), DATASETS)
def test_a_dataset_has_all_its_episodes_and_trains_a_clone(folder, name, command, results):
    episodes, wanted = data.read(folder / name), EXPECTED[folder]["datasets"][name]
    assert episodes.metadata.model_dump(mode="json").items() >= wanted["metadata"].items()
    for episode, stored in zip(episodes, wanted["episodes"], strict=True):
        found = (episode.success, episode.terminated, list(episode.stream), episode.steps)
        assert found == (stored["success"], stored["terminated"], stored["stream"], stored["steps"])
        for field, total in stored["sums"].items():
            assert np.abs(getattr(episode, field)).sum() == pytest.approx(total, rel=1e-12)
        assert {key: video.sum() for key, video in episode.images.items()} == stored.get(
            "images", {}
        )
    if not episodes[0].images:
        flags = "--learners kernel --episodes 2 --seeds 1 --out a"
        command("compare --dataset", folder / name, flags)
        assert int(results("a")[0]["labels"]) == episodes.steps


def test_a_twins_servo_moves_the_arm_as_it_did():
    setup = Setup("slalom", {"posts": 1, "servo": str(SECOND / "twin"), "servo_draw": 1})
    positions = rollout(setup, None, 0, 1).frames[:20:5, :2]
    np.testing.assert_allclose(positions, EXPECTED[SECOND]["twin_positions"], atol=1e-6)


@each_release
def test_running_a_study_again_loses_none_of_its_files(folder, command):
    shutil.copytree(folder / "run", "run")
    before = {path.read_bytes() for path in Path("run").rglob("*.*") if path.suffix != ".png"}
    before.remove(Path("run/run.json").read_bytes())
    flags = "--out run --workers 1 --set learners=kernel --overwrite"
    done = command("sweep", folder / "study.toml", flags)
    assert "already done" not in done.err
    assert before <= {path.read_bytes() for path in Path("run").rglob("*.*")}
