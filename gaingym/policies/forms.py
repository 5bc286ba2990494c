"""The one protocol of a policy, and an adapter to it for each form that users write."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gaingym.checks import Array, choice
from gaingym.errors import InputError, blamed, broken_contract

Range = tuple[Array, Array]
"""The commands (n,) that the actions −1 and 1 stand for."""


class Policy(Protocol):
    """A policy whose memory is explicit, with one row for each of N episodes.

    It may also have `observe(obs, memory)`, which gives the new memory on steps when it is not
    asked, because a chunk is still running. A teacher that sets `reads_state` is shown the true
    `State` in place of the observation. Episodes run one at a time unless it sets `batched`.
    """

    def start(self, n: int, rng: np.random.Generator) -> Any:
        """The memory of `n` episodes that begin now; None if it keeps none."""

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        """Physical commands (N, n) or chunks of them (N, H, n), and the new memory."""


def name_of(policy: Any) -> str:
    """What to call a user's function, class or object in an error."""
    return getattr(policy, "__qualname__", type(policy).__qualname__)


def first_part(obs: Any) -> Any:
    """An observation, or the first array of one that is a dict."""
    return first_part(next(iter(obs.values()))) if isinstance(obs, Mapping) else obs


def count(obs: Any) -> int:
    """The rows of a batch of observations, which may be a dict."""
    return len(first_part(obs))


def indexed(obs: Any, index: Any) -> Any:
    """Part of a batch of observations or, for None, one observation as a batch."""
    if isinstance(obs, Mapping):
        return {key: indexed(part, index) for key, part in obs.items()}
    return np.asarray(obs)[index]


def numbers(name: str, answer: Any, wanted: str, fits: Callable[[tuple[int, ...]], bool]) -> Array:
    """A policy's answer as a finite array, whose shape `fits`."""
    try:
        array = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, float)
    except (TypeError, ValueError):
        raise broken_contract(name, wanted, answer) from None
    if answer is None or not (array.size and fits(array.shape) and np.isfinite(array).all()):
        raise broken_contract(name, wanted, answer if answer is None else array)
    return array


def _chunk(name: str, answer: Any) -> Array:
    """One episode's answer as (H, n)."""
    wanted = "finite numbers of shape (joints,) or (chunk, joints)"
    return np.atleast_2d(numbers(name, answer, wanted, lambda shape: len(shape) < 3))


def is_batched(policy: Any) -> bool:
    """Whether a policy declares that it answers many episodes at once, each as it would alone."""
    return getattr(policy, "batched", False) is True


def to_commands(actions: Array, span: Range) -> Array:
    """Actions (..., n), clipped to [−1, 1], as the commands that they stand for."""
    low, high = span
    return (low + high) / 2 + (high - low) / 2 * np.clip(actions, -1.0, 1.0)


@dataclass(eq=False)
class Function:
    """A function of the observation. It is not told when an episode begins.

    Attributes:
        span: what its actions mean, or None if it gives physical commands.
        single: whether it takes one observation (d,), and not a batch (N, d).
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
        with blamed(name):
            if self.single:
                answer: Any = [_chunk(name, function(indexed(obs, i))) for i in range(count(obs))]
                answer = np.stack(answer)
            else:
                answer = function(obs)
        if self.span is None:
            return answer
        return to_commands(chunks_of(name, answer, count(obs), len(self.span[0])), self.span)


class Resettable(Function):
    """An object with `reset()`, or a class without it, of which each episode gets a new one."""

    _running: Any = None

    def start(self, n: int, rng: np.random.Generator) -> tuple[()]:
        if inspect.isclass(self.function):
            self._running = _make(self.function)
        else:
            self._running = self.function
            with blamed(f"{name_of(self.function)}.reset"):
                self._running.reset()
        return ()

    def act(self, obs: Any, memory: tuple[()]) -> tuple[Array, tuple[()]]:
        return self._call(self._running, f"{name_of(self.function)}.__call__", obs), memory


@dataclass(frozen=True)
class Predictor:
    """Anything with Stable-Baselines3's `predict(obs, state, episode_start)`, giving actions."""

    policy: Any
    span: Range

    @property
    def batched(self) -> bool:
        library = type(self.policy).__module__.startswith(("stable_baselines3.", "sb3_contrib."))
        return library or is_batched(self.policy)

    def start(self, n: int, rng: np.random.Generator) -> tuple[None, Array] | None:
        if _has(self.policy, "reset"):
            self.policy.reset()
        # That library's own algorithms are all memoryless; its recurrent one is in sb3-contrib.
        if type(self.policy).__module__.startswith("stable_baselines3."):
            return None
        return None, np.ones(n, dtype=bool)

    def act(self, obs: Any, memory: tuple[Any, Array] | None) -> tuple[Array, Any]:
        name = f"{name_of(self.policy)}.predict"
        state, starts = memory or (None, np.zeros(count(obs), dtype=bool))
        # A model's `predict` leaves the scaling to its training environment.
        if (scaler := getattr(self.policy, "get_vec_normalize_env", lambda: None)()) is not None:
            obs = scaler.normalize_obs(obs)
        takes = inspect.signature(self.policy.predict).parameters
        options = {"deterministic": True} if "deterministic" in takes else {}
        with blamed(name):
            # One without memory may take the observations alone.
            passed = (obs, state, starts)[: 3 if "args" in takes else len(takes) - len(options)]
            result = self.policy.predict(*passed, **options)
        if not isinstance(result, tuple) or len(result) != 2:
            raise broken_contract(name, "a pair (actions, state)", result)
        actions = chunks_of(name, result[0], len(starts), len(self.span[0]))
        space = getattr(self.policy, "action_space", None)
        if space is not None and np.abs([space.low, space.high]).max() < 1e6:
            actions = (2 * actions - space.low - space.high) / (space.high - space.low)
        return to_commands(actions, self.span), memory and (result[1], np.zeros_like(starts))


def chunks_of(name: str, answer: Any, rows: int, n: int) -> Array:
    """A batch's answer, checked, as chunks (rows, H, n)."""
    wanted = f"finite numbers of shape ({rows}, {n}) or ({rows}, chunk, {n})"
    array = numbers(name, answer, wanted, lambda s: len(s) in (2, 3) and (s[0], s[-1]) == (rows, n))
    return array.reshape(rows, -1, n)


def as_written(policy: Policy) -> Any:
    """The user's own function or object behind an adapter."""
    if isinstance(policy, Function):
        return policy.function
    return policy.policy if isinstance(policy, Predictor) else policy


def _make(kind: type) -> Any:
    with blamed(f"{name_of(kind)}()"):
        return kind()


def _has(policy: Any, *methods: str) -> bool:
    return all(callable(getattr(policy, method, None)) for method in methods)


def _predicts(policy: Any) -> bool:
    # A scikit-learn wrapper may have a `predict` of its own kind beside `__call__`.
    return _has(policy, "predict") and len(inspect.signature(policy.predict).parameters) > 1


def made(policy: Any) -> Any:
    """An object in place of its class, unless each episode needs a new one."""
    lasts = any(_has(policy, method) for method in ("reset", "act", "predict"))
    return _make(policy) if inspect.isclass(policy) and lasts else policy


def output_of(policy: Any, named: bool) -> str:
    """`actions` or `commands`: what a policy declares as its `output`, or else what its form gives.

    `named` is whether it was given as `module:name`.
    """
    if _has(policy, "start", "act"):
        return "commands"
    if _predicts(policy):
        return "actions"
    if isinstance(declared := getattr(policy, "output", None), str):
        return choice(f"output of {name_of(policy)}", declared, ("actions", "commands"))
    if inspect.isfunction(policy) and _has(policy, "reset") and not named:
        raise InputError(
            f"{name_of(policy)} is a function, which gives commands, and has reset(), whose form "
            'gives actions in [-1, 1]. Say which: set its attribute `output` to "commands" or '
            '"actions".'
        )
    return "actions" if named or inspect.isclass(policy) or _has(policy, "reset") else "commands"


def adapt(policy: Any, span: Range, named: bool = False) -> Policy:
    """A policy in any form, as the protocol.

    Args:
        span: what its actions mean, if it gives actions.
        named: whether it was given as `module:name`. Such a function takes one observation.
    """
    policy = made(policy)
    if _has(policy, "start", "act"):
        return policy
    if _predicts(policy):
        return Predictor(policy, span)
    if not callable(policy):
        raise InputError(
            f"{policy!r} is not a policy. A policy is a function, or has reset() and "
            "__call__(obs), or start(n, rng) and act(obs, memory), or "
            "predict(obs, state, episode_start)."
        )
    resets = inspect.isclass(policy) or _has(policy, "reset")
    scale = span if output_of(policy, named) == "actions" else None
    single = (named or resets) and not is_batched(policy)
    return (Resettable if resets else Function)(policy, scale, single)
