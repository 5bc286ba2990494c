"""Made-up recordings of a hobby arm, as LeRobot stores them."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
TICK = 360 / 4095


def targets(seed, frames=240, hertz=0.5):
    """Degrees (frames, 5): three sines a joint, up to about `hertz` at 30 frames a second."""
    rng, time = np.random.default_rng(seed), np.arange(frames)[:, None, None] / 30
    waves = np.sin(
        2 * np.pi * hertz * rng.uniform(0.2, 1, (5, 3)) * time + rng.uniform(0, 6, (5, 3))
    )
    return 15 * waves.sum(axis=2)


def follow(sent, lag=0.1, hz=30, tick=TICK):
    """The readings of first-order servos."""
    keep = np.exp(-1 / hz / lag)
    exact = sent[0] + lfilter([0, 1 - keep], [1, -keep], sent - sent[0], axis=0)
    return np.round(exact / tick) * tick


def save(name, episodes, joints=JOINTS, fps=30, hz=None, **info):
    """A v2.1 folder of pairs of positions and targets, whose timestamps tick at `hz`."""
    root = Path(name)
    for folder in ("meta", "data/chunk-000"):
        (root / folder).mkdir(parents=True)
    for number, (positions, sent) in enumerate(episodes):
        rows = pd.DataFrame({"observation.state": list(positions), "action": list(sent)})
        rows = rows.assign(episode_index=number, timestamp=rows.index / (hz or fps))
        rows.to_parquet(root / f"data/chunk-000/episode_{number:06d}.parquet")
    info |= {"codebase_version": "v2.1", "fps": fps, "total_episodes": len(episodes)}
    info["total_frames"] = sum(len(positions) for positions, _ in episodes)
    info["features"] = {key: {"names": list(joints)} for key in ("observation.state", "action")}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.fixture
def robot(command):
    """The functions above, and four healthy episodes. Folders are made in the test's own."""
    pytest.importorskip("pyarrow")
    episodes = [(follow(sent), sent) for sent in map(targets, range(4))]
    return SimpleNamespace(
        targets=targets, follow=follow, save=save, episodes=episodes, joints=JOINTS
    )
