"""The size of each disturbance, and the wrappers on single environments."""

import copy
import json
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from scipy import linalg, signal, stats

from gaingym.envs.core import Core
from gaingym.sim import streams
from gaingym.wrappers import ActionNoise, Shove, TorqueGust, VelocityGust, Wind

WRAPPERS = [
    (TorqueGust, 1.0),
    (VelocityGust, 0.05),
    (Wind, 2.0),
    (ActionNoise, 0.01),
    (Shove, 0.02),
]


def held_offsets(disturbance, size=600, **kwargs):
    """Joint offsets (size × 3, n) of held arms, taken far enough apart to be nearly independent."""
    settings = {"arm": "mass", "action_mode": "absolute", "radius": np.inf, **kwargs}
    core = Core("track", size, disturbances=[disturbance], **settings)
    home, samples = core.reset(0, np.arange(size))[:, : core.arm.n], []
    for _ in range(3):
        for _ in range(round(0.6 / core.dt)):
            core.step(home)
        samples.append(core.obs[:, : core.arm.n] - home)
    return np.concatenate(samples)


def trace(env, steps=15, seed=3):
    env.reset(seed=seed)
    return np.array([env.step(np.zeros(env.action_space.shape))[0] for _ in range(steps)])


def slalom(**kwargs):
    return gymnasium.make("gaingym/Slalom-v0", **kwargs)


def stacked(env):
    for wrapper, std in WRAPPERS:
        env = wrapper(env, np.float64(std), correlation_time=np.float32(0.25))
    return env


@pytest.mark.parametrize("correlation_time", [None, 0.2])
def test_a_gust_moves_a_held_arm_equally_at_every_rate(correlation_time):
    gust = {"kind": "torque", "std": 1.0, "correlation_time": correlation_time}
    spreads = np.array(
        [held_offsets(gust, arm="planar2", control_hz=hz).std(axis=0) for hz in (10, 20, 50, 100)]
    )
    print(f"spread in mrad at 10, 20, 50 and 100 Hz:\n{1000 * spreads.T.round(5)}")
    assert (spreads.max(axis=0) < 1.1 * spreads.min(axis=0)).all()


@pytest.mark.parametrize(
    ("kind", "std", "force"), [("torque", 2, 2), ("wind", [2, 9, 9], 2), ("velocity", 0.1, 3)]
)
def test_a_gust_gives_the_variance_of_white_noise_on_a_damped_spring(kind, std, force):
    offsets = held_offsets({"kind": kind, "std": std}, kp=200, kd=30, control_hz=100)
    assert offsets.std() == pytest.approx(np.sqrt(force**2 * 0.05 / (2 * 200 * 30)), rel=0.06)


def test_action_noise_gives_the_variance_of_the_held_system():
    system = (np.array([[0, 1], [-100, -20]]), np.array([[0], [100]]), np.eye(2), np.zeros((2, 1)))
    a, b, *_ = signal.cont2discrete(system, 0.02)
    exact = np.sqrt(linalg.solve_discrete_lyapunov(a, b @ b.T)[0, 0])
    offsets = held_offsets({"kind": "action", "std": 1.0}, kp=100, kd=20, control_hz=50)
    assert offsets.std() == pytest.approx(exact, rel=0.06)


def test_correlated_noise_is_stationary_from_the_first_step_with_the_stated_memory():
    noise = {"kind": "action", "std": 0.5, "correlation_time": 0.2}
    core = Core("track", 4000, arm="mass", radius=np.inf, disturbances=[noise])
    core.reset(0, np.arange(4000))
    draws = []
    for _ in range(5):
        core.step(np.zeros((4000, 1)))
        draws.append(core.executed[:, 0])
    assert np.std(draws, axis=1) == pytest.approx(0.5, rel=0.05)
    assert np.corrcoef(draws[0], draws[4])[0, 1] == pytest.approx(np.exp(-1), abs=0.05)


def test_wind_acts_at_the_tip():
    core = Core("track", 2, control_hz=1000, kp=1e-3, kd=0)
    wind = np.array([[[1.0, 0, 0]], [[0, 1.0, 0]]])
    shoulder, total = np.cumsum(core.obs[0, :2])
    fore = 0.5 * np.array([-np.sin(total), np.cos(total)])
    jacobian = np.column_stack([0.5 * np.array([-np.sin(shoulder), np.cos(shoulder)]) + fore, fore])
    core.sim.step(core.state.q, core.state.q, 0.0, force=wind)
    assert core.sim.qvel @ core.inertia / 1e-3 == pytest.approx(jacobian, abs=1e-4)


def test_action_noise_comes_after_clipping():
    env = ActionNoise(slalom(), 0.1)
    env.reset(seed=0)
    beyond = []
    for _ in range(20):
        env.step(np.full(2, 5.0))
        beyond.append(env.unwrapped.core.executed[0] - env.unwrapped.to_command(np.ones(2)))
    assert 0.3 < np.mean(np.array(beyond) > 0) < 0.7


def test_a_shove_moves_the_joints_once_by_the_stated_amount():
    env = Shove(gymnasium.make("gaingym/Track-v0"), [0.1, -0.05], step=4)
    jumps = np.diff(trace(env)[:, :2], axis=0)
    assert jumps[2] == pytest.approx([0.1, -0.05])
    assert np.abs(np.delete(jumps, 2, axis=0)).max() < 1e-12


def test_draws_are_normal_and_unrelated_across_every_part_of_their_address():
    keys = streams.episode_keys(0, np.arange(20_000))
    draws = np.hstack(
        [
            streams.normal(keys, "a", 2),
            streams.normal(keys, "a", 2, step=1),
            streams.normal(keys, "b", 1),
            streams.normal(streams.episode_keys(1, np.arange(20_000)), "a", 1),
            streams.normal(np.roll(keys, 1), "a", 1),
        ]
    )
    assert stats.kstest(draws[:, :-1].ravel(), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(7)).max() < 0.03


@pytest.mark.parametrize(("wrapper", "std"), WRAPPERS)
def test_a_wrapper_is_the_same_as_the_argument_and_leaves_the_inner_environment_calm(wrapper, std):
    inner = slalom()
    disturbed, calm = trace(wrapper(inner, std)), trace(slalom())
    assert np.abs(disturbed - calm).max() > 1e-3
    by_argument = slalom(disturbances=[{"kind": wrapper.kind, "std": std}])
    np.testing.assert_array_equal(disturbed, trace(by_argument))
    np.testing.assert_array_equal(trace(inner), calm)


def test_gust_is_shorthand_for_the_torque_wrapper():
    np.testing.assert_array_equal(trace(slalom(gust=1.5)), trace(TorqueGust(slalom(), 1.5)))


def test_stacked_wrappers_add_up_on_a_linear_arm():
    def mass():
        return gymnasium.make("gaingym/Track-v0", arm="mass", radius=100.0)

    parts = [trace(wrapper(mass(), std, 0.25))[:, :2] for wrapper, std in WRAPPERS]
    assert trace(stacked(mass()))[:, :2] == pytest.approx(sum(parts), abs=1e-12)


def test_two_gusts_of_a_kind_draw_different_noise():
    twice = trace(TorqueGust(TorqueGust(slalom(), 1.0), 1.0))
    assert np.abs(twice - trace(slalom(gust=2.0))).max() > 1e-3
    np.testing.assert_array_equal(twice, trace(TorqueGust(slalom(gust=1.0), 1.0)))


def test_a_stack_of_wrappers_is_rebuilt_from_its_json():
    env = TorqueGust(stacked(slalom(kp=[50, 60], gust=0.5)), np.array([0.1, 0.2]))
    text = env.spec.to_json()
    assert len(json.loads(text)["additional_wrappers"]) == 6
    np.testing.assert_array_equal(trace(gymnasium.make(EnvSpec.from_json(text))), trace(env))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_its_disturbances(clone):
    env = stacked(slalom())
    np.testing.assert_array_equal(trace(clone(env)), trace(env))
