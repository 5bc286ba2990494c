"""Open a Stable-Baselines3 policy: a model's zip, `policy.save`, or `imitation`'s `save_policy`."""

import base64
import inspect
import io
import json
import math
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

from gaingym.errors import GaingymError, InputError, MissingDependencyError, missing_extra
from gaingym.files import check_version
from gaingym.policies.sb3.layout import KEYS, parts

ZIP_NOTE, ZIP_NOTE_VERSION = "gaingym.json", 1
"""The member in which a zip that gaingym exported keeps its action range and settings."""
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class SavedPolicy:
    """The contents of a policy's file.

    Attributes:
        model: the attributes of the algorithm in a zip. Empty for the file of `policy.save`, and
            None for a file of `imitation` or a zip that gaingym exported.
        metadata: what gaingym recorded of the training environment, if anything: `settings`, the
            action range `low` and `high`, the observation's `width`, and `native_batch`.
        exported: whether gaingym wrote the file.
    """

    path: Path
    network: Any
    model: dict[str, Any] | None
    metadata: dict[str, Any]
    exported: bool


def read_saved(path: Path, any_keys: bool = False) -> SavedPolicy:
    """Read a file that the user named. Its pickles are run, unless gaingym exported it.

    With `any_keys`, a dict observation need not be gaingym's.
    """
    members, note = _list_archive(path)
    with _readable_errors(path):
        if note:
            network, model = _read_exported(path), None
        elif "policy.pth" in members:
            network, model = _read_model(path)
        else:
            network, model = _read_torch_file(path)
    _check_network(path, network, any_keys)
    if note:
        metadata = note | {"width": network.observation_space.shape[0]}
    elif model and _trained_twice(model):
        metadata = {}  # the spaces are those of its first environment, which may not be its last
    else:
        metadata = _metadata_on_spaces(network)
    check_version(path, metadata.get("version", ZIP_NOTE_VERSION), ZIP_NOTE_VERSION)
    return SavedPolicy(path, network, model, metadata, exported=bool(note))


def _list_archive(path: Path) -> tuple[list[str], dict[str, Any]]:
    """The names of the members, and the content of `ZIP_NOTE`. A torch file is a zip too."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            note = json.loads(archive.read(ZIP_NOTE)) if ZIP_NOTE in members else {}
    except (ValueError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is not a Stable-Baselines3 or `imitation` policy, or is damaged."
        ) from None
    return members, note


def _metadata_on_spaces(network: Any) -> dict[str, Any]:
    """Our environments store their settings on both spaces, as a wrapper may replace either."""
    for space in (network.action_space, network.observation_space):
        if hasattr(space, "gaingym"):
            return json.loads(space.gaingym)
        if hasattr(space, "gaingym_control_hz"):  # all that 0.2.0 wrote
            return {
                "settings": {"control_hz": space.gaingym_control_hz, "delay": space.gaingym_delay}
            }
    return {}


def _trained_twice(model: dict[str, Any]) -> bool:
    """Whether the model was trained before its last `learn`, perhaps in another environment."""
    if model.get("_num_timesteps_at_start", 0) > 0:
        return True
    # `learn` may reset the count of steps, but never the count of updates.
    steps = model.get("num_timesteps", 0)
    period = model["train_freq"].frequency if model.get("train_freq") else model.get("n_steps", 1)
    rounds = math.ceil(steps / model.get("n_envs", 1) / period)
    updates_per_round = model.get("n_epochs") or model.get("gradient_steps", 1)
    # A negative `gradient_steps` means one update per environment step.
    max_updates = rounds * updates_per_round if updates_per_round > 0 else steps
    return model.get("_n_updates", 0) > max_updates


def _read_exported(path: Path) -> Any:
    """The network in a zip that gaingym exported, rebuilt from its weights alone."""
    from stable_baselines3.common.policies import ActorCriticPolicy

    weights = _weights(path)

    def layer_sizes(net: str) -> list[int]:
        return [len(bias) for key, bias in weights.items() if f".{net}." in key and "bias" in key]

    sizes = {"pi": layer_sizes("policy_net"), "vf": layer_sizes("value_net")}
    width = weights["mlp_extractor.value_net.0.weight"].shape[1]
    observations = Box(-mujoco.mjMAXVAL, mujoco.mjMAXVAL, (width,), np.float64)
    actions = Box(-1.0, 1.0, tuple(weights["action_net.bias"].shape))
    network = ActorCriticPolicy(observations, actions, lambda _: 0.0, net_arch=sizes)
    network.load_state_dict(weights)
    return network


def _weights(path: Path) -> dict[str, Any]:
    import torch

    with zipfile.ZipFile(path) as archive:
        content = io.BytesIO(archive.read("policy.pth"))
    return torch.load(content, map_location="cpu", weights_only=True)


@contextmanager
def _readable_errors(path: Path) -> Iterator[None]:
    """Turn any failure to rebuild a policy into an error that names the file or the package."""
    try:
        import stable_baselines3
    except ModuleNotFoundError:
        raise missing_extra(f"{path} needs Stable-Baselines3", "rl") from None
    try:
        yield
    except GaingymError:
        raise
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package == "imitation":
            raise missing_extra(f"{path} needs the imitation library", "baselines") from None
        if package == "sb3_contrib":
            # Any other release would replace the Stable-Baselines3 that is installed.
            release = ".".join(stable_baselines3.__version__.split(".")[:2])
            raise MissingDependencyError(
                f"{path} needs sb3-contrib, which is not installed. Run: "
                f"pip install 'sb3-contrib=={release}.*'"
            ) from None
        raise InputError(f"{path} needs the module {error.name}, which is not found.") from None
    except Exception as error:  # a pickle may raise anything
        raise InputError(
            f"Cannot rebuild the policy in {path}: {type(error).__name__}: {error}"
        ) from None


def _unpickled(value: Any) -> Any:
    if isinstance(value, dict) and ":serialized:" in value:
        return pickle.loads(base64.b64decode(value[":serialized:"]))
    return value


def _read_model(path: Path) -> tuple[Any, dict[str, Any]]:
    """A zip's policy, and the attributes of its model."""
    from stable_baselines3.common.policies import ActorCriticPolicy

    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    # Unpickle only what is needed: schedules are not portable across versions. Stable-Baselines3's
    # reader skips what it cannot unpickle, and would then silently use the default activation.
    needed = ("policy_class", "policy_kwargs", "train_freq", "_last_obs", "_last_original_obs")
    for key in (*_SPACES, *needed):
        data[key] = _unpickled(data.get(key))
    policy_class, arguments = data["policy_class"], dict(data.get("policy_kwargs") or {})
    if issubclass(policy_class, ActorCriticPolicy):
        arguments["use_sde"] = data.get("use_sde", False)
    spaces = [data[name] for name in _SPACES]
    parameters = inspect.signature(policy_class).parameters
    if "with_bias" in parameters and "lr_schedule" not in parameters:  # ARS uses no gradients
        policy = policy_class(*spaces, **arguments)
    else:
        policy = policy_class(*spaces, lambda _: 0.0, **arguments)
    policy.load_state_dict(_weights(path))
    return policy, data


def _read_torch_file(path: Path) -> tuple[Any, dict[str, Any] | None]:
    """The policy in a file of `imitation` or of `policy.save`, and its `SavedPolicy.model`."""
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
    from stable_baselines3.sac.policies import SACPolicy
    from stable_baselines3.td3.policies import TD3Policy

    saved = torch.load(path, map_location="cpu", weights_only=False)
    if isinstance(saved, BasePolicy):
        return saved, None
    if not isinstance(saved, dict) or saved.keys() != {"state_dict", "data"}:
        raise InputError(
            f"{path} is a torch file, but holds no Stable-Baselines3 policy. Wrap other networks "
            "in a function, and give module:function."
        )
    arguments, weights = saved["data"], saved["state_dict"]
    if "lstm_actor.weight_hh_l0" in weights:
        raise InputError(
            f"{path} lacks the settings of its LSTM, which policy.save leaves out. Save the model."
        )
    # `policy.save` does not record the class, but each takes arguments that the others do not.
    policy: Any
    if "ortho_init" in arguments:
        # Nor does it record whether actor and critic share features. Separate ones load either.
        policy = ActorCriticPolicy(**arguments | {"share_features_extractor": False})
    elif "n_quantiles" in arguments and "n_critics" in arguments:
        from sb3_contrib.tqc.policies import TQCPolicy

        policy = TQCPolicy(**arguments)
    elif "n_critics" in arguments:
        policy = (SACPolicy if "use_sde" in arguments else TD3Policy)(**arguments)
    else:
        raise InputError(f"{path} holds a part of a policy. Save the model, or its whole policy.")
    policy.load_state_dict(weights)
    return policy, {}


def _check_network(path: Path, network: Any, any_keys: bool) -> None:
    """Refuse a network whose memory, observations or actions gaingym does not support."""
    # torch's LSTM, GRU and RNN all name their recurrent weights `weight_hh`.
    recurrent = [name for name in network.state_dict() if "weight_hh" in name]
    if hasattr(network, "lstm_hidden_state_shape"):
        recurrent = [n for n in recurrent if not n.startswith(("lstm_actor.", "lstm_critic."))]
    if recurrent:
        raise InputError(
            f"{path} has a recurrent layer that is not RecurrentPPO's, so gaingym cannot reset its "
            "memory. Wrap it in a class with reset(), and give module:Class."
        )
    space, actions = network.observation_space, network.action_space
    boxes = parts(space)
    other_keys = isinstance(space, Dict) and tuple(boxes) != KEYS and not any_keys
    if other_keys or not all(isinstance(box, Box) for box in boxes.values()):
        raise InputError(
            f"{path} reads a {type(space).__name__} observation that is neither gaingym's vector "
            f"nor its dict of {' and '.join(KEYS)}. Wrap it in a function, and give "
            "module:function."
        )
    if not isinstance(actions, Box) or len(actions.shape) != 1:
        raise InputError(
            f"{path} acts in {actions}, and gaingym takes one continuous action per joint. Wrap "
            "it in a function, and give module:function."
        )
