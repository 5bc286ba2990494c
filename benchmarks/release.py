"""Run Python on the code of the last release, or on the current code."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import cache
from pathlib import Path

from gaingym.errors import GaingymError

ROOT = Path(__file__).parents[1]
RELEASE = "52699dd"  # 0.2.0


@cache
def _checkout() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder.name, filter="data")
    for name in ("assets", "baselines"):
        Path(folder.name, name).rename(Path(folder.name, f"gaingym_{name}"))
    return folder


def python(
    *arguments: str | Path,
    released: bool = False,
    venv: str = "",
    folder: str | None = None,
    status: int = 0,
) -> tuple[float, str]:
    """The wall seconds and the output of a new process, in this environment or in `.venv-VENV`."""
    program = ROOT / f".venv-{venv}/bin/python" if venv else sys.executable
    # The release does not find EGL by itself.
    variables = {"MUJOCO_GL": "egl", **os.environ} if sys.platform == "linux" else dict(os.environ)
    if released:
        variables["PYTHONPATH"] = _checkout().name
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    began = time.perf_counter()
    done = subprocess.run(
        [program, *arguments],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != status:
        raise GaingymError(f"{arguments} failed: {done.stderr[-2000:]}")
    return time.perf_counter() - began, done.stdout
