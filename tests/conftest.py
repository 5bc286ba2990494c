import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gaingym.cli import main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `gaingym ...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        status = main([part for word in words for part in _split(word)])
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, out=printed.out, err=printed.err)

    return run


def _split(word):
    return [str(word)] if isinstance(word, Path) else word.split()


@pytest.fixture(scope="session")
def results():
    """Reads a run's table."""

    def read(folder, name="results.csv"):
        with open(Path(folder, name), newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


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
