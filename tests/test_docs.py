"""The manual's examples run, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from gaingym.report.glossary import TERMS
from gaingym.study.plan import Planner
from gaingym.study.study_file import Study

ROOT = Path(__file__).parents[1]


def blocks(page, language, until="\0"):
    text = (ROOT / page).read_text("utf-8").partition(until)[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def walk(page, command, shortening_flags):
    """Run a walk-through's commands, each with flags that shorten it. The first block installs."""
    script = "".join(blocks(f"docs/{page}.md", "sh", until="\n## ")[1:])
    for line in script.replace("\\\n", "").splitlines():
        if not line.startswith("gaingym "):
            continue
        arguments = line.removeprefix("gaingym ")
        extra = [flags for start, flags in shortening_flags.items() if arguments.startswith(start)]
        printed = command(arguments, *extra).out.splitlines()
        if not arguments.startswith("record"):
            assert any(text.startswith("Next: ") for text in printed[:4]), arguments


@pytest.mark.imitation
def test_the_walk_through_for_an_algorithm(command, results):
    page = "docs/benchmark-your-algorithm.md"
    Path("neighbours.py").write_text(blocks(page, "python")[0])
    Path("mine.toml").write_text(blocks(page, "toml")[0])
    small = "--workers 1 --set seeds=1 episodes=4 posts=1 bc.batches=5"
    flags = {"compare": f"{small} dagger.batches=5 dagger.rounds=1 demos=2", "sweep mine": small}
    flags["sweep suite"] = "--workers 1 --set seeds=1 episodes=1"
    walk("benchmark-your-algorithm", command, flags)
    assert {row["labels"] for row in results("runs/mine-gains", "pooled.csv")} == {"4000"}


@pytest.mark.gym_api
def test_the_walk_through_for_rl(command, results, monkeypatch, capsys):
    from stable_baselines3 import PPO

    example, pick, batches = blocks("docs/train-with-rl.md", "python")
    assert example == (ROOT / "examples/train.py").read_text()
    assert pick == (ROOT / "examples/pick.py").read_text()
    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda model, _: learn(model, 1))
    exec(example + pick + batches, {})
    capsys.readouterr()
    walk(
        "train-with-rl",
        command,
        {
            "evaluate ppo": "--episodes 3 --posts 1",
            "evaluate pick": "--episodes 2",
        },
    )
    assert results("runs/ppo-soft")[0]["kp"] == "25"
    assert results("runs/ppo-late")[0]["latency"] == "0.2"


def test_the_walk_through_for_gains(command, results):
    flags = {
        "record": "--episodes 2",
        "sweep": "--workers 1 --set seeds=1 confirm=0 episodes=2 demos=2 flow.batches=5",
        "sweep tune": "p_gain=[16,32]",
        "sweep timing": "control_hz=15 chunk=8",
        "predict": "--steps 5",
    }
    walk("choosing-gains", command, flags)
    assert {row["p_gain"] for row in results("runs/timing")} == {"32"}


def test_the_glossary_has_the_reports_terms_in_their_words():
    page = (ROOT / "docs/glossary.md").read_text("utf-8")
    rows = re.findall(r"^\| (.*?) \| (.*?) \|$", page.partition("The manual also")[0], re.MULTILINE)
    assert len(rows) > 10
    assert [term for term, meaning in rows[1:] if TERMS[term] != meaning] == []


def test_the_citation_is_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                assert anchor in anchors(target), (page, anchor)


def run_page(page):
    """Run a page's Python blocks in order, and return the names that they define."""
    names = {}
    exec("\n".join(blocks(f"docs/{page}.md", "python")), names)
    return SimpleNamespace(**names)


def test_the_measures_page_finds_that_the_expert_pulls_back():
    page = run_page("measures")
    assert page.pull_back(page.sums).low > 0.02


def test_the_forecast_page_agrees_with_its_perturbation_and_the_results_page():
    page = run_page("forecast")
    assert page.prediction.success == pytest.approx(0.59, abs=0.1)
    measured = page.per_step(page.remaining[:, -1], 5)
    assert measured == pytest.approx(page.prediction.loop_gain[page.steps], abs=0.02)


def test_the_studies_page_measures_both_of_its_points():
    rows = run_page("studies").run.rows()
    assert rows[1]["labels"] == pytest.approx(2 * rows[0]["labels"], rel=0.05)


def test_the_theory_page_builds_the_loop_that_it_describes():
    loop = run_page("theory").loop
    assert (loop.n, loop.dt, loop.lag) == (7, 0.02, 1)


def test_the_policies_page_holds_its_pose_and_loads_a_saved_policy(command, capsys):
    command("compare --learners kernel --seeds 1 --out runs/kernel --demos 2 --episodes 2")
    page = run_page("policies")
    assert float(capsys.readouterr().out) > 0.5
    assert page.policy(page.obs).shape == (2,)


def test_the_tasks_page_writes_a_task_that_passes_its_check():
    assert run_page("tasks").Touch.seconds == 4


def test_the_study_file_has_its_cells(tmp_path):
    (tmp_path / "s.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert len(Planner(Study.read(tmp_path / "s.toml")).entries()) == 2 * 2 * 2 * 2
