"""The one protocol of a policy, and an adapter to it for each form that users write."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, blamed, broken_contract

Range = tuple[Array, Array]
"""The commands (n,) that the actions −1 and 1 stand for."""


class Policy(Protocol):
    """A policy whose memory is explicit, with one row for each of N episodes.

    It may also have `observe(obs, memory)`, which gives the new memory on steps when it is not
    asked, because a chunk is still running. A teacher that sets `reads_state` is shown the true
    `State` in place of the observation.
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


def _action(name: str, answer: Any, n: int) -> Array:
    """One episode's action or chunk, as (H, n)."""
    wanted = f"finite actions of shape ({n},) or (chunk, {n})"
    shapes = numbers(name, answer, wanted, lambda s: (s or (1,))[-1] == n and len(s) < 3)
    return shapes.reshape(-1, n)


def to_commands(actions: Array, span: Range) -> Array:
    """Actions (..., n), clipped to [−1, 1], as the commands that they stand for."""
    low, high = span
    return (low + high) / 2 + (high - low) / 2 * np.clip(actions, -1.0, 1.0)


@dataclass(frozen=True)
class Function:
    """A function from observations (N, d) to physical commands. It has no memory to reset."""

    function: Callable[[Any], Any]

    def start(self, n: int, rng: np.random.Generator) -> None:
        return None

    def act(self, obs: Any, memory: None) -> tuple[Array, None]:
        with blamed(name_of(self.function)):
            return self.function(obs), None


@dataclass(frozen=True)
class ActionFunction(Function):
    """A function from one observation to an action in [−1, 1], or a chunk of them."""

    span: Range

    def act(self, obs: Any, memory: None) -> tuple[Array, None]:
        name, n = name_of(self.function), len(self.span[0])
        with blamed(name):
            actions = [_action(name, self.function(indexed(obs, i)), n) for i in range(count(obs))]
            return to_commands(np.stack(actions), self.span), None


@dataclass
class Resettable:
    """An object with `reset()` that is called with one observation. It runs one episode at a time.

    Attributes:
        policy: the object, or a class without `reset`, of which each episode gets a new one.
        span: None if it answers in physical commands and not in actions.
        batched: whether it takes observations (1, d), as a learner's function does, and not (d,).
    """

    policy: Any
    n: int
    span: Range | None
    batched: bool = False
    _running: Any = None

    def start(self, n: int, rng: np.random.Generator) -> tuple[()]:
        if inspect.isclass(self.policy):
            self._running = _make(self.policy)
        else:
            self._running = self.policy
            with blamed(f"{name_of(self.policy)}.reset"):
                self.policy.reset()
        return ()

    def act(self, obs: Any, memory: tuple[()]) -> tuple[Array, tuple[()]]:
        name = f"{name_of(self.policy)}.__call__"
        with blamed(name):
            answer = self._running(obs)[0] if self.batched else self._running(indexed(obs, 0))
        chunk = _action(name, answer, self.n)[None]
        return chunk if self.span is None else to_commands(chunk, self.span), memory


@dataclass(frozen=True)
class Predictor:
    """Anything with Stable-Baselines3's `predict(obs, state, episode_start)`, giving actions."""

    policy: Any
    span: Range

    def start(self, n: int, rng: np.random.Generator) -> tuple[None, Array] | None:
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
    return policy.policy if isinstance(policy, Resettable | Predictor) else policy


def _make(kind: type) -> Any:
    with blamed(f"{name_of(kind)}()"):
        return kind()


def _has(policy: Any, *methods: str) -> bool:
    return all(callable(getattr(policy, method, None)) for method in methods)


def adapt(policy: Any, span: Range, single: bool = False) -> Policy:
    """A policy in any form, as the protocol.

    Args:
        span: what its actions mean, if it gives actions.
        single: whether a plain function takes one observation and gives an action.
    """
    if inspect.isclass(policy):
        if not any(_has(policy, method) for method in ("reset", "act", "predict")):
            return Resettable(policy, len(span[0]), span)
        policy = _make(policy)
    if _has(policy, "start", "act"):
        return policy
    # A scikit-learn wrapper may have a `predict` of its own kind beside `__call__`.
    if _has(policy, "predict") and len(inspect.signature(policy.predict).parameters) > 1:
        return Predictor(policy, span)
    if not callable(policy):
        raise InputError(
            f"{policy!r} is not a policy. A policy is a function, or has reset() and "
            "__call__(obs), or start(n, rng) and act(obs, memory), or "
            "predict(obs, state, episode_start)."
        )
    if _has(policy, "reset"):
        return Resettable(policy, len(span[0]), span)
    return ActionFunction(policy, span) if single else Function(policy)
