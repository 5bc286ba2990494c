"""Twins of hidden servos and of real ones, each checked by replaying logs in the environment."""

import json
import os
import re
from pathlib import Path

import mujoco
import numpy as np
import pandas as pd
import pytest

from gaingym.data import Columns, read
from gaingym.envs.core import Core
from gaingym.sim.servo import load_servo

ARM = """<mujoco><compiler angle="radian"/><worldbody><body><joint name="lift" axis="0 1 0"/>
<geom pos="0.1 0 0" size="0.01" mass="{0}"/><body pos="0.2 0 0"><joint name="elbow" axis="0 1 0"/>
<geom pos="0.15 0 0" size="0.01" mass="{0}"/></body></body></worldbody></mujoco>"""
HIDDEN = {"stiffness": 1.0, "damping": 1.2, "armature": 0.02, "friction": 0.08, "torque_limit": 5.0}
RATE = 50


def replay(arm, servo, first, targets, rate, **gains):
    """Positions (E, T, n) under targets (E, T, n)."""
    arguments = {"action_mode": "absolute", "radius": 99, "steps": 9999, "control_hz": rate}
    core = Core("track", len(targets), arm=str(arm), servo=servo, **arguments, **gains)
    positions = [core.reset(0, 0, qpos=first)[:, : core.arm.n]]
    for step in range(targets.shape[1] - 1):
        core.step(targets[:, step])
        positions.append(core.obs[:, : core.arm.n])
    return np.stack(positions, axis=1)


def hidden_log(size=1.0):
    """Writes arm.xml. Gives the servo, and the positions and targets of four episodes."""
    Path("arm.xml").write_text(ARM.format(0.25 * size))
    servo = {name: value * size for name, value in HIDDEN.items()}
    servo |= {
        "format": "gaingym servo",
        "version": 1,
        "p_gain": 16,
        "load_friction": 0.3,
        "delay": 0.03,
    }
    rng, time = np.random.default_rng(0), np.arange(4 * RATE)[:, None, None] / RATE
    hertz, phase = (
        rng.uniform([0.1, 0.5], [0.3, 1.2], (4, 1, 2, 2)),
        rng.uniform(0, 6, (4, 1, 2, 2)),
    )
    targets = (np.sin(2 * np.pi * hertz * time + phase) * [0.8, 0.25]).sum(axis=-1)
    targets += [0.4, -0.6]
    targets[0, 2 * RATE :] -= 1.0
    return servo, replay("arm.xml", servo, targets[:, 0], targets, RATE), targets


def save(positions, targets):
    columns = {
        "episode": np.arange(4).repeat(positions.shape[1]),
        "time": np.tile(np.arange(positions.shape[1]) / RATE, 4),
    }
    for joint in range(2):
        columns |= {
            f"q{joint}": positions[..., joint].ravel(),
            f"target{joint}": targets[..., joint].ravel(),
        }
    pd.DataFrame(columns).to_csv("log.csv", index=False)


TWIN = "twin log.csv --arm arm.xml --p-gain 16 --out twin"


@pytest.mark.parametrize("size", [0.1, 10])
def test_a_servo_of_any_size_is_found_and_predicts_another_gain(command, size):
    hidden, positions, targets = hidden_log(size)
    save(positions, targets)
    command(TWIN)
    fitted = load_servo("twin")
    assert (fitted.stiffness, fitted.damping) == pytest.approx((size, 1.2 * size), rel=0.08)
    sampled = [sample.stiffness for sample in fitted.draws]
    assert min(sampled) < size < max(sampled)
    true, predicted = (
        replay("arm.xml", servo, targets[:, 0], targets, RATE, p_gain=6)
        for servo in (hidden, "twin")
    )
    assert np.abs(predicted - true).mean() < 0.006


def test_touches_and_wrong_zeros_do_not_spoil_it_and_plain_mujoco_runs_it(command):
    _, positions, targets = hidden_log()
    clean = positions.copy()
    # A table stops the first joint in a sixth of the frames.
    positions[:3, :, 0] = positions[:3, :, 0].clip(max=np.quantile(positions[:3, :, 0], 5 / 6))
    zeros = np.array([0.25, -0.3])
    save(positions - zeros, targets - zeros)
    output = json.loads(command(TWIN, "--json").out)
    assert output["servo"]["stiffness"] == pytest.approx(1, rel=0.1)
    assert output["zeros"] == pytest.approx(zeros, abs=0.1)

    assert "friction that grows with the load" in Path("twin/twin.xml").read_text()
    model = mujoco.MjModel.from_xml_path("twin/twin.xml")
    data, run = mujoco.MjData(model), []
    data.qpos[:] = clean[3, 0] - zeros
    for step, target in enumerate(targets[3] - zeros, 1):
        run.append(data.qpos.copy())
        data.ctrl[:] = target
        while data.time < step / RATE - 1e-9:
            mujoco.mj_step(model, data)
    assert np.abs(np.array(run) + zeros - clean[3])[RATE:].mean() < 0.008
    assert "already exists" in command(TWIN, status=2).err


def rewrite(name):
    _, q, u = hidden_log()
    return {
        "ranges": (np.degrees(q), np.degrees(u)),
        "different units": (q, u / 10),
        "wrong sign": (q * [1, -1], u),
        "another order": (q, u[..., ::-1]),
        "other sign": (q * [-1, 1], u * [-1, 1]),
        "other order": (q[..., ::-1], u[..., ::-1]),
    }[name]


@pytest.mark.parametrize(
    "cause",
    [
        "ranges",
        "different units",
        "wrong sign",
        "another order",
        "other sign",
        "other order",
    ],
)
def test_a_log_that_it_cannot_follow_gets_no_twin_and_the_cause(command, cause):
    save(*rewrite(cause))
    refused = command(TWIN, status=2)
    assert not Path("twin").exists()
    assert cause in refused.err


def test_positions_that_no_servo_explains_are_refused_by_the_held_out_check(command):
    _, positions, targets = hidden_log()
    drift = np.random.default_rng(0).normal(0, 0.05, positions.shape).cumsum(axis=1)
    drift[..., 0] = 0.0
    save(positions + drift, targets)
    refused = command(TWIN, "--trust-log", status=2)
    assert not Path("twin").exists()
    error = re.search(r"is (\d+) mrad off at elbow on held-out frames", refused.err)
    assert error is not None, refused.err
    # The servo explains all but the drift, whose held-out size bounds the reported error.
    assert 0.3 < int(error[1]) / (1e3 * np.abs(drift[3, :, 1]).mean()) < 3


def first_order(targets, rate, top_speed=np.inf):
    """Positions (E, T, n) that trail by 0.08 s, as in a simulator with other physics than ours."""
    positions, ramp, reach = targets.copy(), targets[:, 0], top_speed / rate
    for frame in range(1, targets.shape[1]):
        ramp = targets[:, frame - 1].clip(ramp - reach, ramp + reach)
        positions[:, frame] = ramp + np.exp(-1 / rate / 0.08) * (positions[:, frame - 1] - ramp)
    return positions


def test_a_limit_is_given_only_for_a_joint_that_shows_it(command):
    Path("arm.xml").write_text(ARM.format(0.25))
    # The targets of both joints jump, and only the first has a limit.
    jumps = np.random.default_rng(0).uniform(-1, 1, (4, 4, 2)) * [1, 0.02]
    targets = jumps.repeat(RATE, axis=1)
    save(first_order(targets, RATE, np.array([1.5, np.inf])), targets)
    flags = "--arm arm.xml --kp 50 --kd 4 --gravity-compensation true --out twin"
    output = command("twin log.csv", flags).out
    assert load_servo("twin").speed_limit == [pytest.approx(1.5, rel=0.15), 1e6]
    assert "elbow: unknown" in output


def test_a_fast_log_with_an_idle_joint_shows_no_limit_and_keeps_the_models_parameters(command):
    Path("arm.xml").write_text(ARM.format(0.25).replace('"elbow"', '"elbow" damping="0.07"'))
    time = np.arange(8000) / 2000
    targets = np.column_stack([0.2 * np.sin(1.5 * time) + 0.03 * np.sin(7 * time), 0 * time])
    np.savez("log.npz", q=first_order(targets[None], 2000)[0], target=targets, time=time)
    done = command(
        "twin log.npz --arm arm.xml --kp 50 --kd 4 --gravity-compensation true --out twin"
    )
    servo = load_servo("twin")
    assert (servo.speed_limit, servo.torque_limit, servo.control_hz) == (None, None, 1000)
    assert servo.damping[1] == 0.07
    assert "hardly moves elbow" in done.err


@pytest.mark.parametrize(
    ("gains", "advice"),
    [
        (
            "16 8 --episodes 0 1",
            "--p-gain 16,8. For one gain per log or episode, write --p-gain 16,16 8,8",
        ),
        ("16 8", "by commas: --p-gain 16,8."),
        ("16 8 4", "one per log (1) or per episode (4); got 3"),
    ],
)
def test_gains_that_could_be_per_joint_are_refused_with_the_forms_to_write(command, gains, advice):
    save(*hidden_log()[1:])
    assert advice in command("twin log.csv --arm arm.xml --out twin --p-gain", gains, status=2).err


@pytest.fixture
def data():
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    return Path(folder)


def misses(arm, log, rate, **gains):
    """The errors of the twin's open-loop rollouts along a log's episodes."""
    frames = min(episode.steps for episode in log)
    q, targets = (
        np.array([getattr(episode, part)[:frames] for episode in log])
        for part in ("positions", "commands")
    )
    return replay(arm, "twin", q[:, 0], targets, rate, **gains) - q


@pytest.mark.parametrize(("gains", "overall"), [([16], 0.035), ([16, 4], 0.025)])
def test_a_real_servo_carries_over_to_other_loads_and_gains(command, data, gains, overall):
    bench = data / "servos/sts3215"
    logs = [bench / f"535g-150mm-p{p}.csv" for p in gains]
    command(
        "twin", *logs, "--arm", bench / "535g-150mm.xml", "--out twin --p-gain", *map(str, gains)
    )
    errors = {
        p: np.mean(
            [
                np.abs(
                    misses(bench / f"{load}.xml", read(bench / f"{load}-p{p}.csv"), 100, p_gain=p)
                ).mean()
                for load in ("1168g-150mm", "741g-100mm")
            ]
        )
        for p in (4, 8, 16, 32)
    }
    print(errors)
    assert max(errors[16], errors[32]) <= 0.02
    assert np.mean(list(errors.values())) <= overall


def test_a_real_frankas_first_run_predicts_its_others(command, data):
    log, arm = data / "logs/franka.npz", data / "arms/fr3/fr3.xml"
    command("twin", log, "--arm", arm, "--kp 120 --kd 10 --episodes 0 --control-hz 50 --out twin")
    runs = read(log, Columns(control_hz=50))
    for index, (kp, kd) in enumerate([(80, 4), (60, 3), (40, 2)], 1):
        error = np.sqrt((misses(arm, runs.select([index]), 50, kp=kp, kd=kd) ** 2).mean())
        print(error)
        assert error < 0.008


def test_a_real_so101s_twin_halves_the_published_models_error(command, data):
    flags = "--p-gain 16 --out twin --json"
    output = json.loads(
        command("twin", data / "logs/so101", "--arm", data / "arms/so101/so101.xml", flags).out
    )
    assert output["held_out"]["twin"]["rms"] < output["held_out"]["published"]["rms"] / 2
    assert 6 < 16 * output["servo"]["stiffness"] < 20
    assert mujoco.MjModel.from_xml_path("twin/twin.xml").nu == 6


@pytest.mark.parametrize("task", ["pick", "drawer"])
def test_short_grasping_episodes_give_the_true_servo(command, task):
    """The arm is free for under a second at a time, and the drawer pulls on it like an offset."""
    servo = "--arm so101 --servo sts3215 --action-mode absolute --control-hz 30"
    command(f"record --task {task} {servo} --episodes 4 --seed 2 --format lerobot --out log")
    assert "calibration" not in command("twin log --arm so101 --p-gain 16 --out twin").err
    twin, true = load_servo("twin"), load_servo("sts3215")
    for name in ("stiffness", "damping", "friction", "speed_limit"):
        assert getattr(twin, name) == pytest.approx(getattr(true, name), rel=0.3)
    assert twin.delay == pytest.approx(true.delay, abs=0.01)  # two physics steps


def test_an_offset_on_a_loaded_joint_is_not_taken_for_sag(command):
    hidden, positions, targets = hidden_log()
    save(positions, targets + np.radians([4, 0]))
    note = re.search(r"lift stands ([\d.]+)°", command(TWIN).err)
    assert float(note[1]) == pytest.approx(4, abs=0.3)
    assert load_servo("twin").stiffness == pytest.approx(hidden["stiffness"], rel=0.1)


def test_a_p_that_the_dataset_contradicts_is_refused(command):
    command("record --task reach --arm so101 --servo sts3215 --episodes 2 --out log")
    assert "recorded at P = 16" in command("twin log --arm so101 --p-gain 32 --out t", status=2).err
