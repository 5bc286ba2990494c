"""Open a Stable-Baselines3 policy: a model's zip, `policy.save`, or `imitation`'s `save_policy`."""

import base64
import io
import json
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box

from gaingym.checks import Array
from gaingym.errors import GaingymError, InputError, missing_extra
from gaingym.policies.sb3.safe_pickle import attributes, read_pickle
from gaingym.policies.sb3.statistics import Statistics
from gaingym.policies.sb3.statistics_match import OFF, Traces, choose_statistics

_SPACES = ("observation_space", "action_space")
_UNBOUNDED = 1e6
"""An action bound this large stands for infinity, which Stable-Baselines3 does not accept."""


def is_model_zip(members: list[str]) -> bool:
    """Whether an archive with these members is what a model's `save` writes."""
    return "policy.pth" in members


def torch_pickle(members: list[str]) -> str | None:
    """The member that holds the pickle, if `torch.save` wrote the archive."""
    return next((name for name in members if name.endswith("/data.pkl")), None)


def space_attributes(path: Path) -> list[dict[str, Any]]:
    """The plain attributes of a policy's two spaces. Nothing in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive:
            if member := torch_pickle(archive.namelist()):
                saved = attributes(read_pickle(io.BytesIO(archive.read(member))))
                saved = attributes(saved.get("data", saved))
            else:
                # Beside each pickled object, a zip lists its attributes as JSON.
                saved = json.loads(archive.read("data"))
            return [attributes(saved.get(name)) for name in _SPACES]
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None


@dataclass(frozen=True)
class SB3Policy:
    """Raw observations (N, d) to deterministic actions (N, n) in [-1, 1].

    Attributes:
        low, high: the policy's own actions that mean -1 and 1, (n,).
        notes: what the user should be told of how the file was read.
    """

    path: Path
    policy: Any
    statistics: Statistics | None
    low: Array
    high: Array
    notes: tuple[str, ...]

    def __call__(self, obs: Array) -> Array:
        _check_width(self.path, self.policy.observation_space, obs.shape[1])
        if self.statistics is not None:
            obs = self.statistics.normalise(obs)
        try:
            actions = self.policy.predict(obs, deterministic=True)[0]
        except Exception as error:  # the policy may hold the user's own classes
            raise InputError(f"{self.path} raised {type(error).__name__}: {error}") from error
        return (actions - (self.high + self.low) / 2) / ((self.high - self.low) / 2)


def open_policy(path: Path, vec_normalize: str | Path | None, width: int | None) -> SB3Policy:
    """The policy in a file that the user named. Its pickles are run.

    Args:
        vec_normalize: its statistics, `OFF`, or None to look for them beside it.
        width: of the observations that it will get, if known.
    """
    try:
        import stable_baselines3  # noqa: F401
    except ModuleNotFoundError:
        raise missing_extra(f"{path} needs Stable-Baselines3", "rl") from None
    try:
        with zipfile.ZipFile(path) as archive:
            zipped = is_model_zip(archive.namelist())
        policy, data = _read_model(path) if zipped else _read_torch_file(path)
    except GaingymError:
        raise
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] == "imitation":
            raise missing_extra(f"{path} needs the imitation library", "baselines") from None
        raise InputError(f"{path} needs the module {error.name}, which is not found.") from None
    except Exception as error:  # a pickle may raise anything
        raise InputError(
            f"Cannot rebuild the policy in {path}: {type(error).__name__}: {error}"
        ) from None
    if width is not None:
        _check_width(path, policy.observation_space, width)
    if data is None and vec_normalize is None:
        # `imitation` normalises inside the policy, so statistics beside it are another model's.
        vec_normalize = OFF
    low, high, action_notes = _action_bounds(path, policy.action_space)
    traces = Traces(policy.observation_space, len(low), data or {})
    statistics, notes = choose_statistics(path, traces, vec_normalize)
    changed = traces.steps and (policy.observation_space.high != mujoco.mjMAXVAL).any()
    if changed and vec_normalize is None:
        raise InputError(
            f"{path} was trained on another observation space than gaingym's, as under "
            "NormalizeObservation, and does not hold what that wrapper did. Give a module:function "
            f"that does the same. If no wrapper changed the values, give --vec-normalize {OFF} or "
            "name its statistics."
        )
    return SB3Policy(path, policy, statistics, low, high, notes + action_notes)


def _read_model(path: Path) -> tuple[Any, dict[str, Any]]:
    """A zip's policy, and the attributes of its model."""
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy

    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        content = io.BytesIO(archive.read("policy.pth"))
    weights = torch.load(content, map_location="cpu", weights_only=True)
    _refuse_recurrent(path, weights)
    # Only what is needed, as schedules do not cross versions. Stable-Baselines3's own reader skips
    # what it cannot unpickle, and would then build a network with the default activation.
    for key in (*_SPACES, "policy_class", "policy_kwargs", "_last_obs", "_last_original_obs"):
        if isinstance(data.get(key), dict) and ":serialized:" in data[key]:
            data[key] = pickle.loads(base64.b64decode(data[key][":serialized:"]))
    spaces = [data[name] for name in _SPACES]
    _check_spaces(path, *spaces)
    kind, arguments = data["policy_class"], dict(data.get("policy_kwargs") or {})
    if issubclass(kind, ActorCriticPolicy):
        arguments["use_sde"] = data.get("use_sde", False)
    policy = kind(*spaces, lambda _: 0.0, **arguments)
    policy.load_state_dict(weights)
    return policy, data


def _read_torch_file(path: Path) -> tuple[Any, dict[str, Any] | None]:
    """The policy, and no attributes of a model: None for a whole object, as `imitation` saves."""
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
    from stable_baselines3.sac.policies import SACPolicy
    from stable_baselines3.td3.policies import TD3Policy

    saved = torch.load(path, map_location="cpu", weights_only=False)
    if isinstance(saved, BasePolicy):
        _refuse_recurrent(path, saved.state_dict())
        _check_spaces(path, saved.observation_space, saved.action_space)
        return saved, None
    if not isinstance(saved, dict) or saved.keys() != {"state_dict", "data"}:
        raise InputError(
            f"{path} is a torch file, but holds no Stable-Baselines3 policy. Wrap other networks "
            "in a function, and give module:function."
        )
    arguments, weights = saved["data"], saved["state_dict"]
    _refuse_recurrent(path, weights)
    _check_spaces(path, *(arguments[name] for name in _SPACES))
    # `policy.save` does not record the class, but each takes arguments that the others do not.
    policy: Any
    if "ortho_init" in arguments:
        # Nor whether actor and critic share their features. Apart, either kind loads as it was.
        policy = ActorCriticPolicy(**arguments | {"share_features_extractor": False})
    elif "n_critics" in arguments:
        policy = (SACPolicy if "use_sde" in arguments else TD3Policy)(**arguments)
    else:
        raise InputError(f"{path} holds a part of a policy. Save the model, or its whole policy.")
    policy.load_state_dict(weights)
    return policy, {}


def _refuse_recurrent(path: Path, weights: Mapping[str, Any]) -> None:
    # torch's LSTM, GRU and RNN all call their recurrent weights so.
    if any("weight_hh" in name for name in weights):
        raise InputError(f"{path} is a recurrent policy. gaingym measures policies without memory.")


def _check_spaces(path: Path, observations: Any, actions: Any) -> None:
    if not isinstance(observations, Box):
        raise InputError(
            f"{path} reads a {type(observations).__name__} observation, and gaingym gives one "
            "vector. Wrap it in a function, and give module:function."
        )
    if not isinstance(actions, Box) or len(actions.shape) != 1:
        raise InputError(
            f"{path} acts in {actions}, and gaingym takes one continuous action a joint. Wrap it "
            "in a function, and give module:function."
        )


def _check_width(path: Path, space: Box, width: int) -> None:
    if space.shape == (width,):
        return
    frames, rest = divmod(int(np.prod(space.shape)), width)
    hint = "Give the task, the arm and the settings that it was trained in."
    if frames > 1 and not rest:
        hint = f"It may stack {frames} frames, and gaingym measures policies without memory."
    raise InputError(
        f"{path} reads observations of shape {space.shape}, and this task and arm give "
        f"{(width,)}. {hint}"
    )


def _action_bounds(path: Path, space: Box) -> tuple[Array, Array, tuple[str, ...]]:
    """The policy's own actions that mean -1 and 1, each (n,), and a note unless they are those."""
    low, high, ones = space.low.astype(float), space.high.astype(float), np.ones(space.shape)
    if (low == -1).all() and (high == 1).all():
        return low, high, ()
    if (low <= -_UNBOUNDED).all() and (high >= _UNBOUNDED).all():
        return -ones, ones, ("Its actions have no bounds, so they are clipped to [-1, 1].",)
    if (np.abs([low, high]) >= _UNBOUNDED).any() or (low >= high).any():
        raise InputError(
            f"{path} acts in {space}, which has no range to map to the commands. Wrap it in a "
            "function, and give module:function."
        )
    return low, high, (f"Its actions are mapped from its own {space} to the whole action range.",)
