"""Open a Stable-Baselines3 policy: a model's zip, `policy.save`, or `imitation`'s `save_policy`."""

import base64
import inspect
import io
import json
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

from gaingym.errors import GaingymError, InputError, MissingDependencyError, missing_extra
from gaingym.policies.forms import Range
from gaingym.policies.sb3.layout import KEYS, layout_of, parts, wrong_width
from gaingym.policies.sb3.padding import choose_padding
from gaingym.policies.sb3.policy import SB3Policy, Wrappers
from gaingym.policies.sb3.safe_pickle import attributes, read_pickle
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


def open_policy(
    path: Path,
    span: Range,
    width: int | None,
    vec_normalize: str | Path | None,
    padding: str | None,
) -> SB3Policy:
    """The policy in a file that the user named. Its pickles are run.

    Args:
        span: the commands that its actions stand for.
        width: of our observations. If None, it reads a single one, of any width.
        vec_normalize: its statistics, `OFF`, or None to look for them beside it.
        padding: that of its stack of frames, or None to tell from the file.
    """
    network, data = _read(path)
    _check_network(path, network)
    if data is None and vec_normalize is None:
        # `imitation` normalises inside the policy, so statistics beside it are another model's.
        vec_normalize = OFF
    space, joints = network.observation_space, network.action_space.shape[0]
    layout = layout_of(path, space, joints, width)
    traces = Traces(space, layout, joints, data or {})
    if traces.stacked_last and traces.inner_shapes != layout.one_frame.shapes:
        raise wrong_width(path, traces.inner_shapes or {}, layout.width)
    bounds, action_notes = _action_bounds(path, network.action_space)
    statistics, notes = choose_statistics(path, traces, vec_normalize)
    changed = any((box.high != mujoco.mjMAXVAL).any() for box in parts(space).values())
    if traces.steps and changed and vec_normalize is None:
        raise InputError(
            f"{path} was trained on another observation space than gaingym's, as under "
            "NormalizeObservation, and does not hold what that wrapper did. Give a module:function "
            f"that does the same. If no wrapper changed the values, give --vec-normalize {OFF} or "
            "name its statistics."
        )
    statistics = None if statistics is None else traces.aligned(statistics)
    padding, stack_notes = choose_padding(path, traces, statistics, padding)
    wrappers = Wrappers(layout, padding, statistics, bounds)
    return SB3Policy(path, network, wrappers, span, notes + stack_notes + action_notes)


def _read(path: Path) -> tuple[Any, dict[str, Any] | None]:
    """The network in either kind of file, and what is known of its model."""
    try:
        import stable_baselines3
    except ModuleNotFoundError:
        raise missing_extra(f"{path} needs Stable-Baselines3", "rl") from None
    try:
        with zipfile.ZipFile(path) as archive:
            zipped = is_model_zip(archive.namelist())
        return _read_model(path) if zipped else _read_torch_file(path)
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
    import torch
    from stable_baselines3.common.policies import ActorCriticPolicy

    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        content = io.BytesIO(archive.read("policy.pth"))
    weights = torch.load(content, map_location="cpu", weights_only=True)
    # Only what is needed, as schedules do not cross versions. Stable-Baselines3's own reader skips
    # what it cannot unpickle, and would then build a network with the default activation.
    for key in (*_SPACES, "policy_class", "policy_kwargs", "_last_obs", "_last_original_obs"):
        data[key] = _unpickled(data.get(key))
    episodes = data.pop("ep_info_buffer", None)
    with suppress(Exception):  # it is only a hint, and may hold the user's own classes
        data["ep_info_buffer"] = _unpickled(episodes)
    kind, arguments = data["policy_class"], dict(data.get("policy_kwargs") or {})
    if issubclass(kind, ActorCriticPolicy):
        arguments["use_sde"] = data.get("use_sde", False)
    # ARS trains without gradients, so its policy alone takes no schedule.
    takes = inspect.signature(kind).parameters
    schedule = [] if "with_bias" in takes and "lr_schedule" not in takes else [lambda _: 0.0]
    policy = kind(*(data[name] for name in _SPACES), *schedule, **arguments)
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


def _action_bounds(path: Path, space: Box) -> tuple[Range, tuple[str, ...]]:
    """The policy's own actions that mean -1 and 1, each (n,), and a note unless they are those."""
    low, high, ones = space.low.astype(float), space.high.astype(float), np.ones(space.shape)
    if (low == -1).all() and (high == 1).all():
        return (low, high), ()
    if (low <= -_UNBOUNDED).all() and (high >= _UNBOUNDED).all():
        return (-ones, ones), ("Its actions have no bounds, so they are clipped to [-1, 1].",)
    if (np.abs([low, high]) >= _UNBOUNDED).any() or (low >= high).any():
        raise InputError(
            f"{path} acts in {space}, which has no range to map to the commands. Wrap it in a "
            "function, and give module:function."
        )
    note = f"Its actions are mapped from its own {space} to the whole action range."
    return (low, high), (note,)
