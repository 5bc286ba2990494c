"""Measure the loop gain by paired state perturbations, with no data and no linearisation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array, number, whole
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.forecast.route import across_in_joints, directions, nominal_rollout
from gaingym.measure.rollout import batches
from gaingym.policies.closed_loop import ClosedLoop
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
    """Run the undisturbed episode with and without one displacement across the path.

    Args:
        policy: None is the expert.
        at: the steps at whose start to displace the arm; by default up to 40, evenly.
        size: in metres of the end effector. On Track it is in rad, spread over all joints.

    Returns:
        The steps `at` (S,), and the share (S, steps) of the displacement that is left across the
        path 1 to `steps` steps later. The loop gain is the k-th root of the share after k.
    """
    setup = setup.calm().changed(fixed_horizon=False)
    steps, size = whole("steps", steps, 1, 10**6), number("size", size, 1e-9)
    core, execution = setup.core(), setup.execution
    if core.task.uses_gripper:
        raise InputError("A shove is across one nominal path, but each grasp has its own path.")
    actor = actor_for(policy, core)
    route, n = nominal_rollout(core, actor, execution)[0], core.arm.n
    last = len(route.step) - steps - 1
    if at is None:
        at = np.unique(np.linspace(1, last, 40).astype(int))
    at = np.atleast_1d(at)
    if at.min() < 0 or at.max() > last or last < 1:
        raise InputError(
            f"The undisturbed rollout has {len(route.step)} steps, and a shove must come at least "
            f"{steps} before its end."
        )
    q = route.before[:, :n]
    push = gauge = np.full(q.shape, n**-0.5)
    if core.task.tube is not None:
        along, across = directions(core, route, nominal_rollout(core)[0])
        push = across_in_joints(core, q, along, across)
        gauge = apply(core.arm.kinematics(q)[1].transpose(0, 2, 1), across)

    def displace(batch: Core, due: Array, step: int) -> None:
        batch.sim.displace(np.flatnonzero(due == step), size * push[step])
        batch.observe()

    gaps = np.zeros((len(at), at.max() + steps))
    for rows, batch in batches(setup, actor, len(at)):
        batch.reset(0, 0, qpos=core.task.start_pose)
        displace(batch, at[rows], 0)
        with executing(actor, batch, execution) as executor:
            for step in ClosedLoop(batch, executor, at[rows] + steps):
                now = step.number + 1
                gaps[rows, step.number] = (batch.state.q - q[now]) @ gauge[now] / size
                displace(batch, at[rows], now)
    return at, np.take_along_axis(gaps, at[:, None] + np.arange(steps), axis=1)
