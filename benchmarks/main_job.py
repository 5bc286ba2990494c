"""The wall time of the default `gaingym compare`, from the shell."""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Row

_PYTHON = Path(__file__).parents[1] / ".venv-demo/bin/python"


def _seconds() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        command = [str(_PYTHON), "-m", "gaingym", "compare"]
        subprocess.run(command, cwd=scratch, capture_output=True, check=True)
        return time.perf_counter() - began


def default_comparison(rounds: int = 2) -> Row:
    """The best of some rounds, with the demo's packages."""
    seconds = [_seconds() for _ in range(rounds)]
    detail = f"rounds: {', '.join(f'{spent:.1f}' for spent in seconds)} s"
    return Row("The default `gaingym compare`", "", f"{min(seconds):.1f} s", True, detail)
