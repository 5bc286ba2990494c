"""Read the episodes of a LeRobot dataset."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.formats.lerobot.cameras import open_cameras
from gaingym.data.formats.lerobot.folder import LABEL, REWARD, Folder
from gaingym.data.logs import lerobot_units
from gaingym.data.logs.assembly import assemble
from gaingym.data.logs.columns import Columns
from gaingym.data.origin import EXTRA
from gaingym.data.sidecar import Sidecar, read_controller
from gaingym.policies.lerobot.keys import ACTION, REST, STATE


def read_lerobot(root: Path, columns: Columns) -> Episodes:
    folder = Folder(root)
    if (sidecar := Sidecar.read(root)) and len(sidecar.endings) == len(folder.spans):
        return _read_gaingym_dataset(folder, sidecar)
    elements = {
        key: element_names(feature.get("names")) for key, feature in folder.features.items()
    }
    image_keys = [
        key for key, feature in folder.features.items() if feature.get("dtype") == "image"
    ]
    table = replace(
        folder.table,
        elements=elements,
        cameras=cache(partial(open_cameras, folder)),
        image_arrays=[name for name in folder.table.names if name.partition("/")[0] in image_keys],
        instructions=cache(folder.task_of_each_row),
        lerobot=root,
        has_videos=bool(folder.video_keys),
    )
    notes = list(folder.notes)
    if LABEL in table.names:
        notes.append("Its gaingym.json is lost or out of date, so its task and gains are unknown.")
        if elements.get(ACTION) == elements.get(STATE) and not columns.action_mode:
            notes.append("Its actions may be targets, deltas or velocities. Pass --action-mode.")
            columns = replace(columns, commands=("none",))
    episodes = assemble([table], columns, control_hz=folder.info.get("fps"))
    episodes = replace(episodes, notes=(*notes, *episodes.notes))
    episodes = episodes.described(env_kwargs=read_controller(root))
    return episodes if LABEL in table.names else _with_motor_units(episodes, folder)


def _with_motor_units(episodes: Episodes, folder: Folder) -> Episodes:
    """Infer units, signs and zero offsets from the encoder's step, and put them in the metadata."""
    names, positions = episodes.metadata.joint_names, episodes.demonstrations().stacked("positions")
    stored = element_names(folder.features.get(STATE, {}).get("names"))
    origin = episodes[0].origin
    assert origin is not None
    # The user may have given the joints other names.
    file_names = [
        stored[place.column] if place.array == STATE and place.column < len(stored) else name
        for name, place in origin.positions.items()
    ]
    old_calibration = lerobot_units.old_so100(positions, file_names, folder.info.get("robot_type"))
    units = episodes.metadata.position_units
    if not units and old_calibration:
        units = lerobot_units.units_of("deg", file_names)
    elif not units:
        units = lerobot_units.motor_units(positions, file_names)
    conventions = {names[column]: convention for column, convention in old_calibration.items()}
    return episodes.described(position_units=units, conventions=conventions)


def element_names(names: Any) -> list[str]:
    """The names of a feature's columns, from a list, lists in a list, or a dict."""
    if isinstance(names, list):
        return [name for entry in names for name in element_names(entry)]
    if not isinstance(names, dict):
        return [] if names is None else [str(names)]
    if all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    plain = element_names(list(names.values()))  # as in {"motors": [...]}
    if len(set(plain)) == len(plain):
        return plain
    return [f"{group}_{name}" for group in names for name in element_names(names[group])]


def _read_gaingym_dataset(folder: Folder, sidecar: Sidecar) -> Episodes:
    table, cameras = folder.table, open_cameras(folder)
    states, commands, labels = (table.numbers([name]).values for name in (STATE, ACTION, LABEL))
    joints = states.shape[1]
    if REST in table.names:
        states = np.hstack([states, table.numbers([REST]).values])
    rewards = table.load(REWARD) if REWARD in table.names else None
    extras = {name: table.load(name) for name in table.names if name.startswith(EXTRA)}
    recoveries, episodes = table.recoveries(len(states)), []
    for span, ending in zip(folder.spans.values(), sidecar.endings, strict=True):
        rows = slice(span.start, span.stop)
        frames = np.vstack([states[rows], *ending.last_frame])
        episodes.append(
            Episode(
                positions=frames[:, :joints],
                commands=commands[rows],
                labels=labels[rows],
                observations=frames if REST in table.names else None,
                images={name: images[rows] for name, images in cameras.items()},
                extras={name: values[rows] for name, values in extras.items()},
                rewards=None if rewards is None else rewards[rows],
                recovery=bool(recoveries[span.start]),
                **ending.fields(),
            )
        )
    return Episodes(episodes, sidecar.metadata, tuple(folder.notes))
