"""The content of the files that settings name, read once so that workers need no shared disk."""

import hashlib
import io
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.learning import Frames
from gaingym.sim import mjcf
from gaingym.study.settings import EnvSettings, read_reference


@dataclass(frozen=True, eq=False)
class Attachment:
    """A file's content, and a hash of it that stands for the file in a cell's identity.

    Attributes:
        content: an arm as an MJZ archive (None for a built-in one), a reference's array, or a
            dataset's `Frames`.
        settings: for a dataset, those that it was recorded with.
    """

    digest: str
    content: Any
    settings: dict[str, Any] | None = None


def digest(*parts: bytes | Array) -> str:
    """A short hash of some bytes and arrays."""
    return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16]


def attach(setting: str, name: str, folder: Path) -> Attachment:
    """Read the `arm`, `reference` or `dataset` called `name`, looking in `folder` first."""
    if setting == "arm" and name in mjcf.BUILT_IN:
        return Attachment(name, None)
    path = Path(name).expanduser()
    path = folder / path if (folder / path).exists() else path
    if setting == "arm":
        return _arm(path)
    if setting == "reference":
        return Attachment(digest(poses := read_reference(str(path))), poses)
    return _dataset(path)


def _arm(path: Path) -> Attachment:
    spec, model = mjcf.read_spec(path)
    with tempfile.TemporaryDirectory() as scratch:
        # The archive holds the included files and meshes too.
        spec.encode(f"{scratch}/arm.mjz", model)
        content = Path(scratch, "arm.mjz").read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return Attachment(digest(*map(archive.read, sorted(archive.namelist()))), content)


def arm_spec(arm: Attachment) -> mujoco.MjSpec:
    """The model in an arm's attachment."""
    return mujoco.MjSpec.from_zip(io.BytesIO(arm.content))


def _dataset(path: Path) -> Attachment:
    from gaingym.data import read

    episodes = read(path)
    about = episodes.metadata
    if about.task is None or any(one.observations is None for one in episodes):
        raise InputError(
            f"{path} holds no observations of a gaingym task, so there is no task to measure its "
            "clone on. `gaingym record` makes such datasets; `gaingym diagnose` reads any log."
        )
    index = np.repeat(np.arange(len(episodes)), [one.steps for one in episodes])
    frames = Frames(episodes.stacked("observations"), episodes.stacked("labels"), index)
    recorded = {**about.env_kwargs, **about.model_dump(exclude_none=True)}
    # A dataset may not make us open a file, and it knows nothing of the gusts to measure under.
    skipped = {"reference", "damping_ratio", "gust", "fixed_horizon"}
    settings = {k: recorded[k] for k in set(EnvSettings.model_fields) - skipped if k in recorded}
    return Attachment(digest(frames.observations, frames.commands, index), frames, settings)
