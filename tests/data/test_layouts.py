"""Datasets as they lie on people's disks: in caches, in pieces, edited and half downloaded."""

import json
import os

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaingym.data import Columns, read, write
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.recording import record
from gaingym.wrappers import TorqueGust

h5py = pytest.importorskip("h5py")
minari = pytest.importorskip("minari")


def test_an_rtde_log(motion, table):
    q, u = motion(6)
    groups = {"target_q": u, "target_qd": -u, "actual_q": q, "actual_TCP_pose": 2 * q}
    columns = {f"{name}_{j}": x[:, j] for name, x in groups.items() for j in range(6)}
    path = table(columns, sep=" ")
    path.write_text(path.read_text().replace("\n", " \r\n"))
    (episode,) = read(path)
    assert_allclose([episode.positions, episode.commands], [q, u])


def test_several_logs_join_by_name_if_their_rates_agree(motion, table):
    q = motion(2)[0]
    first = table({"pos_a": q[:, 0], "pos_b": q[:, 1]}, "1.csv")
    second = table({"pos_b": q[:, 1], "pos_a": q[:, 0]}, "2.csv")
    assert_allclose(read([first, second]).stacked("positions"), np.vstack([q, q]))
    assert len(read(first.parent)) == 2
    slow = table({"time": np.arange(150) / 10, "pos_a": q[:, 0], "pos_b": q[:, 1]}, "3.csv")
    with pytest.raises(InputError, match=r"3\.csv does not go with .* control_hz"):
        read([first, slow])
    with pytest.raises(InputError, match="each log once"):
        read([first, first])


def test_a_folder_of_episode_files_with_one_deleted(motion, tmp_path):
    for index in (10, 9, 7):
        with h5py.File(tmp_path / f"episode_{index}.hdf5", "w") as file:
            file["observations/qpos"], file["action"] = motion(seed=index)
    (tmp_path / "._episode_7.hdf5").write_text("a Mac's companion file")
    (tmp_path / "summary.csv").write_text("episode,success\n7,1\n")
    log = read(tmp_path)
    assert_array_equal(
        [episode.commands for episode in log], [motion(seed=i)[1] for i in (7, 9, 10)]
    )
    assert log.notes == ("The dataset lacks 1 episode file.",)


def test_isaac_labs_actions_and_relative_positions_are_not_used(motion, tmp_path):
    q, u = motion(7)
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"], demo["obs/joint_pos"] = u, q - 0.5
        demo["states/articulation/robot/joint_position"] = q
        stepping = {"dt": 0.01, "decimation": 5}
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift-v0", "sim_args": stepping})
    log = read(tmp_path / "demos.hdf5")
    assert (log[0].commands, log.metadata.control_hz) == (None, 20)
    assert_array_equal(log[0].positions, q)


def test_a_subfolder_of_a_cached_repository_with_shared_blobs(motion, lerobot, tmp_path):
    root = lerobot([motion()], folder="hub/datasets--me--arm/snapshots/abc/pick/day1")
    for number, file in enumerate([*root.glob("data/*/*"), root / "meta/info.json"]):
        shared = tmp_path / f"hub/blobs/0{number}/blob"
        own = tmp_path / f"hub/datasets--me--arm/blobs/{number}"
        for folder in (shared.parent, own.parent):
            folder.mkdir(parents=True, exist_ok=True)
        file.rename(shared)
        own.symlink_to(os.path.relpath(shared, own.parent))
        file.symlink_to(os.path.relpath(own, file.parent))
    for path in (root, root.parents[1], root.parents[3]):
        assert_array_equal(read(path)[0].positions, motion()[0])
    lerobot([motion()], folder=root.with_name("day2"))
    with pytest.raises(InputError, match=r"several.*day1.*day2"):
        read(root.parent)


def test_a_deleted_episode_and_a_pointer(motion, lerobot, tmp_path):
    root = lerobot([motion(seed=seed) for seed in range(3)])
    (root / "data/chunk-000/episode_000000.parquet").unlink()
    assert len(read(root)) == 2
    assert "counts 3 episodes" in read(root).notes[0]
    pointers = [root / "data/chunk-000/episode_000002.parquet", tmp_path / "log.hdf5"]
    for pointer, path in zip(pointers, (root, pointers[1]), strict=True):
        pointer.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n")
        with pytest.raises(InputError, match="git lfs pull"):
            read(path)


@pytest.mark.parametrize("mode", ["absolute", "delta", "velocity"])
def test_our_export_still_says_what_its_actions_are_without_its_sidecar(tmp_path, mode):
    demos = record(Setup("slalom", {"posts": 1, "action_mode": mode}), 2)
    write(demos, tmp_path / "set", "lerobot")
    (tmp_path / "set/gaingym.json").unlink()
    back = read(tmp_path / "set")
    assert (back.metadata.action_mode or "absolute", back.metadata.kp) == (mode, None)
    assert_array_equal(back.stacked("commands"), demos.stacked("commands"))
    # Version 0.1.0 named the actions after the joints alone.
    info = json.loads((tmp_path / "set/meta/info.json").read_text())
    info["features"]["action"]["names"] = list(demos.metadata.joint_names)
    (tmp_path / "set/meta/info.json").write_text(json.dumps(info))
    assert read(tmp_path / "set")[0].commands is None
    stated = read(tmp_path / "set", Columns(action_mode=mode))
    assert_array_equal(stated.stacked("commands"), demos.stacked("commands"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("new_gains", [{}, {"kp": 500}, {"kd": 25}])
@pytest.mark.gym_api
def test_a_collectors_env_spec_is_believed_only_if_it_replays(
    tmp_path, monkeypatch, storage, new_gains
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = TorqueGust(gymnasium.make("gaingym/Slalom-v0", kp=100, kd=20, gust=0.5), 0.5)
    spec, buffers, sent = env.spec, [], []
    for seed in (2**63 + 5, 1):
        observations, actions = [env.reset(seed=seed)[0]], []
        for step in range(15):
            if new_gains and (seed, step) == (1, 5):
                env.unwrapped.set_gains(**new_gains)
            actions.append(env.unwrapped.expert(observations[-1]))
            sent.append(env.unwrapped.core.to_command(actions[-1]))
            observations.append(env.step(actions[-1])[0])
        steps = dict.fromkeys(("rewards", "terminations", "truncations"), np.zeros(15, bool))
        steps |= {"observations": np.array(observations), "actions": np.array(actions)}
        buffers.append(minari.data_collector.EpisodeBuffer(seed=seed, **steps))
    minari.create_dataset_from_buffers("theirs-v0", buffers, spec, data_format=storage)
    back = read(tmp_path / "theirs-v0")
    if new_gains:
        assert (back[0].commands, back.metadata.kp) == (None, None)
        assert "set_gains" in back.notes[0]
    else:
        assert_allclose(back.stacked("commands"), np.squeeze(sent), atol=1e-7)


def test_hdf5_may_hold_its_episodes_at_the_top(motion, tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        for number in (2, 10):
            file[f"episode_{number}/qpos"], file[f"episode_{number}/action"] = motion(seed=number)
    for episode, number in zip(read(tmp_path / "all.h5"), (2, 10), strict=True):
        assert_array_equal(episode.commands, motion(seed=number)[1])
    assert len(read(tmp_path / "all.h5", Columns(positions="episode_2/qpos"))) == 1


def test_isaac_labs_relative_positions_get_a_note(motion, tmp_path):
    with h5py.File(tmp_path / "lab.hdf5", "w") as file:
        file["data/demo_0/obs/joint_pos"], file["data/demo_0/actions"] = motion()
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Isaac-Reach-v0"})
    assert "default pose" in read(tmp_path / "lab.hdf5", Columns(commands="actions")).notes[0]
