"""Images fetched one at a time are those that were stored."""

import json
import pickle
import tracemalloc
from dataclasses import replace

import av
import numpy as np
import pandas as pd
import pytest

from gaingym import data
from gaingym.data.formats.lerobot.cameras import open_cameras
from gaingym.data.formats.lerobot.folder import Folder
from gaingym.data.images import Images
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.recording import record

KEY, LENGTHS = "observation.images.top", (50, 40)


def with_images(episodes, make):
    with_camera = [replace(e, images={"top": make(len(e.positions))}) for e in episodes]
    return replace(episodes, episodes=with_camera)


def test_images_in_a_table_come_back_in_any_order(tmp_path):
    rng = np.random.default_rng(0)
    stored = with_images(
        record(Setup("reach"), 3),
        lambda frames: rng.integers(256, size=(frames, 16, 24, 3), dtype=np.uint8),
    )
    data.write(stored, tmp_path / "set", "lerobot")
    back = data.read(tmp_path / "set")
    for episode, index in ((2, 5), (0, 0), (1, stored[1].steps - 1), (1, 0)):
        ours, theirs = (log[episode].images["top"][index] for log in (back, stored))
        np.testing.assert_array_equal(ours, theirs)
    assert (back[0].images["top"] / 255)[3].max() == back[0].images["top"][3, :].max() / 255
    copy = pickle.loads(pickle.dumps(back))
    data.write(back.select([2]), tmp_path / "set", "lerobot", overwrite=True)
    np.testing.assert_array_equal(copy[0].images["top"], stored[0].images["top"][:-1])
    with pytest.raises(InputError, match="has changed since it was opened"):
        back[0].images["top"][0]


@pytest.mark.parametrize("format", ["minari", "lerobot"])
def test_no_episodes_images_are_held_at_once(tmp_path, format):
    def shades(frames):
        return Images(
            lambda row: np.full((240, 320, 3), row % 256, np.uint8), np.arange(frames), (240, 320)
        )

    positions = np.zeros((400, 1))
    log = data.Episodes(
        [data.Episode(positions=positions, commands=positions)],
        data.Metadata(joint_names=("x",), control_hz=30),
    )
    data.write(log, tmp_path / "imports", format)
    tracemalloc.start()
    try:
        data.write(with_images(log, shades), tmp_path / "set", format)
        data.write(data.read(tmp_path / "set"), tmp_path / "again", format)
        last = data.read(tmp_path / "again")[0].images["top"][399]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (last == 399 % 256).all()
    assert peak < 400 * last.size / 4


def video(path, shades):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, options={"g": "12", "qp": "0"})
        stream.width, stream.height = 32, 16
        for shade in shades:
            image = np.full((16, 32, 3), shade, np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode())


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_videos_frames_are_found_by_their_time(tmp_path, version):
    shades = np.split(20 + 2 * np.arange(sum(LENGTHS)), LENGTHS[:1])
    for folder in ("data/chunk-000", "meta"):
        (tmp_path / folder).mkdir(parents=True)
    rows = pd.DataFrame({"episode_index": np.repeat([0, 1], LENGTHS)})
    rows["timestamp"] = np.float32(rows.groupby("episode_index").cumcount() / 30)
    rows.to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    features = {KEY: {"dtype": "video", "shape": [16, 32, 3]}}
    info = {"codebase_version": version, "fps": 30, "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    assert open_cameras(Folder(tmp_path)) == {}
    if version == "v2.1":
        for number, frames in enumerate(shades):
            video(
                tmp_path / f"videos/chunk-000/{KEY}/episode_{number:06d}.mp4",
                frames[: 50 - 11 * number],
            )
    else:
        video(tmp_path / f"videos/{KEY}/chunk-000/file-000.mp4", np.concatenate(shades)[:-1])
        places = {"chunk_index": 0, "file_index": 0, "from_timestamp": [0, LENGTHS[0] / 30]}
        index = {"episode_index": [0, 1]} | {f"videos/{KEY}/{k}": v for k, v in places.items()}
        (tmp_path / "meta/episodes/chunk-000").mkdir(parents=True)
        pd.DataFrame(index).to_parquet(tmp_path / "meta/episodes/chunk-000/file-000.parquet")
    images = open_cameras(Folder(tmp_path))["top"]
    for row in (57, 58, 49, 0, 11, 50, 88, 23):
        assert images[row].mean() == pytest.approx(np.concatenate(shades)[row], abs=1.1)
    with pytest.raises(InputError, match=r"image 39 of episode 1 in .*: its video ends early"):
        images[89]
