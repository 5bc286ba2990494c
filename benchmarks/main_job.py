"""The default `gaingym compare` from the shell, beside the same command of an earlier commit."""

import json
import os
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import Row

FIRST_RELEASE = "cc6a0c9"
_ROOT = Path(__file__).parents[1]
_PYTHON = _ROOT / ".venv-demo/bin/python"
_PACKAGES = {"gaingym": "gaingym", "assets": "gaingym_assets", "baselines": "gaingym_baselines"}


def _check_out(commit: str, folder: Path) -> None:
    archive = folder / "source.tar"
    subprocess.run(["git", "archive", "-o", archive, commit, *_PACKAGES], cwd=_ROOT, check=True)
    with tarfile.open(archive) as source:
        source.extractall(folder, filter="data")
    for name, package in _PACKAGES.items():
        (folder / name).rename(folder / package)


def _run(source: Path | None) -> tuple[float, dict[str, float]]:
    """The seconds of wall time, and each learner's mean success."""
    environment = os.environ | {"PYTHONPATH": str(source or "")}
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        printed = subprocess.run(
            [_PYTHON, "-m", "gaingym", "compare", "--json"],
            cwd=scratch,
            env=environment,
            capture_output=True,
            check=True,
        ).stdout
        seconds = time.perf_counter() - began
    rows = json.loads(printed)["results"]
    return seconds, {
        name: float(np.mean([row["success"] for row in rows if row["learner"] == name]))
        for name in dict.fromkeys(row["learner"] for row in rows)
    }


def default_comparison(rounds: int = 2) -> Row:
    """Both use the demo's packages, and take turns. Each one's best round counts."""
    with tempfile.TemporaryDirectory() as old:
        _check_out(FIRST_RELEASE, Path(old))
        sources = {"now": None, FIRST_RELEASE: Path(old)}
        runs = [[_run(source) for source in sources.values()] for _ in range(rounds)]
    seconds = np.array([[spent for spent, _ in both] for both in runs])
    share = seconds[:, 0].min() / seconds[:, 1].min()
    detail = [
        f"{name}: {', '.join(f'{one:.1f}' for one in spent)} s; success "
        + ", ".join(f"{learner} {rate:.1%}" for learner, rate in success.items())
        for name, spent, (_, success) in zip(sources, seconds.T, runs[0], strict=True)
    ]
    measure = f"The default `gaingym compare`, as a share of its time at {FIRST_RELEASE}"
    return Row(measure, "at most 0.6", f"{share:.2f}", share <= 0.6, "\n".join(detail))
