"""A trained policy with what it must remember, and its file."""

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
    """The frames (D, k) that a policy was fitted to, their columns (k,) and bandwidths (k,)."""

    frames: Array
    columns: Array
    bandwidth: Array


@dataclass(eq=False)
class TrainedPolicy:
    """A policy in any form that gives physical commands, with what it was trained on.

    In a loop of your own, call `reset()` at each episode's start and then the policy itself.

    Attributes:
        low, high: the action range that it was trained with, (n,). Commands are clipped to it,
            so they mean the same under any gains.
        settings: those of the environment that it was trained in, as far as they are known.
        data: None if it learned from no labels, or they are unknown.
        notes: what the user should be told of how its file was read. They are not stored.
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
        """Whether its model declares that."""
        return self.actor.batches

    def reset(self, n: int = 1, seed: int | None = None) -> None:
        """Begin `n` episodes for `__call__`."""
        self._memory = self.start(n, np.random.default_rng(seed))

    def __call__(self, obs: Any) -> Array:
        """Commands (N, n) or chunks (N, H, n) for observations (N, d); without N, for one (d,)."""
        vector = obs.get("agent_pos", first_part(obs)) if isinstance(obs, Mapping) else obs
        if np.ndim(vector) == 1:
            return self(indexed(obs, None))[0]
        if self._memory is None and self.actor.has_memory:
            raise InputError("This policy has memory. Call its reset() as each episode begins.")
        commands, self._memory = self.act(obs, self._memory)
        return commands

    def start(self, n: int, rng: np.random.Generator) -> Any:
        """The memory of `n` episodes that begin now."""
        return self.actor.policy.start(n, rng)

    def act(self, obs: Any, memory: Any) -> tuple[Array, Any]:
        """Commands (N, n) or chunks (N, H, n), and the new memory."""
        chunks, memory = self.actor.ask(obs, memory)
        chunks = chunks if self.settings.get("anchor") == "chunk" else self.actor.clip(chunks)
        return chunks[:, 0] if chunks.shape[1] == 1 else chunks, memory

    @property
    def _arrays(self) -> Any:
        return self.model.model if isinstance(self.model, WithHistory) else self.model

    @property
    def storable(self) -> bool:
        """Whether the model is of a registered kind."""
        return getattr(self._arrays, "kind", None) in entry_points(group=GROUP).names

    def to_bytes(self) -> bytes:
        """The policy's file: an NPZ archive with a JSON header, and no pickle."""
        if not self.storable:
            raise InputError(f"Only models registered under {GROUP!r} can be saved.")
        arrays = {"low": self.low, "high": self.high}
        for prefix, part in (("model", self._arrays), ("data", self.data)):
            names = [entry.name for entry in fields(part)] if part is not None else []
            arrays |= {f"{prefix}.{name}": getattr(part, name) for name in names if name != "kind"}
        history = self.model.history if isinstance(self.model, WithHistory) else 1
        header = {"kind": self._arrays.kind, "history": history, "settings": dict(self.settings)}
        return pack(FORMAT, VERSION, header, arrays)

    def save(self, path: str | Path) -> None:
        """Write the policy's file."""
        write_atomically(Path(path), self.to_bytes())

    def save_pretrained(self, folder: str | Path) -> None:
        """Write what a LeRobot learner trained as a new folder for LeRobot's own tools."""
        if not isinstance(self._arrays, StoredCheckpoint):
            raise InputError("Only lerobot-act and lerobot-diffusion give a LeRobot checkpoint.")

        def check() -> None:
            if Path(folder).exists():
                raise InputError(f"{folder} already exists. Choose another name.")

        with replacing(Path(folder), check) as new:
            self._arrays.unpack(new)
            (new / SETTINGS).write_text(json.dumps({"version": 1, "settings": dict(self.settings)}))

    @classmethod
    def load(cls, source: str | Path | bytes) -> "TrainedPolicy":
        """Read a policy's file, or its content."""
        content = source if isinstance(source, bytes) else Path(source)
        header, arrays = unpack(content, FORMAT, VERSION)
        known = entry_points(group=GROUP)
        choice("kind of policy", header.get("kind"), known.names)
        model, data = (
            {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
            for prefix in ("model.", "data.")
        )
        made, history = known[header["kind"]].load()(**model), header.get("history", 1)
        return cls(
            made if history == 1 else WithHistory(made, history),
            arrays["low"],
            arrays["high"],
            header["settings"],
            TrainingData(**data) if data else None,
        )


def actor_for(policy: Any, core: Core) -> Actor | None:
    """A policy in any form, ready to run on `core`. None, the expert, stays None."""
    if policy is None or isinstance(policy, Actor):
        return policy
    if isinstance(policy, TrainedPolicy):
        return policy.actor
    return Actor(adapt(policy, core.action_range), core.mode.size)
