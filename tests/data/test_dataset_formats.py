"""LeRobot, Minari and HDF5: other tools' files in, ours out, and hostile or broken folders."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from gaingym.data import Columns, Episodes, from_trajectories, read, to_trajectories, write
from gaingym.data.simulated import describe, from_actions
from gaingym.errors import InputError

h5py = pytest.importorskip("h5py")
minari = pytest.importorskip("minari")
pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

ARGUMENTS = {"kp": 50.0, "kd": 10.0, "control_hz": 10.0, "posts": 1}
WAVE = np.sin(np.arange(60)[:, None] / 9 + np.arange(2))
FORMATS = ("minari", "lerobot")


def run_expert(env, seed):
    observations, actions, over = [env.reset(seed=seed)[0]], [], False
    while not over:
        actions.append(env.unwrapped.expert(observations[-1]))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        over = terminated or truncated
    return np.array(observations), np.array(actions)


@pytest.fixture(scope="module")
def recorded():
    env = gymnasium.make("gaingym/Slalom-v0", **ARGUMENTS)
    core, episodes = env.unwrapped.core, []
    for seed in range(3):
        episode = from_actions(core, *run_expert(env, seed), terminated=True, success=True)
        rewards = np.arange(episode.steps, dtype=float)
        episodes.append(
            replace(episode, labels=episode.commands / 2, rewards=rewards, stream=(seed, 0))
        )
    return Episodes(episodes, describe(core, policy="expert"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.gym_api
@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_gives_back_exactly_what_was_written(recorded, tmp_path, format):
    write(recorded, tmp_path / "set", format)
    back = read(tmp_path / "set")
    assert back.metadata == recorded.metadata
    assert (back.metadata.kp, back.metadata.command_units) == ((50, 50), ("rad", "rad"))
    for ours, theirs in zip(recorded, back, strict=True):
        np.testing.assert_equal(vars(theirs), vars(ours))


@pytest.mark.parametrize("format", FORMATS)
def test_a_one_joint_log_converts(tmp_path, format):
    np.savez(tmp_path / "log.npz", qpos=WAVE[:, 0], qdes=WAVE[:, 1])
    write(read(tmp_path / "log.npz", Columns(control_hz=12.5)), tmp_path / "set", format)
    back = read(tmp_path / "set")
    np.testing.assert_array_equal(back[0].positions, WAVE[:, :1])
    np.testing.assert_array_equal(back[0].commands[:59], WAVE[:59, 1:])
    assert back.metadata.control_hz == 12.5


@pytest.mark.gym_api
def test_minari_loads_ours_and_its_environment_replays_them(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write(recorded, tmp_path / "slalom-v0")
    dataset = minari.load_dataset("slalom-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, recorded.steps)
    env, episode = dataset.recover_environment(), dataset[1]
    start = next(iter(dataset.storage.get_episode_metadata([1])))
    env.reset(seed=start["seed"], options=start["options"])
    replayed = [env.step(action)[0] for action in episode.actions]
    np.testing.assert_allclose(replayed, episode.observations[1:], atol=1e-6)
    assert episode.infos["is_success"][-1]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.gym_api
def test_reads_what_minari_itself_wrote(recorded, tmp_path, monkeypatch, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("gaingym/Slalom-v0", **ARGUMENTS)
    observations, actions = run_expert(env, 0)
    flags = np.zeros(len(actions), dtype=bool)
    buffer = minari.data_collector.EpisodeBuffer(
        observations=observations,
        actions=actions,
        rewards=flags * 1.0,
        terminations=flags,
        truncations=flags,
    )
    minari.create_dataset_from_buffers("theirs-v0", [buffer], env, data_format=storage)
    ours = read(tmp_path / "theirs-v0")
    np.testing.assert_allclose(ours[0].commands, recorded[0].commands)
    assert ours.metadata.kd == (10, 10)
    plain = read(
        tmp_path / "theirs-v0", Columns(positions=("observations[0:2]",), commands=("actions",))
    )
    np.testing.assert_array_equal(plain[0].commands, actions)
    np.testing.assert_array_equal(plain[0].positions, recorded[0].positions)


@pytest.fixture
def lerobot_v21(tmp_path):
    (tmp_path / "v21/data/chunk-000").mkdir(parents=True)
    (tmp_path / "v21/meta").mkdir()
    for index in range(2):
        rows = {
            "observation.state": list(WAVE + index),
            "action": list(-WAVE),
            "observation.images.top": [{"bytes": b"png", "path": "a.png"}] * 60,
            "timestamp": np.arange(60, dtype=np.float32) / 30,
            "episode_index": index,
        }
        pd.DataFrame(rows).to_parquet(tmp_path / f"v21/data/chunk-000/episode_{index:06d}.parquet")
    features = {"observation.state": {"names": {"motors": ["pan", "lift"]}}}
    info = {"codebase_version": "v2.1", "fps": 30, "total_frames": 120, "features": features}
    (tmp_path / "v21/meta/info.json").write_text(json.dumps(info))
    return tmp_path / "v21"


def test_reads_lerobot_v21_and_ignores_its_path_template(lerobot_v21):
    edit_json(lerobot_v21 / "meta/info.json", data_path="../elsewhere.parquet")
    episodes = read(lerobot_v21)
    assert (episodes.metadata.joint_names, episodes.metadata.control_hz) == (("pan", "lift"), 30)
    np.testing.assert_array_equal(episodes[1].positions, WAVE + 1)
    np.testing.assert_array_equal(episodes[1].commands, -WAVE)


def test_lerobot_faults_are_named(lerobot_v21, tmp_path):
    path = lerobot_v21 / "data/chunk-000/episode_000001.parquet"
    path.rename(tmp_path / "outside.parquet")
    with pytest.raises(InputError, match="incomplete"):
        read(lerobot_v21)
    path.write_bytes((tmp_path / "outside.parquet").read_bytes()[:300])
    with pytest.raises(InputError, match="truncated"):
        read(lerobot_v21)
    path.unlink()
    path.symlink_to(tmp_path / "outside.parquet")
    with pytest.raises(InputError, match="outside the dataset"):
        read(lerobot_v21)
    edit_json(lerobot_v21 / "meta/info.json", codebase_version="v9.0")
    with pytest.raises(InputError, match=r"version is 'v9\.0'"):
        read(lerobot_v21)


@pytest.fixture
def robomimic(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        for index in (10, 2):
            file[f"data/demo_{index}/obs/robot0_joint_pos"] = WAVE + index
            file[f"data/demo_{index}/actions"] = -WAVE
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    return tmp_path / "demo.hdf5"


def test_reads_robomimic_in_order_and_not_hand_actions_as_joint_targets(robomimic):
    episodes = read(robomimic)
    assert episodes.metadata.control_hz == 20
    np.testing.assert_array_equal(episodes[0].positions, WAVE + 2)
    np.testing.assert_array_equal(episodes[0].commands, -WAVE)
    with h5py.File(robomimic, "a") as file:
        settings = {"controller_configs": {"type": "OSC_POSE"}}
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": settings})
    assert read(robomimic)[0].commands is None


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_hdf5_cannot_reach_into_another_file(robomimic, tmp_path, how):
    path = tmp_path / "lure.hdf5"
    with h5py.File(path, "w") as file:
        if how == "link":
            file["data"] = h5py.ExternalLink(str(robomimic), "data")
        elif how == "storage":
            file.create_dataset("qpos", (9, 2), "u1", external=[(str(robomimic), 0, 18)])
        else:
            layout = h5py.VirtualLayout((60, 2), float)
            layout[:] = h5py.VirtualSource(str(robomimic), "data/demo_2/actions", (60, 2))
            file.create_virtual_dataset("qpos", layout)
    with pytest.raises(InputError, match="another file"):
        read(path)


def test_our_own_version_and_arm_are_checked(recorded, tmp_path):
    write(recorded, tmp_path / "set", "lerobot")
    edit_json(tmp_path / "set/gaingym.json", version=2)
    with pytest.raises(InputError, match="format version 2"):
        read(tmp_path / "set")
    lure = recorded.metadata.model_copy(update={"env_kwargs": {"arm": "../arm.xml"}})
    with pytest.raises(InputError, match="--arm"):
        lure.environment()


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupted_write_leaves_what_was_there(recorded, tmp_path, monkeypatch, format):
    write(recorded.select([0]), tmp_path / "old", format)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gaingym.data.writing.write_sidecar", interrupt)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write(recorded, tmp_path / name, format, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert len(read(tmp_path / "old")) == 1


def test_only_our_datasets_are_replaced_and_only_when_asked(recorded, tmp_path):
    write(recorded.select([0]), tmp_path / "set")
    with pytest.raises(InputError, match="--overwrite"):
        write(recorded, tmp_path / "set")
    write(recorded, tmp_path / "set", overwrite=True)
    assert len(read(tmp_path / "set")) == 3
    with pytest.raises(InputError, match="not a dataset"):
        write(recorded, tmp_path, overwrite=True)
    (tmp_path / "set/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        write(recorded, tmp_path / "set", overwrite=True)


@pytest.mark.imitation
def test_imitation_trajectories_both_ways(recorded):
    rollout = pytest.importorskip("imitation.data.rollout")
    env = gymnasium.make("gaingym/Slalom-v0", **ARGUMENTS)
    executed = to_trajectories(recorded, executed=True)
    np.testing.assert_allclose(executed[0].acts, run_expert(env, 0)[1], atol=1e-7)
    assert len(rollout.flatten_trajectories(executed)) == recorded.steps
    back = from_trajectories(to_trajectories(recorded), env)
    np.testing.assert_allclose(back.stacked("commands"), recorded.stacked("labels"), atol=1e-7)
    assert back.metadata.kp == (50, 50)
