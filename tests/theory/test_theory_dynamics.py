"""The loop and its moments, against numerical integration and brute-force sums."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov, solve_discrete_lyapunov, toeplitz
from scipy.stats import norm

from gaingym import theory
from gaingym.errors import InputError
from gaingym.theory import ActionError, Gust, Loop, canonical

MASS = np.array([[2.0, 0.6], [0.6, 0.7]])
KP, KD = np.array([90.0, 40.0]), np.array([9.0, 3.0])
PASSIVE = {"damping": np.array([0.5, 0.2]), "stiffness": np.array([0.0, 6.0])}


def pulse_response(start, length, times):
    """Positions (len(times), 2, 2) after a unit torque on each joint, by Runge–Kutta."""

    def rate(_, flat, torque):
        e, speed = flat.reshape(2, 2, 2)
        force = torque - (KP + PASSIVE["stiffness"])[:, None] * e
        force -= (KD + PASSIVE["damping"])[:, None] * speed
        return np.ravel([speed, np.linalg.solve(MASS, force)])

    options = {"rtol": 1e-10, "atol": 1e-14, "dense_output": True, "method": "DOP853"}
    end = start + length
    on = solve_ivp(rate, (start, end), np.zeros(8), args=(np.eye(2),), **options)
    off = solve_ivp(rate, (end, max(times) + 1e-9), on.y[:, -1], args=(0.0,), **options)
    states = [np.zeros(8) if t <= start else (on if t <= end else off).sol(t) for t in times]
    return np.array(states)[:, :4].reshape(-1, 2, 2)


def summed(response, std, correlation):
    """Covariance of Σ response[i] u[i], where u has this correlation in time."""
    return np.einsum("ij,iab,b,jcb->ac", correlation, response, np.square(std), response)


@pytest.mark.parametrize("delay", [0.0, 0.013, 0.1, 0.137])
@pytest.mark.parametrize("tau", [0.0, 0.2])
def test_action_errors_against_integration(delay, tau):
    loop, steps = Loop(MASS, KP, KD, 0.05, delay=delay, **PASSIVE), 15
    response = pulse_response(delay, 0.05, 0.05 * np.arange(1, steps + 1)) * KP
    assert loop.impulse_response(steps) == pytest.approx(response, abs=1e-8)
    error = ActionError([0.1, 0.3], bias=[0.02, -0.05], correlation_time=tau)
    correlation = toeplitz((math.exp(-0.05 / tau) if tau else 0.0) ** np.arange(steps))
    expected = summed(response, error.std, correlation)
    assert theory.finite_proxies(loop, error, steps)[-1] == pytest.approx(expected, rel=1e-6)
    mean = response.sum(axis=0) @ error.bias
    assert theory.finite_means(loop, error, steps)[-1] == pytest.approx(mean, rel=1e-6)
    squares = theory.sample_distances(loop, error, steps, 20_000)[:, -1] ** 2
    assert squares.mean() == pytest.approx(np.trace(expected) + mean @ mean, rel=0.04)


@pytest.mark.parametrize(("dt", "pieces"), [(0.01, 1), (0.05, 1), (0.1, 2), (0.15, 3), (0.125, 3)])
@pytest.mark.parametrize("tau", [0.0, 0.2])
def test_gusts_against_integration(dt, pieces, tau):
    # Gusts do not pass through the command's delay.
    loop, steps, h = Loop(MASS, KP, KD, dt, delay=0.07, **PASSIVE), 8, dt / pieces
    response = pulse_response(0.0, h, h * np.arange(1, steps * pieces + 1))
    rho, k = math.exp(-h / tau) if tau else 0.0, 0.05 / h
    shrink = (k * (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**k) / (1 - rho) ** 2) / k**2
    if k == round(k):
        assert shrink == pytest.approx(toeplitz(rho ** np.arange(k)).mean())
    expected = summed(response, [1.0, 0.4], toeplitz(rho ** np.arange(len(response)))) / shrink
    gust = Gust([1.0, 0.4], tau)
    assert theory.finite_proxies(loop, gust, steps)[-1] == pytest.approx(expected, rel=1e-6)
    squares = theory.sample_distances(loop, gust, steps, 20_000)[:, -1] ** 2
    assert squares.mean() == pytest.approx(np.trace(expected), rel=0.04)


def test_stationary_moments_are_the_limit_and_solve_the_equation():
    loop = Loop(MASS, KP, KD, 0.08, delay=0.1, **PASSIVE)
    errors = [ActionError(0.1, 0.05, 0.3), Gust(1.0, 0.1)]
    jacobian = np.array([[0.5, 0.2], [0.0, 0.4], [0.1, 0.1]])
    for finite, limit in [
        (theory.finite_proxies, theory.stationary_proxy),
        (theory.finite_means, theory.stationary_mean),
    ]:
        late = finite(loop, errors, 400, output=jacobian)[-1]
        assert limit(loop, errors, output=jacobian) == pytest.approx(late)
    covariance = np.array([[1.0, -0.5], [-0.5, 2.0]])
    state = solve_discrete_lyapunov(loop.a, loop.b @ covariance @ loop.b.T)
    proxy = theory.stationary_proxy(loop, ActionError(covariance=covariance))
    assert proxy == pytest.approx(state[:2, :2])
    assert theory.stationary_amplification(loop) == pytest.approx(theory.amplification(loop, 400))


@pytest.mark.parametrize("chunk", [1, 3, 8, 40])
def test_chunks_against_explicit_blocks(chunk):
    loop, steps = Loop(MASS, KP, KD, 0.05, delay=0.06), 22
    response = loop.impulse_response(steps)

    def at(t):
        blocks = (range(first, min(first + chunk, t)) for first in range(0, t, chunk))
        maps = (np.hstack([response[t - 1 - i] for i in block]) for block in blocks)
        return sum(np.linalg.norm(matrix, 2) ** 2 for matrix in maps)

    expected = max(at(t) for t in range(1, steps + 1))
    assert theory.amplification(loop, steps, chunk=chunk) == pytest.approx(expected)


@pytest.mark.parametrize("dt", [1e-3, 0.1, 1.0])
@pytest.mark.parametrize(("kp", "kd"), [(1e5, 1e4), (1e5, 0.1), (0.01, 1e3), (1, 0)])
def test_the_hold_against_scipy_at_extreme_gains(kp, kd, dt):
    loop = Loop(MASS / 100, kp, kd, dt)
    assert loop.a == pytest.approx(expm(loop.a_continuous * dt), rel=1e-6, abs=1e-9)


def test_a_velocity_servo_integrates_its_errors():
    loop = Loop(1.0, 0.0, 1e5, 0.05, velocity=True)
    assert theory.amplification(loop, 200) == pytest.approx(200 * 0.05**2, rel=1e-4)
    assert "no stiffness" in loop.instability


@pytest.mark.parametrize(("mass", "kp", "kd"), [(1, 100, 20), (3, 400, 5), (0.2, 10, 30)])
def test_closed_forms(mass, kp, kd):
    loop = Loop(mass, kp, kd, 1e-5)
    state = solve_continuous_lyapunov(
        loop.a_continuous, -2 * loop.b_continuous @ loop.b_continuous.T
    )
    assert canonical.covariance(mass, kp, kd, 2.0) == pytest.approx(state, abs=1e-9)
    assert theory.h2_norm_squared(loop) / 1e-5 == pytest.approx(kp / (2 * kd), rel=1e-4)
    assert loop.damping_ratio == pytest.approx(kd / (2 * math.sqrt(mass * kp)))
    held = Loop(mass, kp, kd, 0.02)
    assert np.poly(canonical.eigenvalues(mass, kp, kd, 0.02)) == pytest.approx(np.poly(held.a))


def test_coupling_can_make_critically_damped_joints_ring():
    loop = Loop(MASS, KP, 2 * np.sqrt(KP * np.diag(MASS)), 0.02)
    poles = np.linalg.eigvals(loop.a_continuous)
    assert loop.joint_damping_ratios == pytest.approx([1, 1])
    assert loop.damping_ratio == pytest.approx(min(-poles.real / abs(poles)))
    assert theory.regime(loop) == "underdamped"


def test_landscape_against_single_loops():
    loop = Loop(MASS, KP, KD, 0.12, delay=0.05)
    errors = [ActionError(0.1, correlation_time=0.2), Gust(1.0)]
    kps, kds = np.outer([0.5, 1, 4], KP), [0.0, 2.0, 50.0]
    grid = theory.landscape(loop, errors, kps, kds)
    assert np.isposinf(grid[:, 0]).all()
    for i, j in np.ndindex(3, 2):
        single = theory.stationary_proxy(loop.with_gains(kps[i], kds[j + 1]), errors)
        assert grid[i, j + 1] == pytest.approx(np.trace(single))


def test_estimate_of_one_step_is_a_normal_tail():
    loop = Loop(1.0, 100, 20, 0.1)
    gain = loop.b[0, 0]
    estimate = theory.failure_estimate(loop, ActionError(1.0, bias=0.5), 2 * gain, 1)
    assert estimate.rate == pytest.approx(norm.sf(1.5) + norm.cdf(-2.5), abs=0.002)
    assert estimate.rates([2 * gain]) == pytest.approx([estimate.rate])


def test_proxies_are_ordered_only_when_every_direction_agrees():
    assert theory.compare_proxies([1, 1], [2, 1]) == "smaller"
    assert theory.compare_proxies([2, 3], [2, 1]) == "larger"
    assert theory.compare_proxies(MASS, MASS) == "equal"
    assert theory.compare_proxies(np.eye(2), [[2, 1.5], [1.5, 2]]) == "mixed"


@pytest.mark.parametrize(
    ("kd", "reason", "name"), [(0.0, "no damping", "undamped"), (-1.0, "unstable", "unstable")]
)
def test_a_loop_that_does_not_settle_has_finite_horizons_only(kd, reason, name):
    loop, error = Loop(MASS, KP, kd, 0.02), ActionError(0.1)
    assert theory.regime(loop) == name
    assert 0 < theory.failure_estimate(loop, error, 0.1, 50, runs=500).rate <= 1
    for ask in (theory.stationary_proxy, theory.continuous_proxy, theory.stationary_mean):
        with pytest.raises(theory.UnstableError, match=reason):
            ask(loop, error)
    with pytest.raises(theory.NoCertificateError, match=reason):
        theory.certify(loop, error)


def test_overflow_is_an_error():
    loop = Loop(1.0, 100, -50, 0.1)
    with pytest.raises(theory.UnstableError, match="outgrows"):
        theory.amplification(loop, 1000)
    with pytest.raises(theory.UnstableError, match="outgrows"):
        theory.finite_proxies(loop, Gust(1.0), 1000)


LOOP = Loop(MASS, KP, KD, 0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Loop([[1, 2], [2, 1]], 1, 1, 0.1), "positive definite"),
        (lambda: Loop([[1, 0.5], [0, 1]], 1, 1, 0.1), "symmetric"),
        (lambda: Loop(MASS, [1, 2, 3], 1, 0.1), "one number or 2"),
        (lambda: Loop(1, math.nan, 1, 0.1), "finite"),
        (lambda: Loop(1, 1, 1, 0), "dt"),
        (lambda: Loop(1, 1, 1, 0.1, delay=-1), "delay"),
        (lambda: Loop(1, 1e200, 1, 0.1), "too large"),
        (lambda: Loop(1, 1, 1, 0.1, velocity=True), "kp must be 0"),
        (lambda: theory.amplification(LOOP, 0), "steps"),
        (lambda: theory.amplification(LOOP, 5, output=np.eye(3)), "output"),
        (lambda: theory.finite_proxies(LOOP, 0.1, 5), "ActionError"),
        (lambda: theory.finite_proxies(LOOP, Gust(-1), 5), "std"),
        (lambda: theory.finite_proxies(LOOP, ActionError(1, covariance=MASS), 5), "not both"),
        (lambda: theory.failure_bound(LOOP, Gust(1), 0, 5), "radius"),
        (lambda: theory.certify(LOOP, ActionError(1, bias=1)), "unbiased"),
        (lambda: theory.joint_indices(LOOP, ActionError(1)), "coupled"),
        (lambda: theory.generalisation_slack([0.1, 2.0], 1.0), "max_loss"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
