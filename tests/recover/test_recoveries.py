"""Recoveries, checked against the simulator's physics and its true observations."""

import numpy as np
import pytest

from gaingym.learning import Job
from gaingym.measure.recording import record
from gaingym.recover.dataset import recover
from gaingym.retarget.replay import positions_under
from gaingym.study.settings import Settings
from gaingym.tasks.queries import overheard


def setup_of(**settings):
    return Settings.parse(settings).setup(0.0, threads=1)


def added(result):
    return [episode for episode in result.episodes if episode.recovery]


@pytest.fixture(scope="module")
def pick():
    setup = setup_of(task="pick")
    demos = record(setup, 8)
    return setup, demos, recover(demos, copies=48)


@pytest.mark.parametrize(
    "settings",
    [
        {"action_mode": "delta"},
        {"action_mode": "absolute", "kp": 400, "kd": 8},
        {"action_mode": "velocity"},
        {"action_mode": "tip", "arm": "spatial7"},
        {"action_mode": "delta", "delay": 0.1, "kp": 25, "kd": 20},
    ],
    ids=str,
)
def test_the_commands_steer_the_real_arm_back_without_feedback(settings):
    setup = setup_of(posts=2, fixed_horizon=False, **settings)
    made = recover(record(setup, 3), copies=10).recoveries
    recording, steps = made.motion.recording, 25
    spans = [span for span in made.spans if span.stop - span.start > steps]
    first = np.array([span.start for span in spans])
    rows = first[:, None] + np.arange(steps)
    core = setup.core(len(spans))

    def tips(q, commands):
        core.reset(0, 0, qpos=q, qvel=recording.qd[made.frames[first]])
        return core.arm.tips(positions_under(core, list(commands))[:, steps - 1])

    recorded = made.motion.commands[made.frames[rows]]
    reference = tips(recording.q[made.frames[first]], recorded)
    start = made.values[first, : core.arm.n]
    before = np.linalg.norm(made.tips[first] - made.motion.path.tips[made.frames[first]], axis=1)
    after = np.linalg.norm(tips(start, made.commands[rows]) - reference, axis=1)
    assert np.median(before) > 0.02
    left = after[before > 0.005] / before[before > 0.005]
    assert np.median(left) < 0.2
    assert np.quantile(left, 0.9) < 0.5


def test_features_move_as_the_simulator_would_move_them(pick):
    setup, _, result = pick
    made, core = result.recoveries, setup.core()
    layout, path = core.observer.layout, made.motion.path
    recorded = made.motion.recording.values[made.frames]
    moves = core.task.table.local(made.tips) - core.task.table.local(path.tips[made.frames])
    held = path.holds[made.frames, None]
    assert np.abs(moves[held[:, 0]]).max() > 0.02

    def change(name):
        return (made.values - recorded)[:, layout[name]]

    np.testing.assert_allclose(change("hand"), moves, atol=1e-4)
    np.testing.assert_allclose(change("object"), moves * held, atol=0.008)
    np.testing.assert_allclose(change("to_goal"), -moves * held, atol=0.008)
    np.testing.assert_allclose((change("to_object") + moves) * ~held, 0, atol=0.005)
    assert not change("goal").any()


def test_it_displaces_little_at_a_grasp_and_closes_only_when_aligned(pick):
    setup, _, result = pick
    made, layout = result.recoveries, setup.core().observer.layout
    first = np.array([span.start for span in made.spans])
    distance = np.linalg.norm(made.tips - made.motion.path.tips[made.frames], axis=1)
    to_object = made.motion.recording.values[made.frames[first], layout["to_object"]]
    empty = ~made.motion.path.holds[made.frames[first]]
    away = np.linalg.norm(to_object, axis=1)
    assert distance.max() <= made.size
    assert distance[first][empty & (away < 0.01)].max() < 0.5 * distance[first][away > 0.1].max()
    closes = 1 + np.flatnonzero(
        (np.diff(made.commands[:, -1]) < -0.1) & (np.diff(made.episode) == 0)
    )
    waited = closes[made.frames[closes - 1] == made.frames[closes - 2]]
    assert len(waited) > 10
    assert distance[waited].max() < 0.015


def test_it_stays_within_the_speeds_and_commands_of_the_demonstrations(pick):
    _, demos, result = pick

    def fastest(episodes):
        return np.vstack([np.abs(np.diff(e.positions, axis=0)) for e in episodes]).max(axis=0)

    def largest(episodes):
        return np.vstack([np.abs(episode.commands) for episode in episodes]).max(axis=0)

    assert (fastest(added(result)) <= 1.02 * fastest(demos)).all()
    assert (largest(added(result)) <= largest(demos) + 1e-9).all()


def test_the_commands_are_the_clean_labels_and_not_the_action_noise():
    setup = Settings.parse({"posts": 1, "gust_kind": "action", "gust": 0.01}).setup()
    demos = record(setup, 1)
    whole = [episode for episode in added(recover(demos, copies=20)) if episode.steps > 30]
    last = np.array([episode.commands[-1] for episode in whole])
    assert np.abs(demos[0].commands[-1] - demos[0].labels[-1]).max() > 1e-3
    assert np.median(np.abs(last - demos[0].labels[-1])) < 1e-4


def test_a_job_never_asks_the_expert_and_its_chunks_continue_along_the_demonstration():
    job = Job(setup_of(posts=1, action_mode="absolute"), demos=2)
    demos, queries = job.demonstrations(), []
    with overheard(lambda *query: queries.append(query)):
        frames = job.recoveries()
    assert not queries
    assert job.labels == len(job.training_data().frames) == len(demos) < len(frames)
    np.testing.assert_array_equal(frames.chunks(30)[: len(demos)], demos.chunks(30))
    chunks, recorded = frames.chunks(30)[frames.recovery], demos.chunks(30)
    # Padding would repeat a target. Instead each chunk ends as some demonstrated chunk does.
    ends = np.linalg.norm(chunks[::20, None, -5:] - recorded[:, -5:], axis=(2, 3)).min(axis=1)
    assert np.median(ends) < 1e-12


def test_demonstrations_that_stand_still_are_learned_as_they_are(capsys):
    job = Job(setup_of(task="track"), demos=1)
    assert len(job.recoveries()) == job.labels
    assert "does not move" in capsys.readouterr().err


def test_recoveries_cure_the_kernel_clone_at_the_same_labels(command, results):
    small = "--posts 2 --demos 5 --episodes 60 --seeds 1 --gust 2.5 --workers 1"
    printed = command("compare --learners kernel kernel-recover --out run", small).out
    plain, recovered = results("run")
    assert plain["labels"] == recovered["labels"]
    assert float(recovered["success"]) > max(0.9, float(plain["success"]) + 0.25)
    assert "gaingym recover" in printed

    command("record --posts 2 --episodes 5 --format lerobot --out demos")
    command("recover demos --out more")
    command("compare --learners kernel --dataset more --out again", small.replace("--demos 5", ""))
    (written,) = results("again")
    assert written["labels"] == plain["labels"]
    assert float(written["success"]) > float(plain["success"]) + 0.2
