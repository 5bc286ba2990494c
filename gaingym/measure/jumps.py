"""How far the target jumps where one chunk gives way to the next, and the jolt that it gives."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.rollout import Runs

JUMPS = ("target_jump", "jump_torque", "target_step")


def jumps(core: Core, runs: Runs) -> dict[str, Array]:
    """Each episode's sum and count (E, 2) for each of `JUMPS`, at the joint that changes most.

    They are the change in the target at a hand-over, the step in the torque that the servo then
    asks for, and the change in the target at the other steps. Action noise is left out.
    """
    q, n = runs.frame_states.values[:, : core.mode.joints], core.arm.n
    targets = core.mode.to_target(runs.commands[runs.live], q)[:, :n]
    change, episode = np.abs(np.diff(targets, axis=0)), runs.episode
    follows, handed = episode[1:] == episode[:-1], runs.handovers[runs.live][1:]

    def summed(sizes: Array, steps: Array) -> Array:
        terms = sizes.max(axis=1) * steps, steps
        return np.column_stack([np.bincount(episode[1:], one, len(runs.lengths)) for one in terms])

    return {
        "target_jump": summed(change, follows & handed),
        "jump_torque": summed(change * core.controller.gain[0], follows & handed),
        "target_step": summed(change, follows & ~handed),
    }
