"""Batched Pick against other grasping simulators, its memory, and a long random run."""

import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.memory import in_new_process, peak_megabytes
from benchmarks.timing import Row
from gaingym.errors import GaingymError

_PEERS = {"Lift": 25, "FetchPickAndPlace": 6}  # and how many times their speed is wanted
_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
_SIZE, _STEPS = 1024, 60  # about one episode


def _peer(name: str) -> float:
    script = Path(__file__).with_name("peers.py")
    done = subprocess.run([_PYTHON, script, name, "5"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise GaingymError(f"{name} did not run: {done.stderr[-2000:]}")
    return float(done.stdout.split()[-1])


def _picks() -> Row:
    env = gymnasium.make_vec("gaingym/Pick-v0", _SIZE, threads=1)
    obs, _ = env.reset(seed=0)
    steps, began = 0, time.process_time()
    for _ in range(_STEPS):
        obs, _, terminated, truncated, _ = env.step(env.expert(obs))  # type: ignore[attr-defined]
        steps += _SIZE - int(np.count_nonzero(terminated | truncated))
    ours, peak = steps / (time.process_time() - began), peak_megabytes()
    theirs = {name: _peer(name) for name in _PEERS}
    rates = {"gaingym": ours, **theirs}
    return Row(
        f"{_SIZE:,} Picks under the expert, against Lift and FetchPickAndPlace; their memory",
        "at least 25 and 6; under 1,000 MB",
        f"{' and '.join(f'{ours / rate:.1f}' for rate in theirs.values())}; {peak:.0f} MB",
        all(ours >= _PEERS[name] * rate for name, rate in theirs.items()) and peak < 1000,
        "\n".join(f"{name}: {rate:,.0f} steps a CPU second" for name, rate in rates.items()),
    )


def picks() -> Row:
    """Control steps a CPU second, the expert's own time included, and the process's peak memory."""
    return in_new_process(_picks)


def random_grasps(steps: int) -> Row:
    """Random actions on all three tasks, each held a while so that the arm gets to the table."""
    rng, size, bad, lowest, done, touched = np.random.default_rng(0), 250, 0, 0.0, 0, 0
    for task in ("Pick", "Insert", "Drawer"):
        env = gymnasium.make_vec(f"gaingym/{task}-v0", size)
        core = env.core  # type: ignore[attr-defined]
        obs, _ = env.reset(seed=0)
        actions = rng.uniform(-1, 1, env.action_space.shape)
        for _ in range(-(-steps // size // 3)):
            fresh = rng.random((size, 1)) < 0.3
            actions = np.where(fresh, rng.uniform(-1, 1, actions.shape), actions)
            obs, reward, _, _, info = env.step(actions)
            bad += int((~np.isfinite(obs)).sum() + (~np.isfinite(reward)).sum())
            lowest = min(lowest, core.state.object[:, 2].min() / core.task.width)
            done, touched = done + size, touched + int((info["contact_force"] > 5).sum())
    return Row(
        f"{done:,} random steps of Pick, Insert and Drawer",
        "no NaN, no object half its width into the table",
        f"{bad} values not finite, at most {-lowest:.2f} widths in",
        not bad and lowest > -0.5,
        f"{touched:,} steps had a contact of over 5 N",
    )
