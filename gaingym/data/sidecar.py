"""gaingym.json: the metadata of a gaingym dataset that its host format has no place for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError

from gaingym.data.episodes import Episodes, Metadata
from gaingym.data.folders import SIDECAR, read_json, write_json
from gaingym.errors import InputError
from gaingym.files import check_version
from gaingym.policies.spec import controller_of
from gaingym.sim import servo as servo_file

VERSION = 1
CONTROLLER_FILE = "gaingym_controller.json"
"""In a copy of a third-party dataset: the controller that its commands were retargeted to."""


class Ending(BaseModel):
    """The fields of an episode that are not stored per step."""

    terminated: bool
    success: bool | None
    stream: tuple[NonNegativeInt, NonNegativeInt] | None
    last_frame: list[list[float]]
    """The frame after the last command, if there is one. LeRobot has no row for it."""

    def fields(self) -> dict[str, Any]:
        """The fields as keyword arguments of `Episode`."""
        return self.model_dump(exclude={"last_frame"})


class Sidecar(BaseModel):
    version: int = VERSION
    metadata: Metadata
    endings: list[Ending]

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


def write_sidecar(root: Path, episodes: Episodes) -> None:
    endings = [
        Ending(
            terminated=episode.terminated,
            success=episode.success,
            stream=episode.stream,
            last_frame=episode.states[episode.steps :].tolist(),
        )
        for episode in episodes
    ]
    sidecar = Sidecar(metadata=episodes.metadata, endings=endings)
    unused = {name for name in ("operator", "conventions") if not getattr(episodes.metadata, name)}
    write_json(root / SIDECAR, sidecar.model_dump(mode="json", exclude={"metadata": unused}))
    _write_servo(root, episodes.metadata.env_kwargs)


def _write_servo(root: Path, settings: Mapping[str, Any]) -> None:
    if servo := settings.get("servo"):
        write_json(root / servo_file.FILE, servo)  # so that the folder can be named as a servo


def write_controller(root: Path, controller: Mapping[str, Any]) -> None:
    """Store a controller's settings, with its servo's content, in a dataset's folder."""
    write_json(root / CONTROLLER_FILE, {"version": VERSION, "controller": controller})
    _write_servo(root, controller)


def read_controller(root: Path) -> dict[str, Any]:
    """The settings that `write_controller` stored in the folder; empty if there are none."""
    if not (root / CONTROLLER_FILE).exists():
        return {}
    stored = read_json(root, CONTROLLER_FILE)
    check_version(CONTROLLER_FILE, stored.get("version"), VERSION)
    if not isinstance(controller := stored.get("controller"), dict):
        raise InputError(f"{CONTROLLER_FILE} holds no controller.")
    return controller_of(controller)


def controller_settings(controller: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """A log's controller as settings, in which the dataset's folder stands for its servo."""
    settings = dict(controller_of(controller))
    if controller.get("servo"):
        settings["servo"] = str(root)
    return settings
