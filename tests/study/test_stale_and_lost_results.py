"""A stored result is used only while it is current and whole, and is never lost."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("undrawn")

SMALL = "--posts 1 --episodes 10 --demos 3 --seeds 1 --workers 1 --out a"
ROOT = Path(__file__).parents[2]


def contents(folder):
    return {
        path.read_bytes() for path in Path(folder).rglob("*") if path.suffix in (".npz", ".csv")
    }


@pytest.mark.parametrize("flags", ["", "--overwrite", "--latency 0.05"])
def test_a_learner_whose_weights_have_changed_runs_again(command, results, flags):
    Path("signed.py").write_text(
        "import pathlib\nfrom gaingym_baselines import kernel\n"
        "def train(job):\n    sign = float(pathlib.Path('weights').read_text())\n"
        "    clone = kernel.train(job)\n    return lambda obs: sign * clone(obs)\n"
    )
    words = f"compare {SMALL} --learners kernel signed:train {flags}"
    Path("weights").write_text("1")
    command(words)
    before, good = contents("a"), results("a")[1]["success"]
    assert "2 of 2 are already done" in command(words, "--resume").err
    Path("weights").write_text("-1")
    assert "1 of 2 are already done, of kernel (1)" in command(words).err
    assert float(results("a")[1]["success"]) == 0 < float(good)
    assert before < contents("a")


def test_a_task_of_ones_own_runs_again_too(command, results):
    Path("posts.py").write_text(
        "import pathlib\nfrom gaingym.tasks import Slalom\n"
        "class Posts(Slalom):\n    def __init__(self, arm, dt):\n"
        "        super().__init__(arm, dt, int(pathlib.Path('count').read_text()))\n"
    )
    for count, steps in (("1", "65"), ("2", "107")):
        Path("count").write_text(count)
        command("compare --task posts:Posts --learners expert --episodes 2 --seeds 1 --out a")
        assert results("a")[0]["steps_allowed"] == steps


def test_a_change_to_gaingym_its_learners_or_mujoco_runs_a_cell_again(tmp_path):
    site = tmp_path / "site"
    for folder in ("gaingym", "baselines"):
        name = folder if folder == "gaingym" else "gaingym_baselines"
        shutil.copytree(ROOT / folder, site / name)

    def reused():
        words = [sys.executable, "-m", "gaingym", "compare", *SMALL.split(), "--learners", "kernel"]
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, check=True)
        return b"already done" in done.stderr

    assert not reused()
    for edited in ("gaingym/tasks/slalom.py", "gaingym_baselines/kernel.py"):
        (site / edited).write_text((site / edited).read_text() + "\nEDITED = True\n")
        assert not reused()
    (site / "mujoco-99.dist-info").mkdir()
    (site / "mujoco-99.dist-info/METADATA").write_text("Name: mujoco\nVersion: 99\n")
    assert not reused()
    assert len(list(tmp_path.glob("a/cells/*"))) == 4


def test_code_that_changes_during_a_study_makes_no_result(command, results):
    Path("restless.py").write_text(
        "from gaingym_baselines import kernel\n"
        "def train(job):\n    open(__file__, 'a').write('# edited')\n    return kernel.train(job)\n"
    )
    command("compare", SMALL, "--seeds 2 --learners restless:train", status=1)
    assert "restless differs" in results("a")[1]["error"]


def test_evaluate_keeps_the_cell_of_a_policy_that_has_changed(command, results):
    Path("late.py").write_text(
        "import pathlib\ndef act(obs):\n"
        "    return [float(pathlib.Path('w').read_text()) if obs[2] else 0.01, 0]\n"
    )
    stored = []
    for weight in ("0.01", "-0.1"):
        Path("w").write_text(weight)
        command("evaluate late:act --posts 1 --episodes 2 --out a")
        stored.append(contents("a"))
    assert stored[0] < stored[1]
    assert len(list(Path("a/cells").iterdir())) == 2


def test_a_confirmation_outlives_a_run_without_one(command):
    Path("s.toml").write_text(
        'posts = 1\nepisodes = 5\ndemos = 2\nseeds = 1\nlearners = ["kernel"]\n'
        "[grid]\nkd = [20, 40]"
    )
    command("sweep s.toml --out a --workers 1")
    before = Path("a/confirmation.csv").read_bytes()
    command("sweep s.toml --out a --set confirm=0")
    assert Path("a/confirmation.csv").read_bytes() == before
    command("sweep s.toml --out a --workers 1 --set confirm=0 gust=1 --overwrite")
    assert not Path("a/confirmation.csv").exists()
    assert Path("a/superseded/1/confirmation.csv").read_bytes() == before


@pytest.mark.parametrize("folder", ["cells", "policies"])
@pytest.mark.parametrize("keep", [None, 0, 500])
def test_a_lost_or_truncated_file_is_made_again(command, folder, keep):
    command("compare --learners kernel", SMALL)
    table, (path,) = Path("a/results.csv").read_bytes(), Path("a", folder).iterdir()
    content = path.read_bytes()
    path.unlink() if keep is None else path.write_bytes(content[:keep])
    command("compare --learners kernel", SMALL)
    assert Path("a/results.csv").read_bytes() == table
    # A cell also holds the seconds that its training took.
    assert path.stat().st_size == pytest.approx(len(content), abs=30)


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP])
def test_a_disk_without_locks_will_do(command, results, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    command("compare --learners expert", SMALL)
    assert results("a")[0]["success"] == "1"
