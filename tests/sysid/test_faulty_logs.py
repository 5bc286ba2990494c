"""Troubles of real robots' logs, which `identify` and `twin` must name and not explain away."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gaingym.data import Columns, read
from gaingym.data.logs.log_checks import joint_faults
from gaingym.data.logs.units import on_arm
from gaingym.errors import InputError
from gaingym.sim.arm import load_arm

TWIN = "twin log --arm so101 --p-gain 16 --out twin"
WRIST = np.eye(5)[3]


def identified(command, flags=""):
    return json.loads(command("identify log --json", flags).out)


@pytest.mark.parametrize(
    ("finding", "spoil", "cause", "joints"),
    [
        ("copied", lambda q, u: (q[:-1], q[1:]), "a copy of the next frame's positions", range(5)),
        ("dead", lambda q, u: (q * (1 - WRIST), u + 60 * WRIST), "wrist_flex does not move", [3]),
        ("reversed", lambda q, u: (q * (1 - 2 * WRIST), u), "moves -1 times as far", [3]),
        ("swapped", lambda q, u: (q, u[:, [1, 0, 2, 3, 4]]), "another order", [0, 1]),
        ("other unit", lambda q, u: (q, u / (1 + 56.3 * WRIST)), "different units", [3]),
    ],
)
def test_both_commands_find_the_same_faults(robot, command, finding, spoil, cause, joints):
    robot.save("log", [spoil(*episode) for episode in robot.episodes])
    for index, joint in enumerate(identified(command)["joints"]):
        if index in joints:
            assert (joint["findings"], joint["lag"], joint["error_ratio"]) == (
                [finding],
                None,
                None,
            )
            assert cause in joint["reasons"]["lag"]
        else:
            assert joint["lag"] == pytest.approx(0.1, rel=0.05)
    refused = command(TWIN, status=2)
    assert not Path("twin").exists()
    assert cause in refused.err


def test_one_hand_guided_episode_is_found_among_others(robot, command):
    *driven, (guided, _) = robot.episodes
    robot.save("log", [*driven, (guided, guided)])
    assert "In episode 3 the commands are a copy" in command(TWIN, status=2).err


def test_faults_show_in_one_episode_through_rounding_and_beside_another_unit(robot):
    def kinds(episodes, joints=robot.joints):
        runs = {number: (u, q) for number, (q, u) in enumerate(episodes)}
        return {joints[j]: fault.kind for j, fault in joint_faults(runs, joints, 30).items()}

    *rest, (q, u) = robot.episodes
    assert kinds([*rest, (np.where(WRIST, q[0], q), u)]) == {"wrist_flex": "dead"}
    assert set(kinds([(q[:-1], q[1:].round(3))]).values()) == {"copied"}
    scale = [0.02, 0.02, 0.02, 0.02, 5]
    mixed = [(q * scale * (1 - 2 * WRIST), u * scale) for q, u in robot.episodes]
    assert kinds(mixed, [*robot.joints[:4], "gripper"]) == {"wrist_flex": "reversed"}
    tremor = np.random.default_rng(0).normal(0, 0.1, q.shape)
    assert kinds([(np.where(WRIST, 3, q), np.where(WRIST, 3 + tremor, u))]) == {
        "wrist_flex": "idle"
    }


def test_a_leader_that_is_off_its_follower_is_named(robot, command):
    robot.save("log", [(q, u + 17 * WRIST) for q, u in robot.episodes])
    offsets = [joint["offset"] for joint in identified(command)["joints"]]
    assert offsets == [None, None, None, pytest.approx(-17, abs=0.1), None]
    output, refused = command("identify log").out, command(TWIN, status=2).err
    assert "wrist_flex stands 17 of the log's units" in output
    assert "wrist_flex stands 17°" in refused
    assert "calibration" in output
    assert "calibration" in refused
    retarget = "retarget log --arm so101 --servo sts3215 --p-gain 32 --out new"
    assert "calibration" in command(retarget, status=2).err


def test_a_clip_in_the_driver_is_not_put_down_to_the_servo(robot, command):
    sent = robot.targets(0, 900, hertz=0.9)
    positions = sent.copy()
    for frame in range(1, len(sent)):
        allowed = (sent[frame - 1] - positions[frame - 1]).clip(-5, 5)
        positions[frame] = positions[frame - 1] + 0.28 * allowed
    robot.save("log", [(positions[:, :1], sent[:, :1])], ["pan"])
    (joint,) = identified(command)["joints"]
    assert joint["top_speed"] == pytest.approx(5 * 0.28 * 30, rel=0.02)
    assert "max_relative_target" in joint["reasons"]["lag"]


def test_a_loop_that_ran_slow_in_some_episodes_is_named_by_their_own_numbers(robot, command):
    slow = [robot.targets(seed, hertz=1.0) for seed in (7, 8)]
    robot.save("log", [*robot.episodes, *((robot.follow(u, hz=15), u) for u in slow)])
    for output in (command("identify log --episodes 2 3 4 5").out, command(TWIN, status=2).err):
        assert "In episodes 4 to 5, every joint" in output
        assert "ran slow there, at about 15 Hz" in output
        assert "record longer" not in output
    again = identified(command, "--episodes 4 5 --time none --control-hz 15")
    assert again["joints"][0]["lag"] == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("flags", ["", "--control-hz 18.5"])
def test_true_timestamps_go_before_the_nominal_rate(robot, command, flags):
    robot.save("log", [(robot.follow(u, hz=18.5), u) for _, u in robot.episodes], fps=20, hz=18.5)
    result = identified(command, flags)
    assert result["control_hz"] == pytest.approx(18.5)
    assert result["joints"][0]["lag"] == pytest.approx(0.1, rel=0.02)
    assert "Its metadata says 20 Hz" in result["notes"][0]


def test_timestamps_in_another_unit_are_not_taken_for_a_slow_loop(robot):
    with pytest.raises(InputError, match="--time-unit"):
        read(robot.save("log", robot.episodes, hz=30 / 1000))


@pytest.mark.parametrize("stray", ["other columns", "copy", "unfinished", "cut off", "macOS"])
def test_a_stray_file_is_left_out(robot, stray):
    folder = robot.save("log", robot.episodes) / "data/chunk-000"
    first, name = folder / "episode_000000.parquet", "episode_000004.parquet"
    if stray == "other columns":
        pd.DataFrame({"motor": np.arange(50)}).to_parquet(folder / name)
    elif stray == "copy":
        shutil.copy(first, folder / (name := "episode_000000 (1).parquet"))
    elif stray == "unfinished":
        pd.read_parquet(first).assign(episode_index=4).to_parquet(folder / name)
    else:
        name = name if stray == "cut off" else f"._{name}"
        (folder / name).write_bytes(first.read_bytes()[:500])
    log = read("log")
    np.testing.assert_array_equal(
        log.stacked("commands"), np.vstack([u for _, u in robot.episodes])
    )
    assert (name in "".join(log.notes)) == (stray != "macOS")


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_a_plain_table_with_numbered_joints_is_read(robot, name):
    positions = robot.episodes[0][0]
    table = pd.DataFrame(positions, columns=[f"joint_{joint}" for joint in range(5)])
    table = table.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index / 30, "s"))
    table.to_parquet(name) if name.endswith("parquet") else table.to_csv(name, index=False)
    log = read(name)
    np.testing.assert_allclose(log[0].positions, positions)
    assert log.metadata.control_hz == pytest.approx(30)


RANGES = np.array([1763, 2276, 2204, 2162, 3578])


def angles(path, **columns):
    return on_arm(read(path), load_arm("so101"), Columns(**columns)).episodes[0].positions


def test_normalised_joints_take_their_scale_from_the_encoders_steps(robot):
    sent = robot.episodes[0][1]
    readings = robot.follow(sent, tick=200 / RANGES)
    robot.save("log", [(readings.astype(np.float32), sent)])
    np.testing.assert_allclose(angles("log"), readings * RANGES / 200 * 2 * np.pi / 4096, atol=1e-6)

    ranges = {name: {"range_min": 100, "range_max": 2100} for name in robot.joints}
    Path("leader.json").write_text(json.dumps(ranges))
    with pytest.raises(InputError, match="2000 ticks, and the readings show 1763"):
        angles("log", calibration="leader.json")


def test_episodes_of_two_calibrations_are_refused(robot):
    sent = robot.episodes[0][1]
    ranges = [RANGES] * 4 + [RANGES + 300]
    robot.save("log", [(robot.follow(sent, tick=200 / ticks), sent) for ticks in ranges])
    with pytest.raises(InputError, match=r"calibrated anew.* in episode 4"):
        on_arm(read("log", Columns(unit="normalised")), load_arm("so101"), Columns())


def test_normalised_joints_that_show_no_steps_need_their_calibration(robot, command):
    sent = robot.episodes[0][1]
    robot.save("log", [(robot.follow(sent, tick=1e-9), sent)])
    assert "with --calibration" in command(TWIN, "--unit normalised", status=2).err
    log, arm = read("log", Columns(unit="normalised")), load_arm("so101")
    ranges = {name: {"range_min": 100, "range_max": 2148} for name in reversed(robot.joints)}
    Path("arm.json").write_text(json.dumps(ranges))
    for calibration, half in (("arm.json", np.pi / 2), ("model", arm.limits[:, 1])):
        placed = on_arm(log, arm, Columns(calibration=calibration))
        np.testing.assert_allclose(placed.episodes[0].positions, log[0].positions / 100 * half)


@pytest.mark.parametrize("columns", [{}, {"unit": "deg"}])
def test_an_so100_under_the_old_calibration_has_the_models_angles(robot, columns):
    true = robot.follow(robot.episodes[0][1], tick=360 / 4096)
    # LeRobot's guide to such datasets: lift = −(old − 90), and elbow = old − 90.
    old = true * [1, -1, 1, 1, 1] + [0, 90, 90, 0, 0]
    robot.save("log", [(old, old)], [f"main_{name}" for name in robot.joints], robot_type="so100")
    placed = on_arm(read("log", Columns(**columns)), load_arm("so101"), Columns())
    np.testing.assert_allclose(placed.episodes[0].positions, np.radians(true), atol=1e-9)
