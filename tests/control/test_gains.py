"""Gains that are shared, differ between simulations, change, or are drawn."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

from gaingym.envs.core import Core
from gaingym.errors import InputError


def end_of_run(core):
    core.reset(0, 0)
    for _ in range(10):
        core.step(core.expert(core.obs))
    return core.obs


def test_each_simulation_moves_as_it_would_alone_with_its_gains():
    kp, kd = np.array([[25, 50], [2000, 1000], [100, 100]]), np.array([[40], [10], [20]])
    batch = Core("slalom", 3, kp=kp, kd=kd, gust=1.0)
    alone = [
        end_of_run(Core("slalom", kp=p, kd=d, gust=1.0))[0] for p, d in zip(kp, kd, strict=True)
    ]
    assert len(set(batch.sim.substeps)) > 1
    np.testing.assert_array_equal(end_of_run(batch), alone)
    with pytest.raises(InputError, match="one observation for each"):
        batch.expert(batch.obs[:2])


def test_set_gains_is_the_same_as_making_the_environment_with_them():
    env = gymnasium.make("gaingym/Slalom-v0", gust=1.0).unwrapped
    env.set_gains(kp=1500)
    env.set_gains(kd=[5, 8])
    fresh = Core("slalom", kp=1500, kd=[5, 8], gust=1.0)
    np.testing.assert_array_equal(end_of_run(env.core), end_of_run(fresh))
    assert env.to_command(np.ones(2)).tolist() == fresh.half_range[0].tolist()
    assert env.model.actuator_biasprm[:, 1:3].tolist() == [[-1500, -5], [-1500, -8]]


def test_refused_gains_change_nothing():
    core = Core("slalom")
    with pytest.raises(InputError):
        core.set_gains(kp=50, kd=-1)
    core.set_gains(kd=20)
    np.testing.assert_array_equal(end_of_run(core), end_of_run(Core("slalom")))


def test_the_default_gains_and_a_damping_ratio():
    default = Core("slalom").sim
    assert (default.kp.tolist(), default.kd.tolist()) == ([[100, 100]], [[20, 20]])
    core = Core("track", arm="mass", kp=49, damping_ratio=0.5)
    assert core.sim.kd.item() == pytest.approx(7)
    core.set_gains(kp=100)
    assert core.sim.kd.item() == pytest.approx(10)


def test_drawn_gains_are_log_uniform_observed_and_in_force():
    ranges = {"kp_range": (25, 400), "kd_range": (4, 40), "observe_gains": True}
    core = Core("track", 500, arm="mass", action_mode="absolute", radius=np.inf, **ranges)
    kp, kd = np.expm1(core.reset(0, np.arange(500))[:, -2:]).T
    for share in (np.log(kp / 25) / np.log(16), np.log(kd / 4) / np.log(10)):
        assert stats.kstest(share, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(kp, kd)[0, 1]) < 0.15
    core.step(np.ones((500, 1)))
    a, b = (-kd + np.array([[1], [-1]]) * np.sqrt(kd**2 - 4 * kp + 0j)) / 2
    exact = (1 + (b * np.exp(a * 0.05) - a * np.exp(b * 0.05)) / (a - b)).real
    assert np.abs(core.obs[:, 0] - exact).max() < 0.02


def test_gains_are_drawn_afresh_only_for_the_simulations_that_reset(expert_wins):
    core = Core("slalom", 20, posts=2, kp_range=(25, 400), kd_range=(4, 40))
    assert expert_wins(core).all()
    before = core.sim.kp.copy()
    core.reset(0, 99, np.array([7]))
    assert np.flatnonzero((core.sim.kp != before).any(axis=1)).tolist() == [7]


def test_observed_gains_follow_set_gains():
    env = gymnasium.make("gaingym/Reach-v0", observe_gains=True)
    env.reset(seed=0)
    env.unwrapped.set_gains(kp=[30, 40], kd=5)
    assert np.expm1(env.step(np.zeros(2))[0][-4:]) == pytest.approx([30, 40, 5, 5])


def test_a_pinned_action_range_keeps_its_meaning_when_gains_change():
    env = gymnasium.make("gaingym/Slalom-v0", action_range=(-0.1, [0.3, 0.5])).unwrapped
    env.set_gains(kp=25)
    assert env.to_command([[-1, -1], [1, 7]]) == pytest.approx(np.array([[-0.1, -0.1], [0.3, 0.5]]))
