"""Steps a second against other simulators, and the kernel clone's time a query."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import gymnasium
import numpy as np
from mujoco.batch import Batch

from benchmarks.timing import Contender, Row, describe, race
from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.learning import Job
from gaingym.measure.rollout import rollout
from gaingym.sim.profiler import untimed
from gaingym_baselines import kernel

THREADS = 2
_CALLS = 10


def _random_actions(*shape: int) -> Iterator[Array]:
    """Drawn beforehand, so that no contender is charged for them."""
    return cycle(np.random.default_rng(0).uniform(-1, 1, (997, *shape)).astype(np.float32))


def _batched(env: Any, size: int) -> Contender:
    actions = _random_actions(size, 2)
    env.reset()

    def work() -> int:
        _, _, terminated, truncated, _ = env.step(next(actions))
        # After an ending the next call resets instead of stepping, and so earns no credit.
        return size - int(np.count_nonzero(terminated | truncated))

    return work


def _single(env: gymnasium.Env) -> Contender:
    actions = _random_actions(2)
    env.reset(seed=0)

    def work() -> int:
        for _ in range(_CALLS):
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()
        return _CALLS

    return work


def _bare(core: Core, profiled: bool = False) -> Contender:
    """MuJoCo alone, on the same model, physics step and threads, and like ours not profiled."""
    batch, substeps = Batch(core.sim.model, core.num_envs, THREADS), int(core.sim.substeps[0])
    batch.bind("qpos")[:] = core.sim.qpos
    step = batch.step if profiled else partial(untimed, batch.step)
    ctrl, start = batch.bind("ctrl"), core.sim.qpos.copy()
    targets = cycle(start + core.to_command(a) for a in np.linspace(-1, 1, 4))

    def work() -> int:
        ctrl[:] = next(targets)
        step(nstep=substeps)
        return core.num_envs

    return work


def _ours(name: str, size: int, **kwargs: Any) -> Any:
    env = gymnasium.make_vec(f"gaingym/{name}-v0", size, threads=THREADS, **kwargs)
    env.reset(seed=0)
    return env


def _compare(measure: str, least: float, rates: dict[str, Array]) -> Row:
    """The first contender's best round against the second's."""
    ours, theirs, *_ = rates.values()
    ratio, rounds = ours.max() / theirs.max(), ours / theirs
    result = f"{ratio:.2f} (round by round {rounds.min():.2f} to {rounds.max():.2f})"
    return Row(measure, f"at least {least:g}", result, ratio >= least, describe(rates, "steps/s"))


def slaloms(repeats: int, seconds: float) -> Row:
    """What the environment adds to the physics of a large batch."""
    env = _ours("Slalom", 1024)
    contenders = {
        "gaingym": _batched(env, 1024),
        "bare Batch.step": _bare(env.core),
        "bare, with MuJoCo's profiler on, as it comes": _bare(env.core, profiled=True),
        "gaingym under a gust": _batched(_ours("Slalom", 1024, gust=1.0), 1024),
    }
    rates = race(contenders, repeats, seconds)
    return _compare("1,024 slaloms at 20 Hz, against bare Batch.step", 0.8, rates)


def reaches(repeats: int, seconds: float) -> Row:
    """A batch against the fastest stock way to run Reacher."""
    import envpool

    env = _ours("Reach", 256, control_hz=50)
    pool = envpool.make_gymnasium("Reacher-v5", num_envs=256, num_threads=THREADS)
    contenders = {
        "gaingym": _batched(env, 256),
        "EnvPool": _batched(pool, 256),
        "Gymnasium's sync vector": _batched(gymnasium.make_vec("Reacher-v5", 256, "sync"), 256),
        "bare Batch.step": _bare(env.core),
    }
    rates = race(contenders, repeats, seconds)
    return _compare("256 Reach-v0 at 50 Hz, against EnvPool's Reacher-v5", 2, rates)


def one_reach(repeats: int, seconds: float) -> Row:
    """A single environment against a single stock one, each as `gymnasium.make` wraps it."""
    contenders = {
        "gaingym": _single(gymnasium.make("gaingym/Reach-v0", control_hz=50)),
        "Gymnasium": _single(gymnasium.make("Reacher-v5")),
    }
    rates = race(contenders, repeats, seconds)
    return _compare("One Reach-v0 at 50 Hz, against Gymnasium's Reacher-v5", 0.7, rates)


def kernel_queries(repeats: int, seconds: float) -> Row:
    """The kernel clone, queried as in a measurement: 200 rollouts under a gust, step by step."""
    setup = Setup("slalom", {"gust": 1.5})
    runs = rollout(setup, None, 0, 200)
    steps = runs.observations[:, : runs.lengths.min()].transpose(1, 0, 2)

    def asking(demos: int) -> Contender:
        clone = kernel.train(Job(setup, demos=demos))
        return lambda: sum(len(clone(obs)) for obs in steps[::10])

    rates = race(
        {f"{demos} demonstrations": asking(demos) for demos in (20, 200)}, repeats, seconds
    )
    few, many = rates.values()
    growth, rounds = few.max() / many.max(), few / many
    return Row(
        "Kernel clone's time a query, from 20 to 200 demonstrations",
        "at most 10 times",
        f"{growth:.2f} (round by round {rounds.min():.2f} to {rounds.max():.2f})",
        growth <= 10,
        describe(rates, "queries/s"),
    )
