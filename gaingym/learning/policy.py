"""A trained policy with what it must remember, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, unknown_name
from gaingym.files import pack, unpack, write_atomically
from gaingym.measure.distance import TrainingData
from gaingym.measure.rollout import Policy, ask

FORMAT, VERSION = "gaingym policy", 1
GROUP = "gaingym.policies"
"""Entry points for storable models: dataclasses of arrays, named by their `kind` attribute."""


@dataclass(frozen=True)
class TrainedPolicy:
    """Observations (N, d) to physical commands (N, n), or chunks of them (N, H, n).

    Attributes:
        low, high: the action range that it was trained with, (n,). Commands are clipped to it,
            so they mean the same under any gains.
        settings: those of the environment that it was trained in, as far as they are known.
        data: None if it learned from no labels, or they are unknown.
        notes: what to tell the user of how its file was read, such as which statistics were used.
            They are not saved.
    """

    model: Policy
    low: Array
    high: Array
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: TrainingData | None = None
    notes: tuple[str, ...] = ()

    def __call__(self, obs: Array) -> Array:
        if np.ndim(obs) == 1:
            return self(np.asarray(obs)[None])[0]
        chunks = np.clip(ask(self.model, obs, len(self.low)), self.low, self.high)
        return chunks[:, 0] if chunks.shape[1] == 1 else chunks

    @property
    def storable(self) -> bool:
        """Whether the model is of a registered kind."""
        return getattr(self.model, "kind", None) in entry_points(group=GROUP).names

    def to_bytes(self) -> bytes:
        """The policy's file: an NPZ archive with a JSON header, and no pickle."""
        if not self.storable:
            raise InputError(f"Only models registered under {GROUP!r} can be saved.")
        arrays = {"low": self.low, "high": self.high}
        for prefix, part in (("model", self.model), ("data", self.data)):
            arrays |= {
                f"{prefix}.{name}": getattr(part, name)
                for name in getattr(part, "__dataclass_fields__", ())
                if name != "kind"
            }
        header = {"kind": getattr(self.model, "kind", None), "settings": dict(self.settings)}
        return pack(FORMAT, VERSION, header, arrays)

    def save(self, path: str | Path) -> None:
        """Write the policy's file."""
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, source: str | Path | bytes) -> "TrainedPolicy":
        """Read a policy's file, or its content."""
        content = source if isinstance(source, bytes) else Path(source)
        header, arrays = unpack(content, FORMAT, VERSION)
        known = entry_points(group=GROUP)
        if header.get("kind") not in known.names:
            raise unknown_name("kind of policy", header.get("kind"), known.names)
        model, data = (
            {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
            for prefix in ("model.", "data.")
        )
        return cls(
            known[header["kind"]].load()(**model),
            arrays["low"],
            arrays["high"],
            header["settings"],
            TrainingData(**data) if data else None,
        )
