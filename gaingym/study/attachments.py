"""The content of the files that settings name, read once so that workers need no shared disk."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaingym.files import digest
from gaingym.sim import mjcf
from gaingym.sim.servo import SHIPPED, load_servo
from gaingym.study.from_dataset import read_demonstrations
from gaingym.study.settings import read_reference


@dataclass(frozen=True, eq=False)
class Attachment:
    """A file's content, and a hash of it that stands for the file in a cell's identity.

    Attributes:
        content: an arm as an MJZ archive (None for a built-in one), a `Servo`, a reference's
            array, or a dataset's `Episodes`.
        path: the file's absolute path, or the name of a built-in arm or servo.
    """

    digest: str
    content: Any
    path: str


def attach(setting: str, name: str) -> Attachment:
    """Read the `arm`, `servo`, `reference` or `dataset` called `name`."""
    if setting == "arm" and name in mjcf.BUILT_IN:
        return Attachment(name, None, name)
    path = Path(name).expanduser()
    if setting == "servo":
        servo = load_servo(name)
        source = name if name in SHIPPED else str(path.resolve())
        return Attachment(digest(servo.to_json().encode()), servo, source)
    if setting == "arm":
        content: Any = mjcf.to_archive(mjcf.read_spec(path)[0])
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts: list[Any] = [archive.read(member) for member in sorted(archive.namelist())]
    elif setting == "reference":
        content = read_reference(str(path))
        parts = [content]
    else:
        content = read_demonstrations(path)
        parts = [content.stacked("observations"), content.stacked("labels")]
        episodes = [(episode.steps, episode.stream) for episode in content]
        parts.append(repr((episodes, content.metadata)).encode())
    return Attachment(digest(*parts), content, str(path.resolve()))
