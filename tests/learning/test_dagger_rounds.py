"""How long DAgger goes on, which policy it keeps, and when the gated expert takes over."""

from types import SimpleNamespace

import numpy as np
import pytest

from gaingym.envs.setup import Setup
from gaingym.learning import Job
from gaingym.learning.registry import find_learner
from gaingym.measure.rollout import rollout
from gaingym_baselines.aggregation import improved

SHORT = Setup("slalom", {"posts": 2, "gust": 3.0})


@pytest.mark.parametrize(
    ("successes", "returns", "rounds", "kept"),
    [
        ([0.5, 1, 1, 1], [0] * 4, 3, 3),
        ([0.5, 1, 0.9, 1, 1], [0] * 5, 4, 4),
        ([0.2, 0.8, 0.5, 0.5, 0.5, 0.5, 1], [0] * 7, 6, 2),
        ([0] * 13 + [1, 1], range(15), 15, 15),  # only the return shows the progress
        ([0] * 8 + [1, 1], [0] * 10, 10, 10),
        ([0] * 15, [0] * 15, 11, 11),
    ],
)
def test_rounds_go_on_while_they_help_and_the_best_policy_is_kept(successes, returns, rounds, kept):
    made = []

    def validate(policy, episodes):
        made.append(policy)
        success = np.arange(episodes) < successes[policy - 1] * episodes
        return SimpleNamespace(success=success, rewards=np.full((episodes, 1), returns[policy - 1]))

    job = SimpleNamespace(budget=None, validate=validate)
    assert improved(job, 0, lambda policy, _: policy + 1, None, 5) == kept
    assert len(made) == rounds


def test_validation_costs_no_labels_and_uses_no_test_episode():
    from gaingym.measure.rollout import stream

    job = Job(SHORT, demos=2)
    policy, labels = find_learner("kernel")(job), job.labels
    trial = job.validate(policy, 5)
    assert job.labels == labels
    assert not set(trial.keys) & set(rollout(SHORT, policy, stream(0, "runs"), 5).keys)


@pytest.mark.imitation
def test_the_gated_expert_labels_only_its_takeovers_and_still_cures_the_clone():
    gated, never = Job(SHORT, demos=10), Job(SHORT, demos=10)
    demos = len(gated.demonstrations())
    policy = find_learner("hg-dagger")(gated, rounds=4, batches=400)
    plain = find_learner("hg-dagger")(never, rounds=1, batches=400, tolerance=1e9)
    assert never.labels == demos < gated.labels < demos + 0.5 * 4 * 5 * demos / 10
    added = gated.frames[demos:]
    np.testing.assert_allclose(added.commands, gated.core.expert(added.observations), atol=1e-9)
    failures = [(~rollout(SHORT, p, 1, 200).success).sum() for p in (plain, policy)]
    assert failures[1] < 0.5 * failures[0]


@pytest.mark.imitation
def test_the_gated_learner_keeps_to_a_budget():
    job = Job(SHORT, budget=400)
    find_learner("hg-dagger")(job, batches=50, history=2)
    assert job.labels == 400
