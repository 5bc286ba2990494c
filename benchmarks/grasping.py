"""The grasping tasks against other simulators, their memory, and a long random run."""

import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from mujoco.batch import Batch

from benchmarks.memory import in_new_process, peak_megabytes
from benchmarks.release import python
from benchmarks.timing import Row
from gaingym.sim.profiler import untimed

_PEERS = {"Lift": 25, "FetchPickAndPlace": 6}  # and how many times their speed is wanted
_SIZE, _STEPS = 1024, 60  # about one episode


def _rate(name: str, *options: str, released: bool = False) -> float:
    """Steps per CPU second; see stepping.py."""
    script, venv = Path(__file__).with_name("stepping.py"), "" if name == "Pick" else "peers"
    return float(python(script, name, *options, released=released, venv=venv)[1].split()[-1])


def _against(measure: str, peer: str, times: float, *options: str) -> Row:
    rates = {
        "gaingym": _rate("Pick", *options),
        "the release": _rate("Pick", *options, released=True),
        peer: _rate(peer, *options),
    }
    ours, released, theirs = rates.values()
    return Row(
        f"{measure}, against the release and {peer}",
        f"at least 2 and {times:g}",
        f"{ours / released:.2f} and {ours / theirs:.1f}",
        ours >= max(2 * released, times * theirs),
        "\n".join(f"{name}: {rate:,.0f} steps a CPU second" for name, rate in rates.items()),
    )


def one_pick() -> Row:
    return _against("One Pick-v0", "FetchPickAndPlace", 2)


def cameras() -> Row:
    return _against("Picks with two cameras of 96 × 96", "Lift", 5, "cameras")


def against_bare_mujoco(size: int = 512) -> Row:
    """Each task under its expert, against `Batch.step` from the same states and controls."""
    shares = {}
    for task in ("Pick", "Insert", "Drawer", "Stack", "Stow"):
        env: Any = gymnasium.make_vec(f"gaingym/{task}-v0", size, threads=1)
        sim, (obs, _) = env.core.sim, env.reset(seed=0)
        bare, seconds = Batch(sim.model, size, 1), np.zeros(2)
        for _ in range(_STEPS):
            actions, bare.state[:] = env.expert(obs), sim.batch.state
            began = time.process_time()
            obs, *_ = env.step(actions)
            bare.bind("ctrl")[:], between = sim.batch.bind("ctrl"), time.process_time()
            untimed(bare.step, nstep=int(sim.substeps[0]))
            seconds += between - began, time.process_time() - between
        shares[task] = seconds[1] / seconds[0]
    least = min(shares.values())
    detail = ", ".join(f"{task} {share:.2f}" for task, share in shares.items())
    measure = f"{size} of each grasping task, against bare Batch.step"
    return Row(measure, "at least 0.85", f"{least:.2f} or more", least >= 0.85, detail)


def _picks() -> Row:
    env = gymnasium.make_vec("gaingym/Pick-v0", _SIZE, threads=1)
    obs, _ = env.reset(seed=0)
    steps, began = 0, time.process_time()
    for _ in range(_STEPS):
        obs, _, terminated, truncated, _ = env.step(env.expert(obs))  # type: ignore[attr-defined]
        steps += _SIZE - int(np.count_nonzero(terminated | truncated))
    ours, peak = steps / (time.process_time() - began), peak_megabytes()
    theirs = {name: _rate(name) for name in _PEERS}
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
