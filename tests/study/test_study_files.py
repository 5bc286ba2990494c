"""Reading a study, and expanding it into cells."""

import pytest

from gaingym.errors import InputError
from gaingym.study.plan import Planner
from gaingym.study.study_file import Study, shipped_studies

TEXT = """learners = ["kernel", "wide"]
seeds = 2
posts = 1
[learner.wide]
use = "kernel"
demos = 3
[grid]
kp = [50, [100, 80]]
wide.width = [2, 3]
"""


def cells(tmp_path, content, changes=None):
    (tmp_path / "s.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    entries = Planner(Study.read(tmp_path / "s.toml", changes)).entries()
    return {cell.key: cell for entry in entries for cell in entry.cells}


def test_a_grid_expands_to_each_distinct_combination(tmp_path):
    planned = cells(tmp_path, TEXT).values()
    assert {(c.settings.kp, c.options.get("width"), c.settings.demos, c.seed) for c in planned} == {
        (kp, *learner, seed)
        for kp in ((50,), (100, 80))
        for learner in ((None, 20), (2, 3), (3, 3))
        for seed in (0, 1)
    }
    assert len(planned) == 12


def test_a_file_from_windows_is_the_same_study(tmp_path):
    windows = TEXT.replace("\n", "\r\n").encode("utf-8-sig")
    assert cells(tmp_path, windows).keys() == cells(tmp_path, TEXT).keys()


def test_changes_replace_keys_wherever_they_stand(tmp_path):
    changes = {"natural_frequency": [5, 6], "learners": "kernel", "seeds": 1, "posts": 2}
    planned = cells(tmp_path, TEXT.replace("wide.width = [2, 3]", ""), changes).values()
    assert [(c.settings.natural_frequency, c.settings.posts) for c in planned] == [(5, 2), (6, 2)]
    planned = cells(tmp_path, TEXT, {"wide.width": 4, "wide.demos": 5}).values()
    assert {(c.options.get("width"), c.settings.demos) for c in planned} == {(None, 20), (4, 5)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("seeds = ", "not valid TOML"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (TEXT.replace("seeds", "seed"), "Did you mean 'seeds'"),
        (TEXT.replace("kp =", "control_hertz ="), "Did you mean 'control_hz'"),
        (TEXT.replace("wide.width", "wde.width"), "Did you mean 'wide'"),
        (TEXT.replace("wide.width", "wide.with"), "Did you mean 'width'"),
        (TEXT + "seeds = [1, 2]", "belongs at the top"),
        (TEXT + "gust = []", "empty"),
        (TEXT + "gust = [1, true]", "true or false"),
        (TEXT + "kd = [10, -1]", "kd must be"),
        (TEXT + f"gust = {list(range(100))}\nkd = {list(range(1, 101))}", "at most 20,000"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        cells(tmp_path, content)


@pytest.mark.imitation
def test_the_shipped_studies_can_be_planned():
    assert set(shipped_studies()) >= {"compounding", "gains", "remedies", "interfaces", "tune"}
    for name in shipped_studies():
        assert len(Planner(Study.read(name)).entries()) >= 8
