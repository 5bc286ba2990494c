"""Run the expert or a policy, and keep its episodes."""

from typing import Any, Literal

import numpy as np

from gaingym.checks import Array, whole
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.images import Images
from gaingym.data.simulated import describe
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import Runs, rollout, stream
from gaingym.policies.operator import Operator
from gaingym.progress import SlowProgress
from gaingym.tasks import State

Purpose = Literal["demos", "held-out", "runs"]


def record(
    setup: Setup,
    episodes: int = 20,
    *,
    seed: int = 0,
    policy: Any = None,
    name: str = "policy",
    purpose: Purpose | None = None,
) -> Episodes:
    """The first `episodes` episodes of a seed.

    Args:
        policy: None is the expert. The labels are the expert's if there is one, unless an
            `Operator` demonstrates.
        name: what to call the policy in the metadata.
        purpose: which of the episodes that `compare` runs with this seed. By default the expert
            makes its demonstrations, and a policy meets episodes on which nothing is measured.
    """
    human = isinstance(policy, Operator)
    default_purpose = "demos" if policy is None or human else "recorded"
    source = stream(whole("seed", seed, 0, 2**31 - 1), purpose or default_purpose)
    if policy is None:
        name = "expert"
    elif human:
        name, setup = "operator", setup.changed(**Execution().plain())
    elif execution := setup.execution.model_dump(exclude_defaults=True):
        name += f" ({', '.join(f'{key} {value}' for key, value in execution.items())})"
    core = setup.core()
    metadata = describe(core, policy=name, seed=seed, operator=policy.traits if human else {})
    runs = rollout(setup, policy, source, whole("episodes", episodes, 1, 100_000))
    kept, progress = [], SlowProgress()
    for row, steps in enumerate(runs.lengths):
        progress("Labelling", row / episodes)
        labels = None
        if human:
            labels = runs.commands[row, :steps]
        elif core.task.has_expert():
            labels = core.expert(runs.states[row, :steps])
        kept.append(episode_of(core, runs, row, runs.executed, labels=labels, stream=(source, row)))
    return Episodes(kept, metadata)


def episode_of(core: Core, runs: Runs, row: int, commands: Array, **more: Any) -> Episode:
    """Episode `row` of the runs, with its part of `commands` (E, T, n) and `more` fields."""
    steps = runs.lengths[row]
    observations = runs.observations[row, : steps + 1]
    ended = runs.failed[row] or (runs.success[row] and not core.task.succeeds_by_lasting)
    return Episode(
        positions=observations[:, : core.mode.joints],
        commands=commands[row, :steps],
        observations=observations,
        images={
            name: _drawn(core, runs.states[row, : steps + 1], name) for name in core.cameras.names
        },
        rewards=runs.rewards[row, :steps],
        terminated=bool(ended and not core.settings.fixed_horizon),
        success=bool(runs.success[row]),
        **more,
    )


def _drawn(core: Core, states: State, camera: str) -> Images:
    """Images that are drawn when they are used."""

    def draw(frame: int) -> Array:
        return core.cameras.images(states[frame : frame + 1], [camera])[camera][0]

    return Images(draw, np.arange(len(states)), core.cameras.shape[:2])
