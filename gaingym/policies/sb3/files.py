"""Open a Stable-Baselines3 policy: a model's zip, `policy.save`, or `imitation`'s `save_policy`."""

import base64
import inspect
import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

from gaingym.errors import GaingymError, InputError, MissingDependencyError, missing_extra
from gaingym.policies.sb3.layout import KEYS, parts

_SPACES = ("observation_space", "action_space")


def read(path: Path) -> tuple[Any, dict[str, Any] | None]:
    """The network in either kind of file, and what is known of its model. Its pickles are run."""
    with _rebuilding(path):
        with zipfile.ZipFile(path) as archive:
            is_model = "policy.pth" in archive.namelist()
        network, model = _read_model(path) if is_model else _read_torch_file(path)
    _check_network(path, network)
    return network, model


def read_exported(path: Path) -> Any:
    """The network in a zip that gaingym exported, from its weights alone."""
    with _rebuilding(path):
        from stable_baselines3.common.policies import ActorCriticPolicy

        weights = _weights(path)
        sizes = {
            net: [len(w) for key, w in weights.items() if f".{part}." in key and "bias" in key]
            for net, part in (("pi", "policy_net"), ("vf", "value_net"))
        }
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
def _rebuilding(path: Path) -> Iterator[None]:
    """Put into words what goes wrong as a policy is rebuilt."""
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
    # Only what is needed, as schedules do not cross versions. Stable-Baselines3's own reader skips
    # what it cannot unpickle, and would then build a network with the default activation.
    needed = ("policy_class", "policy_kwargs", "train_freq", "_last_obs", "_last_original_obs")
    for key in (*_SPACES, *needed):
        data[key] = _unpickled(data.get(key))
    kind, arguments = data["policy_class"], dict(data.get("policy_kwargs") or {})
    if issubclass(kind, ActorCriticPolicy):
        arguments["use_sde"] = data.get("use_sde", False)
    # ARS trains without gradients, so its policy alone takes no schedule.
    takes = inspect.signature(kind).parameters
    schedule = [] if "with_bias" in takes and "lr_schedule" not in takes else [lambda _: 0.0]
    policy = kind(*(data[name] for name in _SPACES), *schedule, **arguments)
    policy.load_state_dict(_weights(path))
    return policy, data


def _read_torch_file(path: Path) -> tuple[Any, dict[str, Any] | None]:
    """The policy, and no attributes of a model: None for a whole object, as `imitation` saves."""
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
        # Nor whether actor and critic share their features. Apart, either kind loads as it was.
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


def _check_network(path: Path, network: Any) -> None:
    """Refuse one whose memory, observations or actions we cannot supply."""
    known = ("lstm_actor.", "lstm_critic.") if hasattr(network, "lstm_hidden_state_shape") else ()
    # torch's LSTM, GRU and RNN all call their recurrent weights so.
    if any("weight_hh" in name and not name.startswith(known) for name in network.state_dict()):
        raise InputError(
            f"{path} has a recurrent layer that is not RecurrentPPO's, so gaingym cannot reset its "
            "memory. Wrap it in a class with reset(), and give module:Class."
        )
    space, actions = network.observation_space, network.action_space
    boxes = parts(space)
    foreign = isinstance(space, Dict) and tuple(boxes) != KEYS
    if foreign or not all(isinstance(box, Box) for box in boxes.values()):
        raise InputError(
            f"{path} reads a {type(space).__name__} observation that is neither gaingym's vector "
            f"nor its dict of {' and '.join(KEYS)}. Wrap it in a function, and give "
            "module:function."
        )
    if not isinstance(actions, Box) or len(actions.shape) != 1:
        raise InputError(
            f"{path} acts in {actions}, and gaingym takes one continuous action a joint. Wrap it "
            "in a function, and give module:function."
        )
