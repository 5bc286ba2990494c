"""Copy third-party Minari datasets with recoveries added, in their own spaces."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data.episodes import Episode, Episodes
from gaingym.data.folders import read_json
from gaingym.data.formats.minari.writing import dataset_id, store
from gaingym.data.origin import like
from gaingym.data.source_table import RECOVERY
from gaingym.errors import InputError

_SPACES = ("observation_space", "action_space")
_NOT_COPIED = (
    *_SPACES,
    "env_spec",
    "data_format",
    "jpeg_encoding",
    "total_episodes",
    "total_steps",
)
_PER_STEP = ("actions", "rewards", "terminations", "truncations")


def extend_minari(episodes: Episodes, root: Path, name: str) -> None:
    """Fill the empty folder `root`. Each recorded episode is followed by its recoveries."""
    import minari
    from gymnasium.envs.registration import EnvSpec
    from minari.dataset.minari_storage import MinariStorage

    recoveries: dict[Path, dict[int, list[Episode]]] = defaultdict(lambda: defaultdict(list))
    for episode in episodes:
        assert episode.origin is not None
        assert episode.origin.table.minari is not None
        source, number = episode.origin.table.minari
        recoveries[source][number].extend([episode] if episode.recovery else [])
    sources = {source: _opened(source) for source in recoveries}
    first, info = next(iter(sources.values())), read_json(next(iter(sources)), "data/metadata.json")
    spec = EnvSpec.from_json(info["env_spec"]) if info.get("env_spec") else None
    # Images that were stored as JPEG would change if they were encoded again.
    storage = MinariStorage.new(
        root / "data", first.observation_space, first.action_space, spec, jpeg_encoding=False
    )
    copied = {key: value for key, value in info.items() if key not in _NOT_COPIED}
    copied = {
        key: set(value) if key.startswith("author") and isinstance(value, list) else value
        for key, value in copied.items()
    }
    storage.update_metadata(
        copied | {"dataset_id": dataset_id(name), "minari_version": minari.__version__}
    )
    buffers = (
        buffer for source in sources for buffer in _buffers(sources[source], recoveries[source])
    )
    store(root / "data", buffers, len(episodes))


def _opened(source: Path) -> Any:
    """Minari's reader, provided that it will neither build an environment nor follow a link."""
    import h5py
    from minari.dataset.minari_storage import MinariStorage

    info = read_json(source, "data/metadata.json")
    if not all(info.get(space) for space in _SPACES):
        raise InputError(f"{source} does not state its spaces. Pass --format lerobot.")
    if info.get("data_format", "hdf5") == "hdf5":
        with h5py.File(source / "data/main_data.hdf5", "r") as file:

            def leads_outside(name: str, link: Any) -> str | None:
                if not isinstance(link, h5py.HardLink):
                    return name
                member = file[name]
                is_array = isinstance(member, h5py.Dataset)
                return name if is_array and (member.is_virtual or member.external) else None

            if name := file.visititems_links(leads_outside):
                raise InputError(f"{name!r} in {source} could lead to another file.")
    return MinariStorage.read(source / "data")


def _buffers(storage: Any, recoveries: Mapping[int, Sequence[Episode]]) -> Iterator[dict[str, Any]]:
    """The fields of each episode's `EpisodeBuffer`."""
    numbers = range(storage.total_episodes)
    described = storage.get_episode_metadata(numbers)
    for number, stored, about in zip(
        numbers, storage.get_episodes(numbers), described, strict=True
    ):
        infos = stored.get("infos") or {}
        if np.any(infos.get(RECOVERY, False)):
            continue
        fields = {key: stored[key] for key in ("observations", *_PER_STEP)}
        fields["infos"] = infos | {RECOVERY: np.zeros(len(stored["rewards"]) + 1, bool)}
        yield fields | {"seed": about.get("seed"), "options": about.get("options")}
        for recovery in recoveries[number]:
            assert recovery.origin is not None
            rows, added = recovery.origin.nearest_rows, {}
            for key, values in fields.items():
                added[key] = _taken(values, rows[:-1] if key in _PER_STEP else rows, key, recovery)
            added["infos"][RECOVERY] = np.ones(len(rows), bool)
            added["truncations"][-1] = not added["terminations"][-1]
            yield added


def _taken(values: Any, rows: np.ndarray, name: str, recovery: Episode) -> Any:
    """The `rows` of a nested field called `name`, with the recovery's own arrays in their place."""
    if isinstance(values, Mapping):
        return {key: _taken(part, rows, f"{name}/{key}", recovery) for key, part in values.items()}
    if isinstance(values, tuple):
        parts = enumerate(values)
        return tuple(_taken(part, rows, f"{name}/_index_{i}", recovery) for i, part in parts)
    rows = rows.clip(max=len(values) - 1)
    if isinstance(values, list):  # of texts
        return [values[row] for row in rows]
    if name not in recovery.extras:
        return values[rows]
    return like(recovery.extras[name][: len(rows)], values[rows])
