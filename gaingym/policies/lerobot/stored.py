"""A LeRobot checkpoint that one of our learners trained, as arrays for our own policy file."""

import io
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gaingym.checks import Array
from gaingym.policies.lerobot.checkpoint import Checkpoint, require_lerobot


@dataclass(frozen=True)
class StoredCheckpoint:
    """A checkpoint as a `Policy`. Several frames must come stacked, as by `WithHistory`.

    Attributes:
        archive: the bytes of a zip of the `pretrained_model` folder: JSON and safetensors.
        chunk: the number of commands to return, which may be fewer than the network predicts.
    """

    kind: ClassVar[str] = "lerobot"
    batched = True
    archive: Array
    chunk: Array

    @classmethod
    def of(cls, folder: Path, chunk: int) -> "StoredCheckpoint":
        """Pack a `pretrained_model` folder."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for path in sorted(folder.iterdir()):
                archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes())
        return cls(np.frombuffer(buffer.getvalue(), np.uint8), np.array(chunk))

    def unpack(self, folder: str | Path) -> None:
        with zipfile.ZipFile(io.BytesIO(self.archive.tobytes())) as archive:
            archive.extractall(folder)

    @cached_property
    def _policy(self) -> Any:
        require_lerobot("This policy")
        from gaingym.policies.lerobot.policy import Loaded

        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "pretrained_model")
            self.unpack(folder)
            return Loaded(Checkpoint(folder), task="").without_history()

    def start(self, n: int, rng: np.random.Generator) -> Any:
        return self._policy.start(n, rng)

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        chunks, memory = self._policy.act(obs, memory)
        return chunks[:, : self.chunk], memory
