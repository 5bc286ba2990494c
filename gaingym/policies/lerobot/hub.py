"""Where LeRobot keeps the datasets that it records and downloads."""

import os
import re
from pathlib import Path


def cached_folders(repo_id: str) -> list[Path]:
    """The folders that may hold the dataset `user/name`: its recording, and its downloads."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo_id):
        return []
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    hugging_face = os.path.expandvars(os.environ.get("HF_HOME", Path(cache, "huggingface")))
    home = Path(os.environ.get("HF_LEROBOT_HOME", Path(hugging_face, "lerobot"))).expanduser()
    name = repo_id.replace("/", "--")
    snapshots = sorted(home.glob(f"hub/datasets--{name}/snapshots/*"))
    return [home / repo_id, *snapshots, home / f"hub/buckets--{name}"]
