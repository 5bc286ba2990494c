"""The memory that a dataset's videos cost: `python -m benchmarks.videos FOLDER`."""

import shutil
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa

from benchmarks.memory import in_new_process, peak_megabytes
from gaingym import cli
from gaingym.data import arrow
from gaingym.data.formats.lerobot.writing import VIDEO_PATH, write_folder
from gaingym.sim.arm import load_arm

EPISODES, RATE, SIZE = 50, 30, (480, 640)
CAMERAS = ("observation.images.front", "observation.images.top")


def write_dataset(root: Path, frames: int) -> None:
    """A LeRobot dataset of an SO-101 that swings its joints, with `frames` in each episode."""
    seconds = np.arange(frames)[:, None] / RATE
    phases = np.random.default_rng(0).uniform(0, 6, (EPISODES, 1, 5))
    rows = [
        pa.table(
            {
                "observation.state": arrow.from_numpy(np.sin(seconds + phase - 0.12, dtype="f")),
                "action": arrow.from_numpy(np.sin(seconds + phase, dtype="f")),
                "timestamp": seconds[:, 0].astype("f"),
                "task_index": np.zeros(frames, int),
            }
        )
        for phase in phases
    ]
    episodes: list[dict[str, Any]] = [{"tasks": ["Swing"], "length": frames} for _ in rows]
    joints = {"names": load_arm("so101").joint_names}
    features: dict[str, Any] = {"observation.state": joints, "action": joints}
    _write_video(video := root.with_suffix(".mp4"), frames)
    for key in CAMERAS:
        axes = ["height", "width", "channels"]
        features[key] = {"dtype": "video", "shape": [*SIZE, 3], "names": axes}
        for number, episode in enumerate(episodes):
            place = {"chunk_index": 0, "file_index": number}
            path = root / VIDEO_PATH.format(video_key=key, **place)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(video, path)
            times = {"from_timestamp": 0.0, "to_timestamp": frames / RATE}
            episode |= {f"videos/{key}/{name}": value for name, value in (place | times).items()}
    write_folder(root, rows, episodes, {"fps": RATE, "features": features}, ["Swing"])


def _write_video(path: Path, frames: int) -> None:
    texture = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    image = texture.repeat(16, axis=0).repeat(16, axis=1)
    with av.open(path, "w") as file:
        stream: Any = file.add_stream("libx264", RATE, options={"g": "2", "preset": "ultrafast"})
        stream.height, stream.width = SIZE
        for frame in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, frame, axis=1))))
        file.mux(stream.encode())


def look(obs: dict[str, Any]) -> np.ndarray:
    """A policy that is shown both images at every frame."""
    return 0 * obs["agent_pos"]


def _measured(words: list[str]) -> Any:
    began = time.perf_counter()
    with redirect_stdout(sys.stderr):
        assert cli.main(words) == 0
    return f"{time.perf_counter() - began:.0f} s | {peak_megabytes():.0f} MB"


def main(folder: str) -> None:
    """Print the time and the peak memory of each command, for short and long episodes."""
    for frames in (150, 600):
        write_dataset(dataset := Path(folder, f"frames-{frames}"), frames)
        arm = ["--arm", "so101", "--servo", "sts3215"]
        for words in (
            ["recover", str(dataset), "--arm", "so101", "--out", f"{dataset}-recovered"],
            ["retarget", str(dataset), *arm, "--p-gain", "32", "--out", f"{dataset}-32"],
            [
                "rehearse",
                "benchmarks.videos:look",
                "--dataset",
                str(dataset),
                *arm,
                "--cameras",
                "front",
                "top",
            ],
        ):
            print(f"{words[0]} | {frames} frames | {in_new_process(_measured, words)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
