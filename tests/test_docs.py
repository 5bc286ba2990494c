"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from gaingym.study.plan import Planner
from gaingym.study.study_file import Study

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readme_shows_the_tested_training_example():
    example = (ROOT / "examples/train.py").read_text()
    assert example in blocks("README.md", "python")
    assert len(example.splitlines()) <= 10


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
                assert anchor in slugs, (page, anchor)


def run_page(page):
    names = {}
    exec("\n".join(blocks(f"docs/{page}.md", "python")), names)
    return SimpleNamespace(**names)


def test_the_measures_page_finds_that_the_expert_pulls_back():
    page = run_page("measures")
    assert page.pull_back(page.sums).low > 0.02


def test_the_forecast_page_agrees_with_its_shove_and_the_results_page():
    page = run_page("forecast")
    assert page.told.success == pytest.approx(0.59, abs=0.1)
    assert page.per_step(page.left[:, -1], 5) == pytest.approx(
        page.told.loop_gain[page.at], abs=0.02
    )


def test_the_studies_page_measures_both_of_its_points():
    rows = run_page("studies").run.rows()
    assert rows[1]["labels"] == pytest.approx(2 * rows[0]["labels"], rel=0.05)


def test_the_theory_page_builds_the_loop_that_it_describes():
    loop = run_page("theory").loop
    assert (loop.n, loop.dt, loop.lag) == (7, 0.02, 1)


def test_the_policies_page_holds_its_pose(capsys):
    run_page("policies")
    assert float(capsys.readouterr().out) > 0.5


def test_the_tasks_page_writes_a_task_that_passes_its_check():
    assert run_page("tasks").Touch.seconds == 4


def test_the_study_file_has_its_cells(tmp_path):
    (tmp_path / "s.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert len(Planner(Study.read(tmp_path / "s.toml")).entries()) == 2 * 2 * 2 * 2
