"""Each command's time and memory on a usual input, and on one ten times as large."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

from benchmarks.commands import shell
from benchmarks.memory import in_new_process, peak_megabytes
from benchmarks.timing import Row
from gaingym.cli import main
from gaingym.errors import GaingymError

_SO101 = "--task pick --arm so101 --servo sts3215 --action-mode absolute --control-hz 30"
# A command, and its usual size. The later commands read what the first two write.
_JOBS = {
    f"record {_SO101} --operator human --format lerobot --episodes {{n}} --out demos{{n}}": 30,
    "compare --learners kernel --seeds 1 --episodes {n} --out study{n}": 200,
    "sweep compounding --workers 1 --set seeds=1 episodes={n} --out sweep{n}": 10,
    "evaluate mine:hold --task reach --episodes {n} --out evaluation{n}": 50,
    "evaluate mine:rest --env Pendulum-v1 --episodes {n} --out outside{n}": 50,
    "predict --arm spatial7 --kp 100 --kd 20 --steps {n}": 100,
    "identify demos{n} --out identified{n}": 30,
    "twin demos{n} --arm so101 --p-gain 16 --out twin{n}": 30,
    "diagnose --demos demos{n} --rollouts demos{n} --out diagnosis{n}": 30,
    "retarget demos{n} --p-gain 32 --out retargeted{n}": 30,
    "recover demos{n} --out recovered{n}": 30,
    "rehearse mine:follow --dataset demos{n} --out rehearsal{n}": 30,
}
_POLICIES = """
def hold(obs):
    return 0 * obs[:2]

def rest(obs):
    return [0.0]

def follow(obs):
    return obs[:6]

follow.output = "commands"
"""


def _from_python(line: str, folder: str) -> tuple[float, float]:
    """The seconds of a command in a process that has imported it, and the peak memory in MB."""
    name, *words = line.split()
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        with contextlib.suppress(SystemExit):
            main([name, "--help"])
        began = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main([name, *words, "--overwrite"])
    if status:
        raise GaingymError(f"{line} failed: {errors.getvalue()[-2000:]}")
    return time.perf_counter() - began, peak_megabytes()


def commands() -> Row:
    detail, growth = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(_POLICIES)
        for job, size in _JOBS.items():
            from_shell, _ = shell(job.format(n=size), folder)
            small, large = (
                in_new_process(_from_python, job.format(n=n), folder) for n in (size, 10 * size)
            )
            growth += [large[0] / small[0], large[1] / small[1]]
            detail.append(
                f"{job.format(n=size)}\n  {from_shell:.1f} s from the shell; from Python "
                f"{small[0]:.1f} s and {small[1]:.0f} MB; ten times as large, {large[0]:.1f} s "
                f"and {large[1]:.0f} MB"
            )
    measure = "The largest growth in a command's time or memory, on ten times the input"
    return Row(measure, "at most 10", f"{max(growth):.1f}", max(growth) <= 10, "\n".join(detail))
