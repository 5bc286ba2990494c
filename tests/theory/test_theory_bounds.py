"""Everything called a bound is one, over seeded random stable systems."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom, chi2, norm

from gaingym import theory
from gaingym.theory import ActionError, Gust, Loop, canonical

SEEDS = range(40)
RUNS, STEPS = 2000, 20


def random_matrix(rng, n):
    root = rng.normal(size=(n, n))
    return root @ root.T / n + 0.05 * np.eye(n)


def random_loop(rng, n=None, mass=None):
    n = n or rng.choice([1, 1, 2, 3, 5])
    dt = 10 ** rng.uniform(-2.3, -0.7)
    return Loop(
        random_matrix(rng, n) if mass is None else mass,
        10 ** rng.uniform(0.5, 3, n),
        10 ** rng.uniform(-0.3, 1.8, n),
        dt,
        damping=rng.uniform(0, 1, n),
        delay=rng.choice([0, 1, 0.3, 2.6]) * dt,
    )


def peaks(loop, errors):
    """The largest ‖e‖ of each run under given action errors (runs, steps, n)."""
    state, largest = np.zeros((len(errors), len(loop.a))), np.zeros(len(errors))
    for t in range(errors.shape[1] - loop.lag):
        state = state @ loop.a.T + errors[:, t] @ loop.b.T
        largest = np.maximum(largest, np.linalg.norm(state[:, : loop.n], axis=1))
    return largest


def assert_covers(bound, largest):
    """No more failures than `bound` allows, from the median run to the worst."""
    for radius in np.quantile(largest, [0.5, 0.9, 0.99, 1.0]):
        assert binom.sf((largest >= radius).sum() - 1, len(largest), bound(radius)) > 1e-6


def assert_below(small, large):
    assert np.linalg.eigvalsh(large - small).min() >= -1e-9 * np.abs(large).max()


@pytest.mark.parametrize("seed", SEEDS)
def test_matrix_inequalities(seed):
    rng = np.random.default_rng(seed)
    loop = random_loop(rng)
    error = ActionError(covariance=random_matrix(rng, loop.n))
    proxies, limit = theory.finite_proxies(loop, error, 60), theory.stationary_proxy(loop, error)
    gamma, slack = theory.amplification(loop, 60), 1 + 1e-9
    assert_below(proxies, gamma * np.linalg.norm(error.covariance, 2) * np.eye(loop.n))
    assert_below(proxies, limit)
    assert_below(limit, loop.dt * theory.continuous_proxy(loop, error))
    ceiling, h2 = theory.stationary_amplification(loop), theory.h2_norm_squared(loop)
    assert gamma <= ceiling * slack <= h2 * slack**2 <= loop.n * ceiling * slack**3

    certificate = theory.certify(loop, error)
    assert_below(limit, certificate.index[0] * certificate.reference)
    for t in (1, 3, 10, 60):
        room = certificate.truncation(t)[0] * certificate.reference
        assert_below(limit, proxies[t] + room)


@pytest.mark.parametrize("seed", SEEDS)
def test_failure_bounds_for_independent_errors(seed):
    rng = np.random.default_rng(seed)
    loop = random_loop(rng)
    covariance = random_matrix(rng, loop.n)
    error, shape = ActionError(covariance=covariance), (RUNS, STEPS, loop.n)
    # Signs are sub-Gaussian with proxy 1, and not Gaussian.
    draws = rng.normal(size=shape) if seed % 2 else rng.choice([-1.0, 1.0], shape)
    largest = peaks(loop, draws @ np.linalg.cholesky(covariance).T)
    assert_covers(lambda r: theory.loss_bound(loop, np.trace(covariance), r, STEPS), largest)
    assert_covers(lambda r: theory.stepwise_bound(loop, error, r, STEPS), largest)


@pytest.mark.parametrize("seed", SEEDS)
def test_failure_bounds_for_any_errors(seed):
    rng = np.random.default_rng(seed)
    loop = random_loop(rng)
    errors = [
        ActionError(0.1, rng.normal(0, 0.03, loop.n) * (seed % 2), rng.choice([0, 0.3])),
        Gust(rng.uniform(0, 5), rng.choice([0, 0.1])),
    ]
    largest = theory.failure_estimate(loop, errors, 1.0, STEPS, runs=RUNS, seed=seed).peaks
    assert_covers(lambda r: theory.stepwise_bound(loop, errors, r, STEPS), largest)
    radii = largest[-1] * np.geomspace(0.1, 10, 30)
    loose = theory.failure_bound(loop, errors, radii, STEPS)
    assert (theory.stepwise_bound(loop, errors, radii, STEPS) <= loose * (1 + 1e-9)).all()
    # Far beyond what sampling can see: one step in one direction already fails this often.
    values, axes = np.linalg.eigh(theory.finite_proxies(loop, errors, STEPS)[-1])
    mean = abs(theory.finite_means(loop, errors, STEPS)[-1] @ axes[:, -1])
    floor = norm.sf(radii, mean, np.sqrt(values[-1]))
    assert (floor <= theory.stepwise_bound(loop, errors, radii, STEPS)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_chunks_with_errors_that_repeat_inside_them(seed):
    rng = np.random.default_rng(seed)
    loop, chunk = random_loop(rng), int(rng.choice([2, 7, 20]))
    draws = np.repeat(rng.normal(size=(RUNS, STEPS, loop.n)), chunk, axis=1)[:, :STEPS]
    loss = chunk * loop.n
    assert_covers(
        lambda r: theory.loss_bound(loop, loss, r, STEPS, chunk=chunk), peaks(loop, draws)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_tails_against_exact_gaussian_ones(seed):
    rng = np.random.default_rng(seed)
    n, radius = rng.integers(1, 8), rng.uniform(0.1, 12)
    proxy, u = random_matrix(rng, n), rng.normal(size=n)
    assert 2 * norm.sf(radius / np.sqrt(u @ proxy @ u)) <= theory.directional_tail(proxy, u, radius)
    # Among proxies with one λmax, the round one has the heaviest tail.
    heaviest = chi2.sf(radius**2 / np.linalg.norm(proxy, 2), n)
    assert heaviest <= theory.euclidean_tail(proxy, radius)
    assert theory.euclidean_tail(proxy, theory.tail_radius(proxy, 0.05)) == pytest.approx(0.05)
    loop = Loop(np.eye(n), 100, 20, 0.1)
    bound = theory.stepwise_bound(loop, ActionError(1 / loop.b[0, 0]), radius, 1)
    assert chi2.sf(radius**2, n) <= bound


@pytest.mark.parametrize("seed", SEEDS)
def test_one_joint_ceiling_and_explicit_bound(seed):
    loop = random_loop(np.random.default_rng(seed), n=1)
    gains = loop.kp[0], loop.kd[0], loop.dt
    assert theory.stationary_amplification(loop) <= canonical.amplification_ceiling(*gains)
    for radius in np.geomspace(0.01, 10, 8):
        explicit = canonical.explicit_bound(*gains, 0.5, radius, STEPS)
        assert theory.loss_bound(loop, 0.5, radius, STEPS) <= explicit


@pytest.mark.parametrize("seed", range(8))
def test_joint_indices_of_an_uncoupled_arm(seed):
    rng = np.random.default_rng(seed)
    loop = random_loop(rng, 3, mass=rng.uniform(0.2, 3, 3))
    error = ActionError(covariance=random_matrix(rng, 3))
    assert_below(theory.stationary_proxy(loop, error), np.diag(theory.joint_indices(loop, error)))


@pytest.mark.parametrize("seed", SEEDS)
def test_existence_of_a_certificate_against_the_criterion_for_two_planar_systems(seed):
    rng = np.random.default_rng(seed)
    loops = [Loop(1, 10 ** rng.uniform(1, 3), 10 ** rng.uniform(0, 1.5), 0.02) for _ in range(2)]
    # Shorten and Narendra: Hurwitz F and G share a Lyapunov function unless FG or FG⁻¹ has a
    # negative real eigenvalue. The Cayley transform keeps a sampled system's Lyapunov functions.
    f, g = (np.linalg.solve(loop.a + np.eye(2), loop.a - np.eye(2)) for loop in loops)
    roots = np.linalg.eigvals([f @ g, f @ np.linalg.inv(g)])
    errors = [ActionError(1.0), ActionError(0.3)]
    if ((roots.imag == 0) & (roots.real < 0)).any():
        with pytest.raises(theory.NoCertificateError) as caught:
            theory.certify(loops, errors)
        assert caught.value.proved
    else:
        certificate = theory.certify(loops, errors)
        for loop, error, index in zip(loops, errors, certificate.index, strict=True):
            assert theory.stationary_proxy(loop, error).item() <= index


def test_one_mode_without_a_certificate_decides_for_the_arm():
    gains, turn = [(50, 3), (400, 5)], np.array([[0.8, 0.6], [-0.6, 0.8]])
    light, heavy = 0.01, 2.0
    theory.certify([Loop(light, *pair, 0.02) for pair in gains], ActionError(1))
    for mass in (heavy, turn @ np.diag([light, heavy]) @ turn.T):
        with pytest.raises(theory.NoCertificateError, match="No certificate exists"):
            theory.certify([Loop(mass, *pair, 0.02) for pair in gains], ActionError(1))


def test_verify_rejects_a_false_certificate():
    good = theory.certify(Loop(1, 100, 20, 0.02), ActionError(1))
    for field in ("difficulty", "injection", "contraction"):
        assert not theory.Certificate(**vars(good) | {field: 0.999 * getattr(good, field)}).verify()


def test_slack_covers_the_expected_loss():
    rng = np.random.default_rng(0)
    for episodes, mean in itertools.product([3, 30, 1000], [0.02, 0.5]):
        # Whole episodes are good or bad, the case in which counting frames misleads most.
        samples = (rng.random((300, episodes)) < mean).astype(float)
        ceilings = [s.mean() + theory.generalisation_slack(s, 1.0, 0.1) for s in samples]
        assert np.mean(np.array(ceilings) < mean) <= 0.1
        assert episodes < 1000 or np.mean(ceilings) < mean + 0.05
