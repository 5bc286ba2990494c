"""Open a policy trained anywhere: our file, a Stable-Baselines3 zip, or `module:function`."""

import json
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array, finite
from gaingym.envs.core import Core
from gaingym.errors import InputError, missing_extra
from gaingym.learning.policy import TrainedPolicy
from gaingym.learning.registry import import_named

ZIP_NOTE, ZIP_NOTE_VERSION = "gaingym.json", 1
"""The member in which a zip that gaingym exported keeps its action range and settings."""


def _path(source: str | Path) -> Path | None:
    """The policy's file, or None if `source` names a function."""
    for path in (Path(source), Path(f"{source}.zip")):
        if path.is_file():
            return path
    if ":" in str(source):
        return None
    raise InputError(f"There is no policy file at {source}, and it is not a module:function.")


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a gaingym policy nor a Stable-Baselines3 zip.")
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def _zip_note(path: Path) -> dict[str, Any]:
    if ZIP_NOTE not in _members(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        note = json.loads(archive.read(ZIP_NOTE))
    if note.get("version") != ZIP_NOTE_VERSION:
        raise InputError(f"{path} has format version {note.get('version')}. Upgrade gaingym.")
    return note


def remembered_settings(source: str | Path) -> dict[str, Any]:
    """The settings that a policy was trained under; empty unless gaingym saved it."""
    if (path := _path(source)) is None:
        return {}
    if "policy.pth" in _members(path):
        return _zip_note(path).get("settings", {})
    return dict(TrainedPolicy.load(path).settings)


def load_policy(
    source: str | Path, core: Core | None = None, vec_normalize: str | Path | None = None
) -> TrainedPolicy:
    """A policy that gives physical commands.

    Args:
        source: a file that gaingym saved, a Stable-Baselines3 zip, or `module:function` for a
            function from one observation (d,) to one action (n,) in [-1, 1]. A zip and its
            statistics are pickles, so open only those you trust.
        core: gives its action range to a policy that does not remember one.
        vec_normalize: the zip's `VecNormalize` statistics, if they do not lie beside it.
    """
    note: dict[str, Any] = {}
    if (path := _path(source)) is None:
        act = _row_by_row(import_named(str(source)), str(source))
    elif "policy.pth" in _members(path):
        note, act = _zip_note(path), _stable_baselines(path, vec_normalize)
    else:
        return TrainedPolicy.load(path)
    if note:
        low, high = np.array(note["low"]), np.array(note["high"])
    elif core is not None:
        low, high = core.to_command(np.array([[-1.0], [1.0]]))
    else:
        raise InputError(f"{source} does not remember its action range. Pass `core`.")

    def command(obs: Array) -> Array:
        actions = finite(f"The action of {source}", act(obs))
        if actions.shape[-1] != len(low):
            raise InputError(
                f"{source} gives actions of shape {actions.shape[1:]}, for {len(low)} joints."
            )
        return low + (actions + 1) / 2 * (high - low)

    return TrainedPolicy(command, low, high, note.get("settings", {}))


def _row_by_row(function: Callable[[Array], Any], name: str) -> Callable[[Array], Any]:
    def act(obs: Array) -> Any:
        try:
            return [np.atleast_1d(function(row)) for row in obs]
        except Exception as error:  # the user's function may raise anything
            raise InputError(f"{name} raised {type(error).__name__}: {error}") from error

    return act


def _stable_baselines(path: Path, statistics: str | Path | None) -> Callable[[Array], Array]:
    try:
        from stable_baselines3.common.policies import ActorCriticPolicy
        from stable_baselines3.common.save_util import load_from_zip_file
    except ModuleNotFoundError:
        raise missing_extra(f"{path} needs Stable-Baselines3", "rl") from None
    # Schedules serve only training, and their pickles do not cross versions.
    unused = dict.fromkeys(("lr_schedule", "clip_range", "learning_rate"), 0.0)
    data, weights, _ = load_from_zip_file(path, custom_objects=unused, device="cpu")
    if not data or "policy_class" not in data:
        raise InputError(f"{path} holds no policy that this Stable-Baselines3 can rebuild.")
    kind, extra = data["policy_class"], dict(data.get("policy_kwargs") or {})
    if "Recurrent" in kind.__name__:
        raise InputError(f"{path} is a recurrent policy. gaingym measures policies without memory.")
    if issubclass(kind, ActorCriticPolicy):
        extra["use_sde"] = data.get("use_sde", False)
    policy = kind(data["observation_space"], data["action_space"], lambda _: 0.0, **extra)
    policy.load_state_dict(weights["policy"])
    # Stable-Baselines3 keeps a raw observation only when it trains through VecNormalize.
    if statistics is None and data.get("_last_original_obs") is not None:
        statistics = _statistics_beside(path)
    scaler = None if statistics is None else _read_statistics(Path(statistics))

    def act(obs: Array) -> Array:
        if obs.shape[1:] != policy.observation_space.shape:
            raise InputError(
                f"{path} reads observations of shape {policy.observation_space.shape}, and this "
                f"task and arm give {obs.shape[1:]}."
            )
        return policy.predict(scaler.normalize_obs(obs) if scaler else obs, deterministic=True)[0]

    return act


def _statistics_beside(path: Path) -> Path:
    near = sorted([*path.parent.glob("*.pkl"), *path.parent.glob("*/vecnormalize.pkl")])
    named = [file for file in near if "norm" in file.name.lower() or file.stem == path.stem]
    own = [file for file in named if path.stem in str(file.relative_to(path.parent))]
    if len(own or named) != 1:
        found = f"{len(own or named)} such files lie beside it"
        raise InputError(
            f"{path} was trained through VecNormalize and needs its statistics, but {found}. "
            "Name the file with --vec-normalize."
        )
    return (own or named)[0]


def _read_statistics(path: Path) -> Any:
    try:
        scaler = pickle.loads(path.read_bytes())
    except (pickle.UnpicklingError, EOFError, ImportError, AttributeError) as error:
        raise InputError(f"Cannot read VecNormalize statistics from {path}: {error}") from None
    if not hasattr(type(scaler), "normalize_obs"):
        raise InputError(f"{path} does not hold VecNormalize statistics.")
    return scaler
