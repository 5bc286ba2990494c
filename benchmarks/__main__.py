"""Run the benchmarks and print their rows."""

import os
import platform
import sys
import textwrap
from importlib.metadata import version
from typing import Literal, get_args

import tyro

from benchmarks import commands, grasping, growth, memory, throughput
from gaingym.checks import number, whole
from gaingym.errors import GaingymError
from gaingym.sim.simulator import cores

Part = Literal[
    "slaloms", "reaches", "single", "memory", "kernel", "soak", "picks", "pick", "bare", "cameras",
    "grasps", "compare", "evaluate", "twin", "long-twin", "help", "growth", "gains",
]  # fmt: skip


def main(
    parts: tuple[Part, ...] = get_args(Part),
    repeats: int = 9,
    seconds: float = 1.0,
    soak_steps: int = 10_000_000,
) -> int:
    """Measure gaingym's speed and memory. The exit status is 1 if a target is missed.

    Args:
        parts: what to measure.
        repeats: timed rounds for each contender; the best counts.
        seconds: the length of a round.
        soak_steps: steps in the long run at extreme gains. The random grasps take a tenth.
    """
    rounds = whole("repeats", repeats, 1, 1000), number("seconds", seconds, 0.01)
    whole("soak_steps", soak_steps, 1, 10**12)
    measures = {
        "slaloms": lambda: throughput.slaloms(*rounds),
        "reaches": lambda: throughput.reaches(*rounds),
        "single": lambda: throughput.one_reach(*rounds),
        "memory": memory.large_batch,
        "kernel": lambda: throughput.kernel_queries(*rounds),
        "soak": lambda: memory.soak(soak_steps),
        "picks": grasping.picks,
        "grasps": lambda: grasping.random_grasps(soak_steps // 10),
        "pick": grasping.one_pick,
        "bare": grasping.against_bare_mujoco,
        "cameras": grasping.cameras,
        "compare": commands.default_comparison,
        "evaluate": commands.class_form,
        "twin": commands.twin,
        "long-twin": commands.long_twin,
        "help": commands.help_and_refusal,
        "growth": growth.commands,
        "gains": commands.choosing_gains,
    }
    packages = ", ".join(f"{name} {version(name)}" for name in ("mujoco", "gymnasium", "numpy"))
    print(f"{cores()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}; {packages}")
    print(f"Best of {repeats} rounds of {seconds:g} s, on {throughput.THREADS} threads.")
    missed = False
    for part in parts:
        row = measures[part]()
        missed |= not row.holds
        line = row.result
        if row.target:
            line += f"; target {row.target}: {'holds' if row.holds else 'MISSED'}"
        print(f"\n{row.measure}\n  {line}")
        print(textwrap.indent(row.detail, "    "), flush=True)
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(tyro.cli(main, prog="scripts/benchmark"))
    except GaingymError as error:
        sys.exit(str(error))
