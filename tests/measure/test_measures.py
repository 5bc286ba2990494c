"""The measures, against brute force and closed forms."""

import itertools

import numpy as np
import pytest
import scipy
from scipy import stats
from scipy.spatial.distance import cdist

from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure import cost, intervals
from gaingym.measure.copy_error import bias_and_autocorrelation, copy_error, error_curve, error_line
from gaingym.measure.distance import beyond_one_bandwidth, distance, tally
from gaingym.measure.pull_back import implied_spread, pull_back
from gaingym.measure.rollout import commands_along, rollout
from gaingym.policies.trained import actor_for


def test_distance_is_the_nearest_frame_in_bandwidths_capped_at_three():
    rng = np.random.default_rng(0)
    data, frames, width = rng.normal(size=(60, 3)), rng.normal(size=(300, 3)), [0.1, 0.3, 0.5]
    brute = cdist(frames / width, data / width).min(axis=1)
    assert (brute > 3).any()
    np.testing.assert_allclose(distance(frames, data, np.array(width)), np.minimum(brute, 3))


def test_pull_back_matches_a_loop_and_never_spans_two_episodes():
    rng = np.random.default_rng(1)
    runs = [rng.uniform(0, 2, size) for size in rng.integers(1, 30, 40)]
    pairs = np.array([(r[t], r[t + 1]) for r in runs for t in range(len(r) - 1) if 0.5 <= r[t] < 1])
    sums = tally(np.concatenate(runs), np.repeat(np.arange(40), list(map(len, runs))))
    found = pull_back([sums])
    assert found.count == len(pairs)
    assert found.value == pytest.approx(-np.diff(pairs).mean() / pairs[:, 0].mean())
    assert beyond_one_bandwidth([sums]).value == pytest.approx((np.concatenate(runs) >= 1).mean())


def test_pull_back_recovers_a_known_decay():
    d = np.outer(np.linspace(1, 2, 10), 0.93 ** np.arange(40))
    assert pull_back([tally(d.ravel(), np.repeat(np.arange(10), 40))]).value == pytest.approx(0.07)


def test_too_few_steps_give_a_reason_and_no_number():
    found = pull_back([tally(np.full(100, 0.1), np.repeat(np.arange(5), 20))])
    assert found.value is None
    assert "0 steps" in found.reason


def test_copy_error_and_its_line():
    d = np.tile([0.25, 0.75, 1.25, 1.75, 2.5], 40)
    expert = np.tile([3.0, 4.0], (200, 1))
    sums = tally(d, np.repeat(np.arange(10), 20), expert * (1.02 + 0.1 * d[:, None]), expert)
    assert copy_error([sums]).value == pytest.approx(np.sqrt(np.mean((0.02 + 0.1 * d) ** 2)))
    assert error_line(error_curve([sums])) == pytest.approx((0.02, 0.1, 1.0))


def test_bias_and_autocorrelation_of_an_ar1_series():
    white = np.random.default_rng(2).normal(size=40_000)
    series = np.convolve(white, 0.8 ** np.arange(100))[: len(white)] * 0.6 + 0.75
    bias, memory = bias_and_autocorrelation(series[:, None], np.arange(len(white)) // 200)
    assert bias == pytest.approx(0.75 / 1.25, abs=0.03)
    assert memory == pytest.approx(0.8, abs=0.02)


def test_implied_spread_has_its_closed_form():
    assert implied_spread(0.9, 0.2, 30) == pytest.approx(0.2 * np.sqrt((1 - 0.9**60) / 0.19))
    assert implied_spread(1.0, 0.2, 100) == pytest.approx(2.0)


def test_lost_steps_of_a_success_a_touch_and_a_timeout():
    astray = np.zeros((3, 10), bool)
    astray[0, [1, 8]] = True  # the second lies past the run's end
    ended = np.array([[1, 0, 0], [0, 1, 0]], bool)
    lost = cost.lost_steps(astray, np.array([6, 4, 10]), *ended, allowed=10, usual_finish=6)
    assert lost.sum(axis=1).tolist() == [1, 7, 4]
    assert cost.cost_curve(lost)[-1] == pytest.approx(4)


def test_slips_that_are_never_undone_give_their_hazard_and_an_exponent_of_two():
    slips = np.random.default_rng(3).geometric(2e-4, (2, 8000))
    horizons = [100, 200, 400]
    lost = [np.maximum(0, steps - slips + 1) for steps in horizons]
    assert cost.hazard(lost[-1].mean(), 400) == pytest.approx(2e-4, rel=0.12)
    slope = cost.exponent(horizons, lost)
    assert slope.low < 2 < slope.high < slope.low + 0.3


@pytest.mark.parametrize("wins", [0, 1, 127, 200])
def test_one_seeds_rate_has_wilsons_interval(wins):
    found = intervals.rate([np.arange(200) < wins])
    wanted = stats.binomtest(wins, 200).proportion_ci(method="wilson")
    assert (found.low, found.high, found.count) == pytest.approx((*wanted, 200))


def test_intervals_cover_the_truth_when_seeds_differ():
    rng, covered = np.random.default_rng(4), 0
    for _ in range(150):
        found = intervals.rate([rng.random(40) < rng.beta(4, 4) for _ in range(3)])
        covered += found.low <= 0.5 <= found.high
    assert covered >= 138


def test_pairing_sees_a_gap_that_separate_intervals_would_miss():
    draws = np.random.default_rng(5).random((3, 200))
    gap = intervals.paired_difference(draws < 0.56, draws < 0.5)
    assert 0 < gap.low < 0.06 < gap.high
    assert intervals.rate(draws < 0.56).low < intervals.rate(draws < 0.5).high
    same = intervals.paired_difference(draws < 0.5, draws < 0.5)
    assert same.low < 0 < same.high


@pytest.mark.parametrize("episodes", [8, 20])
def test_a_few_disagreements_are_a_tie(episodes):
    for wins, losses in itertools.product(range(7), range(3)):
        index = np.arange(episodes)
        gap = intervals.paired_difference([index < wins], [index >= episodes - losses])
        mcnemar = scipy.stats.chisquare([wins, losses]).pvalue if wins + losses else 1.0
        assert (gap.low > 0) == (mcnemar < 0.05), (wins, losses)


def test_an_episode_does_not_depend_on_its_batch():
    setup = Setup("slalom", {"posts": 1, "gust": 2.0})
    many, one = rollout(setup, None, 7, 5), rollout(setup, None, 7, 1, first=3)
    np.testing.assert_array_equal(many.frames[many.episode == 3], one.frames)


def test_a_chunk_runs_open_loop():
    setup = Setup("track", {"arm": "mass", "steps": 7, "action_mode": "absolute", "gust": 1.0})

    def policy(obs):
        return obs[:, None, :1] + 0.01 * np.arange(3)[:, None]

    runs, core = rollout(setup, policy, 0, 2), setup.core()
    asked_at = np.arange(7) // 3 * 3
    wanted = runs.observations[:, asked_at, :1] + 0.01 * (np.arange(7) % 3)[:, None]
    np.testing.assert_allclose(runs.commands, wanted)
    np.testing.assert_allclose(
        commands_along(actor_for(policy, core), core, setup.execution, runs), wanted.reshape(-1, 1)
    )


@pytest.mark.parametrize(
    ("policy", "said"),
    [(lambda obs: obs[:, :3], "shape"), (lambda obs: obs[:, :2] * np.nan, "NaN")],
)
def test_a_broken_policy_is_an_error(policy, said):
    with pytest.raises(InputError, match=said):
        rollout(Setup(), policy, 0, 2)
