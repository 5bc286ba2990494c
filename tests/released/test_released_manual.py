"""The Python examples of a released manual still run, and still do what it said."""

import json
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest

PAGES, LATER_PAGES = (
    json.loads((Path(__file__).parent / release / "examples.json").read_text("utf-8"))
    for release in ("0.1.0", "0.2.0")
)


def run(page, *chosen):
    names = {}
    for index in chosen or range(len(PAGES[page])):
        exec(PAGES[page][index], names)
    return SimpleNamespace(**names)


@pytest.mark.gym_api
def test_environments(command):
    Path("panda.xml").write_text(
        Path(__file__)
        .parents[2]
        .joinpath("assets/arms/spatial7.xml")
        .read_text()
        .replace("flange", "hand")
    )
    page = run("environments")
    assert page.info["is_success"]
    assert page.env.action_space.shape == (7,)


@pytest.mark.gym_api
def test_rl(command):
    assert run("rl", 0).env.num_envs == 64
    native = [] if gymnasium.__version__ < "1" else [1]
    page = SimpleNamespace(gymnasium=gymnasium)
    for index in (0, *native, 2, 3):
        exec(PAGES["rl"][index], vars(page))
    assert type(page.env).__name__ == "RecordVideo"


@pytest.mark.imitation
def test_data(command, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "data")
    command("record --out data/slalom-v0 --episodes 2 --gust 1.5")
    page = run("data")
    assert page.env.spec.id == "gaingym/Slalom-v0"
    assert len(page.trajectories) == len(page.data.read("data/slalom-lerobot")) == 2


def test_evaluate_and_learners(command, results):
    Path("neighbours.py").write_text(PAGES["learners"][0])
    flags = "--posts 1 --episodes 10 --seeds 1 --workers 1 --out runs/kernel"
    command("compare --learners kernel neighbours:train", flags)
    assert float(results("runs/kernel")[1]["success"]) >= 0.5
    assert run("evaluate").obs[4] > -0.5


def test_measures_forecast_studies_and_theory(command):
    assert len(run("measures").sums[0].frames) == 50
    assert 0.4 < run("forecast").told.success < 0.8
    assert [row["demos"] for row in run("studies").run.rows()] == [5, 10]
    assert run("theory").loop.n == 7


def test_the_pages_of_the_second_release(capsys):
    names = {}
    exec("\n".join([*LATER_PAGES["policies"], *LATER_PAGES["tasks"]]), names)
    assert float(capsys.readouterr().out) > 0.5
    assert names["Touch"].seconds == 4
