"""A hobby arm's datasets and checkpoints, with LeRobot as their author and their judge."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("lerobot.policies", reason="scripts/test-lerobot runs these")

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.factory import make_train_eval_datasets
from lerobot.motors import Motor, MotorCalibration, MotorNormMode
from lerobot.motors.motors_bus import SerialMotorsBus
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy
from lerobot.processor import DataProcessorPipeline

from gaingym.data import Columns, read
from gaingym.data.logs.units import on_arm
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.sim.arm import load_arm

MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
RANGES = [(1100, 2871), (903, 3210), (850, 3055), (940, 3227), (0, 4095), (2030, 3500)]
CALIBRATION = {
    name: MotorCalibration(id, 0, 0, *ends)
    for id, (name, ends) in enumerate(zip(MOTORS, RANGES, strict=True))
}
TASKS = ["Pick the cube", "Pick the cube", "Open the box", "Open the box", "Open the box"]
FRAMES, CAMERAS = 60, {"front": (64, 96), "top": (64, 96)}
SMALL_ACT = (
    "--policy.type=act --policy.dim_model=32 --policy.dim_feedforward=32 --policy.n_heads=2 "
    "--policy.n_encoder_layers=1 --policy.chunk_size=20 --policy.n_action_steps=10 "
    "--policy.use_vae=false --policy.pretrained_backbone_weights=null"
)
TRAIN = "--steps=2 --batch_size=2 --num_workers=0 --policy.push_to_hub=false --trackio.enable=false"
ARM = "--arm so101 --servo sts3215"


def ticks(episode):
    """Raw targets and readings (FRAMES, 6) of servos that trail by 0.1 s."""
    rng, time = np.random.default_rng(episode), np.arange(FRAMES)[:, None] / 30
    waves = np.sin(rng.uniform(2, 5, 6) * time + rng.uniform(0, 6, 6))
    targets = np.mean(RANGES, axis=1) + 400 * waves
    readings = targets.copy()
    for frame in range(1, FRAMES):
        readings[frame] = 0.72 * readings[frame - 1] + 0.28 * targets[frame - 1]
    return targets.round(), readings.round()


def as_lerobot_reports(raw, mode):
    modes = [mode] * 5 + [MotorNormMode.RANGE_0_100]
    bus = SimpleNamespace(
        calibration=CALIBRATION,
        motors={name: Motor(id, "sts3215", modes[id]) for id, name in enumerate(MOTORS)},
        _id_to_name=MOTORS.__getitem__,
        _id_to_model=lambda id: "sts3215",
        _inverts_in_software=lambda name: True,
        resolution=lambda model: 4096,
    )
    return np.float32(list(SerialMotorsBus._normalize(bus, dict(enumerate(raw))).values()))


def record(root, mode=MotorNormMode.RANGE_M100_100, cameras=(), kind="video", tasks=TASKS):
    joints = {"dtype": "float32", "shape": (6,), "names": [f"{name}.pos" for name in MOTORS]}
    features = {"action": joints, "observation.state": joints}
    features["observation.environment_state"] = {"dtype": "float32", "shape": (2,), "names": None}
    features["grid"] = {"dtype": "float32", "shape": (2, 2), "names": None}
    for name, size in dict(cameras).items():
        axes = ["height", "width", "channels"]
        features[f"observation.images.{name}"] = {"dtype": kind, "shape": (*size, 3), "names": axes}
    dataset = LeRobotDataset.create("me/arm", 30, features, root=root, robot_type="so101_follower")
    for episode, task in enumerate(tasks):
        for index, (target, reading) in enumerate(zip(*ticks(episode), strict=True)):
            frame = {
                "action": as_lerobot_reports(target, mode),
                "observation.state": as_lerobot_reports(reading, mode),
                "observation.environment_state": np.float32([episode, 1]),
                "grid": np.full((2, 2), index, np.float32),
                "task": task,
            }
            for name, size in dict(cameras).items():
                shade = 3 * index + 10 * episode
                frame[f"observation.images.{name}"] = np.full((*size, 3), shade, np.uint8)
            dataset.add_frame(frame)
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def train(dataset, out, flags=SMALL_ACT):
    words = f"--dataset.repo_id=me/arm --dataset.root={dataset} --output_dir={out} {flags} {TRAIN}"
    program = Path(sys.executable).parent / "lerobot-train"
    env = os.environ | {"HF_HOME": str(out.parent / "hub"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([program, *words.split()], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return out / "checkpoints/last/pretrained_model"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("robot")


@pytest.fixture(scope="module")
def with_videos(home):
    return record(home / "with_videos", cameras=CAMERAS)


@pytest.fixture(scope="module")
def camera_policy(home, with_videos):
    return train(with_videos, home / "camera", f"{SMALL_ACT} --dataset.eval_split=0.3")


@pytest.fixture(scope="module")
def degrees(home):
    return record(home / "degrees", MotorNormMode.DEGREES)


@pytest.fixture(scope="module")
def degrees_policy(home, degrees):
    return train(degrees, home / "in-degrees")


@pytest.mark.parametrize(("flags", "stride"), [("--p-gain 32", 1), ("--control-hz 15", 2)])
def test_a_retargeted_dataset_keeps_all_but_its_actions_and_trains(
    with_videos, command, flags, stride
):
    command("retarget", with_videos, ARM, flags, "--out new")
    old, new = (
        LeRobotDataset("me/arm", root=root) for root in (with_videos, Path("new").absolute())
    )
    assert (new.features, new.fps, len(new)) == (old.features, 30 / stride, len(old) / stride)
    for index in (0, 17, len(new) - 1):
        theirs, ours = old[stride * index], new[index]
        assert ours["task"] == theirs["task"]
        for name in old.features.keys() - {"action", "index", "frame_index"}:
            assert torch.equal(ours[name], theirs[name]), name
        assert not torch.equal(ours["action"], theirs["action"])
    actions = np.array(new.hf_dataset.with_format("numpy")["action"])
    np.testing.assert_allclose(new.meta.stats["action"]["std"], actions.std(axis=0), rtol=1e-4)
    train(Path("new").absolute(), Path("run").absolute())


def test_a_recovery_shows_its_demonstrations_video_frames_and_trains(with_videos, command):
    command("recover", with_videos, ARM, "--out new")
    old, new = (
        LeRobotDataset("me/arm", root=root) for root in (with_videos, Path("new").absolute())
    )
    added = [frame for index in range(0, len(new), 7) if (frame := new[index])["gaingym.recovery"]]
    assert len(added) > 10
    for frame in added:
        episode, index = frame["observation.environment_state"][0], frame["grid"][0, 0]
        source = old[round(float(episode)) * FRAMES + round(float(index))]
        assert frame["task"] == source["task"]
        assert torch.equal(frame["observation.images.top"], source["observation.images.top"])
    train(Path("new").absolute(), Path("run").absolute())


def test_images_in_the_tables_go_along_too(command):
    source = record(Path("set").absolute(), cameras={"top": (32, 32)}, kind="image", tasks="ab")
    command("retarget set", ARM, "--p-gain 8 --out new")
    old, new = (LeRobotDataset("me/arm", root=root) for root in (source, Path("new").absolute()))
    assert torch.equal(new[77]["observation.images.top"], old[77]["observation.images.top"])


def test_both_units_and_the_calibration_file_give_the_same_angles(with_videos, degrees, tmp_path):
    import draccus

    with (tmp_path / "arm.json").open("w") as file, draccus.config_type("json"):
        draccus.dump(CALIBRATION, file)
    arm, true = load_arm("so101"), (ticks(0)[1] - np.mean(RANGES, axis=1)) * 2 * np.pi / 4096
    named = Columns(calibration=str(tmp_path / "arm.json"))
    for dataset, columns in ((with_videos, Columns()), (with_videos, named), (degrees, Columns())):
        angles = on_arm(read(dataset), arm, columns).episodes[0].positions
        np.testing.assert_allclose(angles, true[:, :5], atol=3e-4)


def test_the_episodes_held_out_of_each_task_are_those_that_lerobot_holds_out(
    with_videos, camera_policy, command
):
    held_out = make_train_eval_datasets(TrainPipelineConfig.from_pretrained(camera_policy))[1]
    report = json.loads(
        command("rehearse", camera_policy, "--dataset", with_videos, ARM, "--json").out
    )
    assert report["episodes"] == held_out.episodes == [1, 4]
    (policy,) = report["policies"]
    assert (policy["score"], policy["rank"], policy["episodes_trained_on"]) == (None, None, 0)
    assert policy["validation_loss"]["value"] > 0
    assert "execute 10 (its own)" in policy["notes"][0]


def test_a_policy_is_shown_the_task_and_the_images_that_lerobot_shows_it(
    with_videos, camera_policy, command, monkeypatch
):
    shown, process = [], DataProcessorPipeline.__call__

    def spy(pipeline, batch):
        if isinstance(batch, dict):
            shown.append(dict(batch))
        return process(pipeline, batch)

    monkeypatch.setattr(DataProcessorPipeline, "__call__", spy)
    command("rehearse", camera_policy, "--dataset", with_videos, ARM)
    dataset = LeRobotDataset("me/arm", root=with_videos)
    rows = [FRAMES * episode + frame for episode in (1, 4) for frame in range(0, FRAMES, 10)]
    for batch, row in zip(shown, rows, strict=True):
        assert batch["task"] == [dataset[row]["task"]]
        for name in ("observation.state", "observation.images.top"):
            np.testing.assert_allclose(batch[name][0], dataset[row][name], atol=1.5 / 255)


def test_a_fine_tuned_checkpoint_takes_its_own_datasets_images(camera_policy, command):
    other = record(Path("set").absolute(), cameras={"front": (80, 64), "side": (64, 64)}, tasks="a")
    rename = '--rename_map={"observation.images.side":"observation.images.top"}'
    tuned = train(other, Path("tuned").absolute(), f"--policy.path={camera_policy} {rename}")
    inputs = json.loads((tuned / "config.json").read_text())["input_features"]
    assert inputs["observation.images.front"]["shape"] == [3, 64, 96]
    done = command("rehearse tuned --dataset set", ARM, "--json")
    assert json.loads(done.out)["policies"][0]["validation_loss"]["value"] > 0
    # SmolVLA and π0 also declare cameras that their dataset lacked, and another state.
    config = json.loads((tuned / "config.json").read_text())
    config["input_features"]["observation.images.third"] = inputs["observation.images.top"]
    config["input_features"]["observation.state"]["shape"] = [32]
    (tuned / "config.json").write_text(json.dumps(config))
    checkpoint = Checkpoint(tuned)
    assert set(checkpoint.cameras) == {"front", "side"}
    assert checkpoint.features["observation.state"] == (6,)
    assert "lacks what" in command("rehearse", camera_policy, "--dataset set", ARM, status=2).err


def test_a_checkpoint_in_degrees_is_refused_on_a_normalised_recording(
    with_videos, degrees, degrees_policy, command
):
    refused = command("rehearse", degrees_policy, "--dataset", with_videos, ARM, status=2)
    assert re.search("trained on positions in degrees, .* normalised", refused.err)
    record(Path("more").absolute(), MotorNormMode.DEGREES, tasks="ab")
    done = json.loads(
        command("rehearse", degrees_policy, "--dataset more --json --runs 2", ARM).out
    )
    assert done["policies"][0]["score"] < done["ceiling"]["score"]


def test_a_download_is_found_where_lerobot_finds_it(degrees, degrees_policy, command, monkeypatch):
    home = Path("cache").absolute()
    repository, commit = home / "hub/datasets--me--arm", "a" * 40
    shutil.copytree(degrees, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v3.0").write_text(commit)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(home))
    script = (
        "import lerobot.datasets.dataset_metadata as m\n"
        "m.LeRobotDatasetMetadata._resolve_revision = lambda self, token: 'v3.0'\n"
        "print(m.LeRobotDatasetMetadata('me/arm').root)"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    theirs = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert theirs.returncode == 0, theirs.stderr
    shutil.copytree(degrees_policy, "policy")
    config = json.loads(Path("policy/train_config.json").read_text())
    config["dataset"]["root"] = None
    Path("policy/train_config.json").write_text(json.dumps(config))
    assert Path(theirs.stdout.strip()) in Checkpoint(Path("policy")).dataset_folders()
    assert len(read("me/arm")) == len(TASKS)


ADVICE = (Path(__file__).parents[2] / "docs/choosing-gains.md").read_text("utf-8")


def test_the_manual_names_the_robots_whose_p_can_be_set():
    from lerobot.robots import RobotConfig, bi_so_follower, koch_follower, lekiwi, omx_follower

    assert all((bi_so_follower, koch_follower, lekiwi, omx_follower))  # they register themselves
    rows = re.findall(r"^\| P, on (.*?) \| (.*?) \|$", ADVICE, re.MULTILINE)
    assert len(rows) == 3
    for robots, where in rows:
        flags = re.findall(r"`--robot\.([\w.]+)`", where)
        for robot in re.findall(r"`(\w+)`", robots):
            kinds = {
                field.name: field.type for field in fields(RobotConfig.get_choice_class(robot))
            }
            assert flags or "position_p_coefficient" not in kinds
            for outer, _, inner in (flag.partition(".") for flag in flags):
                assert outer in kinds
                assert not inner or inner in {field.name for field in fields(kinds[outer])}


@pytest.mark.parametrize("chunk", [7, 8, 16, 32])
def test_the_manuals_horizon_is_the_least_that_gives_diffusion_its_chunk(chunk):
    def commands(horizon):
        state, action = (
            PolicyFeature(kind, (2,)) for kind in (FeatureType.STATE, FeatureType.ACTION)
        )
        inputs = {"observation.state": state}
        inputs["observation.environment_state"] = PolicyFeature(FeatureType.ENV, (2,))
        config = DiffusionConfig(
            input_features=inputs,
            output_features={"action": action},
            horizon=horizon,
            n_action_steps=chunk,
            down_dims=(8, 8, 8),
            num_inference_steps=1,
        )
        batch = {name: torch.zeros(1, config.n_obs_steps, 2) for name in inputs}
        return DiffusionPolicy(config).diffusion.generate_actions(batch).shape[1]

    assert "`chunk` + `n_obs_steps` − 1, rounded up to a multiple of 8" in ADVICE
    assert len(DiffusionConfig().down_dims) == 3
    horizon = 8 * -(-(chunk + DiffusionConfig().n_obs_steps - 1) // 8)
    assert commands(horizon) == chunk
    assert horizon == 8 or commands(horizon - 8) < chunk
