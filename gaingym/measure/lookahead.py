"""Label a run with chunks: what the expert would do over the next steps if it took over."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import Runs


def expert_chunks(setup: Setup, runs: Runs, seed: int, first: int, length: int) -> Array:
    """The calm expert's next `length` commands from each of `runs.frames`, (M, length, n).

    `runs` are the episodes of `seed` from `first` on, in `setup`. The expert's labels at their own
    later frames would not do: those repeat a correction for as long as the driver ignores it.
    """
    size = len(runs.lengths)
    core, branch = setup.core(size), setup.calm().core(size)
    for batch in (core, branch):
        batch.reset(np.uint64(seed), first + np.arange(size))
    mode, from_first = core.mode, setup.execution.anchor == "chunk" and core.mode.relative
    chunks = np.zeros((*runs.live.shape, length, mode.size))
    for step, live in enumerate(runs.live.T):
        branch.follow(core)
        start, active = core.state.values[:, : mode.joints], live.copy()
        for ahead in range(length):
            label = command = branch.expert(branch.state)
            if from_first:
                target = mode.to_target(command, branch.state.values[:, : mode.joints])
                label = mode.to_command(target, start)
            # An episode's last command repeats, as it does in a demonstration's chunks.
            chunks[active, step, ahead:] = label[active, None]
            active &= ~branch.step(command, active).terminated
        core.step(runs.commands[:, step], live)
    return chunks[runs.live]
