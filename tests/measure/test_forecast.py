"""The forecast and the paired shove, against the theory, closed forms and real runs."""

from importlib.resources import files

import mujoco
import numpy as np
import pytest
from scipy.linalg import expm

from gaingym import theory
from gaingym.envs.setup import Setup
from gaingym.learning import Job
from gaingym.measure.forecast import forecast, per_step
from gaingym.measure.linear import linearise
from gaingym.measure.rollout import rollout
from gaingym.measure.shove import paired_shove
from gaingym.tasks import Start, Task, Verdict
from gaingym_baselines import kernel


def track(noise, **arguments):
    shaken = [{"kind": "action", "std": noise}]
    fixed = {"action_mode": "absolute", "control_hz": 50, "disturbances": shaken}
    return Setup("track", fixed | arguments)


@pytest.mark.parametrize(("arm", "delay"), [("mass", 0.0), ("planar2", 0.0), ("planar2", 0.03)])
def test_a_fixed_target_gives_the_theorys_proxy(arm, delay):
    setup = track(0.01, arm=arm, kp=100, kd=20, delay=delay, gust=0.5)
    core = setup.core()
    told = forecast(setup, lambda obs: np.tile(core.arm.home, (len(obs), 1)))
    loop = linearise(core.arm, kp=100, kd=20, dt=0.02, delay=delay)
    wanted = theory.finite_proxies(loop, [theory.ActionError(0.01), theory.Gust(0.5)], 50)
    np.testing.assert_allclose(told.covariance[-50:], wanted[-50:], rtol=1e-5, atol=1e-12)


def test_a_fixed_target_gives_the_papers_failure_rate():
    told = forecast(track(1.0, arm="mass", kp=100, kd=40), lambda obs: 0 * obs[:, :1])
    assert told.success == pytest.approx(1 - 0.2629, abs=0.04)


def test_a_linear_policy_gives_the_closed_form():
    gain, kp, kd = np.array([[-1.5, -0.1]]), 50.0, 8.0
    step = expm(0.02 * np.array([[0, 1, 0], [-kp, -kd, kp], [0, 0, 0]]))
    closed, b = step[:2, :2] + step[:2, 2:] @ gain, step[:2, 2:]
    powers = [np.linalg.matrix_power(closed, k) for k in range(50)]
    variance = np.cumsum([(0.05 * power @ b)[0, 0] ** 2 for power in powers])
    told = forecast(track(0.05, arm="mass", kp=kp, kd=kd), lambda obs: obs[:, :2] @ gain.T)
    np.testing.assert_allclose(told.covariance[1:, 0, 0], variance, rtol=1e-6)
    assert told.loop_gain[10] == pytest.approx(powers[5][0, 0] ** 0.2)
    alone = np.linalg.matrix_power(step[:2, :2], 5)[0, 0] ** 0.2
    assert told.policy_gain[10] == pytest.approx(told.loop_gain[10] - alone)


@pytest.mark.parametrize(
    ("arguments", "chunk"),
    [
        ({"gust": 2.0}, 1),
        ({"gust": 2.0}, 6),
        ({"gust": 2.0, "delay": 0.08, "control_hz": 30}, 1),
        ({"gust": 4.0, "kp": 40, "kd": 10, "action_mode": "absolute"}, 1),
        ({"gust": 2.0, "execute": 3}, 6),
    ],
)
def test_it_foresees_a_clones_success_at_a_tenth_of_the_cost(arguments, chunk):
    setup = Setup("slalom", {"posts": 3, **arguments})
    policy = kernel.train(Job(setup), chunk=chunk)
    told, runs = forecast(setup, policy), rollout(setup, policy, 0, 400)
    assert 0.15 < runs.success.mean() < 0.85
    assert told.success == pytest.approx(runs.success.mean(), abs=0.1)
    assert told.physics_steps < runs.lengths.sum() / 20
    assert told.policy_calls < runs.lengths.sum() / 20


def test_it_allows_for_the_friction_that_a_gust_shakes_loose():
    spec = mujoco.MjSpec.from_file(str(files("gaingym_assets") / "arms/mass.xml"))
    spec.joints[0].frictionloss = 1.0
    arguments = {"arm": spec, "kp": 100, "kd": 20, "gust": 3.0, "radius": 0.15, "steps": 100}
    setup = Setup("track", arguments)

    def lean(obs):  # 0.8 N, which friction holds until the gust comes
        return np.full((len(obs), 1), 0.008)

    measured = rollout(setup, lean, 0, 1000).success.mean()
    assert rollout(setup.calm(), lean, 0, 1).success.all()
    assert measured < 0.8
    assert forecast(setup, lean).success == pytest.approx(measured, abs=0.1)


def test_it_names_a_stall_and_its_place():
    setup = Setup("slalom", {"posts": 2, "gust": 0.2})
    core = setup.core()
    told = forecast(setup, lambda obs: core.expert(obs) * np.clip(-20 * (obs[:, 4:5] + 0.2), -1, 1))
    assert (told.success, told.how) == (0, "stalling")
    assert told.where[0] == pytest.approx(-0.2, abs=0.03)


def test_it_names_an_oscillation():
    setup = track(0.02, arm="mass", kp=100, kd=2, radius=0.03, steps=150)

    def late_spring(obs):
        return -6 * obs[:, :1]

    told = forecast(setup, late_spring)
    assert told.success == pytest.approx(
        rollout(setup, late_spring, 0, 1000).success.mean(), abs=0.07
    )
    assert told.how == "oscillating"


def test_it_gives_no_number_outside_the_linear_picture():
    setup = Setup("slalom", {"posts": 1, "gust": 1.0})
    core, rng = setup.core(), np.random.default_rng(0)
    cases = {
        "contact": forecast(Setup("push"), None),
        "not deterministic": forecast(setup, lambda obs: rng.normal(size=(len(obs), 2))),
        "not smooth": forecast(setup, lambda obs: core.expert(obs) + np.sin(1e5 * obs[:, :2]) / 30),
    }
    for cause, told in cases.items():
        assert told.success is None
        assert cause in told.reason


def gap_to_shove(setup, policy):
    at, shares = paired_shove(setup, policy)
    return np.abs(per_step(shares[:, -1], 5) - forecast(setup, policy).loop_gain[at])


def test_the_shove_matches_a_closed_form():
    setup = track(0.0, arm="mass", kp=25, kd=10)
    _, shares = paired_shove(setup, lambda obs: 0 * obs[:, :1], at=3, steps=20)
    t = 0.02 * np.arange(1, 21)
    np.testing.assert_allclose(shares[0], (1 + 5 * t) * np.exp(-5 * t), atol=0.02)


@pytest.mark.parametrize("mode", ["delta", "absolute", "velocity"])
def test_the_experts_loop_gain_agrees_with_the_shove(mode):
    assert gap_to_shove(Setup("slalom", {"posts": 2, "action_mode": mode}), None).max() < 0.02


@pytest.mark.imitation
def test_a_network_clones_loop_gain_agrees_with_the_shove():
    from gaingym_baselines import bc

    setup = Setup("slalom", {"posts": 2, "gust": 1.0})
    assert gap_to_shove(setup, bc.train(Job(setup), batches=1000)).max() < 0.02


def agrees(setup, policy, runs=400):
    measured = rollout(setup, policy, 0, runs).success.mean()
    assert 0.1 < measured < 0.9
    return forecast(setup, policy).success == pytest.approx(measured, abs=0.08)


class Lagging:
    """A spring that pulls by where the mass was three steps ago."""

    def start(self, n, rng):
        return np.zeros((n, 3))

    def act(self, obs, past):
        return -0.6 * past[:, -1:], np.hstack([obs[:, :1], past[:, :-1]])


def test_it_foresees_a_policy_with_memory():
    setup = track(0.02, arm="mass", kp=100, kd=6, radius=0.02)
    assert agrees(setup, Lagging())
    assert not forecast(setup, Lagging()).loop_gain.size


def test_it_foresees_a_policys_own_noise():
    setup = Setup("slalom", {"posts": 2})
    clone = kernel.train(Job(setup))

    class Noisy:
        def start(self, n, rng):
            return [rng] * n

        def act(self, obs, memory):
            return clone(obs) + [rng.normal(0, 0.015, 2) for rng in memory], memory

    assert agrees(setup, Noisy(), 200)


@pytest.mark.parametrize(
    "arguments",
    [
        {"latency": 0.1, "execute": 4, "gust": 1.5},
        {"ensemble": 0.01, "gust": 3.0},
        {"anchor": "chunk", "gust": 4.0, "sensor_noise": 0.003},
    ],
)
def test_it_runs_chunks_as_the_executor_does(arguments):
    setup = Setup("slalom", {"posts": 2, **arguments})
    assert agrees(setup, kernel.train(Job(setup), chunk=8))


def test_it_foresees_episodes_with_goals_of_their_own():
    setup = Setup("reach", {"gust": 1.0})
    policy = kernel.train(Job(setup, demos=100))
    measured = rollout(setup, policy, 0, 400).success.mean()
    assert 0.2 < measured < 0.8
    assert forecast(setup, policy).success == pytest.approx(measured, abs=0.15)  # of 40 goals


def test_it_foresees_a_servo_that_sags_and_sticks():
    servo = {"arm": "so101", "servo": "sts3215", "action_mode": "absolute"}
    setup = Setup("slalom", {"posts": 1, "gust": 0.45, **servo})
    assert agrees(setup, kernel.train(Job(setup)), 200)


def test_an_outside_task_may_opt_in():
    class Ledge(Task):
        seconds, succeeds_by_lasting = 2.0, True

        def start(self, draws):
            return Start(self.arm.home, episode={"edge": 0.05 + 0.1 * draws.uniform(1)[:, 0]})

        def observe(self, physics):
            return {"room": physics.episode.edge - physics.q[:, 0]}

        def judge(self, before, after):
            return Verdict(np.zeros(len(after)), failure=after.room < 0)

    setup = Setup(Ledge, {"arm": "mass", "kp": 50, "kd": 10, "gust": 4.0})
    assert "does not offer" in forecast(setup, lambda obs: -0.3 * obs[:, :1]).reason
    Ledge.no_forecast = ""
    assert agrees(setup, lambda obs: -0.3 * obs[:, :1])


def test_it_gives_no_number_for_a_lasting_draw_or_a_latch():
    class Biased:
        def start(self, n, rng):
            return rng.normal(0, 0.001, (n, 2))

        def act(self, obs, bias):
            return core.expert(obs) + bias, bias

    class Latching:
        def start(self, n, rng):
            return np.zeros((n, 1), bool)

        def act(self, obs, stopped):
            stopped = stopped | (np.abs(obs[:, 2:4]).max(axis=1, keepdims=True) > 1.3 * fastest)
            return core.expert(obs) * ~stopped, stopped

    setup = Setup("slalom", {"posts": 1, "gust": 2.0})
    core = setup.core()
    fastest = np.abs(rollout(setup.calm(), None, 0, 5).frames[:, 2:4]).max()
    assert rollout(setup, Latching(), 0, 50).success.mean() < 0.8
    assert "keeps a draw" in forecast(setup, Biased()).reason
    assert "only a disturbed rollout reveals" in forecast(setup, Latching()).reason
