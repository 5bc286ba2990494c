"""gaingym.json: what a dataset of ours says beyond its host format."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError

from gaingym.data.episodes import Episodes, Metadata
from gaingym.data.folders import SIDECAR, read_json, write_json
from gaingym.errors import InputError
from gaingym.files import check_version
from gaingym.sim import servo as servo_file

VERSION = 1


class Ending(BaseModel):
    """One episode's fields that are not a row a step."""

    terminated: bool
    success: bool | None
    stream: tuple[NonNegativeInt, NonNegativeInt] | None
    last_frame: list[list[float]]
    """The frame after the last command, if there is one. LeRobot has no row for it."""

    def fields(self) -> dict[str, Any]:
        """As arguments of `Episode`."""
        return self.model_dump(exclude={"last_frame"})


class Sidecar(BaseModel):
    """The file's content."""

    version: int = VERSION
    metadata: Metadata
    endings: list[Ending]

    @classmethod
    def of(cls, episodes: Episodes) -> "Sidecar":
        """The sidecar for these episodes."""
        endings = [
            Ending(
                terminated=episode.terminated,
                success=episode.success,
                stream=episode.stream,
                last_frame=episode.states[episode.steps :].tolist(),
            )
            for episode in episodes
        ]
        return cls(metadata=episodes.metadata, endings=endings)

    def write(self, root: Path) -> None:
        """Store it in a dataset's folder."""
        unused = None if self.metadata.operator else {"metadata": {"operator"}}
        write_json(root / SIDECAR, self.model_dump(mode="json", exclude=unused))
        if servo := self.metadata.env_kwargs.get("servo"):
            write_json(root / servo_file.FILE, servo)  # so that the folder can be named as a servo

    @classmethod
    def read(cls, root: Path) -> "Sidecar | None":
        """The sidecar in a dataset's folder, or None if gaingym did not write the dataset."""
        if not (root / SIDECAR).exists():
            return None
        stored = read_json(root, SIDECAR)
        check_version(SIDECAR, stored.get("version"), VERSION)
        try:
            return cls(**stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{SIDECAR} is wrong at {first['loc']}: {first['msg']}.") from error
