"""Run the expert or a policy, and keep its episodes."""

from typing import Any, Literal

from gaingym.checks import whole
from gaingym.data.episodes import Episode, Episodes
from gaingym.data.simulated import describe
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import rollout, stream
from gaingym.policies.operator import Operator
from gaingym.progress import SlowProgress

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
    usual = "demos" if policy is None or human else "recorded"
    source = stream(whole("seed", seed, 0, 2**31 - 1), purpose or usual)
    setup = setup.changed(**Execution().plain()) if human else setup
    core = setup.core()
    how = ", ".join(
        f"{k} {v}" for k, v in setup.execution.model_dump(exclude_defaults=True).items()
    )
    name = f"{name} ({how})" if how else name
    name = "expert" if policy is None else "operator" if human else name
    metadata = describe(core, policy=name, seed=seed, operator=policy.traits if human else {})
    runs = rollout(setup, policy, source, whole("episodes", episodes, 1, 100_000))
    arrived = runs.success & (not core.task.succeeds_by_lasting)
    ended = (runs.failed | arrived) & (not core.settings.fixed_horizon)
    kept, films = [], bool(core.cameras.names)
    core.cameras.check_size(int(runs.lengths.sum()) + episodes)
    progress = SlowProgress()
    for index, steps in enumerate(runs.lengths.tolist()):
        progress("Labelling and drawing", index / episodes)
        observations = runs.observations[index, : steps + 1]
        labels = runs.commands[index, :steps] if human else None
        if core.task.has_expert() and not human:
            labels = core.expert(runs.states[index, :steps])
        kept.append(
            Episode(
                positions=observations[:, : core.mode.joints],
                commands=runs.executed[index, :steps],
                labels=labels,
                observations=observations,
                images=core.cameras.images(runs.states[index, : steps + 1]) if films else {},
                rewards=runs.rewards[index, :steps],
                terminated=bool(ended[index]),
                success=bool(runs.success[index]),
                stream=(source, index),
            )
        )
    return Episodes(kept, metadata)
