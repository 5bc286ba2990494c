"""Small logs with known motion, in the layouts of other tools."""

import json

import numpy as np
import pytest


@pytest.fixture
def motion():
    def make(joints=3, rows=150, seed=0):
        """Positions that trail their targets, with a different lag on each joint."""
        rng, time = np.random.default_rng(seed), np.arange(rows)[:, None] / 25
        targets = sum(
            0.2 * np.sin(rng.uniform(1, 6, joints) * time + rng.uniform(0, 6, joints))
            for _ in range(3)
        )
        positions, share = targets.copy(), np.linspace(0.2, 0.5, joints)
        for row in range(1, rows):
            positions[row] = positions[row - 1] + share * (targets[row - 1] - positions[row - 1])
        return positions, targets

    return make


@pytest.fixture
def table(tmp_path):
    def save(columns, name="log.csv", **how):
        import pandas as pd

        rows = len(next(iter(columns.values())))
        pd.DataFrame({"time": np.arange(rows) / 25} | columns).to_csv(
            tmp_path / name, index=False, **how
        )
        return tmp_path / name

    return save


@pytest.fixture
def lerobot(tmp_path):
    pytest.importorskip("pyarrow")
    import pandas as pd

    def save(episodes, states=None, actions=None, folder="set", **info):
        root = tmp_path / folder
        (root / "meta").mkdir(parents=True)
        (root / "data/chunk-000").mkdir(parents=True)
        for index, (state, action) in enumerate(episodes):
            rows = {"observation.state": list(state), "action": list(action)}
            rows |= {"episode_index": index, "timestamp": np.arange(len(state)) / 25}
            pd.DataFrame(rows).to_parquet(root / f"data/chunk-000/episode_{index:06d}.parquet")
        features = {"observation.state": {"names": states}, "action": {"names": actions}}
        info = {"codebase_version": "v2.0", "fps": 25, "features": features} | info
        info |= {"total_episodes": len(episodes), "total_frames": sum(len(e[0]) for e in episodes)}
        (root / "meta/info.json").write_text(json.dumps(info))
        return root

    return save
