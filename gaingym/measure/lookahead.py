"""Label a rollout with chunks: what the expert would do over the next steps if it took over."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import Runs
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import Direct, RecordedCommands


def expert_chunks(setup: Setup, runs: Runs, seed: int, first: int, length: int) -> Array:
    """The undisturbed expert's next `length` commands from each of `runs.frames`, (M, length, n).

    `runs` are the episodes of `seed` from `first` on, in `setup`. The expert's labels at their own
    later frames would not do: those repeat a correction for as long as the policy ignores it.
    """
    size = len(runs.lengths)
    core, branch = setup.core(size), setup.calm().core(size)
    for batch in (core, branch):
        batch.reset(np.uint64(seed), first + np.arange(size))
    mode = core.mode
    from_first_position = setup.execution.anchor == "chunk" and mode.relative
    chunks = np.zeros((*runs.live.shape, length, mode.size))

    def label(frame: int) -> None:
        """Let the expert take over, in `branch`, from where `core` is."""
        branch.follow(core)
        start = core.state.values[:, : mode.joints]
        takeover = ClosedLoop(branch, Direct(branch.expert), length)
        takeover.end(frame >= runs.lengths)
        for ahead, before, commands, active, outcome in takeover:
            if from_first_position:
                target = mode.to_target(commands, before.values[:, : mode.joints])
                commands = mode.to_command(target, start)
            # An episode's last command repeats, as it does in a demonstration's chunks.
            chunks[active, frame, ahead:] = commands[active, None]
            takeover.end(outcome.terminated)

    label(0)
    for step in ClosedLoop(core, RecordedCommands(runs.commands), runs.lengths):
        label(step.number + 1)
    return chunks[runs.live]
