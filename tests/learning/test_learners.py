"""The learners that ship with gaingym."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gaingym.envs.setup import Setup
from gaingym.learning import Frames, Job
from gaingym.learning.registry import find_learner
from gaingym.measure.rollout import rollout
from gaingym.tasks.slalom import path_y
from gaingym_baselines import fourier, kernel

SHORT = Setup("slalom", {"posts": 2, "gust": 2.0})


def action_error(policy, frames):
    errors = policy(frames.observations)[:, 0] - frames.commands
    return np.sqrt((errors**2).sum() / (frames.commands**2).sum())


def test_the_kernel_clone_matches_brute_force():
    job = Job(SHORT, demos=3)
    policy, demos = kernel.train(job), job.frames
    obs = demos.observations + np.random.default_rng(0).normal(0, 0.06, demos.observations.shape)
    d = cdist(obs[:, :2], demos.observations[:, :2]) / 0.02
    weights = np.exp(-(d**2) / 2) * (d <= 3)
    alone = ~weights.any(axis=1)
    assert 0 < alone.sum() < len(obs)
    weights[alone, d[alone].argmin(axis=1)] = 1
    wanted = weights @ demos.commands / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(policy(obs)[:, 0], wanted, atol=1e-12)


def test_the_fourier_clone_fits_the_lessons_data_within_its_band():
    job = Job(Setup("slalom", {"action_mode": "velocity", "kd": 400}))
    assert action_error(fourier.train(job), job.frames) < 0.015


def test_chunks_stop_at_an_episodes_end():
    frames = Frames(np.zeros((4, 1)), np.arange(4.0)[:, None], np.array([0, 0, 0, 1]))
    assert frames.chunks(3)[..., 0].tolist() == [[0, 1, 2], [1, 2, 2], [2, 2, 2], [3, 3, 3]]


@pytest.mark.parametrize(
    ("inputs", "reads"), [("positions", False), ("positions+velocities", True)]
)
@pytest.mark.parametrize(
    "name", ["kernel", "fourier", pytest.param("bc", marks=pytest.mark.imitation)]
)
def test_a_clone_reads_only_its_inputs_and_gives_its_chunk(name, inputs, reads):
    job = Job(SHORT, demos=2, inputs=inputs)
    policy = find_learner(name)(job, chunk=3, **({"batches": 5} if name == "bc" else {}))
    obs = job.frames.observations
    assert policy(obs).shape == (len(obs), 3, 2)
    moved = obs + 0.1 * (np.arange(obs.shape[1]) >= 2)
    assert np.allclose(policy(obs), policy(moved)) != reads


@pytest.mark.parametrize(
    "name",
    ["kernel", "kernel-dagger", "kernel-dart"]
    + [pytest.param(name, marks=pytest.mark.imitation) for name in ("bc", "dagger", "dart")],
)
def test_a_budget_is_spent_exactly_on_clean_labels(name):
    # Under so stiff a velocity servo, a command is all but the joint velocity that is wanted.
    gusts = [{"kind": "velocity", "std": 0.1}]
    setup = Setup(
        "slalom", {"posts": 2, "action_mode": "velocity", "kd": 400, "disturbances": gusts}
    )
    job = Job(setup, demos=2, budget=700)
    options = ({} if "kernel" in name else {"batches": 20}) | (
        {"noise_scale": 10} if "dart" in name else {}
    )
    find_learner(name)(job, **options)
    assert len(job.frames) == 700
    frames = job.frames[job.frames.observations[:, 4] < -0.06]  # before it slows for the mat
    upper, fore = 0.5 * np.exp(1j * np.cumsum(frames.observations[:, :2], axis=1)).T
    velocity = 1j * ((upper + fore) * frames.commands[:, 0] + fore * frames.commands[:, 1])
    ahead = (upper + fore).real + 0.06
    heading = ahead + 1j * path_y(ahead, 2) - (upper + fore)
    assert np.abs(velocity - 0.15 * heading / np.abs(heading)).max() < 0.015


@pytest.mark.parametrize(
    "name",
    ["kernel", "fourier", "kernel-dagger", "kernel-dart"]
    + [pytest.param(name, marks=pytest.mark.imitation) for name in ("bc", "dagger", "dart")],
)
def test_a_clone_with_history_reads_that_many_frames(name):
    job = Job(SHORT, demos=2)
    options = {"batches": 20} if name in ("bc", "dagger", "dart") else {}
    options |= {"rounds": 1, "runs": 1} if "da" in name else {}
    policy = find_learner(name)(job, history=3, **options)
    run = job.frames[job.frames.episode == job.frames.episode[-1]].observations
    np.testing.assert_array_equal(run[[0, 9], 18:], run[[0, 7], :9])

    def answer(moved):
        memory = policy.start(1, None)
        for step in range(5):
            command, memory = policy.act(run[None, 10 + step, :9] + 0.02 * (step == moved), memory)
        return command

    same = [np.allclose(answer(moved), answer(None), rtol=1e-9, atol=0) for moved in range(5)]
    assert same == [True, True, False, False, False]


def test_darts_noise_follows_the_learners_error():
    def spread(noise_scale):
        job = Job(SHORT, demos=5)
        demos = len(job.demonstrations())
        kernel.train_dart(job, rounds=1, runs=10, noise_scale=noise_scale)
        # Noise in the commands shows as change in the velocities.
        return np.median(np.abs(np.diff(job.frames[demos:].observations[:, 2:4], 2, axis=0)))

    assert spread(20) == pytest.approx(2 * spread(10), rel=0.2)


def test_dagger_rescues_the_kernel_clone():
    before, after = (train(Job(SHORT)) for train in (kernel.train, kernel.train_dagger))
    failures = [(~rollout(SHORT, policy, 1, 200).success).sum() for policy in (before, after)]
    assert failures[1] < 0.6 * failures[0]


@pytest.mark.imitation
def test_bc_is_precise_and_repeatable():
    first, second = (find_learner("bc")(Job(SHORT), batches=500) for _ in range(2))
    np.testing.assert_array_equal(first.parameters, second.parameters)
    assert action_error(first, Job(SHORT, seed=1).demonstrations()) < 0.1


@pytest.mark.imitation
def test_dagger_adds_the_runs_asked_for_and_the_learner_drives_them():
    job = Job(SHORT, demos=10)
    demos = len(job.demonstrations())
    policy = find_learner("dagger")(job, rounds=3, runs=4, batches=400)
    assert job.frames.episode[-1] + 1 == 10 + 3 * 4
    off_path = np.abs(job.frames.observations[:, 7])
    assert off_path[demos:].max() > 1.5 * off_path[:demos].max()
    assert rollout(SHORT, policy, 1, 100).success.mean() > 0.85


def test_ppo_learns_from_reward_alone():
    job = Job(Setup("slalom", {"posts": 1, "gust": 1.0}))
    policy = find_learner("ppo")(job, timesteps=120_000)
    assert not len(job.frames)
    assert (
        rollout(
            job.setup, lambda obs: job.core.to_command(job.core.to_action(policy(obs)[:, 0])), 1, 50
        ).success.mean()
        > 0.8
    )


@pytest.mark.imitation
@pytest.mark.parametrize("fixed_horizon", [False, True])
def test_each_dagger_round_labels_its_own_run_and_no_frozen_frame(fixed_horizon):
    job = Job(SHORT.changed(fixed_horizon=fixed_horizon), budget=200 + 600 * fixed_horizon)
    find_learner("dagger")(job, batches=100)
    added = job.frames[job.budget // 2 :].observations
    assert len(np.unique(added, axis=0)) == len(added)
    # Each round's labels begin at rest, at the start of a run.
    assert not added[:: job.budget // 8, 2:4].any()


@pytest.mark.imitation
def test_the_quick_loss_has_the_librarys_value_and_gradient():
    import torch
    from imitation.algorithms.bc import BehaviorCloningLossCalculator

    from gaingym_baselines.bc_trainer import Cloner, Tanh

    job = Job(Setup("slalom", {"posts": 1}), demos=2)
    cloner = Cloner(job, job.demonstrations(), (16, 16), chunk=3)
    cloner.fit(job.frames, 5)
    batch, outputs = next(iter(cloner._demo_data_loader)), []
    for loss in (cloner.loss_calculator, BehaviorCloningLossCalculator(1e-3, 0.0)):
        metrics = loss(cloner.policy, batch["obs"], batch["acts"])
        cloner.policy.zero_grad()
        metrics.loss.backward()
        trained = [p for name, p in cloner.policy.named_parameters() if "value" not in name]
        outputs.append((metrics, torch.cat([p.grad.ravel() for p in trained])))
    (ours, our_slope), (theirs, their_slope) = outputs
    assert ours.neglogp == pytest.approx(theirs.neglogp.item(), rel=1e-5)
    assert ours.entropy == pytest.approx(theirs.entropy.item(), rel=1e-5)
    torch.testing.assert_close(our_slope, their_slope)
    torch.testing.assert_close(Tanh()(x := torch.linspace(-20, 20, 401)), x.tanh())
