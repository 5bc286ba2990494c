"""Identification against logs from SciPy's discretisation, from MuJoCo and from real robots."""

import json
import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from scipy.ndimage import gaussian_filter1d

from gaingym.data import Columns, Episode, Episodes, Metadata, read
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sysid.identify.identification import identify

RATE = 50


def respond(targets, omega, zeta, delay=0.0, noise=0.002):
    """Positions under held targets; `delay` is in frames, to the half."""
    fine = np.pad(np.repeat(targets, 2), (round(2 * delay), 0))[: 2 * len(targets)]
    b, a, _ = signal.cont2discrete(([omega**2], [1, 2 * zeta * omega, omega**2]), 0.5 / RATE)
    positions = signal.lfilter(b[0], a, fine)[::2]
    return positions + np.random.default_rng(1).normal(0, noise, len(targets))


def steps(frames=1000):
    return np.repeat(np.random.default_rng(0).uniform(-0.5, 0.5, frames // 20), 20)


def log(*runs, **metadata):
    episodes = [Episode(positions=q[:, None], commands=u[:, None]) for u, q in runs]
    return Episodes(episodes, Metadata(joint_names=("joint",), control_hz=RATE, **metadata))


def fit(*runs, **metadata):
    return identify(log(*runs, **metadata), max_delay=0.12).joints[0]


@pytest.mark.parametrize(
    ("omega", "zeta", "delay"), [(5, 0.1, 0), (12, 0.7, 3), (8, 2, 1), (20, 0.4, 1.5)]
)
def test_recovers_a_noisy_servo(omega, zeta, delay):
    joint = fit((steps(), respond(steps(), omega, zeta, delay) + 0.03))
    assert joint.natural_frequency == pytest.approx(omega, rel=0.03)
    assert joint.damping_ratio == pytest.approx(zeta, rel=0.03)
    assert joint.lag == pytest.approx(2 * zeta / omega, rel=0.03)
    assert joint.delay == pytest.approx(delay / RATE, abs=0.2 / RATE)
    assert joint.error_ratio < 0.05
    assert not joint.reasons


def test_targets_from_before_the_log_do_not_bias_a_delayed_fit():
    targets = np.sin(np.arange(900)[:, None] * [0.1, 0.35, 0.6]).sum(axis=1)
    joint = fit((targets[300:], respond(targets, 50, 1.2, 4)[300:]))
    assert joint.natural_frequency == pytest.approx(50, rel=0.02)
    assert joint.delay == pytest.approx(4 / RATE)


def test_one_early_step_from_rest_is_fitted_but_cannot_be_checked():
    targets = 1.0 * (np.arange(150) >= 2)
    joint = fit((targets, respond(targets, 30, 0.6)))
    assert joint.natural_frequency == pytest.approx(30, rel=0.05)
    assert joint.error_ratio is None


def test_amplification_is_the_energy_of_the_pulse_response():
    joint = fit((steps(), respond(steps(), 12, 0.7)))
    pulse = np.eye(1, 2000)[0]
    assert joint.amplification == pytest.approx(np.sum(respond(pulse, 12, 0.7, noise=0) ** 2), 0.01)
    for row in joint.scaled_gains:
        root = row["p"] ** 0.5
        response = respond(pulse, 12 * root, 0.7 * row["d"] / root, noise=0)
        assert row["amplification"] == pytest.approx(np.sum(response**2), rel=0.01)


def test_recovers_the_simulators_gains_in_delta_mode():
    core = Core("track", arm="mass", kp=100, kd=8, control_hz=RATE, delay=0.04)
    positions, commands = [], []
    for target in 0.3 * steps(600):
        positions.append(core.obs[0, 0])
        commands.append(target - positions[-1])
        core.step(np.array([commands[-1:]]))
    joint = fit((np.array(commands), np.array(positions)), action_mode="delta")
    assert joint.natural_frequency == pytest.approx(10, rel=0.05)
    assert joint.damping_ratio == pytest.approx(0.4, rel=0.05)
    assert joint.delay == pytest.approx(0.04, abs=0.5 / RATE)


def test_a_fast_well_damped_joint_gives_only_its_lag():
    joint = fit((steps(), respond(steps(), 300, 9)))
    assert joint.lag == pytest.approx(0.06, rel=0.05)
    assert joint.natural_frequency is joint.damping_ratio is None
    assert set(joint.reasons) == {"natural_frequency", "damping_ratio"}


def test_one_slow_sine_cannot_separate_inertia_from_delay():
    targets = np.sin(np.arange(1500) / 60)
    joint = fit((targets[500:], respond(targets, 15, 1, 2)[500:]))
    assert joint.natural_frequency is joint.delay is None
    assert joint.trailing_time == pytest.approx(2 / 15 + 2 / RATE, rel=0.02)


def test_degrees_and_radians_agree():
    targets, positions = steps(), respond(steps(), 12, 0.7, 2)
    radians, degrees = fit((targets, positions)), fit(np.degrees([targets, positions]))
    for name in ("lag", "natural_frequency", "damping_ratio", "delay", "error_ratio"):
        assert getattr(degrees, name) == pytest.approx(getattr(radians, name), rel=1e-4)


@pytest.mark.parametrize(
    ("targets", "positions", "cause"),
    [
        (steps(), np.full(1000, 0.3), "does not move"),
        (np.zeros(1000), respond(np.zeros(1000), 5, 1), "never changes"),
        (steps(), respond(np.zeros(1000), 5, 1), "does not follow"),
        (steps(), np.degrees(respond(steps(), 12, 0.7)), "units"),
        (steps(), respond(steps(), 30, 0.7, 8), "max-delay"),
    ],
)
def test_what_cannot_be_fitted_is_null_with_its_cause(targets, positions, cause):
    result = identify(log((targets, positions)), max_delay=0.12).to_dict()
    joint = json.loads(json.dumps(result, allow_nan=False))["joints"][0]
    assert joint["lag"] is joint["delay"] is joint["amplification"] is None
    assert cause in joint["reasons"]["lag"]


def test_episodes_with_other_gains_are_not_averaged():
    joint = fit(*[(steps(300), respond(steps(300), omega, 0.3)) for omega in (5, 7, 9, 11)])
    assert joint.natural_frequency is None
    assert "do not share" in joint.reasons["lag"]


def test_the_check_is_on_frames_that_the_fit_never_saw():
    usual = (steps(300), respond(steps(300), 12, 0.7))
    changed = fit(usual, usual, usual, (steps(300), respond(steps(300), 5, 0.2)))
    assert changed.error_ratio > 10 * fit(usual, usual, usual, usual).error_ratio


def test_one_frame_episodes_are_left_out():
    single = (np.ones(1), np.ones(1))
    result = identify(log(single, (steps(), respond(steps(), 12, 0.7))), max_delay=0.05)
    assert "Left out 1" in result.notes[0]
    with pytest.raises(InputError, match="too short"):
        fit(*[single] * 100)


def wander(frames=600):
    targets = gaussian_filter1d(np.random.default_rng(4).normal(size=frames), 8)
    return 0.4 * targets / targets.std()


def limited(targets, speed=np.inf, acceleration=np.inf, friction=0.0, stop=np.inf):
    """A servo of 20 rad/s and a lag of 0.08 s, with `friction` as a dead band in radians."""
    positions, q, v, dt = [], targets[0], 0.0, 0.05 / RATE
    for target in targets:
        positions.append(q)
        for _ in range(20):
            v += dt * min(max(400 * (target - q - 0.08 * v), -acceleration), acceleration)
            v = np.sign(v) * min(max(abs(v) - dt * 400 * friction, 0), speed)
            q, v = (q + dt * v, v) if q + dt * v < stop else (stop, 0.0)
    return positions + np.random.default_rng(2).normal(0, 0.001, len(targets))


@pytest.mark.parametrize("targets", [np.repeat(steps(240), 2), wander()], ids=["steps", "smooth"])
def test_a_speed_limit_is_not_taken_for_a_lag(targets):
    joint = fit((targets, limited(targets, speed=1.2)))
    assert joint.findings == ["saturated"]
    assert joint.top_speed == pytest.approx(1.2, rel=0.03)
    assert joint.lag is joint.trailing_time is None
    assert "saturated" in joint.reasons["lag"]


def test_a_torque_limit_has_no_top_speed():
    targets = np.repeat(steps(240), 3)
    joint = fit((targets, limited(targets, acceleration=10)))
    assert joint.findings == ["saturated"]
    assert joint.lag is joint.top_speed is None


def test_a_limit_that_acts_for_a_moment_gives_no_top_speed(command):
    servo = "--arm so101 --servo sts3215 --action-mode absolute --control-hz 30"
    command(f"record --task pick {servo} --episodes 4 --seed 3 --out log")
    joints = identify(read("log")).joints
    # The firmware slows a few steps of the wrist's target, but no joint nears its 3.2 rad/s.
    assert "saturated" in joints[3].findings
    assert [joint.top_speed for joint in joints] == [None] * 6


def test_saturation_points_to_the_episodes_that_give_the_lag():
    runs = [(size * wander(300), limited(size * wander(300), speed=1.2)) for size in (1, 0.1, 1.2)]
    assert "--episodes 2." in fit((np.ones(1), np.ones(1)), *runs).reasons["lag"]
    assert fit(runs[1]).lag == pytest.approx(0.08, rel=0.05)


@pytest.mark.parametrize("reach", [0.3, 0.8])
def test_a_joint_that_falls_short_has_no_lag(reach):
    joint = fit((wander(), reach * respond(wander(), 15, 0.8) + 0.02))
    assert joint.findings == ["falls short"]
    assert f"about {reach:.0%}" in joint.reasons["lag"]


def test_a_gripper_that_closes_on_something_stalls():
    targets = 1.0 * (np.arange(600) // 60 % 2)
    joint = fit((targets, limited(targets, stop=0.6)))
    assert "stalls" in joint.findings
    assert joint.lag is joint.top_speed is None


@pytest.mark.parametrize("shift", [-1, 0, 1, 3])
def test_commands_that_copy_the_positions_give_nothing(shift):
    positions = respond(wander(), 12, 0.7)
    joint = fit((np.roll(positions, -shift).astype(np.float32), positions))
    assert joint.findings == ["copied"]
    assert joint.trailing_time is joint.delay is joint.error_ratio is None


@pytest.mark.parametrize("waits", [(1, 3), (2, 3), (4, 10)])
def test_a_slow_sensor_is_fitted_where_it_was_refreshed(waits):
    rows = np.cumsum([0, *np.random.default_rng(5).integers(*waits, 600)])
    latest = rows[np.searchsorted(rows, np.arange(600), side="right") - 1]
    joint = fit((wander(), respond(wander(), 12, 0.7)[latest]))
    assert joint.findings == ["slow sensor"]
    assert joint.trailing_time == pytest.approx(1.4 / 12, rel=0.02)


def test_a_slow_sensor_does_not_hide_saturation():
    targets = np.repeat(steps(400), 2)
    joint = fit((targets, np.repeat(limited(targets, speed=1.2)[::8], 8)))
    assert joint.findings == ["slow sensor", "saturated"]


def test_heavy_sensor_noise_is_no_finding():
    joint = fit((wander(), respond(wander(), 12, 0.7, noise=0.04)))
    assert not joint.findings
    assert joint.trailing_time == pytest.approx(1.4 / 12, rel=0.1)


def test_a_coarse_encoder_is_no_slow_sensor():
    joint = fit((wander(), np.round(respond(wander(), 12, 0.7) / 0.02) * 0.02))
    assert not joint.findings
    assert joint.lag == pytest.approx(1.4 / 12, rel=0.03)


def test_intervals_allow_for_what_friction_hides():
    low, high = fit((wander(), limited(wander(), friction=0.02))).intervals["lag"]
    assert low < 0.08 < high


def test_a_log_with_no_rate_asks_for_one():
    episode = Episode(positions=wander()[:, None], commands=wander()[:, None])
    with pytest.raises(InputError, match="--control-hz"):
        identify(Episodes([episode], Metadata(joint_names=("joint",))))


@pytest.fixture
def real_logs():
    if not os.environ.get("GAINGYM_TEST_DATA"):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    return Path(os.environ["GAINGYM_TEST_DATA"]) / "logs"


def test_so101(real_logs):
    ratios = [joint.error_ratio for joint in identify(read(real_logs / "so101")).joints]
    assert (np.array(ratios) < [0.16, 0.33, 0.50, 0.29, 0.18, 0.65]).all()


@pytest.mark.parametrize("name", ["535g-150mm-p16", "741g-100mm-p32"])
def test_a_real_servos_motions_agree_or_are_called_saturated(real_logs, name):
    motions = read(real_logs.parent / f"servos/sts3215/{name}.csv")
    step, gentle, chirp, slow = (identify(motions.select([i])).joints[0] for i in range(4))
    assert step.findings == chirp.findings == ["saturated"]
    assert step.top_speed == pytest.approx(chirp.top_speed, rel=0.1)
    assert gentle.trailing_time is not None
    for first, second in combinations((step, gentle, chirp, slow), 2):
        for figure in first.intervals.keys() & second.intervals.keys():
            lows, highs = zip(first.intervals[figure], second.intervals[figure], strict=True)
            assert max(lows) <= min(highs)


def test_franka_frequency_falls_with_kp(real_logs):
    columns = Columns(positions=("qpos[0:1]",), commands=("qdes[0:1]",), control_hz=50)
    runs = read(real_logs / "franka.npz", columns)
    assert [len(run.positions) for run in runs] == [200] * 4
    joints = [identify(runs.select([index])).joints[0] for index in range(4)]
    assert all(joint.damping_ratio < 1 and not joint.delay for joint in joints[:3])
    assert (np.diff([joint.natural_frequency for joint in joints]) < 0).all()
