"""The wall time of commands from the shell, against the last release."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.release import ROOT, python
from benchmarks.timing import Row
from gaingym.cli import COMMANDS
from gaingym.envs.core import Core

_RECORD = (
    "record --task pick --arm so101 --servo sts3215 --action-mode absolute --control-hz 30 "
    "--episodes 4 --format lerobot --out dataset"
)
_TWIN = "twin dataset --arm so101 --p-gain 16 --out twin"
_CLASS_FORM = """
class Damper:
    def reset(self):
        self.previous = None

    def __call__(self, obs):
        moved = 0 * obs[:2] if self.previous is None else obs[:2] - self.previous
        self.previous = obs[:2]
        return -moved
"""


def shell(line: str, folder: str, released: bool = False, status: int = 0) -> tuple[float, str]:
    """The seconds and the output of a gaingym command, with the demo's packages."""
    words = "-m", "gaingym", *line.split()
    return python(*words, released=released, venv="demo", folder=folder, status=status)


def _race(measure: str, most: float, lines: Sequence[str], rounds: int, before: str = "") -> Row:
    """The best round of some commands. Each is in a new folder, after the command `before`."""
    seconds, conclusions = np.zeros((2, rounds, len(lines))), {}
    for turn, released in np.ndindex(rounds, 2):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "mine.py").write_text(_CLASS_FORM)
            if before:
                shell(before, folder, released=True)
            for index, line in enumerate(lines):
                seconds[released, turn, index], output = shell(line, folder, bool(released))
                conclusions[index, released] = output.partition("\n")[0]
    now, then = seconds.min(axis=1)
    detail = [
        f"{line}: {now[i]:.1f} s against {then[i]:.1f}\n"
        f"  now: {conclusions[i, 0]}\n  then: {conclusions[i, 1]}"
        for i, line in enumerate(lines)
    ]
    ratio = now.sum() / then.sum()
    title = f"{measure}: time against the release's"
    return Row(title, f"at most {most:g}", f"{ratio:.2f}", ratio <= most, "\n".join(detail))


def default_comparison() -> Row:
    return _race("The default `compare`", 1, ["compare"], 2)


def class_form() -> Row:
    return _race("`evaluate` of a policy in the class form", 0.5, ["evaluate mine:Damper"], 3)


def twin() -> Row:
    return _race("`twin` of an SO-101 dataset", 0.5, [_TWIN], 3, _RECORD)


def choosing_gains() -> Row:
    """The three commands of the walk-through, as it gives them."""
    page = (ROOT / "docs/choosing-gains.md").read_text("utf-8")
    sweeps = re.findall(r"^gaingym (sweep \w+ --arm so101 .*)", page, re.MULTILINE)
    return _race("Choosing gains", 0.5, [_TWIN, *sweeps], 1, _RECORD)


def help_and_refusal() -> Row:
    """Each command that the release has too."""
    names, ratios, detail = sorted(COMMANDS.keys() - {"recover"}), [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            for flag, status in (("--help", 0), ("--no-such-flag", 2)):
                rounds = [
                    [shell(f"{name} {flag}", folder, old, status)[0] for old in (False, True)]
                    for _ in range(3)
                ]
                now, then = np.min(rounds, axis=0)
                ratios.append(now / then)
                detail.append(f"{name} {flag}: {now:.2f} s against {then:.2f}")
    measure = "`--help` and a bad flag: time against the release's"
    result = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return Row(measure, "at most 0.5", result, max(ratios) <= 0.5, "\n".join(detail))


def long_twin(episodes: int = 25, frames: int = 2000) -> Row:
    """A log of seven joints, each of which follows three random sines."""
    settings = {"kp": 80, "kd": 12, "control_hz": 50, "action_mode": "absolute", "delay": 0.01}
    core, rng = Core("reach", episodes, arm="spatial7", **settings), np.random.default_rng(0)
    core.reset(0, np.arange(episodes))
    rates = rng.uniform(0.5, 5, (3, episodes, 1, 7))
    times = core.dt * np.arange(frames)[:, None]
    targets = core.state.q[:, None] + 0.12 * np.sin(rates * times).sum(axis=0)
    positions = rng.normal(0, 1e-4, targets.shape)
    for frame in range(frames):
        positions[:, frame] += core.state.q
        core.step(targets[:, frame])
    with tempfile.TemporaryDirectory() as folder:
        episode = np.arange(episodes).repeat(frames)
        qpos, action = positions.reshape(-1, 7), targets.reshape(-1, 7)
        np.savez(Path(folder, "log.npz"), episode=episode, qpos=qpos, action=action)
        line = "twin log.npz --arm spatial7 --kp 80 --kd 12 --control-hz 50 --out twin"
        seconds, output = shell(line, folder)
    measure = f"`twin` of 7 joints and {episodes * frames:,} frames"
    return Row(measure, "under 60 s", f"{seconds:.1f} s", seconds < 60, output.partition("\n")[0])
