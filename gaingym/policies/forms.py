"""The `Policy` protocol, and an adapter to it for each form of policy that users write."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from gaingym.checks import Array, choice, clip
from gaingym.errors import InputError, blamed, broken_contract

Range = tuple[Array, Array]
"""The commands (n,) that the actions −1 and 1 stand for."""
UNBOUNDED = 1e6
"""An action bound this large stands for infinity, which Stable-Baselines3 does not accept."""


class Policy(Protocol):
    """A policy whose memory is explicit, with one row for each of N episodes.

    Optional members:
        observe(obs, memory): returns the new memory on steps without a query, while an earlier
            action chunk is still running.
        reads_state: if True, the policy receives the true `State` in place of the observation.
        batched: if True, episodes run in parallel. Otherwise they run one at a time.
    """

    def start(self, n: int, rng: np.random.Generator) -> Any:
        """The initial memory of `n` episodes, or None for a policy without memory."""

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        """Physical commands (N, n) or chunks of them (N, H, n), and the new memory."""


def name_of(policy: Any) -> str:
    """The name of a user's function, class or object, for an error message."""
    return getattr(policy, "__qualname__", type(policy).__qualname__)


def first_part(obs: Any) -> Any:
    """The observation itself or, if it is a dict, its first array."""
    return first_part(next(iter(obs.values()))) if isinstance(obs, Mapping) else obs


def count(obs: Any) -> int:
    """The number of rows in a batch of observations, which may be a dict."""
    return len(first_part(obs))


def indexed(obs: Any, index: Any) -> Any:
    """`obs[index]`, applied to each array of a dict. The index None adds a batch axis."""
    if isinstance(obs, Mapping):
        return {key: indexed(part, index) for key, part in obs.items()}
    return np.asarray(obs)[index]


def _finite_array(name: str, output: Any, expected: str) -> Array:
    """A policy's output, which may be a tensor, as a non-empty array of finite numbers."""
    if output is None:
        raise broken_contract(name, expected, None)
    try:
        array = np.asarray(output.detach().cpu() if hasattr(output, "detach") else output)
        array = array if array.dtype == np.float32 else array.astype(float)
    except (TypeError, ValueError):
        raise broken_contract(name, expected, output) from None
    if array.size == 0 or np.count_nonzero(np.isfinite(array)) < array.size:
        raise broken_contract(name, expected, array)
    return array


def _chunk_of(name: str, output: Any) -> Array:
    """The output for one episode, checked, as a chunk (H, n)."""
    expected = "finite numbers of shape (joints,) or (chunk, joints)"
    array = _finite_array(name, output, expected)
    if array.ndim > 2:
        raise broken_contract(name, expected, array)
    return array if array.ndim == 2 else array.reshape(1, -1)


def chunks_of(name: str, output: Any, rows: int, n: int) -> Array:
    """The output for a batch, checked, as chunks (rows, H, n)."""
    expected = f"finite numbers of shape ({rows}, {n}) or ({rows}, chunk, {n})"
    array = _finite_array(name, output, expected)
    if array.ndim not in (2, 3) or array.shape[0] != rows or array.shape[-1] != n:
        raise broken_contract(name, expected, array)
    return array.reshape(rows, -1, n).astype(float, copy=False)


def is_batched(policy: Any) -> bool:
    """Whether a policy declares that it takes many episodes at once, each independently."""
    return getattr(policy, "batched", False) is True


def to_commands(actions: Array, span: Range) -> Array:
    """Actions (..., n), clipped to [−1, 1], as the commands that they stand for."""
    low, high = span
    return (low + high) / 2 + (high - low) / 2 * clip(actions, -1.0, 1.0)


@dataclass(eq=False)
class Function:
    """Adapts a function of the observation. The function is not told when an episode begins.

    Attributes:
        span: the action range, or None if the function returns physical commands.
        single: whether the function takes one observation (d,) instead of a batch (N, d).
    """

    function: Callable[[Any], Any]
    span: Range | None = None
    single: bool = False

    @property
    def batched(self) -> bool:
        return is_batched(self.function)

    def start(self, n: int, rng: np.random.Generator) -> Any:
        return None

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        return self._call(self.function, name_of(self.function), obs), memory

    def _call(self, function: Any, name: str, obs: Any) -> Array:
        if hasattr(function, "state_dict"):
            function = partial(_call_module, function)
        with blamed(name):
            if self.single:
                chunks = [_chunk_of(name, function(indexed(obs, i))) for i in range(count(obs))]
                output = np.array(chunks)
            else:
                output = function(obs)
        if self.span is None:
            return output
        return to_commands(chunks_of(name, output, count(obs), len(self.span[0])), self.span)


def _call_module(module: Any, obs: Any) -> Any:
    """Call a torch module with a float32 tensor, unless it converts arrays itself."""
    import torch

    try:
        return module(obs)
    except (TypeError, AttributeError):
        device = next(module.parameters(), torch.empty(0)).device
        return module(torch.tensor(obs, dtype=torch.float32, device=device))


class Resettable(Function):
    """Adapts a callable object with `reset()`, or a class that is instantiated for each episode.

    The object holds its own memory. The memory here is `()`, not None, to declare that it has one.
    """

    _instance: Any = None

    def start(self, n: int, rng: np.random.Generator) -> tuple[()]:
        if inspect.isclass(self.function):
            self._instance = _instantiate(self.function)
        else:
            self._instance = self.function
            with blamed(f"{name_of(self.function)}.reset"):
                self._instance.reset()
        return ()

    def act(self, obs: Any, memory: tuple[()]) -> tuple[Array, tuple[()]]:
        return self._call(self._instance, f"{name_of(self.function)}.__call__", obs), memory


@dataclass(frozen=True)
class Predictor:
    """Adapts an object with Stable-Baselines3's `predict(obs, state, episode_start)`.

    The memory is the pair of `state` and `episode_start`.

    Attributes:
        span: the action range, or None to leave the actions as they are.
        normalise: applied to the observations, in place of the model's own `VecNormalize`.
    """

    policy: Any
    span: Range | None
    normalise: Callable[[Any], Any] | None = None

    @property
    def batched(self) -> bool:
        module = type(self.policy).__module__
        return module.startswith(("stable_baselines3.", "sb3_contrib.")) or is_batched(self.policy)

    def start(self, n: int, rng: np.random.Generator) -> tuple[None, Array] | None:
        if _has(self.policy, "reset"):
            self.policy.reset()
        # Stable-Baselines3's algorithms have no memory. RecurrentPPO is in sb3-contrib.
        if type(self.policy).__module__.startswith("stable_baselines3."):
            return None
        return None, np.ones(n, dtype=bool)

    def act(self, obs: Any, memory: tuple[Any, Array] | None) -> tuple[Array, Any]:
        name = f"{name_of(self.policy)}.predict"
        if memory is None:
            state, episode_start = None, np.zeros(count(obs), dtype=bool)
        else:
            state, episode_start = memory
        inputs = (self.normalise or self._normalised)(obs)
        result = self._predict(name, inputs, state, episode_start)
        if not isinstance(result, tuple) or len(result) != 2:
            raise broken_contract(name, "a pair (actions, state)", result)
        if memory is not None:
            memory = result[1], np.zeros_like(episode_start)
        if self.span is None:
            return result[0], memory
        actions = chunks_of(name, result[0], len(episode_start), len(self.span[0]))
        space = getattr(self.policy, "action_space", None)
        if space is not None and np.abs([space.low, space.high]).max() < UNBOUNDED:
            actions = (2 * actions - space.low - space.high) / (space.high - space.low)
        return to_commands(actions, self.span), memory

    def _normalised(self, obs: Any) -> Any:
        """A model's `predict` leaves normalisation to its training environment."""
        if not hasattr(self.policy, "get_vec_normalize_env"):
            return obs
        normaliser = self.policy.get_vec_normalize_env()
        return obs if normaliser is None else normaliser.normalize_obs(obs)

    def _predict(self, name: str, *arguments: Any) -> Any:
        """Call `predict` with as many of the positional arguments as it accepts."""
        parameters = inspect.signature(self.policy.predict).parameters
        options = {"deterministic": True} if "deterministic" in parameters else {}
        if "args" not in parameters:
            arguments = arguments[: len(parameters) - len(options)]
        with blamed(name):
            return self.policy.predict(*arguments, **options)


def as_written(policy: Policy) -> Any:
    """The user's function or object behind an adapter."""
    if isinstance(policy, Function):
        return policy.function
    if isinstance(policy, Predictor):
        return policy.policy
    return policy


def _instantiate(policy_class: type) -> Any:
    with blamed(f"{name_of(policy_class)}()"):
        return policy_class()


def _has(policy: Any, *methods: str) -> bool:
    return all(callable(getattr(policy, method, None)) for method in methods)


def has_sb3_predict(policy: Any) -> bool:
    # A scikit-learn wrapper may have a one-argument `predict` beside `__call__`.
    return _has(policy, "predict") and len(inspect.signature(policy.predict).parameters) > 1


def made(policy: Any) -> Any:
    """An instance in place of a class, unless each episode needs a new instance."""
    reusable = any(_has(policy, method) for method in ("reset", "act", "predict"))
    if inspect.isclass(policy) and reusable:
        return _instantiate(policy)
    return policy


def output_of(policy: Any, named: bool) -> str:
    """`actions` or `commands`: the `output` that a policy declares, or else that of its form.

    Args:
        named: whether the policy was given as `module:name`.
    """
    if _has(policy, "start", "act"):
        return "commands"
    if has_sb3_predict(policy):
        return "actions"
    declared = getattr(policy, "output", None)
    if isinstance(declared, str):
        return choice(f"output of {name_of(policy)}", declared, ("actions", "commands"))
    if inspect.isfunction(policy) and _has(policy, "reset") and not named:
        raise InputError(
            f"The output of {name_of(policy)} is ambiguous: a function returns commands, but a "
            "policy with reset() returns actions in [-1, 1]. Set its attribute `output` to "
            '"commands" or "actions".'
        )
    if named or inspect.isclass(policy) or _has(policy, "reset"):
        return "actions"
    return "commands"


def adapt(policy: Any, span: Range | None, named: bool = False) -> Policy:
    """Wrap a policy of any form as a `Policy`.

    Args:
        span: the action range, used if the policy returns actions. None leaves them as they are.
        named: whether the policy was given as `module:name`. Such a function takes one observation.
    """
    policy = made(policy)
    if _has(policy, "start", "act"):
        return policy
    if has_sb3_predict(policy):
        return Predictor(policy, span)
    if not callable(policy):
        raise InputError(
            f"{policy!r} is not a policy. A policy is a function, or has reset() and "
            "__call__(obs), or start(n, rng) and act(obs, memory), or "
            "predict(obs, state, episode_start)."
        )
    action_range = span if output_of(policy, named) == "actions" else None
    if inspect.isclass(policy) or _has(policy, "reset"):
        return Resettable(policy, action_range, single=not is_batched(policy))
    return Function(policy, action_range, single=named and not is_batched(policy))
