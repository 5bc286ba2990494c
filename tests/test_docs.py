"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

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


@pytest.mark.parametrize("page", ["measures", "studies", "forecast", "theory"])
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(f"docs/{page}.md", "python")), {})
    assert re.search(r"\d", capsys.readouterr().out)


def test_the_study_file_has_its_cells(tmp_path):
    (tmp_path / "s.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert len(Planner(Study.read(tmp_path / "s.toml")).entries()) == 2 * 2 * 2 * 2
