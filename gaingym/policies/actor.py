"""A policy ready to run: its outputs are checked, and its sampling is seeded per episode."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gaingym.checks import Array, clip
from gaingym.errors import InputError, blamed, broken_contract
from gaingym.policies import forms
from gaingym.policies.forms import Function, Policy, Range
from gaingym.seeding import seeded
from gaingym.sim import streams


class Actor:
    """Runs any `Policy` of n joints.

    Attributes:
        limits: the range to which commands are clipped, or None.
        batches: whether the policy declares that episodes can run in parallel.
    """

    def __init__(self, policy: Policy, n: int, limits: Range | None = None) -> None:
        self.policy, self.n, self.limits = policy, n, limits
        self.batches = forms.is_batched(policy)
        self.name = forms.name_of(forms.as_written(policy))

    @cached_property
    def has_memory(self) -> bool:
        return self._start(0) is not None

    @contextmanager
    def episodes(self, keys: Array) -> Iterator[Any]:
        """Start episodes with these random keys (N,), and yield their memory.

        Inside the block, the global generators are seeded from the first episode's key.
        """
        seeds = streams.policy_seeds(keys)
        with seeded(seeds[0]):
            # One at a time, so that each episode's memory is drawn from its own stream.
            memories = [self._start(seed) for seed in seeds]
            yield memories[0] if len(memories) == 1 else _joined(memories)

    def _start(self, seed: int) -> Any:
        with blamed(f"{self.name}.start"):
            memory = self.policy.start(1, np.random.default_rng(seed))
        if isinstance(memory, np.ndarray) and memory.shape[:1] != (1,):
            raise broken_contract(f"{self.name}.start(1, rng)", "one row per episode", memory)
        return memory

    def ask(self, obs: Any, memory: Any = None) -> tuple[Array, Any]:
        """Query the policy. Returns its action chunks (N, H, n) and the new memory."""
        name = self.name if isinstance(self.policy, Function) else f"{self.name}.act"
        rows = forms.count(obs)
        with blamed(name):
            result = self.policy.act(obs, memory)
        if not isinstance(result, tuple) or len(result) != 2:
            raise broken_contract(name, "a pair (commands, memory)", result)
        commands, memory = result
        if isinstance(memory, np.ndarray) and memory.shape[:1] != (rows,):
            raise broken_contract(name, f"a memory of {rows} rows", result)
        return forms.chunks_of(name, commands, rows, self.n), memory

    def observe(self, obs: Any, memory: Any) -> Any:
        """The memory after a step on which the policy is not queried."""
        with blamed(f"{self.name}.observe"):
            return self.policy.observe(obs, memory)  # type: ignore[attr-defined]

    def clip(self, commands: Array) -> Array:
        """Commands (..., n), clipped to `limits`."""
        return commands if self.limits is None else clip(commands, *self.limits)


def _joined(memories: list[Any]) -> Any:
    """Concatenate the memories of single episodes into the memory of a batch."""
    first = memories[0]
    if first is None:
        return None
    if isinstance(first, np.ndarray) and first.shape[:1] == (1,):
        return np.concatenate(memories)
    if hasattr(first, "new_empty") and first.shape[:1] == (1,):  # a torch tensor
        import torch

        return torch.cat(memories)
    if isinstance(first, Mapping):
        return {key: _joined([memory[key] for memory in memories]) for key in first}
    if type(first) is tuple:
        return tuple(_joined(list(parts)) for parts in zip(*memories, strict=True))
    if isinstance(first, list) and len(first) == 1:
        return [memory[0] for memory in memories]
    raise InputError(
        "A batched policy's memory must hold arrays, tensors or lists with one row per episode, "
        f"or dicts or tuples of those, but it holds a {type(first).__name__}."
    )
