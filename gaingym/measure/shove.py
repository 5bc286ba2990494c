"""The paired shove: the loop gain measured with no training data and no linearisation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array, number, whole
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.forecast.route import across_in_joints, calm_run, directions
from gaingym.measure.rollout import batches
from gaingym.policies.executor import executing
from gaingym.policies.trained import actor_for
from gaingym.sim.kinematics import apply


def paired_shove(
    setup: Setup,
    policy: Any,
    at: ArrayLike | None = None,
    steps: int = 5,
    size: float = 0.0005,
) -> tuple[Array, Array]:
    """Run the calm episode with and without one displacement across the path.

    Args:
        policy: None is the expert.
        at: the steps at whose start to shove, one pair of runs each; by default up to 40, evenly.
        size: in metres of the tip. On Track it is in rad, shared equally among the joints.

    Returns:
        The steps `at` (S,), and the share (S, steps) of the displacement that is left across the
        path 1 to `steps` steps later. The loop gain is the k-th root of the share after k.
    """
    setup = setup.calm().changed(fixed_horizon=False)
    steps, size = whole("steps", steps, 1, 10**6), number("size", size, 1e-9)
    core, execution = setup.core(), setup.execution
    if core.task.uses_gripper:
        raise InputError("A shove needs one path to be across, and each grasp has its own.")
    actor = actor_for(policy, core)
    route, n = calm_run(core, actor, execution)[0], core.arm.n
    last = len(route.step) - steps - 1
    at = np.unique(np.linspace(1, last, 40).astype(int)) if at is None else np.atleast_1d(at)
    if at.min() < 0 or at.max() > last or last < 1:
        raise InputError(
            f"The calm run has {len(route.step)} steps; a shove must be {steps} before its end."
        )
    q = route.before[:, :n]
    push = gauge = np.full(q.shape, n**-0.5)
    if core.task.tube is not None:
        along, across = directions(core, route, calm_run(core)[0])
        push = across_in_joints(core, q, along, across)
        gauge = apply(core.arm.kinematics(q)[1].transpose(0, 2, 1), across)

    gaps = np.zeros((len(at), at.max() + steps))
    for rows, batch in batches(setup, actor, len(at)):
        batch.reset(0, 0, qpos=core.task.start_pose)
        with executing(actor, batch, execution) as executor:
            for step in range(at[rows].max() + steps):
                batch.sim.displace(np.flatnonzero(at[rows] == step), size * push[step])
                batch.observe()
                batch.step(executor.command(batch.obs, batch.state), step < at[rows] + steps)
                gaps[rows, step] = (batch.state.q - q[step + 1]) @ gauge[step + 1] / size
    return at, np.take_along_axis(gaps, at[:, None] + np.arange(steps), axis=1)
