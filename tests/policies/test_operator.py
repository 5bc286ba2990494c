"""Demonstrations like a person's."""

import numpy as np
import pytest

from gaingym.data import read
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import rollout
from gaingym.policies.operator import OperatorSettings


def demonstrate(setup, episodes, **settings):
    return rollout(setup, OperatorSettings(**settings).demonstrator(setup), 0, episodes)


def test_the_tremor_has_its_size():
    # Holding a pose in absolute mode, the expert's own target never moves.
    setup = Setup("track", {"action_mode": "absolute", "steps": 200})
    runs = demonstrate(setup, 10, operator_tremor=0.003)
    shake = runs.commands - rollout(setup, None, 0, 10).commands
    assert shake.std() == pytest.approx(0.003, rel=0.1)


def test_pauses_take_their_share_of_the_time():
    setup = Setup("slalom", {"max_episode_steps": 500})
    paused, prompt = demonstrate(setup, 20, operator_pauses=0.25), rollout(setup, None, 0, 20)
    assert paused.success.all()
    assert 1 - prompt.lengths.sum() / paused.lengths.sum() == pytest.approx(0.25, abs=0.04)


def test_a_late_operator_starts_late_and_notices_a_shove_late():
    def wanted_velocities(shove):
        shoves = [{"kind": "shove", "std": shove, "step": 20}]
        # So stiff a velocity servo needs no correction from the arm's own feel.
        arguments = {"action_mode": "velocity", "kd": 2000, "disturbances": shoves}
        return demonstrate(Setup("slalom", arguments), 1, operator_delay=0.2).commands[0, :30]

    undisturbed = wanted_velocities(0.0)
    assert np.flatnonzero(np.abs(undisturbed).max(axis=1) > 1e-3)[0] == 4
    assert np.flatnonzero(np.abs(wanted_velocities(0.03) - undisturbed).max(axis=1) > 1e-2)[0] == 24


@pytest.mark.parametrize("posts", [1, 3])
def test_an_operator_takes_both_ways_and_the_script_one(posts):
    setup = Setup("slalom", {"posts": posts, "either_side": True})
    for runs, sides in (
        (demonstrate(setup, 12, operator_ways=2), 2),
        (rollout(setup, None, 0, 12), 1),
    ):
        at_post = np.abs(runs.states.cup[..., 0] + 0.3).argmin(axis=1)
        assert len(set(runs.states.cup[np.arange(12), at_post, 1] > 0.55)) == sides
        assert runs.success.all()
        assert not setup.core().task.off_path(runs.states)[:, :-1][runs.live].any()


def test_a_human_picks_by_two_curves():
    runs = demonstrate(Setup("pick"), 20, operator="human")
    assert runs.success.mean() >= 0.9  # one who reacts late drops the cube now and then
    start, goal, cube = runs.states.object[:, :1], runs.states.goal[:, :1], runs.states.object
    bow = np.cross(goal - start, cube - start)[..., 2].sum(axis=1)
    assert bow.min() < 0 < bow.max()


def test_a_recorded_operator_teaches_what_a_live_one_does(command, results):
    command("record --posts 1 --operator human --episodes 4 --out demos")
    episodes = read("demos")
    np.testing.assert_allclose(episodes.stacked("labels"), episodes.stacked("commands"), atol=1e-7)
    common = "compare --learners kernel --seeds 1 --episodes 5"
    command(common, "--dataset demos --out a")
    command(common, "--posts 1 --operator human --demos 4 --out b")
    (recorded,), (live,) = results("a"), results("b")
    assert float(recorded["torque_jitter"]) == pytest.approx(float(live["torque_jitter"]), rel=1e-4)
    assert float(recorded["val_loss"]) == pytest.approx(float(live["val_loss"]), rel=1e-4)
    assert "already recorded" in command(common, "--dataset demos --operator human", status=2).err
    assert "one way" in command(common, "--operator-ways 2", status=2).err


def test_demonstrations_that_mostly_fail_are_reported(command):
    slow = (
        "compare --posts 1 --operator-pauses 0.5 --learners kernel --demos 2 --episodes 2 --seeds 1"
    )
    assert "of the demonstrations succeed" in command(slow).out
