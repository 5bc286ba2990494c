"""Open a policy trained anywhere: a file of ours or of another library, or a function."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.importing import import_named
from gaingym.policies.forms import Range, adapt
from gaingym.policies.lerobot.checkpoint import Checkpoint, require_lerobot
from gaingym.policies.lerobot.fit import check_fit, command_range
from gaingym.policies.lerobot.keys import ACTION
from gaingym.policies.sb3 import files as sb3_files
from gaingym.policies.sb3.statistics_match import OFF
from gaingym.policies.trained import TrainedPolicy
from gaingym.tasks.loading import task_name

ZIP_NOTE, ZIP_NOTE_VERSION = "gaingym.json", 1
"""The member in which a zip that gaingym exported keeps its action range and settings."""


def _path(source: str | Path) -> Path | None:
    """The policy's file, or None if `source` names a function."""
    # `imitation`'s `save_stable_model` writes a folder.
    for path in (Path(source), Path(f"{source}.zip"), Path(source, "model.zip")):
        if path.is_file():
            return path
    if ":" in str(source):
        return None
    if Path(source).is_dir():
        raise InputError(
            f"{source} is a folder with no model.zip, and no config.json of LeRobot's. Name the "
            "policy's file."
        )
    raise InputError(f"There is no policy file at {source}, and it is not a module:function.")


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        raise InputError(
            f"{path} is neither a gaingym policy nor a Stable-Baselines3 zip or policy, or it is "
            "damaged."
        ) from None


def _is_sb3(path: Path) -> bool:
    members = _members(path)
    return sb3_files.is_model_zip(members) or sb3_files.torch_pickle(members) is not None


def _zip_note(path: Path) -> dict[str, Any]:
    if ZIP_NOTE not in _members(path):
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            note = json.loads(archive.read(ZIP_NOTE))
    except (ValueError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged: its {ZIP_NOTE} cannot be read.") from None
    if note.get("version") != ZIP_NOTE_VERSION:
        raise InputError(f"{path} has format version {note.get('version')}. Upgrade gaingym.")
    return note


def remembered_settings(source: str | Path) -> dict[str, Any]:
    """The settings that a policy was trained under; empty unless gaingym saved it.

    Nothing in the file is run.
    """
    if Checkpoint.find(source) or (path := _path(source)) is None:
        return {}
    if _is_sb3(path):
        return _zip_note(path).get("settings", {})
    return dict(TrainedPolicy.load(path).settings)


def trained_timing(source: str | Path) -> dict[str, float]:
    """The `control_hz` and `delay` that a Stable-Baselines3 or `imitation` policy was trained at.

    Our environments mark their spaces with them, and a policy's file keeps its spaces. The result
    is empty for a file without those marks, for our own files and for a function. Nothing in the
    file is run.
    """
    if Checkpoint.find(source) or (path := _path(source)) is None or not _is_sb3(path):
        return {}
    # A wrapper replaces one space and leaves the other.
    for space in sb3_files.space_attributes(path):
        timing = {name: space.get(f"gaingym_{name}") for name in ("control_hz", "delay")}
        found = {k: float(value) for k, value in timing.items() if isinstance(value, int | float)}
        if len(found) == len(timing):
            return found
    return {}


def _open_checkpoint(checkpoint: Checkpoint, core: Core | None) -> TrainedPolicy:
    require_lerobot(str(checkpoint.folder))
    unbounded = np.full(checkpoint.features[ACTION], np.inf)
    span, task = (-unbounded, unbounded), ""
    if core is not None:
        check_fit(checkpoint, core)
        span, task = command_range(core, checkpoint), task_name(core.settings.task)
    from gaingym.policies.lerobot.policy import Loaded

    return TrainedPolicy(Loaded(checkpoint, task).as_policy(), *span)


def load_policy(
    source: str | Path,
    core: Core | None = None,
    vec_normalize: str | Path | None = None,
    frame_padding: str | None = None,
    span: Range | None = None,
) -> TrainedPolicy:
    """A policy that gives physical commands.

    Args:
        source: a file that gaingym saved, a Stable-Baselines3 zip or saved policy, a policy or
            folder that `imitation` saved, a LeRobot checkpoint, or `module:function` for a function
            from one observation (d,) to one action (n,) in [-1, 1]. Files of Stable-Baselines3 and
            `imitation` are pickles, so name only those you trust.
        core: gives its action range to a policy that does not remember one.
        vec_normalize: the policy's `VecNormalize` statistics, if they do not lie beside it, or
            "off" to say that it has none.
        frame_padding: "zeros" or "first": what filled its stack of frames as an episode began,
            if its file does not tell.
        span: instead of `core`, the action range itself.
    """
    checkpoint = Checkpoint.find(source)
    path = None if checkpoint else _path(source)
    note = {} if path is None else _zip_note(path)
    foreign = path is not None and _is_sb3(path) and not note
    if not foreign and vec_normalize is not None and str(vec_normalize) != OFF:
        raise InputError(f"{source} reads raw observations. Leave out --vec-normalize.")
    if not foreign and frame_padding is not None:
        raise InputError(f"{source} needs no frames stacked for it. Leave out --frame-padding.")
    if checkpoint is not None:
        return _open_checkpoint(checkpoint, core)
    if path is not None and not _is_sb3(path):
        return TrainedPolicy.load(path)
    if note:
        span = np.array(note["low"]), np.array(note["high"])
    elif core is not None:
        span = command_range(core)
    elif span is None:
        raise InputError(f"{source} does not remember its action range. Pass `core`.")
    if path is None:
        return TrainedPolicy(adapt(import_named(str(source)), span, single=True), *span)
    width = None if core is None else core.observer.width
    if foreign:
        model = sb3_files.open_policy(path, span, width, vec_normalize, frame_padding)
    else:
        # What gaingym exports reads one raw frame, so a wider one is of another task.
        model = sb3_files.open_policy(path, span, None, OFF, None)
        model.check_width(width or model.wrappers.layout.width)
    return TrainedPolicy(model, *span, note.get("settings", {}), notes=model.notes)
