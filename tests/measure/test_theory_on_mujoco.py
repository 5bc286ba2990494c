"""The linear model against the simulator, and the simulator against a real robot."""

import os
from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.stats import chi2

from gaingym import theory
from gaingym.envs.core import Core
from gaingym.measure import linear
from gaingym.predict import tube
from gaingym.sim.arm import load_arm
from gaingym.theory import ActionError, Gust

DATA = os.environ.get("GAINGYM_TEST_DATA", "")
needs_data = pytest.mark.skipif(not DATA, reason="GAINGYM_TEST_DATA is unset")
FR3 = Path(DATA) / "arms/fr3/fr3.xml"


def pendulum(joint=""):
    """A level 1 kg point on a 0.5 m link, which takes 4.905 N·m to hold."""
    return mujoco.MjSpec.from_string(
        f"""<mujoco><compiler angle="radian"/><worldbody><body>
        <joint name="hinge" axis="0 1 0" {joint}/><site name="tip" pos="0.5 0 0"/>
        <geom size="0.001" pos="0.5 0 0" mass="1"/></body></worldbody></mujoco>"""
    )


def run(source, errors, kp, kd, episodes, steps=12, hz=50, **options):
    arm = load_arm(source)
    loop = linear.linearise(arm, kp, kd, 1 / hz, **options)
    held = tube.hold_pose(
        errors, steps, episodes, arm=source, kp=kp, kd=kd, control_hz=hz, **options
    )
    return arm, loop, held


def assert_agrees(samples, proxy):
    """Within four standard errors, plus 2 % for the integrator."""
    error = np.sqrt(2 * np.sum(proxy**2) / len(samples)) / np.trace(proxy)
    assert samples.var(axis=0).sum() == pytest.approx(np.trace(proxy), rel=4 * error + 0.02)


@pytest.mark.parametrize(("kp", "kd", "rate"), [(50, 40, 0.0151), (100, 20, 0.7448)])
def test_track_fails_at_the_papers_rates(kp, kd, rate):
    runs, noise = 2000, [{"kind": "action", "std": 1.0}]
    gains = {"kp": kp, "kd": kd, "control_hz": 50, "action_mode": "absolute"}
    core = Core("track", runs, arm="mass", disturbances=noise, **gains)
    core.reset(np.zeros(runs, dtype=int), np.arange(runs))
    failed = np.any([core.step(core.expert(core.obs)).terminated for _ in range(50)], axis=0)
    assert failed.mean() == pytest.approx(rate, abs=4 * np.sqrt(rate * (1 - rate) / runs))


@pytest.mark.parametrize("errors", [ActionError(0.01), Gust(0.5)], ids=["noise", "gust"])
@pytest.mark.parametrize(("kp", "kd"), [(100, 20), (100, 4)])
@pytest.mark.parametrize("source", ["planar2", "spatial7", pytest.param("fr3", marks=needs_data)])
def test_variance(source, kp, kd, errors):
    if source == "fr3":
        source = mujoco.MjSpec.from_file(str(FR3))
        for joint in source.joints:
            joint.frictionloss = 0
    arm, loop, held = run(source, errors, kp, kd, 800 if source == "planar2" else 250, steps=8)
    assert_agrees(held.final, theory.finite_proxies(loop, errors, 8)[-1])
    at_tip = theory.finite_proxies(loop, errors, 8, output=linear.tip_jacobian(arm))
    assert_agrees(held.final_tip, at_tip[-1])
    assert not linear.departures(arm, loop, errors, 8)


def test_delay_memory_bias_and_passive_forces_at_a_slow_rate():
    errors = [ActionError(0.02, bias=0.05, correlation_time=0.3), Gust(0.6, correlation_time=0.1)]
    source = pendulum('damping="1.5" stiffness="8"')
    _, loop, held = run(source, errors, 30, 2, 3000, steps=3, hz=8, delay=0.2)
    assert_agrees(held.final, theory.finite_proxies(loop, errors, 3)[-1])
    assert held.final.mean() == pytest.approx(theory.finite_means(loop, errors, 3)[-1, 0], rel=0.06)


def test_the_pose_changes_the_model():
    pose, bias = [0.3, 0.2], ActionError(bias=[0.01, -0.01])
    arm, loop, held = run("planar2", bias, 100, 8, 2, steps=6, pose=pose)
    at_home = theory.finite_means(linear.linearise(arm, 100, 8, 0.02), bias, 6)[-1]
    assert held.final[0] == pytest.approx(theory.finite_means(loop, bias, 6)[-1], abs=2e-4)
    assert held.final[0] != pytest.approx(at_home, abs=2e-4)
    assert held.final_tip[0] == pytest.approx(
        linear.tip_jacobian(arm, pose) @ held.final[0], abs=1e-4
    )


@pytest.mark.parametrize("mode", ["delta", "absolute", "velocity"])
def test_amplification_of_a_core_is_its_measured_impulse_response(mode):
    core = Core("track", 1, arm="mass", kp=50, kd=40, control_hz=50, action_mode=mode, delay=0.03)
    squares = 0.0
    for t in range(50):
        core.step(core.expert(core.obs) * (mode != "velocity") + (t == 0))
        squares += core.obs[0, 0] ** 2
    assert linear.amplification(core) == pytest.approx(squares, rel=0.03)


def test_no_amplification_for_mixed_gains():
    assert linear.amplification(Core("track", 2, arm="mass", kp=[[50], [100]])) is None


def test_friction_is_reported_and_lowers_the_variance():
    error = ActionError(0.01)
    arm, loop, held = run(pendulum('frictionloss="0.4"'), error, 100, 10, 300)
    predicted = theory.finite_proxies(loop, error, 12)[-1].item()
    (found,) = linear.departures(arm, loop, error, 12)
    assert (found.cause, found.joint) == ("friction", "hinge")
    assert found.figure == pytest.approx(0.004 / np.sqrt(predicted))
    assert tube.mean_square(held.final, centre=True)[2] < predicted
    assert not linear.departures(arm, loop, ActionError(1.0), 12)


@pytest.mark.parametrize("tau", [0.0, 0.1])
def test_share_of_steps_past_a_torque_limit(tau):
    errors = [ActionError(0.01, bias=-0.01, correlation_time=tau), Gust(0.5)]
    arm = load_arm(pendulum('actuatorfrcrange="-6 6"'))
    (found,) = linear.departures(arm, linear.linearise(arm, 100, 10, 0.02), errors, 12)
    noise = [{"kind": "action", "std": 0.01, "correlation_time": tau}]
    settings = {"kp": 100, "kd": 10, "control_hz": 50, "action_mode": "absolute", "gust": 0.5}
    free = Core("track", 1000, arm=pendulum(), disturbances=noise, **settings)
    free.reset(np.zeros(1000, dtype=int), np.arange(1000))
    torques = []
    for _ in range(12):
        before = free.obs
        free.step(np.full((1000, 1), -0.01))
        torques.append(100 * (free.executed[:, 0] - before[:, 0]) - 10 * before[:, 1] - 4.905)
    assert found.cause == "torque_limit"
    assert found.figure == pytest.approx(np.mean(np.abs(torques) > 6), abs=0.02)


def test_a_joint_limit_is_reported():
    arm = load_arm(pendulum('range="0 1"'))
    loop = linear.linearise(arm, 100, 10, 0.02, pose=0.0)
    (found,) = linear.departures(arm, loop, ActionError(0.01), 12, pose=0.0)
    assert (found.cause, found.figure) == ("joint_limit", pytest.approx(0.5))


def test_interval_of_a_variance_is_the_chi_squared_one():
    samples = np.random.default_rng(0).uniform(size=(30, 1))
    squares = 29 * samples.var(ddof=1)
    expected = [squares / 29, *(squares / chi2.ppf([0.975, 0.025], 29))]
    assert tube.mean_square(samples, centre=True) == pytest.approx(expected)


@needs_data
@pytest.mark.parametrize(
    ("part", "kp", "kd", "limit"),
    [(0, 120, 10, 0.005), (1, 80, 4, 0.009), (2, 60, 3, 0.014), (3, 40, 2, 0.021)],
)
def test_replay_follows_a_real_franka(part, kp, kd, limit):
    with np.load(Path(DATA) / "logs/franka.npz") as log:
        qpos, qvel, targets = (np.split(log[name], 4)[part] for name in ("qpos", "qvel", "qdes"))
    core = Core("track", 1, arm=FR3, kp=kp, kd=kd, control_hz=50, action_mode="absolute")
    core.reset([0], [0], qpos=qpos[0], qvel=qvel[0])
    replay = []
    for target in targets[:-1]:
        core.step(target[None])
        replay.append(core.obs[0, :7])
    assert np.sqrt(np.mean((replay - qpos[1:]) ** 2)) < limit
