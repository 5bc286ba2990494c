"""What `gaingym recover` reads, refuses and writes."""

import json
import math
import re
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

from gaingym.data import Columns, read
from gaingym.sim.arm import load_arm

RECOVER = "recover log --arm so101 --copies 3 --out more"


def rows(folder):
    return pd.concat(map(pd.read_parquet, sorted(Path(folder).glob("data/*/*.parquet"))))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_lerobot_dataset_keeps_its_values_and_is_ordered_for_eval_split(robot, command):
    before = files(robot.save("log", robot.episodes))
    summary = json.loads(command(RECOVER, "--json").out)
    assert files("log") == before
    table, original = rows("more"), rows("log")
    kept = table[~table["gaingym.recovery"]]
    for name in ("observation.state", "action", "timestamp"):
        np.testing.assert_array_equal(np.stack(kept[name]), np.stack(original[name]))
    assert kept.episode_index.unique().tolist() == summary["demonstrations"]
    episodes = read("more")
    assert episodes.metadata == read("log").metadata

    def source(episode):
        gaps = [np.abs(q - episode.positions[-1]).max(axis=1).min() for q, _ in robot.episodes]
        return np.argmin(gaps)

    sources = np.array([source(episode) for episode in episodes])
    for split in (0.05, 0.2, 0.3, 0.5, 0.7):
        trained = len(episodes) - math.ceil(split * len(episodes))
        held_out = [number for number in summary["demonstrations"] if number >= trained]
        assert not {*sources[held_out]} & {*sources[:trained]}


@pytest.mark.parametrize("lag", [0.04, 0.1, 0.3])
@pytest.mark.parametrize("mode", ["absolute", "delta"])
def test_the_lag_is_read_from_the_log_and_the_true_servo_follows_each_recovery(
    robot, command, lag, mode
):
    sent = [robot.targets(seed) for seed in range(3)]
    positions = [robot.follow(targets, lag) for targets in sent]
    relative = mode == "delta"
    robot.save("log", [(q, u - relative * q) for q, u in zip(positions, sent, strict=True)])
    summary = json.loads(command(RECOVER, f"--log.action-mode {mode} --json").out)
    keep = np.exp(-1 / 30 / lag)
    np.testing.assert_allclose(summary["lag"], 1 / 30 / (1 - keep), rtol=0.05)
    episodes = read("more", Columns(action_mode=mode))
    for episode in (episode for episode in episodes if episode.recovery):
        q = episode.positions[0]
        for step in range(min(30, episode.steps - 1)):
            q = keep * q + (1 - keep) * (episode.commands[step] + relative * q)
            assert np.abs(q - episode.positions[step + 1]).max() < 1.0  # degrees
    if not relative:
        commands = episodes.stacked("commands")
        assert (commands.min(axis=0) >= np.vstack(sent).min(axis=0) - 0.09).all()
        assert (commands.max(axis=0) <= np.vstack(sent).max(axis=0) + 0.09).all()


def test_other_commands_leave_the_recoveries_out(robot, command):
    robot.save("log", robot.episodes)
    command(RECOVER)
    fits = [json.loads(command("identify --json", name).out)["joints"] for name in ("log", "more")]
    assert fits[0] == fits[1]
    assert "was not recorded" in command("identify more --episodes 1", status=2).err
    assert "Retarget the original" in command("retarget more --arm so101 --out x", status=2).err
    assert "Left out the recoveries" in command("diagnose --demos more").err
    Path("still.py").write_text("def act(obs):\n    return 0 * obs[:5]\n")
    printed = command("rehearse still:act --dataset more --arm so101 --runs 1 --json").out
    assert json.loads(printed)["episodes"] == read("more").recorded()
    command(RECOVER.replace("log", "more", 1).replace("out more", "out again"))
    pd.testing.assert_frame_equal(rows("again"), rows("more"))


def test_diagnose_advises_a_command_that_runs(command):
    command("record --posts 2 --episodes 6 --format lerobot --out demos")
    step = re.search(r"Next: .*`gaingym (recover .*)`", command("diagnose --demos demos").out)
    command(*shlex.split(step[1]), "--copies 1")
    assert len(read("recovered")) > 6


@pytest.mark.parametrize(
    ("commands", "flags", "cause"),
    [
        (lambda q, u: q, "", "copy of the positions"),
        (lambda q, u: np.roll(q, -1, axis=0), "--servo sts3215", "copy of the next frame"),
        (lambda q, u: u, "--log.commands none", "has no commands"),
        (lambda q, u: -u, "", "wrong sign"),
        (lambda q, u: 0 * u, "--log.action-mode velocity --kp 9 --kd 1", "commanded velocities"),
        (lambda q, u: u, "--log.action-mode velocity", "action-mode"),
        (lambda q, u: u, "--kp 10", "both --kp and --kd"),
    ],
)
def test_a_log_without_usable_commands_is_refused(robot, command, commands, flags, cause):
    robot.save("log", [(q, commands(q, u)) for q, u in robot.episodes])
    assert cause in command(RECOVER, flags, status=2).err
    assert [path.name for path in Path().iterdir()] == ["log"]


def test_an_interrupted_run_leaves_nothing_and_only_our_dataset_is_replaced(
    robot, command, monkeypatch
):
    robot.save("log", robot.episodes[:1])
    assert "overlaps" in command(RECOVER.replace("more", "log/more"), status=2).err
    command(RECOVER)
    assert "--overwrite" in command(RECOVER, status=2).err
    before = files("more")

    def interrupt(folder):
        raise KeyboardInterrupt

    monkeypatch.setattr("gaingym.data.writing.record_files", interrupt)
    command(RECOVER, "--overwrite --seed 1", status=130)
    assert files("more") == before
    assert sorted(path.name for path in Path().iterdir()) == ["log", "more"]


def test_recoveries_show_the_recorded_video_frames_without_encoding_any(robot, command):
    av = pytest.importorskip("av")
    root, key = (
        robot.save("log", [(q[:40], u[:40]) for q, u in robot.episodes[:2]]),
        "observation.images.top",
    )
    info = json.loads((root / "meta/info.json").read_text())
    info["features"][key] = {"dtype": "video", "shape": [16, 16, 3]}
    (root / "meta/info.json").write_text(json.dumps(info))
    (folder := root / "videos/chunk-000" / key).mkdir(parents=True)
    for number in range(2):
        with av.open(folder / f"episode_{number:06d}.mp4", "w") as file:
            stream = file.add_stream("libx264", 30, width=16, height=16, options={"qp": "0"})
            for frame in range(40):
                shade = np.full((16, 16, 3), 6 * frame, np.uint8)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(shade)))
            file.mux(stream.encode())
    assert json.loads(command(RECOVER, "--json").out)["cameras"]
    assert sorted(files("log/videos").values()) == sorted(files("more/videos").values())
    late = [episode for episode in read("more") if episode.recovery and episode.steps < 40]
    assert late
    for episode in late:
        shown = np.asarray(episode.origin.images()["top"])[:, 0, 0, 0] / 6
        np.testing.assert_array_equal(shown.round(), np.arange(40 - episode.steps, 40))


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_minari_dataset_comes_back_in_its_own_spaces(robot, command, monkeypatch, storage):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    arm, buffers = load_arm("so101"), []
    for q, sent in robot.episodes[:2]:
        q, steps = np.radians(q), len(q) - 1
        observations = {
            "qpos": q,
            "hand": arm.tips(q).astype("f"),
            "goal": np.ones((len(q), 3), "f"),
        }
        ends = {"terminations": np.arange(steps) == steps - 1, "truncations": np.zeros(steps, bool)}
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=observations,
                actions=np.radians(sent[:-1]),
                rewards=np.zeros(steps),
                **ends,
            )
        )
    box = gymnasium.spaces.Box
    space = gymnasium.spaces.Dict(
        qpos=box(-4, 4, (5,), float), hand=box(-1, 1, (3,)), goal=box(-1, 1, (3,))
    )
    with pytest.warns(UserWarning, match="None"):
        minari.create_dataset_from_buffers(
            "log-v0",
            buffers,
            observation_space=space,
            action_space=box(-4, 4, (5,), float),
            data_format=storage,
        )
    command("recover log-v0 --arm so101 --copies 2 --log.control-hz 30 --out more-v0")
    dataset = minari.load_dataset("more-v0")
    assert dataset.observation_space == space
    originals = [episode for episode in dataset if not episode.infos["gaingym.recovery"].any()]
    assert 2 == len(originals) < len(dataset)
    for episode, buffer in zip(originals, buffers, strict=True):
        np.testing.assert_array_equal(episode.actions, buffer.actions)
        np.testing.assert_array_equal(episode.observations["hand"], buffer.observations["hand"])
    for episode in dataset:
        observed = episode.observations
        np.testing.assert_allclose(observed["hand"], arm.tips(observed["qpos"]), atol=1e-4)
        assert (observed["goal"] == 1).all()
        assert episode.terminations[-1] != episode.truncations[-1]
    assert len(read("more-v0", Columns(control_hz=30)).recorded()) == 2


def test_a_csv_in_another_order_and_unit_keeps_both_and_its_other_columns(robot, command):
    q, sent = robot.episodes[0]
    table = pd.DataFrame({"time": np.arange(len(q)) / 30})
    for joint in (3, 0, 4, 1, 2):
        table[f"{robot.joints[joint]}.pos"] = q[:, joint]
        table[f"{robot.joints[joint]}.target"] = sent[:, joint]
    table["copy"], table["battery"] = 2 * q[:, 0], 12 - table.time / 100
    table["ticks"], table["next"] = (100 * q[:, 1]).astype(int), np.r_[q[1:, 2], q[-1, 2]]
    table.loc[100, "copy"] = np.nan
    table.to_csv("log.csv", index=False)
    command(RECOVER.replace("log", "log.csv"), "--log.unit deg")
    demo, *recoveries = read("more")
    np.testing.assert_allclose(demo.positions, q[:, [3, 0, 4, 1, 2]])
    for episode in recoveries:
        np.testing.assert_allclose(
            episode.extras["log.ticks"], 100 * episode.positions[:, 3], atol=2
        )
        assert np.nanmax(np.abs(episode.extras["log.copy"] - 2 * episode.positions[:, 1])) < 0.01
        np.testing.assert_allclose(episode.extras["log.next"][:-1], episode.positions[1:, 4])
        assert np.isin(episode.extras["log.battery"], demo.extras["log.battery"]).all()
    starts = np.array([episode.positions[0] for episode in recoveries])
    assert 1 < np.abs(demo.positions - starts[:, None]).max(axis=2).min(axis=1).max() < 30


def test_a_command_at_its_limit_never_pushes_a_recovery_away(robot, command):
    sent = [np.minimum(robot.targets(seed), 10.0) for seed in range(3)]
    # Dry friction: the joint follows a target that is 3° short of the one sent.
    positions = [robot.follow(u - 3 * np.tanh(np.gradient(u, axis=0) / 0.1)) for u in sent]
    robot.save("log", list(zip(positions, sent, strict=True)))
    summary = json.loads(command(RECOVER, "--json").out)
    assert summary["pull_back"]["value"] > 0.1


def test_recoveries_skip_a_hesitation_but_keep_a_long_wait(robot, command):
    sent = np.repeat(
        robot.targets(0),
        np.select([np.arange(240) == 60, np.arange(240) == 180], [20, 70], 1),
        axis=0,
    )
    robot.save("log", [(robot.follow(sent, lag=0.03), sent)])
    command(RECOVER.replace("copies 3", "copies 10"))
    commands = np.vstack([episode.commands for episode in read("more") if episode.recovery])
    hesitates, waits = (np.abs(commands - sent[frame]).max(axis=1) < 0.3 for frame in (70, 230))
    assert hesitates.sum() / 20 < 0.5 * waits.sum() / 70


def test_the_result_does_not_depend_on_the_grippers_column(robot, command):
    closing = np.interp(np.arange(240), [100, 115, 180, 195], [60, 10, 10, 60])
    sent = [np.c_[robot.targets(seed), closing] for seed in range(3)]
    episodes, commands = [(robot.follow(u), u - robot.follow(u)) for u in sent], []
    for name, order in (("last", np.arange(6)), ("first", np.roll(np.arange(6), 1))):
        joints = np.array([*robot.joints, "gripper"])[order]
        robot.save(name, [(q[:, order], u[:, order]) for q, u in episodes], joints)
        command(f"recover {name} --arm so101 --copies 3 --log.action-mode delta --out {name}-more")
        commands.append(np.stack(rows(f"{name}-more").action)[:, np.argsort(order)])
    np.testing.assert_allclose(*commands, atol=1e-4)
