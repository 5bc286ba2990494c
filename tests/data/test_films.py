"""Images fetched one at a time are those that were stored."""

import json
from dataclasses import replace

import av
import numpy as np
import pandas as pd
import pytest

from gaingym import data
from gaingym.data.formats.films import open_films
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.recording import record

KEY, LENGTHS = "observation.images.top", (50, 40)


def test_images_in_a_table_come_back_in_any_order(tmp_path):
    episodes, rng = record(Setup("reach"), 3), np.random.default_rng(0)
    films = [rng.integers(256, size=(one.steps, 16, 24, 3), dtype=np.uint8) for one in episodes]
    filmed = [replace(one, images={"top": film}) for one, film in zip(episodes, films, strict=True)]
    data.write(replace(episodes, episodes=filmed), tmp_path / "set", "lerobot")
    (film,) = open_films(tmp_path / "set")[0].values()
    for episode, index in ((2, 5), (0, 0), (1, episodes[1].steps - 1)):
        np.testing.assert_array_equal(film.frame(episode, index), films[episode][index])
    assert not data.read(tmp_path / "set", images=False)[0].images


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
    rows.to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    features = {KEY: {"dtype": "video", "shape": [16, 32, 3]}}
    (tmp_path / "meta/info.json").write_text(json.dumps({"fps": 30, "features": features}))
    assert open_films(tmp_path) == ({}, ["top"])
    if version == "v2.1":
        for number, own in enumerate(shades):
            video(tmp_path / f"videos/chunk-000/{KEY}/episode_{number:06d}.mp4", own)
    else:
        video(tmp_path / f"videos/{KEY}/chunk-000/file-000.mp4", np.concatenate(shades))
        places = {"chunk_index": 0, "file_index": 0, "from_timestamp": [0, LENGTHS[0] / 30]}
        index = {"episode_index": [0, 1]} | {f"videos/{KEY}/{k}": v for k, v in places.items()}
        (tmp_path / "meta/episodes/chunk-000").mkdir(parents=True)
        pd.DataFrame(index).to_parquet(tmp_path / "meta/episodes/chunk-000/file-000.parquet")
    film = open_films(tmp_path)[0]["top"]
    for episode, index in ((1, 7), (1, 8), (0, 49), (0, 0), (0, 11), (1, 0), (1, 39), (0, 23)):
        assert film.frame(episode, index).mean() == pytest.approx(shades[episode][index], abs=1.1)
    with pytest.raises(InputError, match="image 45 of episode 1: its video ends early"):
        film.frame(1, 45)
