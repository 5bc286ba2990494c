"""How often the cause of a planted fault is named: `python -m benchmarks.causes [SEED [POLICIES]]`.

Each policy is drawn at random and then spoiled in several ways, one at a time. A fault counts if
the policy succeeds in 85 % without it and in at most 70 % with it. Seeds 0 to 2 were used in
choosing the method.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.learning import Job
from gaingym.learning.registry import find_learner
from gaingym.measure.causes import explain
from gaingym.measure.changes import Change
from gaingym.measure.intervals import rate
from gaingym.measure.outcomes import Assessment
from gaingym.measure.rollout import rollout
from gaingym.policies import TrainedPolicy
from gaingym.policies.actor import Actor
from gaingym.policies.operator import Operator
from gaingym.study.settings import Settings

EPISODES, HEALTHY, SPOILED = 60, 0.85, 0.7
TASKS = ("slalom", "track", "reach", "push", "pick", "insert", "drawer")
ARMS = ({"arm": "spatial7"}, {"arm": "so101"}, {"arm": "so101", "servo": "sts3215"})
KINDS = ("expert", "human", "kernel-recover", "bc-recover", "flow-recover", "bc", "flow")


class Spoiled:
    """A policy whose chunks (N, H, n) pass through `spoil`, with the positions (N, 1, n)."""

    batched, output = True, "commands"

    def __init__(self, actor: Actor, spoil: Callable[[Array, Array], Array]) -> None:
        self._actor, self._spoil = actor, spoil
        self.reads_state = getattr(actor.policy, "reads_state", False)

    def start(self, n: int, rng: np.random.Generator) -> Any:
        return self._actor.policy.start(n, rng)

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        chunks, memory = self._actor.ask(obs, memory)
        positions = (obs.values if self.reads_state else obs)[:, None, : self._actor.n]
        return self._spoil(chunks.copy(), positions), memory


class Fault(NamedTuple):
    cause: str
    name: str
    setup: Setup
    actor: Actor
    restored: Change | None = None


def _trained(kind: str, settings: Settings, seed: int, **options: Any) -> Actor:
    calm = settings.setup(0.0, threads=1)
    core = calm.core()
    if kind in ("expert", "human"):
        operator = Operator(calm, {"operator": "human" if kind == "human" else "scripted"})
        return Actor(operator, core.mode.size, core.action_range)
    job = Job(settings.setup(threads=1), seed, 40, calm)
    return TrainedPolicy(find_learner(kind)(job, **options), *job.span).actor


def _faults(kind: str, settings: Settings, actor: Actor, rng: Any) -> Iterator[Fault]:
    """Faults of each cause. Of each cause, the first that makes the policy fail is used."""
    setup = settings.setup(threads=1)
    core = setup.core()
    n, absolute = core.arm.n, settings.action_mode == "absolute"
    calm = rollout(setup.calm(), None, 0, 5)
    size = np.abs(calm.commands[calm.live] - absolute * calm.frames[:, : actor.n]).mean(axis=0)

    def spoiled(columns: Any, change: Callable[[Array], Array]) -> Actor:
        def spoil(chunks: Array, q: Array) -> Array:
            origin = q[..., columns] * absolute * (np.max(columns) < n)
            chunks[..., columns] = origin + change(chunks[..., columns] - origin)
            return chunks

        return Actor(Spoiled(actor, spoil), actor.n, actor.limits)

    def shuffled(options: dict) -> list:
        return [(name, options[name]) for name in rng.permutation(list(options))]

    def errors(usual: Array) -> list:
        return shuffled(
            {
                "reversed": np.negative,
                "frozen": np.zeros_like,
                "weak": lambda x: 0.2 * x,
                "biased": lambda x: x + 1.5 * usual,
                "noisy": lambda x: x + 4 * usual * rng.normal(size=x.shape),
            }
        )

    for joint in rng.permutation(n)[:3].tolist():
        name, change = errors(size[joint])[0]
        yield Fault("joint", f"joint {joint} {name}", setup, spoiled(joint, change))
    if core.task.uses_gripper:
        name, change = shuffled(
            {"open": np.ones_like, "reversed": np.negative, "from 0 to 1": lambda x: (x + 1) / 2}
        )[0]
        yield Fault("gripper", f"gripper {name}", setup, spoiled(n, change))
    for latency in (rng.choice([0.15, 0.3]), 0.6):
        yield Fault("latency", f"latency {latency}", setup.changed(latency=latency), actor)
    kp, kd = core.sim.kp[0], core.sim.kd[0]
    gains: dict[str, dict] = {
        "soft": {"kp": kp / 4},
        "stiff": {"kp": 5 * kp},
        "damped": {"kd": 5 * kd},
    }
    if settings.servo:
        gains = {"soft": {"p_gain": 5}, "stiff": {"p_gain": 90}}
    for name, changes in shuffled(gains | {"delayed": {"delay": 0.3}})[:2]:
        restored = Change("controller", "as trained", setup=setup)
        yield Fault("controller", name, setup.changed(**changes), actor, restored)
    if kind.startswith(("bc", "flow")):
        batches = int(rng.choice([5, 20, 60]))
        yield Fault(
            "fit", f"{batches} batches", setup, _trained(kind, settings, 0, batches=batches)
        )
    name, change = errors(size[:n])[0]
    yield Fault("fit", f"all joints {name}", setup, spoiled(np.arange(n), change))
    for times in (1, 2, 4, 8):
        stronger = settings.setup(times * settings.gust_size(), threads=1)
        yield Fault("disturbance", f"{times} gusts", stronger, actor)
    yield Fault("expert", "40 gusts", settings.setup(40 * settings.gust_size(), threads=1), actor)


def _trial(seed: int, number: int) -> list[tuple[str, str, str]]:
    """Each planted cause of one policy, the cause that is named, and a description."""
    torch.set_num_threads(1)
    rng, task = np.random.default_rng([seed, number]), TASKS[number % len(TASKS)]
    arms = ARMS if task in TASKS[4:] else (*ARMS, {"arm": "planar2"}, {"arm": "planar2"})
    values = {"task": task, **arms[rng.integers(len(arms))]}
    values["action_mode"] = str(rng.choice(["delta", "absolute"]))
    kind, results = str(rng.choice(KINDS)), {}
    try:
        settings = Settings.parse(values)
        actor = _trained(kind, settings, number)
    except InputError:
        return []
    calm_success, gusted_success = (
        rollout(settings.setup(gust, threads=1), actor, seed, EPISODES).success.mean()
        for gust in (0.0, None)
    )
    wanted = ["disturbance"] if calm_success >= HEALTHY else []
    if gusted_success >= HEALTHY:
        others = rng.permutation(["latency", "controller", "fit", "expert"])[:2]
        wanted += ["joint", "gripper", *others]
    for fault in _faults(kind, settings, actor, rng):
        if fault.cause in results or fault.cause not in wanted:
            continue
        success = rollout(fault.setup, fault.actor, seed, EPISODES).success
        if success.mean() > SPOILED:
            continue
        # A poor fit that fails only under the gust has two causes.
        undisturbed = fault.setup.calm(), fault.actor, seed, EPISODES
        if fault.cause == "fit" and rollout(*undisturbed).success.mean() > SPOILED:
            continue
        expert = rollout(fault.setup, None, seed, EPISODES).success
        calm = rollout(fault.setup.calm(), None, seed, 10).success
        arrays = {"success": success, "expert_success": expert, "expert_calm_success": calm}
        assessment = Assessment(arrays=arrays)
        # A gust is planted as the one or the other, according to whether the expert survives it.
        if fault.cause in ("disturbance", "expert") and (
            assessment.expert_fails != (fault.cause == "expert")
        ):
            continue
        found = explain(fault.setup, fault.actor, assessment, seed, 0, fault.restored)
        cures = [(cure.words, f"{np.mean(cure.after):.0%}") for cure in found.cures]
        text = f"{kind} {values}, {fault.name}: {success.mean():.0%}, {cures}"
        results[fault.cause] = fault.cause, found.cause, text
    return list(results.values())


def main(seed: str = "3", policies: str = "42") -> None:
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for trial in pool.map(_trial, [int(seed)] * int(policies), range(int(policies))):
            for planted, named, text in trial:
                print(f"{planted} -> {named or 'none'}: {text}", file=sys.stderr, flush=True)
            rows += trial
    planted, named, _ = np.array(rows).T
    print(f"{len(rows)} faults: {dict(Counter(planted.tolist()))}")
    print(f"right {rate([planted == named]).text()}")
    print(f"wrong {rate([(planted != named) & (named != '')]).text()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
