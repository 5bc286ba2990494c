"""Open a policy whose outputs are an outside environment's own actions."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.importing import import_named
from gaingym.policies import forms
from gaingym.policies.actor import Actor
from gaingym.policies.loaders import lerobot, npz, python_object, sb3
from gaingym.policies.loading import read_spec, unbounded
from gaingym.policies.sb3.files import read_saved
from gaingym.policies.sb3.layout import Layout, describe, parts
from gaingym.policies.sb3.training import Training, choose_statistics


class _Typed:
    """Notes the `dtype` of a policy's actions, since an environment computes in that precision."""

    dtype: Any = float

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self.__qualname__ = forms.name_of(forms.as_written(policy))
        self.start = policy.start
        if hasattr(policy, "observe"):
            self.observe = policy.observe

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        result = self._policy.act(obs, memory)
        if isinstance(result, tuple):  # the actor refuses anything else
            is_single = "float32" in str(getattr(result[0], "dtype", ""))
            self.dtype = np.float32 if is_single else float
        return result


def open_policy(
    source: str, env: gymnasium.Env, vec_normalize: Any
) -> tuple[Actor, Mapping[str, Any], list[str]]:
    """The policy, the executor's settings that its files declare, and notes for the user."""
    size, declared = np.prod(env.action_space.shape or ()).item(), {}
    notes: list[str] = []
    policy: Any
    if npz.recognises(source):
        raise InputError(f"{source} was trained on a gaingym task. Leave out --env.")
    if sb3.recognises(source) and not lerobot.recognises(source):
        policy, notes = _stable_baselines(source, env, vec_normalize)
    elif vec_normalize is not None:
        raise InputError(f"{source} is not of Stable-Baselines3. Leave out --vec-normalize.")
    elif python_object.recognises(source):
        policy = forms.adapt(import_named(source), None, named=True)
    else:
        spec = read_spec(source)
        policy = spec.load(unbounded(spec.command_size or size), None).model
        declared = {k: v for k, v in spec.settings.items() if k in ("execute", "ensemble")}
    typed: Any = _Typed(policy)
    return Actor(typed, size), declared, notes


def _stable_baselines(source: str, env: gymnasium.Env, vec_normalize: Any) -> tuple[Any, list[str]]:
    saved = read_saved(sb3.find_file(source), any_keys=True)
    network = saved.network
    reads, given = (
        {key: box.shape for key, box in parts(space).items()}
        for space in (network.observation_space, env.observation_space)
    )
    # Stable-Baselines3 moves an image's channels to the front by itself.
    sizes = [{key: sorted(shape) for key, shape in shapes.items()} for shapes in (reads, given)]
    if sizes[0] != sizes[1] or network.action_space != env.action_space:
        raise InputError(
            f"{source} reads {describe(reads)} and acts in {network.action_space}. This "
            f"environment gives {describe(given)} and takes {env.action_space}. If the policy was "
            "trained through wrappers, give a module:Class that applies them."
        )
    layout = Layout(reads, frames=1)
    if saved.model is None and vec_normalize is None:  # `imitation` normalises inside the policy
        return forms.Predictor(network, None), []
    training = Training(network.observation_space, layout, saved.model or {})
    statistics, notes = choose_statistics(saved.path, training, vec_normalize)
    if statistics is None:
        return forms.Predictor(network, None), notes
    if reads != given:
        raise InputError(
            f"{source} reads normalised images. Give a module:Class that prepares them."
        )

    def normalised(obs: Any) -> Any:
        return layout.join(statistics.normalise(layout.split(obs)))

    return forms.Predictor(network, None, normalised), notes
