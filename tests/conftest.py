import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from gaingym.cli import main
from gaingym.report.page import Panel

ROOT = Path(__file__).parents[1]
REAL_ARMS = {
    "menagerie_so101": "so101/so101.xml",
    "fr3": "fr3/fr3.xml",
    "panda": "panda/panda.xml",
    "so_arm100": "so_arm100/scene.xml",
}


EXPECTED_SKIPS = ("GAINGYM_TEST_DATA is unset", "needs Gymnasium 1.x", "scripts/test-lerobot runs")


def _fail_if_skipped(report):
    """In CI, a test that lacks a program or a library must not pass for one that ran."""
    if report.skipped and os.environ.get("GAINGYM_FAIL_ON_SKIP"):
        reason = str(report.longrepr)
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"Unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(autouse=True, scope="module")
def _quiet_machine(tmp_path_factory):
    """One BLAS thread, and a scratch folder for the log that MuJoCo writes where it runs."""
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture
def arm(request):
    """The `arm` argument for a built-in or a real arm's name."""
    if request.param not in REAL_ARMS:
        return request.param
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    return str(Path(folder, "arms", REAL_ARMS[request.param]))


@pytest.fixture
def make_vector():
    """`gymnasium.make_vec`, where it makes the native batch."""
    if gymnasium.__version__.startswith("0."):
        pytest.skip("the native VectorEnv needs Gymnasium 1.x")
    return gymnasium.make_vec


@pytest.fixture
def make_sb3():
    pytest.importorskip("stable_baselines3")
    from gaingym.sb3 import make_vec_env

    return make_vec_env


@pytest.fixture
def expert_wins():
    """Which of a core's simulations the expert brings to success, one episode each."""

    def run(core):
        obs = core.reset(0, np.arange(core.num_envs))
        active, won = np.ones(core.num_envs, bool), np.zeros(core.num_envs, bool)
        while active.any():
            outcome = core.step(core.expert(obs), active)
            won |= active & outcome.success
            active &= ~(outcome.terminated | outcome.truncated)
            obs = core.obs
        return won

    return run


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `gaingym ...` in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, status=0):
        returned = main([part for word in words for part in _split(word)])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run


@pytest.fixture
def undrawn(monkeypatch):
    """Builds a report's figures but does not render them, which takes half of a small study."""
    blank = {"png": b"", "pdf": b""}
    monkeypatch.setattr("gaingym.report.figure._render", lambda name, _: Panel(name, blank, ""))


def _split(word):
    return [str(word)] if isinstance(word, Path) else word.split()


@pytest.fixture(scope="session")
def results():
    """Reads a run's table."""

    def read(folder, name="results.csv"):
        with open(Path(folder, name), newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def browser(tmp_path):
    """Opens a copy of a page in Chromium with no network, and gives what a script returns of it."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")

    def run(page, script, width=1400):
        shutil.copy(page, tmp_path / "page.html")
        # From outside a frame, as a report lets no other script run.
        (tmp_path / "outer.html").write_text(
            f"""<script>function look(page) {{ {script} }}</script><pre></pre>
            <iframe src="page.html" width="{width}" height="800" onload="document.querySelector(
                'pre').textContent = JSON.stringify(look(this.contentDocument))"></iframe>"""
        )
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
        flags += " --disable-background-networking --disable-component-update"
        flags += " --enable-logging=stderr --allow-file-access-from-files"
        flags += " --no-sandbox" * (os.geteuid() == 0)
        words = ["chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        words += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "outer.html").as_uri()]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True)
        assert "CONSOLE" not in done.stderr
        return json.loads(html.unescape(re.search("<pre>(.*)</pre>", done.stdout)[1]))

    return run


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Builds a copy of a project into a wheel, and gives an environment that imports from it."""

    def build(project):
        scratch = tmp_path_factory.mktemp("install")
        junk = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
        shutil.copytree(ROOT / project, scratch / "source", ignore=junk)
        flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", scratch / "site"]
        pip = [sys.executable, "-m", "pip", "install", "-q", *flags, scratch / "source"]
        subprocess.run(pip, check=True, capture_output=True)
        return os.environ | {"PYTHONPATH": str(scratch / "site")}

    return build


# Made-up recordings of a hobby arm, as LeRobot stores them.

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
TICK = 360 / 4095


def targets(seed, frames=240, hertz=0.5):
    """Degrees (frames, 5): three sines a joint, up to about `hertz` at 30 frames a second."""
    rng, time = np.random.default_rng(seed), np.arange(frames)[:, None, None] / 30
    waves = np.sin(
        2 * np.pi * hertz * rng.uniform(0.2, 1, (5, 3)) * time + rng.uniform(0, 6, (5, 3))
    )
    return 15 * waves.sum(axis=2)


def follow(sent, lag=0.1, hz=30, tick=TICK):
    """The readings of first-order servos."""
    keep = np.exp(-1 / hz / lag)
    exact = sent[0] + lfilter([0, 1 - keep], [1, -keep], sent - sent[0], axis=0)
    return np.round(exact / tick) * tick


def save(name, episodes, joints=JOINTS, fps=30, hz=None, **info):
    """A v2.1 folder of pairs of positions and targets, whose timestamps tick at `hz`."""
    root = Path(name)
    for folder in ("meta", "data/chunk-000"):
        (root / folder).mkdir(parents=True)
    for number, (positions, sent) in enumerate(episodes):
        rows = pd.DataFrame({"observation.state": list(positions), "action": list(sent)})
        rows = rows.assign(episode_index=number, timestamp=rows.index / (hz or fps))
        rows.to_parquet(root / f"data/chunk-000/episode_{number:06d}.parquet")
    info |= {"codebase_version": "v2.1", "fps": fps, "total_episodes": len(episodes)}
    info["total_frames"] = sum(len(positions) for positions, _ in episodes)
    info["features"] = {key: {"names": list(joints)} for key in ("observation.state", "action")}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.fixture
def robot(command):
    """The functions above, and four healthy episodes. Folders are made in the test's own."""
    pytest.importorskip("pyarrow")
    episodes = [(follow(sent), sent) for sent in map(targets, range(4))]
    return SimpleNamespace(
        targets=targets, follow=follow, save=save, episodes=episodes, joints=JOINTS
    )
