"""The arm under PD control, against answers that do not come from gaingym."""

import copy
import sys
from itertools import product

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy import signal

from gaingym.envs.core import Core
from gaingym.errors import DivergenceError
from gaingym.sim.arm import load_arm
from gaingym.sim.profiler import untimed

SLIDE = """
<mujoco><worldbody><body>
  <joint name="slide" type="slide" axis="{axis}"/><geom size="0.05" mass="1"/><site name="tip"/>
</body></worldbody><actuator><motor joint="slide" ctrlrange="-{limit} {limit}"/></actuator></mujoco>
"""


def free(size=1, arm="mass", action_mode="absolute", **kwargs):
    """A batch with no task in its way."""
    return Core("track", size, arm=arm, action_mode=action_mode, radius=np.inf, **kwargs)


def hold(core, command, steps):
    """Observations (steps, N, d) under one command."""
    seen = []
    for _ in range(steps):
        core.step(np.zeros((core.num_envs, core.arm.n)) + command)
        seen.append(core.obs)
    return np.array(seen)


def unit_step(kp, kd, times):
    """Of 1 kg, from the roots of s² + kd s + kp."""
    a, b = np.roots([1, kd * (1 + 1e-9), kp]).astype(complex)
    times = np.maximum(times, 0)
    return (1 + (b * np.exp(a * times) - a * np.exp(b * times)) / (a - b)).real


def planar2_inertia(elbow):
    """By hand: two capsules of 0.5 m, with an armature of 0.5."""

    def about_centre(mass, r):
        rod, caps = mass * np.array([0.5, 4 * r / 3]) / (0.5 + 4 * r / 3)
        return rod * (0.25 + 3 * r**2) / 12 + caps * (0.4 * r**2 + 0.0625 + 0.1875 * r)

    upper, fore = about_centre(1.0, 0.028) + 0.0625, about_centre(0.6, 0.02) + 0.6 * 0.0625
    cross = 0.6 * 0.5 * 0.25 * np.cos(elbow)
    links = [[upper + fore + 0.15 + 2 * cross, fore + cross], [fore + cross, fore]]
    return links + 0.5 * np.eye(2)


@pytest.mark.parametrize("hz", [10, 30, 50])
def test_step_response_is_within_two_percent_of_the_exact_one(hz):
    kp, ratio = np.array(list(product((1, 25, 100, 400, 2000), (0.1, 0.3, 0.7, 1, 2, 5)))).T
    core = free(len(kp), kp=kp[:, None], damping_ratio=ratio[:, None], control_hz=hz)
    times = np.arange(1, 4 * hz + 1) / hz
    exact = [unit_step(k, 2 * z * np.sqrt(k), times) for k, z in zip(kp, ratio, strict=True)]
    error = np.abs(hold(core, 1.0, len(times))[..., 0].T - exact).max()
    print(f"worst error at {hz} Hz: {error:.2%} of the step")
    assert error < 0.02


@pytest.mark.parametrize("mode", ["delta", "absolute", "velocity"])
@pytest.mark.parametrize(("kp", "kd"), [(25, 40), (400, 4), (2000, 10)])
def test_two_links_follow_the_linear_model_in_each_mode(mode, kp, kd):
    core = free(arm="planar2", action_mode=mode, kp=kp, kd=kd, control_hz=30)
    home, mobility = core.obs[0, :2], np.linalg.inv(planar2_inertia(core.obs[0, 1]))
    stiffness, gain = (0, kd) if mode == "velocity" else (kp, kp)
    a = np.block([[np.zeros((2, 2)), np.eye(2)], [-stiffness * mobility, -kd * mobility]])
    b = np.vstack([np.zeros((2, 2)), gain * mobility])
    a, b, *_ = signal.cont2discrete((a, b, np.eye(4), np.zeros((4, 2))), 1 / 30)
    command, state, exact = np.array([1e-3, -5e-4]), np.zeros(4), []
    for _ in range(8):
        state = a @ state + b @ (command + state[:2] * (mode == "delta"))
        exact.append(state[:2])
    moved = hold(core, command + home * (mode == "absolute"), 8)[:, 0, :2] - home
    # In delta and velocity mode errors add up, as nothing pulls the position back.
    scale = max(1e-3, np.abs(exact).max())
    assert np.abs(moved - exact).max() < (0.02 if mode == "absolute" else 0.08) * scale


@pytest.mark.parametrize("delay", [0.003, 0.02, 0.05, 0.125])
def test_a_delay_shifts_the_response_by_that_time(delay):
    times = np.arange(1, 21) / 20
    position = hold(free(kp=400, kd=20, delay=delay), 1.0, 20)[:, 0, 0]
    assert np.abs(position - unit_step(400, 20, times - delay)).max() < 0.02
    # The change itself, so that a delay shorter than a physics step is seen too.
    change = position - hold(free(kp=400, kd=20), 1.0, 20)[:, 0, 0]
    exact = unit_step(400, 20, times - delay) - unit_step(400, 20, times)
    assert np.abs(change - exact).max() < 0.15 * np.abs(exact).max()
    assert not position[times <= delay].any()


def test_a_reset_forgets_commands_that_are_on_their_way():
    core = free(delay=0.2)
    hold(core, 1.0, 3)
    core.reset(0, 0)
    assert not hold(core, 0.0, 10)[..., :2].any()


@pytest.mark.parametrize(("axis", "acceleration"), [("1 0 0", 12.0), ("0 0 1", 12.0 - 9.81)])
def test_motors_saturate_and_gravity_counts_against_them(axis, acceleration):
    core = free(arm=mujoco.MjSpec.from_string(SLIDE.format(axis=axis, limit=12)), kp=1000, kd=0)
    core.sim.meter = True
    assert hold(core, 100.0, 10)[-1, 0, 1] == pytest.approx(acceleration * 0.5, rel=1e-6)
    assert core.sim.peak_torque[0, 0] == pytest.approx(12.0)


def test_a_saturated_damped_motor_still_gives_its_full_torque():
    core = free(arm=mujoco.MjSpec.from_string(SLIDE.format(axis="1 0 0", limit=2)), kp=1000, kd=100)
    assert hold(core, 100.0, 10)[-1, 0, 1] == pytest.approx(1.0, rel=0.02)


def test_a_motor_too_weak_for_gravity_lets_the_load_fall():
    core = free(arm=mujoco.MjSpec.from_string(SLIDE.format(axis="0 0 1", limit=5)), kp=100, kd=0)
    assert hold(core, 0.0, 10)[-1, 0, 1] == pytest.approx((5 - 9.81) * 0.5, rel=1e-6)


@pytest.mark.parametrize("arm", ["spatial7", "fr3", "panda", "so_arm100"], indirect=True)
def test_gravity_is_compensated(arm):
    core = free(arm=arm, kp=5, kd=1)
    start = core.obs[0, : core.arm.n]
    assert hold(core, start, 20)[-1, 0, : core.arm.n] == pytest.approx(start, abs=1e-6)


def test_the_tip_does_not_lag_the_joints():
    core = Core("slalom")
    shoulder, elbow, _, _, x, y = hold(core, 0.3, 3)[-1, 0, :6]
    tip = 0.5 * np.exp(1j * shoulder) + 0.5 * np.exp(1j * (shoulder + elbow))
    assert (x, y) == pytest.approx((tip.real, tip.imag), abs=1e-9)


def test_jacobians_match_finite_differences():
    arm = load_arm("spatial7")
    # More poses than the arm works on at once.
    poses = np.random.default_rng(0).uniform(-1, 1, (300, 7))
    slopes = [(arm.tips(poses + step) - arm.tips(poses - step)) / 2e-6 for step in 1e-6 * np.eye(7)]
    assert np.abs(arm.kinematics(poses)[1] - np.stack(slopes, axis=-1)).max() < 1e-8


@pytest.mark.skipif(sys.platform == "win32", reason="the profiler stays on there")
def test_mujocos_profiler_is_off_only_inside_our_calls():
    model = load_arm("spatial7").model

    def profiled(step):
        data = mujoco.MjData(model)
        step(model, data, 200)
        return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0

    assert not profiled(lambda *args: untimed(mujoco.mj_step, *args))
    with pytest.raises(TypeError):
        untimed(mujoco.mj_step)
    assert profiled(mujoco.mj_step)


@pytest.mark.parametrize("arm", ["planar2", "spatial7", "fr3"], indirect=True)
def test_the_batch_moves_as_plain_mujoco_does_with_every_stage_on(arm):
    core = free(arm=arm)
    model = copy.copy(core.sim.model)
    model.opt.disableflags = 0
    data = mujoco.MjData(model)
    data.qpos[:] = core.sim.qpos[0]
    # Far enough to meet torque limits and joint ranges.
    data.ctrl[:] = data.qpos + 4
    mujoco.mj_step(model, data, 30 * int(core.sim.substeps[0]))
    assert hold(core, data.ctrl, 30)[-1, 0, : model.nq] == pytest.approx(data.qpos, abs=1e-8)


def test_metering_does_not_change_the_motion():
    plain, metered = (Core("slalom", 3, gust=2.0, delay=0.02, control_hz=7) for _ in range(2))
    metered.sim.meter = True
    np.testing.assert_array_equal(hold(plain, 0.05, 5), hold(metered, 0.05, 5))


@pytest.mark.parametrize("meter", [False, True])
def test_a_divergence_is_an_error_until_the_next_reset(meter):
    core = free(3)
    core.sim.meter = meter
    with pytest.raises(DivergenceError, match="Simulation 1 diverged"):
        core.step(np.array([[0.0], [1e12], [0.0]]))
    with pytest.raises(DivergenceError):
        core.step(np.zeros((3, 1)))
    core.reset(0, 0, np.array([1]))
    np.testing.assert_array_equal(hold(core, 1.0, 3), hold(free(3), 1.0, 3))


def test_a_divergence_reaches_the_user_of_an_environment():
    env = gymnasium.make("gaingym/Slalom-v0", gust=1e14)
    env.reset(seed=0)
    with pytest.raises(DivergenceError, match="not data"):
        env.step(np.zeros(2))


@pytest.mark.parametrize("meter", [False, True])
def test_an_overflow_in_the_last_substep_is_not_returned_as_data(meter):
    core = free(kd=0, kp=1, control_hz=1000)
    core.sim.meter = meter
    core.reset(0, 0, qpos=9.9999e9, qvel=9e9)
    with pytest.raises(DivergenceError):
        core.step(np.array([[9.9999e9]]))


@pytest.mark.parametrize(
    ("mode", "kp", "kd"),
    [
        *product(("delta", "absolute"), (1e-3, 1e5), (0, 1e4)),
        *product(("velocity",), (0,), (1e-3, 1e4)),
    ],
)
def test_random_actions_at_the_extremes_of_the_gains_stay_finite(mode, kp, kd):
    core = Core("slalom", 4, kp=kp, kd=kd, action_mode=mode, control_hz=200, gust=1.0)
    for action in np.random.default_rng(0).uniform(-1, 1, (100, 4, 2)):
        assert np.isfinite(core.step(core.to_command(action)).reward).all()
    assert np.abs(core.obs).max() < 1e3
