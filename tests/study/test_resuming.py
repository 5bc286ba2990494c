"""However a sweep is run or broken off, it ends with the same table."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest

pytestmark = pytest.mark.usefixtures("undrawn")

# Notes each start of a cell, and holds one cell until the test lets it go.
LEARNER = """
import os, pathlib, time
from gaingym_baselines import kernel

def train(job, tag: int = 0):
    with open("started", "a") as log:
        print(tag, os.getpid(), file=log)
    while tag == 3 and pathlib.Path("hold").exists():
        time.sleep(0.05)
    return kernel.train(job, width=1 + tag / 4)
"""
STUDY = """
posts = 1
episodes = 10
demos = 3
seeds = 1
learners = ["noted"]
noted.use = "noted:train"
[grid]
noted.tag = [0, 1, 2, 3]
"""


def prepare(folder):
    (folder / "noted.py").write_text(LEARNER)
    (folder / "s.toml").write_text(STUDY)
    return folder


def sweep(folder, *flags):
    words = [sys.executable, "-m", "gaingym", "sweep", "s.toml", "--out", "out", "--resume", *flags]
    return subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)


def started(folder):
    lines = (folder / "started").read_text().splitlines() if (folder / "started").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def tags(folder):
    return sorted(tag for tag, _ in started(folder))


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def hold_the_last_cell(folder, *flags):
    """Starts a sweep, and returns it and the held cell's process once all the others are stored."""
    (folder / "hold").touch()
    process = sweep(folder, *flags)
    wait_for(lambda: 3 in tags(folder) and len(list(folder.glob("out/cells/*.npz"))) == 3)
    return process, dict(started(folder))[3]


@pytest.fixture
def folder(tmp_path):
    yield prepare(tmp_path)
    (tmp_path / "hold").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("unbroken"))
    assert sweep(folder, "--workers", "1").wait() == 0
    return (folder / "out/results.csv").read_bytes()


def test_a_killed_sweep_resumes(folder, unbroken):
    process, _ = hold_the_last_cell(folder, "--workers", "2")
    process.kill()
    process.wait()
    (folder / "hold").unlink()
    assert sweep(folder, "--workers", "2").wait() == 0
    assert (folder / "out/results.csv").read_bytes() == unbroken
    assert tags(folder) == [0, 1, 2, 3, 3]


def test_a_killed_worker_is_replaced(folder, unbroken):
    process, worker = hold_the_last_cell(folder, "--workers", "2")
    os.kill(worker, signal.SIGKILL)
    (folder / "hold").unlink()
    assert process.wait() == 0
    assert (folder / "out/results.csv").read_bytes() == unbroken
    assert tags(folder) == [0, 1, 2, 3, 3]


def test_widening_the_grid_runs_only_the_new_cells(folder, unbroken):
    assert sweep(folder, "--workers", "1", "--set", "noted.tag=[0, 2]").wait() == 0
    assert sweep(folder, "--workers", "1").wait() == 0
    assert (folder / "out/results.csv").read_bytes() == unbroken
    assert tags(folder) == [0, 1, 2, 3]


def test_a_folder_in_use_is_refused(command):
    Path("out").mkdir()
    with filelock.FileLock("out/.lock"):
        done = command("compare --learners expert --out out", status=2)
    assert "Another gaingym run" in done.err


def test_dask_gives_the_same_table_though_a_worker_and_the_sweep_are_killed(folder, unbroken):
    import distributed

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as cluster:
        address = cluster.scheduler_address
        words = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        words += [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--nthreads",
            "1",
        ]
        environment = os.environ | {"PYTHONPATH": str(folder)}
        workers = [subprocess.Popen(words, cwd=folder, env=environment) for _ in range(2)]
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            process, held = hold_the_last_cell(folder, "--scheduler", address)
            next(worker for worker in workers if worker.pid == held).kill()
            wait_for(lambda: tags(folder).count(3) == 2)
            process.kill()
            process.wait()
            (folder / "hold").unlink()
            assert sweep(folder, "--scheduler", address).wait() == 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (folder / "out/results.csv").read_bytes() == unbroken
    assert tags(folder) == [0, 1, 2, 3, 3, 3]
    assert {pid for _, pid in started(folder)} == {worker.pid for worker in workers}


def test_a_lost_scheduler_is_named(folder):
    import distributed

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    words = [sys.executable, "-m", "gaingym", "sweep", "s.toml", "--scheduler"]
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as cluster:
        words.append(cluster.scheduler_address)
        process = subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: cluster.scheduler.tasks)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert "Lost the Dask scheduler" in message
    assert "Traceback" not in message
