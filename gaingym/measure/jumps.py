"""The jump of the target at chunk boundaries, and the step in torque that it causes."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.rollout import Runs


def jumps(core: Core, runs: Runs) -> dict[str, Array]:
    """Each episode's sum and count (E, 2) of three measures, at the joint that changes most.

    They are the change in the target at a chunk boundary, the resulting step in the servo's
    torque, and the change in the target at the other steps. Action noise is left out.
    """
    q, n = runs.frame_states.values[:, : core.mode.joints], core.arm.n
    targets = core.mode.to_target(runs.commands[runs.live], q)[:, :n]
    change, episode = np.abs(np.diff(targets, axis=0)), runs.episode
    same_episode, boundary = episode[1:] == episode[:-1], runs.boundaries[runs.live][1:]

    def summed(sizes: Array, steps: Array) -> Array:
        sums = np.bincount(episode[1:], sizes.max(axis=1) * steps, len(runs.lengths))
        counts = np.bincount(episode[1:], steps, len(runs.lengths))
        return np.column_stack([sums, counts])

    return {
        "target_jump": summed(change, same_episode & boundary),
        "jump_torque": summed(change * core.controller.gain[0], same_episode & boundary),
        "target_step": summed(change, same_episode & ~boundary),
    }
