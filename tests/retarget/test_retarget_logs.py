"""A real robot's log, retargeted: its own form, and commands checked by other means."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from gaingym.data import read
from gaingym.envs.setup import Setup
from gaingym.measure.recording import record

SERVO = "--arm so101 --servo sts3215"


def frames(root):
    return pd.concat(map(pd.read_parquet, sorted(Path(root).glob("data/*/*.parquet"))))


def actions(root):
    return np.stack(frames(root)["action"])


def reversals(root, least):
    steps = [np.diff(episode.commands, axis=0) for episode in read(root)]
    return sum(
        ((step[1:] * step[:-1] < 0) & (np.minimum(abs(step[1:]), abs(step[:-1])) > least)).sum()
        for step in steps
    )


@pytest.fixture
def so101():
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    return Path(folder, "logs/so101")


def test_a_real_dataset_at_its_own_p_is_unchanged(command, so101):
    done = command("retarget", so101, SERVO, "--p-gain 16 --out new")
    pd.testing.assert_frame_equal(frames("new"), frames(so101))
    old, new = (json.loads(Path(root, "meta/info.json").read_text()) for root in (so101, "new"))
    assert new == old
    assert list(pd.read_parquet("new/meta/tasks.parquet").index) == [
        "Pick the orange cube and place it in the box"
    ]
    assert (
        "videos of ['observation.images.front', 'observation.images.top'] are missing" in done.err
    )


@pytest.mark.parametrize("p", [8, 32])
def test_a_real_dataset_at_another_p_is_smooth_and_follows_better(command, so101, p):
    found = json.loads(command("retarget", so101, SERVO, f"--p-gain {p} --out new --json").out)
    assert found["rms_error"]["value"] < found["unchanged_rms_error"]["value"] / 2
    for least in (0, 0.1, 0.3):
        assert reversals("new", least) <= 2 * reversals(so101, least)
    assert np.abs(actions("new")).max() <= 100


def mass(sent, kp, kd):
    """The positions of a mass of 1 kg at 50 Hz, by SciPy."""
    b, a, _ = signal.cont2discrete(([kp], [1, kd, kp]), 1 / 50)
    return signal.lfilter(b[0], a, sent)


@pytest.mark.parametrize("recorded", ["", "--recorded-kp 100 --recorded-kd 12"])
@pytest.mark.parametrize(("kp", "kd"), [(100, 12), (400, 10), (30, 20)])
def test_other_gains_make_the_same_motion_in_millimetres(command, recorded, kp, kd):
    time = np.arange(300) / 50
    sent = 100 * (1 - np.cos(time)) * np.sin(3 * time)
    positions = mass(sent, 100, 12)
    table = {"time": time, "q0 (mm)": positions, "target0 (mm)": sent, "load": time**2}
    pd.DataFrame(table).assign(note="ok").to_csv("log.csv", index=False)
    command(f"retarget log.csv --arm mass --kp {kp} --kd {kd} {recorded} --out new")
    (new,) = read("new")
    np.testing.assert_allclose(new.positions[:, 0], positions, atol=1e-9)
    np.testing.assert_allclose(mass(new.commands[:, 0], kp, kd), positions[:-1], atol=1.0)
    np.testing.assert_allclose(new.extras["log.load"], time**2)
    assert set(new.extras["log.note"]) == {"ok"}
    if (kp, kd) == (100, 12):
        np.testing.assert_allclose(new.commands[:, 0], sent[:-1], atol=0 if recorded else 1.0)


def test_the_force_on_an_obstacle_is_kept(command):
    sent = np.minimum(np.arange(200) / 500, 0.2)
    positions = np.minimum(mass(sent, 100, 20), 0.15)
    np.savez("log.npz", q=positions, target=sent, time=np.arange(200) / 50)
    command("retarget log.npz --arm mass --recorded-kp 100 --recorded-kd 20 --kp 400 --out new")
    assert 400 * (read("new")[0].commands[-1, 0] - 0.15) == pytest.approx(100 * 0.05)


def test_a_servo_that_does_not_explain_the_log_is_not_taken_for_the_recordings(robot, command):
    robot.save("log", [(robot.follow(u, lag=0.25), u) for _, u in robot.episodes])
    done = command("retarget log", SERVO, "--out new --json")
    found = json.loads(done.out)
    assert "--recorded-p-gain" in done.err
    assert found["rms_error"]["value"] < found["unchanged_rms_error"]["value"] / 4


def test_the_columns_keep_their_order_and_a_missing_row_its_place(robot, command):
    order = [3, 0, 4, 2, 1]
    robot.save("plain", robot.episodes)
    mixed = [(q[:, order], u[:, order]) for q, u in robot.episodes]
    mixed[1][0][100] = np.nan
    robot.save("mixed", mixed, [robot.joints[joint] for joint in order])
    for name in ("plain", "mixed"):
        command(f"retarget {name} --p-gain 32 --out {name}-32", SERVO)
    np.testing.assert_allclose(actions("mixed-32"), actions("plain-32")[:, order], atol=1.0)
    np.testing.assert_array_equal(
        *(np.stack(frames(n)["observation.state"]) for n in ("mixed", "mixed-32"))
    )
    assert np.abs(actions("plain-32") - actions("plain")).max() > 3


def test_the_new_controller_is_stored_for_the_next_command(robot, command, monkeypatch):
    robot.save("log", robot.episodes)
    command("retarget log --p-gain 32 --out stiff", SERVO)
    command("retarget stiff --arm so101 --p-gain 16 --out back")
    assert (
        np.abs(actions("back") - actions("log")).mean()
        < np.abs(actions("stiff") - actions("log")).mean() / 4
    )
    Path("hold.py").write_text("def act(obs): return obs\nact.output = 'commands'")
    monkeypatch.syspath_prepend(Path.cwd())
    for flags in ("--arm so101", SERVO):
        done = command("rehearse hold:act --dataset stiff --runs 1 --episodes 0 --json", flags)
        assert json.loads(done.out)["policies"][0]["settings"]["p_gain"] == [32] * 5


def test_a_rate_that_does_not_divide_the_old_keeps_the_encoders_steps(robot, command):
    sent = robot.episodes[0][1]
    robot.save("log", [(robot.follow(sent, tick=200 / 1763), sent)])
    command("retarget log --arm so101 --control-hz 20 --out slow")
    assert read("slow").metadata.control_hz == 20
    assert "shoulder_pan 155°" in command("retarget slow --arm so101 --out again").err


def test_the_log_shows_whether_its_controller_held_the_weight(command):
    demos = record(
        Setup("reach", {"arm": "so101", "action_mode": "absolute", "gravity_compensation": False}),
        1,
    )
    np.savez("log.npz", q=demos[0].positions[:-1], target=demos[0].commands)
    words = "retarget log.npz --log.control-hz 20 --arm so101 --recorded-kp 17 --recorded-kd 0.6"
    said = command(words, "--kp 30 --out new").err
    assert "recording to be under kp 17, kd 0.6, gravity_compensation False" in said


def test_deltas_are_named_and_come_back(robot, command):
    robot.save("log", robot.episodes)
    command("retarget log --arm so101 --action-mode delta --out delta")
    assert read("delta").metadata.action_mode == "delta"
    np.testing.assert_allclose(actions("delta")[:240], robot.episodes[0][1] - robot.episodes[0][0])
    command("retarget delta --arm so101 --action-mode absolute --out back")
    np.testing.assert_allclose(actions("back"), actions("log"), atol=1e-9)


def test_a_copy_is_replaced_only_while_it_is_as_it_was_written(robot, command):
    robot.save("log", robot.episodes)
    words = "retarget log --arm so101 --out new"
    command(words)
    assert "--overwrite" in command(words, status=2).err
    command(words, "--overwrite")
    Path("new/meta/info.json").write_text("{}")
    assert "Another tool changed" in command(words, "--overwrite", status=2).err
    Path("new/notes.txt").write_text("mine")
    assert "notes.txt" in command(words, "--overwrite", status=2).err
    assert "overlaps" in command("retarget log --arm so101 --out log/data/new", status=2).err


@pytest.mark.parametrize("format", ["minari", "lerobot"])
def test_an_hdf5_logs_cameras_and_other_arrays_go_along(robot, command, format):
    h5py = pytest.importorskip("h5py")
    (positions, sent), rng = robot.episodes[0], np.random.default_rng(0)
    images = rng.integers(256, size=(240, 8, 12, 3), dtype=np.uint8)
    with h5py.File("episode_0.hdf5", "w") as file:
        file["observations/qpos"], file["action"] = np.radians(positions), np.radians(sent)
        file["observations/images/top"], file["observations/effort"] = images, sent - positions
    command(f"retarget episode_0.hdf5 --log.control-hz 30 --format {format} --out new", SERVO)
    (new,) = read("new")
    np.testing.assert_array_equal(new.images["top"], images)
    np.testing.assert_array_equal(new.extras["log.observations.effort"], sent - positions)
