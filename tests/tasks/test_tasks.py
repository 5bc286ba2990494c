"""Each task's own rules, and how often its expert succeeds."""

from itertools import product

import gymnasium
import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.tasks import State
from gaingym.tasks.slalom import path_y

MODES = ["delta", "absolute", "velocity"]
GAINS = np.array(list(product((25, 100, 400), (4, 12, 40))))


def over_gains(task, mode, runs):
    kp, kd = np.repeat(GAINS, runs, axis=0).T[..., None]
    return Core(task, len(kp), kp=kp, kd=kd, action_mode=mode)


def judge_slalom(start, end):
    core = Core("slalom")
    before, after = (State(np.zeros_like(core.state.values), core.state.layout) for _ in range(2))
    before.cup, after.cup = (*start, 0), (*end, 0)
    return [value.item() for value in core.task.judge(before, after)]


def test_a_cup_that_leaves_the_plane_fails():
    core = Core("slalom", 2, arm="spatial7")
    after = core.state[[0, 1]]
    after.cup[:, 2] = 0.09, -0.11
    assert core.task.judge(core.state, after).failure.tolist() == [False, True]


def test_a_cup_flung_wide_of_the_mat_has_not_arrived():
    assert judge_slalom((0.57, 0.7), (0.59, 0.7))[1:] == [True, False]
    assert judge_slalom((0.57, 0.9), (0.59, 0.9))[1:] == [False, False]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("task", "runs", "least"), [("slalom", 100, 0.99), ("reach", 40, 0.95), ("push", 20, 0.9)]
)
def test_the_calm_expert_succeeds_at_every_gain(task, runs, least, mode, expert_wins):
    won = expert_wins(over_gains(task, mode, runs)).reshape(len(GAINS), runs)
    print(f"{task}, {mode}: {won.sum()} of {won.size}")
    assert won.mean(axis=1).min() >= least


@pytest.mark.parametrize("arm", ["spatial7", "fr3", "panda", "so_arm100"], indirect=True)
@pytest.mark.parametrize("task", ["slalom", "reach"])
def test_the_calm_expert_succeeds_on_other_arms(task, arm, expert_wins):
    won = expert_wins(Core(task, 100, arm=arm))
    print(f"{task}, {arm}: {won.sum()} of {won.size}")
    assert won.mean() >= 0.95


@pytest.mark.parametrize("mode", MODES)
def test_the_expert_makes_the_same_motion_at_every_gain(mode):
    core = over_gains("slalom", mode, 1)
    cups = []
    core.reset(0, 0)
    for _ in range(200):
        core.step(core.expert(core.obs))
        cups.append(core.obs[:, 4:6])
    x, y = np.array(cups).T
    ways = [np.interp(np.linspace(-0.49, 0.57, 200), *run) for run in zip(x, y, strict=True)]
    arrivals = (x > 0.58).argmax(axis=1)
    print(f"{mode}: {1000 * np.ptp(ways, axis=0).max():.1f} mm apart, arriving at {arrivals}")
    # A tenth of the tube, and a twentieth of the time.
    assert np.ptp(ways, axis=0).max() < 0.004
    assert np.ptp(arrivals) < 0.05 * arrivals.min()


def test_the_slalom_has_its_documented_geometry():
    assert [Core("slalom", posts=n).task.steps for n in range(1, 7)] == [
        65,
        107,
        150,
        193,
        235,
        278,
    ]
    x = np.array([-0.5, -0.4, -0.3, -0.1, 0.0, 0.5, 0.55, 0.6])
    side = [0, np.sqrt(0.5), 1, -1, 0, 1, np.sqrt(0.5), 0]
    assert path_y(x, 5) == pytest.approx(0.55 + 0.1 * np.array(side))
    core = Core("slalom", 2000)
    obs = core.reset(0, np.arange(2000))
    assert core.sim.tip[:, :2] == pytest.approx(obs[:, 4:6])
    assert obs[:, 4] == pytest.approx(-0.5, abs=1e-6)
    assert (obs[:, 5].mean(), obs[:, 5].std()) == pytest.approx((0.55, 0.01), abs=6e-4)
    assert (obs[:, 1] > 0).all()


@pytest.mark.parametrize(("y", "touched"), [(0.55, True), (0.599, True), (0.601, False)])
def test_a_cup_cannot_jump_through_a_post(y, touched):
    assert judge_slalom((-0.4, y), (-0.2, y))[1:] == [False, touched]


def test_the_slalom_pays_for_progress_but_not_for_hurry_or_pacing():
    def reward(dx):
        return judge_slalom((-0.45, 0.6), (-0.45 + dx, 0.6))[0]

    assert [reward(dx) for dx in (0, 0.00375, 0.0075, 0.03)] == pytest.approx([0, 0.5, 1, 1])
    assert reward(0.03) + reward(-0.03) < 0
    assert judge_slalom((0.5725, 0.6), (0.5801, 0.6)) == [pytest.approx(11), True, False]


def test_reach_ends_within_two_centimetres_of_goals_that_vary():
    env, goals = gymnasium.make("gaingym/Reach-v0"), []
    for seed in range(10):
        obs, terminated = env.reset(seed=seed)[0], False
        for _ in range(100):
            obs, _, terminated, *_ = env.step(env.unwrapped.expert(obs))
            tip = 0.5 * np.exp(1j * np.cumsum(obs[:2])).sum()
            assert terminated == (abs(tip - complex(*obs[4:6])) < 0.02)
            if terminated:
                goals.append(obs[4:6])
                break
    assert len(goals) == 10
    assert np.std(goals, axis=0).min() > 0.05


def test_push_moves_the_puck_only_by_contact_and_reports_the_force():
    env = gymnasium.make("gaingym/Push-v0")
    obs, info = env.reset(seed=0)
    puck, frames, forces = obs[6:8], [], []
    while not info["is_success"] and len(frames) < 160:
        obs, *_, info = env.step(env.unwrapped.expert(obs))
        frames.append(obs)
        forces.append(info["contact_force"])
    first = np.flatnonzero(forces)[0]
    assert first > 0
    assert frames[first - 1][6:8].tolist() == puck.tolist()
    # In steady pushing the force balances the table's drag and friction.
    steady = slice(first + 15, first + 25)
    speed = np.linalg.norm(np.array(frames)[steady, 10:12], axis=1)
    assert np.mean(forces[steady]) == pytest.approx(6.0 * speed.mean() + 0.3, rel=0.2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("delay", [0.0, 0.03])
def test_the_track_expert_follows_a_moving_reference(mode, delay):
    def swing(t):
        return np.array([0.5, 1.5]) + 0.15 * (1 - np.cos(2 * t))

    settings = {"action_mode": mode, "control_hz": 50, "delay": delay}
    env = gymnasium.make("gaingym/Track-v0", reference=swing, steps=150, **settings)
    obs, _ = env.reset(seed=0)
    for step in range(1, 151):
        obs, _, terminated, truncated, info = env.step(env.unwrapped.expert(obs))
        assert obs[:2] == pytest.approx(swing(step / 50), abs=0.02)
    assert (terminated, truncated, info["is_success"]) == (False, True, True)


def test_track_fails_on_leaving_the_tube():
    env = gymnasium.make("gaingym/Track-v0", arm="mass", radius=0.1)
    env.reset(seed=0)
    for _ in range(50):
        obs, _, terminated, _, info = env.step(np.array([0.5]))
        assert terminated == (abs(obs[0]) >= 0.1)
        if terminated:
            break
    assert terminated
    assert not info["is_success"]
