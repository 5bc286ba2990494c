"""Writing a dataset loses nothing: not the user's files, and not the old dataset."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gaingym.data import read, write
from gaingym.errors import InputError

pytest.importorskip("minari")
pytest.importorskip("pyarrow")

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
SAMPLES = {"minari": RELEASED / "minari-v0", "lerobot": RELEASED / "lerobot"}
RECORD = "record --posts 1 --out set --overwrite"
each_format = pytest.mark.parametrize("format", SAMPLES)
posix = pytest.mark.skipif(os.name != "posix", reason="needs limits, signals and links")


@pytest.fixture(scope="module")
def episodes():
    return read(SAMPLES["lerobot"])


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def python(program, folder, *words):
    # Under a size limit, Python can leave truncated bytecode files; hence -B.
    command = [sys.executable, "-B", "-c", program, *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("minari", "data/notes.txt"),
        ("minari", "meta/info.json"),
        ("lerobot", "data/metadata.json"),
        ("lerobot", "data/chunk-000/file-001.parquet"),
        ("lerobot", "meta/episodes/.calibration"),
    ],
)
def test_a_users_file_in_a_dataset_is_named_and_kept(command, tmp_path, format, name):
    mine = shutil.copytree(SAMPLES[format], tmp_path / "set") / name
    named = name if mine.parent.exists() else mine.parent.name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("{}")
    before = contents(tmp_path)
    for words in ([RECORD], ["retarget", SAMPLES[format], "--kp 50 --out set --overwrite"]):
        assert f"[{named!r}]" in command(*words, status=2).err
        assert contents(tmp_path) == before


@posix
def test_a_link_in_place_of_our_folder_is_the_users(episodes, tmp_path):
    root = shutil.copytree(SAMPLES["minari"], tmp_path / "set")
    (root / "data").symlink_to((root / "data").rename(tmp_path / "big-disk"))
    with pytest.raises(InputError, match=r"\['data'\]"):
        write(episodes, root, overwrite=True)


@pytest.mark.parametrize("text", ['{"kp": 100}', '{"version": 2, "endings": []}', "notes"])
def test_a_file_that_only_has_the_stamps_name_is_kept(episodes, tmp_path, text):
    (tmp_path / "gaingym.json").write_text(text)
    with pytest.raises(InputError, match="not a dataset"):
        write(episodes, tmp_path, overwrite=True)


def test_episodes_that_another_tool_added_are_kept(episodes, tmp_path):
    index = shutil.copytree(SAMPLES["minari"], tmp_path / "set") / "data/metadata.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"total_episodes": 3}))
    with pytest.raises(InputError, match="counts 3 episodes, and gaingym wrote 2"):
        write(episodes, tmp_path / "set", overwrite=True)


@each_format
def test_released_and_damaged_datasets_are_replaced_in_either_format(episodes, tmp_path, format):
    root = shutil.copytree(SAMPLES[format], tmp_path / "set")
    write(episodes, root, "minari", overwrite=True)
    (root / "data/metadata.json").write_text("{")
    write(episodes, root, "lerobot", overwrite=True)
    (root / "meta/stats.json").unlink()
    write(episodes.select([0]), root, "lerobot", overwrite=True)
    assert (len(read(root)), list(tmp_path.iterdir())) == (1, [root])


LIMITED = """
import resource, sys
from gaingym.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


@posix
@pytest.mark.parametrize(
    ("format", "limit"), [("minari", 20_000), ("minari", 200_000), ("lerobot", 20_000)]
)
def test_a_size_limit_gives_one_line_and_changes_nothing(tmp_path, format, limit):
    shutil.copytree(SAMPLES[format], tmp_path / "set")
    before = contents(tmp_path)
    done = python(LIMITED, tmp_path, str(limit), *f"{RECORD} --format {format}".split())
    *progress, last = done.stderr.splitlines()
    assert (done.returncode, last) == (2, "gaingym: error: Cannot write set: File too large.")
    assert all(line.startswith(("Recording", "Writing")) for line in progress)
    assert contents(tmp_path) == before


def test_a_disk_that_is_full_only_on_syncing_leaves_no_folders(episodes, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="set: No space left") as caught:
        write(episodes, tmp_path / "a/b/set", "lerobot")
    assert (caught.value.errno, contents(tmp_path)) == (errno.ENOSPC, {})


def test_a_failed_swap_never_takes_the_old_dataset_with_it(episodes, tmp_path, monkeypatch):
    root, rename = shutil.copytree(SAMPLES["minari"], tmp_path / "set"), Path.rename
    before = contents(tmp_path)

    def only_away(source, target):
        if target == root:
            raise OSError(errno.EIO, "lost")
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", only_away)
        with pytest.raises(OSError, match="Cannot write"):
            write(episodes, root, "lerobot", overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        write(episodes, root, "lerobot")
    assert contents(tmp_path) == before


KILLED = """
import os, pathlib, sys
from gaingym.data import read, write
rename, left = pathlib.Path.rename, int(sys.argv[2])

def counted(*paths):
    global left
    if left:
        rename(*paths)
        left -= 1
    if not left:
        os._exit(9)

pathlib.Path.rename = counted
write(read(sys.argv[1]).select([0]), "set", "lerobot", overwrite=True)
"""


@pytest.mark.parametrize(("renames", "kept"), [(0, 2), (1, 2), (2, 1)])
def test_the_next_write_clears_up_after_a_killed_one(episodes, tmp_path, renames, kept):
    root = shutil.copytree(SAMPLES["lerobot"], tmp_path / "set")
    assert python(KILLED, tmp_path, SAMPLES["lerobot"], str(renames)).returncode == 9
    assert list(tmp_path.glob(".set.*"))
    with pytest.raises(InputError, match="--overwrite"):
        write(episodes, root, "lerobot")
    assert (len(read(root)), list(tmp_path.iterdir())) == (kept, [root])


def test_a_second_write_is_refused_while_one_is_in_progress(episodes, tmp_path, monkeypatch):
    def write_meanwhile(_):
        monkeypatch.undo()
        with pytest.raises(InputError, match="Another gaingym run"):
            write(episodes.select([0]), tmp_path / "set", "lerobot")

    monkeypatch.setattr(os, "fsync", write_meanwhile)
    write(episodes, tmp_path / "set", "lerobot", overwrite=True)
    assert (len(read(tmp_path / "set")), len(list(tmp_path.iterdir()))) == (2, 1)


@posix
def test_a_disk_without_locks_is_written_to(episodes, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    write(episodes, tmp_path / "set", "lerobot")
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
