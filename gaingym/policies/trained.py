"""A trained policy with its action range and training settings, and its file format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array, choice
from gaingym.envs.core import Core
from gaingym.envs.observer import AGENT_POS
from gaingym.errors import InputError
from gaingym.files import pack, unpack, write_atomically
from gaingym.output import replacing
from gaingym.policies.actor import Actor
from gaingym.policies.forms import adapt, first_part, indexed
from gaingym.policies.history import WithHistory
from gaingym.policies.lerobot.checkpoint import SETTINGS
from gaingym.policies.lerobot.stored import StoredCheckpoint

FORMAT, VERSION = "gaingym policy", 2
GROUP = "gaingym.policies"
"""Entry points for storable models: dataclasses of arrays, named by their `kind` attribute."""


@dataclass(frozen=True)
class TrainingData:
    """The frames (D, k) that a policy was fitted to, their columns (k,) and length scales (k,)."""

    frames: Array
    columns: Array
    bandwidth: Array


@dataclass(eq=False)
class TrainedPolicy:
    """A policy that returns physical commands, with a record of its training.

    In a loop of your own, call `reset()` at each episode's start and then the policy itself.

    Attributes:
        low, high: the action range in training, (n,). Commands are clipped to this range, so
            they mean the same under any gains.
        settings: of the training environment, as far as they are known.
        data: the training frames, or None if they are unknown or training used no labels.
        notes: messages for the user about how the file was read. They are not stored.
    """

    model: Any
    low: Array
    high: Array
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: TrainingData | None = None
    notes: tuple[str, ...] = ()
    _memory: Any = field(default=None, repr=False)

    @cached_property
    def actor(self) -> Actor:
        """The model, ready for the executor."""
        span = self.low, self.high
        return Actor(adapt(self.model, span), len(self.low), span)

    @property
    def batched(self) -> bool:
        """Whether the model declares that episodes can run in parallel."""
        return self.actor.batches

    def reset(self, n: int = 1, seed: int | None = None) -> None:
        """Begin `n` episodes for `__call__`."""
        self._memory = self.start(n, np.random.default_rng(seed))

    def __call__(self, obs: Any) -> Array:
        """Commands (N, n) or chunks (N, H, n) for observations (N, d); without N, for one (d,)."""
        vector = obs.get(AGENT_POS, first_part(obs)) if isinstance(obs, Mapping) else obs
        if np.ndim(vector) == 1:
            return self(indexed(obs, None))[0]
        if self._memory is None and self.actor.has_memory:
            raise InputError("This policy has memory. Call its reset() as each episode begins.")
        commands, self._memory = self.act(obs, self._memory)
        return commands

    def start(self, n: int, rng: np.random.Generator) -> Any:
        """The initial memory of `n` episodes."""
        return self.actor.policy.start(n, rng)

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        """Commands (N, n) or chunks (N, H, n), and the new memory."""
        chunks, memory = self.actor.ask(obs, memory)
        # Offsets from the start of a chunk may exceed the range of a single step.
        if self.settings.get("anchor") != "chunk":
            chunks = self.actor.clip(chunks)
        if chunks.shape[1] == 1:
            return chunks[:, 0], memory
        return chunks, memory

    @property
    def _base_model(self) -> Any:
        """The model without its frame history."""
        return self.model.model if isinstance(self.model, WithHistory) else self.model

    @property
    def storable(self) -> bool:
        """Whether the model is of a registered kind."""
        return getattr(self._base_model, "kind", None) in entry_points(group=GROUP).names

    def to_bytes(self) -> bytes:
        """The policy's file: an NPZ archive with a JSON header, and no pickle."""
        if not self.storable:
            raise InputError(f"Only models registered under {GROUP!r} can be saved.")
        arrays = {"low": self.low, "high": self.high}
        arrays |= _with_prefix("model.", self._base_model)
        if self.data is not None:
            arrays |= _with_prefix("data.", self.data)
        history = self.model.history if isinstance(self.model, WithHistory) else 1
        header = {
            "kind": self._base_model.kind,
            "history": history,
            "settings": dict(self.settings),
        }
        return pack(FORMAT, VERSION, header, arrays)

    def save(self, path: str | Path) -> None:
        """Write the policy's file."""
        write_atomically(Path(path), self.to_bytes())

    def save_pretrained(self, folder: str | Path) -> None:
        """Write what a LeRobot learner trained as a new folder for LeRobot's own tools."""
        if not isinstance(self._base_model, StoredCheckpoint):
            raise InputError("Only lerobot-act and lerobot-diffusion give a LeRobot checkpoint.")

        def check() -> None:
            if Path(folder).exists():
                raise InputError(f"{folder} already exists. Choose another name.")

        with replacing(Path(folder), check) as new:
            self._base_model.unpack(new)
            (new / SETTINGS).write_text(json.dumps({"version": 1, "settings": dict(self.settings)}))

    @classmethod
    def load(cls, source: str | Path | bytes) -> "TrainedPolicy":
        """Read a policy's file, or its content."""
        content = source if isinstance(source, bytes) else Path(source)
        header, arrays = unpack(content, FORMAT, VERSION)
        registered = entry_points(group=GROUP)
        kind = choice("kind of policy", header.get("kind"), registered.names)
        model_class = registered[kind].load()
        model = model_class(**_without_prefix("model.", arrays))
        history = header.get("history", 1)
        if history != 1:
            model = WithHistory(model, history)
        data = _without_prefix("data.", arrays)
        return cls(
            model,
            arrays["low"],
            arrays["high"],
            header["settings"],
            TrainingData(**data) if data else None,
        )


def _with_prefix(prefix: str, record: Any) -> dict[str, Array]:
    """The arrays of a dataclass, under their names in a policy file."""
    names = [entry.name for entry in fields(record) if entry.name != "kind"]
    return {prefix + name: getattr(record, name) for name in names}


def _without_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `_with_prefix`: the arguments that rebuild the dataclass."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def actor_for(policy: Any, core: Core) -> Actor | None:
    """A policy in any form, ready to run on `core`. None stands for the expert, and stays None."""
    if policy is None or isinstance(policy, Actor):
        return policy
    if isinstance(policy, TrainedPolicy):
        return policy.actor
    return Actor(adapt(policy, core.action_range), core.mode.size)
