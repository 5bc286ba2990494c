"""An output folder loses nothing of the user's, and never holds a mix of two runs."""

import errno
import json
import os
import shutil
from pathlib import Path

import filelock
import pytest

RELEASED = Path(__file__).parent / "released/0.2.0"
SMALL = "--posts 1 --episodes 4"
WRITERS = {
    "compare": f"compare {SMALL} --demos 2 --seeds 1 --learners kernel",
    "evaluate": f"evaluate {next(RELEASED.glob('run/policies/flow*'))} --episodes 4",
    "diagnose": "diagnose --demos log",
    "identify": "identify log",
    "twin": "twin log --arm planar2 --kp 100 --kd 20",
    "rehearse": f"rehearse {next(RELEASED.glob('run/policies/flow*'))} --dataset log --runs 1",
    "predict": "predict --arm mass --steps 2",
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    from gaingym.cli import main

    folder = tmp_path_factory.mktemp("log") / "log"
    assert main(["record", *SMALL.split(), "--gust", "1", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def run(command, log):
    shutil.copytree(log, "log")
    return lambda name, *more, status=0: command(WRITERS[name], "--out paper", *more, status=status)


def contents(folder="paper"):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_in_use_is_refused(run, name):
    Path("paper").mkdir()
    with filelock.FileLock("paper/.lock"):
        done = run(name, status=2)
    assert ("Another gaingym run" in done.err, contents()) == (True, {})


@pytest.mark.parametrize("name", ["diagnose", "compare", "predict"])
def test_the_users_pictures_stay_whatever_their_names(run, name):
    stems = ("departures", "displaced-7", "success", "course-2", "failure", "envelopes-3")
    mine = {f"{folder}{stem}.png": b"mine" for stem in stems for folder in ("", "figures/")}
    Path("paper/figures").mkdir(parents=True)
    for file, content in mine.items():
        Path("paper", file).write_bytes(content)
    for flags in ("", "--overwrite"):
        run(name, flags)
        assert contents().items() >= mine.items()


def test_our_figures_that_a_new_report_lacks_are_removed_unless_edited(run):
    run("diagnose")
    ours, edited, *_ = sorted(Path("paper/figures").iterdir())
    edited.write_bytes(b"retouched")
    run("identify", "--overwrite")
    assert (ours.exists(), edited.read_bytes()) == (False, b"retouched")


def test_an_edited_table_is_set_aside_and_a_table_of_the_users_own_is_refused(run, command):
    run("compare")
    table = Path("paper/pooled.tex").read_text()
    Path("paper/pooled.tex").write_text("% edited")
    assert "pooled.tex to paper/superseded/1" in run("compare").err
    assert Path("paper/superseded/1/pooled.tex").read_text() == "% edited"
    assert Path("paper/pooled.tex").read_text() == table
    Path("other").mkdir()
    Path("other/pooled.tex").write_text("mine")
    refused = command(WRITERS["compare"], "--out other --overwrite", status=2)
    assert "from something else" in refused.err
    assert contents("other") == {"pooled.tex": b"mine"}


def test_a_folder_of_an_earlier_release_is_replaced_and_its_files_kept(run):
    shutil.copytree(RELEASED / "twin", "paper")
    Path("paper/report.html").write_text("old")
    before = contents()
    assert "--overwrite" in run("twin", status=2).err
    run("twin", "--overwrite")
    assert contents("paper/superseded/1") == before


@pytest.mark.parametrize("name", ["diagnose", "compare"])
@pytest.mark.parametrize("room", [1, 4])
def test_a_full_disk_leaves_the_earlier_run_whole(run, monkeypatch, name, room):
    run(name)
    before, left, sync = contents(), iter(range(room + 2 * (name == "compare"))), os.fsync

    def filling(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "full")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    change = "--gust 3" if name == "compare" else "--bandwidth 0.1"
    assert "No space left" in run(name, "--overwrite", change, status=2).err
    after = contents()
    assert after.items() >= before.items()
    assert all(file.startswith(("cells/", "policies/")) for file in after.keys() - before.keys())


def test_a_refused_command_leaves_no_folder_and_a_newer_record_is_named(run, command):
    command("identify absent.csv --out a/b", status=2)
    assert not Path("a").exists()
    Path("paper").mkdir()
    Path("paper/.gaingym-files.json").write_text(json.dumps({"version": 2, "files": {}}))
    assert "version 2" in run("identify", status=2).err


def test_only_a_study_replaces_a_studys_report(run):
    run("compare")
    before = contents()
    assert "is a study's" in run("diagnose", "--overwrite", status=2).err
    assert contents() == before
