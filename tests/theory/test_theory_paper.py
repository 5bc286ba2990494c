"""The paper's figures, and one test for each place where it is wrong or says too much."""

import math

import numpy as np
import pytest

from gaingym import theory
from gaingym.theory import ActionError, Gust, Loop, canonical

UNIT = ActionError(1.0)
CORNERS = theory.corners(Loop(1.0, 1.0, 1.0, 0.02), kp=(50, 100), kd=(20, 40))
# Spectral radius, continuous and stationary variance, Γ₅₀, Theorem 3, ζ, and the failure rate of
# two million runs.
FIGURES = {
    "CO": ("0.97450", 0.625, "0.012480", "0.011437", "1.99", "2.83", 0.0151),
    "SO": ("0.94782", 1.25, "0.024922", "0.024775", "16.6", "2.00", 0.2629),
    "CU": ("0.94310", 1.25, "0.024959", "0.024837", "16.7", "1.41", 0.2227),
    "SU": ("0.81873", 2.5, "0.049836", "0.049836", "41.3", "1.00", 0.7448),
}


def variance(loop, errors=UNIT):
    return np.trace(theory.stationary_proxy(loop, errors))


@pytest.mark.parametrize("name", FIGURES)
def test_figures(name):
    loop = CORNERS[name]
    radius, continuous, stationary, gamma, bound, ratio, rate = FIGURES[name]
    assert f"{loop.spectral_radius:.5f}" == radius
    assert theory.continuous_proxy(loop, UNIT).item() == pytest.approx(continuous)
    assert f"{variance(loop):.6f}" == stationary
    assert f"{theory.amplification(loop, 50):.6f}" == gamma
    assert f"{theory.loss_bound(loop, 1.0, 0.3, 50, cap=False):.3g}" == bound
    assert f"{theory.failure_bound(loop, UNIT, 0.3, 50, cap=False):.3g}" == bound
    assert f"{loop.damping_ratio:.2f}" == ratio
    assert theory.failure_estimate(loop, UNIT, 0.3, 50).rate == pytest.approx(rate, abs=0.005)


def test_no_corner_is_underdamped():
    names = [theory.regime(loop) for loop in CORNERS.values()]
    assert names == ["overdamped"] * 3 + ["critically damped"]
    assert theory.regime(Loop(1.0, 100, 10, 0.02)) == "underdamped"


def test_the_bound_cannot_rank_the_corners_and_the_variance_can():
    assert all(theory.failure_bound(loop, UNIT, 0.3, 50) == 1 for loop in CORNERS.values())
    ordering = theory.order_corners({name: variance(loop) for name, loop in CORNERS.items()})
    assert ordering == theory.Ordering(("CO", "SO", "CU", "SU"), monotone=True)


def test_equation_27_is_no_bound_and_the_ceiling_is():
    loop = Loop(1.0, 0.25, 1.0, 0.02)
    claimed = np.linalg.norm(loop.b, 2) ** 2 / (1 - loop.spectral_radius**2)
    limit = theory.stationary_amplification(loop)
    assert claimed == pytest.approx(0.00124, abs=5e-6)
    assert limit == pytest.approx(0.0025, abs=5e-7)
    assert limit <= canonical.amplification_ceiling(0.25, 1.0, 0.02)


def test_the_identity_is_no_certificate_and_another_shape_is():
    loops = list(CORNERS.values())
    for loop in loops:
        assert 1.15 < np.linalg.norm(loop.a, 2) < 2.05
        with pytest.raises(theory.NoCertificateError, match="not below 1"):
            theory.certify(loop, UNIT, shape=np.eye(2))
    known = theory.certify(loops, UNIT, shape=[[1, -9.1], [-9.1, 268]])
    assert known.index == pytest.approx([0.067, 0.124, 0.084, 0.148], abs=1e-3)
    certificate = theory.certify(loops, UNIT)
    assert certificate.index.prod() <= known.index.prod()
    assert theory.order_corners(dict(zip(CORNERS, certificate.index, strict=True))).monotone


def test_a_slow_hold_is_not_monotone():
    kp = np.linspace(100, 1500, 141)
    fast, slow = (theory.landscape(Loop(1, 1, 1, dt), UNIT, kp, [2.0])[:, 0] for dt in (0.02, 0.1))
    assert (np.diff(fast) > 0).all()
    assert (np.diff(slow) < 0).any()


def test_mean_squared_error_is_no_proxy_unless_errors_are_gaussian():
    # Rare spikes of unit variance: one of them is enough to leave the tube.
    loop, chance = CORNERS["SU"], 1e-4
    radius = 0.99 * loop.impulse_response(25).max() / math.sqrt(chance)
    one_early_spike = 25 * chance * (1 - chance) ** 49
    assert theory.loss_bound(loop, 1.0, radius, 50) < one_early_spike


def test_limit_of_gamma_is_the_h2_norm_for_one_joint_only():
    one, two = CORNERS["SO"], Loop(np.eye(2), 100, 40, 0.02)
    assert theory.stationary_amplification(one) == pytest.approx(theory.h2_norm_squared(one))
    assert theory.stationary_amplification(two) == pytest.approx(theory.h2_norm_squared(two) / 2)


@pytest.mark.parametrize(
    "error", [ActionError(bias=0.1), ActionError(0.1, correlation_time=1.0)], ids=["bias", "memory"]
)
def test_theorem_3_fails_for_biased_or_correlated_errors(error):
    loop = CORNERS["CO"]
    rate = theory.failure_estimate(loop, error, 0.06, 50, runs=5000).rate
    assert theory.loss_bound(loop, 0.01, 0.06, 50) < 1e-4
    assert 0.2 < rate <= theory.failure_bound(loop, error, 0.06, 50)


def test_lower_stiffness_helps_with_noise_and_hurts_with_gusts():
    soft, stiff = CORNERS["CO"], CORNERS["SO"]
    assert variance(soft) / variance(stiff) == pytest.approx(0.5, rel=0.01)
    assert variance(soft, Gust(1)) / variance(stiff, Gust(1)) == pytest.approx(2, rel=0.01)
    assert variance(soft, Gust(2)) == pytest.approx(canonical.gust_variance(50, 40, 2), rel=0.01)
    gusty = {name: variance(loop, Gust(1)) for name, loop in CORNERS.items()}
    assert not theory.order_corners(gusty).monotone
